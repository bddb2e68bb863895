"""NumPy's files, HDF5, and files without a header."""

import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.study.formats.request import Request
from sfdi_dist.study.schema import Binary


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype that an .npy file declares. The file is left at its start."""
    if npy_format.read_magic(file) == (1, 0):
        shape, _, dtype = npy_format.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy_format.read_array_header_2_0(file)
    file.seek(0)
    return shape, dtype


def read_npy(file: IO[bytes], request: Request) -> np.ndarray:
    """The array in an .npy file."""
    shape, dtype = _npy_header(file)
    request.check(shape, dtype)
    return npy_format.read_array(file, allow_pickle=False)


def read_npz(file: IO[bytes], request: Request) -> np.ndarray:
    """One array of an .npz file."""
    with zipfile.ZipFile(file) as archive:
        shapes = {}
        for member in archive.namelist():
            shape, _ = _npy_header(archive.open(member))
            shapes[member.removesuffix(".npy")] = shape
        return read_npy(archive.open(f"{request.pick(shapes)}.npy"), request)


def read_hdf5(file: IO[bytes], request: Request) -> np.ndarray:
    """One dataset of an HDF5 file. If MATLAB wrote it, it has the axes that MATLAB shows."""
    import h5py

    datasets = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):  # MATLAB keeps its own things under #refs#
            datasets[name] = item

    with h5py.File(file, "r") as container:
        container.visititems(collect)  # which follows no link to another file
        shapes = {name: dataset.shape or () for name, dataset in datasets.items()}
        dataset = datasets[request.pick(shapes)]
        if dataset.external or dataset.is_virtual:
            raise SfdiError(f"{request.path} keeps its data in other files. Save it as one self-contained file.")
        request.check(dataset.shape, dataset.dtype)
        array = dataset[()]
        is_from_matlab = "MATLAB_class" in dataset.attrs or request.path.lower().endswith(".mat")
    return array.T if is_from_matlab else array


def read_headerless(file: IO[bytes], request: Request, layout: Binary) -> np.ndarray:
    """A file of bare numbers, as (n, *layout.shape). Only a shape of (y, x) may be there more than once."""
    dtype = np.dtype(layout.dtype).newbyteorder(layout.byte_order)
    request.check(layout.shape, dtype)
    file_bytes = files.size(request.path)
    shape_bytes = math.prod(layout.shape) * dtype.itemsize
    count, left_over = divmod(file_bytes, shape_bytes)
    is_one_frame = len(layout.shape) == 2
    if left_over or count == 0 or (count > 1 and not is_one_frame):
        raise SfdiError(
            f"{request.path} has {file_bytes} bytes, but {layout.dtype} of shape {list(layout.shape)} takes "
            f"{shape_bytes}. It is truncated, or the study's `binary` is wrong."
        )
    request.check((count, *layout.shape), dtype)
    writable = bytearray(file.read())
    return np.frombuffer(writable, dtype).reshape(count, *layout.shape)
