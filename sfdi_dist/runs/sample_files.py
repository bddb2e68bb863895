"""Mapping one sample, from its scan to everything in samples/NAME/."""

from dataclasses import replace
from typing import Any

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper, SampleMaps
from sfdi_dist.mapping.named_maps import NamedMap, quantity_of_file
from sfdi_dist.mapping.validation import compare_with_expected
from sfdi_dist.models.card import ModelCard
from sfdi_dist.report import summary as summaries
from sfdi_dist.report.region_table import region_table
from sfdi_dist.report.sample import sample_page, sample_thumbnail
from sfdi_dist.storage import files
from sfdi_dist.storage.images import write_ome_photo, write_ome_tiff
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.labels import read_named_regions
from sfdi_dist.study.schema import Sample, Setup

_DOCUMENTS = ("margins.json", "regions.geojson", "labelled_regions.csv", "overview.jpg", "report.html")


def is_ours(file_name: str) -> bool:
    """Whether we may write a file of this name in a sample's folder. Any other file there is the user's."""
    return file_name in _DOCUMENTS or quantity_of_file(file_name) is not None


def identity(sample: Sample) -> dict[str, Any]:
    """What the run's tables take straight from the study. Correcting any of it must show without mapping again."""
    return {
        "patient": sample.patient,
        "specimen": sample.specimen_name,
        "face": sample.face,
        "pathology": sample.pathology,
        "other_columns": sample.other_columns,
    }


def map_sample(mapper: Mapper, setup: Setup, sample: Sample, out: str) -> Outcome:
    """Read a sample, map it, and write its files into `out`/samples/NAME.

    Each file appears whole or not at all, and none is deleted.

    Returns
    -------
    Outcome
        The scan's warnings, the size of each file, and the summary from which the run's tables are made.
    """
    scan = read_scan(setup, sample, mapper.light_model)
    if scan.noise and not mapper.settings.maps.uncertainty:
        scan = replace(scan, noise=scan.noise.typical_only())  # which frees the frames
    maps = mapper(scan, setup)
    warnings = scan.warnings + maps.warnings
    card = mapper.card

    summary = summaries.sample_summary(setup, sample, mapper.light_model)
    summary["surface"] = scan.surface.note
    validation = {}
    if sample.expected:
        try:
            validation = {"validation": compare_with_expected(maps, scan, sample.expected)}
        except SfdiError as error:
            warnings.append(f"The maps were not compared with `expected`. {error}")
    agreement = {}
    if maps.calls and card:
        summary |= summaries.margin_summary(maps.calls, card, scan, setup, sample)
        if scan.labels is not None:
            agreement = summaries.agreement_with_labels(maps.calls, card, scan.labels, setup)

    thumbnail = sample_thumbnail(maps, setup, card)
    page = sample_page(maps, setup, mapper, summary | agreement, warnings, thumbnail, tissue=scan.tissue)
    documents = {"overview.jpg": thumbnail, "report.html": page}
    if scan.labels is not None:
        named_regions = read_named_regions(sample, scan.labels.shape)
        table = region_table(sample.sample, maps, scan.labels, setup.grouped_classes, named_regions)
        documents["labelled_regions.csv"] = table

    folder = f"{out}/samples/{sample.sample}"
    written = _write_maps(folder, maps, setup, card)
    for name, content in documents.items():
        files.write_bytes(f"{folder}/{name}", content)
        written.append(name)
    if maps.calls and card:
        files.write_json(f"{folder}/regions.geojson", summaries.regions_geojson(maps.calls, card), indent=None)
        margins = summaries.margins_document(summary | {"warnings": warnings}, maps.calls)
        files.write_json(f"{folder}/margins.json", margins)
        written += ["regions.geojson", "margins.json"]

    sizes = {f"samples/{sample.sample}/{name}": files.size(f"{folder}/{name}") for name in written}
    return Outcome(status="done", warnings=warnings, files=sizes, summary=summary | agreement | validation)


def _write_maps(folder: str, maps: SampleMaps, setup: Setup, card: ModelCard | None) -> list[str]:
    """Write an OME-TIFF for each map, and return the files' names."""
    note_on_measurements = summaries.simulation_note(setup, card=None)
    note_on_calls = ". ".join(summaries.caveats(setup, card, maps.calls))
    for named in maps:
        quantity = named.quantity
        path = f"{folder}/{quantity.file_name}"
        note = note_on_calls if quantity.from_classifier else note_on_measurements
        if "rgb" in quantity.axes:
            write_ome_photo(path, named.values, pixel_size_mm=named.pixel_size_mm, note=note)
        else:
            channels = _channel_names(named, card)
            write_ome_tiff(
                path,
                named.values,
                channels=channels,
                pixel_size_mm=named.pixel_size_mm,
                note=note,
                unit=quantity.unit,
                frequencies_per_mm=named.coordinates.get("frequency", ()),
            )
    return [named.quantity.file_name for named in maps]


def _channel_names(named: NamedMap, card: ModelCard | None) -> list[str]:
    """What QuPath and Fiji call each of a map's channels."""
    if "wavelength" in named.coordinates:
        return [f"{wavelength:g} nm" for wavelength in named.coordinates["wavelength"]]
    if "class" in named.coordinates and card:
        return summaries.class_labels(card)
    return [f"{named.quantity.title} {named.quantity.unit}".strip()]
