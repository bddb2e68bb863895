"""Finding changed files by looking at them. A network share does not report what other computers write to it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sfdi_dist.storage import files
from sfdi_dist.storage.changes import folders_above

_SHORTEST_PAUSE_S = 2.0
_PAUSE_PER_SECOND_OF_LOOKING = 20  # so that a large inbox hardly delays the scans


class PolledChanges:
    """Looks now and then at local folders, and at all that is under them but the folders for which `skips` is true."""

    def __init__(self, skips: Callable[[str], bool]) -> None:
        self._skips = skips
        self._folders: set[str] = set()
        self._stamps: dict[str, tuple[int, int]] = {}  # each file's size and time, by path
        self._next_look = 0.0

    def watch(self, folder: str) -> None:
        """Add a folder, which need not exist yet. One in S3 is ignored."""
        if not files.is_remote(folder) and self._folders.isdisjoint(folders_above(folder)):
            self._folders.add(folder)

    def since_last_time(self) -> set[str]:
        """The files that have appeared, changed or gone since the last look, or none if no look is due yet."""
        started = time.monotonic()
        if started < self._next_look:
            return set()
        stamps: dict[str, tuple[int, int]] = {}
        for folder in self._folders:
            stamps |= self._stamps_under(folder)
        differences = stamps.items() ^ self._stamps.items()
        self._stamps = stamps
        ended = time.monotonic()
        self._next_look = ended + max(_SHORTEST_PAUSE_S, _PAUSE_PER_SECOND_OF_LOOKING * (ended - started))
        return {path for path, _ in differences}

    def _stamps_under(self, top: str) -> dict[str, tuple[int, int]]:
        stamps = {}
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [name for name in subfolders if not self._skips(Path(folder, name).as_posix())]
            for name in names:
                path = Path(folder, name)
                with suppress(OSError):  # it has gone since the folder was listed
                    status = path.stat()
                    stamps[path.as_posix()] = (status.st_size, status.st_mtime_ns)
        return stamps
