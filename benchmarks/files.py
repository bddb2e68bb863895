"""From files to files, warm, beside plain scripts that move the same bytes."""

import os
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile

from benchmarks.common import TRAINING, WORK, plain_copy, shards_of, side_by_side, study_of, table, trained
from benchmarks.kernels import SCAN
from benchmarks.plain import plain_demodulation
from sfdi_dist.acquisition.calibration import prepare_calibration
from sfdi_dist.acquisition.modes.phase_stepped import measure_frames
from sfdi_dist.acquisition.scan import finish_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.ingest import ingest_sample
from sfdi_dist.runs.mapping import try_sample
from sfdi_dist.settings import Settings
from sfdi_dist.study.schema import Sample
from sfdi_dist.study.stacks import read_stack

OUT = WORK / "files"


def plain_ingest(sample: Sample, gain: np.ndarray) -> None:
    frames = tifffile.imread(sample.images)
    labels = tifffile.imread(sample.labels)
    cube = plain_demodulation(frames.reshape(16, 3, *labels.shape)) * gain
    inner = labels[15:-15, 15:-15]
    rng = np.random.default_rng(0)
    corners = np.concatenate(
        [rng.choice(np.argwhere(inner == label), Settings().patches_per_class) for label in np.unique(inner)[1:]]
    )
    patches = np.ascontiguousarray([np.moveaxis(cube[:, y : y + 31, x : x + 31], 0, -1) for y, x in corners])
    columns = {
        "patch": pa.FixedShapeTensorArray.from_numpy_ndarray(patches),
        "label": inner[*corners.T],
        "y": corners[:, 0],
        "x": corners[:, 1],
    }
    pq.write_table(pa.table(columns), OUT / "plain.parquet")


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    model = trained(*shards_of(TRAINING))
    mapper = Mapper(Settings(), model.folder, model.card)
    study = study_of(SCAN)
    sample = study.samples[0].model_copy(update={"labels": None})
    reference = study.references["phantom"]
    frames, phantom = (read_stack(scan.images, study, raw=True) for scan in (sample, reference))
    calibration = prepare_calibration(phantom, study, reference, "transport")
    try_sample(mapper, study, sample, str(OUT))
    whole, in_memory, copy = side_by_side(
        lambda: try_sample(mapper, study, sample, str(OUT)),
        lambda: mapper(finish_scan(measure_frames(frames, calibration, study, sample), study, sample), study),
        plain_copy(sample, OUT / "samples" / sample.sample),
        repeats=7,
    )
    table(
        "A 1024² scan, file to files (s)", "In memory (s)", "Plain read and write (s)", "Ratio to their sum", "Target"
    )(whole, in_memory, copy, whole / (in_memory + copy), "≤ 2")

    os.environ["OMP_NUM_THREADS"] = "1"
    pa.set_cpu_count(1)
    row = table("Ingest on one core", "Ours (s)", "NumPy and pyarrow (s)", "Baseline / ours")
    for cohort in (TRAINING, SCAN):
        study = study_of(cohort)
        sample = study.samples[0]
        gain = np.full((16, *cohort.shape), 1e-4, np.float32)
        ours, plain = side_by_side(
            partial(ingest_sample, study, sample, Settings(), str(OUT)),
            partial(plain_ingest, sample, gain),
            repeats=21,
            between=lambda: [path.unlink() for path in OUT.rglob("*.parquet")],
        )
        row(f"{cohort.shape[0]}²", ours, plain, plain / ours)


if __name__ == "__main__":
    main()
