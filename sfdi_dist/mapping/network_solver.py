"""The `network` solver: the paper's estimator (Table 1e), read from a model folder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sfdi_dist.errors import UsageError
from sfdi_dist.kernels import kernel
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.properties import property_network
from sfdi_dist.models.runtime import compiled, configure_tensorflow, set_weights
from sfdi_dist.optics.ambiguity import DISTINCT
from sfdi_dist.optics.blocks import (
    AMBIGUOUS,
    GOOD,
    POOR_MISFIT,
    Pixels,
    check_shapes,
    new_block,
    read_block,
    write_block,
)
from sfdi_dist.optics.problem import Problem, noise_weight
from sfdi_dist.storage import files

_BATCH = 8192  # pixels
_STAND_IN_LOG_RD = -1  # what the network is shown of a flagged pixel, whose own value may not be finite
# A network answers whatever it is asked. With a residual over 15σ, its answer is no estimate.
_HOPELESS_MISFIT = 9 * POOR_MISFIT

# The steps that the other solvers have inside their kernels.
_read_block = kernel(read_block.py_func)
_write_block = kernel(write_block.py_func)


class NetworkSolver:
    """Runs the property network that `model_folder` holds, which must have been trained for this problem.

    A network cannot tell that two media fit alike, and may answer with either or with one between them. So each pixel
    also goes to `second_opinion`, the fast solver, which takes under a hundredth of the time. It sets flags only.
    """

    def __init__(
        self, problem: Problem, model_folder: str | Path | None, second_opinion: Callable[[Pixels], None]
    ) -> None:
        if model_folder is None:
            raise UsageError(
                "The network solver is kept in a model. Run `sfdi train --solver network`, and name that model."
            )
        folder = files.absolute(model_folder)
        card = ModelCard.read(folder)
        trained_for = card.provenance.problem
        if trained_for != problem:
            raise UsageError(
                f"The network in {folder} was trained for {trained_for}, not {problem}. Use the fast solver."
            )
        configure_tensorflow()
        network = property_network(len(problem.fx), card.settings.properties)
        set_weights(network, "properties", card.read_weights(folder, "properties"))
        self._network = compiled(network, network.input_shape)
        self._problem = problem
        self._second_opinion = second_opinion

    def __call__(self, pixels: Pixels) -> None:
        """Fill the pixels' properties, and add to their quality flags."""
        check_shapes(pixels, self._problem)
        other = pixels._replace(quality=pixels.quality.copy(), properties=np.empty_like(pixels.properties))
        self._second_opinion(other)
        for start in range(0, pixels.quality.size, _BATCH):
            self._solve_batch(pixels, start, min(start + _BATCH, pixels.quality.size))
        _flag_ambiguous(pixels, other)

    def _solve_batch(self, pixels: Pixels, start: int, stop: int) -> None:
        """Solve the pixels from `start` up to `stop`."""
        block = new_block(pixels.floors, stop - start)
        _read_block(pixels, start, stop, block)
        block.log_rd[:, pixels.quality[start:stop] != GOOD] = _STAND_IN_LOG_RD
        log_rd = block.log_rd.T  # (pixel, frequency)

        lowest, highest = self._problem.search_box().T
        place_in_box = self._network(log_rd)  # (pixel, unknown), from 0 to 1
        unknowns = lowest + place_in_box * (highest - lowest)
        residuals = log_rd - self._problem.log_reflectance(unknowns)
        weights = noise_weight(np.exp(log_rd), pixels.floors)
        misfit = np.sum(weights * residuals**2, axis=1)
        unknowns[misfit > _HOPELESS_MISFIT] = np.nan

        block.unknowns[:] = unknowns.T
        block.misfit[:] = misfit
        _write_block(block, self._problem.limits(), pixels, start, stop)


def _flag_ambiguous(pixels: Pixels, other: Pixels) -> None:
    """Flag the pixels for which another solver found a distinct medium, none in range, or two that fit alike."""
    has_values = np.isfinite(pixels.properties).all(axis=0)
    log_ratios = np.log(pixels.properties / other.properties)  # (property, pixel); NaN where either found nothing
    same_medium = np.all(np.abs(log_ratios) <= DISTINCT, axis=0)
    has_twin = (other.quality & AMBIGUOUS) != 0
    pixels.quality[has_values & (has_twin | ~same_medium)] |= AMBIGUOUS
