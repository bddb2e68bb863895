"""The papers' experiments, with `paper-small`, on simulated patients whose classes differ in spectrum and texture.

`python -m benchmarks.papers [SECTION ...]` runs some alone. Figures go to papers/ in the benchmarks' folder. Every
score is of patients that no network trained on, and no setting was chosen on these cohorts.
"""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import sfdi_dist as sfdi
from benchmarks.common import SFDI, TRAINING, WORK, Ingested, folder_of, run, shards_of, study_of, table, trained
from benchmarks.synthesis import patches_of, share_told_apart, worst_property_errors
from sfdi_dist.evaluation.reconstruction import reconstruction_scores
from sfdi_dist.mapping.photo import true_colour
from sfdi_dist.models.inputs import LOG_OFFSET, centre
from sfdi_dist.models.model import Model
from sfdi_dist.report import figures
from sfdi_dist.report.patch_properties import patch_medians
from sfdi_dist.settings import resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage import files
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import NO_LABEL, Group, patch_labels
from sfdi_dist.training.redrawing import reconstruction_errors

BOTH = replace(TRAINING, seed=41, contrast="both")
SPECTRUM_ONLY = replace(TRAINING, seed=42, contrast="spectrum")
SMALL = {"preset": "paper-small"}
SHORTER = SMALL | {"autoencoder": {"steps": 2000}, "gan": {"steps": 3000}}
# The papers' control has 8 layers of 500 units, which two cores would train for longer than all the rest.
SINGLE_PIXEL = {"preset": "spectrum", "autoencoder": {"steps": 4000, "units": 64, "learning_rate": 0.001}}
ABLATIONS = {
    "paper-small": {},
    "no feature matching": {"feature_matching": 0},
    "no skips": {"skips": False},
    "KL for MMD": {"prior": "kl"},
}
UNITS_KEPT = 1, 2, 4, 8, 16, 32, 48
GAN_METHODS = "mixture", "gan", "both"
FEW_PATIENTS = 8
SHOWN_PATCHES = 8
SCORE_TITLES = "Balanced error", "Squared error / own mean's", "Level error", "Texture error"


@cache
def data_of(cohort: Cohort) -> Ingested:
    return shards_of(cohort)


def unseen_of(cohort: Cohort) -> list[Group]:
    return data_of(replace(cohort, seed=cohort.seed + 4000, patients=24)).groups


def model_of(cohort: Cohort, *layers: Mapping[str, Any]) -> Model:
    provenance, groups, _ = data_of(cohort)
    return trained(provenance, groups, (), *layers)


def all_patches(groups: Sequence[Group]) -> np.ndarray:
    return np.concatenate([read_row_group(group.path, group.position)[0] for group in groups])


def balanced_error(model: Model, groups: Sequence[Group]) -> float:
    called = model.predict_patches(all_patches(groups)).argmax(axis=1)
    return 1 - balanced_accuracy_score(patch_labels(groups), called)


def scores_of(model: Model, cohort: Cohort) -> list[float]:
    """In the order of SCORE_TITLES."""
    groups = unseen_of(cohort)
    redrawn = reconstruction_scores(reconstruction_errors(model, groups))
    names = "relative_to_own_mean", "level_error", "texture_error"
    return [balanced_error(model, groups), *(redrawn[name] for name in names)]


def save(name: str, picture: bytes) -> None:
    files.write_bytes(f"{WORK}/papers/{name}.jpg", picture)


def rows_of_patches(rows: Mapping[str, np.ndarray], model: Model) -> Figure:
    """Named rows of patches, in colour and at the finest stripes, with room for a third panel on the right."""
    figure, panels = figures.figure_with_panels(3, 3, (4, 0.45 * len(rows) + 1.2))
    patches = np.stack(list(rows.values()))  # (row, column, y, x, channel)
    side = patches.shape[2]
    image = patches.transpose(4, 0, 2, 1, 3).reshape(model.instrument.channels, len(rows) * side, -1)
    panels[0].imshow(true_colour(image[model.instrument.lowest_channels], model.instrument.wavelengths_nm))
    finest = np.log(np.maximum(patches[..., -1], 0) + LOG_OFFSET)
    finest -= np.median(finest[:1], axis=(2, 3), keepdims=True)
    panels[1].imshow(finest.transpose(0, 2, 1, 3).reshape(len(rows) * side, -1), cmap="gray", vmin=-0.5, vmax=0.5)
    for panel, title in zip(panels, ("Colour", "Contrast at the finest stripes"), strict=False):
        panel.set(title=title, xticks=[], yticks=[])
    panels[0].set_yticks((np.arange(len(rows)) + 0.5) * side, list(rows))
    figure.suptitle("Simulated tissue of unseen patients")
    return figure


def shown_patches() -> np.ndarray:
    """Patches that are chosen at random, among those without backdrop."""
    patches = all_patches(unseen_of(BOTH)[::5])
    is_whole = patches[..., 0].min(axis=(1, 2)) > 0.05
    return np.random.default_rng(0).choice(patches[is_whole], SHOWN_PATCHES, replace=False)


def units() -> None:
    model = model_of(BOTH, SMALL)
    real = shown_patches()
    row = table("Latent units kept", *SCORE_TITLES[1:])
    rows = {"real": real}
    errors = []
    for count in UNITS_KEPT:
        scores = reconstruction_scores(reconstruction_errors(model, unseen_of(BOTH), count))
        row(count, scores["relative_to_own_mean"], scores["level_error"], scores["texture_error"])
        errors.append(scores["relative_to_own_mean"])
        rows[f"{count} units"] = model.reconstruct(real, units=count)
    figure = rows_of_patches(rows, model)
    curve = figure.axes[2]
    curve.plot(UNITS_KEPT, errors, "o-")
    curve.axhline(1, color="grey", linestyle=":")
    curve.set(xlabel="latent units kept", ylabel="squared error / own mean's", ylim=(0, None))
    save("units", figures.jpeg(figure))


def ablations() -> None:
    real = shown_patches()
    row = table("Autoencoder", *SCORE_TITLES)
    rows = {"real": real}
    errors = []
    for name, changes in ABLATIONS.items():
        model = model_of(BOTH, SMALL, {"autoencoder": changes})
        scores = scores_of(model, BOTH)
        row(name, *scores)
        errors.append(scores[1])
        rows[name] = model.reconstruct(real)
    figure = rows_of_patches(rows, model)
    bars = figure.axes[2]
    bars.barh(list(ABLATIONS), errors)
    bars.invert_yaxis()
    bars.set(xlabel="squared error / own mean's")
    save("ablations", figures.jpeg(figure))


def mean_spectrum_error(cohort: Cohort, model: Model) -> float:
    """Of logistic regression on the mean log spectrum of a patch's middle, trained on the model's own patients."""

    def spectra(groups: Sequence[Group]) -> np.ndarray:
        return centre(model.standardiser.patches(all_patches(groups)), 9).mean(axis=(1, 2))

    training = [group for group in data_of(cohort).groups if model.card.role_of(group.patient) == "training"]
    classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
    classifier.fit(spectra(training), patch_labels(training))
    unseen = unseen_of(cohort)
    return 1 - balanced_accuracy_score(patch_labels(unseen), classifier.predict(spectra(unseen)))


def separability() -> None:
    row = table("Balanced error, where classes differ in", "paper-small", "Single pixel", "Mean spectrum")
    for name, cohort in (("spectrum and texture", BOTH), ("spectrum alone", SPECTRUM_ONLY)):
        models = [model_of(cohort, preset) for preset in (SMALL, SINGLE_PIXEL)]
        errors = [balanced_error(model, unseen_of(cohort)) for model in models]
        row(name, *errors, mean_spectrum_error(cohort, models[0]))

    groups = unseen_of(BOTH)
    patches = all_patches(groups)[::6]
    labels = patch_labels(groups)[::6]
    figure, panels = figures.figure_with_panels(2, 2, (5, 4.6))
    embedded = {"training": {"stages": ["embedding"]}}
    for panel, (title, preset) in zip(panels, (("Patches", SMALL), ("Single pixels", SINGLE_PIXEL)), strict=True):
        model = model_of(BOTH, preset, embedded)
        points = model.embed(patches)
        for label, name in enumerate(model.classes):
            panel.scatter(*points[labels == label].T, s=6, label=name)
        panel.set(title=f"{title}: balanced error {balanced_error(model, groups):.2f}")
    panels[1].legend(markerscale=2)
    figure.suptitle("Simulated tissue of unseen patients, in each model's plane of codes")
    save("separability", figures.jpeg(figure))


def atlas() -> None:
    model = model_of(BOTH, {"preset": "beta-vae"})
    table("Autoencoder", *SCORE_TITLES)("beta-vae", *scores_of(model, BOTH))
    line = np.linspace(-4, 4, 40, dtype=np.float32)
    grid = np.stack(np.meshgrid(line, line[::-1]), axis=-1).reshape(-1, 2)
    drawn = model.decode(grid, np.random.default_rng(0))
    crop = drawn.shape[1]
    image = drawn.reshape(40, 40, crop, crop, -1).transpose(4, 0, 2, 1, 3).reshape(-1, 40 * crop, 40 * crop)

    figure, (real, colour, finest) = figures.figure_with_panels(3, 3, (4, 4.2))
    groups = unseen_of(BOTH)
    points = model.embed(all_patches(groups)[::6])
    for label, name in enumerate(model.classes):
        real.scatter(*points[patch_labels(groups)[::6] == label].T, s=6, label=name)
    real.set(title="Unseen patients' patches", xlim=(-4, 4), ylim=(-4, 4), aspect=1)
    real.legend(markerscale=2, fontsize=8)
    rgb = true_colour(image[model.instrument.lowest_channels], model.instrument.wavelengths_nm)
    colour.imshow(rgb, extent=(-4, 4, -4, 4))
    colour.set_title("Decoded, in colour")
    finest.imshow(image[-1], cmap="cividis", extent=(-4, 4, -4, 4))
    finest.set_title("Decoded, at the finest stripes")
    figure.suptitle("The β-VAE's atlas of simulated tissue")
    save("atlas", figures.jpeg(figure))


def synthesis() -> None:
    row = table("Method", "Codes told apart (%), by class", "Worst median off by (%): μa, μs′, γ")
    for method in GAN_METHODS:
        model = model_of(BOTH, SMALL, {"gan": {"method": method}, "training": {"stages": ["gan"]}})
        training = [group for group in data_of(BOTH).groups if model.card.role_of(group.patient) == "training"]
        rng = np.random.default_rng(0)
        told_apart = []
        property_errors = []
        medians: dict[str, dict[str, list[np.ndarray]]] = {}
        for label, name in enumerate(model.classes):
            real, _ = patches_of(training, label)
            codes = model.draw_codes(label, len(real), rng)
            drawn = model.decode(codes, rng)
            told_apart.append(share_told_apart(model.encode(real), codes))
            property_errors.append(worst_property_errors(drawn, real, model))
            for patches in (real, drawn):
                for quantity, values in patch_medians(patches, model.card.provenance).items():
                    medians.setdefault(quantity, {}).setdefault(name, []).append(values[:, 0])
        by_column = told_apart, np.max(property_errors, axis=0)
        row(method, *(", ".join(f"{100 * value:.1f}" for value in values) for values in by_column))
        if method == resolve_settings(SMALL).gan.method:
            save("synthesis", figures.synthetic(medians, model.instrument.wavelengths_nm[0]))


def few_patients() -> None:
    """The other patients' labelled patches stand in for unlabelled ones: only the autoencoder sees them."""
    provenance, groups, _ = data_of(BOTH)
    few = sorted({group.patient for group in groups})[:FEW_PATIENTS]
    labelled = [group for group in groups if group.patient in few]
    others = [group._replace(label=NO_LABEL) for group in groups if group.patient not in few]
    models = {
        "labelled patches alone": trained(provenance, labelled, (), SHORTER),
        "and 30% synthetic": trained(provenance, labelled, (), SHORTER, {"training": {"synthetic_share": 0.3}}),
        "and 24 patients without labels": trained(provenance, labelled, (), SHORTER, unlabelled=others),
    }
    row = table(f"{FEW_PATIENTS} labelled patients", *SCORE_TITLES)
    for name, model in models.items():
        row(name, *scores_of(model, BOTH))


def seeds() -> None:
    row = table("One worker", *SCORE_TITLES)
    for seed in (0, 1):
        row(f"seed {seed}", *scores_of(model_of(BOTH, SHORTER, {"seed": seed}), BOTH))


def two_workers() -> None:
    study_of(BOTH)
    out = folder_of(BOTH) / "two-workers"
    run(*SFDI, "ingest", folder_of(BOTH) / "study.yaml", "--out", out)
    files.write_json(f"{out}.yaml", SHORTER)  # JSON is YAML too
    started = time.perf_counter()
    run(*SFDI, "train", out, "--config", f"{out}.yaml", "--workers", 2, "--stages", "autoencoder")
    minutes = (time.perf_counter() - started) / 60
    row = table("Two Ray Train workers", *SCORE_TITLES, "Minutes")
    row("seed 0", *scores_of(sfdi.load_model(out / "model"), BOTH), minutes)


SECTIONS = {
    section.__name__: section
    for section in (units, ablations, separability, atlas, synthesis, few_patients, seeds, two_workers)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
