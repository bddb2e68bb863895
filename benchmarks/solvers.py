"""How well each light model and solver inverts PyXOpto's reflectances, and how often one is wrong without a flag."""

import sys
from pathlib import Path

import numpy as np

import sfdi_dist as sfdi
from benchmarks.common import SHARED, TRAINING, shards_of, table, trained
from benchmarks.error_bars import BRIGHT, DIM, Scene, stated_over_observed
from benchmarks.reference import USUAL_TISSUE, WHOLE_RANGE, pyxopto_cases, read_pyxopto, wrong_and_flagged

FX = (0, 0.15, 0.61, 1.37)
OTHER_INSTRUMENTS = [(0, 0.2), (0.05, 0.2), (0, 0.1, 0.2), (0, 0.2, 0.6), (0, 0.5, 1.0), (0, 0.05, 0.3, 0.6, 1.2)]
METHODS = [
    ("transport", "fast"),
    ("transport", "fit"),
    ("transport", "network"),
    ("analytic", "fast"),
    ("analytic", "fit"),
]
MEDIA = 200_000
REPEATS = 24  # scans of one scene
WITH_ERROR_BARS = ("mua", "musp", "gamma", "hbo2", "hb", "sto2")


def silent_errors(model_folder: str) -> None:
    row = table(
        "Frequencies (mm⁻¹)",
        "Light model, solver",
        "Unflagged and over 10% wrong (%; target < 0.05)",
        "Whole range flagged (%)",
        "Usual tissue flagged (%; target < 2)",
    )
    cases: list[tuple[tuple[float, ...], str, str]] = [(FX, light_model, solver) for light_model, solver in METHODS]
    cases += [(fx, "transport", solver) for fx in OTHER_INSTRUMENTS for solver in ("fast", "fit")]
    for fx, light_model, solver in cases:
        estimate = sfdi.PropertyEstimator(fx, model=light_model, solver=solver, model_folder=model_folder)
        wrong, flagged = wrong_and_flagged(estimate, MEDIA, **WHOLE_RANGE)
        _, usual_flagged = wrong_and_flagged(estimate, MEDIA, **USUAL_TISSUE)
        frequencies = ", ".join(f"{frequency:g}" for frequency in fx)
        row(frequencies, f"`{light_model}`, `{solver}`", 100 * wrong, 100 * flagged, 100 * usual_flagged)


def forward_errors(path: Path) -> None:
    rows = read_pyxopto(path)
    media = zip(rows["fx"], rows["mua"], rows["gamma"], strict=True)
    ours = np.array([sfdi.reflectance([fx], mua=mua, musp=1, gamma=gamma)[0] for fx, mua, gamma in media])
    misses = np.abs(ours - rows["rd"])
    allowances = 0.01 * rows["rd"] + 3 * rows["error"]
    diffuse_percent = 100 * (misses / rows["rd"])[rows["fx"] <= 0.2]
    row = table("Worst row, over 1% + 3σ", "Worst error in R up to fx/μs′ = 0.2 (%)", "Median there (%)")
    row((misses / allowances).max(), diffuse_percent.max(), np.median(diffuse_percent))


def inverse_errors(path: Path, model_folder: str) -> None:
    truth, rd = pyxopto_cases(path, FX)
    noisy_rd = rd[..., None] * np.random.default_rng(1).normal(1, 0.01, (*rd.shape, 200))
    row = table(
        "Light model, solver",
        "Median error (%): μa, μs′, γ",
        "Within 5% (%)",
        "RMS error with 1% noise (%)",
        "Unknown with noise (%)",
    )
    for light_model, solver in METHODS:
        estimate = sfdi.PropertyEstimator(FX, model=light_model, solver=solver, model_folder=model_folder)
        clean = estimate(rd)
        noisy = estimate(noisy_rd)
        relative = [getattr(clean, name) / values - 1 for name, values in truth.items()]
        errors = np.nan_to_num(np.abs(relative), nan=1)
        noisy_errors = [getattr(noisy, name) / values[:, None] - 1 for name, values in truth.items()]
        row(
            f"`{light_model}`, `{solver}`",
            _percentages(np.median(errors, axis=1)),
            _percentages(np.mean(errors <= 0.05, axis=1)),
            _percentages(np.sqrt(np.nanmean(np.square(noisy_errors), axis=(1, 2)))),
            100 * np.isnan(noisy.mua).mean(),
        )


def error_bars() -> None:
    """Each cell is the lowest and highest over the frame's quarters. The target is 0.75 to 1.25."""
    row = table("Solver", "Light", *(f"`{name}`: stated / observed" for name in WITH_ERROR_BARS))
    scene = Scene()
    for light in (BRIGHT, DIM):
        scans = list(scene.scans(light, REPEATS))
        for solver in ("fast", "fit"):
            ratios = stated_over_observed(scans, scene.study, solver)
            spans = [f"{ratios[name].min():.2f}–{ratios[name].max():.2f}" for name in WITH_ERROR_BARS]
            row(f"`{solver}`", light, *spans)


def _percentages(shares: np.ndarray) -> str:
    return ", ".join(f"{100 * share:.3g}" for share in shares)


def main() -> None:
    error_bars()
    model_folder = trained(*shards_of(TRAINING), {"solver": "network"}).folder
    silent_errors(model_folder)
    path = SHARED / "transport_pyxopto.csv"
    if not path.exists():
        print(f"Skipped the comparison with PyXOpto: {path} is absent.", file=sys.stderr)
        return
    forward_errors(path)
    inverse_errors(path, model_folder)


if __name__ == "__main__":
    main()
