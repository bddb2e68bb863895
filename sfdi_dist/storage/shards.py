"""Patches in Parquet."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Provenance

ROW_GROUP = 32  # patches, all of one class: the unit in which training streams them
UNLABELLED_FOLDER = "unlabelled-patches"
_METADATA_KEY = b"sfdi_dist"
# Floats gain nothing from dictionaries, statistics or compression, which take half of the time.
_PLAIN_ENCODING = {
    "use_dictionary": False,
    "write_statistics": False,
    "compression": "none",
    "write_batch_size": 1 << 20,
}


def shard_schema(patch_shape: Sequence[int]) -> pa.Schema:
    """The columns of a shard whose patches have this shape, (y, x, channel)."""
    types = {
        "patch": pa.fixed_shape_tensor(pa.float32(), list(patch_shape)),
        "sample": pa.string(),
        "patient": pa.string(),
        "label": pa.string(),
        "y": pa.int32(),
        "x": pa.int32(),
        "synthetic": pa.bool_(),
    }
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])


def shard_path(out: str, sample: str) -> str:
    """Where a sample's patches lie in an output folder."""
    return f"{out}/patches/sample-{sample}.parquet"  # readers skip files whose names start with _


def unlabelled_shard_path(out: str, sample: str) -> str:
    """Where its patches without a label lie. They are kept apart, so that patches/ reads as one labelled dataset."""
    return f"{out}/{UNLABELLED_FOLDER}/unlabelled-{sample}.parquet"  # set-aside/ needs another name than its shard's


def write_shard(
    path: str,
    groups: Iterable[tuple[str, np.ndarray, np.ndarray]],
    *,
    patch_shape: Sequence[int],
    sample: str,
    patient: str,
    provenance: Provenance,
    synthetic: bool = False,
) -> None:
    """Write one sample's patches.

    Parameters
    ----------
    path
        A local or s3:// path.
    groups
        For each row group: a class's name, its patches (n, y, x, channel), and their centres (n, 2) as (y, x).
    patch_shape
        (y, x, channel).
    sample, patient
        The names to store in every row.
    provenance
        How the patches were made. It is stored in the file's metadata.
    synthetic
        Whether a GAN made them.
    """
    schema = shard_schema(patch_shape).with_metadata({_METADATA_KEY: provenance.model_dump_json()})
    tensor_type = schema.field("patch").type
    with files.writing(path) as file, pq.ParquetWriter(file, schema, **_PLAIN_ENCODING) as writer:
        for label, patches, centres in groups:
            count = len(patches)
            columns = {
                "patch": _tensor_column(patches, tensor_type),
                "sample": [sample] * count,
                "patient": [patient] * count,
                "label": [label] * count,
                "y": centres[:, 0],
                "x": centres[:, 1],
                "synthetic": [synthetic] * count,
            }
            writer.write_table(pa.table(columns, schema=schema))


def _tensor_column(patches: np.ndarray, tensor_type: pa.FixedShapeTensorType) -> pa.ExtensionArray:
    # Arrow's own `from_numpy_ndarray` scrambles an array whose axes have been moved.
    values = pa.array(np.ascontiguousarray(patches, np.float32).ravel())
    storage = pa.FixedSizeListArray.from_arrays(values, type=tensor_type.storage_type)
    return pa.ExtensionArray.from_storage(tensor_type, storage)


def read_row_group(path: str, index: int) -> tuple[np.ndarray, np.ndarray]:
    """One row group's patches, float32 (n, y, x, channel), and their centres (n, 2) as (y, x).

    From S3 only that row group and the file's footer are fetched.
    """
    with files.reading(path, read_ahead=0) as file:
        try:
            # Arrow is quicker on a local file that it opens itself. Pre-buffering joins the columns in one request.
            shard = pq.ParquetFile(file, pre_buffer=True) if files.is_remote(path) else pq.ParquetFile(path)
            metadata = shard.schema_arrow.metadata or {}
            Provenance.from_stored(json.loads(metadata.get(_METADATA_KEY, "{}")), path)  # refuses an unknown format
            table = shard.read_row_group(index, ["patch", "y", "x"], use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise SfdiError(f"{path} cannot be read ({error}). Delete it and run `sfdi ingest` again.") from error
    patches = table["patch"].combine_chunks().to_numpy_ndarray()
    centres = np.stack([table["y"], table["x"]], axis=1)
    return patches, centres
