"""Where a run's study file and input files are. Paths are stored relative to the run directory."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from harness.datasets.bundled import is_example
from harness.runs.store import RunStore, read_rows
from harness.studies.dataset_config import PATH_FIELDS
from harness.studies.user_code import is_code_reference

# The study file determines no score, so it is stored as a table of the run and not among its settings.
TABLE, KEY = "source", "study"


def map_paths(study: Mapping[str, Any], convert: Callable[[Path, str], Any]) -> dict[str, Any]:
    """Return a serialized study with `convert(path, suffix)` in place of each data file and FILE.py:NAME."""

    def convert_reference(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: convert_reference(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(convert_reference, value))
        if not is_code_reference(value):
            return value
        file, _, name = value.rpartition(":")
        return convert(Path(file), f":{name}")

    def convert_files(section: dict[str, Any]) -> dict[str, Any]:
        return section | {
            name: convert(Path(file), "")
            for name in PATH_FIELDS
            if (file := section.get(name)) and not is_example(file)
        }

    data = {name: convert_files(source) for name, source in study["data"].items()}
    code = {key: convert_reference(study[key]) for key in ("learner", "scoring") if key in study}
    return {**study, **code, "scoring": convert_files(code["scoring"]), "data": data}


def save_study_source(store: RunStore, config: str | Path, overrides: dict[str, Any]) -> None:
    """Record the study's file or built-in name, and the options that overrode its settings."""
    is_file = Path(config).is_file()
    file = os.path.relpath(Path(config).resolve(), store.directory.resolve()) if is_file else str(config)
    store.save_part(TABLE, KEY, pa.table({"file": [file], "overrides": [json.dumps(overrides)]}))


def load_study_source(run_directory: Path) -> tuple[str, dict[str, Any]] | None:
    """Return what `save_study_source` last recorded, or None if `grid` did not write the run."""
    rows = read_rows(run_directory, TABLE)
    if rows.empty:
        return None
    path = (run_directory / rows["file"][0]).resolve()
    return str(path) if path.is_file() else rows["file"][0], json.loads(rows["overrides"][0])
