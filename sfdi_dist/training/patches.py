"""Cutting labelled patches from a scan."""

import zlib
from collections.abc import Iterator

import numpy as np

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.kernels import f32, kernel
from sfdi_dist.settings import PATCH

_HALF = PATCH // 2
_MOST_UNKNOWN = 0.1  # of a patch's values
_CANDIDATES = 3  # for each patch that is wanted, so that those without glare can be preferred


@kernel
def _cut(image: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    for patch in range(len(centres)):
        top, left = centres[patch, 0] - _HALF, centres[patch, 1] - _HALF
        for channel in range(image.shape[0]):
            for y in range(PATCH):
                row = image[channel, top + y, left : left + PATCH]
                for x in range(PATCH):
                    out[patch, y, x, channel] = row[x] if abs(row[x]) < f32(np.inf) else f32(0)


def cut_patches(cube: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(n, 31, 31, channel) around centres (n, 2) that lie far enough inside. Unknown values become 0."""
    image = cube.reshape(-1, *cube.shape[-2:])
    out = np.empty((len(centres), PATCH, PATCH, len(image)), f32)
    _cut(image, centres, out)
    return out


def choose_centres(scan: Scan, name: str, *, per_class: int, seed: int) -> Iterator[tuple[int, np.ndarray]]:
    """(class number, centres (n, 2)) for each labelled class. The choice depends on this sample alone."""
    if scan.labels is None or min(scan.labels.shape) < PATCH:
        return
    unusable = scan.unusable()
    labels = (scan.labels * ~unusable if scan.tissue is None else scan.labels * (scan.tissue & ~unusable))[
        _HALF:-_HALF, _HALF:-_HALF
    ]
    labelled = np.flatnonzero(labels != 0)
    numbers = labels.ravel()[labelled]
    unknown = np.lib.stride_tricks.sliding_window_view(scan.unknown(), (PATCH, PATCH))
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        rng = np.random.default_rng([seed, zlib.crc32(name.encode()), number])
        own = labelled[numbers == number]
        rows, columns = np.divmod(
            rng.choice(own, min(own.size, _CANDIDATES * per_class), replace=False), labels.shape[1]
        )
        share = unknown[rows, columns].mean(axis=(1, 2))
        best = np.argsort(share, kind="stable")[:per_class]
        if (best := best[share[best] <= _MOST_UNKNOWN]).size:
            yield number, np.stack([rows[best], columns[best]], axis=1).astype(np.int32) + _HALF
