import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from sfdi_dist.cluster.replicas import Replicas


class LazyHandle:
    """Starts a router on its first call, without a lock, as Ray Serve's handle does."""

    def __init__(self):
        self.routers, self.sample = [], self

    def remote(self, value):
        if not self.routers:
            time.sleep(0.05)
            self.routers.append(value)
        return SimpleNamespace(result=lambda: value)


def test_calls_that_come_at_once_start_one_router():
    replicas = Replicas(LazyHandle(), 4)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: replicas.call("sample", k), range(4))) == [0, 1, 2, 3]
    assert len(replicas.handle.routers) == 1
