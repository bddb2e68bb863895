"""Mapping one uploaded scan."""

import tempfile
import zipfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path, PurePosixPath

import numpy as np

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.service.access import Roots, admitted_study

STUDY_FILE = "study.yaml"
_LONGEST_NAME_BYTES = 250


def upload_name(filename: str | None) -> str:
    """The relative path under which to keep an uploaded file. Refuses one that could lead out of its folder."""
    path = PurePosixPath((filename or "").replace("\\", "/"))
    name = str(path)
    stays_inside = bool(path.parts) and not path.is_absolute() and ".." not in path.parts
    if not stays_inside or not name.isprintable() or len(name.encode()) > _LONGEST_NAME_BYTES:
        raise UsageError(f"{filename!r} cannot name an uploaded file. Use the relative path that the study gives it.")
    return name


def map_upload(mapper: Mapper, uploaded: Mapping[str, np.ndarray], roots: Roots) -> bytes | SfdiError:
    """On a replica, map the one sample of an uploaded study.

    Args:
        mapper: The replica's.
        uploaded: The files' bytes, as uint8, by name, the study file among them.
        roots: The folders in which the study may name other files.

    Returns:
        A zip of the sample's files, or an error that says what is wrong with the upload. The error is returned,
        because one that is raised would be logged as a fault of the service.
    """
    with tempfile.TemporaryDirectory(prefix="sfdi-upload-") as temporary:
        inputs = Path(temporary).resolve() / "in"
        out = inputs.with_name("out")
        try:
            _write_files(uploaded, inputs)
            study = admitted_study(f"{inputs}/{STUDY_FILE}", mapper, roots.including(str(inputs)))
            if len(study.samples) != 1:
                raise UsageError(f"{STUDY_FILE} lists {len(study.samples)} samples. Upload one, or submit a batch.")
            outcome = map_sample(mapper, study, study.samples[0], str(out))
        except SfdiError as error:
            message = str(error).replace(f"{inputs}/", "")  # the client knows its files by their own names
            return type(error)(message)
        return _zipped([out / path for path in outcome.files])


def _write_files(uploaded: Mapping[str, np.ndarray], folder: Path) -> None:
    try:
        for name, content in uploaded.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.data)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise UsageError("One name is given to both a file and a folder. Rename one.") from error


def _zipped(paths: list[Path]) -> bytes:
    archive = BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in paths:
            zipped.write(path, path.name)
    return archive.getvalue()
