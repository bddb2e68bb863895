"""YAML documents that people write, and what is wrong with them in plain words."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.storage import files

LARGEST_TEXT = 256 << 20


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that `007` and `no` survive; pydantic converts what should be a number."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # type: ignore[no-untyped-call]
            # Aliases to aliases can blow a few lines up to gigabytes.
            target = self.anchors.get(self.peek_event().anchor)  # type: ignore[no-untyped-call]
            if isinstance(target, yaml.CollectionNode) and not _is_flat(target):
                raise yaml.YAMLError("an alias may stand only for a value, or a list or mapping of values")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: put quotes around a path that has braces")
            if key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: `{key.value}` is given twice")
            seen.add(key.value)
            if not (isinstance(value, yaml.ScalarNode) and not value.style and value.value in ("", "~", "null")):
                mapping[key.value] = self.construct_object(value, deep=True)  # type: ignore[no-untyped-call]
        return mapping


def _is_flat(node: yaml.CollectionNode) -> bool:
    items = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
    return all(isinstance(item, yaml.ScalarNode) for item in items)


def read_text(path: str) -> str:
    if files.size(path) > LARGEST_TEXT:
        raise SfdiError(f"{path} is larger than {LARGEST_TEXT >> 20} MiB. Check that it is the right file.")
    try:
        return files.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SfdiError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None


def read_yaml(path: str) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _TextLoader)
    except SfdiError as error:
        raise UsageError(str(error)) from error
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise UsageError(f"{path} is not valid YAML: {reason}. Correct it.") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold `key: value` lines. Check that it is the right file.")
    return content


def explained(error: ValidationError, model: type[BaseModel]) -> Iterator[str]:
    """One sentence for each thing that pydantic refused."""
    schema = model.model_json_schema()
    known = {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}
    for detail in error.errors():
        place = ".".join(str(step + 1 if isinstance(step, int) else step) for step in detail["loc"])
        if detail["type"] == "extra_forbidden":
            close = get_close_matches(str(detail["loc"][-1]).lower(), known - {detail["loc"][-1]}, 1)
            yield f"{place}: unknown key. " + (f"Did you mean `{close[0]}`?" if close else "Remove it.")
        elif detail["type"] == "missing":
            yield f"{place}: missing. Add it."
        elif detail["type"] == "value_error":
            yield f"{place}: {detail['ctx']['error']}."
        else:
            expected = detail["msg"].replace("Tuple", "The list").replace("tuple", "list")
            yield f"{place}: {expected}; it is {detail['input']!r:.60}."


def refuse(path: str, problems: list[str]) -> UsageError:
    """An error with a line for each problem. Those that name no file of their own are put down to `path`."""
    return UsageError("\n".join(text if text.startswith(("/", "s3://")) else f"{path}: {text}" for text in problems))
