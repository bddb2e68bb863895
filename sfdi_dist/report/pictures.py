"""Maps as pictures, without Matplotlib's figures, which would take longer than the maps themselves."""

import math
import zlib
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sfdi_dist.report import colour

if TYPE_CHECKING:
    from sfdi_dist.margins.regions import Region

_TOP_LEVEL = colour.RAMP_LEVELS - 1
_UNKNOWN_LEVEL = colour.RAMP_LEVELS
_UNKNOWN_GREY = (128, 128, 128)

THUMBNAIL_CAPTION = "Thumbnail. Draw labels on photo.ome.tif."
_THUMBNAIL_SIDE = 640  # pixels, like the lengths below
_INSET = 14
_LINE_HEIGHT = 24
_SCALE_BAR_HEIGHT = 6
_HATCH_PERIOD = 6
_OVERLAY_OPACITY = 215  # of 255


def encoded(picture: Image.Image, kind: str = "PNG") -> bytes:
    """The bytes of a PNG or JPEG file."""
    file = BytesIO()
    # Maps are either noisy or flat, so run-length encoding suits them, and is quicker than zlib's usual search.
    picture.save(file, kind, compress_level=1, compress_type=zlib.Z_RLE, quality=88)
    return file.getvalue()


def data_uri(content: bytes, media_type: str = "image/png") -> str:
    """A file as an address that holds it, so that a page needs no other file."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def step_for(shape: tuple[int, ...], longest: int) -> int:
    """The least step between pixels that leaves no side of an image with more than `longest` of them."""
    return math.ceil(max(shape) / longest)


def indexed(indices: np.ndarray, palette: np.ndarray) -> str:
    """The data URI of a PNG, from uint8 (y, x) places in a uint8 (colour, 3) palette."""
    picture = Image.fromarray(np.ascontiguousarray(indices))
    picture.putpalette(palette.tobytes())
    return data_uri(encoded(picture))


@dataclass(frozen=True)
class Layer:
    """A map in the viewer. Its colours run evenly through the Matplotlib colour map `ramp`, from `low` to `high`."""

    key: str
    title: str
    unit: str
    uri: str
    low: float
    high: float
    ramp: str
    median: float | None
    pixels_per_point: int
    """How many of the scan's pixels lie along the side of one of the picture's."""


def on_grid(mask: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    """A mask (y, x) of the scan, on the grid of a map of this `shape` whose pixels are `step` times as wide."""
    return mask[::step, ::step][: shape[0], : shape[1]]


def _range_and_median(values: np.ndarray, specimen: np.ndarray) -> tuple[float, float, float | None]:
    """(low, high, median) of a map within the specimen, leaving out its extreme half percent at each end."""
    sampled = values[::3, ::3]
    known = sampled[np.isfinite(sampled) & specimen[::3, ::3]]
    if known.size == 0:
        return 0.0, 1.0, None
    low, median, high = np.percentile(known, [0.5, 50, 99.5]).tolist()
    least_range = 0.01 * abs(low) + 1e-6  # a uniform map must not stretch its rounding errors over the ramp
    return low, max(high, low + least_range), median


@cache
def colour_bar(ramp: str) -> str:
    """The data URI of a ramp, one pixel high. Browsers print a picture, where they leave a gradient blank."""
    levels = np.arange(colour.RAMP_LEVELS, dtype=np.uint8)
    return indexed(levels[np.newaxis], colour.ramp(ramp))


def value_layer(
    key: str,
    title: str,
    unit: str,
    values: np.ndarray,
    *,
    specimen: np.ndarray,
    scale: int,
    longest: int,
    ramp: str = "viridis",
    span: tuple[float, float] | None = None,
) -> Layer:
    """Draw a map for the viewer.

    Parameters
    ----------
    key
        The picture's id on the page.
    title
        What the page calls it.
    unit
        Of the values.
    values
        float32 (y, x), NaN where unknown.
    specimen
        bool (y, x) at the scan's size. The colours' range and the median are those of these pixels.
    scale
        How many of the scan's pixels lie along the side of one of the map's.
    longest
        The most pixels along the picture's side.
    ramp
        The name of a Matplotlib colour map.
    span
        The values at the ramp's two ends. By default they suit the map.
    """
    step = step_for(values.shape, longest)
    shown = np.ascontiguousarray(values[::step, ::step])
    low, high, median = _range_and_median(shown, on_grid(specimen, scale * step, shown.shape))
    if span is not None:
        low, high = span

    levels = (shown - np.float32(low)) * np.float32(_TOP_LEVEL / (high - low))
    levels = np.clip(levels + np.float32(0.5), 0, _TOP_LEVEL)  # the half makes the cast below round
    levels = np.fmin(levels, _UNKNOWN_LEVEL)  # NaN becomes the unknown level, and all others are lower
    palette = np.vstack([colour.ramp(ramp), np.array(_UNKNOWN_GREY, np.uint8)])
    uri = indexed(levels.astype(np.uint8), palette)
    return Layer(key, title, unit, uri, low, high, ramp, median, pixels_per_point=scale * step)


def outlines_of(regions: Sequence["Region"], size: tuple[int, int]) -> list[np.ndarray]:
    """The corners (corner, 2) around each of the regions' polygons, as shares of the field's (width, height)."""
    outlines = []
    for region in regions:
        polygons = getattr(region.shape, "geoms", [region.shape])  # only a MultiPolygon has `geoms`
        outlines += [np.asarray(polygon.exterior.coords) / size for polygon in polygons]
    return outlines


def thumbnail(
    photo: Image.Image,
    malignant: np.ndarray | None,
    uncalled: np.ndarray | None,
    width_mm: float | None,
    caveats: Sequence[str],
    doubtful: Sequence[np.ndarray] = (),
) -> bytes:
    """A JPEG of the specimen, 640 pixels on its longer side, which says that it is no picture to draw labels on.

    Parameters
    ----------
    photo
        The specimen in colour, at any size.
    malignant
        bool (y, x), painted orange.
    uncalled
        bool (y, x), hatched in white.
    width_mm
        The width of the field, for a scale bar.
    caveats
        Lines to write at the top.
    doubtful
        Outlines to draw in yellow, each as (corner, 2): x and y, as shares of the field's width and height.
    """
    zoom = _THUMBNAIL_SIDE / max(photo.size)
    width = max(1, round(zoom * photo.width))
    height = max(1, round(zoom * photo.height))
    picture = photo.resize((width, height), Image.Resampling.BILINEAR)

    if malignant is not None:
        _paint(picture, _resized(malignant, picture), colour.MALIGNANT)
    if uncalled is not None:
        diagonals = np.add.outer(np.arange(height), np.arange(width))
        hatching = diagonals % _HATCH_PERIOD < _HATCH_PERIOD // 2
        _paint(picture, _resized(uncalled, picture) & hatching, colour.NO_CALL)
    for outline in doubtful:
        corners = outline * picture.size
        ImageDraw.Draw(picture).line(corners.ravel().tolist(), fill=colour.DOUBTFUL, width=2)
    if width_mm:
        _draw_scale_bar(picture, width_mm)
    for line, text in enumerate([THUMBNAIL_CAPTION, *caveats]):
        _write(picture, _INSET + line * _LINE_HEIGHT, text)
    return encoded(picture, "JPEG")


def _resized(mask: np.ndarray, picture: Image.Image) -> np.ndarray:
    return np.asarray(Image.fromarray(mask).resize(picture.size))


def _paint(picture: Image.Image, where: np.ndarray, rgb: tuple[int, int, int]) -> None:
    opacity = np.where(where, np.uint8(_OVERLAY_OPACITY), np.uint8(0))
    picture.paste(rgb, mask=Image.fromarray(opacity))


def _write(picture: Image.Image, top: int, text: str) -> None:
    font = ImageFont.load_default(18)
    ImageDraw.Draw(picture).text((_INSET, top), text, fill="white", font=font, stroke_width=2, stroke_fill="black")


def scale_bar_length(width: float) -> float:
    """1, 2 or 5 times a power of ten, and at most a quarter of a picture's width. It has the width's unit."""
    longest = width / 4
    decade = 10 ** math.floor(math.log10(longest))
    return max(factor * decade for factor in (1, 2, 5) if factor * decade <= longest)


def _draw_scale_bar(picture: Image.Image, width_mm: float) -> None:
    bar_mm = scale_bar_length(width_mm)
    right = _INSET + bar_mm / width_mm * picture.width
    bottom = picture.height - _INSET
    top = bottom - _SCALE_BAR_HEIGHT
    ImageDraw.Draw(picture).rectangle((_INSET, top, right, bottom), fill="white", outline="black")
    _write(picture, top - _LINE_HEIGHT, f"{bar_mm:g} mm")
