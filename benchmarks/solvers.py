"""How well each light model and solver inverts PyXOpto's reflectances, at the paper's four frequencies."""

import sys

import numpy as np

import sfdi_dist as sfdi
from benchmarks.common import SHARED, TRAINING, shards_of, table, trained
from benchmarks.reference import pyxopto_cases

FX = 0, 0.15, 0.61, 1.37


def main() -> None:
    if not (path := SHARED / "transport_pyxopto.csv").exists():
        print(f"Skipped: {path} is absent.", file=sys.stderr)
        return
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    ours = np.array([sfdi.reflectance([fx], mua=mua, musp=1, gamma=gamma)[0] for mua, _, gamma, _, fx, *_ in rows])
    misses, low = np.abs(ours - rows[:, 5]), rows[:, 4] <= 0.2
    table("Worst row, over 1% + 3σ", "Worst error in R up to fx/μs′ = 0.2 (%)", "Median there (%)")(
        (misses / (0.01 * rows[:, 5] + 3 * rows[:, 6])).max(),
        100 * (misses / rows[:, 5])[low].max(),
        100 * np.median((misses / rows[:, 5])[low]),
    )
    truth, rd = pyxopto_cases(path, FX)
    noisy = rd[..., None] * np.random.default_rng(1).normal(1, 0.01, (*rd.shape, 200))
    folder = trained(*shards_of(TRAINING), {"solver": "network"}).folder
    row = table(
        "Light model, solver",
        "Median error (%): μa, μs′, γ",
        "Within 5% (%)",
        "RMS error with 1% noise (%)",
        "Unknown with noise (%)",
    )
    for model, solver in (
        ("transport", "fast"),
        ("transport", "fit"),
        ("transport", "network"),
        ("analytic", "fast"),
        ("analytic", "fit"),
    ):
        estimate = sfdi.PropertyEstimator(FX, model=model, solver=solver, model_folder=folder)
        clean, shaken = estimate(rd), estimate(noisy)
        errors = np.nan_to_num([np.abs(getattr(clean, name) / values - 1) for name, values in truth.items()], nan=1)
        spreads = [
            np.sqrt(np.nanmean((getattr(shaken, name) / values[:, None] - 1) ** 2)) for name, values in truth.items()
        ]
        columns = np.median(errors, axis=1), (errors <= 0.05).mean(axis=1), spreads
        row(
            f"`{model}`, `{solver}`",
            *(", ".join(f"{100 * value:.3g}" for value in column) for column in columns),
            100 * np.isnan(shaken.mua).mean(),
        )


if __name__ == "__main__":
    main()
