"""What the Numba kernels share: compiler options, aligned arrays, and a log and exp that vectorise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from sfdi_dist.kernel_cache import cache_on_disk

# Every fast-math freedom except "no NaN" and "no infinity": NaN marks what we could not measure.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}

# Numba widens arithmetic to 64 bits unless every operand is cast, and a vector then holds half as many values.
f32: Any = np.float32  # also applied to arrays, which its stubs do not allow

_CACHE_LINE_BYTES = 64

# A float32 is 2^exponent × mantissa. Its low 23 bits hold the mantissa, and the next 8 hold exponent + 127.
MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_BITS_OF_ROOT_HALF = 0x3F3504F3  # the float32 √½, read as an integer
_LN_2 = 0.6931471805599453


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function with Numba on its first call, and keep it on disk.

    A kernel does not check its indices, so whoever calls it from Python checks the arrays' shapes first.
    """
    return cache_on_disk(njit(**_OPTIONS)(function))


def inner_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, for a function that other kernels call very often, and that neither makes nor returns an array.

    Numba then does not count references to its arrays, which can take as long as a pixel's arithmetic.
    """
    return cache_on_disk(njit(_nrt=False, **_OPTIONS)(function))


def inline(function: Callable[..., Any]) -> Any:
    """Like `kernel`, for a helper that is copied into each kernel that calls it, so that the loops there vectorise."""
    return cache_on_disk(njit(inline="always", **_OPTIONS)(function))


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that starts on a cache line, which TensorFlow can use without copying it."""
    size = int(np.prod(shape))
    value_bytes = np.dtype(f32).itemsize
    buffer = np.empty(size + _CACHE_LINE_BYTES // value_bytes, f32)
    bytes_to_next_line = -buffer.ctypes.data % _CACHE_LINE_BYTES
    first = bytes_to_next_line // value_bytes
    return buffer[first : first + size].reshape(shape)


@inline
def fast_log(value: Any) -> Any:
    """Natural log of a positive float32, to 1e-6. Unlike np.log, it lets a kernel's loop vectorise."""
    # Split the value into 2^exponent × mantissa, with the mantissa between √½ and √2.
    bits = f32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - np.int32(_BITS_OF_ROOT_HALF)) >> np.int32(MANTISSA_BITS))
    mantissa = np.int32(bits - np.int32(exponent << np.int32(MANTISSA_BITS))).view(f32)
    # ln(mantissa) = 2 artanh(ratio), whose series converges quickly.
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return f32(exponent) * f32(_LN_2) + ratio * series


@inline
def fast_exp(value: Any) -> Any:
    """exp of a float32 between -80 and 80, to a relative 1e-5. Unlike np.exp, it lets a kernel's loop vectorise."""
    # exp(value) = 2^exponent × exp(rest), with a rest so small that six terms of Taylor's series are enough.
    exponent = np.floor(value * f32(1 / _LN_2) + f32(0.5))
    rest = value - exponent * f32(_LN_2)
    tail = f32(1 / 6) + rest * (f32(1 / 24) + rest * f32(1 / 120))
    series = f32(1) + rest * (f32(1) + rest * (f32(0.5) + rest * tail))
    biased_exponent = np.int32(np.int32(exponent) + np.int32(_EXPONENT_BIAS))
    power_of_two = np.int32(biased_exponent << np.int32(MANTISSA_BITS)).view(f32)
    return series * power_of_two
