"""Optical properties from reflectance."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import ArrayLike

from sfdi_dist.arrays import masked_to_nan
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics.blocks import MUA, MUSP, Pixels
from sfdi_dist.optics.fit import FitSolver
from sfdi_dist.optics.light import as_frequencies, light_model
from sfdi_dist.optics.lookup import LookupSolver
from sfdi_dist.optics.newton import NewtonSolver
from sfdi_dist.optics.problem import GAMMA, Problem
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.transport import TABLE_PATH
from sfdi_dist.settings import gamma_to_assume
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage.files import read_arrays, write_arrays

Solver = Callable[[Pixels], None]
_TabulatedSolver = FitSolver | LookupSolver | NewtonSolver


@dataclass(frozen=True)
class PropertyMaps:
    """float32 maps, NaN where unknown, and their uint8 `Quality` flags. All have one shape."""

    mua: np.ndarray  # mm⁻¹
    musp: np.ndarray  # mm⁻¹
    gamma: np.ndarray | None  # None where γ is not estimated
    quality: np.ndarray


class PropertyEstimator:
    """Inverts a light model for one instrument. docs/methods.md describes the light models and solvers.

    Parameters
    ----------
    fx
        Two or more spatial frequencies in mm⁻¹, in the order that the reflectance will have.
    n
        The tissue's refractive index.
    model
        The light model: "transport" or "analytic".
    solver
        "fast", "fit" or "network".
    gamma
        The tissue's γ, if known. Otherwise it is estimated from three or more frequencies, one of them 0.5 mm⁻¹ or
        more, and taken as 1.9 where all are lower.
    model_folder
        The trained model that holds the `network` solver.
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
        if len(frequencies) < 2 or len(set(frequencies)) < len(frequencies):
            raise UsageError(f"Two or more different frequencies are needed, without repeats, not {frequencies}.")
        light_model(model).check(n=n, gamma=gamma)
        self.problem = Problem(frequencies, float(n), model, gamma_to_assume(frequencies, gamma))
        self._solve = _make_solver(solver, self.problem, model_folder)

    def __call__(self, rd: ArrayLike) -> PropertyMaps:
        """Estimate maps (...) from one wavelength's reflectance (frequency, ...). Masked values count as missing."""
        rd = masked_to_nan(rd, "Reflectance")
        frequencies = len(self.problem.fx)
        if rd.shape[:1] != (frequencies,):
            raise SfdiError(f"Reflectance must start with an axis of {frequencies} frequencies, not {rd.shape}.")
        maps = self.of_cube(rd[None])
        gamma = None if maps.gamma is None else maps.gamma[0]
        return PropertyMaps(maps.mua[0], maps.musp[0], gamma, maps.quality[0])

    def of_cube(self, cube: ArrayLike, quality: ArrayLike | None = None) -> PropertyMaps:
        """Estimate the properties at every wavelength.

        Parameters
        ----------
        cube
            Reflectance, (wavelength, frequency, ...). NaN and masked values are flagged as LOW_SIGNAL.
        quality
            `Quality` flags, (wavelength, ...). Flagged pixels keep their flags and are left unknown.

        Returns
        -------
        Maps of the shape (wavelength, ...).
        """
        cube = masked_to_nan(cube, "The cube")
        frequencies = len(self.problem.fx)
        if cube.ndim < 2 or cube.shape[1] != frequencies:
            raise SfdiError(
                f"The cube must be (wavelength, frequency, ...) with {frequencies} frequencies, not {cube.shape}. "
                "For one wavelength, call the estimator itself."
            )
        wavelengths = len(cube)
        map_shape = (wavelengths, *cube.shape[2:])
        pixel_count = int(np.prod(cube.shape[2:]))

        flags = _starting_flags(quality, map_shape).reshape(wavelengths, pixel_count)
        properties = np.empty((wavelengths, self.problem.unknowns, pixel_count), np.float32)
        for wavelength in range(wavelengths):
            rd = np.ascontiguousarray(cube[wavelength], np.float32).reshape(frequencies, pixel_count)
            self._solve(Pixels(rd, flags[wavelength], properties[wavelength]))
        return PropertyMaps(
            mua=properties[:, MUA].reshape(map_shape),
            musp=properties[:, MUSP].reshape(map_shape),
            gamma=properties[:, GAMMA].reshape(map_shape) if self.problem.gamma is None else None,
            quality=flags.reshape(map_shape),
        )


def _starting_flags(quality: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """A uint8 copy of the caller's flags, for a solver to add to. A masked flag marks a missing pixel."""
    if quality is None:
        return np.zeros(shape, np.uint8)
    flags = masked_to_nan(quality, "`quality`")
    if flags.shape != shape:
        raise SfdiError(f"`quality` must have the cube's shape without its frequencies, {shape}, not {flags.shape}.")
    if flags.dtype != np.uint8:
        flags = np.where(np.isnan(flags), Quality.LOW_SIGNAL, flags)
        if not np.isin(flags, np.arange(256)).all():
            raise SfdiError("`quality` must hold Quality flags, which are whole numbers from 0 to 255.")
    return np.array(flags, np.uint8, order="C")


def _make_solver(name: str, problem: Problem, model_folder: str | Path | None) -> Solver:
    fast_kind = LookupSolver if len(problem.fx) == 2 else NewtonSolver
    if name == "fast":
        return _cached_solver(fast_kind, problem)
    if name == "fit":
        return _cached_solver(FitSolver, problem)
    if name == "network":
        from sfdi_dist.mapping.network_solver import NetworkSolver  # loads TensorFlow

        return NetworkSolver(problem, model_folder, second_opinion=_cached_solver(fast_kind, problem))
    raise UsageError(f"There is no solver {name!r}. Choose fast, fit or network.")


@lru_cache(maxsize=2)  # each holds up to 80 MB
def _cached_solver(kind: type[_TabulatedSolver], problem: Problem) -> Solver:
    """A solver whose tables are read from the user's cache folder, or else prepared and left there."""
    path = _cache_path(kind, problem)
    with suppress(SfdiError):  # absent or damaged
        return kind(problem, read_arrays(path))
    prepared = kind.prepare(problem)
    with suppress(SfdiError):  # a read-only home costs time, not the result
        write_arrays(path, prepared)
    return kind(problem, prepared)


def _cache_path(kind: type[_TabulatedSolver], problem: Problem) -> str:
    """Named after the problem, the code and the light model's table, so that stored tables never outlive them."""
    digest = hashlib.sha256(f"{problem} {source_digest(kind.__module__)}".encode())
    digest.update(TABLE_PATH.read_bytes())
    return str(platformdirs.user_cache_path("sfdi-dist") / f"solver-{digest.hexdigest()[:24]}.npz")
