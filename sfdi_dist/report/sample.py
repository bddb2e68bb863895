"""A sample's page, and the thumbnail that it shares with the run's page."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from sfdi_dist.digits import figure_among
from sfdi_dist.mapping.mapper import Mapper, SampleMaps
from sfdi_dist.mapping.named_maps import NamedMap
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

_OTHER_LAYERS = ("height", "mua_sd", "musp_sd", "gamma_sd")  # beside the properties, where a sample has them
_FLAG_WORDS = {"AMBIGUOUS": "two media fit alike"}  # the others' names say enough


def _small_photo(maps: SampleMaps) -> Image.Image:
    rgb = maps["photo"].values
    step = pictures.step_for(rgb.shape[:2], _SHARP_SIDE)
    return Image.fromarray(rgb[::step, ::step])


def sample_thumbnail(maps: SampleMaps, setup: Setup, card: ModelCard | None) -> bytes:
    """overview.jpg: the specimen, with its malignant regions and what has no call."""
    malignant = None
    uncalled = None
    doubtful = []
    height, width = maps["photo"].values.shape[:2]
    if maps.calls:
        malignant = maps.calls.margins.malignant
        uncalled = maps.calls.classes == NO_CALL
        doubtful = pictures.outlines_of(maps.calls.margins.doubtful, (width, height))
    width_mm = None
    if setup.pixel_size_mm:
        width_mm = setup.pixel_size_mm * width
    phrases = caveats(setup, card, maps.calls)
    return pictures.thumbnail(_small_photo(maps), malignant, uncalled, width_mm, phrases, doubtful)


def _specimen(maps: SampleMaps, tissue: np.ndarray | None) -> tuple[np.ndarray, str]:
    """The pixels that the page's figures are of, as bool (y, x) at the scan's size, and what to call them."""
    if maps.calls:
        return maps.calls.classes != BACKGROUND, "the specimen"
    if tissue is not None:
        return tissue, "the specimen"
    # Without a model nobody has looked for the specimen, which takes longer than the properties do.
    quality = maps["quality"]
    shared_flags = np.bitwise_and.reduce(quality.values)  # (y, x), the flags that every wavelength has
    lit = (shared_flags & np.uint8(Quality.LOW_SIGNAL)) == 0
    if quality.bin > 1:
        lit = lit.repeat(quality.bin, axis=0).repeat(quality.bin, axis=1)
        lit = np.pad(lit, (0, quality.bin), mode="edge")  # binning drops the last rows and columns
    return lit, "the frame without its dark parts"


def _property_layers(maps: SampleMaps, wavelengths_nm: tuple[float, ...], specimen: np.ndarray) -> list[Layer]:
    """A layer for each property at each wavelength, or at evenly chosen wavelengths if there are many."""
    step = math.ceil(len(wavelengths_nm) / _MOST_WAVELENGTHS)
    shown = wavelengths_nm[::step]
    layers = []
    for named in maps:
        quantity = named.quantity
        if not quantity.is_property and quantity.name not in _OTHER_LAYERS:
            continue
        for wavelength, values in named.planes():
            if wavelength is None:
                title = quantity.title
            elif wavelength in shown:
                title = f"{quantity.title} at {wavelength:g} nm"
            else:
                continue
            key = f"{quantity.name}-{wavelength}"
            layer = pictures.value_layer(
                key, title, quantity.unit, values, specimen=specimen, scale=named.bin, longest=_COARSE_SIDE
            )
            layers.append(layer)
    return layers


def _risk_layer(calls: Calls) -> Layer:
    called = (calls.classes != BACKGROUND) & (calls.classes != NO_CALL)
    risk = np.where(called, calls.risk, np.float32(np.nan))
    return pictures.value_layer(
        "risk",
        "Probability of malignancy",
        "",
        risk,
        specimen=called,
        scale=1,
        longest=_SHARP_SIDE,
        ramp="inferno",
        span=(0, 1),
    )


def _classes(calls: Calls, card: ModelCard, step: int) -> tuple[str, list[dict[str, Any]]]:
    """The picture of the classes, and its legend, which starts with the backdrop and ends with no call."""
    labels = class_labels(card)
    palette = np.zeros((256, 3), np.uint8)
    palette[1 : 1 + len(labels)] = colour.class_colours(card.malignant)
    palette[NO_CALL] = colour.NO_CALL
    names = {BACKGROUND: "backdrop", **dict(enumerate(labels, 1)), NO_CALL: "no call"}
    legend = [{"name": name, "colour": palette[number].tolist()} for number, name in names.items()]
    return pictures.indexed(calls.classes[::step, ::step], palette), legend


def _regions(calls: Calls) -> list[dict[str, Any]]:
    """What the page shows of each malignant region, and then of each doubtful one."""
    regions = []
    for kind, prefix, found in (("malignant", "", calls.margins.regions), ("doubtful", "D", calls.margins.doubtful)):
        for number, region in enumerate(found, 1):
            regions.append(
                {
                    "kind": kind,
                    "name": f"{prefix}{number}",
                    "area": figure_among(region.area_mm2, calls.rule.smallest_region_mm2),
                    "score": figure_among(region.score, calls.rule.clear_below, calls.rule.positive_from),
                    "distance": figure_among(region.distance_mm, calls.rule.margin_mm),
                    "shortestPath": region.shortest_path_yx,
                    "shape": region.shape.__geo_interface__,
                }
            )
    return regions


def _flagged_shares(quality: NamedMap, specimen: np.ndarray) -> dict[str, float]:
    """The share of the specimen's pixels, over all wavelengths, that has each flag, by what the flag means."""
    sampled = np.ascontiguousarray(quality.values[:, ::2, ::2])  # (wavelength, y, x), every second pixel each way
    inside = pictures.on_grid(specimen, 2 * quality.bin, sampled.shape[1:])
    flags = np.where(inside, sampled, np.uint8(0))
    pixels = np.count_nonzero(inside) * len(sampled)
    if pixels == 0:
        return {}
    shares: dict[str, float] = {}
    for name, flag in Quality.__members__.items():
        words = _FLAG_WORDS.get(name, name.lower().replace("_", " "))
        shares[words] = np.count_nonzero(flags & np.uint8(flag)) / pixels
    return shares


def sample_page(
    maps: SampleMaps,
    setup: Setup,
    mapper: Mapper,
    summary: Mapping[str, Any],
    warnings: list[str],
    thumbnail: bytes,
    *,
    tissue: np.ndarray | None = None,
) -> bytes:
    """report.html of one sample: its status, a viewer, and a picture of each map. It needs no other file.

    `tissue` is the sample's own mask, as bool (y, x), if it has one.
    """
    height, width = maps["photo"].values.shape[:2]
    step = pictures.step_for((height, width), _SHARP_SIDE)
    specimen, specimen_words = _specimen(maps, tissue)
    layers = _property_layers(maps, setup.wavelengths_nm, specimen)
    classes_uri = None
    legend = None
    regions = []
    if maps.calls and mapper.card:
        layers.insert(0, _risk_layer(maps.calls))
        classes_uri, legend = _classes(maps.calls, mapper.card, step)
        regions = _regions(maps.calls)

    for_script = {
        "name": summary["sample"],
        "width": width,
        "height": height,
        "step": step,
        "pixelSize": setup.pixel_size_mm,
        "layers": [asdict(layer) | {"uri": None} for layer in layers],  # the pictures are in the page already
        "ramps": {layer.ramp: colour.ramp(layer.ramp).tolist() for layer in layers},
        "legend": legend,
        "regions": regions,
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
        classes_uri=classes_uri,
        layers=layers,
        colour_bar=pictures.colour_bar,
        flagged=_flagged_shares(maps["quality"], specimen),
        specimen_words=specimen_words,
        viewer=for_script,
    )
