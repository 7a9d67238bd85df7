"""A digest of a user's estimator, which covers its parameters and the user's code that it runs."""

import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from synth.core.hashing import compute_digest
from synth.core.plugins import extract_bytecode

_MAX_DEPTH = 32


def compute_object_digest(root: Any) -> str:
    """Hash `root` by value, so that the digest is the same in every process."""
    digests: dict[int, tuple[Any, str]] = {}  # holding each object prevents the reuse of its id

    def hash_value(value: Any, depth: int) -> str:
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return compute_digest(np.asarray(value))
        if value is None or isinstance(value, str | bytes | int | float | complex | range | slice):
            return repr(value)
        if id(value) not in digests:
            digests[id(value)] = value, ""  # ends a reference cycle
            parts = [hash_value(part, depth + 1) for part in _iter_parts(value) if depth < _MAX_DEPTH]
            parts = sorted(parts) if isinstance(value, Set) else parts
            digests[id(value)] = value, compute_digest(type(value).__qualname__, parts)
        return digests[id(value)][1]

    return compute_digest(hash_value(root, 0))


def _is_library_code(definition: Any) -> bool:
    """Whether an installed package defines the function or class `definition`, so its name identifies it."""
    module_name = getattr(definition, "__module__", None) or "builtins"
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    is_standard = path.startswith(sysconfig.get_path("stdlib")) or module_name in sys.builtin_module_names
    is_installed = is_standard or not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return is_installed and module_name != "__main__" and "<" not in getattr(definition, "__qualname__", "")


def _iter_parts(value: Any) -> Iterator[Any]:
    """Yield the objects that determine the behaviour of `value`."""
    match value:
        case Mapping():
            yield from value.items()
        case list() | tuple() | Set() | np.ndarray():
            yield from value.flat if isinstance(value, np.ndarray) else value
        case ModuleType():
            yield value.__name__
        case partial():
            yield from (value.func, value.args, value.keywords)
        case MethodType():
            yield from (value.__func__, value.__self__)
        case staticmethod() | classmethod():
            yield value.__func__
        case CellType():
            with suppress(ValueError):  # the variable is not assigned yet
                yield value.cell_contents
        case property():
            yield value.fget
        case FunctionType() if not _is_library_code(value):
            yield from (extract_bytecode(value), value.__defaults__, value.__kwdefaults__)
            yield from value.__closure__ or ()
            yield [value.__globals__.get(name) for name in _list_names(value.__code__)]
        case type() if not _is_library_code(value):
            yield value.__bases__
            yield {name: member for name, member in vars(value).items() if _is_definition(name, member)}
        case _ if callable(value) and hasattr(value, "__name__"):
            yield from (getattr(value, "__module__", None), getattr(value, "__qualname__", value.__name__))
            yield getattr(value, "__wrapped__", None)
        case _:
            yield from (type(value), _get_state(value))


def _is_definition(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _get_state(value: Any) -> Any:
    """Return the data that pickle would save, or None for an object such as a file or a lock."""
    try:
        return value.__reduce_ex__(4)[1:3]
    except Exception:  # an object's own method can raise any type
        return None


def _list_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _list_names(inner))]
