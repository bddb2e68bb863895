"""Optical properties from reflectance."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import ArrayLike

from sfdi_dist import optics
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics.fit import FitSolver
from sfdi_dist.optics.light import as_frequencies, light_model
from sfdi_dist.optics.lookup import LookupSolver
from sfdi_dist.optics.newton import NewtonSolver
from sfdi_dist.optics.problem import Problem
from sfdi_dist.settings import gamma_to_assume
from sfdi_dist.storage.files import read_arrays, write_arrays

Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class PropertyMaps:
    """float32 maps, NaN where unknown, and their uint8 `Quality` flags."""

    mua: np.ndarray
    musp: np.ndarray
    gamma: np.ndarray | None  # None where γ is not estimated
    quality: np.ndarray


class PropertyEstimator:
    """Inverts a light model for one instrument's spatial frequencies `fx`, in mm⁻¹.

    γ is estimated from three or more frequencies, one of them 0.5 mm⁻¹ or more, unless `gamma` fixes it.
    The `network` solver is read from `model_folder`.
    """

    def __init__(
        self,
        fx: ArrayLike,
        n: float = 1.4,
        model: str = "transport",
        solver: str = "fast",
        *,
        gamma: float | None = None,
        model_folder: str | Path | None = None,
    ) -> None:
        frequencies = tuple(as_frequencies(fx).tolist())
        if len(set(frequencies)) < max(2, len(frequencies)):
            raise UsageError(f"Two or more different frequencies are needed, without repeats, not {frequencies}.")
        light_model(model).check(n=n, gamma=gamma)
        self.problem = Problem(frequencies, float(n), model, gamma_to_assume(frequencies, gamma))
        self._solve: Solver
        if solver == "network":
            from sfdi_dist.mapping.network_solver import NetworkSolver

            self._solve = NetworkSolver(self.problem, model_folder)
        elif solver in ("fast", "fit"):
            self._solve = _solver(self.problem, solver)
        else:
            raise UsageError(f"There is no solver {solver!r}. Choose fast, fit or network.")

    def __call__(self, rd: ArrayLike) -> PropertyMaps:
        """Reflectance (frequency, ...) -> maps (...)."""
        rd = np.asarray(rd)
        if rd.shape[:1] != (len(self.problem.fx),):
            raise SfdiError(
                f"Reflectance must start with an axis of {len(self.problem.fx)} frequencies, not {rd.shape}."
            )
        maps = self.of_cube(rd[None])
        gamma = None if maps.gamma is None else maps.gamma[0]
        return PropertyMaps(maps.mua[0], maps.musp[0], gamma, maps.quality[0])

    def of_cube(self, cube: np.ndarray, quality: np.ndarray | None = None) -> PropertyMaps:
        """(wavelength, frequency, ...) -> maps (wavelength, ...). Pixels that `quality` flags are left unknown."""
        shape = cube.shape[:1] + cube.shape[2:]
        pixels = int(np.prod(shape[1:]))
        flags = np.zeros(shape, np.uint8) if quality is None else np.array(quality, np.uint8, order="C")
        solved = np.empty((len(cube), self.problem.unknowns, pixels), np.float32)
        for rd, own_flags, out in zip(cube, flags.reshape(len(cube), pixels), solved, strict=True):
            self._solve(np.ascontiguousarray(rd, np.float32).reshape(len(rd), pixels), own_flags, out)
        mua, musp, *gamma = (values.reshape(shape) for values in solved.swapaxes(0, 1))
        return PropertyMaps(mua, musp, gamma[0] if gamma else None, flags)


@lru_cache(maxsize=8)
def _solver(problem: Problem, name: str) -> Solver:
    if name == "fit":
        return FitSolver(problem)
    kind: type[LookupSolver | NewtonSolver] = LookupSolver if len(problem.fx) == 2 else NewtonSolver
    key = hashlib.sha256(repr(problem).encode() + _optics_digest()).hexdigest()[:24]
    path = str(platformdirs.user_cache_path("sfdi-dist") / f"solver-{key}.npz")
    with suppress(SfdiError):
        return kind(problem, read_arrays(path))
    prepared = kind.prepare(problem)
    with suppress(SfdiError):  # a read-only home costs time, not the result
        write_arrays(path, prepared)
    return kind(problem, prepared)


@cache
def _optics_digest() -> bytes:
    """Changes with the light models and solvers, so that a cached table never outlives them."""
    files = sorted(path for path in Path(optics.__file__).parent.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()
