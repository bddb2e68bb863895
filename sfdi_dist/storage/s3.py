"""Where S3 differs from a disk: its errors, its globs, and files that fail only once they are read."""

import io
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

PREFIX = "s3://"
ARCHIVED = "InvalidObjectState"  # S3's code for an object in Glacier or Deep Archive
CONFLICT = "ConditionalRequestConflict"  # its code for conditional writes that crossed, with status 409
_LARGEST_REQUEST_AHEAD = 1 << 30  # bytes, so that a scan past the limit of size is refused before it is all fetched


@cache
def filesystem() -> Any:
    """This process's connection, which finds its own credentials."""
    import fsspec

    retries = {"retries": {"max_attempts": 5, "mode": "standard"}}
    # With cached listings a driver would miss its workers' files.
    return fsspec.filesystem("s3", use_listings_cache=False, config_kwargs=retries, skip_instance_cache=True)


def is_client_error(error: Exception) -> bool:
    """Whether the error comes from the libraries that speak to S3."""
    return type(error).__module__.startswith(("botocore", "aio"))


def error_code(error: BaseException | None) -> str | None:
    """The code that S3 answered with, such as AccessDenied, if this error or one of its causes holds an answer."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            return response.get("Error", {}).get("Code")
        error = error.__cause__
    return None


def matching(pattern: str, *, folders: bool) -> list[str]:
    """The objects, or the folders, that match a glob. As on a disk, a wildcard skips names that start with a dot."""
    wanted_type = "directory" if folders else "file"
    dotted_parts = [part for part in pattern.split("/") if part.startswith(".")]

    def is_hidden(name: str) -> bool:
        return name.startswith(".") and not any(fnmatchcase(name, part) for part in dotted_parts)

    found = []
    for key, details in filesystem().glob(pattern, detail=True).items():
        if details["type"] == wanted_type and not any(is_hidden(name) for name in key.split("/")):
            found.append(PREFIX + key)
    return found


def move(source: str, target: str) -> None:
    """Move an object, or all the objects in a folder. Nothing is deleted until everything has been copied."""
    originals = [PREFIX + key for key in filesystem().find(source)]
    for original in originals:
        filesystem().cp_file(original, target + original.removeprefix(source))
    for original in originals:
        filesystem().rm_file(original)


class ObjectReader(io.RawIOBase):
    """An open object that remembers a failed download.

    Opening fetches nothing, so a denied or archived object first fails inside the library that decodes it. That
    library blames the file's contents, or carries on with the pages that it has.
    """

    def __init__(self, path: str, *, read_ahead: int | None) -> None:
        size = filesystem().size(path)
        if read_ahead is None:
            read_ahead = min(size, _LARGEST_REQUEST_AHEAD)
        if read_ahead == 0:
            self._file = filesystem().open(path, "rb", size=size, cache_type="none")
        else:
            self._file = filesystem().open(path, "rb", size=size, cache_type="readahead", block_size=read_ahead)
        self._failure: Exception | None = None

    def take_failure(self) -> Exception | None:
        """The failure, if there was one, which is then forgotten.

        HDF5 holds on to this file, and the failure's traceback holds on to HDF5. Python cannot collect that cycle,
        and would crash as it exits.
        """
        failure = self._failure
        self._failure = None
        return failure

    def read(self, size: int = -1) -> bytes:
        """Up to `size` bytes; by default all that are left."""
        try:
            return self._file.read(size)
        except Exception as error:
            self._failure = error
            raise

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer`, and return the number of bytes read."""
        target = memoryview(buffer).cast("B")
        content = self.read(len(target))
        target[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to another place, and return it. This fetches nothing."""
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        """It always is."""
        return True

    def seekable(self) -> bool:
        """It always is."""
        return True
