"""Numba pipelines that optimise the code of an allocation-free kernel once.

By default numba optimises each function twice and generates its machine code, and repeats both for every
caller that links it in. Here a subroutine stays unoptimised LLVM IR, and only the kernel is optimised.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_WRAPPER_PREFIX = "_ZN7cpython"  # of the function that unboxes a kernel's arguments


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _KernelLibrary(_Library):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            # The wrapper mostly calls Python's API, and would otherwise get its own copy of the kernel.
            if function.name.startswith(_WRAPPER_PREFIX):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)


class _SubroutineLibrary(_Library):
    # Numba stores a pointer to the Python environment in the machine code, which a subroutine lacks.
    codegen: Any = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):
    library_class: type[_Library] = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class SubroutineCompiler(KernelCompiler):
    library_class = _SubroutineLibrary
