"""NASA's C-MAPSS turbofan engines (Saxena, Goebel, Simon and Eklund, 2008)."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.datasets.download import download_file, find_data_file, get_source_metadata
from harness.exceptions import InputError
from harness.features.samples import build_episode_samples
from harness.fleet.fleet import Fleet, build_fleet_from_log, mark_group_ends
from harness.fleet.schema import TableSchema
from harness.survival.dataset import SurvivalDataset

READING_COLUMNS = (
    *(f"operational_setting_{number}" for number in range(1, 4)),
    *(f"sensor_{number}" for number in range(1, 22)),
)
FRAME_COLUMNS = ("unit", "cycle", "failed", *READING_COLUMNS)
SUBSETS = ("FD001", "FD002", "FD003", "FD004")


class EngineLog(NamedTuple):
    """One row per engine and cycle, sorted by both."""

    unit: np.ndarray
    cycle: np.ndarray
    readings: np.ndarray
    run_to_failure: bool  # NASA's test_ files stop before their engines fail

    @property
    def is_last_cycle(self) -> np.ndarray:
        """The boolean mask of each engine's last row."""
        return np.append(self.unit[1:] != self.unit[:-1], True)


def find_subset_file(subset: str, data_dir: Path | str | None) -> Path | None:
    """Return the path of the subset's training file or of the archive that contains it, or None."""
    return find_data_file(
        "cmapss", [f"train_{subset}.txt", get_source_metadata("cmapss")["archive"]], data_dir
    )


def load_training_log(subset: str, data_dir: Path | str | None = None) -> EngineLog:
    """Load the training file of `subset`, such as "FD001", downloading it if necessary.

    Raises
    ------
    InputError
        If the file is corrupt or incomplete.
    SetupError
        If the download fails.
    """
    metadata = get_source_metadata("cmapss")
    file_name = f"train_{subset}.txt"
    path = find_subset_file(subset, data_dir) or download_file(
        "cmapss", metadata["archive"], metadata["addresses"], metadata["sha256"]
    )
    try:
        log = read_log(path if path.name == file_name else zipfile.Path(path, file_name))
    except zipfile.BadZipFile, FileNotFoundError:
        raise InputError(
            f"{path} is corrupt or does not contain {file_name}. Remove it to download a new one."
        ) from None
    if len(log.unit) != metadata["rows"][subset]:
        raise InputError(
            f"{path}: NASA's {file_name} has {metadata['rows'][subset]:,} rows and this one {len(log.unit):,}. "
            "Replace it with a complete copy."
        )
    return log


def read_log(file: Path | zipfile.Path) -> EngineLog:
    """Parse a file in NASA's format, raising `InputError` if it is malformed."""
    expected_format = (
        f"A C-MAPSS file has {2 + len(READING_COLUMNS)} numbers a line, separated by spaces, and no header."
    )
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
        table = np.loadtxt(lines, ndmin=2) if any(lines) else np.empty((0, 0))
    except ValueError as error:
        raise InputError(f"{file}: {str(error).split(';')[0].rstrip('.')}. {expected_format}") from None
    if table.shape[1] != 2 + len(READING_COLUMNS) or not np.isfinite(table).all():
        raise InputError(f"{file}: values are missing or extra. {expected_format}")
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    return EngineLog(table[:, 0], table[:, 1], table[:, 2:], not file.name.lower().startswith("test_"))


def is_log_file(path: Path) -> bool:
    """Return whether the first line of `path` has NASA's format."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_characters = file.read(2000)
    return bool(
        re.match(rf"\s*([-+.\deE]+[ \t]+){{{1 + len(READING_COLUMNS)}}}[-+.\deE]+[ \t]*\n", first_characters)
    )


def convert_to_frame(log: EngineLog) -> pd.DataFrame:
    """Convert `log` to a DataFrame with the columns `FRAME_COLUMNS`."""
    columns = [log.unit, log.cycle, log.is_last_cycle & log.run_to_failure, log.readings]
    return pd.DataFrame(np.column_stack(columns), columns=FRAME_COLUMNS)


def convert_to_fleet(log: EngineLog, name: str = "C-MAPSS", censor_at: int | None = None) -> Fleet:
    """Convert `log` to a fleet called `name`, censoring each engine at cycle `censor_at`."""
    is_observed = log.cycle <= (censor_at or np.inf)
    features = pd.DataFrame(log.readings[is_observed], columns=READING_COLUMNS)
    failed = log.is_last_cycle & log.run_to_failure
    fleet = build_fleet_from_log(
        name, features, log.unit[is_observed], log.cycle[is_observed], failed[is_observed]
    )
    return replace(fleet, age_feature="cycle")


def build_engine_dataset(
    log: EngineLog, censor_at: int | None = None, landmark: float | None = None, drop: Sequence[str] = ()
) -> SurvivalDataset:
    """Build a data set with one sample per engine.

    Parameters
    ----------
    log : EngineLog
        The engines' readings.
    censor_at : int, optional
        The cycle at which engines that are still running are censored.
    landmark : float, optional
        If given, the features are the readings at this cycle of the engines that survive it, and time is counted
        from there. Otherwise they are the readings of the last observed cycle.
    drop : sequence of str
        The reading columns to omit.

    Returns
    -------
    SurvivalDataset
        With its features sorted by name.
    """
    fleet = convert_to_fleet(log, censor_at=censor_at).exclude_columns(drop)
    if landmark:
        samples = build_episode_samples(replace(fleet, columns=TableSchema(landmark=landmark)))
        features, time, event = samples.features, samples.time, samples.event
    else:
        features, time, event = (
            fleet.observations.features[mark_group_ends(fleet.observations.episode)],
            fleet.episodes.end,
            fleet.episodes.failed,
        )
    # Sorted by name, as mlr3 passes them to R. The order determines which feature a random draw selects.
    names = tuple(sorted(features))
    return SurvivalDataset(np.ascontiguousarray(features[list(names)]), time, event, names)
