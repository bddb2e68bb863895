"""What the user sees. Ray's and TensorFlow's chatter goes to a log file instead."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files

LOG = "sfdi.log"
_PLAIN = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}  # users' text stays text
_out, _errors = Console(**_PLAIN), Console(stderr=True, **_PLAIN)  # type: ignore[arg-type]


def say(text: str) -> None:
    _out.print(text)


def warn(text: str) -> None:
    _errors.print(text, style="yellow")


def complain(text: str) -> None:
    _errors.print(text, style="red")


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of (title, done, total). A terminal gets a bar for each title, and a log a few lines."""
    columns = TextColumn("{task.description:<12}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=_out, redirect_stdout=False, redirect_stderr=False, refresh_per_second=2)
    tasks, quarters = {}, dict[str, int]()

    def show(title: str, done: int, total: int) -> None:
        if title not in tasks:
            tasks[title] = bars.add_task(title)
        bars.update(tasks[title], completed=done, total=total)
        if not _out.is_terminal and quarters.get(title, 0) != (quarter := 4 * done // max(total, 1)):
            quarters[title] = quarter
            say(f"{title}: {done}/{total}")

    with bars if _out.is_terminal else ExitStack():
        yield show


@contextmanager
def chatter_logged(path: str) -> Iterator[None]:
    """Send all that libraries and their subprocesses print to a file, and keep the terminal for our own words."""
    with ExitStack() as stack:
        with files.explained(path, "write"):
            log = stack.enter_context(tempfile.TemporaryFile() if files.is_remote(path) else open(path, "ab"))  # noqa: SIM115
        for descriptor, stream, console in ((1, sys.stdout, _out), (2, sys.stderr, _errors)):
            stream.flush()
            terminal = stack.enter_context(open(os.dup(descriptor), "w", encoding="utf-8"))
            console.file = terminal
            os.dup2(log.fileno(), descriptor)
            stack.callback(setattr, console, "file", None)
            stack.callback(os.dup2, terminal.fileno(), descriptor)
            stack.callback(_flush, stream)
        try:
            yield
        except Exception as error:
            if isinstance(error, SfdiError):
                raise
            logging.getLogger(__name__).exception("Unexpected error")
            raise SfdiError(f"Unexpected {type(error).__name__}: {error}. The details are in {path}.") from error
        finally:
            if files.is_remote(path):
                log.seek(0)
                with suppress(SfdiError):
                    files.write_bytes(path, log.read())


def _flush(stream: object) -> None:
    with suppress(OSError):  # a full disk has its own message
        stream.flush()  # type: ignore[attr-defined]
