"""One frame of stripes for each wavelength and each frequency above zero, calibrated against a reference.

Each frame gives its stripes' depth, which is their amplitude over the level. The level is the same picture in all of a
wavelength's frames, and is sharpest in the one with the finest stripes. So that frame's level gives R at fx = 0, and
times each frame's depth it gives R at that frame's frequency.
"""

from functools import partial
from itertools import permutations

import numpy as np

from sfdi_dist.acquisition.calibration import exposures
from sfdi_dist.acquisition.checks import channel_name
from sfdi_dist.acquisition.digests import content_digests
from sfdi_dist.acquisition.measurement import REMEDY_FOR_BRIGHT_FRAMES, Measurement, about, require_same_size
from sfdi_dist.acquisition.modes.dark_frames import missing_dark_frames
from sfdi_dist.acquisition.noise import Window, variance_of_ratio
from sfdi_dist.acquisition.order import with_axes_of
from sfdi_dist.acquisition.snapshot_noise import SnapshotNoise
from sfdi_dist.acquisition.snapshot_reference import (
    SnapshotChannel,
    SnapshotReference,
    less_dark,
    read_snapshot_reference,
    striped_frequencies,
)
from sfdi_dist.acquisition.stripes import Stripes
from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.exposure import saturated
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.snapshot import Contrast, fit_contrast, level_of, shows_stripes, strength_of_stripes
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.study.stacks import read_stack

_MOST_LEFT_OUT = 0.4  # of the frames
_PLAINLY_STRONGER = 2  # the ratio of the same stripes' depths in two frames

Fits = list[dict[int, Contrast]]  # for each wavelength, by the frequency's position; a lost frame has none


def applies(setup: Setup, sample: Sample) -> bool:
    """Whether the sample names raw frames, and the study has one phase."""
    return sample.images is not None and setup.is_snapshot


def acquire(setup: Setup, sample: Sample, light_model: str) -> Measurement:
    """Read the sample's frames and its reference's, and measure the one against the other."""
    setup = setup.for_sample(sample)
    reference = read_snapshot_reference(setup, light_model)
    frames = read_stack(str(sample.images), with_axes_of(sample, setup), raw=True)
    return measure_snapshots(frames, reference, setup, sample)


def measure_snapshots(frames: np.ndarray, reference: SnapshotReference, setup: Setup, sample: Sample) -> Measurement:
    """Check and calibrate frames that are already in memory.

    Parameters
    ----------
    frames
        The sample's counts, as (wavelength, frequency above zero, 1, y, x).
    reference
        Its reference.
    setup
        The instrument.
    sample
        Its entry in the study, for its exposure and dark frames.
    """
    source = str(sample.images)
    size = frames.shape[-2:]
    require_same_size(source, size, reference.source, reference.quality.shape[-2:])
    clipped = saturated(frames, setup.saturation)
    quality = reference.quality | (clipped * np.uint8(Quality.SATURATED))
    counts = less_dark(frames, sample, setup)
    finite = np.isfinite(counts).all(axis=1)
    exposure_ratio = exposures(sample, setup) / reference.exposure

    cube = np.full((*reference.rd.shape, *size), np.nan, np.float32)
    fits: Fits = []
    for wavelength, channels in enumerate(reference.channels):
        snapshots = dict(zip(striped_frequencies(setup), counts[wavelength], strict=True))
        if _out_of_order(snapshots, channels):
            raise SfdiError(
                f"{source}: its frames are in another order than its reference's: at "
                f"{setup.wavelengths_nm[wavelength]:g} nm one has the stripes of another frequency. Save both alike, "
                "or give this sample its own `axes`."
            )
        valid = (quality[wavelength] == 0) & finite[wavelength]
        contrasts = _fit_frames(snapshots, valid, channels)
        fits.append(contrasts)
        if len(contrasts) < len(snapshots):
            quality[wavelength] |= np.uint8(Quality.SPOILT)
        if not contrasts:
            continue

        finest = max(contrasts, key=lambda frequency: setup.frequencies_per_mm[frequency])
        level = level_of(snapshots[finest], valid, contrasts[finest])
        scales = (reference.rd[wavelength] / exposure_ratio[wavelength, finest]).astype(np.float32)
        with np.errstate(divide="ignore", invalid="ignore"):
            relative_level = level / channels[finest].level
            if min(setup.frequencies_per_mm) == 0:
                cube[wavelength, setup.lowest_frequency] = scales[setup.lowest_frequency] * relative_level
            for frequency, contrast in contrasts.items():
                relative_depth = contrast.depth() / channels[frequency].depth
                cube[wavelength, frequency] = scales[frequency] * relative_level * relative_depth

    notes = _left_out_frames(fits, setup, source)
    reference_fits = [{index: channel.contrast for index, channel in row.items()} for row in reference.channels]
    noise, reference_noise = _noise(counts, fits, quality, reference, setup)
    return Measurement(
        source=source,
        cube=cube,
        quality=quality,
        digests=content_digests(frames),
        remedy_if_too_bright=REMEDY_FOR_BRIGHT_FRAMES,
        warnings=reference.warnings + about(source, notes) + missing_dark_frames(setup, sample, "snapshots"),
        relative_variance=variance_of_ratio(noise.relative_variance, reference_noise.relative_variance),
        noise_shared_by=noise.shared_by,
        stripes=Stripes(
            sample=partial(_phasors, fits, size),
            reference=partial(_phasors, reference_fits, size),
            pitch=reference.fringes.pitch,
        ),
    )


def _noise(
    counts: np.ndarray, fits: Fits, quality: np.ndarray, reference: SnapshotReference, setup: Setup
) -> tuple[SnapshotNoise, SnapshotNoise]:
    """The sample's noise and its reference's, in the channels that were fitted."""
    own = []
    of_reference = []
    for frames, contrasts, channels in zip(counts, fits, reference.channels, strict=True):
        snapshots = dict(zip(striped_frequencies(setup), frames, strict=True))
        own.append({index: (snapshots[index], contrast) for index, contrast in contrasts.items()})
        of_reference.append({index: (channels[index].counts, channels[index].contrast) for index in contrasts})
    flags = quality & ~np.uint8(Quality.SPOILT)  # which says nothing against the frames that remain
    frequencies = setup.frequencies_per_mm
    return SnapshotNoise.of(own, flags, frequencies), SnapshotNoise.of(of_reference, flags, frequencies)


def _out_of_order(snapshots: dict[int, np.ndarray], channels: dict[int, SnapshotChannel]) -> bool:
    """Whether one wavelength's frames show the stripes of some frequency in another's place.

    Texture can pass for stripes, but it is the same in every frame.
    """
    for place, other in permutations(snapshots, 2):
        intruding = strength_of_stripes(snapshots[place], channels[other].carrier)
        in_their_place = strength_of_stripes(snapshots[other], channels[other].carrier)
        if intruding > _PLAINLY_STRONGER * in_their_place:
            expected = strength_of_stripes(snapshots[place], channels[place].carrier)
            if intruding > expected:
                return True
    return False


def _fit_frames(
    snapshots: dict[int, np.ndarray], valid: np.ndarray, channels: dict[int, SnapshotChannel]
) -> dict[int, Contrast]:
    """The fit to each of one wavelength's frames that shows its reference's stripes, by the frequency's position."""
    contrasts = {}
    for frequency, frame in snapshots.items():
        contrast = fit_contrast(frame, valid, channels[frequency].carrier)
        if shows_stripes(frame, valid, contrast):
            contrasts[frequency] = contrast
    return contrasts


def _left_out_frames(fits: Fits, setup: Setup, source: str) -> list[str]:
    """A sentence on each frame without a fit. Raise SfdiError if there are so many that the others are in doubt."""
    names = []
    for wavelength, contrasts in enumerate(fits):
        missing = [frequency for frequency in striped_frequencies(setup) if frequency not in contrasts]
        names += [channel_name(setup, wavelength, frequency) for frequency in missing]
    frame_count = len(fits) * len(striped_frequencies(setup))
    # Frames that are out of order misplace two at least, and may leave others at the wrong wavelength unseen.
    if len(names) == frame_count or len(names) > max(1, _MOST_LEFT_OUT * frame_count):
        raise SfdiError(
            f"{source}: {len(names)} of {frame_count} frames do not show their reference's stripes, the first at "
            f"{names[0]}. Check that this is the right file, and that its frames are in the reference's order. If "
            "the stripes are too faint, leave those channels out with `use`."
        )
    return [f"the frame at {name} does not show its reference's stripes, and was left out." for name in names]


def _phasors(fits: Fits, size: tuple[int, ...], wavelength: int, frequency: int, window: Window) -> np.ndarray:
    """With its first two arguments given, this is a `stripes.Phasors`. A frame that was left out gives zeros."""
    if frequency not in fits[wavelength]:
        return np.zeros(size, np.complex64)[window]
    return fits[wavelength][frequency].phasors[window]
