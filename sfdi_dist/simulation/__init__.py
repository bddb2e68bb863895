"""Simulated specimens and the virtual instrument.

The choices are listed here, so that the command line can offer them without importing NumPy.
"""

from typing import Literal

Fault = Literal[
    "room-light",
    "motion",
    "nonlinear",
    "saturation",
    "exposure",
    "repeated",
    "order",
    "missing",
    "extra",
    "size",
    "truncated",
]
Contrast = Literal["texture", "spectrum", "both", "overlapping"]
BenignTissue = Literal["adipose", "connective", "fibrocystic", "fibroadenoma"]
Backdrop = Literal["black", "gauze", "paper"]
ForeignObject = Literal["ink", "suture", "clip", "label"]
