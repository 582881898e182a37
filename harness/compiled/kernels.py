"""Decorators that compile functions with Numba, and the disk cache of the compiled code."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from filelock import FileLock
from llvmlite import binding as llvm
from numba import extending
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from harness.compiled.inline_compiler import InlineCompiler
from harness.utils.paths import PACKAGE_DIRECTORY, get_cache_directory

BOUNDS_CHECK_ENABLED = bool(os.environ.get("HARNESS_CHECK_BOUNDS"))
_JIT_OPTIONS: Any = {"error_model": "numpy", "boundscheck": BOUNDS_CHECK_ENABLED, "no_cfunc_wrapper": True}
# Inline functions are never called from Python or C, so they need neither wrapper.
_INLINE_OPTIONS = _JIT_OPTIONS | {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "pipeline_class": InlineCompiler,
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. The compiled code is cached on disk and releases the GIL.

    Parameters
    ----------
    function : callable
        A function that Numba supports in nopython mode. Division by zero follows NumPy, and indices are
        checked only if HARNESS_CHECK_BOUNDS is set.

    Returns
    -------
    callable
        A Numba dispatcher, which compiles on the first call with each combination of argument types.
    """
    config: Any = numba.config
    user_cache_directory, config.CACHE_DIR = config.CACHE_DIR, _get_cache_directory()
    try:
        dispatcher = numba.njit(cache=True, nogil=True, **_JIT_OPTIONS)(function)
    finally:
        config.CACHE_DIR = user_cache_directory
    _add_compilation_lock(dispatcher)
    _defer_compiler_imports(dispatcher._cache)
    return cast(Function, dispatcher)


def _defer_compiler_imports(function_cache: Any) -> None:
    """Load cached code with Numba's runtime alone.

    Numba would first import its implementations of all NumPy and Python functions, and SciPy's BLAS. That takes
    longer than most commands' work, and only compilation needs it.
    """

    def load_overload(signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return function_cache._load_overload(signature, target_context)

    function_cache.load_overload = load_overload


def _add_compilation_lock(dispatcher: Any) -> None:
    """Serialise the compilation of `dispatcher` across processes.

    Numba's cache has a race: two processes that save different signatures of one kernel at the same time can
    store the code of one signature under the index entry of the other.
    """
    compile_unlocked = dispatcher.compile

    def compile_locked(signature: Any) -> Any:
        cache_directory = Path(dispatcher.stats.cache_path)
        cache_directory.mkdir(parents=True, exist_ok=True)
        with (
            global_compiler_lock,
            FileLock(cache_directory / f"{dispatcher.__name__}.lock", is_singleton=True),
        ):
            return compile_unlocked(signature)

    dispatcher.compile = compile_locked


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a function that kernels call, and that is always inlined into them.

    Parameters
    ----------
    function : callable
        A function that Numba supports in nopython mode.

    Returns
    -------
    callable
        `function` itself. A call from Python runs it uncompiled.
    """
    return cast(Function, extending.register_jitable(**_INLINE_OPTIONS)(function))


def dispatch_on_first_argument[Function: Callable[..., Any]](stub: Function) -> Function:
    """Dispatch calls of `stub` in compiled code on the type of their first argument, a named tuple.

    Dispatch happens at compile time, so a kernel contains only the implementation that it uses.

    Parameters
    ----------
    stub : callable
        Declares the name and signature. A call resolves to the function named ``stub.__name__`` in the module
        that defines the named tuple's class.

    Returns
    -------
    callable
        `stub` itself.
    """

    @extending.overload(stub, jit_options=_INLINE_OPTIONS, strict=False)
    def _(named_tuple_type: Any, *_: Any) -> Any:
        return getattr(sys.modules[named_tuple_type.instance_class.__module__], stub.__name__)

    return stub


def intrinsic(typing_function: Callable[..., Any]) -> Any:
    """Define an operation in LLVM IR, as `numba.extending.intrinsic` does.

    Parameters
    ----------
    typing_function : callable
        Takes a typing context and the Numba type of each argument, and returns ``(signature, generate_ir)``.
        ``generate_ir(context, builder, signature, args)`` emits the instructions.

    Returns
    -------
    callable
        The operation, callable from compiled code only, without the typing context.
    """
    return extending.intrinsic(typing_function)


@cache
def _get_cache_directory() -> str:
    """Return the cache directory, keyed by the kernels' source code, the CPU and the bounds-check mode.

    Numba invalidates a kernel only when its own file changes, so it would run stale code from imported files.
    """
    config: Any = numba.config
    host_cpu = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    key = repr((_read_kernel_sources(), host_cpu, config.CPU_NAME, config.CPU_FEATURES, BOUNDS_CHECK_ENABLED))
    return str(get_cache_directory() / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:16])


def _read_kernel_sources() -> list[bytes]:
    """Read the source of every module that defines a kernel, and of all their transitive imports."""
    sources = {
        ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): path.read_bytes()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }
    pending = [name for name, source in sources.items() if b"from harness.compiled" in source]
    visited = set(pending)
    while pending:
        for module, names in re.findall(rb"from (harness[\w.]*) import (.*)", sources[pending.pop()]):
            imported = {module, *(module + b"." + name for name in names.split(b", "))}
            unvisited = {name.decode() for name in imported} & sources.keys() - visited
            visited |= unvisited
            pending += unvisited
    return [sources[name] for name in sorted(visited)]


class _CompilationListener(event.Listener):
    """Log one warning when the first kernel starts to compile, to explain the delay."""

    has_warned = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.has_warned and compile_event.data["dispatcher"].py_func.__module__.startswith("harness."):
            self.has_warned = True
            logging.getLogger("harness").warning("Compiling the kernels for this machine (once).")

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())
