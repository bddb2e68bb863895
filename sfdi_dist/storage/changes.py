"""Which files have changed under some folders. A disk tells us, and S3 has to be listed again."""

import os
import posixpath
from collections.abc import Generator
from pathlib import Path

import watchfiles

from sfdi_dist.storage import files, s3

_Events = Generator[set[tuple[watchfiles.Change, str]], None, None]


def folders_above(path: str) -> list[str]:
    """The folder that holds `path`, the folder that holds that one, and so on."""
    found = []
    while (folder := posixpath.dirname(path)) != path:
        found.append(folder)
        path = folder
    return found


def _is_a_real_change(change: watchfiles.Change, path: str) -> bool:
    """Some systems also call a folder modified whenever a file in it is."""
    return change != watchfiles.Change.modified or not os.path.isdir(path)


class Changes:
    """Watches folders, and all that is under them. Call `close` when done."""

    def __init__(self) -> None:
        self._folders: set[str] = set()
        self._etags: dict[str, str] = {}  # by path, as S3 last listed them
        self._inodes: dict[str, int] = {}  # of the local folders that `_events` covers
        self._events: _Events | None = None

    @property
    def lists_s3(self) -> bool:
        """Whether any of the folders is in S3."""
        return any(files.is_remote(folder) for folder in self._folders)

    def watch(self, folder: str) -> None:
        """Add a folder, which need not exist yet."""
        # A folder under one that is watched is covered already.
        if self._folders.isdisjoint(folders_above(folder)):
            self._folders.add(folder)

    def since_last_time(self) -> set[str]:
        """The paths that have appeared, changed or gone since the last call. This does not wait for any.

        A folder among them stands for all that is under it. All that is in a folder that is newly watched counts.
        """
        return self._in_s3() | self._on_disk()

    def close(self) -> None:
        """Stop listening to the disk."""
        if self._events is not None:
            self._events.close()
            self._events = None

    def _in_s3(self) -> set[str]:
        """The objects whose ETag, which changes with their contents, differs from the last listing's."""
        etags: dict[str, str] = {}
        for folder in filter(files.is_remote, self._folders):
            with files.explained(folder, "list"):
                listing = s3.filesystem().find(folder, detail=True)
            etags |= {s3.PREFIX + key: details.get("ETag", "") for key, details in listing.items()}
        differences = etags.items() ^ self._etags.items()  # the (path, ETag) pairs that only one listing has
        self._etags = etags
        return {path for path, _ in differences}

    def _on_disk(self) -> set[str]:
        """The local paths that have changed. A folder whose inode number has changed is a new folder."""
        changed = self._take_events()
        inodes = {}
        for folder in self._folders:
            if not files.is_remote(folder) and os.path.isdir(folder):
                with files.explained(folder, "watch"):
                    inodes[folder] = os.stat(folder).st_ino

        # The disk says nothing of a folder that is new, or has been made again under the same name.
        renewed = {folder for folder, _ in inodes.items() ^ self._inodes.items()}
        renewed |= changed & self._folders
        if renewed:
            changed |= renewed | self._listen_to(inodes)
        return changed

    def _listen_to(self, inodes: dict[str, int]) -> set[str]:
        """Listen to these folders in place of the earlier ones, with no gap. Returns what changed meanwhile."""
        events = None
        first_events = set()
        if inodes:
            events = watchfiles.watch(
                *map(os.path.realpath, inodes),
                watch_filter=_is_a_real_change,
                step=1,  # ms; with the two below, each `next` returns at once
                rust_timeout=1,
                yield_on_timeout=True,
                debounce=1,
                ignore_permission_denied=True,
            )
            with files.explained(", ".join(inodes), "watch"):
                first_events = next(events)  # it starts to listen only now
        changed = self._take_events()
        self.close()
        self._events = events
        self._inodes = inodes
        return changed | self._as_named(first_events)

    def _take_events(self) -> set[str]:
        if self._events is None:
            return set()
        return self._as_named(next(self._events))

    def _as_named(self, events: set[tuple[watchfiles.Change, str]]) -> set[str]:
        """The events' paths, spelt from the folders as they were given. The disk reports them with links resolved."""
        if not events:
            return set()
        paths = set()
        for folder in self._inodes:
            real_folder = os.path.realpath(folder)
            for _, path in events:
                if Path(path).is_relative_to(real_folder):
                    paths.add(Path(folder, Path(path).relative_to(real_folder)).as_posix())
        return paths
