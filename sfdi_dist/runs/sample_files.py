"""Mapping one sample, from its scan to everything in samples/NAME/."""

import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sfdi_dist.acquisition.scan import Scan, read_scan
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Calls, Mapper, SampleMaps
from sfdi_dist.report.pages import csv_table
from sfdi_dist.report.run import balanced_error
from sfdi_dist.report.sample import QUANTITIES, SIMULATED_MODEL, named_maps, regions_geojson, sample_page
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import FORMAT_VERSION
from sfdi_dist.storage.images import write_ome_tiff
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.schema import Sample, Setup, Study

Writer = Callable[[str], None]
_IMAGES = *QUANTITIES, "reflectance", "quality", "probabilities", "classes"
_OURS = {
    *(f"{name}.ome.tif" for name in _IMAGES),
    "regions.geojson",
    "margins.json",
    "labelled_regions.csv",
    "overview.jpg",
    "report.html",
}
_REGION_COLUMNS = (
    "sample",
    "class",
    "region",
    "y",
    "x",
    "quantity",
    "wavelength_nm",
    "unit",
    "pixels",
    "mean",
    "standard_deviation",
)


def is_ours(file_name: str) -> bool:
    """Whether we may write a file of this name in a sample's folder. Any other file there is the user's."""
    return file_name in _OURS


def clear_sample(out: str, name: str) -> None:
    """Delete what we wrote for a sample, and nothing that its user added."""
    files.sweep(f"{out}/samples/{name}", _OURS.__contains__)


def require_inputs_spared(out: str, study: Study) -> None:
    """A sample's earlier maps are deleted before it is read, so none of them can be an input."""
    folders = {f"{out}/samples/{sample.sample}" for sample in study.samples}
    for path in study.all_sources():
        folder, name = posixpath.split(path)
        if folder in folders and name in _OURS:
            raise UsageError(f"{path} is an input of the study, and would be replaced. Choose another --out.")


def _margins(calls: Calls, setup: Setup, sample: Sample, settings: Settings) -> dict[str, Any]:
    margins, role = calls.margins, calls.card.role_of(sample.patient)
    return {
        "status": margins.status,
        "reason": margins.reason,
        "view": setup.view,
        "malignant_area_mm2": margins.malignant_area_mm2,
        "no_call_area_mm2": margins.no_call_area_mm2,
        "unfamiliar_area_mm2": calls.unfamiliar_area_mm2,
        "closest_margin_mm": margins.closest_margin_mm,
        "threshold": calls.threshold,
        "smallest_region_mm2": settings.maps.smallest_region_mm2,
        "margin_mm": settings.maps.margin_mm,
        "trained_on_patient": None if role == "unknown" else role != "unseen",
        "patient_role": role,
        "model_trained_on_simulated_tissue": calls.card.provenance.simulated,
    }


def _agreement(calls: Calls, labels: np.ndarray, setup: Setup) -> dict[str, Any]:
    """For each labelled class that the model knows, the pixels that it called rightly, and all of them."""
    known, hits = calls.card.provenance.classes, {}
    for number, name in enumerate(setup.grouped_classes, 1):
        if name in known and (total := int(np.count_nonzero(labelled := labels == number))):
            hits[name] = int(np.count_nonzero(labelled & (calls.classes == known.index(name) + 1))), total
    return {"hits": hits, "balanced_error": balanced_error(hits)} if hits else {}


def _labelled_regions(
    labels: np.ndarray, maps: SampleMaps, setup: Setup, sample: Sample, side: int
) -> Iterator[tuple[Any, ...]]:
    from sfdi_dist.margins.statistics import connected_regions, mean_and_spread

    quality = maps.properties.quality
    labels = labels[side // 2 :: side, side // 2 :: side][: quality.shape[1], : quality.shape[2]]
    regions, described = connected_regions(labels)
    flags = dict(zip((None, *setup.wavelengths_nm), (np.bitwise_or.reduce(quality), *quality), strict=True))
    for quantity, nm, values in named_maps(maps, setup):
        statistics = mean_and_spread(regions, len(described), values, flags[nm])
        for number, ((label, y, x), (count, mean, spread)) in enumerate(zip(described, statistics, strict=True), 1):
            place = sample.sample, setup.grouped_classes[label - 1], number, side * y, side * x
            measured = (mean, spread) if count else (None, None)
            yield *place, quantity, nm, QUANTITIES[quantity][1], int(count), *measured


def _images(scan: Scan, maps: SampleMaps, setup: Setup, settings: Settings) -> Iterator[tuple[str, Writer]]:
    size, note = setup.pixel_size_mm, "Simulated tissue" * setup.simulated
    wavelengths = [f"{nm:g} nm" for nm in setup.wavelengths_nm]

    def image(
        name: str, values: np.ndarray, channels: Any, pixel_size_mm: float | None, note: str = note
    ) -> tuple[str, Writer]:
        return f"{name}.ome.tif", partial(
            write_ome_tiff, image=values, channels=channels, pixel_size_mm=pixel_size_mm, note=note
        )

    if settings.maps.save_reflectance:
        yield image("reflectance", scan.cube, wavelengths, size)
    binned = size and size * settings.maps.bin
    for name, values in vars(maps.properties).items():
        if values is not None:
            yield image(name, values, wavelengths, binned)
    for name, values in maps.derived.items():
        yield image(name, values, [" ".join(QUANTITIES[name]).strip()], binned)
    if calls := maps.calls:
        note = SIMULATED_MODEL if calls.card.provenance.simulated else note
        yield image("probabilities", calls.probabilities, calls.card.provenance.classes, size, note)
        yield image("classes", calls.classes, ["class"], size, note)


def map_sample(mapper: Mapper, setup: Setup, sample: Sample, out: str) -> Outcome:
    settings, scan = mapper.settings, read_scan(setup, sample, mapper.light_model)
    maps, writers = mapper(scan, setup), dict[str, Writer]()
    summary = {
        "sample": sample.sample,
        "patient": sample.patient,
        "simulated": setup.simulated,
        "light_model": mapper.light_model,
        "assumed_gamma": setup.inversion()[1],
    }
    writers.update(_images(scan, maps, setup, settings))
    if calls := maps.calls:
        summary |= _margins(calls, setup, sample, settings)
        regions = [
            {"area_mm2": r.area_mm2, "distance_to_outline_mm": r.distance_mm, "centre_yx": r.centre_yx}
            for r in calls.margins.regions
        ]
        writers["margins.json"] = partial(
            files.write_json, content={"format_version": FORMAT_VERSION, **summary, "regions": regions}
        )
        writers["regions.geojson"] = partial(files.write_json, content=regions_geojson(calls), indent=None)
        summary |= {} if scan.labels is None else _agreement(calls, scan.labels, setup)
    page, overview = sample_page(scan, maps, setup, settings, summary)
    contents = {"report.html": page, "overview.jpg": overview}
    if scan.labels is not None:
        contents["labelled_regions.csv"] = csv_table(
            _REGION_COLUMNS, _labelled_regions(scan.labels, maps, setup, sample, settings.maps.bin)
        )
    writers |= {name: partial(files.write_bytes, content=content) for name, content in contents.items()}

    sizes = {}
    for name, write in writers.items():
        path = f"samples/{sample.sample}/{name}"
        write(f"{out}/{path}")
        sizes[path] = files.size(f"{out}/{path}")
    return Outcome(status="done", warnings=scan.warnings, files=sizes, summary=summary)
