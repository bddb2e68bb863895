"""The training step of the segmenter."""

from collections.abc import Iterable, Sequence

import numpy as np
from keras import ops
from scipy import optimize, special

from sfdi_dist.evaluation.metrics import balanced_weights
from sfdi_dist.models.gaussians import fit_class_gaussians
from sfdi_dist.models.labelled_scan import FOLDS, LabelledScan
from sfdi_dist.models.runtime import Tensor, compiled, on_tensorflow, weights_of
from sfdi_dist.models.segmenter.cells import cells_of
from sfdi_dist.models.segmenter.ensemble import Ensemble, stored_under
from sfdi_dist.models.segmenter.networks import TextureNetwork, member_graphs
from sfdi_dist.models.segmenter.novelty import LEAST_CELLS, ClassGaussians, log_features
from sfdi_dist.models.segmenter.projections import CELL, Projections, fit_projections, sample_tissue
from sfdi_dist.models.segmenter.spectrum import Discriminant
from sfdi_dist.models.segmenter.tiles import SOURCE, TILES_PER_EXAMPLE, Sources, TileBatches, cut_sources
from sfdi_dist.models.session import Arrays, LossTerms, OptimizerStep, Session
from sfdi_dist.settings import TILE

_MOST_PIECES = 40  # of one class in one scan
_BYTES_PER_PIECE = 5 * SOURCE**2  # a float32 and a bool for each pixel
_FULL_WEIGHT_FROM = 64  # cells; a smaller area's loss counts in proportion
_GAUSSIAN_BATCHES = 24
_GAUSSIAN_EXAMPLES = 128
_FAMILIAR_ZOOM_SPREAD = 0.4  # wider than in training, so that a known texture of unusual size is not unfamiliar
_CELLS_PER_SCAN = 2000  # from which the trust is fitted
_TRUST_BOUNDS = 0, 2
_UNFITTED_TRUST = 0.5
_OVERCONFIDENCE = 0.003  # a penalty, lest a few patients without a mistake make the model certain
_SPECTRUM_COST = 0.05  # it must earn its trust, as blood and shape disturb it more than they do texture
_FAMILIAR_SCANS = 0.97
_NOVELTY_ALLOWANCE = 2  # over the number of held-out scans: new patients can be more novel than the few seen


def train_segmenter(session: Session) -> None:
    """Train the members, each without one fold of patients. Then map each fold with the member that never saw it."""
    sizes = session.settings.segmenter
    assert sizes is not None
    classes = session.class_count
    rng = np.random.default_rng(session.settings.seed)  # the same on every worker

    folds = []
    samples = []
    for scan in session.scans():
        folds.append(scan.fold)
        samples.append(sample_tissue(scan, rng))
    projections = fit_projections(samples, session.instrument, rng)
    arrays = stored_under("projections", projections)
    for fold in range(FOLDS):
        seen = [own for own, own_fold in zip(samples, folds, strict=True) if own_fold != fold]
        discriminant = Discriminant.fit(seen, classes, projections.mean, session.instrument, rng)
        arrays |= stored_under(f"discriminant{fold}", discriminant)

    labelled_classes = sum(len(np.unique(own.labels)) for own in samples)
    affordable_pieces = session.pool_bytes / 2 / _BYTES_PER_PIECE  # half, as `TileBatches` copies them
    pieces = int(np.clip(affordable_pieces / labelled_classes, 1, _MOST_PIECES))
    batches = TileBatches(_sources(session, projections, pieces, rng), FOLDS)
    networks: list[TextureNetwork] = []

    def objective() -> list[OptimizerStep]:
        networks.extend(TextureNetwork(sizes, classes) for _ in range(FOLDS))
        return [OptimizerStep(list(networks), lambda seed, *batch: _loss(networks, *batch))]

    arrays |= session.fit(objective, batches, sizes)
    arrays |= weights_of({f"network{fold}": network for fold, network in enumerate(networks)})
    for fold, gaussians in enumerate(_class_gaussians(networks, batches, rng)):
        arrays |= stored_under(f"gaussians{fold}", gaussians)

    functions = on_tensorflow(member_graphs(networks))
    ensemble = Ensemble(arrays, functions, session.standardiser, classes, session.trained_classes)
    arrays |= _fit_on_held_out_scans(ensemble, session.scans(), session.trained_classes, rng)
    session.store(arrays)


def _sources(session: Session, projections: Projections, pieces: int, rng: np.random.Generator) -> list[Sources]:
    """So many pieces of texture for each class of each scan."""
    sources = []
    for index, scan in enumerate(session.scans()):
        texture = cells_of(scan.image, session.standardiser, projections).texture_of_image()
        for number in np.unique(scan.labels[scan.labels > 0]).tolist():
            textures, masks = cut_sources(texture, scan.labels == number, pieces, rng)
            sources.append(Sources(textures, masks, number - 1, index, scan.patient, scan.fold))
    return sources


def _sums_over_areas(network: TextureNetwork, textures: Tensor, areas: Tensor) -> tuple[Tensor, Tensor]:
    """The features' sums over each area, (tile, area, feature), and the areas' cells, (tile, area)."""
    features = ops.reshape(network.trunk(textures), (-1, areas.shape[-1], network.features))
    return ops.matmul(areas, features), ops.sum(areas, axis=-1)


def _over_examples(by_tile: Tensor) -> Tensor:
    """(tile, area, ...) -> (example, ...): the sum over the first area of each of an example's tiles."""
    first_areas = by_tile[:, 0]
    return ops.sum(ops.reshape(first_areas, (-1, TILES_PER_EXAMPLE, *first_areas.shape[1:])), axis=1)


def _loss(networks: Sequence[TextureNetwork], textures: Tensor, areas: Tensor, labels: Tensor) -> LossTerms:
    """The members' mean cross-entropy, over every area and every whole example. See `TileBatches` for the shapes."""
    losses = []
    for fold, network in enumerate(networks):
        sums, cells = _sums_over_areas(network, textures[fold], areas[fold])
        example_labels = labels[fold, ::TILES_PER_EXAMPLE, 0]
        all_sums = ops.concatenate([ops.reshape(sums, (-1, network.features)), _over_examples(sums)])
        all_cells = ops.concatenate([ops.ravel(cells), _over_examples(cells)])
        all_labels = ops.concatenate([ops.ravel(labels[fold]), example_labels])
        tiles_of_areas = ops.ones_like(ops.ravel(cells))
        tiles_of_examples = ops.full_like(example_labels, TILES_PER_EXAMPLE, "float32")
        weights = ops.minimum(all_cells, _FULL_WEIGHT_FROM) * ops.concatenate([tiles_of_areas, tiles_of_examples])
        logits = network.classify(all_sums / ops.maximum(all_cells, 1)[:, None], all_cells)
        errors = ops.sparse_categorical_crossentropy(all_labels, logits, from_logits=True)
        losses.append(ops.sum(weights * errors) / ops.maximum(ops.sum(weights), 1))
    return {"classification": sum(losses) / len(losses)}


def _class_gaussians(
    networks: Sequence[TextureNetwork], batches: TileBatches, rng: np.random.Generator
) -> list[ClassGaussians]:
    """For each member, how its features of whole examples are spread in each class."""
    drawn = [batches(rng, _GAUSSIAN_EXAMPLES, _FAMILIAR_ZOOM_SPREAD) for _ in range(_GAUSSIAN_BATCHES)]
    gaussians = []
    for fold, network in enumerate(networks):

        def describe(textures: Tensor, areas: Tensor, network: TextureNetwork = network) -> tuple[Tensor, Tensor]:
            sums, cells = _sums_over_areas(network, textures, areas)
            example_cells = _over_examples(cells)
            means = _over_examples(sums) / ops.maximum(example_cells, 1)[:, None]
            return log_features(means, ops.log), example_cells

        first_textures, first_areas, _ = drawn[0]
        on_arrays = compiled(describe, first_textures.shape[1:], first_areas.shape[1:])
        described = [on_arrays(textures[fold], areas[fold]) for textures, areas, _ in drawn]
        descriptors = np.concatenate([batch_descriptors for batch_descriptors, _ in described])
        cells = np.concatenate([batch_cells for _, batch_cells in described])
        labels = np.concatenate([batch_labels[fold, ::TILES_PER_EXAMPLE, 0] for _, _, batch_labels in drawn])
        is_large = cells >= min(LEAST_CELLS, np.median(cells))
        gaussians.append(ClassGaussians(*fit_class_gaussians(descriptors[is_large], labels[is_large])))
    return gaussians


def _fit_on_held_out_scans(
    ensemble: Ensemble, scans: Iterable[LabelledScan], trained: Sequence[int], rng: np.random.Generator
) -> Arrays:
    """The `trust` in texture and in spectrum, and the `novelty_limit`."""
    evidence = []
    labels = []
    highest_novelty = []
    for scan in scans:
        cell_labels = scan.labels[::CELL, ::CELL]
        if scan.fold is None or not cell_labels.any():
            continue
        pooled = ensemble.evidence(scan.image, TILE, scan.fold)
        rows, columns = rng.permutation(np.argwhere(cell_labels))[:_CELLS_PER_SCAN].T
        by_source = np.stack([pooled.texture[rows, columns], pooled.spectrum[rows, columns]])  # (source, cell, class)
        evidence.append(by_source[..., trained])
        labels.append(np.searchsorted(trained, cell_labels[rows, columns] - 1))  # positions among the trained classes
        highest_novelty.append(pooled.novelty[pooled.neighbourhoods.segments[rows, columns]].max())
    if not labels:
        return {"trust": np.full(2, _UNFITTED_TRUST, np.float32), "novelty_limit": np.array(np.inf)}
    trust = _fitted_trust(np.concatenate(evidence, axis=1), np.concatenate(labels))
    return {"trust": trust, "novelty_limit": np.array(_novelty_limit(np.array(highest_novelty)))}


def _fitted_trust(evidence: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights of the evidence (source, cell, class) whose sum has the least class-balanced cross-entropy."""
    weights = balanced_weights(labels)
    cells = np.arange(len(labels))

    def cross_entropy(trust: np.ndarray) -> float:
        log_probabilities = special.log_softmax(np.tensordot(trust, evidence, 1), axis=1)
        _, spectrum_trust = trust
        penalty = _OVERCONFIDENCE * np.sum(trust**2) + _SPECTRUM_COST * spectrum_trust
        return -weights @ log_probabilities[cells, labels] + penalty

    start = np.full(len(evidence), _UNFITTED_TRUST)
    return optimize.minimize(cross_entropy, start, bounds=[_TRUST_BOUNDS] * len(start)).x.astype(np.float32)


def _novelty_limit(highest_of_each_scan: np.ndarray) -> float:
    """The score that nearly every held-out scan stays under, in all its labelled segments."""
    judged = highest_of_each_scan[np.isfinite(highest_of_each_scan)]
    if judged.size == 0:
        return np.inf
    return float(np.quantile(judged, _FAMILIAR_SCANS) + _NOVELTY_ALLOWANCE / judged.size)
