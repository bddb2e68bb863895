"""Maps as pictures, without Matplotlib's figures, which would take longer than the maps themselves."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sfdi_dist.report import colour

_UNKNOWN = 255  # the palette's last entry
_OVERVIEW_SIDE = 640


def encoded(picture: Image.Image, kind: str = "PNG") -> bytes:
    file = BytesIO()
    picture.save(file, kind, compress_level=1, quality=88)
    return file.getvalue()


def data_uri(content: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def step_for(shape: tuple[int, ...], longest: int) -> int:
    return -(-max(shape) // longest)


def indexed(indices: np.ndarray, palette: np.ndarray) -> str:
    picture = Image.fromarray(np.ascontiguousarray(indices))
    picture.putpalette(palette.tobytes())
    return data_uri(encoded(picture))


@dataclass(frozen=True)
class Layer:
    """A map whose palette runs evenly from `low` to `high`."""

    key: str
    title: str
    unit: str
    uri: str
    low: float
    high: float
    ramp: str
    median: float | None
    pixels_per_point: int


def value_layer(
    key: str,
    title: str,
    unit: str,
    values: np.ndarray,
    *,
    scale: int,
    longest: int,
    ramp: str = "viridis",
    span: tuple[float, float] | None = None,
) -> Layer:
    step = step_for(values.shape, longest)
    shown = np.ascontiguousarray(values[::step, ::step])
    known = shown[::3, ::3][np.isfinite(shown[::3, ::3])]
    low, median, high = np.percentile(known, [0.5, 50, 99.5]).tolist() if known.size else (0.0, None, 1.0)
    low, high = span or (low, max(high, low + 0.01 * abs(low) + 1e-6))
    levels = np.clip((shown - np.float32(low)) * np.float32(254 / (high - low)) + np.float32(0.5), 0, 254)
    palette = np.vstack([colour.ramp(ramp), np.full(3, 128, np.uint8)])
    return Layer(
        key,
        title,
        unit,
        indexed(np.fmin(levels, _UNKNOWN).astype(np.uint8), palette),
        low,
        high,
        ramp,
        median,
        scale * step,
    )


def overview(
    photo: Image.Image, malignant: np.ndarray | None, uncalled: np.ndarray | None, width_mm: float | None, note: str
) -> bytes:
    """A JPEG of the specimen with what is malignant and uncalled laid over it, and a scale bar."""
    size = tuple(max(1, round(length * _OVERVIEW_SIDE / max(photo.size))) for length in photo.size)
    picture = photo.resize(size, Image.Resampling.BILINEAR)  # type: ignore[arg-type]
    hatch = np.add.outer(np.arange(size[1]), np.arange(size[0])) % 6 < 3
    for mask, paint, pattern in ((malignant, colour.MALIGNANT, True), (uncalled, colour.NO_CALL, hatch)):
        if mask is not None:
            covered = np.asarray(Image.fromarray(mask).resize(picture.size)) & pattern
            picture.paste(paint, mask=Image.fromarray(covered * np.uint8(215)))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(18)
    lettering = {"fill": "white", "font": font, "stroke_width": 2, "stroke_fill": "black"}
    if width_mm:
        decade = 10 ** np.floor(np.log10(width_mm / 4))
        bar = max(factor * decade for factor in (1, 2, 5) if factor * decade <= width_mm / 4)
        draw.rectangle((14, size[1] - 20, 14 + bar / width_mm * size[0], size[1] - 14), "white", "black")
        draw.text((14, size[1] - 44), f"{bar:g} mm", **lettering)  # type: ignore[arg-type]
    draw.text((14, 10), note, **lettering)  # type: ignore[arg-type]
    return encoded(picture, "JPEG")
