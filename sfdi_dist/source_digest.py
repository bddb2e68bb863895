"""A digest of our own source, so that a stored result never outlives the code that made it."""

import ast
import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = "sfdi_dist"
_PACKAGE_FOLDER = Path(__file__).parent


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
    digest = hashlib.sha256()
    for module in sorted(modules_reached(*modules)):
        digest.update(f"{module} {_code_digest(module)}\n".encode())
    return digest.hexdigest()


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


def _source_file(module: str) -> Path | None:
    """Where a module's source lies, or None if the name is not that of one of our modules."""
    package, *parts = module.split(".")
    if package != _PACKAGE:
        return None
    path = _PACKAGE_FOLDER.joinpath(*parts)
    for candidate in (path / "__init__.py", path.with_suffix(".py")):
        if candidate.is_file():
            return candidate
    return None


@cache
def _syntax_tree(module: str) -> ast.Module:
    path = _source_file(module)
    if path is None:
        raise ModuleNotFoundError(f"{module!r} is not a module of {_PACKAGE}.")
    return ast.parse(path.read_bytes())


def _our_imports(node: ast.AST) -> list[str]:
    """Our modules that are imported in a statement, or in those nested in it."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names if _source_file(alias.name)]
    if isinstance(node, ast.ImportFrom):
        if node.level:
            raise ValueError(f"Relative imports are not followed. Write {ast.unparse(node)!r} with the full name.")
        source = str(node.module)
        if not _source_file(source):
            return []
        # In `from a import b`, b is either a module of its own or a name in a.
        submodules = [f"{source}.{alias.name}" for alias in node.names]
        return [submodule if _source_file(submodule) else source for submodule in submodules]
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
        return "[" + ",".join(_describe(item) for item in node if not _is_docstring(item)) + "]"
    if isinstance(node, ast.AST):
        fields = [f"{name}={_describe(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
        return f"{type(node).__name__}({','.join(fields)})"
    return ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
