"""How much of each absorber there is, from μa at several wavelengths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sfdi_dist.kernels import f32
from sfdi_dist.optics.spectra import (
    EXTINCTION_TO_MUA,
    HAEMOGLOBIN,
    check_wavelengths,
    deviation_of_sum,
)

OXY = "hbo2"
DEOXY = "hb"
OTHER_ABSORBER = "absorber_"  # starts the name of any other
FRACTION = ""  # the unit of an absorber whose spectrum is that of the pure substance

_WATER_FROM_NM = 900  # beyond this water and fat absorb more than blood, so blood cannot be fitted alone
_WORST_CONDITION = 30  # of the spectra, past which noise decides how absorption is divided between them
_USUAL_HAEMOGLOBIN = 10.0  # µM of each form
_USUAL_MUA = 0.005  # mm⁻¹, where there is no haemoglobin to compare with


@dataclass(frozen=True)
class Absorber:
    """A substance, and how it absorbs."""

    name: str
    """The name of its map."""
    title: str
    unit: str
    """Of its amount."""
    wavelengths_nm: np.ndarray
    """In rising order."""
    mua: np.ndarray
    """In mm⁻¹ at those wavelengths, for an amount of 1."""

    @property
    def is_haemoglobin(self) -> bool:
        """Whether it is one of haemoglobin's two forms."""
        return self.name in (OXY, DEOXY)

    def mua_at(self, wavelengths_nm: Sequence[float]) -> np.ndarray:
        """Its spectrum, interpolated linearly. It is NaN outside the table."""
        return np.interp(wavelengths_nm, self.wavelengths_nm, self.mua, left=np.nan, right=np.nan)


BUILT_IN_HAEMOGLOBIN = (
    Absorber(OXY, "Oxyhaemoglobin", "µM", HAEMOGLOBIN[:, 0], EXTINCTION_TO_MUA * HAEMOGLOBIN[:, 1]),
    Absorber(DEOXY, "Deoxyhaemoglobin", "µM", HAEMOGLOBIN[:, 0], EXTINCTION_TO_MUA * HAEMOGLOBIN[:, 2]),
)


@dataclass(frozen=True)
class Unmixing:
    """A linear fit of μa by the absorbers that some wavelengths can separate."""

    wavelengths_nm: tuple[float, ...]
    fitted: list[Absorber]
    left_out: list[Absorber]
    used: np.ndarray  # bool (wavelength,)
    matrix: np.ndarray  # float32 (fitted absorber, used wavelength): turns μa into amounts

    def maps(self, mua: np.ndarray, mua_sd: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Fit each pixel.

        Parameters
        ----------
        mua
            (wavelength, y, x), in mm⁻¹.
        mua_sd
            Its standard deviation, if that of each result is wanted too.

        Returns
        -------
        The amount of each fitted absorber by its name, as (y, x). Haemoglobin also gives the oxygen saturation
        `sto2`, from 0 to 1, and its three maps are NaN where either form comes out negative. Other absorbers keep
        negative values, so that one that is absent averages to zero. Standard deviations are named NAME_sd.
        """
        check_wavelengths(self.wavelengths_nm, mua)
        if not self.fitted:
            return {}
        if not self.used.all():  # indexing would copy the maps
            mua = mua[self.used]
        names = [absorber.name for absorber in self.fitted]
        # A matrix product would wake BLAS's threads, which then spin on the cores that mapping needs.
        amounts = np.einsum("aw,w...->a...", self.matrix, mua)
        maps = dict(zip(names, amounts, strict=True))
        if OXY in maps:
            maps["sto2"] = _saturation(maps[OXY], maps[DEOXY])
        if mua_sd is None:
            return maps

        mua_sd = mua_sd[self.used]
        # The derivative of each map by μa at each wavelength. That of sto2 follows from the quotient rule.
        shares = dict(zip(names, self.matrix[..., None, None], strict=True))
        if OXY in maps:
            with np.errstate(invalid="ignore", divide="ignore"):
                squared_total = (maps[OXY] + maps[DEOXY]) ** 2
                shares["sto2"] = (maps[DEOXY] * shares[OXY] - maps[OXY] * shares[DEOXY]) / squared_total
        for name, share in shares.items():
            maps[f"{name}_sd"] = np.where(np.isnan(maps[name]), f32(np.nan), deviation_of_sum(share, mua_sd))
        return maps


def _saturation(oxy: np.ndarray, deoxy: np.ndarray) -> np.ndarray:
    """The share of haemoglobin that holds oxygen. Where either form is negative, both are made NaN in place."""
    # A negative concentration means noise or another absorber. It is unknown, not zero.
    impossible = (oxy < 0) | (deoxy < 0)
    np.copyto(oxy, f32(np.nan), where=impossible)
    np.copyto(deoxy, f32(np.nan), where=impossible)
    with np.errstate(invalid="ignore", divide="ignore"):
        return oxy / (oxy + deoxy)


def unmixing(wavelengths_nm: Sequence[float], absorbers: Sequence[Absorber] = BUILT_IN_HAEMOGLOBIN) -> Unmixing:
    """Choose the absorbers that these wavelengths can separate, and prepare their fit.

    Haemoglobin's two forms come first, and without them nothing else is fitted. Each other absorber then joins in
    turn, if it can be told from those before it.
    """
    fitted = [absorber for absorber in absorbers if absorber.is_haemoglobin]
    others = [absorber for absorber in absorbers if not absorber.is_haemoglobin]
    fit = _least_squares(wavelengths_nm, fitted) if fitted else None
    left_out = []
    if fitted and fit is None:
        # The infrared that only the whole table can use may yet separate them.
        fitted = list(absorbers)
        fit = _least_squares(wavelengths_nm, fitted)
    else:
        for absorber in others:
            wider_fit = _least_squares(wavelengths_nm, [*fitted, absorber])
            if wider_fit is None:
                left_out.append(absorber)
            else:
                fitted.append(absorber)
                fit = wider_fit
    if fit is None:
        return Unmixing(
            tuple(wavelengths_nm), [], list(absorbers), np.zeros(len(wavelengths_nm), bool), np.empty((0, 0))
        )
    used, matrix = fit
    return Unmixing(tuple(wavelengths_nm), fitted, left_out, used, matrix)


def _least_squares(
    wavelengths_nm: Sequence[float], absorbers: Sequence[Absorber]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Which wavelengths are used, and the matrix that fits these absorbers there. None if they look alike."""
    spectra = np.stack([absorber.mua_at(wavelengths_nm) for absorber in absorbers], axis=1)
    used = np.isfinite(spectra).all(axis=1) & (spectra.sum(axis=1) > 0)
    if all(absorber.is_haemoglobin for absorber in absorbers):
        used &= np.array(wavelengths_nm) <= _WATER_FROM_NM
    spectra = spectra[used]
    if len(spectra) < len(absorbers) or not (spectra.mean(axis=0) > 0).all():
        return None

    amounts = _usual_amounts(absorbers, spectra)
    usual_mua = spectra * amounts
    # Errors in μa are relative, so each wavelength counts alike however strongly it is absorbed.
    weights = 1 / usual_mua.sum(axis=1)
    design = usual_mua * weights[:, None]
    if np.linalg.cond(design) > _WORST_CONDITION:
        return None
    # Fold the weights and the usual amounts back in, so that the matrix takes plain μa and gives plain amounts.
    matrix = amounts[:, None] * np.linalg.pinv(design) * weights
    return used, f32(matrix)


def _usual_amounts(absorbers: Sequence[Absorber], spectra: np.ndarray) -> np.ndarray:
    """An amount of each absorber at which to compare their `spectra` (wavelength, absorber), whatever their units.

    It absorbs about as much as one form of haemoglobin does in tissue. A fraction cannot pass 1, though, so a substance
    that hardly absorbs at these wavelengths stays faint, and is not fitted.
    """
    is_haemoglobin = np.array([absorber.is_haemoglobin for absorber in absorbers])
    is_fraction = np.array([absorber.unit == FRACTION for absorber in absorbers])
    usual_mua = _USUAL_MUA
    if is_haemoglobin.any():
        usual_mua = _USUAL_HAEMOGLOBIN * spectra[:, is_haemoglobin].mean()
    amounts = usual_mua / spectra.mean(axis=0)
    amounts[is_fraction] = np.minimum(amounts[is_fraction], 1)
    amounts[is_haemoglobin] = _USUAL_HAEMOGLOBIN
    return amounts
