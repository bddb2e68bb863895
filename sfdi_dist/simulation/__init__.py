"""Simulated specimens and the virtual instrument."""

from typing import Literal

# Here, so that the command line can list them without importing NumPy.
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
