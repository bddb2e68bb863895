"""Preparing a reference once, for all the samples that use it."""

import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

from sfdi_dist.study.inputs import input_fingerprint
from sfdi_dist.study.schema import Setup

Prepared = TypeVar("Prepared")
_REFERENCES_KEPT = 2


def once_for_each_reference(prepare: Callable[[Setup, str], Prepared]) -> Callable[[Setup, str], Prepared]:
    """Keep what a function of (setup, light model) returns, until the setup or any of its files changes."""
    preparing = threading.Lock()  # two samples that are mapped at once usually want the same reference

    @lru_cache(maxsize=_REFERENCES_KEPT)
    def remembered(setup_json: str, light_model: str, _files_fingerprint: str) -> Prepared:
        return prepare(Setup.model_validate_json(setup_json), light_model)

    @wraps(prepare)
    def read(setup: Setup, light_model: str) -> Prepared:
        files_fingerprint = input_fingerprint(setup)
        with preparing:
            return remembered(setup.model_dump_json(), light_model, files_fingerprint)

    return read
