"""One array from one file, each format through its library. Sizes are checked before anything is decoded."""

import math
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import tifffile

from sfdi_dist.errors import SfdiError, TooLargeError
from sfdi_dist.storage import files
from sfdi_dist.study.schema import Binary

LARGEST_SCAN = 8 << 30  # bytes, decoded
LONGEST_SIDE = 16_384  # pixels
PICTURES = (".tif", ".tiff", ".png", ".bmp")
_NAMED_ARRAY = re.compile(r"(.*\.(?:mat|h5|hdf5|npz)):(.+)", re.IGNORECASE)
_most_bytes = ContextVar("most_bytes", default=LARGEST_SCAN)


@contextmanager
def size_limit(most_bytes: int) -> Iterator[None]:
    """Within the block, refuse scans that decode to more than this."""
    earlier = _most_bytes.set(most_bytes)
    try:
        yield
    finally:
        _most_bytes.reset(earlier)


def split_name(source: str) -> tuple[str, str | None]:
    """`scan.mat:name` as (file, name of the array)."""
    named = _NAMED_ARRAY.fullmatch(source)
    return (named[1], named[2]) if named else (source, None)


@dataclass(frozen=True)
class _Request:
    path: str
    name: str | None
    binary: Binary | None
    one_of: int  # files that make up the scan
    palette_as_indices: bool

    def admit(self, shape: Sequence[int], dtype: Any) -> None:
        if np.dtype(dtype).kind not in "buif":
            raise SfdiError(f"{self.path} holds {np.dtype(dtype)} values, not real numbers. Pick another array.")
        if (
            self.one_of * math.prod(shape) * np.dtype(dtype).itemsize > _most_bytes.get()
            or max(shape, default=0) > 4 * LONGEST_SIDE
        ):
            raise TooLargeError(
                f"{self.path} declares a size of {' × '.join(map(str, shape))}, past the limit of "
                f"{_most_bytes.get() >> 20} MiB for a scan. Check the file, or crop or bin it."
            )

    def pick(self, shapes: dict[str, tuple[int, ...]]) -> str:
        """The array that was named, or else the only one that could be an image."""
        images = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) >= 2]
        wanted = self.name.strip("/") if self.name else images[0] if len(images) == 1 else None
        if wanted not in shapes:
            problem = f"no array {self.name!r}" if self.name else f"{len(images)} images"
            raise SfdiError(f"{self.path} holds {problem}. Write {self.path}:NAME, with one of: {', '.join(shapes)}.")
        return wanted


def _grey(image: np.ndarray) -> np.ndarray:
    """Grey that was saved as RGB loses its last axis. True colour keeps it, and so fits no layout."""
    if image.shape[-1] == 2 or ((image[..., 0] == image[..., 1]) & (image[..., 0] == image[..., 2])).all():
        # A mask painted on a transparent layer shows only in the alpha channel.
        painted = image.shape[-1] in (2, 4) and not np.ptp(image[..., 0]) and np.ptp(image[..., -1])
        return image[..., -1 if painted else 0]
    return image


def _tiff(file: IO[bytes], request: _Request) -> np.ndarray:
    # OME metadata can name other files, and `axes` already says how the pages run.
    with tifffile.TiffFile(file, is_ome=False) as tiff:
        first = tiff.pages.first
        request.admit(first.shape, first.dtype)
        largest = max(tiff.series, key=lambda series: series.size)
        parts = [series for series in tiff.series if series.shape == largest.shape]  # pages appended one by one
        request.admit((len(parts), *largest.shape), largest.dtype)
        array = largest.asarray() if len(parts) == 1 else np.stack([series.asarray() for series in parts])
        return _grey(array) if largest.axes.endswith("S") else array


def _picture(file: IO[bytes], request: _Request) -> np.ndarray:
    import imagecodecs
    from PIL import Image

    try:
        picture = Image.open(file, formats=["PNG", "BMP"])
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"{request.path} declares a size past the limit ({error}). Check the file.") from error
    request.admit((picture.height, picture.width, len(picture.getbands())), np.uint16)
    if picture.format == "PNG" and picture.mode in ("RGB", "RGBA"):  # Pillow would cut 16 bits to 8
        file.seek(0)
        return _grey(imagecodecs.png_decode(file.read()))
    array = np.asarray(picture.convert("RGB") if picture.mode == "P" and not request.palette_as_indices else picture)
    return _grey(array) if array.ndim == 3 else array


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    layout = np.lib.format
    read = layout.read_array_header_1_0 if layout.read_magic(file) == (1, 0) else layout.read_array_header_2_0
    shape, _, dtype = read(file)
    file.seek(0)
    return shape, dtype


def _npy(file: IO[bytes], request: _Request) -> np.ndarray:
    request.admit(*_npy_header(file))
    return np.lib.format.read_array(file, allow_pickle=False)


def _npz(file: IO[bytes], request: _Request) -> np.ndarray:
    with zipfile.ZipFile(file) as archive:
        shapes = {name.removesuffix(".npy"): _npy_header(archive.open(name))[0] for name in archive.namelist()}
        return _npy(archive.open(f"{request.pick(shapes)}.npy"), request)


def _hdf5(file: IO[bytes], request: _Request) -> np.ndarray:
    import h5py

    with h5py.File(file, "r") as container:
        found: dict[str, Any] = {}
        container.visititems(found.__setitem__)  # which follows no link to another file
        datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset) and name[0] != "#"}
        dataset = datasets[request.pick({name: item.shape or () for name, item in datasets.items()})]
        if dataset.external or dataset.is_virtual:
            raise SfdiError(f"{request.path} keeps its data in other files. Save it as one self-contained file.")
        request.admit(dataset.shape, dataset.dtype)
        from_matlab = "MATLAB_class" in dataset.attrs or request.path.lower().endswith(".mat")
        return dataset[()].T if from_matlab else dataset[()]


def _matlab(file: IO[bytes], request: _Request) -> np.ndarray:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(file)[0] == 2:  # v7.3
        return _hdf5(file, request)
    contents = {name: (shape, kind) for name, shape, kind in whosmat(file)}
    name = request.pick({name: shape for name, (shape, _) in contents.items()})
    shape, kind = contents[name]
    request.admit(shape, {"logical": bool}.get(kind, kind if kind in np.sctypeDict else object))
    array = loadmat(file, variable_names=[name])[name]
    request.admit(shape, array.dtype)  # only now is it known whether it is complex
    return array


def _headerless(file: IO[bytes], request: _Request) -> np.ndarray:
    if (layout := request.binary) is None:
        raise SfdiError(
            f"{request.path} is of no known format ({', '.join(_READERS)}). For a file without a header, add "
            "`binary: {shape: [...], dtype: ...}` to the study."
        )
    dtype = np.dtype(layout.dtype).newbyteorder(layout.byte_order)
    request.admit(layout.shape, dtype)
    length, unit = files.size(request.path), math.prod(layout.shape) * dtype.itemsize
    if not length or length % unit or (len(layout.shape) > 2 and length != unit):
        raise SfdiError(
            f"{request.path} has {length} bytes, but {layout.dtype} of shape {list(layout.shape)} takes {unit}. "
            "It is truncated, or the study's `binary` is wrong."
        )
    request.admit((length // unit, *layout.shape), dtype)
    return np.frombuffer(bytearray(file.read()), dtype).reshape(-1, *layout.shape)


_READERS: dict[str, Callable[[IO[bytes], _Request], np.ndarray]] = {
    ".tif": _tiff,
    ".tiff": _tiff,
    ".png": _picture,
    ".bmp": _picture,
    ".npy": _npy,
    ".npz": _npz,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".mat": _matlab,
}


def read_array(
    source: str, *, binary: Binary | None = None, one_of: int = 1, palette_as_indices: bool = False
) -> np.ndarray:
    """The array in a file, without its axes of length one."""
    path, name = split_name(source)
    reader = _READERS.get(posixpath.splitext(path)[1].lower(), _headerless)
    with files.reading(path) as file:
        try:
            array = reader(file, _Request(path, name, binary, one_of, palette_as_indices))
        except SfdiError:
            raise
        except Exception as error:  # each library fails on a damaged file in ways of its own
            raise SfdiError(f"{path} is truncated or damaged ({error}). Copy or export it again.") from error
    return np.squeeze(array).astype(array.dtype.newbyteorder("="), copy=False)
