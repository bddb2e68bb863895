"""Finding the specimen on a dark backdrop."""

import numpy as np
from scipy import ndimage

from sfdi_dist.optics.exposure import backdrop_level

_SPECK = 64  # pixels


def find_tissue(brightness: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """The specimen, as bool (y, x), from R at the lowest frequency and brightest wavelength.

    The backdrop must be dark in absolute terms, so a frame that is all tissue stays so. Dark holes inside
    the specimen count as tissue, and so does a `hidden` area (unlit, or too steep) that adjoins it: it may be.
    """
    sampled = brightness[::4, ::4]
    lit = sampled[sampled > backdrop_level(0)]
    bright = brightness > backdrop_level(np.percentile(lit, 90) if lit.size else 0)
    parts, count = ndimage.label(bright | hidden)
    keep = np.bincount(parts[bright], minlength=count + 1) >= min(_SPECK, brightness.size // 4)
    keep[0] = False

    gaps, count = ndimage.label(~keep[parts])
    outside = np.zeros(count + 1, bool)
    outside[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = True
    outside &= np.bincount(gaps.ravel(), minlength=count + 1) >= _SPECK
    outside[0] = False
    return ~outside[gaps]
