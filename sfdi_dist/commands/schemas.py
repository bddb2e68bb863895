"""The files in schemas/, generated from the code: `python -m sfdi_dist.commands.schemas FOLDER`."""

import json
import sys
from pathlib import Path
from typing import Any

from sfdi_dist.models.card import ModelCard
from sfdi_dist.settings import PATCH, Settings
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.storage.shards import shard_schema
from sfdi_dist.study.schema import Study


def _as_people_write_it(schema: dict[str, Any]) -> dict[str, Any]:
    """The loader also takes a table's name for `samples`, and single values or rows for lists."""
    fields = schema["properties"]
    fields["samples"] = {"anyOf": [fields["samples"], {"type": "string"}]}
    for name, kind in (("wavelengths_nm", "number"), ("malignant", "string")):
        fields[name] = {"anyOf": [fields[name], {"type": kind}]}
    for owner, name in (("Sample", "exposure_ms"), ("Reference", "exposure_ms"), ("Reference", "reflectance")):
        choices = schema["$defs"][owner]["properties"][name]["anyOf"]
        list_of_numbers = choices[0]
        choices.append(list_of_numbers["items"])  # one number
        choices.append({"type": "array", "items": list_of_numbers})  # rows of them
    return schema


def _partial(schema: dict[str, Any]) -> dict[str, Any]:
    """A settings file names only what it changes."""
    for section in schema["$defs"].values():
        section.pop("required", None)
    return schema


def generated() -> dict[str, str]:
    """The text of each file in schemas/, by its name."""
    documents = {
        "study": _as_people_write_it(Study.model_json_schema()),
        "settings": _partial(Settings.model_json_schema()),
        "run": RunRecord.model_json_schema(mode="serialization"),
        "model": ModelCard.model_json_schema(),
    }
    texts = {
        f"{name}.schema.json": json.dumps(schema, indent=1, ensure_ascii=False) for name, schema in documents.items()
    }
    texts["patches.schema.txt"] = f"Arrow schema of a shard with 16 channels\n\n{shard_schema((PATCH, PATCH, 16))}"
    return {name: text + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for file_name, content in generated().items():
        Path(sys.argv[1], file_name).write_text(content, encoding="utf-8")
