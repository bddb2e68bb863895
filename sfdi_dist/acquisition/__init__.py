"""From a sample's files to a checked, calibrated scan.

`scan.read_scan` is the way in. Each mode of acquisition is a file in `modes/`, which gives a `Measurement`. What
follows is the same for every mode.

A channel is one wavelength at one spatial frequency. A phasor is a complex number for each pixel, which holds the
stripes' amplitude and angle there (see optics/fringes.py). Faults refuse a scan, while doubts only warn.
"""
