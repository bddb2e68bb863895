"""One writer at a time in an output folder. A killed writer never blocks the next."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files

LOCK = ".sfdi-lock"
_RENEW_EVERY, _ABANDONED_AFTER = 2.0, 20.0  # seconds
_RELEASED = b"released"


class BusyError(SfdiError):
    def __init__(self, out: str) -> None:
        super().__init__(f"Another run is writing to {out}. Wait for it to end, or choose another --out.")


@contextmanager
def exclusive(out: str) -> Iterator[Callable[[], None]]:
    """Hold the folder, or raise BusyError. Yields a function that raises if the hold has been lost."""
    if files.is_remote(out):
        with _Lease(out) as lease:
            yield lease.confirm
        return
    with files.explained(out, "write to"):
        Path(out).mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(f"{out}/{LOCK}").acquire(blocking=False)
        except filelock.Timeout:
            raise BusyError(out) from None
    with held:  # the system lets go of it when the process dies
        yield lambda: None


class _Lease:
    """S3 has no locks. Each holder creates the next numbered object, which only one can, and keeps rewriting it.

    An object that stays the same for a while is abandoned. Watching it needs no shared clock.
    """

    def __init__(self, out: str) -> None:
        self._out, self._folder = out, f"{out}/{LOCK}"
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def _latest(self) -> int:
        return max((int(name) for name in files.children(self._folder) if name.isdigit()), default=0)

    def __enter__(self) -> "_Lease":
        previous = self._latest()
        if previous:
            self._wait_until_free(f"{self._folder}/{previous}")
        self._number = previous + 1
        self._path = f"{self._folder}/{self._number}"
        with files.explained(self._out, "write to"):
            try:
                files.filesystem(self._path).pipe_file(self._path, secrets.token_bytes(16), mode="create")
            except FileExistsError:
                raise BusyError(self._out) from None
        self.confirm()
        files.remove(f"{self._folder}/{previous - 1}")
        self._renewer.start()
        return self

    def _wait_until_free(self, path: str) -> None:
        first, deadline = files.read_bytes(path), time.monotonic() + _ABANDONED_AFTER
        now = first
        while now != _RELEASED and time.monotonic() < deadline:
            if now != first:
                raise BusyError(self._out)
            time.sleep(_RENEW_EVERY / 4)
            now = files.read_bytes(path)

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_EVERY):
            with suppress(SfdiError):  # if it lapses and another run takes over, `confirm` says so
                files.write_bytes(self._path, secrets.token_bytes(16))

    def confirm(self) -> None:
        if self._latest() != self._number:
            raise BusyError(self._out)

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewer.join()
        with suppress(SfdiError):
            files.write_bytes(self._path, _RELEASED)
