"""What to draw about a newly trained model."""

from collections.abc import Iterator

import numpy as np

from sfdi_dist.mapping.estimator import PropertyEstimator
from sfdi_dist.models.model import Model
from sfdi_dist.models.paper import centre
from sfdi_dist.report import figures
from sfdi_dist.storage.record import Provenance
from sfdi_dist.training.pool import Pool

_ATLAS_SIDE, _SHOWN = 40, 192


def patch_medians(patches: np.ndarray, provenance: Provenance) -> dict[str, np.ndarray]:
    """Each patch's median μa, μs′ and, where it is estimated, γ, as (n, wavelength)."""
    instrument, problem = provenance.instrument, provenance.problem
    used = [instrument.frequencies_per_mm.index(fx) for fx in problem.fx]
    cube = patches.reshape(len(patches), -1, len(instrument.wavelengths_nm), len(instrument.frequencies_per_mm))
    maps = PropertyEstimator(problem.fx, problem.n, problem.model, gamma=problem.gamma).of_cube(
        cube.transpose(2, 3, 0, 1)[:, used]
    )
    found = {name: getattr(maps, name) for name in ("mua", "musp", "gamma")}
    return {
        name: np.ma.median(np.ma.masked_invalid(values), axis=-1).filled(np.nan).T
        for name, values in found.items()
        if values is not None
    }


def _drawn_from(pool: Pool, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    places, labels = pool.draw(count, rng)
    return pool.patches[*places.T], labels


def model_figures(model: Model, training: Pool, validation: Pool) -> Iterator[tuple[str, bytes]]:
    """(name, JPEG) of each figure that the model's stages allow."""
    card, family, rng = model.card, model.family, np.random.default_rng(0)
    stages = {stage.split("-")[0]: stage for stage in card.weights}
    yield "curves", figures.curves({kind: card.read_curves(model.folder, stage) for kind, stage in stages.items()})
    if family.is_shared and "texture" not in stages:
        return

    def as_measured(inputs: np.ndarray) -> np.ndarray:
        return model.standardiser.reflectance(centre(inputs, family.sizes.crop))

    inputs, labels = _drawn_from(validation, 8 * _SHOWN, rng)
    codes, units = family.encode(inputs), np.arange(family.sizes.latent)
    counts = np.unique(np.geomspace(1, units.size, 6).round().astype(int)).tolist()
    by_units = {count: model.decode(codes[:8] * (units < count), rng) for count in counts}
    yield "reconstructions", figures.reconstructions(as_measured(inputs[:8]), by_units, model.instrument)

    if units.size == 2 or "embedding" in stages:
        line = np.linspace(-4, 4, _ATLAS_SIDE, dtype=np.float32)
        grid = np.stack(np.meshgrid(line, line[::-1]), axis=-1).reshape(-1, 2)
        if units.size > 2:
            codes, grid = family.apply(family.embedder, codes), family.apply(family.unembedder, grid)
        yield "latent", figures.latent(codes, labels, card.provenance)
        yield "atlas", figures.atlas(model.decode(grid, rng), model.instrument)

    if "gan" in stages:
        inputs, labels = _drawn_from(training, _SHOWN * len(card.trained_classes), rng)
        medians: dict[str, dict[str, list[np.ndarray]]] = {}
        for label in np.unique(labels):
            name = model.classes[label]
            for patches in (as_measured(inputs[labels == label]), model.synthesize(name, _SHOWN)):
                for quantity, values in patch_medians(patches[:, ::3, ::3], card.provenance).items():
                    medians.setdefault(quantity, {}).setdefault(name, []).append(values[:, 0])
        yield "synthetic", figures.synthetic(medians, model.instrument.wavelengths_nm[0])
