"""Which pixels the camera saturated, and which carry no signal."""

import numpy as np

from sfdi_dist.kernels import f32, in_parallel, kernel
from sfdi_dist.optics.quality import Quality

GLARE_FROM = 1.05  # R; noise can lift a white surface a little past one
_DARKEST = 0.01  # R at the lowest frequency; the light models stay above 0.03 at fx = 0
_LOW_SIGNAL = np.uint8(Quality.LOW_SIGNAL)


@kernel
def _peaks(start: int, stop: int, frames: np.ndarray, out: np.ndarray) -> None:
    for wavelength in range(frames.shape[0]):
        for first in range(start, stop, 8192):
            peak = out[wavelength, first : min(first + 8192, stop)]
            for frame in range(frames.shape[1]):
                row = frames[wavelength, frame, first : first + peak.size]
                for pixel in range(peak.size):
                    peak[pixel] = row[pixel] if row[pixel] > peak[pixel] else peak[pixel]


def saturated(frames: np.ndarray, level: float | None) -> np.ndarray:
    """bool (wavelength, y, x) from contiguous (wavelength, frequency, phase, y, x).

    Without a `level`, a scan whose brightest count is the last of 8 to 16 bits is taken to clip there.
    """
    wavelengths, *_, height, width = frames.shape
    peaks = np.zeros((wavelengths, height * width), frames.dtype)
    in_parallel(_peaks, height * width, frames.reshape(wavelengths, -1, height * width), peaks)
    if level is None:
        top = float(peaks.max())
        # Cameras of 10 to 14 bits either leave the top bits of 16 empty, or the bottom ones.
        tops = [2**bits - 1 for bits in (8, 10, 12, 14, 16)] + [2**16 - 2**spare for spare in (2, 4, 6)]
        level = top if top in tops else np.inf
    return (peaks >= level).reshape(wavelengths, height, width)


@kernel
def _flag_weak(start: int, stop: int, cube: np.ndarray, lowest: int, floor: float, quality: np.ndarray) -> None:
    for wavelength in range(cube.shape[0]):
        flags = quality[wavelength, start:stop]
        for frequency in range(cube.shape[1]):
            row, least = cube[wavelength, frequency, start:stop], f32(floor if frequency == lowest else -1)
            for pixel in range(flags.size):
                strong = (row[pixel] >= least) & (row[pixel] < f32(np.inf))
                flags[pixel] = flags[pixel] if strong | (flags[pixel] != 0) else _LOW_SIGNAL


def flag_weak_signal(cube: np.ndarray, fx: tuple[float, ...], quality: np.ndarray) -> None:
    """Set LOW_SIGNAL in `quality` (wavelength, y, x) where it is 0 but the float32 cube is missing or too dark."""
    flat, flags = cube.reshape(*cube.shape[:2], -1), quality.reshape(len(cube), -1)
    floor = _DARKEST if min(fx) < 0.1 else _DARKEST / 10  # fine stripes reflect little even from good tissue
    in_parallel(_flag_weak, flags.shape[1], flat, np.argmin(fx), floor, flags)


def backdrop_level(typical_brightness: float) -> float:
    """R under which a pixel belongs to the dark backdrop, given the tissue's at its brightest wavelength."""
    return float(np.clip(typical_brightness / 4, 0.015, 0.1))
