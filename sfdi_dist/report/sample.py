"""A sample's page, and the thumbnail that it shares with the run's page."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from sfdi_dist.mapping.mapper import Mapper, SampleMaps
from sfdi_dist.mapping.photo import has_true_colour
from sfdi_dist.mapping.verdict import BACKGROUND, NO_CALL, Calls
from sfdi_dist.models.card import ModelCard
from sfdi_dist.optics.quality import Quality
from sfdi_dist.report import colour, pictures
from sfdi_dist.report.pages import render
from sfdi_dist.report.pictures import Layer
from sfdi_dist.report.summary import caveats, class_labels, simulation_note
from sfdi_dist.study.schema import Setup

# These keep a page to a few megabytes.
_SHARP_SIDE = 1024  # pixels, for the photo and the model's maps
_COARSE_SIDE = 700  # pixels, for the properties
_MOST_WAVELENGTHS = 13

_FLAG_WORDS = {"AMBIGUOUS": "two media fit alike"}  # the others' names say enough


def _small_photo(maps: SampleMaps) -> Image.Image:
    rgb = maps["photo"].values
    step = pictures.step_for(rgb.shape[:2], _SHARP_SIDE)
    return Image.fromarray(rgb[::step, ::step])


def sample_thumbnail(maps: SampleMaps, setup: Setup, card: ModelCard | None) -> bytes:
    """overview.jpg: the specimen, with its malignant regions and what has no call."""
    malignant = None
    uncalled = None
    if maps.calls:
        malignant = maps.calls.margins.malignant
        uncalled = maps.calls.classes == NO_CALL
    width_mm = None
    if setup.pixel_size_mm:
        width_mm = setup.pixel_size_mm * maps["photo"].values.shape[1]
    return pictures.thumbnail(_small_photo(maps), malignant, uncalled, width_mm, caveats(setup, card, maps.calls))


def _property_layers(maps: SampleMaps, wavelengths_nm: tuple[float, ...]) -> list[Layer]:
    """A layer for each property at each wavelength, or at evenly chosen wavelengths if there are many."""
    shown = wavelengths_nm[:: math.ceil(len(wavelengths_nm) / _MOST_WAVELENGTHS)]
    layers = []
    for named in maps.of_properties():
        quantity = named.quantity
        for wavelength, values in named.planes():
            if wavelength is None:
                title = quantity.title
            elif wavelength in shown:
                title = f"{quantity.title} at {wavelength:g} nm"
            else:
                continue
            key = f"{quantity.name}-{wavelength}"
            layers.append(
                pictures.value_layer(key, title, quantity.unit, values, scale=named.bin, longest=_COARSE_SIDE)
            )
    return layers


def _risk_layer(calls: Calls) -> Layer:
    called = (calls.classes != BACKGROUND) & (calls.classes != NO_CALL)
    risk = np.where(called, calls.risk, np.float32(np.nan))
    return pictures.value_layer(
        "risk", "Probability of malignancy", "", risk, scale=1, longest=_SHARP_SIDE, ramp="inferno", span=(0, 1)
    )


def _svg_path(shape: Any) -> str:
    """The outline of a Shapely polygon or multipolygon, with its holes."""
    path = ""
    for polygon in getattr(shape, "geoms", [shape]):
        for ring in (polygon.exterior, *polygon.interiors):
            corners = "L".join(f"{x:g} {y:g}" for x, y in ring.coords)
            path += f"M{corners}Z"
    return path


def _classes_and_regions(calls: Calls, card: ModelCard, step: int) -> dict[str, Any]:
    """The picture of the classes, its legend, and each region with its outline."""
    labels = class_labels(card)
    palette = np.zeros((256, 3), np.uint8)
    palette[1 : 1 + len(labels)] = colour.class_colours(card.malignant)
    palette[NO_CALL] = colour.NO_CALL
    names = {BACKGROUND: "background", **dict(enumerate(labels, 1)), NO_CALL: "no call"}
    return {
        "classes_uri": pictures.indexed(calls.classes[::step, ::step], palette),
        "legend": [{"name": name, "colour": palette[number].tolist()} for number, name in names.items()],
        "regions": [(region, _svg_path(region.shape)) for region in calls.margins.regions],
    }


def _flagged_shares(quality: np.ndarray) -> dict[str, float]:
    """The share of the pixels of `quality` (wavelength, y, x) that has each flag, by what the flag means."""
    sampled = np.ascontiguousarray(quality[:, ::2, ::2])
    shares: dict[str, float] = {}
    for name, flag in Quality.__members__.items():
        words = _FLAG_WORDS.get(name, name.lower().replace("_", " "))
        shares[words] = np.count_nonzero(sampled & np.uint8(flag)) / sampled.size
    return shares


def sample_page(
    maps: SampleMaps, setup: Setup, mapper: Mapper, summary: Mapping[str, Any], warnings: list[str], thumbnail: bytes
) -> bytes:
    """report.html of one sample: its status, a viewer, and a picture of each map. It needs no other file."""
    height, width = maps["photo"].values.shape[:2]
    step = pictures.step_for((height, width), _SHARP_SIDE)
    layers = _property_layers(maps, setup.wavelengths_nm)
    called = {}
    if maps.calls and mapper.card:
        layers.insert(0, _risk_layer(maps.calls))
        called = _classes_and_regions(maps.calls, mapper.card, step)

    for_script = {
        "width": width,
        "height": height,
        "step": step,
        "pixelSize": setup.pixel_size_mm,
        "layers": [asdict(layer) | {"uri": None} for layer in layers],  # the pictures are in the page already
        "ramps": {layer.ramp: colour.ramp(layer.ramp).tolist() for layer in layers},
        "legend": called.get("legend"),
        "malignantColour": colour.MALIGNANT,
    }
    return render(
        "sample.html",
        summary=summary,
        setup=setup,
        settings=mapper.settings,
        note=simulation_note(setup, mapper.card),
        caveats=caveats(setup, mapper.card, maps.calls),
        warnings=warnings,
        photo_uri=pictures.data_uri(pictures.encoded(_small_photo(maps), "JPEG"), "image/jpeg"),
        photo_title="True colour" if has_true_colour(setup.wavelengths_nm) else "Reflectance",
        overview_uri=pictures.data_uri(thumbnail, "image/jpeg"),
        layers=layers,
        called=called,
        flagged=_flagged_shares(maps["quality"].values),
        viewer=for_script,
    )
