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
_METADATA_KEY = b"sfdi_dist"


def shard_schema(patch_shape: Sequence[int]) -> pa.Schema:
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
    return f"{out}/patches/sample-{sample}.parquet"  # readers skip files whose names start with _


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
    """Write `groups` of (class name, patches, centres as (n, 2)), each as one row group."""
    schema = shard_schema(patch_shape).with_metadata({_METADATA_KEY: provenance.model_dump_json()})
    tensor = schema.field("patch").type
    # Floats gain nothing from dictionaries, statistics or compression, which take half of the time.
    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none", "write_batch_size": 1 << 20}
    with files.writing(path) as file, pq.ParquetWriter(file, schema, **plain) as writer:
        for label, patches, centres in groups:
            values = pa.array(np.ascontiguousarray(patches, np.float32).ravel())
            storage = pa.FixedSizeListArray.from_arrays(values, type=tensor.storage_type)
            repeated = [[value] * len(patches) for value in (sample, patient, label, synthetic)]
            columns = [pa.ExtensionArray.from_storage(tensor, storage), *repeated[:3], *centres.T, repeated[3]]
            writer.write_table(pa.table(columns, schema=schema))


def read_row_group(path: str, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Patches (n, y, x, channel) and their centres (n, 2)."""
    with files.reading(path) as file:
        try:
            shard = pq.ParquetFile(file if files.is_remote(path) else path)
            Provenance.from_stored(json.loads((shard.schema_arrow.metadata or {}).get(_METADATA_KEY, "{}")), path)
            table = shard.read_row_group(index, ["patch", "y", "x"], use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise SfdiError(f"{path} cannot be read ({error}). Delete it and run `sfdi ingest` again.") from error
    return table["patch"].combine_chunks().to_numpy_ndarray(), np.stack([table["y"], table["x"]], axis=1)
