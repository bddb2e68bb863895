"""MAT files, with the fields of structs named as in MATLAB: `scan.images`."""

import re
import struct
import warnings
import zlib
from typing import IO, Any

import numpy as np

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.formats.arrays import read_hdf5
from sfdi_dist.study.formats.request import Request, could_be_image

_VERSION_7_3 = 2  # as SciPy numbers it; such a file is HDF5

# From MathWorks' "MAT-File Format": a header, then a tag (type, length) and the data of each variable.
_HEADER_BYTES = 128
_TAG_BYTES = 8
_COMPRESSED = 15
_ENOUGH_FOR_A_TAG = 4096  # compressed bytes


def read_matlab(file: IO[bytes], request: Request) -> np.ndarray:
    """One array of a MAT file of any version, with the axes and the class that MATLAB shows."""
    from scipy.io import matlab

    if matlab.matfile_version(file)[0] == _VERSION_7_3:
        return read_hdf5(file, request)
    variables = matlab.whosmat(file)
    shapes = {name: shape for name, shape, _ in variables}
    classes = {name: matlab_class for name, _, matlab_class in variables}
    fields: dict[str, np.ndarray] = {}
    for name in _structs_to_open(shapes, classes, request):
        _check_unpacked_size(file, list(shapes).index(name), request)
        fields |= _fields_within(name, _load_as_stored(file, name))
    # A struct that was opened is offered as its fields, and no longer as a whole.
    for name in {field.split(".")[0] for field in fields}:
        del shapes[name]
    chosen = request.pick(shapes | {name: array.shape for name, array in fields.items()})
    if chosen in fields:
        request.check(fields[chosen].shape, fields[chosen].dtype)
        return _in_declared_class(file, chosen, fields[chosen])
    dtype = _dtype_of(classes[chosen])
    request.check(shapes[chosen], dtype)
    array = _load_as_stored(file, chosen)
    request.check(array.shape, array.dtype)  # only now is it known whether it is complex
    # MATLAB stores whole doubles in the smallest integer type that holds them, which differs from frame to frame.
    return array.astype(dtype, copy=False)


def _dtype_of(matlab_class: str) -> np.dtype:
    if matlab_class == "logical":
        return np.dtype(bool)
    return np.dtype(np.sctypeDict.get(matlab_class, object))


def _load_as_stored(file: IO[bytes], name: str) -> Any:
    from scipy.io import loadmat

    return loadmat(file, variable_names=[name])[name]


def _in_declared_class(file: IO[bytes], field: str, stored: np.ndarray) -> np.ndarray:
    """A struct's field in the dtype that MATLAB shows. SciPy gives that only if the struct is loaded once more."""
    from scipy.io import loadmat

    if stored.dtype == np.float64:
        return stored
    name = field.split(".")[0]
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):  # of its other fields
        loaded = loadmat(file, variable_names=[name], mat_dtype=True)[name]
    return _fields_within(name, loaded)[field]


def _structs_to_open(shapes: dict[str, tuple[int, ...]], classes: dict[str, str], request: Request) -> list[str]:
    """The struct that was named; or all of them if nothing was named, and no image lies outside them."""
    structs = [name for name in shapes if classes[name] == "struct" and shapes[name] == (1, 1)]
    if request.array_name is not None:
        variable = re.split("[./]", request.array_name.strip("/"))[0]
        if classes.get(variable) == "struct" and variable not in structs:
            raise SfdiError(f"{request.path}: {variable} is an array of structs. Save the frames as one array.")
        return [name for name in structs if name == variable]
    if any(could_be_image(shape) for shape in shapes.values()):
        return []
    return structs


def _fields_within(name: str, value: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays in a struct, and in the structs within it, by their dotted names."""
    if value.dtype.names is None or value.size != 1:
        return {name: value}
    fields: dict[str, np.ndarray] = {}
    for field in value.dtype.names:
        fields |= _fields_within(f"{name}.{field}", value[field].item())
    return fields


def _check_unpacked_size(file: IO[bytes], position: int, request: Request) -> None:
    """Refuse the variable at this position if it is too large. SciPy gives no sizes for a struct's fields."""
    file.seek(0)
    is_little_endian = file.read(_HEADER_BYTES).endswith(b"IM")  # the header's mark "MI", with its bytes swapped
    tag = struct.Struct("<II" if is_little_endian else ">II")
    for _ in range(position):  # skip the variables before it
        _, length = tag.unpack(file.read(_TAG_BYTES))
        file.seek(file.tell() + length)
    kind, length = tag.unpack(file.read(_TAG_BYTES))
    if kind == _COMPRESSED:
        # The compressed data starts with a tag of its own, which gives the unpacked length.
        inner_tag = zlib.decompressobj().decompress(file.read(_ENOUGH_FOR_A_TAG), _TAG_BYTES)
        _, length = tag.unpack(inner_tag)
    if request.file_count * length > request.most_bytes:
        raise request.too_large(f"{length} bytes")
