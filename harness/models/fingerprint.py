"""A hash of an object and its code, so that stored results are not reused after a model is edited."""

import dis
import hashlib
import importlib.util
import io
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

# Replaces harness's own version, so that an upgrade leaves the stored runs of users' code resumable, like those of the
# built-in learners. Stored fingerprints contain this value, so it never changes.
_HARNESS_IDENTITY = ["0.1.0"]


def compute_fingerprint(value: object) -> str:
    """Return a SHA-256 hex digest of the pickled `value` and of the packages that it depends on.

    An installed library is identified by its version, and the user's modules by their source code. harness's own
    version is not included.
    """
    pickled = io.BytesIO()
    pickler = _ModuleRecordingPickler(pickled)
    pickler.dump(value)
    package_identities: dict[str, object] = {}
    pending_modules = list(pickler.modules)
    while pending_modules:
        package = pending_modules.pop().partition(".")[0]
        if package and package not in package_identities:
            sources = [path.read_bytes() for path in _find_user_sources(package)]
            package_identities[package] = sources or _list_versions(package)
            pending_modules += [name for source in sources for name in _list_source_imports(source)]
    return hashlib.sha256(pickled.getvalue() + repr(sorted(package_identities.items())).encode()).hexdigest()


class _ModuleRecordingPickler(cloudpickle.Pickler):
    """Records the modules of the objects that are pickled by reference. Its output is never unpickled."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self._classes: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, CodeType):
            self.modules.update(_iter_code_imports(value))
            # Omit the file name and line numbers, which change with each cell that a notebook runs.
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames),)
        elif isinstance(value, FunctionType | type) and not _is_pickled_by_value(value):
            self.modules.add(value.__module__)
        elif isinstance(value, FunctionType):
            # cloudpickle would add the function's __file__, which changes when a project is moved.
            self.globals_ref.setdefault(id(value.__globals__), {"__name__": value.__module__})
        elif isinstance(value, type):
            # cloudpickle would give the class a random tracking ID.
            members = {} if value in self._classes else vars(value)
            self._classes.add(value)
            body = [
                (name, member) for name, member in members.items() if name not in _IGNORED_CLASS_ATTRIBUTES
            ]
            return _ClassPlaceholder, (value.__name__, value.__bases__, body)
        return super().reducer_override(value)


_IGNORED_CLASS_ATTRIBUTES = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}


class _ClassPlaceholder:
    """Replaces a class that is defined in a script or a function."""


def _is_pickled_by_value(value: FunctionType | type) -> bool:
    return value.__module__ in (None, "__main__", "<run_path>") or "<locals>" in value.__qualname__


@cache
def _get_distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _list_versions(package: str) -> list[str]:
    """Return the versions of the distributions that provide `package`."""
    if package == "harness":
        return _HARNESS_IDENTITY
    return list(map(metadata.version, _get_distributions().get(package, [])))


def _find_user_sources(package: str) -> list[Path]:
    """Return the package's source files, or none for the standard library and non-editable installations."""
    if package in {"harness", "__main__", *sys.stdlib_module_names}:
        return []
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a module created at run time has no spec
        return []
    locations = [] if spec is None else map(Path, spec.submodule_search_locations or [spec.origin or ""])
    user_locations = [
        location for location in locations if not {"site-packages", "dist-packages"} & set(location.parts)
    ]
    files = [
        file for location in user_locations if location.name for file in (location, *location.rglob("*.py"))
    ]
    return sorted(file for file in files if file.suffix == ".py" and file.is_file())


def _list_source_imports(source: bytes) -> list[str]:
    try:
        return list(_iter_code_imports(compile(source, "", "exec")))
    except SyntaxError:  # the module cannot be imported either
        return []


def _iter_code_imports(code: CodeType) -> Iterator[str]:
    yield from (
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "IMPORT_NAME"
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_imports(constant)
