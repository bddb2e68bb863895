"""What the user sees. Ray's and TensorFlow's chatter goes to a log file instead."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files

LOG = "sfdi.log"
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
_LINES_OF_PROGRESS = 4  # for each title, where there is no terminal to draw a bar on
_CAUSES_OF_WAITS = ("sfdi_dist.kernel_cache", "sfdi_dist.models.export")

ShowProgress = Callable[[str, int, int], None]  # of a title, how many are done, and how many there are


def _plain_console(*, stderr: bool) -> Console:
    """A console on which users' text stays text."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


_out = _plain_console(stderr=False)
_errors = _plain_console(stderr=True)


def say(text: str) -> None:
    """Print a line on standard output."""
    _out.print(text)


def warn(text: str) -> None:
    """Print a warning on standard error."""
    _errors.print(text, style="yellow")


def complain(text: str) -> None:
    """Print an error on standard error."""
    _errors.print(text, style="red")


def counted(count: int, noun: str) -> str:
    """A number with its noun, as in "1 sample" and "2 samples"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


@contextmanager
def progress() -> Iterator[ShowProgress]:
    """Yield a function that shows progress. A terminal gets a bar for each title, and a log gets a few lines."""
    if not _out.is_terminal:
        yield _progress_as_lines()
        return
    with Progress(
        TextColumn("{task.description:<12}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=_out,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=2,
    ) as bars:
        yield _progress_as_bars(bars)


def _progress_as_bars(bars: Progress) -> ShowProgress:
    bar_of_title: dict[str, TaskID] = {}

    def show(title: str, done: int, total: int) -> None:
        if title not in bar_of_title:
            bar_of_title[title] = bars.add_task(title)
        bars.update(bar_of_title[title], completed=done, total=total)

    return show


def _progress_as_lines() -> ShowProgress:
    last_line_of_title: dict[str, int] = {}

    def show(title: str, done: int, total: int) -> None:
        line = _LINES_OF_PROGRESS * done // max(total, 1)
        if line != last_line_of_title.get(title, 0):
            last_line_of_title[title] = line
            say(f"{title}: {done}/{total}")

    return show


@contextmanager
def chatter_logged(path: str) -> Iterator[None]:
    """Send all that libraries and their subprocesses print to a file, and keep the terminal for our own words.

    An unexpected exception in the block leaves its traceback in the file, and becomes an SfdiError that points there.
    """
    with (
        _log_file(path) as log,
        _redirected(sys.stdout, _STDOUT_DESCRIPTOR, _out, log),
        _redirected(sys.stderr, _STDERR_DESCRIPTOR, _errors, log),
        _waits_explained(),
    ):
        try:
            yield
        except SfdiError:
            raise
        except Exception as error:
            logging.getLogger(__name__).exception("Unexpected error")
            raise SfdiError(f"Unexpected {type(error).__name__}: {error}. The details are in {path}.") from error


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def _waits_explained() -> Iterator[None]:
    """Show on the terminal what the modules that can keep a user waiting say of it."""
    handler = _Say()
    loggers = [logging.getLogger(name) for name in _CAUSES_OF_WAITS]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


@contextmanager
def _log_file(path: str) -> Iterator[IO[bytes]]:
    """A local file to append to. An object in S3 cannot be appended to, so it is uploaded after the block."""
    with ExitStack() as stack:
        log: IO[bytes]
        with files.explained(path, "write"):
            if files.is_remote(path):
                log = stack.enter_context(tempfile.TemporaryFile())
                stack.callback(_upload, log, path)
            else:
                log = stack.enter_context(open(path, "ab"))
        yield log


def _upload(log: IO[bytes], path: str) -> None:
    log.seek(0)
    with suppress(SfdiError):  # the log is not worth failing the run for
        files.write_bytes(path, log.read())


@contextmanager
def _redirected(stream: TextIO, descriptor: int, console: Console, log: IO[bytes]) -> Iterator[None]:
    """Point a standard stream at the log, while `console` goes on writing to where the stream led before.

    This changes the file descriptor, not just Python's stream, because compiled code and subprocesses write there.
    """
    stream.flush()
    with open(os.dup(descriptor), "w", encoding="utf-8") as terminal:
        console.file = terminal
        os.dup2(log.fileno(), descriptor)
        try:
            yield
        finally:
            with suppress(OSError):  # a full disk has its own message
                stream.flush()
            os.dup2(terminal.fileno(), descriptor)
            console.file = None  # type: ignore[assignment]
