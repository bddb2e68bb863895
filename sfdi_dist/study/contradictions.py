"""What can be wrong between the fields of a study that are each valid. Each fault is one sentence with a remedy."""

from collections.abc import Iterable, Iterator

from sfdi_dist.errors import UsageError
from sfdi_dist.study.channels import as_stored
from sfdi_dist.study.names import as_seen, name_key
from sfdi_dist.study.schema import AXES, Reference, Sample, Study


def contradictions(study: Study) -> Iterator[str]:
    """Everything that keeps a study from being used at all."""
    yield from _of_instrument(study)
    yield from _of_classes(study)
    yield from _of_aliases(study)
    yield from _repeated_samples(study)
    yield from _spelt_two_ways("patient", (sample.patient for sample in study.samples if sample.patient))
    yield from _of_specimens(study)
    for name, reference in study.references.items():
        for fault in _of_reference(reference, study):
            yield f"reference {name!r}: {fault}"
    for sample in study.samples:
        for fault in _of_sample(sample, study):
            yield f"sample {sample.sample!r}: {fault}"


def miscounted_values(study: Study) -> Iterator[str]:
    """Lists that do not have a value for each wavelength or channel, in a study that still has all that it scanned."""
    wavelengths = len(study.wavelengths_nm)
    channels = wavelengths * len(study.frequencies_per_mm)
    scans: list[tuple[str, Sample | Reference]] = []
    for name, reference in study.references.items():
        scans.append((f"reference {name!r}", reference))
        if reference.reflectance and len(reference.reflectance) != channels:
            yield f"reference {name!r}: `reflectance` needs {channels} values, a row for each wavelength."
    scans += [(f"sample {sample.sample!r}", sample) for sample in study.samples]
    for title, scan in scans:
        if scan.exposure_ms and len(scan.exposure_ms) not in (1, wavelengths, channels):
            yield (
                f"{title}: {len(scan.exposure_ms)} values of `exposure_ms`. Give one, or one per wavelength, or per "
                "channel."
            )


def missing_for_training(study: Study) -> Iterator[str]:
    """What a sound study still lacks for training."""
    if len(study.grouped_classes) < 2:
        yield "training needs two or more `classes`. List them."
    elif not 0 < len(study.grouped_malignant) < len(study.grouped_classes):
        yield "training needs `malignant` to name some, but not all, of the classes."
    if study.pixel_size_mm is None:
        yield "training needs `pixel_size_mm`. Add it."
    labelled = [sample for sample in study.samples if sample.labels or sample.masks]
    if not labelled:
        yield "training needs samples with `labels` or `masks`. Add them."
    for sample in labelled:
        if not sample.patient:
            yield f"sample {sample.sample!r}: training needs its `patient`. Add it."


def _of_instrument(study: Study) -> Iterator[str]:
    try:
        study.inversion()
    except UsageError as error:
        yield str(error)
    has_raw_frames = any(sample.images for sample in study.samples)
    yield from _of_axes(study.axes, study, raw=has_raw_frames)


def _of_axes(axes: tuple[str, ...], study: Study, *, raw: bool) -> Iterator[str]:
    """A fault if `axes` leaves out an axis that is longer than one. `raw` frames have phases, and cubes have none."""
    counts = as_stored(study, raw=raw).counts
    if not raw:
        counts["phase"] = 1
    needed = [axis for axis in AXES if counts.get(axis) != 1]
    missing = [axis for axis in needed if axis not in axes]
    if missing:
        yield f"axes: {', '.join(missing)} is missing. Name every axis of the stack, in its order."


def _of_classes(study: Study) -> Iterator[str]:
    # Classes may differ in case alone, as Ca and CA do, since a reader can tell them apart.
    spellings: dict[str, str] = {}
    for name in (*study.classes, *study.groups):
        earlier = spellings.setdefault(as_seen(name), name)
        if earlier != name:
            yield f"classes: {name!a} and {earlier!a} differ only in spaces or in Unicode form. Keep one."
    members = [name for group in study.groups.values() for name in group]
    for name in members:
        if name not in study.classes:
            yield f"groups: unknown class {name!r}. Add it to `classes`."
    if len(set(members)) < len(members):
        yield "groups: a class is in two groups. Keep it in one."
    for name in study.malignant:
        if name not in study.classes and name not in study.groups:
            yield f"malignant: unknown class {name!r}. Use one of {', '.join(study.classes) or '`classes`'}."
    for group, names in study.groups.items():
        is_malignant = [name in study.malignant for name in names]
        if group not in study.malignant and any(is_malignant) and not all(is_malignant):
            yield f"groups: {group!r} mixes malignant and other classes. Split it."


def _of_aliases(study: Study) -> Iterator[str]:
    known = (*study.classes, *study.groups)
    known_by_look = {as_seen(name): name for name in known}
    for alias, target in study.aliases.items():
        lookalike = known_by_look.get(as_seen(alias))  # the class or group whose name reads as the alias does
        if target not in known:
            yield f"aliases: unknown class {target!r}. Write `other name: class`, with one of `classes`."
        elif lookalike is not None and lookalike != target:
            yield f"aliases: {alias!r} is itself a class. To join two classes, put them in one of `groups`."


def _repeated_samples(study: Study) -> Iterator[str]:
    """A fault for each repeated name. Case and Unicode form do not count, as in folders on macOS and Windows."""
    seen: dict[str, str] = {}
    for sample in study.samples:
        key = name_key(sample.sample)
        if key in seen:
            yield f"sample {sample.sample!r} is a duplicate of {seen[key]!r}. Rename one."
        else:
            seen[key] = sample.sample


def _spelt_two_ways(what: str, names: Iterable[str]) -> Iterator[str]:
    """A fault for names such as `p1` and `P1`. A guess could put one patient on both sides of a split, or join two."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        earlier = spellings.setdefault(name_key(name), name)
        if earlier != name:
            yield f"{what} {name!r} is a duplicate of {earlier!r}. Rename one, or spell them alike."


def _of_specimens(study: Study) -> Iterator[str]:
    if not any(sample.specimen for sample in study.samples):
        return
    yield from _spelt_two_ways("specimen", (sample.specimen_name for sample in study.samples))
    first_with_patient: dict[str, Sample] = {}
    for sample in study.samples:
        if sample.patient is None:
            continue
        first = first_with_patient.setdefault(sample.specimen_name, sample)
        if first.patient != sample.patient:
            yield (
                f"specimen {sample.specimen_name!r} is listed under two patients: {first.patient!r} in sample "
                f"{first.sample!r}, and {sample.patient!r} in {sample.sample!r}. Correct the patient, or give each "
                "lump a name of its own."
            )


def _of_any_scan(scan: Sample | Reference, study: Study) -> Iterator[str]:
    if scan.axes is not None:
        yield from _of_axes(scan.axes, study, raw=scan.images is not None)


def _of_reference(reference: Reference, study: Study) -> Iterator[str]:
    yield from _of_any_scan(reference, study)
    heights = [0.0, *(raised.height_mm for raised in reference.raised)]
    if len(set(heights)) < len(heights):
        yield "two of its scans have the same `height_mm`. Its own scan is at 0; give each of `raised` another height."
    if any(bool(raised.profile) != bool(reference.profile) for raised in reference.raised):
        yield "give `profile` frames for the reference and each of its `raised` scans, or for none."
    if reference.raised and not study.pixel_size_mm:
        yield "`raised` scans need the study's `pixel_size_mm`. Add it."


def _of_sample(sample: Sample, study: Study) -> Iterator[str]:
    yield from _of_any_scan(sample, study)
    # Outlines may be named regions that have no class.
    if (sample.labels or sample.masks) and not sample.outline_file and not study.classes:
        yield "it has labels, but the study has no `classes`. List them."
    if sample.height and not study.pixel_size_mm:
        yield "a height map needs the study's `pixel_size_mm`. Add it."
    if sample.images:
        yield from _of_calibration(sample, study)


def _of_calibration(sample: Sample, study: Study) -> Iterator[str]:
    """What keeps a sample's raw frames from being calibrated against its reference."""
    takes_the_only_one = sample.reference is None and len(study.references) == 1
    if not takes_the_only_one and sample.reference not in study.references:
        choices = ", ".join(study.references) or "none yet, so add `references`"
        yield f"`reference` is {sample.reference or 'not given'}. Name one of the study's: {choices}."
        return
    reference = study.reference_of(sample)
    if bool(sample.exposure_ms) != bool(reference.exposure_ms):
        yield "give `exposure_ms` for both the sample and its reference, or for neither."
    if sample.profile and not reference.profile:
        yield "it has `profile` frames, but its reference has none to compare them with. Add the reference's."
    if bool(sample.dark or study.dark) != bool(reference.dark or study.dark):
        yield "give `dark` frames for both the sample and its reference, or for neither."
