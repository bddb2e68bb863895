"""What to draw about a newly trained model."""

from collections.abc import Iterator

import numpy as np

from sfdi_dist.mapping.estimator import PropertyEstimator
from sfdi_dist.models.inputs import centre
from sfdi_dist.models.model import Model
from sfdi_dist.models.networks import EMBEDDING_DIMENSIONS
from sfdi_dist.models.steps import step_name_of
from sfdi_dist.report import figures
from sfdi_dist.storage.record import Provenance
from sfdi_dist.training.pool import Pool

_PLOTTED_PATCHES = 1536  # in the plane of codes
_RECONSTRUCTED_PATCHES = 8
_UNIT_COUNTS = 6  # reconstructions of each, from ever more latent units
_ATLAS_SIDE = 40  # patches
_ATLAS_REACH = 4  # standard deviations of the prior
_PATCHES_PER_CLASS = 192  # whose optical properties are compared


def patch_medians(patches: np.ndarray, provenance: Provenance) -> dict[str, np.ndarray]:
    """The median `mua`, `musp` and, if estimated, `gamma` of each patch (n, y, x, channel), as (n, wavelength)."""
    instrument = provenance.instrument
    problem = provenance.problem
    by_pixel = patches.reshape(len(patches), -1, len(instrument.wavelengths_nm), len(instrument.frequencies_per_mm))
    cube = by_pixel.transpose(2, 3, 0, 1)  # (wavelength, frequency, patch, pixel)
    used = [instrument.frequencies_per_mm.index(fx) for fx in problem.fx]
    maps = PropertyEstimator(problem.fx, problem.n, problem.model, gamma=problem.gamma).of_cube(cube[:, used])

    medians = {}
    for name in ("mua", "musp", "gamma"):
        values = getattr(maps, name)
        if values is not None:
            # Unlike nanmedian, this does not warn of a patch that has no estimate at all.
            by_wavelength = np.ma.median(np.ma.masked_invalid(values), axis=-1)  # (wavelength, patch)
            medians[name] = by_wavelength.filled(np.nan).T
    return medians


def _drawn_from(pool: Pool, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random standardised patches (n, y, x, channel) of a pool, and their labels (n,)."""
    places, labels = pool.draw(count, rng)
    return pool.patches[places[:, 0], places[:, 1]], labels


def _as_measured(model: Model, inputs: np.ndarray) -> np.ndarray:
    """Standardised patches (n, y, x, channel) as reflectance, cropped to the centre that the decoder draws."""
    return model.standardiser.reflectance(centre(inputs, model.networks.sizes.crop))


def _curves_figure(model: Model) -> bytes:
    # A training step may have weights for each class. The curves of the last class are shown for it.
    keys = {step_name_of(key): key for key in model.card.weights}
    return figures.curves({name: model.card.read_curves(model.folder, key) for name, key in keys.items()})


def _reconstructions_figure(model: Model, inputs: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> bytes:
    """Patches, and what the decoder makes of ever more of the first units of their `codes` (n, unit)."""
    latent = codes.shape[1]
    spaced = np.geomspace(1, latent, _UNIT_COUNTS)
    counts = np.unique(spaced.round().astype(int)).tolist()
    by_count = {}
    for count in counts:
        first_units = codes.copy()
        first_units[:, count:] = 0
        by_count[count] = model.decode(first_units, rng)
    return figures.reconstructions(_as_measured(model, inputs), by_count, model.instrument)


def _plane_figures(
    model: Model, codes: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, bytes]]:
    """Where real patches lie in the plane of codes, and what the model draws across that plane."""
    line = np.linspace(-_ATLAS_REACH, _ATLAS_REACH, _ATLAS_SIDE, dtype=np.float32)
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
            sampled = patches[:, ::3, ::3]  # enough pixels for a median
            for quantity, values in patch_medians(sampled, model.card.provenance).items():
                by_class = medians.setdefault(quantity, {})
                by_class.setdefault(name, []).append(values[:, 0])
    return figures.synthetic(medians, model.instrument.wavelengths_nm[0])


def model_figures(model: Model, training: Pool, validation: Pool) -> Iterator[tuple[str, bytes]]:
    """(name, JPEG) of each figure that the model's trained steps allow."""
    yield "curves", _curves_figure(model)
    if not model.can_decode:
        return
    rng = np.random.default_rng(0)
    inputs, labels = _drawn_from(validation, _PLOTTED_PATCHES, rng)
    codes = model.networks.encode(inputs)
    shown = slice(_RECONSTRUCTED_PATCHES)
    yield "reconstructions", _reconstructions_figure(model, inputs[shown], codes[shown], rng)
    if model.can_embed:
        yield from _plane_figures(model, codes, labels, rng)
    if any(step_name_of(key) == "gan" for key in model.card.weights):
        yield "synthetic", _synthetic_figure(model, training, rng)
