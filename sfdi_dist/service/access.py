"""What the service may read and write: only what lies under the operator's roots."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.storage import files
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.readers import split_name
from sfdi_dist.study.schema import Study
from sfdi_dist.study.stacks import list_files


class ForbiddenError(UsageError):
    pass


def _real(path: str) -> str:
    path = files.absolute(path)
    return path if files.is_remote(path) else os.path.realpath(path)


@dataclass(frozen=True)
class Roots:
    folders: tuple[str, ...]

    @classmethod
    def of(cls, folders: Iterable[str]) -> "Roots":
        return cls(tuple(_real(folder).rstrip("/") for folder in folders))

    def including(self, folder: str) -> "Roots":
        return Roots.of([*self.folders, folder])

    def guard(self, path: str) -> None:
        if "\0" in path or not any(f"{_real(split_name(path)[0])}/".startswith(f"{root}/") for root in self.folders):
            raise ForbiddenError(
                f"{path} is outside the folders that this service may use. Ask its operator for a --root."
            )

    def guard_output(self, out: str, study: Study) -> None:
        """A link inside the folder must not lead a write out of the roots."""
        self.guard(out)
        if not files.is_remote(out):
            for name in (*files.children(out), *(f"samples/{sample.sample}" for sample in study.samples)):
                self.guard(f"{out}/{name}")


def admitted_study(path: str, mapper: Mapper, roots: Roots) -> Study:
    """A study that fits the model, and all of whose files, after globs and links, lie under the roots."""
    study = load_study(path, model=mapper.light_model, guard=roots.guard)
    mapper.require_same_instrument(study, path)
    for source in dict.fromkeys(study.all_sources()):
        try:
            listed = list_files(source)
        except SfdiError:
            continue  # whoever reads the sample reports that
        for file in listed:
            roots.guard(file)
    return study
