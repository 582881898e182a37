"""A run's manifest.json, whose settings identify the run."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness.exceptions import InputError

FORMAT = 3
MANIFEST_FILE_NAME = "manifest.json"
RUNS_DIRECTORY = Path("runs")


class _Manifest(BaseModel):
    format: int
    created: str = ""
    settings: dict[str, Any]
    versions: list[dict[str, str]] = []


@dataclass(frozen=True)
class Location:
    """A setting that locates an input file. It is stored relative to the run, and does not identify the run.

    The file's content must be identified by another setting, such as its hash.
    """

    path: Path
    suffix: str = ""  # does identify the run: the ":NAME" of FILE.py:NAME


def create_manifest() -> dict[str, Any]:
    """Return the manifest of a new run, without settings."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return _Manifest(format=FORMAT, created=created, settings={}).model_dump()


def read_manifest(directory: Path) -> dict[str, Any]:
    """Read and validate a run's manifest.

    Raises
    ------
    InputError
        If `directory` has no valid manifest, or one of a later format.
    """
    try:
        stored = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
        if (version := int(stored["format"])) <= FORMAT:
            return _Manifest.model_validate(stored).model_dump()
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        raise InputError(
            f"{directory} is not a run directory: it has no readable {MANIFEST_FILE_NAME}."
        ) from None
    raise InputError(f"{directory} has format {version} and this harness reads up to {FORMAT}. Upgrade it.")


def serialize_settings(settings: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return `settings` as the manifest in `directory` stores them."""
    return _to_json(
        settings, lambda location: os.path.relpath(location.path, directory.resolve()) + location.suffix
    )


def find_difference(stored: Any, requested: Any, name: str = "settings") -> str | None:
    """Describe the first difference between a manifest's settings and the requested ones, ignoring locations."""
    if isinstance(requested, Location):
        if isinstance(stored, str) and stored.endswith(requested.suffix):
            return None
        return f"its {name} is {stored!r}, not {f'{requested.path}{requested.suffix}'!r}"
    if isinstance(stored, dict) and isinstance(requested, dict):
        if stored.keys() != requested.keys():
            return f"its {name} is {list(stored)!r}, not {list(requested)!r}"
        return next(filter(None, (find_difference(stored[key], requested[key], key) for key in stored)), None)
    if isinstance(stored, list) and isinstance(requested, list | tuple) and len(stored) == len(requested):
        if not any(find_difference(*pair) for pair in zip(stored, requested, strict=True)):
            return None
    elif stored == requested:
        return None
    return f"its {name} is {stored!r}, not {_to_json(requested, str)!r}"


def find_default_directory(name: str, settings: dict[str, Any]) -> Path:
    """Return the directory under runs/ that holds this run, or else a new one named after its settings."""
    digest = hashlib.sha256(json.dumps(_to_json(settings, lambda location: location.suffix)).encode())
    directory = RUNS_DIRECTORY / f"{name}-{digest.hexdigest()[:8]}"
    if directory.exists():
        return directory
    namesakes = sorted(RUNS_DIRECTORY.glob(f"{name}-{'[0-9a-f]' * 8}"))
    return next((namesake for namesake in namesakes if _holds_run(namesake, settings)), directory)


def _holds_run(directory: Path, settings: dict[str, Any]) -> bool:
    try:
        return find_difference(read_manifest(directory)["settings"], settings) is None
    except InputError, OSError:
        return False


def _to_json(settings: Any, format_location: Callable[[Location], str]) -> Any:
    return json.loads(json.dumps(settings, default=format_location))
