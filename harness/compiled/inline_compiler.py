"""A Numba compiler pipeline that stops at LLVM IR, for functions that are only ever inlined into kernels.

By default Numba optimises each function and emits machine code for it, then repeats both steps in every direct and
indirect caller. With this pipeline only the kernel is optimised and emitted, which halves compilation time.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _InlineLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # the module that callers link against
        _set_linkage(self._shared_module, "linkonce_odr")
        _set_linkage(self._final_module, "available_externally")  # suppresses machine code emission


def _set_linkage(module: Any, linkage: str) -> None:
    for function in module.functions:
        if not function.is_declaration:
            function.linkage = linkage


class InlineCompiler(Compiler):
    """Numba's default pipeline without LLVM optimisation and machine code emission. Pass as `pipeline_class`."""

    def define_pipelines(self) -> Any:
        """Return the default pipelines, which emit into a library that is never optimised."""
        self.state.library = _InlineLibrary(self.state.targetctx.codegen(), "inline")
        return super().define_pipelines()
