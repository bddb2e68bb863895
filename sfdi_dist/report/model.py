"""What to draw and to record about a newly trained model."""

from collections.abc import Iterator

import numpy as np

from sfdi_dist.models.card import Quartiles
from sfdi_dist.models.inputs import centre
from sfdi_dist.models.model import Model
from sfdi_dist.models.steps import step_name_of
from sfdi_dist.report import figures
from sfdi_dist.report.patch_properties import patch_medians, property_quartiles
from sfdi_dist.settings import EMBEDDING_DIMENSIONS
from sfdi_dist.training.pool import Pool

_PLOTTED_PATCHES = 1536  # in the plane of codes
_RECONSTRUCTED_PATCHES = 8
_RECONSTRUCTIONS_OF_EACH = 6  # at most, from ever more latent units
_ATLAS_SIDE = 40  # patches
_PATCHES_PER_CLASS = 192  # whose optical properties are compared
_PATCHES_FOR_QUARTILES = 1024  # of each class


def _drawn_from(pool: Pool, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random standardised patches (n, y, x, channel) of a pool, and their labels (n,)."""
    places, labels = pool.draw(count, rng)
    return pool.patches[places[:, 0], places[:, 1]], labels


def _as_measured(model: Model, inputs: np.ndarray) -> np.ndarray:
    """Standardised patches (n, y, x, channel) as reflectance, cropped as the decoder draws them. Backdrop is NaN."""
    cropped = centre(inputs, model.networks.sizes.crop)
    is_tissue = cropped[..., :1] != 0
    return np.where(is_tissue, model.standardiser.reflectance(cropped), np.float32(np.nan))


def _curves_figure(model: Model) -> bytes:
    # A training step may have weights for each class. The curves of the last class are shown for it.
    keys = {step_name_of(key): key for key in model.card.weights}
    by_step = {name: model.card.read_curves(model.folder, key) for name, key in keys.items()}
    return figures.curves({name: curves for name, curves in by_step.items() if curves})  # a mixture has none


def _reconstructions_figure(model: Model, patches: np.ndarray) -> bytes:
    """Reflectance (n, 31, 31, channel), and what the decoder makes of ever more of the first units of its codes."""
    sizes = model.card.settings.autoencoder
    spaced = np.geomspace(1, sizes.latent, _RECONSTRUCTIONS_OF_EACH)
    counts = np.unique(spaced.round().astype(int)).tolist()
    by_count = {count: centre(model.reconstruct(patches, units=count), sizes.crop) for count in counts}
    return figures.reconstructions(centre(patches, sizes.crop), by_count, model.instrument)


def _plane_figures(
    model: Model, codes: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, bytes]]:
    """Where real patches lie in the plane of codes, and what the model draws across that plane."""
    line = np.linspace(*figures.LATENT_RANGE, _ATLAS_SIDE, dtype=np.float32)
    grid = np.meshgrid(line, line[::-1])  # x and y, with the top row first
    atlas_points = np.stack(grid, axis=-1).reshape(-1, EMBEDDING_DIMENSIONS)
    yield "latent", figures.latent(model.networks.embed(codes), labels, model.card.provenance)
    yield "atlas", figures.atlas(model.decode(model.networks.unembed(atlas_points), rng), model.instrument)


def _synthetic_figure(model: Model, training: Pool, rng: np.random.Generator) -> bytes:
    """The optical properties, at the first wavelength, of each class's real patches and its synthetic ones."""
    inputs, labels = _drawn_from(training, _PATCHES_PER_CLASS * len(model.card.trained_classes), rng)
    medians: dict[str, dict[str, list[np.ndarray]]] = {}  # by quantity, then by class: [real, synthetic]
    for label in np.unique(labels):
        name = model.classes[label]
        real = _as_measured(model, inputs[labels == label])
        synthetic = model.synthesize(name, _PATCHES_PER_CLASS)
        for patches in (real, synthetic):
            for quantity, values in patch_medians(patches, model.card.provenance).items():
                by_class = medians.setdefault(quantity, {})
                by_class.setdefault(name, []).append(values[:, 0])
    return figures.synthetic(medians, model.instrument.wavelengths_nm[0])


def class_properties(model: Model, training: Pool) -> dict[str, dict[str, list[Quartiles | None]]]:
    """The `property_quartiles` of each class's real patches, by its name. Patients count equally, as for its GAN."""
    count = _PATCHES_FOR_QUARTILES * len(model.card.trained_classes)
    places, labels = training.draw(count, np.random.default_rng(0))
    by_class = {}
    for label in np.unique(labels):
        slots, rows = places[labels == label].T
        real = _as_measured(model, training.patches[slots, rows])
        by_class[model.classes[label]] = property_quartiles(real, model.card.provenance)
    return by_class


def model_figures(model: Model, training: Pool, validation: Pool) -> Iterator[tuple[str, bytes]]:
    """(name, JPEG) of each figure that the model's trained steps allow."""
    yield "curves", _curves_figure(model)
    if not model.can_decode:
        return
    rng = np.random.default_rng(0)
    inputs, labels = _drawn_from(validation, _PLOTTED_PATCHES, rng)
    codes = model.networks.encode(inputs)
    shown = model.standardiser.reflectance(inputs[:_RECONSTRUCTED_PATCHES])
    yield "reconstructions", _reconstructions_figure(model, shown)
    if model.can_embed:
        yield from _plane_figures(model, codes, labels, rng)
    if any(step_name_of(key) == "gan" for key in model.card.weights):
        yield "synthetic", _synthetic_figure(model, training, rng)
