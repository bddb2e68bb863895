"""Choosing labelled patches in a scan, and cutting them out."""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.kernels import f32, kernel
from sfdi_dist.settings import PATCH

_HALF = PATCH // 2  # pixels from a patch's centre to its edge
_MOST_UNKNOWN = 0.1  # the share of a patch's pixels that may be unmeasured
_CANDIDATES_PER_PATCH = 3  # more are drawn than wanted, so that those without glare can be preferred


@kernel
def _cut(image: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    """Copy squares of `image` (channel, y, x) into `out` (n, y, x, channel), with 0 for NaN and infinity."""
    for patch in range(len(centres)):
        top = centres[patch, 0] - _HALF
        left = centres[patch, 1] - _HALF
        for channel in range(image.shape[0]):
            for y in range(PATCH):
                row = image[channel, top + y, left : left + PATCH]
                for x in range(PATCH):
                    is_finite = abs(row[x]) < f32(np.inf)
                    out[patch, y, x, channel] = row[x] if is_finite else f32(0)


def cut_patches(cube: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Cut square patches from a scan.

    Parameters
    ----------
    cube
        Reflectance, float32 (wavelength, frequency, y, x).
    centres
        Each patch's row and column, as integers (n, 2). They lie at least 15 pixels inside the frame.

    Returns
    -------
    Reflectance, float32 (n, 31, 31, channel), in which frequency runs fastest along the channels. Values that were
    not measured are 0.
    """
    frame_shape = cube.shape[-2:]
    if centres.shape[1:] != (2,):
        raise ValueError(f"The centres have shape {centres.shape}, where (n, 2) is needed.")
    if np.any(centres < _HALF) or np.any(centres >= np.subtract(frame_shape, _HALF)):
        raise ValueError(f"A patch's centre lies less than {_HALF} pixels inside the frame of {frame_shape}.")
    image = cube.reshape(-1, *frame_shape)
    patches = np.empty((len(centres), PATCH, PATCH, len(image)), f32)
    _cut(image, centres, patches)
    return patches


def choose_centres(scan: Scan, name: str, *, per_class: int, seed: int) -> Iterator[tuple[int, np.ndarray]]:
    """Choose at random where to cut patches, among the labelled pixels of tissue that were measured well.

    Parameters
    ----------
    scan
        The scan, with its labels.
    name
        The sample's name. With `seed` it fixes the choice, which so depends on no other sample.
    per_class
        The most centres to choose for each class.
    seed
        The run's seed.

    Yields
    ------
    For each class that has a usable patch, its number (from 1), and the centres' rows and columns as int32 (n, 2).
    """
    if scan.labels is None or min(scan.labels.shape) < PATCH:
        return
    usable = ~scan.unusable()
    if scan.tissue is not None:
        usable &= scan.tissue

    # Both are indexed by a patch's top left corner: the label at its centre, and its unmeasured pixels.
    centre_labels = (scan.labels * usable)[_HALF:-_HALF, _HALF:-_HALF]
    unknown_windows = sliding_window_view(scan.unknown(), (PATCH, PATCH))

    labelled_positions = np.flatnonzero(centre_labels != 0)
    class_numbers = centre_labels.ravel()[labelled_positions]
    classes_present = np.flatnonzero(np.bincount(class_numbers))
    for class_number in classes_present.tolist():
        name_as_number = zlib.crc32(name.encode())  # unlike `hash`, the same in every process
        rng = np.random.default_rng([seed, name_as_number, class_number])
        positions = labelled_positions[class_numbers == class_number]
        candidates = rng.choice(positions, min(positions.size, _CANDIDATES_PER_PATCH * per_class), replace=False)
        tops, lefts = np.unravel_index(candidates, centre_labels.shape)

        unknown_share = unknown_windows[tops, lefts].mean(axis=(1, 2))
        cleanest = np.argsort(unknown_share, kind="stable")[:per_class]
        chosen = cleanest[unknown_share[cleanest] <= _MOST_UNKNOWN]
        if chosen.size:
            corners = np.stack([tops[chosen], lefts[chosen]], axis=1)
            yield class_number, (corners + _HALF).astype(np.int32)
