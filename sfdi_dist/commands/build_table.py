"""`sfdi build-table`: the Monte Carlo runs behind the `transport` light model."""

import math
from io import BytesIO

import numpy as np

from sfdi_dist.cluster.capacity import Needs
from sfdi_dist.cluster.connection import connected, fan_out
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics.montecarlo import simulate_reflectance
from sfdi_dist.optics.transport import GAMMA_JOIN, GAMMAS
from sfdi_dist.storage import files

_PHOTONS_PER_TASK = 2_000_000
# The join is the default γ, and the one node that the smoothing over γ leaves as it is, so it needs less noise.
_TIMES_MORE_AT_THE_JOIN = 3


def main(out: str, photons: int, options: Options) -> int:
    """Write the table to the new file `out`."""
    path = files.absolute(out)
    if files.exists(path):
        raise UsageError(f"{path} already exists. Name another file.")
    files.write_bytes(path, build_table(photons=photons, seed=options.settings().seed, address=options.address))
    return 0


def build_table(*, photons: int, seed: int, address: str | None) -> bytes:
    """The logarithm of the simulated reflectances as a .npy file, from this many photons for each γ."""
    tasks = math.ceil(photons / _PHOTONS_PER_TASK)
    tasks_of_row = np.where(GAMMAS == GAMMA_JOIN, _TIMES_MORE_AT_THE_JOIN * tasks, tasks)
    calls = []
    for row, gamma in enumerate(GAMMAS):
        for task in range(tasks_of_row[row]):
            calls.append((row, (gamma, photons // tasks, (seed, task))))

    results_of_row: list[list[np.ndarray]] = [[] for _ in GAMMAS]
    with connected(address):
        for row, result in fan_out(simulate_reflectance, calls, Needs(), "The Monte Carlo"):
            if isinstance(result, SfdiError):
                raise result
            results_of_row[row].append(result)

    table = np.stack([np.mean(results, axis=0) for results in results_of_row])
    if table.min() <= 0:
        raise SfdiError(f"{photons} photons leave some reflectances at zero. Use more --photons.")
    file = BytesIO()
    np.save(file, np.log(table).astype(np.float32))
    return file.getvalue()
