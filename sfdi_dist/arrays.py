"""Arrays as users pass them, and in batches."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.errors import SfdiError

_REAL_KINDS = "buif"  # NumPy's codes for booleans, unsigned and signed integers, and floats


def masked_to_nan(values: ArrayLike, name: str = "The input") -> np.ndarray:
    """A plain array of real numbers, with NaN wherever `values` was masked. `np.asarray` would drop the mask.

    Parameters
    ----------
    values
        An array, a masked array, or nested lists of either.
    name
        What to call it in an error.

    Returns
    -------
    The same shape. With nothing masked, an array keeps its type and is not copied. Otherwise it is a copy, in the
    narrowest floats that hold its values, float32 at least.
    """
    try:
        array = _stack_with_masks(values)
    except ValueError as error:
        raise SfdiError(f"{name} must be an array, or lists of equal length: {error}") from None
    if array.dtype.kind not in _REAL_KINDS:
        raise SfdiError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    if not np.ma.is_masked(array):
        return np.asarray(array)
    floats = array.astype(np.promote_types(array.dtype, np.float32))
    return np.ma.filled(floats, np.nan)


def _stack_with_masks(values: ArrayLike) -> np.ndarray:
    # np.ma.asarray is not enough: it finds masks in a list, but not in a list of lists.
    if isinstance(values, list | tuple) and _holds_a_mask(values):
        return np.ma.stack([_stack_with_masks(item) for item in values])
    return np.asanyarray(values)


def _holds_a_mask(values: object) -> bool:
    if isinstance(values, list | tuple):
        return any(_holds_a_mask(item) for item in values)
    return isinstance(values, np.ma.MaskedArray)


def in_batches(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray, size: int = 128) -> np.ndarray:
    """Apply a function to `size` rows at a time, which bounds its working memory, and join the results."""
    return np.concatenate([function(array[start : start + size]) for start in range(0, len(array), size)])
