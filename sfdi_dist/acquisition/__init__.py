"""From a sample's files to a checked, calibrated scan.

`scan.read_scan` is the way in. Each mode of acquisition is a file in `modes/`, which gives a `Measurement`. What
follows is the same for every mode.
"""
