"""Recognising a scan by its content, whatever its name and file format."""

import hashlib

import numpy as np

_GRID_SIDE = 32  # pixels sampled along each side of an image
_FEWEST_TELLING_VALUES = 16  # distinct values in an image, under which different scans could share a sample


def content_digests(stack: np.ndarray) -> frozenset[str]:
    """Digest a stack of images by its values, so that their type and their order in memory do not matter.

    Parameters
    ----------
    stack
        Raw frames or reflectance, as (..., y, x) in our order of axes.

    Returns
    -------
    One digest of 32 hexadecimal digits, or none if the images are blank and so could be anyone's.
    """
    values = _as_comparable(_sparse_sample(stack))
    if _most_distinct_values(values) < _FEWEST_TELLING_VALUES:
        # The grid can miss a small specimen on an even backdrop.
        values = _as_comparable(stack)
        if not np.ptp(values, axis=(-2, -1)).any():
            return frozenset()
    digest = hashlib.sha256(str(stack.shape).encode())
    digest.update(values.data)
    return frozenset({digest.hexdigest()[:32]})


def _sparse_sample(stack: np.ndarray) -> np.ndarray:
    """An even grid of pixels from each image of (..., y, x)."""
    height, width = stack.shape[-2:]
    row_step = max(1, height // _GRID_SIDE)
    column_step = max(1, width // _GRID_SIDE)
    return stack[..., row_step // 2 :: row_step, column_step // 2 :: column_step]


def _as_comparable(values: np.ndarray) -> np.ndarray:
    """A little-endian float32 copy in which missing values, whose bits vary, are zero."""
    copy = np.array(values, dtype="<f4", order="C")
    return np.nan_to_num(copy, copy=False, nan=0, posinf=0, neginf=0)


def _most_distinct_values(stack: np.ndarray) -> int:
    """The number of distinct values in the most varied image of (..., y, x)."""
    in_order = np.sort(stack.reshape(*stack.shape[:-2], -1), axis=-1)
    changes_of_value = np.count_nonzero(np.diff(in_order, axis=-1), axis=-1)
    return 1 + int(changes_of_value.max())
