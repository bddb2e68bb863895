"""Why a pixel's values are missing or doubtful."""

from enum import IntFlag


class Quality(IntFlag):
    """Bits of `quality.ome.tif`. 0 is good."""

    SATURATED = 1
    LOW_SIGNAL = 2
    OUT_OF_RANGE = 4  # no properties within the light model's range explain the reflectance
    POOR_FIT = 8  # the only flag under which values are kept
    NO_REFERENCE = 16  # the reference is dark or saturated here
    TOO_STEEP = 32


# Faults of the measurement itself, as opposed to the light model's view of it.
UNMEASURED = Quality.SATURATED | Quality.LOW_SIGNAL | Quality.NO_REFERENCE | Quality.TOO_STEEP
