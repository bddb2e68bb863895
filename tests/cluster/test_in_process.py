import pytest

from sfdi_dist.cluster.in_process import SecondsPerSample, is_ray_quicker


@pytest.mark.parametrize(
    ("seconds", "samples_left", "cores", "expected"),
    [
        (SecondsPerSample(0.5, 1.0), 10_000, 2, False),  # this process keeps both cores busy already
        (SecondsPerSample(0.1, 0.1), 70, 16, False),  # it would be done before Ray was up
        (SecondsPerSample(0.1, 0.1), 700, 16, True),
        (SecondsPerSample(30, 50), 3, 16, True),
        (SecondsPerSample(30, 50), 2, 16, False),  # only two workers would have anything to do
        (SecondsPerSample(30, 60), 0, 16, False),
    ],
)
def test_ray_starts_only_where_it_would_finish_sooner(seconds, samples_left, cores, expected):
    assert is_ray_quicker(seconds, samples_left, cores) == expected
