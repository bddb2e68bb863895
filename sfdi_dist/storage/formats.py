"""The version of each stored format, and how a document of an earlier version is brought up to date."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from sfdi_dist.errors import SfdiError, UsageError

RUN_FORMAT = 1  # run.json
SHARD_FORMAT = 1  # the provenance in a shard's metadata
WHOLE_SCAN_FORMAT = 1  # the .npz files in whole-scans/
MODEL_FORMAT = 2  # model.json
MARGINS_FORMAT = 1  # margins.json
EVALUATION_FORMAT = 1  # evaluation.json

Document = dict[str, Any]
Migration = Callable[[Document], Document]


class Stored(BaseModel):
    """A document that we write and read again.

    A subclass gives its current version as the default of `format_version`. When that version goes up, the subclass
    adds to `migrations` a function from the version before, so that every earlier file still opens.
    """

    format_version: int = 1

    migrations: ClassVar[Mapping[int, Migration]] = {}  # by the version that each one reads

    @classmethod
    def from_stored(cls, content: Any, path: str) -> Self:
        """The document in its current format, from parsed JSON of any version. Errors name `path`."""
        current = cls.model_fields["format_version"].default
        version = content.get("format_version") if isinstance(content, dict) else None
        if version is None:
            raise UsageError(f"{path} was not written by sfdi. Move it, or choose another folder.")
        if not isinstance(version, int) or version < 1:
            raise _damaged(path, "at `format_version`")
        if version > current:
            raise SfdiError(f"{path} has format {version}, from a newer release. Upgrade sfdi-dist to open it.")
        try:
            for earlier in range(version, current):
                content = cls.migrations[earlier](content) | {"format_version": earlier + 1}
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(str(key) for key in first["loc"])
            raise _damaged(path, f"at `{place}`" if place else f"({first['msg']})") from error


def _damaged(path: str, detail: str) -> SfdiError:
    return SfdiError(f"{path} is damaged {detail}. Restore it, or choose another folder.")
