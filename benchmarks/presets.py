"""The presets and the baselines on the same folds, through `sfdi evaluate`."""

import yaml

from benchmarks.common import SFDI, TRAINING, folder_of, run, study_of, table
from sfdi_dist.storage.files import read_json

SHORTER = {"autoencoder": {"steps": 3000}, "segmenter": {"steps": 3000}}
VARIANTS = {
    "fast-with-synthetic": {"gan": {"steps": 600}, "texture": {"steps": 400}, "training": {"synthetic_share": 0.3}},
    "narrow-paper": {
        "preset": "paper",
        "autoencoder": {"steps": 300, "maps": 4, "projection": 16, "units": 128, "latent": 32, "learning_rate": 0.001},
        "classifier": {"steps": 1000},
    },
    "beta-vae": {"preset": "beta-vae", "classifier": {"steps": 1000}},
    "spectrum": {
        "preset": "spectrum",
        "autoencoder": {"steps": 1000, "units": 100, "learning_rate": 0.001},
        "classifier": {"steps": 1000},
    },
}


def _verdicts(specimens: dict | None) -> str:
    """The control with permuted names has none."""
    if specimens is None:
        return "–"
    return ", ".join("{count} of {of}".format(**specimens[name]) for name in ("sensitivity", "specificity"))


def main() -> None:
    study_of(TRAINING)
    folder = folder_of(TRAINING)
    out = folder / "presets"
    run(*SFDI, "ingest", folder / "study.yaml", "--out", out)
    comparisons = ["--compare", "classical", "--compare", "properties"]
    (folder / "shorter.yaml").write_text(yaml.safe_dump(SHORTER))
    for name, changes in VARIANTS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(changes))
        comparisons += ["--compare", folder / f"{name}.yaml"]
    row = table(
        "Model",
        "Balanced error (95% interval)",
        "Malignant AUC",
        "Regions: sensitivity, specificity",
        "Maps: balanced error",
        "Specimens: sensitivity, specificity",
        "Training, one core (s)",
    )
    permuted = {f", class names permuted, seed {seed}": ["--permute-labels", "--seed", seed] for seed in range(5)}
    for suffix, options in ({"": comparisons} | permuted).items():
        run(*SFDI, "evaluate", out, "--folds", 2, "--config", folder / "shorter.yaml", *options)
        for name, scores in read_json(f"{out}/evaluation.json")["variants"].items():
            patches, regions = scores["patches"], scores["regions"]
            error = "{:.3f} ({:.3f}–{:.3f})".format(patches["balanced_error"], *patches["intervals"]["balanced_error"])
            found = f"{regions['sensitivity']:.2f}, {regions['specificity']:.2f}"
            row(
                name.split("/")[-1].removesuffix(".yaml") + suffix,
                error,
                patches["malignant_auc"],
                found,
                scores["maps"]["balanced_error"],
                _verdicts(scores["specimens"]),
                scores["training_seconds_per_fold"],
            )


if __name__ == "__main__":
    main()
