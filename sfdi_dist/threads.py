"""Sharing work among this process's cores. NumPy, our kernels and the codecs all let other threads run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")


def thread_count() -> int:
    """Cores that this process may use. Ray sets OMP_NUM_THREADS to what a task has reserved."""
    allowed = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    outermost, _, _ = os.environ.get("OMP_NUM_THREADS", "").partition(",")  # it may list nested levels, as "4,2"
    reserved = int(outermost or allowed)
    return max(1, min(allowed, reserved))


@contextmanager
def pool_of_threads(size: int) -> Iterator[ThreadPoolExecutor]:
    """Threads whose work ends with the block. A plain pool forgets a thread if Ctrl-C comes while it starts."""
    started: list[threading.Thread] = []
    pool = ThreadPoolExecutor(size, "sfdi", initializer=lambda: started.append(threading.current_thread()))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        for thread in started:
            thread.join()


@cache
def _pool() -> ThreadPoolExecutor:
    """The threads that last as long as the process. Python ends them all at exit, if the pool knows one of them."""
    pool = ThreadPoolExecutor(thread_count(), thread_name_prefix="sfdi-kernel")
    try:
        pool.submit(lambda: None)  # starts the first
    except KeyboardInterrupt:
        pool.shutdown(wait=False)  # the pool has forgotten that thread, and Python would wait for it for ever
        raise
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[..., None], count: int, *arguments: Any, grain: int = 1 << 15) -> None:
    """Call `work(start, stop, *arguments)` on shares of range(count), none smaller than `grain`.

    Numba's own threads abort the process after a fork, or when two threads call at once.
    """
    shares = max(1, min(thread_count(), count // grain))
    bounds = [count * share // shares for share in range(shares + 1)]
    each_in_parallel(lambda share: work(*share, *arguments), pairwise(bounds))


def each_in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order. This thread and the pool's take the items one by one.

    `function` may itself work in parallel: no thread waits for an item that another has not begun.
    """
    waiting = deque(enumerate(items))
    count = len(waiting)
    results: dict[int, Result] = {}

    def take_items() -> None:
        while True:
            try:
                position, item = waiting.popleft()
            except IndexError:
                return
            results[position] = function(item)

    helpers = []
    try:
        for _ in range(min(count, thread_count()) - 1):
            helpers.append(_pool().submit(take_items))
        take_items()
    finally:
        waiting.clear()  # after an error
        begun = [helper for helper in helpers if not helper.cancel()]
        wait(begun)
    for helper in begun:
        helper.result()
    return [results[position] for position in range(count)]


def together(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    """The results of two functions, which run at once if there is a core for each."""
    one, other = each_in_parallel(lambda function: function(), [first, second])
    return cast(Result, one), cast(Other, other)
