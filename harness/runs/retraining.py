"""Retraining into a run directory: which runs may be superseded, and the archive of earlier models."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness.exceptions import InputError
from harness.fleet.fleet import Fleet
from harness.fleet.schema import format_flag
from harness.io.table import normalize_name
from harness.models.persistence import MODEL_FILE, Model, load_model
from harness.runs.manifest import MANIFEST_FILE_NAME, find_difference
from harness.runs.outputs import OutputWriter
from harness.utils.atomic_write import TEMPORARY_SUFFIX, write_files_atomically

ARCHIVE_DIRECTORY = "previous"
_ARCHIVE_PATTERN = "[0-9]" * 5 + "-" + "[0-9a-f]" * 12
# The column options that define what a failure and an age are.
OUTCOME_OPTIONS = ("time", "remaining", "event", "event_value", "running_value", "unit", "landmark")
# Of the smaller set of feature columns. Screening can add or drop a few as the data grows.
MIN_SHARED_COLUMN_FRACTION = 0.5


class Retraining(NamedTuple):
    """The policy by which `tune` on `fleet` supersedes the run in its directory."""

    fleet: Fleet

    def can_supersede(
        self, directory: Path, stored_settings: dict[str, Any], settings: dict[str, Any]
    ) -> bool:
        """Return whether `directory` holds a model of the same fleet, trained on other data or by an earlier release.

        Raises
        ------
        InputError
            If it holds a model of another fleet or outcome.
        """
        if MODEL_FILE not in OutputWriter(directory, "tune").recorded_names:
            return False
        model = load_model(directory)
        if difference := _find_fleet_difference(model, self.fleet):
            raise InputError(f"{directory} holds another run: {difference}. Choose another --out.")
        return model.record is None or bool(find_difference(stored_settings.get("data"), settings["data"]))

    def supersede(self, directory: Path) -> None:
        """Copy the directory's model and report to the archive, and delete its task results.

        The originals stay until `tune` replaces them, so `predict` has a model at every moment.
        """
        model_id, archives = load_model(directory).id, list_archives(directory)
        if not archives or not archives[-1].name.endswith(model_id):
            number = int(archives[-1].name[:5]) + 1 if archives else 1
            names = [MANIFEST_FILE_NAME, *OutputWriter(directory, "tune").recorded_names]
            _copy_atomically(directory, names, directory / ARCHIVE_DIRECTORY / f"{number:05}-{model_id}")
        # A task's key does not depend on the data, so the new run must not find these.
        for path in list(directory.glob(f"*/{'[0-9a-f]' * 24}.parquet")):
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()


def list_archives(directory: Path) -> list[Path]:
    """Return the directories of the models that retraining superseded in `directory`, from the oldest."""
    return sorted((directory / ARCHIVE_DIRECTORY).glob(_ARCHIVE_PATTERN))


def _copy_atomically(source: Path, names: Iterable[str], destination: Path) -> None:
    """Create the directory `destination` with those of the files `names` that `source` has."""
    staging_directory = destination.with_name(destination.name + TEMPORARY_SUFFIX)
    staging_directory.mkdir(parents=True, exist_ok=True)
    try:
        for name in names:
            if (source / name).is_file():
                write_files_atomically({staging_directory / name: (source / name).read_bytes()})
        staging_directory.rename(destination)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _find_fleet_difference(model: Model, fleet: Fleet) -> str | None:
    """Describe the first difference which shows that `model` is of another fleet or outcome than `fleet`."""
    schema = model.template
    if schema.layout != fleet.layout:
        return f"its layout is {schema.layout}, not {fleet.layout}"
    if schema.time_unit != fleet.time_unit:
        return f"its time unit is {schema.time_unit}, not {fleet.time_unit}"
    for name in OUTCOME_OPTIONS:
        stored, requested = getattr(schema.columns, name), getattr(fleet.columns, name)
        if normalize_name(str(stored)) != normalize_name(str(requested)):
            return f"its {format_flag(name)} is {stored!r}, not {requested!r}"
    stored_columns = {normalize_name(encoder.column) for encoder in model.encoding.column_encoders}
    columns = set(map(normalize_name, fleet.observations.features))
    shared_count = len(stored_columns & columns)
    if shared_count < MIN_SHARED_COLUMN_FRACTION * min(len(stored_columns), len(columns)):
        return f"only {shared_count} of its model's {len(stored_columns)} feature columns are in {fleet.name}"
    return None
