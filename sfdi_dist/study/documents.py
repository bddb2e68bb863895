"""YAML documents that people write, and what is wrong with them in plain words."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from sfdi_dist.errors import SfdiError, UsageError
from sfdi_dist.storage import files

LARGEST_TEXT = 256 << 20  # bytes
_WORDS_FOR_NOTHING = ("", "~", "null")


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
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.YAMLError(f"line {line}: put quotes around a path that has braces")
            if key.value in seen:
                raise yaml.YAMLError(f"line {line}: `{key.value}` is given twice")
            seen.add(key.value)
            if not _is_left_empty(value):
                mapping[key.value] = self.construct_object(value, deep=True)  # type: ignore[no-untyped-call]
        return mapping


def _is_left_empty(node: yaml.Node) -> bool:
    """Whether a value is blank, `~` or `null`, so that its key takes its default. In quotes these are plain text."""
    is_unquoted_value = isinstance(node, yaml.ScalarNode) and not node.style
    return is_unquoted_value and node.value in _WORDS_FOR_NOTHING


def _is_flat(node: yaml.CollectionNode) -> bool:
    """Whether a list or a mapping holds no further lists or mappings."""
    items = node.value
    if isinstance(node, yaml.MappingNode):
        items = [value for _, value in node.value]
    return all(isinstance(item, yaml.ScalarNode) for item in items)


def read_text(path: str) -> str:
    """A UTF-8 file's text, without its byte-order mark."""
    if files.size(path) > LARGEST_TEXT:
        raise SfdiError(f"{path} is larger than {LARGEST_TEXT >> 20} MiB. Check that it is the right file.")
    try:
        return files.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SfdiError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None


def read_yaml(path: str) -> dict[str, Any]:
    """A YAML file's mapping, with every value as text and without the keys that are left empty."""
    try:
        content = yaml.load(read_text(path), _TextLoader)
    except SfdiError as error:
        raise UsageError(str(error)) from error
    except (yaml.YAMLError, RecursionError) as error:
        reason = str(error).replace('in "<unicode string>", ', "at ")
        raise UsageError(f"{path} is not valid YAML: {' '.join(reason.split())}. Correct it.") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold `key: value` lines. Check that it is the right file.")
    return content


def explained(error: ValidationError, expected: type[BaseModel]) -> Iterator[str]:
    """One sentence for each thing that pydantic refused in validating an `expected`."""
    for detail in error.errors():
        if detail["type"] == "extra_forbidden":
            fault = f"unknown key. {_advice_on_key(str(detail['loc'][-1]), expected)}"
        elif detail["type"] == "missing":
            fault = "missing. Add it."
        elif detail["type"] == "value_error":
            fault = f"{detail['ctx']['error']}."
        else:
            rule = detail["msg"].replace("Tuple", "The list").replace("tuple", "list")
            fault = f"{rule}; it is {detail['input']!r:.60}."
        steps = [str(step + 1) if isinstance(step, int) else step for step in detail["loc"]]  # people count from 1
        yield f"{'.'.join(steps)}: {fault}" if steps else fault


def _advice_on_key(key: str, expected: type[BaseModel]) -> str:
    """A sentence that suggests the known key most like this unknown one, or else to remove it."""
    schema = expected.model_json_schema()
    known = set()
    for section in (schema, *schema.get("$defs", {}).values()):
        known.update(section.get("properties", ()))
    known.discard(key)  # it may be right in another section
    close = get_close_matches(key.lower(), known, n=1)
    return f"Did you mean `{close[0]}`?" if close else "Remove it."


def refuse(path: str, problems: list[str]) -> UsageError:
    """An error with a line for each problem. Those that name no file of their own are put down to `path`."""
    lines = []
    for problem in problems:
        names_its_file = problem.startswith("/") or files.is_remote(problem)
        lines.append(problem if names_its_file else f"{path}: {problem}")
    return UsageError("\n".join(lines))
