"""A reference's frames, checked once and kept for all the samples that use it."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.acquisition import checks, order
from sfdi_dist.acquisition.flat_light import find_flat_wavelengths, flat_light_level
from sfdi_dist.acquisition.measurement import about, refuse_if_any
from sfdi_dist.acquisition.noise import FrameNoise
from sfdi_dist.acquisition.once import once_for_each_reference
from sfdi_dist.acquisition.repairs.mended import Mended
from sfdi_dist.acquisition.repairs.mending import mend_reference
from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.demodulation import as_native, demodulate
from sfdi_dist.optics.exposure import saturated
from sfdi_dist.optics.fringes import Fringes
from sfdi_dist.optics.quality import Quality
from sfdi_dist.study.schema import Reference, Sample, Setup
from sfdi_dist.study.spectral_tables import reference_reflectance
from sfdi_dist.study.stacks import read_stack

UNLIT_BELOW = 0.05  # of a reference's usual signal
USUAL_PERCENTILE = 90  # of its pixels' signals, which counts as the usual one


@dataclass(frozen=True)
class Calibration:
    """A reference's frames, and all that follows from them alone."""

    source: str  # the file to name in messages
    mended: Mended
    rd: np.ndarray  # its known reflectance (wavelength, frequency)
    exposure: np.ndarray  # ms (wavelength, frequency)
    fringes: Fringes
    flat_wavelengths: np.ndarray  # bool (wavelength,): whether the light at fx = 0 is flat
    flat_level: np.ndarray  # counts (flat wavelength, y, x), less the dark frames
    quality: np.ndarray  # uint8 (wavelength, y, x): NO_REFERENCE where it is dark or saturated
    noise: FrameNoise
    warnings: list[str]

    @property
    def frames(self) -> np.ndarray:
        """Its counts after any repairs, as (wavelength, frequency, phase, y, x)."""
        return self.mended.frames


def exposures(scan: Sample | Reference, setup: Setup) -> np.ndarray:
    """A scan's exposure in ms as (wavelength, frequency), or ones if the study gives none."""
    shape = (len(setup.wavelengths_nm), len(setup.frequencies_per_mm))
    given = np.array(scan.exposure_ms or [1.0])
    if given.size == 1:
        return np.full(shape, given[0])
    by_wavelength = given.reshape(shape[0], -1)
    return np.broadcast_to(by_wavelength, shape)


@once_for_each_reference
def read_calibration(setup: Setup, light_model: str) -> Calibration:
    """Read and check the one reference of `setup`, unless this process has done so since its files last changed."""
    (reference,) = setup.references.values()
    frames = read_stack(reference.images, order.with_axes_of(reference, setup), raw=True)
    return prepare_calibration(frames, setup, reference, light_model)


def prepare_calibration(frames: np.ndarray, setup: Setup, reference: Reference, light_model: str) -> Calibration:
    """Check and mend a reference's frames, and work out all that its samples need. Raise SfdiError if it is unusable.

    Parameters
    ----------
    frames
        Its counts, as (wavelength, frequency, phase, y, x).
    setup
        The instrument.
    reference
        Its entry in the study.
    light_model
        The name of the model that turns its known properties into reflectance.
    """
    source = reference.images
    frames = as_native(frames)
    clipped = saturated(frames, setup.saturation)
    refuse_if_any(about(source, checks.reference_saturation_faults(clipped)))

    refuse_if_any(about(source, order.reference_order_faults(frames, setup, reference)))
    fringes = Fringes.of(frames)
    mended = mend_reference(frames, fringes, setup)
    if mended.is_copy:
        frames = mended.frames
        fringes = Fringes.of(frames)
    flat = find_flat_wavelengths(frames, setup)
    if mended.striped.any():
        faults = checks.mislisted_frequencies(
            fringes, mended.left_out, setup, span=min(frames.shape[-2:]), flat_light=bool(flat.any())
        )
    else:
        faults = [*mended.notes, "no channel with stripes is left. Scan the reference again."]
    refuse_if_any(about(source, faults))

    flat_level = flat_light_level(frames, flat, reference.dark or setup.dark, setup)
    signal = demodulate(frames[:, setup.lowest_frequency])
    signal[flat] = flat_level
    usual_signal = np.nanpercentile(signal[:, ::4, ::4], USUAL_PERCENTILE, axis=(1, 2), keepdims=True)
    if not (usual_signal > 0).all():
        raise SfdiError(f"{source}: the reference shows no signal. Check the light source, and scan it again.")
    lit = signal > UNLIT_BELOW * usual_signal

    doubts = mended.notes + checks.saturation_doubts(clipped, lit_pixels=clipped[0].size)
    doubts += checks.scale_doubts(fringes, mended.left_out, setup, span=frames.shape[fringes.axis])
    quality = (clipped | ~lit) * np.uint8(Quality.NO_REFERENCE)
    return Calibration(
        source=source,
        mended=mended,
        rd=reference_reflectance(setup, reference, light_model),
        exposure=exposures(reference, setup),
        fringes=fringes,
        flat_wavelengths=flat,
        flat_level=flat_level,
        quality=quality,
        noise=FrameNoise.of(frames, quality, setup.frequencies_per_mm, flat, flat_level),
        warnings=about(source, doubts),
    )
