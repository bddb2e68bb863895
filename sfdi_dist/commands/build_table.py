"""`sfdi build-table`: the Monte Carlo runs behind the `transport` light model."""

from io import BytesIO

import numpy as np

from sfdi_dist.cluster.capacity import Needs
from sfdi_dist.cluster.connection import connected, fan_out
from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.montecarlo import simulate_reflectance
from sfdi_dist.optics.transport import GAMMA_JOIN, GAMMAS

_PHOTONS_PER_TASK = 2_000_000


def build_table(*, photons: int, seed: int, address: str | None) -> bytes:
    """The table as a .npy file, from this many photons for each γ."""
    tasks = -(-photons // _PHOTONS_PER_TASK)
    # The join is the default γ, and the one node that the smoothing over γ leaves as it is.
    repeats = np.where(GAMMAS == GAMMA_JOIN, 3 * tasks, tasks)
    calls = [
        (row, (GAMMAS[row], photons // tasks, (seed, repeat)))
        for row in range(GAMMAS.size)
        for repeat in range(repeats[row])
    ]
    means: dict[int, np.ndarray] = {}
    with connected(address):
        for row, result in fan_out(simulate_reflectance, calls, Needs(), "The Monte Carlo"):
            if isinstance(result, SfdiError):
                raise result
            means[row] = means.get(row, 0) + result / repeats[row]
    table = np.stack([means[row] for row in range(GAMMAS.size)])
    if table.min() <= 0:
        raise SfdiError(f"{photons} photons leave some reflectances at zero. Use more --photons.")
    file = BytesIO()
    np.save(file, np.log(table).astype(np.float32))
    return file.getvalue()
