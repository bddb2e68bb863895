"""Work in memory on a 1024×1024 scan, beside the plain way and the paper's networks."""

import time

import numpy as np
from scipy.interpolate import RegularGridInterpolator

import sfdi_dist as sfdi
from benchmarks.common import TRAINING, peak_memory, seconds, shards_of, study_of, table, trained
from sfdi_dist.inference.mapper import Mapper
from sfdi_dist.networks.family import Family, compiled, property_network
from sfdi_dist.settings import Settings, resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.study.scan import measure, prepare_calibration
from sfdi_dist.study.stacks import read_stack

SCAN = Cohort(patients=1, shape=(1024, 1024), seed=12)


def plain_demodulation(frames: np.ndarray) -> np.ndarray:
    a, b, c = np.moveaxis(frames.astype(np.float32), -3, 0)
    return np.float32(2**0.5 / 3) * np.sqrt((a - b) ** 2 + (a - c) ** 2 + (b - c) ** 2)


def seconds_per_example(network: object, shape: tuple[int, ...], batches: tuple[int, ...]) -> float:
    """At whichever batch size suits it best."""
    function, rng = compiled(network, (None, *shape)), np.random.default_rng(0)
    samples = (rng.standard_normal((size, *shape), np.float32) for size in batches)
    return min(seconds(lambda sample=sample: function(sample), 3) / len(sample) for sample in samples)


def main() -> None:
    model, study = trained(*shards_of(TRAINING)), study_of(SCAN)
    sample, reference = study.samples[0], study.references["phantom"]
    frames, phantom = (read_stack(scan.images, study, raw=True) for scan in (sample, reference))
    calibration = prepare_calibration(phantom, study, reference, "transport")
    # The specimen's middle, repeated, so that no pixel is backdrop that a solver could skip.
    cube = np.tile(measure(frames, calibration, study, sample).cube[..., 256:768, 256:768], (2, 2))
    row = table("Work", "Ours (s)", "Baseline", "Baseline (s)", "Baseline / ours", "Target")

    def compare(work: str, ours: float, baseline: str, theirs: float, target: str) -> None:
        row(work, ours, baseline, theirs, theirs / ours, target)

    compare(
        "`demodulate`",
        seconds(lambda: sfdi.demodulate(frames), 15),
        "NumPy float32",
        seconds(lambda: plain_demodulation(frames)),
        "≥ 8",
    )
    compare(
        "`calibrate`",
        seconds(lambda: sfdi.calibrate(frames, phantom, calibration.rd), 15),
        "copying the sample's frames",
        seconds(frames.copy, 15),
        "≥ 0.67",
    )

    paper = resolve_settings({"preset": "paper"})
    paper_properties = cube[:, 0].size * seconds_per_example(
        property_network(4, paper.properties), (4,), (1024, 4096, 16384)
    )
    estimate = sfdi.PropertyEstimator(study.frequencies_per_mm)
    compare(
        "μa, μs′ and γ, `fast`",
        seconds(lambda: estimate.of_cube(cube), 9),
        "the paper's network",
        paper_properties,
        "≥ 250",
    )
    fit = sfdi.PropertyEstimator(study.frequencies_per_mm, solver="fit")
    compare("μa, μs′ and γ, `fit`", seconds(lambda: fit.of_cube(cube), 1), "the paper's network", paper_properties, "")

    two, pair = sfdi.PropertyEstimator(study.frequencies_per_mm[:2]), np.ascontiguousarray(cube[2, :2])
    axis = np.linspace(0.001, 0.9, 256)
    nodes = two(np.stack(np.meshgrid(axis, axis, indexing="ij")))
    tables = [
        RegularGridInterpolator((axis, axis), values.astype(float), bounds_error=False)
        for values in (nodes.mua, nodes.musp)
    ]
    joint = RegularGridInterpolator((axis, axis), np.stack([nodes.mua, nodes.musp], -1), bounds_error=False)
    points = np.stack(pair, -1).astype(float)
    scipy_seconds = min(seconds(lambda: [one(points) for one in tables], 3), seconds(lambda: joint(points), 3))
    compare(
        "μa and μs′ from two frequencies, 1 Mpx",
        seconds(lambda: two(pair), 25),
        "`RegularGridInterpolator`",
        scipy_seconds,
        "≥ 40",
    )

    paper_encoder = 256**2 * seconds_per_example(Family(paper, 16, 5).encoder, (31, 31, 16), (16, 64))
    predict = seconds(lambda: model.predict(cube), 9)
    compare("`model.predict`, stride 4", predict, "the paper's encoder, patch by patch", paper_encoder, "≥ 4,000")
    mapper = Mapper(Settings(), model.folder, model.card)

    def from_frames() -> object:
        scan = measure(frames, calibration, study, sample.model_copy(update={"labels": None}))
        return model.predict(scan.cube), mapper.properties(scan, study)

    compare(
        "Raw frames to probabilities and properties, checks included",
        seconds(from_frames),
        "both of the paper's networks",
        paper_encoder + paper_properties,
        "≥ 2,000",
    )

    row = table("`model.predict`", "Time (s)", "Time / 1024²", "Peak memory beside its input and output (MB)")
    for side, image in ((1024, cube), (4096, np.tile(cube, (4, 4)))):
        with peak_memory() as idle:
            time.sleep(0.5)
        with peak_memory() as busy:
            taken = seconds(lambda image=image: model.predict(image), 3 if side > 1024 else 15)
        row(
            f"{side}²",
            taken,
            taken / predict,
            max(0.0, max(busy.values()) - max(idle.values()) - 5 * 4 * side**2 / 2**20),
        )


if __name__ == "__main__":
    main()
