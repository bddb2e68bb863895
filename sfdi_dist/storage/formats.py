"""What every stored document shares: a format version, checked on reading."""

from typing import Any, Self

from pydantic import BaseModel, ValidationError

from sfdi_dist.errors import SfdiError, UsageError

FORMAT_VERSION = 1


class Stored(BaseModel):
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_stored(cls, content: Any, path: str) -> Self:
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise SfdiError(f"{path} has format {version}, from a newer release. Upgrade sfdi-dist to open it.")
        if version is None:
            raise UsageError(f"{path} was not written by sfdi. Move it, or choose another folder.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise SfdiError(f"{path} is damaged at `{place}`. Restore it, or choose another folder.") from error
