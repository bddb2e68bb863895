"""One way to write down any value, from which fingerprints are taken."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Set
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel


def canonical_form(value: Any) -> Any:
    """All that is in `value`, as JSON's types in a fixed order.

    A repr would not do: it shortens arrays, orders sets by chance, and may hold an address.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | range):
        return [canonical_form(item) for item in value]
    if isinstance(value, Mapping):
        pairs = [canonical_form(pair) for pair in value.items()]
        return {"mapping": sorted(pairs, key=json.dumps)}
    if isinstance(value, Set):
        items = [canonical_form(item) for item in value]
        return {"set": sorted(items, key=json.dumps)}
    if isinstance(value, BaseModel):
        return {type(value).__name__: canonical_form(dict(value))}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__name__: canonical_form(fields)}
    if isinstance(value, np.ndarray):
        return {"array": _array_form(value)}
    if isinstance(value, np.generic):
        return canonical_form(value.item())
    if isinstance(value, Enum):
        return canonical_form(value.value)
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, bytes):
        return {"bytes": hashlib.sha256(value).hexdigest()}
    raise TypeError(f"a {type(value).__name__} has no fingerprint")


def _array_form(array: np.ndarray) -> Any:
    if array.dtype.hasobject or np.ma.isMaskedArray(array):  # their bytes are addresses, or lack the mask
        return canonical_form(array.tolist())
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return [str(array.dtype), array.shape, digest]
