"""Why a pixel's values are missing or doubtful."""

from enum import IntFlag


class Quality(IntFlag):
    """Bits of `quality.ome.tif`. 0 is good.

    Properties are NaN under every flag but POOR_FIT and AMBIGUOUS, and SPOILT where other frequencies determine them.
    """

    SATURATED = 1
    LOW_SIGNAL = 2
    OUT_OF_RANGE = 4  # no properties within the light model's range explain the reflectance
    POOR_FIT = 8  # the best properties leave a residual of over 5σ
    NO_REFERENCE = 16  # the reference is dark or saturated here
    TOO_STEEP = 32
    AMBIGUOUS = 64  # two media fit alike, and the values may be the wrong one's
    SPOILT = 128  # spoilt frames were left out here


# The flags of a pixel whose look is unknown. Low signal is not one: a dark pixel was measured, and may be backdrop.
UNMEASURED = Quality.SATURATED | Quality.NO_REFERENCE | Quality.TOO_STEEP | Quality.SPOILT
# The flags under which values are kept.
DOUBTFUL = Quality.POOR_FIT | Quality.AMBIGUOUS
