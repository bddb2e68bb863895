"""The paths that a study names: where they start from, and which files they stand for."""

import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any

from natsort import natsorted, ns

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files

Guard = Callable[[str], None]  # raises for a path that may not be read
FIELD = re.compile(r"\{(wavelength|frequency|phase)\}")  # in a pattern of file names
_PICTURES = (".tif", ".tiff", ".png", ".bmp")
_NAMED_ARRAY = re.compile(r"(.*\.(?:mat|h5|hdf5|npz)):(.+)", re.IGNORECASE)


def resolved(path: str, named_in: str, guard: Guard) -> str:
    """A path as written in the file `named_in`, perhaps on Windows, made absolute and shown to the guard."""
    absolute = files.absolute(path.replace("\\", "/"), files.parent(named_in))
    guard(absolute)
    return absolute


def with_resolved_paths(fields: Any, keys: tuple[str, ...], named_in: str, guard: Guard) -> Any:
    """`fields` with the paths under `keys` resolved. Values of the wrong type are left for validation to report."""
    if not isinstance(fields, dict):
        return fields
    paths = {}
    for key in keys:
        path = fields.get(key)
        if path and isinstance(path, str):
            paths[key] = resolved(path, named_in, guard)
    return fields | paths


def split_name(source: str) -> tuple[str, str | None]:
    """`scan.mat:name` as the file and the name of an array in it, which is None if it is not given."""
    named = _NAMED_ARRAY.fullmatch(source)
    if named:
        return named[1], named[2]
    return source, None


def with_name(path: str, array_name: str | None) -> str:
    """The inverse of `split_name`."""
    return f"{path}:{array_name}" if array_name else path


def stem(path: str) -> str:
    """A file's name without its extension, of which `.ome.tif` is one."""
    name = posixpath.splitext(posixpath.basename(path))[0]
    return re.sub(r"\.ome$", "", name, flags=re.IGNORECASE)


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """Sorted as people count, so that `im2` comes before `im10`."""
    return natsorted(paths, alg=ns.PATH | ns.IGNORECASE)


def is_glob(path: str) -> bool:
    """Whether a path has wildcards, and is not just the odd name of a file that exists."""
    return files.is_pattern(path) and not files.exists(path)


def list_files(source: str) -> list[str]:
    """The files that a file, folder, glob or pattern stands for, in natural order, each with its `:name` if any."""
    path, array_name = split_name(source)
    if files.is_folder(path):
        visible = [child for child in files.children(path) if not child.startswith(".")]
        found = [f"{path}/{child}" for child in visible if child.lower().endswith(_PICTURES)]
    elif is_glob(path):
        glob = FIELD.sub("*", path)
        # Neighbouring fields leave a run of stars. Make it one star, but keep `**/`, which matches nested folders.
        found = files.matching(re.sub(r"\*+(?!/)", "*", glob))
    else:
        return [source]
    if not found:
        raise SfdiError(f"{path}: no image files match. Check the path, which starts from the file that names it.")
    return [with_name(file, array_name) for file in in_natural_order(found)]
