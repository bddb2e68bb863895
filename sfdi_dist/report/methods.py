"""The report's account of the methods, written from a run's own settings and counts."""

from collections.abc import Mapping, Sequence
from typing import Any

from sfdi_dist.evaluation.recipes import BASELINES
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.labelled_scan import FOLDS
from sfdi_dist.models.limits import VerdictLimits
from sfdi_dist.settings import PATCH, Settings
from sfdi_dist.storage.record import Provenance

_FEATURES = {
    "spectrum": "each patch's mean log spectrum",
    "spectrum and texture": "each patch's mean log spectrum and its grey-level co-occurrence features",
    "properties": "the optical properties of each patch's mean reflectance",
}
_CLASSIFIERS = {"logistic": "logistic regression", "trees": "gradient-boosted trees"}
_AUTOENCODERS = {
    "shared": "a convolutional autoencoder",
    "dense-convolutional": "a densely connected convolutional autoencoder",
    "perceptron": "a fully connected autoencoder",
}


def methods_paragraphs(card: ModelCard | None, evaluation: Mapping[str, Any] | None) -> list[str]:
    """Plain text on the trained model and on evaluation.json, as far as the run has them."""
    paragraphs = []
    if card is not None:
        paragraphs.append(" ".join([_data(card.provenance), *_training(card)]))
    if evaluation is not None:
        if card is None and "provenance" in evaluation:
            first = next(iter(evaluation["variants"].values()))
            settings = Settings.model_validate(first["settings"])
            data = _data(Provenance.model_validate(evaluation["provenance"]))
            paragraphs.append(" ".join([data, *_networks(settings, from_scans=first["maps"] is not None)]))
        paragraphs.append(" ".join(_cross_validation(evaluation)))
    return paragraphs


def share_in_words(proportion: Mapping[str, Any]) -> str:
    """One of evaluation.json's proportions, such as "3 of 4, 75% (19% to 99%)"."""
    if proportion["share"] is None:
        return "none to score"
    low, high = proportion["interval"]
    return f"{proportion['count']} of {proportion['of']}, {proportion['share']:.0%} ({low:.0%} to {high:.0%})"


def reconstruction_in_words(scores: Mapping[str, Any]) -> str:
    """What `reconstruction_scores` gives, as a phrase that starts with "redrawn"."""
    phrase = f"redrawn with a level error of {scores['level_error']:.3f}"
    if scores["texture_error"] is None:
        return phrase
    return (
        f"{phrase}, a texture error of {scores['texture_error']:.2f}, and {scores['relative_to_own_mean']:.2f} of "
        "the squared error of their own means"
    )


def _listed(items: Sequence[str]) -> str:
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _data(provenance: Provenance) -> str:
    instrument = provenance.instrument
    tissue = "Simulated tissue" if provenance.simulated else "Tissue"
    wavelengths = _listed([f"{value:g}" for value in instrument.wavelengths_nm])
    frequencies = _listed([f"{value:g}" for value in instrument.frequencies_per_mm])
    return (
        f"{tissue} was imaged at {wavelengths} nm and at spatial frequencies of {frequencies} mm⁻¹, with pixels of "
        f"{instrument.pixel_size_mm:g} mm. It was labelled as {_listed(provenance.classes)}, of which "
        f"{_listed(provenance.malignant)} counted as malignant."
    )


def _networks(settings: Settings, *, from_scans: bool) -> list[str]:
    """Sentences on the networks. `from_scans` says whether there were whole scans for a segmenter to learn from."""
    autoencoder = settings.autoencoder
    sentences = [
        f"With the {settings.preset} preset and seed {settings.seed}, patches of {PATCH}×{PATCH} pixels were "
        f"classified from the {autoencoder.latent}-unit code of {_AUTOENCODERS[autoencoder.kind]}, trained for "
        f"{autoencoder.steps} steps of {autoencoder.batch} patches."
    ]
    if from_scans and settings.segmenter is not None and autoencoder.kind == "shared":
        sentences.append(
            f"Whole scans were mapped by {FOLDS} pairs of a texture network ({settings.segmenter.steps} steps) and a "
            f"linear discriminant of the spectrum. Each pair learnt without one of {FOLDS} groups of patients, and "
            "their evidence was pooled within areas of like reflectance."
        )
    return sentences


def _training(card: ModelCard) -> list[str]:
    sentences = _networks(card.settings, from_scans="segmenter" in card.mapping_keys)
    patients = len(card.split.training) + len(card.split.validation)
    sentences.append(
        f"The model had {_counted(patients, 'patient')} in all. The "
        f"classifier of patches was calibrated on {card.validation_patients} that it had not learnt from."
    )
    if card.verdict is None:
        sentences.append(
            f"A region was malignant from a probability of {card.threshold:.3g}, which was chosen on single patches."
        )
        return sentences
    return sentences + _limits(card.verdict)


def _limits(limits: VerdictLimits) -> list[str]:
    return [
        f"Pixels with a probability of malignancy from {limits.threshold:g} formed areas, each scored by its size in "
        f"mm² weighted by that probability to the power {limits.power:g}. An area was ignored under a score of "
        f"{limits.clear_below:.3g}, and was a malignant region from {limits.positive_from:.3g}.",
        f"These limits were fitted on held-out maps of {_counted(limits.tumours, 'patient')} with tumour and "
        f"{_counted(limits.tumour_free, 'scan')} without.",
        _check_of(limits),
    ]


def _check_of(limits: VerdictLimits) -> str:
    if not limits.were_checked:
        return "No other tumour was left to check them, so no scan was called clear."
    low, high = limits.called_clear_interval
    return (
        f"Leaving out each tumour in turn, {limits.tumours_called_clear} of {limits.tumours} would have been called "
        f"clear (exact 95% interval, {low:.0%} to {high:.0%})."
    )


def _cross_validation(evaluation: Mapping[str, Any]) -> list[str]:
    name, first = next(iter(evaluation["variants"].items()))
    patients = sum(len(fold) for fold in evaluation["folds"])
    kind = "simulated patients" if evaluation["simulated"] else "patients"
    sentences = [
        f"The {name} preset was cross-validated in {len(evaluation['folds'])} folds of {patients} {kind}. In each "
        "fold, all that is fitted was fitted anew without that fold's test patients."
    ]
    if evaluation["labels_permuted"]:
        sentences.append("As a control, the class names were permuted within each patient.")
    if first.get("specimens"):
        sentences += _verdicts(first)
    sentences.append(
        f"Single patches ({first['patches']['count']}) were scored with the classes weighted equally. Their 95% "
        "intervals come from a bootstrap over patients, widened to the exact interval of the counts."
    )
    return sentences + _comparisons(evaluation["variants"])


def _verdicts(variant: Mapping[str, Any]) -> list[str]:
    specimens = variant["specimens"]
    maps = variant["maps"]
    margin = "on the scanned surface"
    if maps["slices"]:
        margin = f"within {variant['settings']['maps']['margin_mm']:g} mm of a slice's outline"
    return [
        f"All {maps['scans']} held-out scans were mapped, and each specimen took the status of its worst face.",
        f"The reference was the pathology for {_counted(maps['truth_from_pathology'], 'scan')}, and for "
        f"{maps['truth_from_labels']} it was whether tumour was labelled {margin}. That gave "
        f"{_counted(specimens['tumours'], 'specimen')} with tumour at the margin and {specimens['tumour_free']} "
        "without.",
        "Sensitivity is the share of the former called positive or close, and specificity the share of the latter "
        "called clear, so an indeterminate specimen counts as a failure.",
        f"With exact (Clopper–Pearson) 95% intervals, sensitivity was {share_in_words(specimens['sensitivity'])}; "
        f"specificity, {share_in_words(specimens['specificity'])}; tumours called clear, "
        f"{share_in_words(specimens['tumours_called_clear'])}; and indeterminate specimens, "
        f"{share_in_words(specimens['indeterminate'])}.",
    ]


def _comparisons(variants: Mapping[str, Any]) -> list[str]:
    first, *others = variants
    if not others:
        return []
    described = []
    for name in others:
        if name in BASELINES:
            recipe = BASELINES[name]
            described.append(f"{name} ({_CLASSIFIERS[recipe.classifier]} on {_FEATURES[recipe.features]})")
        else:
            described.append(name)
    sentences = [f"It was compared on the same folds with {_listed(described)}."]
    has_baseline = any(name in BASELINES for name in others)
    if variants[first].get("maps") and has_baseline:
        sentences.append(
            "A baseline's maps were pooled as the fast preset's are, and its limits were fitted by the same rule."
        )
    return sentences
