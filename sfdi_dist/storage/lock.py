"""One writer at a time in an output folder. A killed writer never blocks the next."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files, s3

LOCK = ".sfdi-lock"
_RENEW_EVERY = 2.0  # seconds
_LOOK_EVERY = 0.5  # seconds
_ABANDONED_AFTER = 20.0  # seconds
_ATTEMPTS_TO_CREATE = 5
_TOKEN_BYTES = 16
_RELEASED = b"released"


class BusyError(SfdiError):
    """Another run holds the output folder."""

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
        self._out = out
        self._folder = f"{out}/{LOCK}"
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> "_Lease":
        previous = self._latest_number()
        if previous:
            self._wait_until_free(f"{self._folder}/{previous}")
        self._number = previous + 1
        self._path = f"{self._folder}/{self._number}"
        self._create()
        self.confirm()
        files.remove(f"{self._folder}/{previous - 1}")  # a rival may still be watching the previous one
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewer.join()
        with suppress(SfdiError):
            files.write_bytes(self._path, _RELEASED)

    def confirm(self) -> None:
        """Raise BusyError if another run has taken over."""
        if self._latest_number() != self._number:
            raise BusyError(self._out)

    def _latest_number(self) -> int:
        """The number of the newest holder's object, or 0 if there has been none."""
        return max((int(name) for name in files.children(self._folder) if name.isdigit()), default=0)

    def _wait_until_free(self, path: str) -> None:
        """Return once the object at `path` is released or abandoned. Raise BusyError if its holder renews it."""
        deadline = time.monotonic() + _ABANDONED_AFTER
        first_seen = files.read_bytes(path)
        content = first_seen
        while content != _RELEASED and time.monotonic() < deadline:
            if content != first_seen:
                raise BusyError(self._out)
            time.sleep(_LOOK_EVERY)
            content = files.read_bytes(path)

    def _create(self) -> None:
        """Create our object, or raise BusyError if a rival was first.

        An error does not tell who won. S3 may store a write and answer 500, and the client's retry is then refused
        because of our own object. So after any error, the object's contents decide.
        """
        token = secrets.token_bytes(_TOKEN_BYTES)
        for _ in range(_ATTEMPTS_TO_CREATE):
            try:
                with files.explained(self._out, "write to"):
                    s3.filesystem().pipe_file(self._path, token, mode="create")
                return
            except SfdiError as error:
                if files.exists(self._path):
                    if files.read_bytes(self._path) == token:
                        return
                    raise BusyError(self._out) from None
                if s3.error_code(error) != s3.CONFLICT:
                    raise
            time.sleep(_LOOK_EVERY)  # two writes crossed, and neither is stored yet
        raise BusyError(self._out)

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_EVERY):
            with suppress(SfdiError):  # if it lapses and another run takes over, `confirm` says so
                files.write_bytes(self._path, secrets.token_bytes(_TOKEN_BYTES))
