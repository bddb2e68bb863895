"""Mapping one sample, from its scan to everything in samples/NAME/."""

import operator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper, SampleMaps
from sfdi_dist.mapping.named_maps import NamedMap, quantity_of_file
from sfdi_dist.mapping.validation import compare_with_expected
from sfdi_dist.mapping.verdict import Calls
from sfdi_dist.models.card import ModelCard
from sfdi_dist.report import summary as summaries
from sfdi_dist.report.region_table import region_table
from sfdi_dist.report.sample import sample_page, sample_thumbnail
from sfdi_dist.storage import files
from sfdi_dist.storage.images import write_ome_photo, write_ome_tiff
from sfdi_dist.storage.record import Outcome
from sfdi_dist.study.labels import read_named_regions
from sfdi_dist.study.schema import Sample, Setup
from sfdi_dist.threads import each_in_parallel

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

    labels = scan.labels
    tissue = scan.tissue
    del scan  # so that the pictures can have its cube's memory
    folder = f"{out}/samples/{sample.sample}"

    def write_pages() -> list[str]:
        thumbnail = sample_thumbnail(maps, setup, card)
        page = sample_page(maps, setup, mapper, summary | agreement, warnings, thumbnail, tissue=tissue)
        files.write_bytes(f"{folder}/overview.jpg", thumbnail)
        files.write_bytes(f"{folder}/report.html", page)
        return ["overview.jpg", "report.html"]

    # The longest tasks come first, so that the cores finish together.
    tasks = [write_pages]
    if labels is not None:
        tasks.append(partial(_write_region_table, folder, sample, maps, labels, setup))
    for named in sorted(maps, key=lambda named: -named.values.nbytes):
        tasks.append(partial(_write_map, folder, named, setup, card, maps.calls))
    for_each = files.side_by_side if files.is_remote(folder) else each_in_parallel
    written = list(chain.from_iterable(for_each(operator.call, tasks)))

    if maps.calls and card:  # last, so that a verdict never stands without its maps
        files.write_json(f"{folder}/regions.geojson", summaries.regions_geojson(maps.calls, card), indent=None)
        margins = summaries.margins_document(summary | {"warnings": warnings}, maps.calls)
        files.write_json(f"{folder}/margins.json", margins)
        written += ["regions.geojson", "margins.json"]

    paths = [f"samples/{sample.sample}/{name}" for name in written]
    sizes = dict(zip(paths, for_each(files.size, [f"{out}/{path}" for path in paths]), strict=True))
    return Outcome(status="done", warnings=warnings, files=sizes, summary=summary | agreement | validation)


def _write_region_table(folder: str, sample: Sample, maps: SampleMaps, labels: np.ndarray, setup: Setup) -> list[str]:
    """Write labelled_regions.csv, and return its name."""
    named_regions = read_named_regions(sample, labels.shape)
    table = region_table(sample.sample, maps, labels, setup.grouped_classes, named_regions)
    files.write_bytes(f"{folder}/labelled_regions.csv", table)
    return ["labelled_regions.csv"]


def _write_map(folder: str, named: NamedMap, setup: Setup, card: ModelCard | None, calls: Calls | None) -> list[str]:
    """Write one map's OME-TIFF, and return its name."""
    quantity = named.quantity
    path = f"{folder}/{quantity.file_name}"
    if quantity.from_classifier:
        note = ". ".join(summaries.caveats(setup, card, calls))
    else:
        note = summaries.simulation_note(setup, card=None)
    if "rgb" in quantity.axes:
        write_ome_photo(path, named.values, pixel_size_mm=named.pixel_size_mm, note=note)
    else:
        write_ome_tiff(
            path,
            named.values,
            channels=_channel_names(named, card),
            pixel_size_mm=named.pixel_size_mm,
            note=note,
            unit=quantity.unit,
            frequencies_per_mm=named.coordinates.get("frequency", ()),
            rounding=quantity.rounding,
        )
    return [quantity.file_name]


def _channel_names(named: NamedMap, card: ModelCard | None) -> list[str]:
    """What QuPath and Fiji call each of a map's channels."""
    if "wavelength" in named.coordinates:
        return [f"{wavelength:g} nm" for wavelength in named.coordinates["wavelength"]]
    if "class" in named.coordinates and card:
        return summaries.class_labels(card)
    return [f"{named.quantity.title} {named.quantity.unit}".strip()]
