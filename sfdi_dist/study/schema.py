"""The study file, as pydantic models. What is wrong between their fields is found in contradictions.py."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from pydantic.json_schema import SkipJsonSchema

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import CONVENTIONAL_GAMMA, SUBDIFFUSE_FROM, Strict, gamma_to_assume
from sfdi_dist.study.names import as_seen, folder_name, name_key

MOST_SAMPLES = 1_000_000
Axis = Literal["repeat", "wavelength", "frequency", "phase", "y", "x"]
AXES: tuple[Axis, ...] = ("wavelength", "frequency", "phase", "y", "x")
MaskConvention = Literal["nonzero", "white"]

# The fields that hold paths.
SAMPLE_PATHS = ("images", "reflectance", "labels", "masks", "tissue", "dark", "height", "profile", "expected")
REFERENCE_PATHS = ("images", "properties", "dark", "profile")
RAISED_PATHS = ("images", "profile")
SETUP_PATHS = ("dark", "extinction")
# The fields of a sample that only describe it: no map and no patch depends on them.
SAMPLE_DESCRIPTIONS = ("specimen", "face", "pathology", "other_columns")


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed twice. List it once")
    return values


def _not_two(phases: int) -> int:
    if phases == 2:
        raise ValueError("two phases cannot be demodulated. Give three or more, or 1 for single snapshots")
    return phases


def _as_list(value: Any) -> Any:
    """A single value may be written without brackets."""
    return value if isinstance(value, list | tuple) else [value]


def _flattened(value: Any) -> list[Any]:
    """A value, a list, or a list of rows, as one list."""
    return np.ravel(np.array(value, object)).tolist()


def _in_any_case(value: Any) -> Any:
    return name_key(value) if isinstance(value, str) else value


def _one_spelling(name: str) -> str:
    if not as_seen(name):
        raise ValueError("the name is blank. Fill it in, or remove it")
    return as_seen(name)


Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, AfterValidator(_one_spelling)]
ClassNames = Annotated[tuple[Text, ...], BeforeValidator(_as_list), AfterValidator(_distinct)]
Axes = Annotated[tuple[Axis, ...], AfterValidator(_distinct)]
Exposure = Annotated[tuple[PositiveFloat, ...], BeforeValidator(_flattened)]
Gamma = Annotated[float, Field(ge=1, le=3)]
Reflectance = Annotated[float, Field(gt=0, le=1)]
Wavelength = Annotated[float, Field(ge=200, le=3000)]
Frequency = Annotated[float, Field(ge=0, le=20)]
Wavelengths = Annotated[
    tuple[Wavelength, ...], BeforeValidator(_as_list), AfterValidator(_distinct), Field(min_length=1, max_length=256)
]
Frequencies = Annotated[tuple[Frequency, ...], AfterValidator(_distinct), Field(min_length=2, max_length=64)]
Verdict = Annotated[Literal["positive", "negative"], BeforeValidator(_in_any_case)]


def _given_paths(owner: Strict, keys: tuple[str, ...]) -> list[str]:
    paths = [getattr(owner, key) for key in keys]
    return [path for path in paths if path]


class Binary(Strict):
    """The layout of files that have no header."""

    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
    """The whole file's, or just one frame's (y, x)."""
    dtype: Literal["uint8", "uint16", "uint32", "int16", "int32", "float32", "float64"]
    byte_order: Literal["little", "big"] = "little"


class Channels(Strict):
    """Some of a study's wavelengths and frequencies. A list that is left out stands for all of them."""

    wavelengths_nm: Wavelengths | None = None
    frequencies_per_mm: Frequencies | None = None


class Raised(Strict):
    """A scan of a reference's phantom at another height, with the reference's exposure, dark frames and axes."""

    height_mm: Annotated[float, Field(ge=-500, le=500)]
    """How far its surface is above that of the reference's own scan, which is at 0."""
    images: Text
    """Raw frames, given as a sample's are."""
    profile: Text | None = None
    """Phase-stepped frames of stripes that shift with height."""


class Reference(Strict):
    """A scan of a phantom whose reflectance is known, which calibrates the samples."""

    images: Text
    """Raw frames, given as a sample's are."""
    properties: Text | None = None
    """A table with the columns wavelength, mua, musp, and optionally n and gamma."""
    reflectance: Annotated[tuple[Reflectance, ...], BeforeValidator(_flattened)] | None = None
    """In place of `properties`: one value for each wavelength and frequency."""
    gamma: Gamma | None = None
    """The phantom's γ, in place of its table's."""
    exposure_ms: Exposure | None = None
    """One value, or one for each wavelength or channel."""
    dark: Text | None = None
    """Its own dark frames."""
    axes: Axes | None = None
    """The order of this scan's axes, where it differs from the study's."""
    raised: Annotated[tuple[Raised, ...], Field(max_length=32)] = ()
    """The same phantom at other heights, from which each sample's height is measured and corrected for."""
    profile: Text | None = None
    """Phase-stepped frames of stripes that shift with height. Without them the scan's own stripes are used."""

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if (self.properties is None) == (self.reflectance is None):
            raise ValueError("give either `properties` or `reflectance`")
        return self

    def sources(self) -> list[str]:
        """The paths that it and its raised scans name."""
        paths = _given_paths(self, REFERENCE_PATHS)
        for raised in self.raised:
            paths += _given_paths(raised, RAISED_PATHS)
        return paths


class Sample(Strict):
    """One scan of tissue, and what is known about it."""

    sample: Annotated[Text, AfterValidator(folder_name)]
    """Its name, which also names the folder of its results."""
    patient: Name | None = None
    """Needed for training. One patient's samples never fall on both sides of a split."""
    specimen: Name | None = None
    """The lump that this scan belongs to. By default a scan is its own specimen."""
    face: Name | None = None
    """Which face or slice of the specimen this is."""
    pathology: Verdict | None = None
    """The pathologist's verdict on this scan's margin."""
    images: Text | None = None
    """Raw frames: a stack, a folder, a glob, or a pattern with {wavelength}, {frequency} and {phase}."""
    reflectance: Text | None = None
    """In place of `images`: a calibrated cube."""
    reference: Text | None = None
    """Which reference calibrates it; optional where there is only one."""
    exposure_ms: Exposure | None = None
    """One value, or one for each wavelength or channel."""
    labels: Text | None = None
    """An integer image (0 unlabelled, k the k-th class), or QuPath's GeoJSON."""
    masks: Text | None = None
    """In place of `labels`: a folder of binary images named after their classes, or a stack of them."""
    tissue: Text | None = None
    """A binary image of the specimen."""
    dark: Text | None = None
    """Its own dark frames."""
    height: Text | None = None
    """The surface's height in mm, to correct for its shape."""
    profile: Text | None = None
    """Phase-stepped frames of stripes that shift with height, like its reference's `profile`."""
    expected: Text | None = None
    """A table of its known properties, as for a phantom. They are compared with the maps within `tissue`."""
    axes: Axes | None = None
    """The order of this scan's axes, where it differs from the study's."""
    other_columns: dict[str, str] = Field(default_factory=dict)
    """The user's own columns of the sample table, by header. They are carried into the tables that we write."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.images is None) == (self.reflectance is None):
            raise ValueError("give either `images` or `reflectance`")
        if self.labels and self.masks:
            raise ValueError("give `labels` or `masks`, not both")
        return self

    @property
    def specimen_name(self) -> str:
        """Its specimen, or its own name if it gives none."""
        return self.specimen or as_seen(self.sample)

    @property
    def outline_file(self) -> str | None:
        """The GeoJSON file that its labels are drawn in, if there is one."""
        source = self.labels or self.masks
        if source and source.lower().endswith((".geojson", ".json")):
            return source
        return None

    def sources(self) -> list[str]:
        """The paths that it names."""
        return _given_paths(self, SAMPLE_PATHS)


class Setup(Strict):
    """All of a study but its samples, and so all that a worker needs beside one of them."""

    wavelengths_nm: Wavelengths
    """The wavelengths, in the order of the frames."""
    frequencies_per_mm: Frequencies
    """The spatial frequencies, in the order of the frames."""
    phases: Annotated[int, Field(ge=1, le=64), AfterValidator(_not_two)] = 3
    """The number of evenly spaced phases at each frequency, or 1 for single snapshots."""
    use: Channels | None = None
    """The channels to keep, of those that were scanned."""
    scanned: SkipJsonSchema[Channels | None] = None
    """Set by the loader if there is `use`: all that the files hold. The two lists above are then those kept."""
    pixel_size_mm: Annotated[float, Field(ge=1e-3, le=5)] | None = None
    """A pixel's width on the tissue. Training, margin maps and height maps need it."""
    refractive_index: Annotated[float, Field(ge=1, le=2)] = 1.4
    """The tissue's refractive index."""
    gamma: Gamma | None = None
    """Fixes the tissue's γ."""
    view: Literal["surface", "slice"] = "surface"
    """Whether scans show the surface of a lump, or a slice through it."""
    polarisers: Literal["none", "crossed"] = "none"
    """With crossed polarisers, properties come from the frequencies under 0.5 mm⁻¹ only."""
    axes: Axes = AXES
    """The order of a stack's axes. It may also name `repeat`, which is averaged."""
    binary: Binary | None = None
    """The layout of files that have no header."""
    saturation: PositiveFloat | None = None
    """The count at which the camera saturates."""
    dark: Text | None = None
    """Dark frames, for every scan that names none of its own."""
    extinction: Text | None = None
    """A table of absorbers to fit, one to a column with its unit in the header, in place of haemoglobin."""
    references: dict[Text, Reference] = Field(default_factory=dict)
    """The scans of phantoms, by name."""
    classes: Annotated[ClassNames, Field(max_length=254)] = ()
    """The kinds of tissue that labels name."""
    aliases: dict[Text, Text] = Field(default_factory=dict)
    """Other names for classes in outlines and masks, as {Tumor: carcinoma}."""
    groups: dict[Text, ClassNames] = Field(default_factory=dict)
    """Broader classes, each in place of the `classes` that it lists."""
    malignant: ClassNames = ()
    """The classes or groups that count as tumour."""
    masks_marked_by: MaskConvention | None = None
    """What marks the object in a mask whose file shows 0 as white."""
    simulated: bool = False
    """Marks every result, and every model trained on this study, as simulated."""

    @property
    def counts(self) -> dict[str, int]:
        """The lengths of a raw stack's axes before y and x, in our order."""
        return {"wavelength": len(self.wavelengths_nm), "frequency": len(self.frequencies_per_mm), "phase": self.phases}

    @property
    def is_snapshot(self) -> bool:
        """Whether each channel above fx = 0 has one frame, and fx = 0 has none."""
        return self.phases == 1

    @property
    def lowest_frequency(self) -> int:
        """The position of the lowest frequency in `frequencies_per_mm`."""
        return int(np.argmin(self.frequencies_per_mm))

    def group_of(self, name: str) -> str:
        """The group that a class belongs to, or its own name if it is in none."""
        for group, members in self.groups.items():
            if name in members:
                return group
        return name

    def _grouped(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The groups of these classes, in order and once each."""
        return tuple(dict.fromkeys(self.group_of(name) for name in names))

    @property
    def grouped_classes(self) -> tuple[str, ...]:
        """The classes that are trained and mapped."""
        return self._grouped(self.classes)

    @property
    def grouped_malignant(self) -> tuple[str, ...]:
        """Those of `grouped_classes` that count as tumour."""
        return self._grouped(self.malignant)

    def inversion(self) -> tuple[list[int], float | None]:
        """The frequencies (by position) from which properties are estimated, and the γ that is assumed, if any."""
        fx = self.frequencies_per_mm
        if self.polarisers == "none":
            return list(range(len(fx))), gamma_to_assume(fx, self.gamma)
        # Crossed polarisers reject the light that the higher frequencies consist of.
        diffuse = [index for index, frequency in enumerate(fx) if frequency < SUBDIFFUSE_FROM]
        if len(diffuse) < 2:
            raise UsageError(f"With crossed polarisers two frequencies below {SUBDIFFUSE_FROM} mm⁻¹ are needed.")
        return diffuse, self.gamma or CONVENTIONAL_GAMMA

    def instrument(self) -> Instrument:
        """What a model must share with the scans that it maps. Without a pixel size this is a UsageError."""
        if self.pixel_size_mm is None:
            raise UsageError("Training and margin maps need `pixel_size_mm`. Add it to the study file.")
        return Instrument(
            wavelengths_nm=self.wavelengths_nm,
            frequencies_per_mm=self.frequencies_per_mm,
            pixel_size_mm=self.pixel_size_mm,
            crossed_polarisers=self.polarisers == "crossed",
            single_snapshot=self.phases == 1,
        )

    def _reference_name(self, sample: Sample) -> str:
        return sample.reference or next(iter(self.references))

    def reference_of(self, sample: Sample) -> Reference:
        """The reference that a sample names, or else the study's only one."""
        return self.references[self._reference_name(sample)]

    def sources(self) -> list[str]:
        """The paths that it and its references name."""
        paths = _given_paths(self, SETUP_PATHS)
        for reference in self.references.values():
            paths += reference.sources()
        return paths

    def for_sample(self, sample: Sample) -> "Setup":
        """Only what this sample's results depend on: no other sample, and no reference but its own."""
        fields = {name: getattr(self, name) for name in Setup.model_fields}
        fields["references"] = {}
        if sample.images:
            fields["references"][self._reference_name(sample)] = self.reference_of(sample)
        return Setup.model_construct(**fields)


class Study(Setup):
    """An instrument, its references, and the samples that it scanned."""

    samples: Annotated[list[Sample], Field(max_length=MOST_SAMPLES)]
    """A list of samples, the path of a table of them, or a glob whose every match is one."""

    def all_sources(self) -> list[str]:
        """The paths that it, its references and its samples name."""
        paths = self.sources()
        for sample in self.samples:
            paths += sample.sources()
        return paths
