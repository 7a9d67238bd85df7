"""Decorators for compiled functions, with a disk cache that a change to any kernel's source invalidates."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from synth.core.hashing import compute_digest
from synth.core.linking import KernelCompiler, SubroutineCompiler
from synth.core.progress import print_notice

_KERNEL_WORDS = "numba", "simd", "kernel"
_NOTICE = "Compiling for this processor. That takes up to a minute, and only the first time."
_print_notice_once = cache(print_notice)
# Code that allocates nothing runs without reference counting, whose atomic updates dominate a short loop.
_ALLOCATION_FREE = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_file_locks = ExitStack()  # taken by `_KernelCache`, and released when `_Kernel.compile` returns
_njit: Any = numba.njit  # its annotations omit the compiler flags


@cache
def _hash_kernel_sources(package: Path) -> str:
    paths = {*Path(__file__).parents[1].rglob("*.py"), *package.rglob("*.py")}
    sources = (path.read_text("utf-8") for path in paths)
    return compute_digest(
        sorted(source for source in sources if any(word in source for word in _KERNEL_WORDS))
    )


class _SourceCache(FunctionCache):
    """Adds all kernel sources to the key. Numba checks only the caller's file, not those of its callees."""

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        function = self._py_func
        package = Path(function.__code__.co_filename).parents[function.__module__.count(".") - 1]
        return *super()._index_key(*arguments), _hash_kernel_sources(package)

    def _load_overload(self, *arguments: Any) -> Any:
        try:
            overload = super()._load_overload(*arguments)
        except Exception:  # unpickling a truncated or corrupt file can raise any type
            overload = None
            self.flush()  # saving reads the index too
        if overload is None:
            _print_notice_once(_NOTICE)
        return overload


class _KernelCache(_SourceCache):
    def load_overload(self, *arguments: Any) -> Any:
        """Omit the base class's import of all of numba, which only code that allocates needs.

        After a miss, take a file lock and look again, so that concurrent processes compile a kernel once.
        """
        if (overload := self._load_overload(*arguments)) is not None:
            return overload
        from filelock import FileLock

        with suppress(OSError):  # the file system has no locks
            _file_locks.enter_context(FileLock(Path(self.cache_path, f"{self._py_func.__name__}.lock")))
        return self._load_overload(*arguments)


def _attach_cache(dispatcher: Any, cache_class: type[_SourceCache]) -> Any:
    with suppress(RuntimeError):  # no cache directory is writable, so every process compiles
        dispatcher._cache = cache_class(dispatcher.py_func)
    return dispatcher


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    return lambda function: _attach_cache(_njit(function, no_cfunc_wrapper=True, **options), _SourceCache)


class _Subroutine(CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Numba would compile a version for each constant argument, and LLVM propagates constants anyway.
        return super().get_call_template([types.unliteral(argument) for argument in arguments], keywords)


def define_subroutine(function: Any, **options: Any) -> Any:
    """Declare an allocation-free `function` that only compiled code calls. `options` are those of `njit`."""
    options |= {**_ALLOCATION_FREE, "no_cpython_wrapper": True}
    return _Subroutine(function, targetoptions=options, pipeline_class=SubroutineCompiler)


class _Kernel(CPUDispatcher):
    """Compiled callers link `subroutine` instead, which needs no wrapper and no machine code of its own."""

    subroutine: Any

    @property
    def _numba_type_(self) -> Any:
        return self.subroutine._numba_type_

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, _file_locks:
            return super().compile(signature)

    def _compilation_chain_init_hook(self) -> None:
        """Numba would import the extensions of every installed package, which no kernel uses."""


def define_kernel(function: Any, **options: Any) -> Any:
    """Declare an allocation-free `function` that Python may call. It releases the GIL, and is cached."""
    target_options = {**_ALLOCATION_FREE, **options, "nogil": True}
    kernel = _Kernel(function, targetoptions=target_options, pipeline_class=KernelCompiler)
    kernel.subroutine = define_subroutine(function, **options)
    return _attach_cache(kernel, _KernelCache)
