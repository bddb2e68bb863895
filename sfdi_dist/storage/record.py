"""run.json: what was done in an output folder, from what, and how it ended."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.problem import Problem
from sfdi_dist.storage import files
from sfdi_dist.storage.formats import Stored

Status = Literal["pending", "done", "failed"]


class Provenance(Stored):
    """What patches were measured with. Shards carry it, and a model inherits it."""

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
        return Problem(self.property_frequencies, self.refractive_index, self.light_model, self.gamma)


class Outcome(BaseModel):
    """Of a stage, or of one sample in a stage."""

    status: Status = "pending"
    fingerprint: str = ""
    """Of the inputs, settings and model. Work is done again when it changes."""
    inputs: str = ""
    """A sample's fingerprint of its input files and its part of the study alone."""
    model: str = ""
    """For margin maps, the fingerprint of the model and of the settings that only they depend on."""
    stale: str | None = None
    """Why a finished result no longer stands for its sample, as a sentence. None while it does."""
    error: str | None = None
    warnings: list[str] = Field(default_factory=list)
    files: dict[str, int] = Field(default_factory=dict)
    """Sizes in bytes, by path under the output folder."""
    summary: dict[str, Any] = Field(default_factory=dict)


class SampleRecord(BaseModel):
    ingest: Outcome | None = None
    maps: Outcome | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        statuses = {outcome.status for outcome in (self.ingest, self.maps) if outcome}
        return "failed" if "failed" in statuses else "pending" if "pending" in statuses else "done"


class SetAside(BaseModel):
    """A result that is no longer current, and is kept until its replacement exists."""

    stage: Literal["ingest", "maps", "synthesize"]
    folder: str
    """Where its files are now, under the output folder."""
    reason: str
    """Why it was set aside, as a sentence."""
    outcome: Outcome
    """As it was recorded, with the paths that its files had."""


class RunRecord(Stored):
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
        path = f"{out}/run.json"
        return cls.from_stored(files.read_json(path), path) if files.exists(path) else cls()

    def write(self, out: str) -> None:
        files.write_bytes(f"{out}/run.json", self.model_dump_json(indent=1).encode())
