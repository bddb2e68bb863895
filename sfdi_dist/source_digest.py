"""A digest of our own source, so that a stored result never outlives the code that made it."""

import ast
import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = "sfdi_dist"
_PACKAGE_FOLDER = Path(__file__).parent
_DIGEST_DIGITS = 64


@cache
def source_digest(*modules: str) -> str:
    """Digest the code of `modules`, and of all our modules that they import, directly or not.

    The files are read, not imported. Comments, docstrings, layout and the package's folder make no difference.
    Imports inside functions count; those under `if TYPE_CHECKING` do not. Data files and libraries are not covered.

    Parameters
    ----------
    modules
        Full names, such as "sfdi_dist.optics.fit", in any order. A package's name stands for its `__init__.py`.

    Returns
    -------
    A SHA-256, as 64 hexadecimal digits.
    """
    # Parsing takes a fifth of a second, so the answer is kept in the user's cache folder until any file changes.
    cache_key = hashlib.sha256(f"{sorted(modules)} {_digest_of_all_text()}".encode()).hexdigest()
    kept = user_cache_path("sfdi-dist") / "source-digests" / cache_key
    with suppress(OSError, ValueError):  # absent or damaged
        answer = bytes.fromhex(kept.read_text("ascii")).hex()  # a ValueError unless it is hexadecimal
        if len(answer) == _DIGEST_DIGITS:
            return answer
    answer = _digest_by_parsing(modules)
    with suppress(OSError):  # a read-only home costs time, not the result
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(answer, "ascii")
    return answer


def _digest_by_parsing(modules: tuple[str, ...]) -> str:
    digest = hashlib.sha256()
    for module in sorted(modules_reached(*modules)):
        digest.update(f"{module} {_code_digest(module)}\n".encode())
    return digest.hexdigest()


def module_of(name: str) -> str:
    """The first part of `module:function`."""
    return name.partition(":")[0]


def modules_reached(*modules: str) -> set[str]:
    """The names of `modules`, and of all our modules that they import, directly or not."""
    reached: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in reached:
            reached.add(module)
            waiting.extend(_our_imports(_syntax_tree(module)))
    return reached


@cache
def _sources() -> dict[str, bytes]:
    """The text of each of our modules, by name. It is read once, so that all digests are of one state of the files."""
    sources = {}
    for path in sorted(_PACKAGE_FOLDER.rglob("[!.]*.py")):
        parts = path.relative_to(_PACKAGE_FOLDER).with_suffix("").parts
        module = ".".join((_PACKAGE, *parts)).removesuffix(".__init__")
        sources[module] = path.read_bytes()
    return sources


@cache
def _digest_of_all_text() -> str:
    digest = hashlib.sha256()
    for module, text in _sources().items():
        digest.update(f"{module} {len(text)}\n".encode())
        digest.update(text)
    return digest.hexdigest()


@cache
def _syntax_tree(module: str) -> ast.Module:
    text = _sources().get(module.removesuffix(".__init__"))
    if text is None:
        raise ModuleNotFoundError(f"{module!r} is not a module of {_PACKAGE}.")
    return ast.parse(text)


def _our_imports(node: ast.AST) -> list[str]:
    """Our modules that are imported in a statement, or in those nested in it."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names if alias.name in _sources()]
    if isinstance(node, ast.ImportFrom):
        if node.level:
            raise ValueError(f"Relative imports are not followed. Write {ast.unparse(node)!r} with the full name.")
        source = str(node.module)
        if source not in _sources():
            return []
        # In `from a import b`, b is either a module of its own or a name in a.
        submodules = [f"{source}.{alias.name}" for alias in node.names]
        return [submodule if submodule in _sources() else source for submodule in submodules]
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        children: list[ast.AST] = list(node.orelse)
    else:
        children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return [module for child in children for module in _our_imports(child)]


@cache
def _code_digest(module: str) -> str:
    return hashlib.sha256(_describe(_syntax_tree(module)).encode()).hexdigest()


def _describe(node: object) -> str:
    """A syntax tree as text. Unlike `ast.dump`, it leaves out docstrings, and empty fields, which vary with Python."""
    if isinstance(node, list):
        items = [_describe(item) for item in node if not _is_docstring(item)]
        return "[" + ",".join(items) + "]"
    if isinstance(node, ast.AST):
        fields = [f"{name}={_describe(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
        return f"{type(node).__name__}({','.join(fields)})"
    return ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
