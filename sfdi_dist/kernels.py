"""What the Numba kernels share: compiler options, threads, and a log and exp that vectorise."""

import os
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit

# Every fast-math freedom except "no NaN" and "no infinity": NaN marks what we could not measure.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}
_OPTIONS = {"cache": True, "nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
kernel = njit(**_OPTIONS)
inline = njit(inline="always", **_OPTIONS)

f32: Any = np.float32  # also applied to arrays, which its stubs do not allow


def thread_count() -> int:
    """Cores that this process may use. Ray sets OMP_NUM_THREADS to what a task has reserved."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, int(os.environ.get("OMP_NUM_THREADS") or allowed)))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="sfdi-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[..., None], count: int, *arguments: Any, grain: int = 1 << 15) -> None:
    """Call `work(start, stop, *arguments)` on shares of range(count), none smaller than `grain`.

    Numba's own threads abort the process after a fork, or when two threads call at once.
    """
    shares = max(1, min(thread_count(), count // grain))
    first, *others = pairwise(count * share // shares for share in range(shares + 1))
    running = [_pool().submit(work, start, stop, *arguments) for start, stop in others]
    work(*first, *arguments)
    for future in running:
        future.result()


_spare: deque[np.ndarray] = deque(maxlen=1)
_LARGEST_SPARE = 256 << 20  # bytes


def recycled_empty(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array, in the memory of the last such array of its size that nothing refers to any more.

    The system clears new pages, which takes longer than demodulating into them, and a batch asks again and again.
    """
    try:
        block = _spare.pop()
    except IndexError:
        block = np.empty(0, f32)
    if block.shape != shape:
        block = np.empty(shape, f32)
    if not 0 < block.nbytes <= _LARGEST_SPARE:
        return block
    lent = np.asarray(block.data)  # every view of it keeps it alive, as its own base is no array
    weakref.finalize(lent, _spare.append, block)
    return lent


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that starts on a cache line, which TensorFlow can use without copying it."""
    size = int(np.prod(shape))
    buffer = np.empty(size + 16, f32)
    first = -buffer.ctypes.data % 64 // 4
    return buffer[first : first + size].reshape(shape)


@inline
def fast_log(value: Any) -> Any:
    """Natural log of a positive float32, to 1e-6."""
    bits = f32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23))  # leaves a mantissa in [√½, √2)
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(f32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7)))
    return f32(exponent) * f32(0.6931471805599453) + ratio * series


@inline
def fast_exp(value: Any) -> Any:
    """exp of a float32 between -80 and 80, to a relative 1e-5."""
    whole = np.floor(value * f32(1.4426950408889634) + f32(0.5))
    rest = value - whole * f32(0.6931471805599453)
    tail = f32(1 / 6) + rest * (f32(1 / 24) + rest * f32(1 / 120))
    series = f32(1) + rest * (f32(1) + rest * (f32(0.5) + rest * tail))
    return series * np.int32(np.int32(np.int32(whole) + np.int32(127)) << np.int32(23)).view(f32)
