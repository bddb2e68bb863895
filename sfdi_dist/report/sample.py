"""A sample's page, its overview picture, and its regions as QuPath reads them."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.mapping.mapper import NO_CALL, Calls, SampleMaps
from sfdi_dist.optics.quality import Quality
from sfdi_dist.report import colour, pictures
from sfdi_dist.report.pages import render
from sfdi_dist.settings import Settings
from sfdi_dist.study.schema import Setup

SIMULATED_MODEL = "Model trained on simulated tissue"
QUANTITIES = {
    "mua": ("μa", "mm⁻¹"),
    "musp": ("μs′", "mm⁻¹"),
    "gamma": ("γ", ""),
    "scatter_amplitude": ("Scattering amplitude", "mm⁻¹"),
    "scatter_power": ("Scattering power", ""),
    "hbo2": ("Oxyhaemoglobin", "µM"),
    "hb": ("Deoxyhaemoglobin", "µM"),
    "sto2": ("Oxygen saturation", ""),
}
_SHARP, _COARSE, _MOST_LAYERS = 1024, 700, 40  # pixels on a page's pictures, which keep it to a few megabytes


def named_maps(maps: SampleMaps, setup: Setup) -> Iterator[tuple[str, float | None, np.ndarray]]:
    """(quantity, wavelength if it has one, values (y, x)) of every property map."""
    for quantity in ("mua", "musp", "gamma"):
        if (stack := getattr(maps.properties, quantity)) is not None:
            yield from ((quantity, nm, values) for nm, values in zip(setup.wavelengths_nm, stack, strict=True))
    yield from ((quantity, None, values) for quantity, values in maps.derived.items())


def regions_geojson(calls: Calls) -> dict[str, Any]:
    """In pixels from the top left corner, as QuPath counts them."""
    features = []
    for number, region in enumerate(calls.margins.regions, 1):
        measurements = {"area_mm2": region.area_mm2, "distance_to_outline_mm": region.distance_mm}
        properties = {
            "objectType": "annotation",
            "name": f"Region {number}" + f" ({SIMULATED_MODEL.lower()})" * calls.card.provenance.simulated,
            "classification": {"name": "malignant", "color": list(colour.MALIGNANT)},
            "measurements": {name: value for name, value in measurements.items() if value is not None},
        }
        features.append({"type": "Feature", "geometry": region.shape.__geo_interface__, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def _outline_path(shape: Any) -> str:
    rings = (ring for part in getattr(shape, "geoms", [shape]) for ring in (part.exterior, *part.interiors))
    return "".join("M" + "L".join(f"{x:g} {y:g}" for x, y in ring.coords) + "Z" for ring in rings)


def _call_layers(calls: Calls, step: int) -> dict[str, Any]:
    palette = np.zeros((256, 3), np.uint8)
    palette[1 : 1 + len(calls.probabilities)] = colour.class_colours(calls.card.malignant)
    palette[NO_CALL] = colour.NO_CALL
    names = {0: "background", **dict(enumerate(calls.card.provenance.classes, 1)), NO_CALL: "no call"}
    called = (calls.classes != 0) & (calls.classes != NO_CALL)
    risk = np.where(called, calls.risk, np.float32(np.nan))
    return {
        "risk": pictures.value_layer(
            "risk", "Probability of malignancy", "", risk, scale=1, longest=_SHARP, ramp="inferno", span=(0, 1)
        ),
        "classes_uri": pictures.indexed(calls.classes[::step, ::step], palette),
        "legend": [{"name": name, "colour": palette[number].tolist()} for number, name in names.items()],
        "regions": [(region, _outline_path(region.shape)) for region in calls.margins.regions],
    }


def sample_page(
    scan: Scan, maps: SampleMaps, setup: Setup, settings: Settings, summary: dict[str, Any]
) -> tuple[bytes, bytes]:
    """The page, and the overview picture that it shares with the run's page."""
    shape, calls = scan.cube.shape[-2:], maps.calls
    step = pictures.step_for(shape, _SHARP)
    photo = Image.fromarray(
        colour.true_colour(scan.cube[:, scan.lowest_frequency, ::step, ::step], setup.wavelengths_nm)
    )
    note = SIMULATED_MODEL if calls and calls.card.provenance.simulated else "Simulated tissue" * setup.simulated
    malignant, uncalled = (calls.margins.malignant, calls.classes == NO_CALL) if calls else (None, None)
    overview = pictures.overview(
        photo, malignant, uncalled, setup.pixel_size_mm and setup.pixel_size_mm * shape[1], note
    )

    every = -(-3 * len(setup.wavelengths_nm) // _MOST_LAYERS)
    layers = [
        pictures.value_layer(
            f"{quantity}-{nm}",
            name + (f" at {nm:g} nm" if nm else ""),
            unit,
            values,
            scale=settings.maps.bin,
            longest=_COARSE,
        )
        for quantity, nm, values in named_maps(maps, setup)
        if nm is None or nm in setup.wavelengths_nm[::every]
        for name, unit in [QUANTITIES[quantity]]
    ]
    counts = np.bincount(maps.properties.quality[:, ::2, ::2].ravel(), minlength=256)
    flagged = {flag.name: counts[(np.arange(256) & flag) != 0].sum() / counts.sum() for flag in Quality}
    called = _call_layers(calls, step) if calls else {}
    every_layer = [called["risk"], *layers] if calls else layers
    viewer = {
        "width": shape[1],
        "height": shape[0],
        "step": step,
        "pixelSize": setup.pixel_size_mm,
        "layers": [asdict(layer) | {"uri": None} for layer in every_layer],
        "ramps": {layer.ramp: colour.ramp(layer.ramp).tolist() for layer in every_layer},
        "legend": called.get("legend"),
        "malignantColour": colour.MALIGNANT,
    }
    page = render(
        "sample.html",
        summary=summary,
        setup=setup,
        settings=settings,
        note=note,
        warnings=scan.warnings,
        photo_uri=pictures.data_uri(pictures.encoded(photo, "JPEG"), "image/jpeg"),
        photo_title="True colour" if colour.has_true_colour(setup.wavelengths_nm) else "Reflectance",
        overview_uri=pictures.data_uri(overview, "image/jpeg"),
        layers=every_layer,
        called=called,
        flagged=flagged,
        viewer=viewer,
    )
    return page, overview
