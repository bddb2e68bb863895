"""What the service may read and write: only what lies under the operator's roots."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.storage import files
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.paths import list_files, split_name
from sfdi_dist.study.schema import Study


class ForbiddenError(UsageError):
    """A request names a path outside the roots."""


def _real_path(path: str) -> str:
    """The absolute path, with every link followed."""
    path = files.absolute(path)
    if files.is_remote(path):
        return path
    return os.path.realpath(path)


@dataclass(frozen=True)
class Roots:
    """The folders, local or in S3, that requests may use."""

    folders: tuple[str, ...]

    @classmethod
    def of(cls, folders: Iterable[str]) -> "Roots":
        """From folders as the operator typed them."""
        return cls(tuple(_real_path(folder).rstrip("/") for folder in folders))

    def including(self, folder: str) -> "Roots":
        """These roots, and one more."""
        return Roots.of([*self.folders, folder])

    def _contain(self, path: str) -> bool:
        if "\0" in path:
            return False
        file, _ = split_name(path)
        # With the slashes, /data-other does not pass for a part of /data.
        real_path = f"{_real_path(file)}/"
        return any(real_path.startswith(f"{root}/") for root in self.folders)

    def guard(self, path: str) -> None:
        """Raise ForbiddenError unless the path lies under a root."""
        if not self._contain(path):
            raise ForbiddenError(
                f"{path} is outside the folders that this service may use. Ask its operator for a --root."
            )

    def guard_output(self, out: str) -> None:
        """Guard an output folder, in which a link must not lead a write out of the roots."""
        self.guard(out)
        if files.is_remote(out):
            return  # S3 has no links
        for name in files.children(out):
            self.guard(f"{out}/{name}")
        # Each sample's folder, also of one that has left the study, and each folder that stale results move to.
        if files.is_folder(f"{out}/samples"):
            for name in files.children(f"{out}/samples"):
                self.guard(f"{out}/samples/{name}")
        for folder, subfolders, _ in os.walk(f"{out}/set-aside"):
            for name in subfolders:
                self.guard(f"{folder}/{name}")


def admitted_study(path: str, mapper: Mapper, roots: Roots) -> Study:
    """A study that fits the model, and all of whose files, after globs and links, lie under the roots."""
    study = load_study(path, light_model=mapper.light_model, guard=roots.guard)
    mapper.require_same_instrument(study, path)
    for source in dict.fromkeys(study.all_sources()):
        try:
            listed = list_files(source)
        except SfdiError:
            continue  # whoever reads the sample reports that
        for file in listed:
            roots.guard(file)
    return study
