"""A study's `use`: the channels to keep, of those that were scanned.

Once a study is loaded, its wavelengths and frequencies are the kept ones, so that only the readers of files need to
know of the others.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from sfdi_dist.study.schema import Channels, Reference, Sample, Setup, Study

_Scan = TypeVar("_Scan", Sample, Reference)


def choice_faults(study: Study) -> Iterator[str]:
    """What is wrong with `use`, in a study that still lists all the channels that were scanned."""
    if study.scanned is not None:
        yield "scanned: unknown key. List the scanned channels at the top of the study, and those to keep in `use`."
    if study.use is None:
        return
    for key in Channels.model_fields:
        scanned = getattr(study, key)
        for value in getattr(study.use, key) or ():
            if value not in scanned:
                choices = ", ".join(f"{choice:g}" for choice in scanned)
                yield f"use.{key}: {value:g} was not scanned. Choose from {choices}."


def narrowed(study: Study) -> Study:
    """The study with only the channels that it uses, in their scanned order, and all of them noted in `scanned`."""
    if study.use is None:
        return study
    fields: dict[str, Any] = {}
    for key in Channels.model_fields:
        wanted = getattr(study.use, key) or getattr(study, key)
        fields[key] = tuple(value for value in getattr(study, key) if value in wanted)
    fields["scanned"] = Channels(wavelengths_nm=study.wavelengths_nm, frequencies_per_mm=study.frequencies_per_mm)
    kept = study.model_copy(update=fields)

    references = {}
    for name, reference in study.references.items():
        reflectance = _kept_values(reference.reflectance, kept)
        references[name] = with_kept_exposures(reference, kept).model_copy(update={"reflectance": reflectance})
    samples = [with_kept_exposures(sample, kept) for sample in study.samples]
    return kept.model_copy(update={"references": references, "samples": samples})


def as_stored(setup: Setup, *, raw: bool) -> Setup:
    """The setup with the channels that its files hold: all that were scanned, but raw snapshots have no fx = 0."""
    scanned = setup.scanned or setup
    assert scanned.frequencies_per_mm
    frequencies = scanned.frequencies_per_mm
    if raw and setup.is_snapshot:
        frequencies = tuple(fx for fx in frequencies if fx > 0)
    fields = {"wavelengths_nm": scanned.wavelengths_nm, "frequencies_per_mm": frequencies, "scanned": None}
    return setup.model_copy(update=fields)


def kept_channels(stack: np.ndarray, stored: Setup, setup: Setup) -> np.ndarray:
    """Of a stack (wavelength, frequency, ...) with the channels of `stored`, those that `setup` uses."""
    wavelengths = np.isin(stored.wavelengths_nm, setup.wavelengths_nm)
    frequencies = np.isin(stored.frequencies_per_mm, setup.frequencies_per_mm)
    if wavelengths.all() and frequencies.all():
        return stack
    return stack[np.ix_(wavelengths, frequencies)]


def with_kept_exposures(scan: _Scan, kept: Setup) -> _Scan:
    """A sample or a reference as it was written, with exposures for only the channels that `kept` uses."""
    return scan.model_copy(update={"exposure_ms": _kept_values(scan.exposure_ms, kept)})


def _kept_values(values: tuple[float, ...] | None, kept: Setup) -> tuple[float, ...] | None:
    """From a value for each scanned wavelength or channel, one for each kept channel."""
    if values is None or len(values) == 1:
        return values
    scanned = as_stored(kept, raw=False)
    shape = (len(scanned.wavelengths_nm), len(scanned.frequencies_per_mm))
    by_wavelength = np.reshape(values, (shape[0], -1))  # (wavelength, 1) or (wavelength, frequency)
    by_channel = np.broadcast_to(by_wavelength, shape)
    return tuple(kept_channels(by_channel, scanned, kept).ravel().tolist())
