"""Optical properties from reflectance."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sfdi_dist.arrays import masked_to_nan
from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.optics.blocks import MUA, MUSP, Pixels
from sfdi_dist.optics.fit import FitSolver
from sfdi_dist.optics.light import as_frequencies, light_model
from sfdi_dist.optics.lookup import LookupSolver
from sfdi_dist.optics.newton import NewtonSolver, tabulated_floor
from sfdi_dist.optics.problem import GAMMA, USUAL_FLOOR, Grid, Problem, noise_floors
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.transport import TABLE_PATH
from sfdi_dist.optics.uncertainty import standard_deviations
from sfdi_dist.settings import gamma_to_assume
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage.cache import cached_arrays

Solver = Callable[[Pixels], None]
_TabulatedSolver = FitSolver | LookupSolver | NewtonSolver


@dataclass(frozen=True)
class PropertyMaps:
    """float32 maps, NaN where unknown, and their uint8 `Quality` flags. All have one shape."""

    mua: np.ndarray  # mm⁻¹
    musp: np.ndarray  # mm⁻¹
    gamma: np.ndarray | None  # None where γ is not estimated
    quality: np.ndarray
    # The standard deviations that the noise of R gives each property; None where no noise was given.
    mua_sd: np.ndarray | None = None
    musp_sd: np.ndarray | None = None
    gamma_sd: np.ndarray | None = None

    def by_name(self) -> dict[str, np.ndarray]:
        """The maps that are there, by the names of their fields."""
        return {name: values for name, values in vars(self).items() if values is not None}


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
        self.solver = solver
        self._tabulated = _tabulated_solver(solver, self.problem)
        self._solve: Solver = self._tabulated
        if solver == "network":
            from sfdi_dist.mapping.network_solver import NetworkSolver  # loads TensorFlow

            self._solve = NetworkSolver(self.problem, model_folder, second_opinion=self._tabulated)

    def __call__(self, rd: ArrayLike, *, noise: ArrayLike | None = None) -> PropertyMaps:
        """Estimate maps (...) from one wavelength's reflectance (frequency, ...). Masked values count as missing.

        `noise` is as for `of_cube`: one value, one for each frequency, or one for each value of `rd`.
        """
        rd = masked_to_nan(rd, "Reflectance")
        frequencies = len(self.problem.fx)
        if rd.shape[:1] != (frequencies,):
            raise SfdiError(f"Reflectance must start with an axis of {frequencies} frequencies, not {rd.shape}.")
        if noise is not None:
            noise = _noise_like(rd, noise)[None]
        maps = self.of_cube(rd[None], noise=noise)
        return replace(maps, **{name: values[0] for name, values in maps.by_name().items()})

    def of_cube(
        self, cube: ArrayLike, quality: ArrayLike | None = None, *, noise: ArrayLike | None = None
    ) -> PropertyMaps:
        """Estimate the properties at every wavelength.

        Parameters
        ----------
        cube
            Reflectance, (wavelength, frequency, ...). NaN and masked values are flagged as LOW_SIGNAL.
        quality
            `Quality` flags, (wavelength, ...). Flagged pixels keep their flags and are left unknown.
        noise
            The standard deviation of R, along the cube's first axes: one value, one for each wavelength, one for each
            (wavelength, frequency), or the cube's whole shape. With it, the solver weighs by each channel's median
            noise, and the maps have their standard deviations.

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
        if noise is None:
            return self.of_noisy_cube(cube, quality, typical_noise=np.full(cube.shape[:2], np.nan))
        deviations = _noise_like(cube, noise)
        pixel_count = math.prod(cube.shape[2:])
        by_channel = np.ma.masked_invalid(deviations.reshape(*cube.shape[:2], pixel_count))
        typical_noise = np.ma.median(by_channel, axis=-1).filled(np.nan)  # (wavelength, frequency)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.of_noisy_cube(cube, quality, typical_noise, (deviations / cube) ** 2)

    def of_noisy_cube(
        self,
        cube: np.ndarray,
        quality: ArrayLike | None,
        typical_noise: np.ndarray,
        relative_variances: Iterable[np.ndarray] | None = None,
    ) -> PropertyMaps:
        """As `of_cube`, with the noise in the form that a scan gives it.

        Parameters
        ----------
        cube, quality
            As for `of_cube`.
        typical_noise
            The standard deviation of R to weigh by, as (wavelength, frequency). It is NaN where it is not known.
        relative_variances
            For each wavelength in turn, the variance of log R as (frequency, ...). Without them the maps have no
            standard deviations, and are otherwise the same.
        """
        wavelengths, frequencies = cube.shape[:2]
        map_shape = (wavelengths, *cube.shape[2:])
        pixel_count = math.prod(cube.shape[2:])
        flags = _starting_flags(quality, map_shape).reshape(wavelengths, pixel_count)
        properties = np.empty((wavelengths, self.problem.unknowns, pixel_count), np.float32)
        deviations = np.empty_like(properties)  # takes no memory unless it is filled
        variances = None if relative_variances is None else iter(relative_variances)

        for wavelength in range(wavelengths):
            rd = np.ascontiguousarray(cube[wavelength], np.float32).reshape(frequencies, pixel_count)
            floors = self._floors(typical_noise[wavelength])
            pixels = Pixels(rd, flags[wavelength], properties[wavelength], floors)
            self._solve(pixels)  # writes into `flags` and `properties`
            if variances is not None:
                variance = next(variances).reshape(frequencies, pixel_count)
                deviations[wavelength] = standard_deviations(self.problem, self._grid, pixels, variance)

        mua, musp, gamma = _by_property(properties, map_shape)
        maps = PropertyMaps(mua, musp, gamma, flags.reshape(map_shape))
        if variances is None:
            return maps
        mua_sd, musp_sd, gamma_sd = _by_property(deviations, map_shape)
        return replace(maps, mua_sd=mua_sd, musp_sd=musp_sd, gamma_sd=gamma_sd)

    def _floors(self, noise: np.ndarray) -> np.ndarray:
        """The noise floors (frequency,) by which the solver weighs its residuals, from R's noise at each frequency.

        The Newton solver has one floor for all frequencies, and needs a table for it, which is loaded here.
        """
        floors = noise_floors(noise.astype(float))
        solver = self._tabulated
        if not isinstance(solver, NewtonSolver):
            return floors
        floor = tabulated_floor(floors)
        if floor not in solver.step_tables:
            prepare = partial(solver.prepare_for_noise, floor)
            prepared = _cached_tables(NewtonSolver, self.problem, floor, prepare)
            solver.step_tables[floor] = prepared["steps"]
        return np.full_like(floors, floor)

    @cached_property
    def _grid(self) -> Grid:
        return self.problem.grid()


def _by_property(values: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Values (wavelength, property, pixel) as maps of this shape, for μa, μs′ and, if it is estimated, γ."""
    has_gamma = values.shape[1] > GAMMA
    gamma = values[:, GAMMA].reshape(shape) if has_gamma else None
    return values[:, MUA].reshape(shape), values[:, MUSP].reshape(shape), gamma


def _noise_like(rd: np.ndarray, noise: ArrayLike) -> np.ndarray:
    """The caller's noise in the shape of `rd`. Its axes are the first of `rd`, where NumPy would take the last."""
    deviations = masked_to_nan(noise, "`noise`").astype(np.float32)
    if (deviations < 0).any():
        raise SfdiError("`noise` is a standard deviation, and cannot be negative.")
    new_axes = tuple(range(deviations.ndim, rd.ndim))
    try:
        return np.broadcast_to(np.expand_dims(deviations, new_axes), rd.shape)
    except ValueError:
        raise SfdiError(
            f"`noise` must be one value, or have the first axes of the reflectance {rd.shape}, not {deviations.shape}."
        ) from None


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


def _tabulated_solver(name: str, problem: Problem) -> _TabulatedSolver:
    """The solver of this name or, for `network`, the fast one that gives it a second opinion."""
    if name == "fit":
        return _cached_solver(FitSolver, problem)
    if name in ("fast", "network"):
        return _cached_solver(LookupSolver if len(problem.fx) == 2 else NewtonSolver, problem)
    raise UsageError(f"There is no solver {name!r}. Choose fast, fit or network.")


@lru_cache(maxsize=2)  # each holds up to 80 MB, and `fast` as much again for each of two levels of high noise
def _cached_solver(kind: type[_TabulatedSolver], problem: Problem) -> _TabulatedSolver:
    tables = _cached_tables(kind, problem, USUAL_FLOOR, partial(kind.prepare, problem))
    return kind(problem, tables)


def _cached_tables(
    kind: type[_TabulatedSolver], problem: Problem, floor: float, prepare: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """A solver's tables, read from the user's cache folder, or else prepared and left there."""
    # Named after the problem, the code and the light model's table, so that stored tables never outlive them.
    digest = hashlib.sha256(f"{problem} {floor} {source_digest(kind.__module__)}".encode())
    digest.update(TABLE_PATH.read_bytes())
    return cached_arrays(f"solver-{digest.hexdigest()[:24]}.npz", prepare)
