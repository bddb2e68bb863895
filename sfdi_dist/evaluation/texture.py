"""Classical measures of texture: moments, and properties of grey-level co-occurrence matrices.

scikit-image gives the same properties, but has no mask and takes too long for every patch of every held-out scan.

References
----------
Haralick, Shanmugam and Dinstein 1973, IEEE Trans. Syst. Man Cybern. 3, 610.
"""

import numpy as np

from sfdi_dist.kernels import f32, kernel

GREY_LEVELS = 12
DISTANCES = 1, 2, 4  # pixels
ANGLES = np.arange(4) * np.pi / 4

_GREY_RANGE = 5  # standard deviations that the levels span
_NO_TISSUE = GREY_LEVELS  # one more level, whose pairs are counted and then dropped
_LEAST_SPREAD = f32(1e-6)
_LEAST_SHARE = f32(1e-12)  # keeps the log of an empty entry finite

# From the first pixel of a pair to the second, as (down, across). The angle runs fastest.
_OFFSETS = np.array(
    [(round(distance * np.sin(angle)), round(distance * np.cos(angle))) for distance in DISTANCES for angle in ANGLES]
)
# The grey levels of a pair's two pixels, for each entry of a flattened matrix.
_FIRST_LEVEL, _SECOND_LEVEL = np.indices((GREY_LEVELS, GREY_LEVELS), f32).reshape(2, -1)


def texture_features(images: np.ndarray, is_tissue: np.ndarray) -> np.ndarray:
    """Describe the texture of small grey images (n, y, x), within the masks `is_tissue` of the same shape.

    Returns
    -------
    (n, feature): the log of the spread, and the skew. Then come five co-occurrence properties at three distances,
    as their mean and as their range over four directions.
    """
    weights = is_tissue.astype(f32)
    weights /= np.maximum(weights.sum(axis=(1, 2), keepdims=True), 1)

    def mean_over_tissue(values: np.ndarray) -> np.ndarray:
        return np.einsum("nyx,nyx->n", values, weights)

    deviations = images - mean_over_tissue(images)[:, None, None]
    spread = np.sqrt(mean_over_tissue(deviations**2)) + _LEAST_SPREAD
    standardised = deviations / spread[:, None, None]
    skew = mean_over_tissue(standardised * standardised**2)

    place_in_range = standardised / _GREY_RANGE + 0.5  # from 0 to 1, with the mean in the middle
    levels = np.clip(place_in_range * GREY_LEVELS, 0, GREY_LEVELS - 1).astype(np.uint8)
    properties = cooccurrence_properties(levels, is_tissue)
    by_angle = properties.reshape(len(images), -1, len(ANGLES))  # (n, property × distance, angle)
    return np.column_stack([np.log(spread), skew, by_angle.mean(axis=-1), np.ptp(by_angle, axis=-1)])


def cooccurrence_properties(levels: np.ndarray, is_tissue: np.ndarray) -> np.ndarray:
    """Contrast, homogeneity, energy, correlation and entropy, over the pairs of pixels that both show tissue.

    Parameters
    ----------
    levels
        uint8 (n, y, x): grey levels under `GREY_LEVELS`.
    is_tissue
        bool (n, y, x).

    Returns
    -------
    (n, property, distance, angle).
    """
    counts = np.zeros((len(levels), len(_OFFSETS), GREY_LEVELS + 1, GREY_LEVELS + 1), np.uint16)
    _count_pairs(np.where(is_tissue, levels, np.uint8(_NO_TISSUE)), _OFFSETS, counts)
    one_way = counts[..., :GREY_LEVELS, :GREY_LEVELS]
    both_ways = one_way + one_way.swapaxes(-1, -2)
    shares = both_ways.reshape(-1, GREY_LEVELS**2).astype(f32)  # (matrix, entry): a matrix for each image and offset
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)

    squared_difference = (_FIRST_LEVEL - _SECOND_LEVEL) ** 2
    contrast = shares @ squared_difference
    homogeneity = shares @ (1 / (1 + squared_difference))
    energy = np.sqrt(np.einsum("me,me->m", shares, shares))
    mean_level = shares @ _FIRST_LEVEL
    variance = shares @ _FIRST_LEVEL**2 - mean_level**2
    correlation = 1 - contrast / (2 * np.maximum(variance, _LEAST_SPREAD))  # as the matrix is symmetric
    entropy = -np.einsum("me,me->m", shares, np.log(shares + _LEAST_SHARE))

    properties = np.stack([contrast, homogeneity, energy, correlation, entropy])
    return properties.reshape(-1, len(levels), len(DISTANCES), len(ANGLES)).swapaxes(0, 1)


@kernel
def _count_pairs(levels: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> None:
    """Add the pairs of pixels in `levels` (n, y, x) to `counts` (n, offset, first level, second level)."""
    images, height, width = levels.shape
    for image in range(images):
        for offset in range(len(offsets)):
            down = offsets[offset, 0]  # never negative
            across = offsets[offset, 1]
            left = max(0, -across)
            right = min(width, width - across)
            matrix = counts[image, offset]
            for y in range(height - down):
                firsts = levels[image, y, left:right]
                seconds = levels[image, y + down, left + across : right + across]
                for x in range(firsts.size):
                    matrix[firsts[x], seconds[x]] += 1
