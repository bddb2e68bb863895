"""A scan's frames, with the record of what was done to them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sfdi_dist.acquisition.checks import channel_name
from sfdi_dist.acquisition.flat_light import frame_means
from sfdi_dist.optics.quality import Quality
from sfdi_dist.study.schema import Setup

Channel = tuple[int, int]  # the positions of a wavelength and a frequency
_MOST_CHANNELS_NAMED = 3


@dataclass
class Mended:
    """What the repairs work on. Each changes it in place."""

    frames: np.ndarray  # counts (wavelength, frequency, phase, y, x); those that were given, until one is replaced
    setup: Setup
    left_out: np.ndarray  # bool (wavelength, frequency)
    ripple_removed: np.ndarray  # bool (wavelength, frequency)
    lost_pixels: dict[int, np.ndarray] = field(default_factory=dict)  # by wavelength: bool (y, x)
    notes: list[str] = field(default_factory=list)  # a sentence for the user on each thing that was done
    is_copy: bool = False  # whether `frames` is by now our own float32 copy, which may be written to

    @classmethod
    def of(cls, frames: np.ndarray, setup: Setup) -> "Mended":
        """Frames to which nothing has been done yet."""
        channels = frames.shape[:2]
        return cls(frames, setup, left_out=np.zeros(channels, bool), ripple_removed=np.zeros(channels, bool))

    @property
    def striped(self) -> np.ndarray:
        """bool (wavelength, frequency): the channels above fx = 0 that are still in use."""
        return (np.array(self.setup.frequencies_per_mm) > 0) & ~self.left_out

    @cached_property
    def frame_means(self) -> np.ndarray:
        """Each frame's mean count, as (wavelength, frequency, phase)."""
        return frame_means(self.frames)

    def replace(self, channel: Channel, frames: np.ndarray) -> None:
        """Put in a channel's mended frames (phase, y, x). The caller's array stays as it is."""
        if not self.is_copy:
            self.frames = self.frames.astype(np.float32)
            self.is_copy = True
        self.frames[channel] = frames
        vars(self).pop("frame_means", None)  # the cached means are out of date

    def leave_out(self, channels: list[Channel], cause: str) -> None:
        """Give up these channels, if there are any, and say why."""
        if not channels:
            return
        for channel in channels:
            self.left_out[channel] = True
        self.notes.append(
            f"left out {self.name(channels)}, where {cause}. What needs it has quality flag {Quality.SPOILT.value}."
        )

    def name(self, channels: list[Channel]) -> str:
        """A few channels by name, or many by their number."""
        if len(channels) > _MOST_CHANNELS_NAMED:
            return f"{len(channels)} of the {self.left_out.size} channels"
        return ", ".join(channel_name(self.setup, *channel) for channel in channels)

    def mark(self, cube: np.ndarray, quality: np.ndarray) -> None:
        """Put NaN in `cube` (wavelength, frequency, y, x) for what was left out, and flag it in `quality`."""
        spoilt = np.uint8(Quality.SPOILT)
        for wavelength, lost in self.lost_pixels.items():
            cube[wavelength][:, lost] = np.nan
            quality[wavelength, lost] |= spoilt
        for wavelength, frequency in channels_in(self.left_out):
            cube[wavelength, frequency] = np.nan
            quality[wavelength] |= spoilt


def channels_in(chosen: np.ndarray) -> list[Channel]:
    """The channels that are true in bool (wavelength, frequency)."""
    return [(wavelength, frequency) for wavelength, frequency in np.argwhere(chosen).tolist()]
