"""The study file, as pydantic models."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import CONVENTIONAL_GAMMA, SUBDIFFUSE_FROM, Strict, gamma_to_assume

MOST_SAMPLES = 1_000_000
Axis = Literal["wavelength", "frequency", "phase", "y", "x"]
AXES: tuple[Axis, ...] = ("wavelength", "frequency", "phase", "y", "x")


def _folder_name(name: str) -> str:
    if name.startswith(".") or name.endswith((".", " ")) or any(c in '/\\:*?"<>|' or not c.isprintable() for c in name):
        raise ValueError(f'{name!r} cannot name a folder. Leave out / \\ : * ? " < > | and dots at either end')
    if len(name.encode()) > 200:
        raise ValueError("the name is longer than 200 bytes. Shorten it")
    return name


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice. List it once")
    return values


_OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_Flattened = BeforeValidator(lambda value: np.ravel(np.array(value, object)).tolist())
Text = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Text, ...], _OneOrMore, AfterValidator(_distinct)]
Exposure = Annotated[tuple[PositiveFloat, ...], _Flattened]
Gamma = Annotated[float, Field(ge=1, le=3)]


class Binary(Strict):
    """The layout of files that have no header."""

    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
    """The whole file's, or just one frame's (y, x)."""
    dtype: Literal["uint8", "uint16", "uint32", "int16", "int32", "float32", "float64"]
    byte_order: Literal["little", "big"] = "little"


class Reference(Strict):
    images: Text
    properties: Text | None = None
    """A table with the columns wavelength, mua, musp, and optionally n and gamma."""
    reflectance: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], _Flattened] | None = None
    """In place of `properties`: one value for each wavelength and frequency."""
    gamma: Gamma | None = None
    exposure_ms: Exposure | None = None
    dark: Text | None = None

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if (self.properties is None) == (self.reflectance is None):
            raise ValueError("give either `properties` or `reflectance`")
        return self


class Sample(Strict):
    sample: Annotated[Text, AfterValidator(_folder_name)]
    patient: Text | None = None
    specimen: Text | None = None
    """The lump that this scan belongs to. By default a scan is its own specimen."""
    face: Text | None = None
    """Which face or slice of the specimen this is."""
    pathology: Literal["positive", "negative"] | None = None
    """The pathologist's verdict on this scan's margin."""
    other_columns: dict[str, str] = Field(default_factory=dict)
    """The user's own columns of the sample table, by header. They are carried into the tables that we write."""
    images: Text | None = None
    """Raw frames: a stack, a folder, a glob, or a pattern with {wavelength}, {frequency} and {phase}."""
    reflectance: Text | None = None
    """In place of `images`: a calibrated cube."""
    reference: Text | None = None
    exposure_ms: Exposure | None = None
    labels: Text | None = None
    """An integer image (0 unlabelled, k the k-th class), or QuPath's GeoJSON."""
    masks: Text | None = None
    """In place of `labels`: a folder of binary images named after their classes, or a stack of them."""
    tissue: Text | None = None
    dark: Text | None = None
    height: Text | None = None
    """The surface's height in mm, to correct for tilt."""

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
        return self.specimen or self.sample

    def sources(self) -> list[str]:
        return _sources(self, SAMPLE_PATHS)


def _sources(owner: Strict, keys: tuple[str, ...]) -> list[str]:
    return [path for key in keys if (path := getattr(owner, key))]


SAMPLE_PATHS = ("images", "reflectance", "labels", "masks", "tissue", "dark", "height")
REFERENCE_PATHS = ("images", "properties", "dark")
SETUP_PATHS = ("dark", "extinction")


class Setup(Strict):
    """All of a study but its samples, and so all that a worker needs beside one of them."""

    wavelengths_nm: Annotated[
        tuple[Annotated[float, Field(ge=200, le=3000)], ...],
        _OneOrMore,
        AfterValidator(_distinct),
        Field(min_length=1, max_length=256),
    ]
    frequencies_per_mm: Annotated[
        tuple[Annotated[float, Field(ge=0, le=20)], ...], AfterValidator(_distinct), Field(min_length=2, max_length=64)
    ]
    phases: Annotated[int, Field(ge=3, le=64)] = 3
    pixel_size_mm: Annotated[float, Field(ge=1e-3, le=5)] | None = None
    refractive_index: Annotated[float, Field(ge=1, le=2)] = 1.4
    gamma: Gamma | None = None
    view: Literal["surface", "slice"] = "surface"
    polarisers: Literal["none", "crossed"] = "none"
    axes: Annotated[tuple[Axis, ...], AfterValidator(_distinct)] = AXES
    binary: Binary | None = None
    saturation: PositiveFloat | None = None
    """The count at which the camera saturates."""
    dark: Text | None = None
    """Dark frames, for every scan that names none of its own."""
    extinction: Text | None = None
    """A table of wavelength, hbo2 and hb in cm⁻¹/M, in place of the built-in one."""
    references: dict[Text, Reference] = Field(default_factory=dict)
    classes: Annotated[Names, Field(max_length=254)] = ()
    groups: dict[Text, Names] = Field(default_factory=dict)
    """Broader classes, each in place of the `classes` that it lists."""
    malignant: Names = ()
    simulated: bool = False

    @property
    def counts(self) -> dict[str, int]:
        return {"wavelength": len(self.wavelengths_nm), "frequency": len(self.frequencies_per_mm), "phase": self.phases}

    @property
    def lowest_frequency(self) -> int:
        return int(np.argmin(self.frequencies_per_mm))

    def group_of(self, name: str) -> str:
        return next((group for group, members in self.groups.items() if name in members), name)

    @property
    def grouped_classes(self) -> tuple[str, ...]:
        """The classes that are trained and mapped."""
        return tuple(dict.fromkeys(map(self.group_of, self.classes)))

    @property
    def grouped_malignant(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.group_of, self.malignant)))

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
        if self.pixel_size_mm is None:
            raise UsageError("Training and margin maps need `pixel_size_mm`. Add it to the study file.")
        return Instrument(
            wavelengths_nm=self.wavelengths_nm,
            frequencies_per_mm=self.frequencies_per_mm,
            pixel_size_mm=self.pixel_size_mm,
            crossed_polarisers=self.polarisers == "crossed",
        )

    def reference_of(self, sample: Sample) -> Reference:
        return self.references[sample.reference or next(iter(self.references))]

    def sources(self) -> list[str]:
        """The paths that it and its references name."""
        return [
            *_sources(self, SETUP_PATHS),
            *(p for r in self.references.values() for p in _sources(r, REFERENCE_PATHS)),
        ]

    def for_sample(self, sample: Sample) -> "Setup":
        """Only what this sample's results depend on."""
        fields = {name: getattr(self, name) for name in Setup.model_fields}
        used = {sample.reference or next(iter(self.references)): self.reference_of(sample)} if sample.images else {}
        return Setup.model_construct(None, **fields | {"references": used})


class Study(Setup):
    samples: Annotated[list[Sample], Field(min_length=1, max_length=MOST_SAMPLES)]

    def all_sources(self) -> list[str]:
        return [*self.sources(), *(path for sample in self.samples for path in sample.sources())]

    def contradictions(self) -> Iterator[str]:
        """Everything that is wrong between fields that are each valid."""
        yield from self._instrument_contradictions()
        yield from self._class_contradictions()
        for spelling, what in ((lambda s: s.sample, "sample"), (lambda s: s.patient, "patient")):
            seen: dict[str, str] = {}
            for name in filter(None, map(spelling, self.samples)):
                earlier = seen.get(name.casefold())
                if earlier and (what == "sample" or earlier != name):
                    yield f"{what} {name!r} is a duplicate of {earlier!r}. Rename one, or spell them alike."
                seen.setdefault(name.casefold(), name)
        patients: dict[str, str] = {}
        for sample in self.samples:
            if sample.patient and patients.setdefault(sample.specimen_name, sample.patient) != sample.patient:
                yield f"specimen {sample.specimen_name!r} is listed under two patients. Correct one, or rename it."
        for sample in self.samples:
            yield from (f"sample {sample.sample!r}: {text}" for text in self._sample_contradictions(sample))

    def _instrument_contradictions(self) -> Iterator[str]:
        try:
            self.inversion()
        except UsageError as error:
            yield str(error)
        raw = any(sample.images for sample in self.samples)
        needed = [axis for axis in AXES if self.counts.get(axis) != 1 and (raw or axis != "phase")]
        if missing := [axis for axis in needed if axis not in self.axes]:
            yield f"axes: {', '.join(missing)} is missing. Name every axis of the stack, in its order."
        for name, reference in self.references.items():
            yield from (f"reference {name!r}: {text}" for text in self._exposure_contradictions(reference))
            if reference.reflectance and len(reference.reflectance) != self._channels:
                yield f"reference {name!r}: `reflectance` needs {self._channels} values, a row for each wavelength."

    @property
    def _channels(self) -> int:
        return len(self.wavelengths_nm) * len(self.frequencies_per_mm)

    def _exposure_contradictions(self, scan: Sample | Reference) -> Iterator[str]:
        if scan.exposure_ms and len(scan.exposure_ms) not in (1, len(self.wavelengths_nm), self._channels):
            yield f"{len(scan.exposure_ms)} values of `exposure_ms`. Give one, or one per wavelength, or per channel."

    def _class_contradictions(self) -> Iterator[str]:
        members = [name for group in self.groups.values() for name in group]
        for name in members:
            if name not in self.classes:
                yield f"groups: unknown class {name!r}. Add it to `classes`."
        if len(set(members)) < len(members):
            yield "groups: a class is in two groups. Keep it in one."
        for name in self.malignant:
            if name not in self.classes and name not in self.groups:
                yield f"malignant: unknown class {name!r}. Use one of {', '.join(self.classes) or '`classes`'}."
        for group, names in self.groups.items():
            if group not in self.malignant and len({name in self.malignant for name in names}) > 1:
                yield f"groups: {group!r} mixes malignant and other classes. Split it."

    def _sample_contradictions(self, sample: Sample) -> Iterator[str]:
        yield from self._exposure_contradictions(sample)
        if (sample.labels or sample.masks) and not self.classes:
            yield "it has labels, but the study has no `classes`. List them."
        if sample.height and not self.pixel_size_mm:
            yield "a height map needs the study's `pixel_size_mm`. Add it."
        if not sample.images:
            return
        if sample.reference not in self.references and (sample.reference or len(self.references) != 1):
            choices = ", ".join(self.references) or "none yet, so add `references`"
            yield f"`reference` is {sample.reference or 'not given'}. Name one of the study's: {choices}."
            return
        reference = self.reference_of(sample)
        if bool(sample.exposure_ms) != bool(reference.exposure_ms):
            yield "give `exposure_ms` for both the sample and its reference, or for neither."
        if bool(sample.dark or self.dark) != bool(reference.dark or self.dark):
            yield "give `dark` frames for both the sample and its reference, or for neither."
