"""Work in memory on a 1024×1024 scan, beside the plain way and the paper's networks."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.interpolate import RegularGridInterpolator

import sfdi_dist as sfdi
from benchmarks.common import TRAINING, peak_memory, seconds, shards_of, side_by_side, study_of, table, trained
from benchmarks.plain import plain_demodulation
from sfdi_dist.acquisition.calibration import prepare_calibration
from sfdi_dist.acquisition.modes.phase_stepped import measure_frames
from sfdi_dist.acquisition.scan import finish_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.kinds import kind_of
from sfdi_dist.models.properties import property_network
from sfdi_dist.models.runtime import compiled
from sfdi_dist.settings import Settings, resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.study.stacks import read_stack

SCAN = Cohort(patients=1, shape=(1024, 1024), seed=12)


def best_batch(network: object, shape: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[Callable[[], object], int]:
    """A call of the network on a batch of whichever size suits it best, and that size."""
    function, rng = compiled(network, (None, *shape)), np.random.default_rng(0)
    calls = [(partial(function, rng.standard_normal((size, *shape), np.float32)), size) for size in sizes]
    return min(calls, key=lambda call: seconds(call[0], 3) / call[1])


def main() -> None:
    model, study = trained(*shards_of(TRAINING)), study_of(SCAN)
    sample, reference = study.samples[0], study.references["phantom"]
    frames, phantom = (read_stack(scan.images, study, raw=True) for scan in (sample, reference))
    calibration = prepare_calibration(phantom, study, reference, "transport")
    # The specimen's middle, repeated, so that no pixel is backdrop that a solver could skip.
    cube = np.tile(measure_frames(frames, calibration, study, sample).cube[..., 256:768, 256:768], (2, 2))
    row = table("Work", "Ours (s)", "Baseline", "Baseline (s)", "Baseline / ours", "Target")

    def compare(work: str, ours: float, baseline: str, theirs: float, target: str) -> None:
        row(work, ours, baseline, theirs, theirs / ours, target)

    compare(
        "`demodulate`",
        seconds(lambda: sfdi.demodulate(frames), 15),
        "NumPy float32",
        seconds(lambda: plain_demodulation(frames)),
        "",
    )
    compare(
        "`calibrate`",
        seconds(lambda: sfdi.calibrate(frames, phantom, calibration.rd), 15),
        "copying the sample's frames",
        seconds(frames.copy, 15),
        "≥ 0.67",
    )

    paper, mapper = resolve_settings({"preset": "paper"}), Mapper(Settings(), model.folder, model.card)
    solve, pixels = best_batch(property_network(4, paper.properties), (4,), (1024, 4096, 16384))
    encode, patches = best_batch(kind_of(paper).build_networks(paper, 16, 5).encoder, (31, 31, 16), (16, 64))
    estimate = sfdi.PropertyEstimator(study.frequencies_per_mm)

    def from_frames() -> object:
        unlabelled = sample.model_copy(update={"labels": None})
        scan = finish_scan(measure_frames(frames, calibration, study, unlabelled), study, unlabelled)
        return model.predict(scan.cube), mapper.properties(scan, study)

    solving, encoding, fast, predict, whole = side_by_side(
        solve, encode, partial(estimate.of_cube, cube), partial(model.predict, cube), from_frames, repeats=15
    )
    paper_properties, paper_encoder = solving / pixels * cube[:, 0].size, encoding / patches * 256**2
    compare("μa, μs′ and γ, `fast`", fast, "the paper's network", paper_properties, "≥ 250")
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

    compare("`model.predict`, stride 4", predict, "the paper's encoder, patch by patch", paper_encoder, "≥ 4,000")
    work = "Raw frames to probabilities and properties, checks included"
    compare(work, whole, "both of the paper's networks", paper_encoder + paper_properties, "≥ 2,000")

    row = table("`model.predict`", "Time (s)", "Time / 1024² (target ≤ 18)", "Memory beside input and output (MB)")
    images = {1024: cube, 4096: np.tile(cube, (4, 4))}
    times = side_by_side(*(partial(model.predict, image) for image in images.values()), repeats=7)
    for (side, image), taken in zip(images.items(), times, strict=True):
        with peak_memory() as idle:
            time.sleep(0.5)
        with peak_memory() as busy:
            seconds(partial(model.predict, image), 1 if side > 1024 else 15)
        extra = max(busy.values()) - max(idle.values()) - 5 * 4 * side**2 / 2**20
        row(f"{side}²", taken, taken / times[0], max(0.0, extra))


if __name__ == "__main__":
    main()
