"""Files on a local disk or in S3, named by plain strings so that no credential is ever pickled.

Each function reports a failure as an SfdiError that names the file, the cause and the remedy.
"""

import glob
import hashlib
import json
import os
import posixpath
import secrets
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import numpy as np

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.storage import s3
from sfdi_dist.storage.canonical import canonical_form
from sfdi_dist.threads import pool_of_threads

PARTIAL = ".sfdi-partial"  # ends the name of a file that is still being written
_FINGERPRINT_DIGITS = 16
_REQUESTS_AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order, with several calls at once. It is for work that mostly waits for S3."""
    with pool_of_threads(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


def is_remote(path: str) -> bool:
    """Whether the path is in S3."""
    return path.startswith(s3.PREFIX)


def absolute(path: str | Path, base: str = ".") -> str:
    """`path`, read from the folder `base`, in a form that means the same to every process."""
    path = os.fspath(path)
    if is_remote(path):
        return s3.PREFIX + posixpath.normpath(path.removeprefix(s3.PREFIX))
    if "://" in path:
        raise UsageError(f"{path}: only local and s3:// paths are supported.")
    if is_remote(base) and not posixpath.isabs(path):
        return absolute(f"{base}/{path}")
    joined = os.path.join(base, os.path.expanduser(path))
    return Path(os.path.abspath(joined)).as_posix()


def parent(path: str) -> str:
    """The folder that holds `path`."""
    return posixpath.dirname(path)


def filesystem(path: str) -> Any:
    """The fsspec filesystem that holds `path`."""
    if is_remote(path):
        return s3.filesystem()
    import fsspec

    return fsspec.filesystem("file")


@contextmanager
def explained(path: str, action: str) -> Iterator[None]:
    """Turn the block's failures of disk or network into an SfdiError. `action` is a verb, such as "read"."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or s3.is_client_error(error):
            raise SfdiError(_explanation(error, path, action)) from error
        raise


def _explanation(error: Exception, path: str, action: str) -> str:
    if isinstance(error, FileNotFoundError):
        missing = "file or bucket" if is_remote(path) else "file"
        return f"{path}: no such {missing}. Check the path."
    if isinstance(error, IsADirectoryError):
        return f"{path} is a folder, where a file is needed. Check the path."
    if isinstance(error, FileExistsError | NotADirectoryError):
        return f"{path} leads through a file, where a folder is needed. Check the path."
    if s3.error_code(error) == s3.ARCHIVED:
        return f"{path} is archived, so S3 does not serve it. Restore it (`aws s3api restore-object`), then run again."
    if not is_remote(path):
        suspects = "the permissions and the free space"
    elif isinstance(error, PermissionError):
        suspects = "the credentials and their permissions"
    else:
        suspects = "the credentials and the endpoint"
    cause = getattr(error, "strerror", None) or error
    return f"{path}: cannot {action} it ({cause}). Check {suspects}, then run again."


def exists(path: str) -> bool:
    """Whether there is a file or a folder at `path`."""
    with explained(path, "reach"):
        return bool(filesystem(path).exists(path))


def is_folder(path: str) -> bool:
    """Whether `path` is a folder; in S3, whether any object lies under it."""
    with explained(path, "reach"):
        return bool(filesystem(path).isdir(path))


def children(folder: str) -> list[str]:
    """The names in a folder, sorted; none if it does not exist."""
    with explained(folder, "list"):
        try:
            entries = filesystem(folder).ls(folder, detail=False)
        except FileNotFoundError:
            return []
    return sorted(posixpath.basename(entry) for entry in entries)


def is_pattern(path: str) -> bool:
    """Whether the path has wildcards or fields. Brackets count only in a file's name, since folders often have them."""
    return any(mark in path for mark in "*?{") or "[" in posixpath.basename(path)


def matching(pattern: str, *, folders: bool = False) -> list[str]:
    """The files that match a glob, or with `folders` the folders, in any order.

    Brackets before the last slash are plain text. Wildcards skip hidden names, such as macOS's `._scan.tif`.
    """
    folder, name = posixpath.split(pattern)
    escaped = posixpath.join(folder.replace("[", "[[]"), name)  # "[[]" is how a glob writes a plain "["
    with explained(pattern, "list"):
        if is_remote(pattern):
            return s3.matching(escaped, folders=folders)
        is_wanted = os.path.isdir if folders else os.path.isfile
        return [Path(path).as_posix() for path in glob.glob(escaped, recursive=True) if is_wanted(path)]


def size(path: str) -> int:
    """A file's length in bytes."""
    with explained(path, "read"):
        return int(filesystem(path).size(path))


def stamp(path: str) -> str:
    """A text that changes whenever the file does. The file is not read."""
    with explained(path, "read"):
        if is_remote(path):
            return str(filesystem(path).info(path)["ETag"])
        status = os.stat(path)
        # The change time also catches a replacement that kept its modification time.
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def fingerprint(*parts: Any) -> str:
    """A short digest that is the same in every process, and changes with any value within `parts`.

    They may be what JSON holds, pydantic models, dataclasses, sets, arrays, enums, paths, ranges and bytes, nested in
    any way. The order of a mapping's keys does not count. Any other type is a TypeError.
    """
    text = json.dumps(canonical_form(parts))
    return hashlib.sha256(text.encode()).hexdigest()[:_FINGERPRINT_DIGITS]


@contextmanager
def reading(path: str, *, read_ahead: int | None = None) -> Iterator[IO[bytes]]:
    """A seekable file to read.

    From S3, the first read fetches all of it. To take only a part, give `read_ahead`: the bytes that each request
    fetches beyond those asked for.
    """
    if not is_remote(path):
        with explained(path, "read"):
            file = open(path, "rb")  # noqa: SIM115
        with file:
            yield file
        return
    with explained(path, "read"):
        reader = s3.ObjectReader(path, read_ahead=read_ahead)
    try:
        yield cast(IO[bytes], reader)
    finally:
        failure = reader.take_failure()
        if failure is not None:  # the real cause, whatever the block made of it
            raise SfdiError(_explanation(failure, path, "read")) from failure


def read_bytes(path: str) -> bytes:
    """All of a file."""
    with explained(path, "read"):
        return bytes(filesystem(path).cat_file(path))


@contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """A seekable file that appears at `path` whole or not at all. Folders are made as needed."""
    with explained(path, "write"):
        if is_remote(path):
            buffer = BytesIO()
            yield buffer
            filesystem(path).pipe_file(path, buffer.getvalue())
            return
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(6)}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: str, content: bytes) -> None:
    """Write a file, whole or not at all."""
    with writing(path) as file:
        file.write(content)


def write_json(path: str, content: Any, indent: int | None = 1) -> None:
    """Write strict JSON in UTF-8. A NaN is a ValueError."""
    text = json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False)
    write_bytes(path, text.encode() + b"\n")


def read_json(path: str) -> Any:
    """The value in a JSON file."""
    try:
        return json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise SfdiError(f"{path} is not valid JSON ({error}). Restore it or write it again.") from error


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Write named arrays as an .npz file without pickles."""
    with writing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: str, *, prefix: str = "") -> dict[str, np.ndarray]:
    """Those arrays of an .npz file whose names start with `prefix`."""
    with reading(path) as file:
        try:
            stored = np.load(file, allow_pickle=False)
            return {name: stored[name] for name in stored if name.startswith(prefix)}
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise SfdiError(f"{path} is damaged ({error}). Restore it or write it again.") from error


def remove(path: str) -> None:
    """Delete one file, if it is there."""
    with explained(path, "delete"), suppress(FileNotFoundError):
        filesystem(path).rm_file(path)


def remove_tree(folder: str) -> None:
    """Delete a folder and all that is in it, if it is there."""
    with explained(folder, "delete"):
        for path in filesystem(folder).find(folder):
            filesystem(folder).rm_file(path)
        if not is_remote(folder):
            for emptied, _, _ in os.walk(folder, topdown=False):
                os.rmdir(emptied)


def move(source: str, target: str) -> None:
    """Give a file or a folder another path on the same disk, or in S3. Whatever was at `target` is replaced.

    On a disk this is one rename. In S3 everything is copied before anything is deleted, so an interruption loses
    nothing of `source`.
    """
    if not exists(source):
        raise SfdiError(f"{source}: no such file or folder. Check the path.")
    if source == target or source.startswith(f"{target}/") or target.startswith(f"{source}/"):
        raise SfdiError(f"{source} cannot be moved to {target}, as one holds the other. Choose another place.")
    if is_folder(target):
        remove_tree(target)
    with explained(source, "move"):
        if is_remote(source):
            s3.move(source, target)
        else:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)


def sweep(folder: str, is_stale: Callable[[str], bool] = lambda name: False) -> None:
    """Delete a folder's half-written files, and those of ours that `is_stale` picks by name."""
    for name in children(folder):
        if name.endswith(PARTIAL) or is_stale(name):
            remove(f"{folder}/{name}")
