"""The whole scans that ingest keeps beside the patches, for the segmenter and for the limits of the verdict."""

import hashlib
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from sfdi_dist.acquisition.height import Surface
from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import WHOLE_SCAN_FORMAT
from sfdi_dist.storage.record import RunRecord

FOLDER = "whole-scans"
_BROAD_PIXELS = 7  # the side of a square that fits in a broad label
_BROAD_SHARE = 0.2  # of the labelled pixels, that must be the centre of such a square


def whole_scan_path(out: str, sample: str) -> str:
    """Where an output folder keeps a sample's whole scan."""
    return f"{out}/{FOLDER}/{sample}.npz"


def write_whole_scan(path: str, scan: Scan, specimen: np.ndarray) -> str:
    """Store a scan with its `specimen`, bool (y, x), and return a digest of what is stored."""
    with np.errstate(over="ignore"):  # what overflows is no reflectance
        cube = scan.cube.astype(np.float16)  # to 0.05%, which is far under a camera's noise
    arrays = {
        "format_version": np.array(WHOLE_SCAN_FORMAT),
        "cube": cube,
        "quality": scan.quality,
        "lowest_frequency": np.array(scan.lowest_frequency),
        "labels": np.zeros(specimen.shape, np.uint8) if scan.labels is None else scan.labels,
        "specimen": specimen,
    }
    if scan.surface.height_mm is not None:
        arrays["height_mm"] = scan.surface.height_mm
    files.write_arrays(path, arrays)
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return files.fingerprint(digest.hexdigest(), cube.shape)


class WholeScan(NamedTuple):
    """A stored scan, listed without being read."""

    path: str
    sample: str
    patient: str  # the specimen's name, where none of its faces names a patient
    fingerprint: str  # of what is stored
    view: Literal["surface", "slice"]
    pathology: Literal["positive", "negative"] | None
    digests: tuple[str, ...]  # of the scan's content
    has_broad_labels: bool = True  # see `has_broad_labels`
    new_labels: tuple[int, ...] = ()  # for each class's position the one to use in its place, where they are permuted

    def read(self) -> Scan:
        """The scan, whose `labels` and `tissue` are never None."""
        if not files.exists(self.path):
            raise SfdiError(f"{self.path} is missing. Run `sfdi ingest` again.")
        arrays = files.read_arrays(self.path)
        if arrays["format_version"] > WHOLE_SCAN_FORMAT:
            raise SfdiError(f"{self.path} is from a newer release. Upgrade sfdi-dist to open it.")
        labels = arrays["labels"]
        if self.new_labels:
            new_numbers = [position + 1 for position in self.new_labels]
            labels = np.array([0, *new_numbers], np.uint8)[labels]  # 0 stays unlabelled
        return Scan(
            cube=arrays["cube"].astype(np.float32),
            quality=arrays["quality"],
            lowest_frequency=int(arrays["lowest_frequency"]),
            labels=labels,
            tissue=arrays["specimen"],
            surface=Surface(height_mm=arrays.get("height_mm")),
        )


def usable_labels(scan: Scan) -> np.ndarray:
    """A stored scan's labels, uint8 (y, x), with 0 for glare and for what was not measured."""
    assert scan.labels is not None
    return np.where(scan.unusable(), 0, scan.labels)


def has_broad_labels(scan: Scan) -> bool:
    """Whether a scan's labels are areas, and not just the points or thin lines that serve only to cut patches."""
    if scan.labels is None:
        return False
    is_labelled = usable_labels(scan) > 0
    is_inside = ndimage.minimum_filter(is_labelled, _BROAD_PIXELS)
    return bool(is_inside.sum() > _BROAD_SHARE * is_labelled.sum())


def whole_scans(record: RunRecord, out: str) -> list[WholeScan]:
    """The whole scans in the output folder `out`. A run that format 1's release ingested has none."""
    summaries = {name: outcome.summary for name, outcome in sorted(record.outcomes("ingest").items())}
    # A face that names no patient takes that of its specimen's other faces, or it would pass for a new patient's.
    patient_of_specimen = {own.get("specimen"): own["patient"] for own in summaries.values() if own.get("patient")}
    scans = []
    for name, summary in summaries.items():
        if "whole_scan" in summary:
            scan = WholeScan(
                path=whole_scan_path(out, name),
                sample=name,
                patient=summary["patient"] or patient_of_specimen.get(summary["specimen"], summary["specimen"]),
                fingerprint=summary["whole_scan"],
                view=summary["view"],
                pathology=summary["pathology"],
                digests=tuple(summary["digests"]),
                has_broad_labels=summary["broad_labels"],
            )
            scans.append(scan)
    return scans
