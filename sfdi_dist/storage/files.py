"""Files on a local disk or in S3, named by plain strings so that no credential is ever pickled."""

import dataclasses
import glob
import hashlib
import json
import os
import posixpath
import secrets
import zipfile
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache
from io import BytesIO
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from sfdi_dist.errors import SfdiError, UsageError

PARTIAL = ".sfdi-partial"
_S3 = "s3://"


def is_remote(path: str) -> bool:
    return path.startswith(_S3)


def absolute(path: str | Path, base: str = ".") -> str:
    """`path`, read from the folder `base`, in a form that means the same to every process."""
    path = os.fspath(path)
    if is_remote(path):
        return _S3 + posixpath.normpath(path.removeprefix(_S3))
    if "://" in path:
        raise UsageError(f"{path}: only local and s3:// paths are supported.")
    if is_remote(base) and not posixpath.isabs(path):
        return absolute(f"{base}/{path}")
    return Path(os.path.abspath(os.path.join(base, os.path.expanduser(path)))).as_posix()


def parent(path: str) -> str:
    return posixpath.dirname(path)


@cache
def _filesystem(remote: bool) -> Any:
    import fsspec

    if not remote:
        return fsspec.filesystem("file")
    # With cached listings a driver would miss its workers' files.
    retries = {"retries": {"max_attempts": 5, "mode": "standard"}}
    return fsspec.filesystem("s3", use_listings_cache=False, config_kwargs=retries, skip_instance_cache=True)


def filesystem(path: str) -> Any:
    return _filesystem(is_remote(path))


@contextmanager
def explained(path: str, action: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise SfdiError(f"{path}: no such file{' or bucket' * is_remote(path)}. Check the path.") from error
    except IsADirectoryError as error:
        raise SfdiError(f"{path} is a folder, where a file is needed. Check the path.") from error
    except (FileExistsError, NotADirectoryError) as error:
        raise SfdiError(f"{path} leads through a file, where a folder is needed. Check the path.") from error
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "aio")):
            raise
        cause = getattr(error, "strerror", None) or error
        remedy = "the credentials and the endpoint" if is_remote(path) else "the permissions and the free space"
        raise SfdiError(f"{path}: cannot {action} it ({cause}). Check {remedy}, then run again.") from error


def exists(path: str) -> bool:
    with explained(path, "reach"):
        return bool(filesystem(path).exists(path))


def is_folder(path: str) -> bool:
    with explained(path, "reach"):
        return bool(filesystem(path).isdir(path))


def children(folder: str) -> list[str]:
    """Names in a folder; none if it does not exist."""
    with explained(folder, "list"), suppress(FileNotFoundError):
        return sorted(posixpath.basename(entry) for entry in filesystem(folder).ls(folder, detail=False))
    return []


def is_pattern(path: str) -> bool:
    """Brackets count only in a file's name, since folders often have them."""
    return any(mark in path for mark in "*?{") or "[" in posixpath.basename(path)


def matching(pattern: str) -> list[str]:
    """Files that match a glob, in which a folder's brackets are plain text."""
    folder, name = posixpath.split(pattern)
    pattern = posixpath.join(folder.replace("[", "[[]"), name)
    with explained(pattern, "list"):
        if is_remote(pattern):
            return [_S3 + path for path in filesystem(pattern).glob(pattern)]
        return [Path(path).as_posix() for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)]


def size(path: str) -> int:
    with explained(path, "read"):
        return int(filesystem(path).size(path))


def stamp(path: str) -> str:
    """Changes whenever the file does, without reading it."""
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
    return hashlib.sha256(json.dumps(_as_json(parts)).encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    """All that is in `value`, as lists and scalars in a fixed order. A repr may leave parts out, or hold an address."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | range):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {"mapping": sorted((_as_json(pair) for pair in value.items()), key=json.dumps)}
    if isinstance(value, Set):
        return {"set": sorted((_as_json(item) for item in value), key=json.dumps)}
    if isinstance(value, BaseModel):
        return {type(value).__name__: _as_json(dict(value))}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__name__: _as_json(fields)}
    if isinstance(value, np.ndarray):
        return {"array": _array_as_json(value)}
    if isinstance(value, np.generic):
        return _as_json(value.item())
    if isinstance(value, Enum):
        return _as_json(value.value)
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, bytes):
        return {"bytes": hashlib.sha256(value).hexdigest()}
    raise TypeError(f"a {type(value).__name__} has no fingerprint")


def _array_as_json(array: np.ndarray) -> Any:
    if array.dtype.hasobject or np.ma.isMaskedArray(array):  # their bytes are addresses, or lack the mask
        return _as_json(array.tolist())
    return [str(array.dtype), array.shape, hashlib.sha256(np.ascontiguousarray(array).view(np.uint8)).hexdigest()]


@contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    with explained(path, "read"):
        file = filesystem(path).open(path, "rb") if is_remote(path) else open(path, "rb")  # noqa: SIM115
    with file:
        yield file


def read_bytes(path: str) -> bytes:
    with explained(path, "read"):
        return bytes(filesystem(path).cat_file(path))


@contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """A seekable file that appears at `path` whole or not at all."""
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
    with writing(path) as file:
        file.write(content)


def write_json(path: str, content: Any, indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False).encode() + b"\n")


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise SfdiError(f"{path} is not valid JSON ({error}). Restore it or write it again.") from error


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    with writing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: str, *, prefix: str = "") -> dict[str, np.ndarray]:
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
    with explained(folder, "delete"):
        for path in filesystem(folder).find(folder):
            filesystem(folder).rm_file(path)
        if not is_remote(folder):
            for below, _, _ in os.walk(folder, topdown=False):
                os.rmdir(below)


def move(source: str, target: str) -> None:
    """Give a file or a folder another path on the same disk, or in S3. Whatever was at `target` is replaced.

    On a disk this is one rename. In S3 everything is copied before anything is deleted, so an interruption loses
    nothing of `source`.
    """
    if not exists(source):
        raise SfdiError(f"{source}: no such file or folder. Check the path.")
    if f"{source}/".startswith(f"{target}/") or target.startswith(f"{source}/"):
        raise SfdiError(f"{source} cannot be moved to {target}, as one holds the other. Choose another place.")
    if is_folder(target):
        remove_tree(target)
    with explained(source, "move"):
        if not is_remote(source):
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
            return
        bucket = filesystem(source)
        originals = [_S3 + key for key in bucket.find(source)]
        for original in originals:
            bucket.cp_file(original, target + original.removeprefix(source))
        for original in originals:
            bucket.rm_file(original)


def sweep(folder: str, is_stale: Callable[[str], bool] = lambda name: False) -> None:
    """Delete a folder's half-written files, and those of ours that `is_stale` picks by name."""
    for name in children(folder):
        if name.endswith(PARTIAL) or is_stale(name):
            remove(f"{folder}/{name}")
