"""The `network` solver: the paper's estimator (Table 1e), read from a model folder."""

from pathlib import Path

import numpy as np

from sfdi_dist.errors import UsageError
from sfdi_dist.kernels import kernel
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.family import compiled, property_network, set_weights, share_the_machine
from sfdi_dist.optics.problem import POOR_MISFIT, Problem, noise_weight, read_block, write_block
from sfdi_dist.storage import files

_BATCH = 8192
_read, _write = kernel(read_block.py_func), kernel(write_block.py_func)


class NetworkSolver:
    def __init__(self, problem: Problem, model_folder: str | Path | None) -> None:
        if model_folder is None:
            raise UsageError(
                "The network solver is kept in a model. Run `sfdi train --solver network`, and name that model."
            )
        folder = files.absolute(model_folder)
        card = ModelCard.read(folder)
        if (trained := card.provenance.problem) != problem:
            raise UsageError(f"The network in {folder} was trained for {trained}, not {problem}. Use the fast solver.")
        share_the_machine()
        network = property_network(len(problem.fx), card.settings.properties)
        set_weights(network, "properties", card.read_stage(folder, "properties"))
        self._problem, self._network = problem, compiled(network, network.input_shape)

    def __call__(self, rd: np.ndarray, quality: np.ndarray, out: np.ndarray) -> None:
        box, limits = self._problem.search_box(), self._problem.limits()
        for start in range(0, quality.size, _BATCH):
            flags = quality[start : start + _BATCH]
            log_rd = np.empty((len(rd), flags.size), np.float32)
            _read(rd, start, flags, log_rd)
            log_rd[:, flags != 0] = -1
            unknowns = box[:, 0] + self._network(log_rd.T) * np.ptp(box, axis=1)
            misfit = (noise_weight(np.exp(log_rd.T)) * (log_rd.T - self._problem.log_reflectance(unknowns)) ** 2).sum(
                axis=1
            )
            # A network answers whatever it is asked. Far from the model, its answer is no estimate.
            unknowns[misfit > 9 * POOR_MISFIT] = np.nan
            _write(np.ascontiguousarray(unknowns.T, np.float32), misfit.astype(np.float32), limits, start, flags, out)
