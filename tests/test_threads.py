import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfdi_dist.threads import each_in_parallel, in_parallel, together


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
