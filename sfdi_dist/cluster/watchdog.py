"""A small process that clears up after a private Ray, however its owner ends.

When the owner is killed, the system ends the raylet, but not the agents that the raylet started. The watchdog
remembers those processes, and ends them as soon as the owner's end of a pipe closes.
"""

import select
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from sfdi_dist.cluster.internals import node_processes

_LOOK_EVERY_S = 1.0


@contextmanager
def watching(scratch_folder: str) -> Iterator[None]:
    """When the block or this process ends, end what is left of the Ray started in it, and delete the folder."""
    command = [sys.executable, "-m", __name__, scratch_folder]
    # In a session of its own, Ctrl-C does not reach it. Leaving this block closes the pipe, and waits for it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _owner_has_finished() -> bool:
    """Wait a moment for the pipe to close. Nothing is ever written to it."""
    readable, _, _ = select.select([sys.stdin], [], [], _LOOK_EVERY_S)
    return bool(readable)


def _watch(scratch_folder: str) -> None:
    """Keep track of Ray's processes until the owner ends. Then kill those that are left, and delete the folder."""
    owner = psutil.Process().parent()
    processes: set[psutil.Process] = set()
    while not _owner_has_finished():
        processes = {process for process in processes if process.is_running()}
        with suppress(psutil.Error):  # one of them ended while we looked
            processes.update(node_processes(owner))
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil checks that the id has not passed to another process
    shutil.rmtree(scratch_folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[1])
