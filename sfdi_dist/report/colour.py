"""Palettes that suit colour-blind readers."""

from functools import cache

import numpy as np

RAMP_LEVELS = 255  # a palette has room for 256 colours, and the last stands for unknown

# Okabe and Ito's palette. Vermilion is kept for malignant tissue.
MALIGNANT = (213, 94, 0)
NO_CALL = (255, 255, 255)
DOUBTFUL = (240, 228, 66)
_BENIGN = [
    (240, 228, 66),
    (86, 180, 233),
    (0, 158, 115),
    (0, 114, 178),
    (204, 121, 167),
    (230, 159, 0),
    (153, 153, 153),
]
_DARKENING = 0.45  # for each time that a palette has been used up


def _shades(palette: list[tuple[int, int, int]], count: int) -> np.ndarray:
    """uint8 (count, 3). Each round through the palette is darker than the last."""
    rounds, places = np.divmod(np.arange(count), len(palette))
    shades = np.array(palette)[places] / (1 + _DARKENING * rounds[:, None])
    return shades.astype(np.uint8)


def class_colours(malignant: np.ndarray) -> np.ndarray:
    """A colour for each class, as uint8 (class, 3), from whether it is malignant, as bool (class,)."""
    colours = np.empty((len(malignant), 3), np.uint8)
    colours[malignant] = _shades([MALIGNANT], int(np.count_nonzero(malignant)))
    colours[~malignant] = _shades(_BENIGN, int(np.count_nonzero(~malignant)))
    return colours


@cache
def ramp(name: str) -> np.ndarray:
    """A Matplotlib colour map as uint8 (255, 3). No two entries are equal, so a colour gives back its value."""
    from matplotlib import colormaps

    colours = colormaps[name](np.linspace(0, 1, RAMP_LEVELS), bytes=True)[:, :3]
    # Neighbours can round to one colour, so blue is made even and odd by turns.
    even_blue = colours[:, 2] // 2 * 2
    colours[:, 2] = even_blue + np.arange(RAMP_LEVELS) % 2
    return colours
