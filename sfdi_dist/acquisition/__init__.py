"""From frames to a calibrated scan: the modes, the checks and the repairs."""
