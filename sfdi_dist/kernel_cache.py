"""Numba's cache on disk, keyed on all that is compiled into a kernel. Numba has no public way to do this.

Numba watches only the file that a kernel is written in. But it also compiles in the functions that the kernel calls
and the constants that it reads, so an edit to another file would leave the old machine code in use. The key is taken
from the live function, not from its files: that needs no parsing, and an edit recompiles only the kernels it changes.
"""

import hashlib
import logging
import os
import sys
from enum import EnumMeta
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, InTreeCacheLocator
from numba.extending import is_jitted
from platformdirs import user_cache_dir


def cache_on_disk(kernel: Any) -> Any:
    """Make a function from `njit` keep its machine code between runs, and return it."""
    if is_jitted(kernel):  # it is a plain function under NUMBA_DISABLE_JIT
        kernel._cache = _KernelCache(kernel)
    return kernel


class _UserFolder(InTreeCacheLocator):
    """One folder for every copy of the source. Numba's own are by path, and each Ray job can have a new one."""

    def get_cache_path(self) -> str:
        return os.environ.get("NUMBA_CACHE_DIR") or os.path.join(user_cache_dir("sfdi-dist"), "kernels")


class _Storage(CompileResultCacheImpl):
    _locator_classes = (_UserFolder, InTreeCacheLocator)  # Numba takes the first that it can write to


@cache
def _say_once_that_we_compile() -> None:
    logging.getLogger(__name__).warning("Compiling for this processor. That takes up to a minute, and only once.")


class _KernelCache(FunctionCache):
    _impl_class = _Storage

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)
        self._kernel = kernel

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba calls this before each compilation. Any earlier, the kernel's helpers may not be defined yet.
        processor = target_context.codegen().magic_tuple()
        # A file for each signature, too: processes that add to one index at once can mix up its entries.
        description = f"{_describe(self._kernel, set())} {signature!r} {processor} {numba.__version__}"
        digest = hashlib.sha256(description.encode()).hexdigest()[:16]
        name = f"{self._kernel.__module__}.{self._kernel.__name__}-{digest}.{sys.implementation.cache_tag}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_stamp=digest)
        compiled = super().load_overload(signature, target_context)
        if compiled is None:
            _say_once_that_we_compile()
        return compiled


def _describe(value: Any, seen: set[FunctionType]) -> str:
    """Text that changes whenever `value` would compile differently. `seen` gathers the functions described so far."""
    if is_jitted(value):
        return _describe(value.targetoptions, seen) + _describe_function(value.py_func, seen)
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, dict):
        return _describe(sorted(value.items()), seen)
    if isinstance(value, set | frozenset):
        return str(sorted(_describe(item, seen) for item in value))
    if isinstance(value, tuple | list):
        kind = _describe(type(value), seen)
        items = ", ".join(_describe(item, seen) for item in value)
        return f"{kind}({items})"
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_names, value.co_consts), seen)
    if isinstance(value, EnumMeta):
        return repr(dict(value.__members__))
    if isinstance(value, type) and hasattr(value, "_fields"):  # a NamedTuple, whose fields are compiled by position
        return repr(value) + _describe(list(value.__annotations__.items()), seen)
    return getattr(value, "__name__", None) or repr(value)


def _describe_function(function: FunctionType, seen: set[FunctionType]) -> str:
    """Text for all that a function compiles from: its code, arguments, closure and globals, but not its docstring."""
    if function in seen:
        return f"{function.__module__}.{function.__name__}"
    seen.add(function)
    code = function.__code__
    constants = list(code.co_consts)
    if function.__doc__ in constants[:1]:
        constants[0] = None  # as in a function without a docstring
    parts = [
        code.replace(co_consts=tuple(constants)),
        code.co_varnames[: code.co_argcount],  # the names of its arguments
        function.__defaults__,
        function.__annotations__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        _globals_read(function),
    ]
    return _describe(parts, seen)


def _globals_read(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and the attributes that it may take from other modules of its package."""
    names = _names_in(function.__code__)
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    package = function.__module__.partition(".")[0]
    for module in list(found.values()):
        if isinstance(module, ModuleType) and module.__name__.partition(".")[0] == package:
            found |= {f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)}
    return found


def _names_in(code: CodeType) -> set[str]:
    """The names of the globals and attributes that this code uses."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # an inner function or a comprehension
            names |= _names_in(constant)
    return names
