"""run.json: what was done in an output folder, from what, and how it ended."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.problem import Problem
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import RUN_FORMAT, SHARD_FORMAT, Stored

Status = Literal["pending", "done", "failed"]
SampleStage = Literal["ingest", "maps"]  # the stages that have a result for each sample
MovableStage = Literal["ingest", "maps", "synthesize"]  # the stages whose results can be set aside


class Provenance(Stored):
    """What patches were measured with. Shards carry it, and a model inherits it."""

    format_version: int = SHARD_FORMAT
    instrument: Instrument
    light_model: Literal["transport", "analytic"]
    refractive_index: float
    gamma: float | None
    """The γ that properties assume; None where it is estimated."""
    property_frequencies: tuple[float, ...]
    classes: tuple[str, ...]
    malignant: tuple[str, ...]
    simulated: bool

    @property
    def problem(self) -> Problem:
        """What a solver needs to know to estimate optical properties from these patches."""
        return Problem(self.property_frequencies, self.refractive_index, self.light_model, self.gamma)


class Outcome(BaseModel):
    """How a stage ended, or one sample in a stage, and what it wrote."""

    status: Status = "pending"
    fingerprint: str = ""
    """A digest of the inputs, the settings, the model and the code. Work is done again when it changes."""
    inputs: str = ""
    """For a sample, a digest of its input files and its part of the study alone."""
    stale: str | None = None
    """Why a finished result no longer stands for its sample, as a sentence. None while it does."""
    error: str | None = None
    warnings: list[str] = Field(default_factory=list)
    files: dict[str, int] = Field(default_factory=dict)
    """Sizes in bytes, by path under the output folder."""
    summary: dict[str, Any] = Field(default_factory=dict)


class SampleRecord(BaseModel):
    """One sample's outcome in each stage whose study lists it."""

    identity: dict[str, Any] = Field(default_factory=dict)
    """What the study says of it, such as its patient and its specimen. This is known even if it fails."""
    ingest: Outcome | None = None
    maps: Outcome | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        """The worst status among its stages."""
        statuses = {outcome.status for outcome in (self.ingest, self.maps) if outcome is not None}
        if "failed" in statuses:
            return "failed"
        if "pending" in statuses:
            return "pending"
        return "done"


class SetAside(BaseModel):
    """A result that is no longer current, and is kept until its replacement exists."""

    stage: MovableStage
    folder: str
    """Where its files are now, under the output folder."""
    reason: str
    """Why it was set aside, as a sentence."""
    outcome: Outcome
    """As it was recorded, with the paths that its files had."""


class RunRecord(Stored):
    """All that is known of an output folder."""

    format_version: int = RUN_FORMAT
    versions: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By stage."""
    inputs: dict[str, str] = Field(default_factory=dict)
    """The study and the model that were last used."""
    owned: list[str] = Field(default_factory=list)
    """Names in the folder that are ours to replace."""
    provenance: Provenance | None = None
    stages: dict[str, Outcome] = Field(default_factory=dict)
    samples: dict[str, SampleRecord] = Field(default_factory=dict)
    set_aside: dict[str, list[SetAside]] = Field(default_factory=dict)
    """By sample, also for samples that have left the study."""

    @classmethod
    def read(cls, out: str) -> "RunRecord":
        """The record of the folder `out`, or an empty one if it has none yet."""
        path = f"{out}/run.json"
        if not files.exists(path):
            return cls()
        return cls.from_stored(files.read_json(path), path)

    def write(self, out: str) -> None:
        """Replace the record of the folder `out`, in one step."""
        files.write_bytes(f"{out}/run.json", self.model_dump_json(indent=1).encode())

    def outcomes(self, stage: SampleStage) -> dict[str, Outcome]:
        """Each sample's outcome in this stage, by name. Samples that the stage's study lacks are left out."""
        found = {name: getattr(sample, stage) for name, sample in self.samples.items()}
        return {name: outcome for name, outcome in found.items() if outcome is not None}

    def outcome(self, stage: SampleStage, name: str) -> Outcome | None:
        """One sample's outcome in this stage, or None if the stage's study lacks it."""
        return getattr(self.samples[name], stage) if name in self.samples else None

    def set_outcome(self, stage: SampleStage, name: str, outcome: Outcome | None) -> None:
        """Record a sample's outcome in a stage. None takes it out, and out of the record if no stage has it."""
        sample = self.samples.setdefault(name, SampleRecord())
        setattr(sample, stage, outcome)
        if sample.ingest is None and sample.maps is None:
            del self.samples[name]
