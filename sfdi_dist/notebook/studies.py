"""A study's scans, and their maps, in memory."""

import warnings
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import xarray as xr

from sfdi_dist.acquisition.scan import Scan, read_scan
from sfdi_dist.errors import SfdiError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.named_maps import NamedMap, Quantity, quantity_named
from sfdi_dist.notebook.datasets import dataset_of, name_classes
from sfdi_dist.report.summary import simulation_note
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage import files
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.names import matching_names
from sfdi_dist.study.schema import Sample, Study

_LABELS = Quantity("labels", "Labels", binned=False, is_property=False)
_TISSUE = Quantity("tissue", "Tissue", binned=False, is_property=False)
_NAMES_TO_SHOW = 5


class OpenStudy:
    """A study whose scans are read when they are asked for. Get one from `open_study`.

    Attributes
    ----------
    samples
        The samples' names, in the study's order.
    description
        All that the study file says, as in `description.wavelengths_nm`.
    """

    def __init__(self, path: str, description: Study, light_model: str) -> None:
        self.path = path
        self.description = description
        self._by_name = {sample.sample: sample for sample in description.samples}
        self.samples = list(self._by_name)
        self._mapper = Mapper(resolve_settings({"light_model": light_model}))

    def __repr__(self) -> str:
        return f"<Study {self.path}, with the samples {self._some_names()}>"

    def scan(self, name: str) -> xr.Dataset:
        """Read, check and calibrate one sample.

        Returns
        -------
        xarray.Dataset
            `reflectance` (wavelength, frequency, y, x), which is NaN where it was not measured; its flags `quality`
            (wavelength, y, x); `labels` (y, x), with 0 for unlabelled and k for the k-th of the grouped classes; and
            the mask `tissue` (y, x), if the study gives one. The coordinates are as in `open_maps`.
        """
        study = self.description
        sample = self._sample(name)
        scan = self._read(sample)
        labels = scan.labels
        if labels is None:
            labels = np.zeros(scan.cube.shape[-2:], np.uint8)

        arrays = {quantity_named("reflectance"): scan.cube, quantity_named("quality"): scan.quality, _LABELS: labels}
        if scan.tissue is not None:
            arrays[_TISSUE] = scan.tissue
        known = {"wavelength": study.wavelengths_nm, "frequency": study.frequencies_per_mm}
        maps = []
        for quantity, values in arrays.items():
            coordinates = {axis: known[axis] for axis in quantity.axes if axis in known}
            maps.append(NamedMap(quantity, values, coordinates, 1, study.pixel_size_mm))

        dataset = self._described(dataset_of(maps), sample)
        name_classes(dataset["labels"], study.grouped_classes, study.grouped_malignant, zero_is="unlabelled")
        return dataset

    def properties(self, name: str) -> xr.Dataset:
        """One sample's property maps: what `open_maps` gives after `sfdi properties`, without writing any file."""
        sample = self._sample(name)
        maps = self._mapper(self._read(sample), self.description)
        for warning in maps.warnings:
            warnings.warn(warning, stacklevel=2)
        return self._described(dataset_of(maps), sample)

    def _sample(self, name: str) -> Sample:
        if not isinstance(name, str):
            raise SfdiError(f"A sample is named by text, not by {name!r}. The study has {self._some_names()}.")
        matches = matching_names(name, self._by_name)
        if matches:
            return self._by_name[matches[0]]
        close = get_close_matches(name, self.samples, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {self._some_names()}."
        raise SfdiError(f"{self.path} has no sample {name!r}. {hint}")

    def _some_names(self) -> str:
        text = ", ".join(repr(name) for name in self.samples[:_NAMES_TO_SHOW])
        if len(self.samples) > _NAMES_TO_SHOW:
            text += f" and {len(self.samples) - _NAMES_TO_SHOW} more"
        return text

    def _read(self, sample: Sample) -> Scan:
        scan = read_scan(self.description, sample, self._mapper.light_model)
        for warning in scan.warnings:
            warnings.warn(warning, stacklevel=3)
        return scan

    def _described(self, dataset: xr.Dataset, sample: Sample) -> xr.Dataset:
        dataset.attrs["sample"] = sample.sample
        if sample.patient:
            dataset.attrs["patient"] = sample.patient
        if note := simulation_note(self.description, card=None):
            for variable in dataset.data_vars.values():
                variable.attrs["note"] = note
        return dataset


def open_study(path: str | Path, *, light_model: str = "transport") -> OpenStudy:
    """Read and check a study file. No scan is read yet.

    Parameters
    ----------
    path
        The study file, local or in S3.
    light_model
        "transport" or "analytic". For `model.predict`, give the one that the model was trained on.
    """
    path = files.absolute(path)
    return OpenStudy(path, load_study(path, light_model=light_model), light_model)
