import subprocess
import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist.threads import each_in_parallel, in_parallel, pool_of_threads, together


@given(st.lists(st.lists(st.integers(), max_size=6), max_size=6))
def test_results_keep_their_order_however_the_work_is_nested(rows):
    doubled = each_in_parallel(lambda row: each_in_parallel(lambda value: 2 * value, row), rows)
    assert doubled == [[2 * value for value in row] for row in rows]


@given(st.integers(0, 500), st.integers(1, 200))
def test_the_shares_cover_the_range_once(count, grain):
    seen = []
    in_parallel(lambda start, stop: seen.extend(range(start, stop)), count, grain=grain)
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize("order", [1, -1])
def test_an_error_is_raised_only_once_no_work_is_still_running(order):
    events = []

    def slow():
        events.append("began")
        time.sleep(0.1)
        events.append("ended")

    def failing():
        time.sleep(0.02)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        together(*[slow, failing][::order])
    assert events in ([], ["began", "ended"])


def test_work_does_not_outlive_a_ctrl_c_that_comes_as_its_thread_starts(monkeypatch):
    begun = threading.Event()
    finished = []

    def work():
        begun.set()
        time.sleep(0.2)
        finished.append(True)

    def interrupted_start(thread, start=threading.Thread.start):
        start(thread)
        begun.wait(10)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt), pool_of_threads(2) as pool:
        pool.submit(work)
    assert finished


INTERRUPTED_AS_THE_FIRST_THREAD_STARTS = """
import threading, time
from sfdi_dist import threads

def interrupted_start(thread, start=threading.Thread.start):
    start(thread)
    raise KeyboardInterrupt

threading.Thread.start = interrupted_start
threads.thread_count = lambda: 2
try:
    threads.each_in_parallel(print, ["an item ran"] * 5)
except KeyboardInterrupt as error:
    kept = error  # with its traceback, as an interpreter keeps it
    time.sleep(0.2)
    print("interrupted")
"""


def test_a_ctrl_c_as_the_first_shared_thread_starts_ends_the_work_and_the_process():
    command = [sys.executable, "-c", INTERRUPTED_AS_THE_FIRST_THREAD_STARTS]
    assert subprocess.check_output(command, text=True, timeout=60) == "interrupted\n"
