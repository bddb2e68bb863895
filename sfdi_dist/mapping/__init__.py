"""From a calibrated scan to named maps and a verdict."""
