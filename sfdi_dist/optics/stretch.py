"""Reflectance at the stated frequencies, from that of stripes which a slope has stretched.

How quickly R falls with frequency depends on the medium, and two reflectances are enough to say which medium it is. So
the light model is tabulated against R at the lowest frequency and the contrast, which is R at another over that.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import interpolate, ndimage

from sfdi_dist.optics.light import ABSORPTION_RANGE, HIGHEST_FREQUENCY, SCATTERING_RANGE, light_model

_LOG_RD_RANGE = (-5.0, 0.0)
_LOG_CONTRAST_RANGE = (-5.0, 0.0)
_MEDIA = 32  # along each of μa/μs′ and μs′
_NODES = 64  # along each side of the table, before it is refined
_CELLS = 512  # and after; so many that a pixel can take the nearest
_PROBED_FACTORS = np.array([0.8, 1.6])  # log R is a parabola in the log of a factor on the frequency, through these
_SCALE_RANGE = (0.35, 2.0)


def undo_stretch(
    cube: np.ndarray, scale: np.ndarray, frequencies_per_mm: Sequence[float], *, n: float, gamma: float, model: str
) -> None:
    """Correct reflectance in place, from `scale` times each frequency to the frequency itself.

    Parameters
    ----------
    cube
        float32 reflectance (wavelength, frequency, y, x), already corrected for the amount of light.
    scale
        (y, x): the stripes' frequency along the surface over their stated one.
    frequencies_per_mm
        The cube's stated frequencies.
    n, gamma, model
        The tissue's refractive index and γ, and the name of the light model. An error in them changes only the size of
        the correction.
    """
    # The log of the factor that takes the stretched frequency back to the stated one.
    log_factor = -np.log(np.clip(scale, *_SCALE_RANGE), dtype=np.float32)
    lowest, *others = np.argsort(frequencies_per_mm)
    lowest_fx = frequencies_per_mm[lowest]
    for channels in cube:
        with np.errstate(divide="ignore", invalid="ignore"):
            log_rd = np.log(channels)
            log_contrast = log_rd - log_rd[lowest]
        rows = _cell_of(log_rd[lowest], _LOG_RD_RANGE)
        for frequency in others:
            cells = rows * _CELLS + _cell_of(log_contrast[frequency], _LOG_CONTRAST_RANGE)
            of_lowest, of_this = _parabolas(lowest_fx, frequencies_per_mm[frequency], n, gamma, model)
            channels[frequency] *= _gain(of_this, cells, log_factor)
            # The lowest frequency is corrected only once, and fx = 0 has no stripes to stretch.
            if frequency == others[0] and lowest_fx > 0:
                channels[lowest] *= _gain(of_lowest, cells, log_factor)


def _cell_of(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Each value's nearest cell along one side of the table. NaN gets the first."""
    low, high = limits
    position = (values - low) * ((_CELLS - 1) / (high - low)) + 0.5
    return np.fmin(np.fmax(position, 0), _CELLS - 1).astype(np.int32)


def _gain(parabolas: np.ndarray, cells: np.ndarray, log_factor: np.ndarray) -> np.ndarray:
    """The factor (y, x) on R, from a table of `parabolas` (2, cell) and each pixel's cell and `log_factor`."""
    linear, quadratic = parabolas.take(cells, axis=1)
    return np.exp((linear + quadratic * log_factor) * log_factor)


@lru_cache(maxsize=16)  # 4 MB each
def _parabolas(lowest_fx: float, fx: float, n: float, gamma: float, model: str) -> np.ndarray:
    """Tabulate how log R changes when the frequencies are multiplied by a factor, as a parabola in the factor's log.

    Returns float32 (2, 2, cell). The first axis is `lowest_fx` and `fx`, and the second is the linear term and the
    quadratic. The cells run over log R at `lowest_fx` and, fastest, over the log of the contrast.
    """
    least_musp = max(SCATTERING_RANGE[0], _PROBED_FACTORS.max() * fx / HIGHEST_FREQUENCY)
    ratios = np.geomspace(*ABSORPTION_RANGE, _MEDIA)
    scatterings = np.geomspace(least_musp, SCATTERING_RANGE[1], _MEDIA)
    ratio, musp = np.reshape(np.meshgrid(ratios, scatterings), (2, -1))

    def log_reflectance(factor: float) -> np.ndarray:
        """log R at `factor` times each of the two frequencies, as (2, medium)."""
        frequencies = factor * np.array([lowest_fx, fx], float)
        return np.log(light_model(model).evaluate(frequencies, ratio * musp, musp, np.full_like(musp, gamma), n))

    measured = log_reflectance(1)
    changes = np.stack([log_reflectance(factor) - measured for factor in _PROBED_FACTORS], axis=1)
    # `changes` is (frequency, factor, medium). The two factors fix each parabola's two terms.
    powers = np.log(_PROBED_FACTORS)[:, None] ** [1, 2]
    terms = np.linalg.solve(powers, changes).reshape(4, -1).T  # (medium, the four terms)

    # The media are scattered over (log R, log contrast). Resample their terms on a regular grid.
    media = (measured[0], measured[1] - measured[0])
    log_rd_nodes = np.linspace(*_LOG_RD_RANGE, _NODES)
    log_contrast_nodes = np.linspace(*_LOG_CONTRAST_RANGE, _NODES)
    nodes = tuple(np.meshgrid(log_rd_nodes, log_contrast_nodes, indexing="ij"))
    table = interpolate.griddata(media, terms, nodes, method="linear")
    nearest = interpolate.griddata(media, terms, nodes, method="nearest")  # for nodes that no media surround
    table = np.where(np.isnan(table), nearest, table)
    refined = [ndimage.zoom(term, _CELLS / _NODES, np.float32, order=1) for term in np.moveaxis(table, -1, 0)]
    return np.reshape(refined, (2, 2, -1))
