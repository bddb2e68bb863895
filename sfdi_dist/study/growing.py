"""A study that is read while scans arrive. A bad row or a badly named file is noted, and the other samples go on."""

import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import cast

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files
from sfdi_dist.storage.changes import Changes, folders_above
from sfdi_dist.storage.polling import PolledChanges
from sfdi_dist.study.channels import as_stored, with_kept_exposures
from sfdi_dist.study.contradictions import contradictions, miscounted_values
from sfdi_dist.study.documents import read_yaml
from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.loading import load_study, paths_taken_by, with_declared_spellings
from sfdi_dist.study.names import name_key
from sfdi_dist.study.paths import is_glob, resolved, split_name
from sfdi_dist.study.sample_glob import as_samples, matching_samples
from sfdi_dist.study.sample_table import read_sample_table
from sfdi_dist.study.schema import Sample, Study

_SETUP_CHECKED_EVERY_S = 5.0  # a reference may be many files
_WILDCARD = re.compile(r"[*?{]|\[(?=[^/]*$)")  # brackets count only in a file's name


def _any_path(path: str) -> None:
    """The guard that refuses nothing."""


def _fixed_start(source: str) -> str:
    """The text with which the path of each file of this source starts."""
    return _WILDCARD.split(split_name(source)[0])[0]


def _match_of(sample: Sample) -> str:
    """The file or the folder that a sample from a glob is."""
    return split_name(str(sample.images))[0]


def _stamp_if_there(path: str) -> str:
    with suppress(SfdiError):
        return files.stamp(path)
    return ""


class GrowingStudy:
    """A study file, read again whenever it, its table or its inbox changes. Call `close` when done.

    Parameters
    ----------
    path
        The study file. If it is not sound now, that is a UsageError. Later faults only join `problems`.
    light_model
        As for `load_study`.
    require
        Is shown the study without samples, and with each sample. It may refuse either with an SfdiError.
    is_result
        Whether a path is one of our own results, and so no sample, though the glob may match it.

    Attributes
    ----------
    samples
        The sound samples, by name.
    """

    def __init__(
        self, path: str, light_model: str, require: Callable[[Study], None], is_result: Callable[[str], bool]
    ) -> None:
        self.path = files.absolute(path)
        self.samples: dict[str, Sample] = {}
        self._light_model = light_model
        self._require = require
        self._is_result = is_result
        self._changes = Changes()
        self._polled_changes = PolledChanges(skips=is_result)
        self._changed_paths: set[str] = set()  # kept until they have been dealt with, as S3 may be out of reach

        self._name_by_key: dict[str, str] = {}
        self._matched: set[str] = set()  # the paths that the glob has given as samples
        # These two only say where to look, so an entry that is out of date does no harm.
        self._names_by_start: dict[str, set[str]] = defaultdict(set)
        self._names_by_folder: dict[str, set[str]] = defaultdict(set)

        self._problems: dict[str, list[str]] = {"reach": [], "study": [], "samples": []}
        self._table: str | None = None
        self._stamps_seen = self._stamps()
        self._stamps_read = self._stamps_seen
        self._setup_digest = ""
        self._next_setup_check = 0.0
        self._read_study_file()
        self._read_samples()

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that now keeps a scan out of `samples`."""
        return [problem for problems in self._problems.values() for problem in problems]

    @property
    def has_unsound_rows(self) -> bool:
        """Whether the table may list samples that `samples` lacks."""
        return self._table is not None and bool(self._problems["samples"])

    @property
    def may_lack_faces(self) -> bool:
        """Whether a problem may keep a face out of its specimen. Each match of a glob is a specimen by itself."""
        return bool(self.problems) and not self._glob

    @property
    def reads_s3(self) -> bool:
        """Whether `refresh` makes requests to S3."""
        return files.is_remote(self._table or self.path) or files.is_remote(self.path) or self._changes.lists_s3

    def of(self, names: Collection[str]) -> Study:
        """The study with only these samples."""
        return self._with([self.samples[name] for name in names])

    def close(self) -> None:
        """Stop watching."""
        self._changes.close()

    def refresh(self) -> set[str]:
        """Look for changes, and return the names of the samples that may have come, changed or gone."""
        touched = self._after_edits() | self._after_new_setup_files()
        try:
            self._changed_paths |= self._polled_changes.since_last_time()
            self._changed_paths |= self._changes.since_last_time()
            if self._changed_paths:
                touched |= self._after_new_files(self._changed_paths)
            self._changed_paths = set()
            self._problems["reach"] = []
        except SfdiError as error:
            self._problems["reach"] = [str(error)]
        return touched

    def _with(self, samples: list[Sample]) -> Study:
        return self._study.model_copy(update={"samples": samples})

    def _watch(self, folder: str) -> None:
        self._changes.watch(folder)
        self._polled_changes.watch(folder)

    def _stamps(self) -> list[str]:
        return [_stamp_if_there(path) for path in (self.path, self._table) if path]

    def _after_edits(self) -> set[str]:
        """Read the study file and its table again, once an edit has lasted from one look to the next."""
        stamps = self._stamps()
        is_steady = stamps == self._stamps_seen
        self._stamps_seen = stamps
        if stamps == self._stamps_read or not is_steady:
            return set()
        self._stamps_read = stamps
        return self._read_again()

    def _after_new_setup_files(self) -> set[str]:
        """Read the study again if a file of the setup, such as a reference, has changed, or the last try failed."""
        if time.monotonic() < self._next_setup_check:
            return set()
        self._next_setup_check = time.monotonic() + _SETUP_CHECKED_EVERY_S
        digest = ""
        with suppress(SfdiError):
            digest = input_fingerprint(self._with([]))
        if digest != self._setup_digest:
            self._setup_digest = digest
            return self._read_again() | set(self.samples)
        table_gave_nothing = self.has_unsound_rows and not self.samples
        if self._problems["study"] or table_gave_nothing:  # the file may only have been locked, or out of reach
            return self._read_again()
        return set()

    def _read_again(self) -> set[str]:
        earlier_setup = self._with([])
        earlier = dict(self.samples)
        try:
            self._read_study_file()
            self._read_samples()
        except SfdiError as error:
            self._problems["study"] = [f"{error}\nUntil then, the study is used as it was last read."]
            return set()
        self._problems["study"] = []
        names = earlier.keys() | self.samples.keys()
        if self._with([]) != earlier_setup:
            return names
        return {name for name in names if earlier.get(name) != self.samples.get(name)}

    def _read_study_file(self) -> None:
        written = read_yaml(self.path).get("samples")
        is_elsewhere = isinstance(written, str)
        study = load_study(self.path, light_model=self._light_model, allow_empty=True, with_samples=not is_elsewhere)
        self._require(study)

        self._study = study
        self._table = None
        self._glob: str | None = None
        if isinstance(written, str):
            source = resolved(written, self.path, _any_path)
            if is_glob(split_name(source)[0]):
                self._glob = source
                self._matches_folders = written.endswith(("/", "\\"))
                self._watch(posixpath.dirname(_fixed_start(source)))
            else:
                self._table = source

    def _read_samples(self) -> None:
        """Make the list of samples anew."""
        listed = self._study.samples
        problems: list[str] = []
        if self._glob:
            listed, problems = self._matches(leave_out=set())
        elif self._table:
            listed, problems = self._rows(self._table)

        self.samples = {}
        self._name_by_key = {}
        self._matched = set()
        for sample in listed:
            problems += self._add(sample)
        problems += contradictions(self.of(self.samples))  # those between samples, as a specimen spelt in two ways
        self._problems["samples"] = problems

    def _rows(self, table: str) -> tuple[list[Sample], list[str]]:
        """The table's samples, with exposures for the channels in use, and a sentence for each row that is none."""
        scanned = as_stored(self._study, raw=False)
        rows, problems = read_sample_table(table, len(scanned.wavelengths_nm), _any_path)
        samples = []
        for row in rows:
            alone = cast(Study, scanned.model_copy(update={"references": {}, "samples": [row]}))
            if faults := list(miscounted_values(alone)):
                problems += faults
            else:
                samples.append(with_kept_exposures(row, self._study) if self._study.use else row)
        return samples, problems

    def _after_new_files(self, changed_paths: set[str]) -> set[str]:
        touched: set[str] = set()
        for path in changed_paths:
            touched |= self._names_by_folder.get(path, set())
            for length in range(1, len(path) + 1):
                touched |= self._names_by_start.get(path[:length], set())
        if not self._glob:
            return touched & self.samples.keys()

        gone = [name for name in touched & self.samples.keys() if not files.exists(_match_of(self.samples[name]))]
        new, problems = self._matches(leave_out=self._matched)
        for name in gone:
            self._matched.remove(_match_of(self.samples.pop(name)))
            del self._name_by_key[name_key(name)]
        for sample in new:
            faults = self._add(sample)
            problems += faults
            if not faults:
                touched.add(sample.sample)
        self._problems["samples"] = problems
        return touched

    def _matches(self, leave_out: set[str]) -> tuple[list[Sample], list[str]]:
        """The glob's matches as samples, and a sentence for each that cannot be one."""
        leave_out = leave_out | paths_taken_by([self.path, *self._study.sources()])
        matches = matching_samples(str(self._glob), folders=self._matches_folders, leave_out=leave_out, guard=_any_path)
        return as_samples(match for match in matches if not self._is_result(match["images"]))

    def _add(self, sample: Sample) -> list[str]:
        """Take a sample in and watch its files, or else return what is wrong with it."""
        alone = with_declared_spellings(self._with([sample]))
        (sample,) = alone.samples
        name = sample.sample
        namesake = self._name_by_key.get(name_key(name))
        if namesake is not None:
            return [
                f"{sample.images or sample.reflectance}: sample {name!r} is a duplicate of {namesake!r}. Rename one."
            ]
        if faults := list(contradictions(alone)):
            return faults
        try:
            self._require(alone)
        except SfdiError as error:
            return [str(error)]

        self.samples[name] = sample
        self._name_by_key[name_key(name)] = name
        if self._glob:
            self._matched.add(_match_of(sample))
        for source in sample.sources():
            start = _fixed_start(source)
            self._names_by_start[start].add(name)
            for folder in folders_above(start):
                self._names_by_folder[folder].add(name)
            self._watch(self._folder_to_watch(start))
        return []

    def _folder_to_watch(self, start: str) -> str:
        """The folder of a sample's file. Beside the table it is the outermost, so that one serves many samples."""
        folders = folders_above(start)
        base = files.parent(self._table or self.path)
        if base in folders[1:] and not self._glob:
            return folders[folders.index(base) - 1]
        return folders[0]
