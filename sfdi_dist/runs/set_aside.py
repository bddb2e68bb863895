"""Results that are no longer current. They wait in OUT/set-aside until their replacement exists.

Nothing is deleted to make room for new work, because the new work may fail, or its input may be gone for good.

A process may be killed while files are moving. So whenever they move, in either direction, the saved record lists
the result as the current one. The next run then finds it incomplete and sets it aside, which gathers its files in one
folder again, from where it comes back whole.
"""

import os
import posixpath
from contextlib import suppress

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.storage.record import MovableStage, Outcome, RunRecord, SetAside

SET_ASIDE = "set-aside"


def has_size(path: str, size: int) -> bool:
    """Whether this file is there, with this many bytes."""
    try:
        return files.size(path) == size
    except SfdiError:
        return False


def _holds_margin_maps(outcome: Outcome) -> bool:
    return any(posixpath.basename(path) == "margins.json" for path in outcome.files)


def _remove_if_empty(folder: str) -> None:
    if not files.is_remote(folder):  # S3 has no empty folders
        with suppress(OSError):
            os.rmdir(folder)


class SetAsideResults:
    """Moves results into and out of `out`/set-aside, and lists them in `record`. The caller saves the record.

    A result goes by `name`: that of its sample, or of its set of synthetic patches.
    """

    def __init__(self, out: str, record: RunRecord) -> None:
        self._out = out
        self._by_name = record.set_aside

    def of(self, name: str, stage: MovableStage) -> list[SetAside]:
        """What this stage has set aside under this name."""
        return [result for result in self._by_name.get(name, []) if result.stage == stage]

    def add(self, name: str, stage: MovableStage, outcome: Outcome, reason: str) -> None:
        """Move what is left of the files of `outcome` out of their place. Files that the user added stay."""
        folder = f"{SET_ASIDE}/{name}/{stage}-{files.fingerprint(outcome.fingerprint)}"
        result = SetAside(stage=stage, folder=folder, reason=reason, outcome=outcome)
        for path in outcome.files:
            if files.exists(f"{self._out}/{path}"):
                files.move(f"{self._out}/{path}", self._path_aside(result, path))
        if stage == "maps":
            _remove_if_empty(f"{self._out}/samples/{name}")
        if files.children(f"{self._out}/{folder}"):
            others = [other for other in self._by_name.get(name, []) if other.folder != folder]
            self._by_name[name] = [*others, result]

    def add_unrecorded(self, name: str, stage: MovableStage, paths: list[str]) -> None:
        """Set aside files of ours that the record does not list, by their paths under the output folder."""
        if not paths:
            return
        sizes = {path: files.size(f"{self._out}/{path}") for path in paths}
        stamps = [files.stamp(f"{self._out}/{path}") for path in paths]
        unfinished = Outcome(fingerprint=files.fingerprint(stamps), files=sizes)
        self.add(name, stage, unfinished, "No finished run is recorded for them.")

    def find(self, name: str, stage: MovableStage, fingerprint: str) -> SetAside | None:
        """A finished result with this fingerprint, if all of its files are still there."""
        for result in self.of(name, stage):
            outcome = result.outcome
            if outcome.status != "done" or outcome.fingerprint != fingerprint:
                continue
            if all(has_size(self._path_aside(result, path), size) for path, size in outcome.files.items()):
                return result
        return None

    def unlist(self, name: str, result: SetAside) -> None:
        """Take a result off the list, and leave its files where they are."""
        self._by_name[name].remove(result)
        if not self._by_name[name]:
            del self._by_name[name]

    def move_back(self, result: SetAside) -> None:
        """Return a result's files to their place. It must be unlisted, and saved as the current result, by now."""
        for path in result.outcome.files:
            files.move(self._path_aside(result, path), f"{self._out}/{path}")
        self._remove_folder(result)

    def discard_replaced(self, name: str, stage: MovableStage, replacement: Outcome) -> None:
        """Delete the files that a finished result replaces, and keep the others. It must be in the saved record."""
        replaced = {posixpath.basename(path) for path in replacement.files}
        for result in self.of(name, stage):
            if _holds_margin_maps(result.outcome) and not _holds_margin_maps(replacement):
                continue  # property maps are no replacement for margin maps
            if stage == "synthesize":  # a new set replaces the whole of the old one, even if it has fewer shards
                replaced |= {posixpath.basename(path) for path in result.outcome.files}
            self._discard_files(name, result, replaced)

    def _discard_files(self, name: str, result: SetAside, file_names: set[str]) -> None:
        kept = {path: size for path, size in result.outcome.files.items() if posixpath.basename(path) not in file_names}
        if not kept:
            self._remove_folder(result)
            self.unlist(name, result)
        elif kept != result.outcome.files:
            for path in result.outcome.files.keys() - kept.keys():
                files.remove(self._path_aside(result, path))
            result.outcome = Outcome(files=kept)  # no longer a whole result, so `find` must never bring it back

    def _path_aside(self, result: SetAside, path: str) -> str:
        return f"{self._out}/{result.folder}/{posixpath.basename(path)}"

    def _remove_folder(self, result: SetAside) -> None:
        """Delete our files in a result's folder, and then the folders that this leaves empty."""
        for path in result.outcome.files:
            files.remove(self._path_aside(result, path))
        folder = f"{self._out}/{result.folder}"
        _remove_if_empty(folder)
        _remove_if_empty(files.parent(folder))
        _remove_if_empty(f"{self._out}/{SET_ASIDE}")
