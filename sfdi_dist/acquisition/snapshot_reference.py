"""A reference's single snapshots, checked and demodulated once for all the samples that use it."""

from dataclasses import dataclass

import numpy as np

from sfdi_dist.acquisition import checks
from sfdi_dist.acquisition.calibration import UNLIT_BELOW, USUAL_PERCENTILE, exposures
from sfdi_dist.acquisition.measurement import about, refuse_if_any
from sfdi_dist.acquisition.once import once_for_each_reference
from sfdi_dist.acquisition.order import with_axes_of
from sfdi_dist.errors import SfdiError
from sfdi_dist.optics.exposure import saturated
from sfdi_dist.optics.fringes import Fringes
from sfdi_dist.optics.quality import Quality
from sfdi_dist.optics.snapshot import Carrier, Contrast, find_carrier, find_cycles, fit_contrast, level_of
from sfdi_dist.study.schema import Reference, Sample, Setup
from sfdi_dist.study.spectral_tables import reference_reflectance
from sfdi_dist.study.stacks import read_dark, read_stack

_SHORTEST_PERIOD = 2.5  # pixels; at 2 the stripes' amplitude cannot be told from their phase
_FEWEST_PERIODS = 3  # across the frame


@dataclass(frozen=True)
class SnapshotChannel:
    """A reference's frame at one wavelength and one frequency above zero."""

    counts: np.ndarray  # float32 (y, x), less the dark frames
    contrast: Contrast
    depth: np.ndarray  # float32 (y, x): the stripes' amplitude over the level
    level: np.ndarray  # float32 (y, x), in counts

    @property
    def carrier(self) -> Carrier:
        """Where its stripes lie."""
        return self.contrast.carrier


@dataclass(frozen=True)
class SnapshotReference:
    """All that follows from a reference's snapshots alone."""

    source: str  # the file to name in messages
    channels: list[dict[int, SnapshotChannel]]  # for each wavelength, by the frequency's position in the study
    rd: np.ndarray  # its known reflectance (wavelength, frequency)
    exposure: np.ndarray  # ms (wavelength, frequency)
    fringes: Fringes
    quality: np.ndarray  # uint8 (wavelength, y, x): NO_REFERENCE where it is dark or saturated
    warnings: list[str]


def striped_frequencies(setup: Setup) -> list[int]:
    """The positions of the frequencies that have a snapshot, in the order of the frames."""
    return [index for index, fx in enumerate(setup.frequencies_per_mm) if fx > 0]


def less_dark(frames: np.ndarray, scan: Sample | Reference, setup: Setup) -> np.ndarray:
    """A scan's snapshots (wavelength, frequency, 1, y, x) less its dark frames, as float32 without the phase axis."""
    counts = frames[:, :, 0].astype(np.float32)
    dark_source = scan.dark or setup.dark
    if dark_source:
        counts -= read_dark(dark_source, setup, counts.shape[-2:])
    return counts


@once_for_each_reference
def read_snapshot_reference(setup: Setup, light_model: str) -> SnapshotReference:
    """Read and check the one reference of `setup`, unless this process has done so since its files last changed."""
    (reference,) = setup.references.values()
    source = reference.images
    frames = read_stack(source, with_axes_of(reference, setup), raw=True)
    clipped = saturated(frames, setup.saturation)
    refuse_if_any(about(source, checks.reference_saturation_faults(clipped)))

    channels = []
    for wavelength, snapshots in enumerate(less_dark(frames, reference, setup)):
        by_frequency = {}
        for frequency, counts in zip(striped_frequencies(setup), snapshots, strict=True):
            place = f"{source}: at {checks.channel_name(setup, wavelength, frequency)}"
            valid = ~clipped[wavelength] & np.isfinite(counts)
            by_frequency[frequency] = _demodulated(counts, valid, place)
        channels.append(by_frequency)

    fringes = _fringes(channels, setup)
    none_left_out = np.zeros(fringes.pitch.shape, bool)
    faults = checks.mislisted_frequencies(fringes, none_left_out, setup, span=min(frames.shape[-2:]), flat_light=False)
    refuse_if_any(about(source, faults))

    lit = np.array([_lit(by_frequency) for by_frequency in channels])
    doubts = checks.saturation_doubts(clipped, lit_pixels=clipped[0].size)
    doubts += checks.scale_doubts(fringes, none_left_out, setup, span=frames.shape[fringes.axis])
    return SnapshotReference(
        source=source,
        channels=channels,
        rd=reference_reflectance(setup, reference, light_model),
        exposure=exposures(reference, setup),
        fringes=fringes,
        quality=(clipped | ~lit) * np.uint8(Quality.NO_REFERENCE),
        warnings=about(source, doubts),
    )


def _demodulated(counts: np.ndarray, valid: np.ndarray, place: str) -> SnapshotChannel:
    """Find and fit the stripes in one frame (y, x). `place` starts the message if they cannot be used."""
    cycles = find_cycles(counts)
    if cycles is None:
        raise SfdiError(
            f"{place} it shows no stripes. With `phases: 1` each frame has stripes, and fx = 0 has no frame. Check "
            "the files and `frequencies_per_mm`."
        )
    periods_y, periods_x = np.multiply(cycles, counts.shape)
    if np.hypot(periods_y, periods_x) < _FEWEST_PERIODS:
        raise SfdiError(
            f"{place} it shows fewer than {_FEWEST_PERIODS} stripes, which is too few for a single snapshot. Leave "
            "this frequency out with `use`."
        )
    if max(np.abs(cycles)) > 1 / _SHORTEST_PERIOD:
        raise SfdiError(
            f"{place} its stripes are under {_SHORTEST_PERIOD} pixels apart, which is too fine for a single snapshot. "
            "Leave this frequency out with `use`."
        )
    contrast = fit_contrast(counts, valid, find_carrier(counts, valid, cycles))
    return SnapshotChannel(counts, contrast, contrast.depth(), level_of(counts, valid, contrast))


def _fringes(channels: list[dict[int, SnapshotChannel]], setup: Setup) -> Fringes:
    """The stripes' pitch in every channel. It is 0 at fx = 0."""
    cycles = np.zeros((len(channels), len(setup.frequencies_per_mm), 2))  # along y and x
    for wavelength, by_frequency in enumerate(channels):
        for frequency, channel in by_frequency.items():
            cycles[wavelength, frequency] = channel.carrier.cycles
    pitch = np.linalg.norm(cycles, axis=-1)
    first = next(iter(channels[0].values()))
    return Fringes(first.carrier.axis, np.abs(cycles[..., first.carrier.axis]), pitch)


def _lit(by_frequency: dict[int, SnapshotChannel]) -> np.ndarray:
    """bool (y, x): where each of one wavelength's frames has enough light to calibrate with."""
    masks = []
    for channel in by_frequency.values():
        amplitude = np.nan_to_num(channel.level * channel.depth)
        usual_amplitude = np.percentile(amplitude[::4, ::4], USUAL_PERCENTILE)
        masks.append(amplitude > UNLIT_BELOW * usual_amplitude)
    return np.all(masks, axis=0)
