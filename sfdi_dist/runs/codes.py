"""codes.parquet: each labelled patch's code, and its point in the plane of codes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sfdi_dist.models.model import Model
from sfdi_dist.settings import EMBEDDING_DIMENSIONS
from sfdi_dist.storage import files
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import Group
from sfdi_dist.training.plan import Plan


def write_codes(path: str, model: Model, plan: Plan) -> None:
    """Encode the plan's labelled patches, and write a row for each. The points are null without an embedding."""
    validation = set(plan.split.validation)
    tables = [_rows_of(group, model, group.patient in validation) for group in plan.groups]
    table = pa.concat_tables(tables).combine_chunks()
    with files.writing(path) as file:
        pq.write_table(table, file)


def _rows_of(group: Group, model: Model, is_held_apart: bool) -> pa.Table:
    patches, centres = read_row_group(group.path, group.position)
    codes = model.encode(patches)
    count, latent = codes.shape
    points = np.full((count, EMBEDDING_DIMENSIONS), np.nan, np.float32)
    if model.can_embed:
        points = model.networks.embed(codes)
    columns = {
        "sample": [group.sample] * count,
        "patient": [group.patient] * count,
        "role": ["validation" if is_held_apart else "training"] * count,
        "label": [model.classes[group.label]] * count,
        "y": centres[:, 0],
        "x": centres[:, 1],
        "code": pa.FixedSizeListArray.from_arrays(codes.ravel(), latent),
        "embedding_1": pa.array(points[:, 0], from_pandas=True),  # which turns NaN into null
        "embedding_2": pa.array(points[:, 1], from_pandas=True),
    }
    return pa.table(columns)
