"""Loading of a telemetry log in which every reading is a sample."""

from pathlib import Path
from typing import Any

from harness.datasets.loading import is_public_dataset, load_fleet, load_public_fleet
from harness.exceptions import InputError
from harness.fleet.fleet import Fleet
from harness.fleet.schema import TableSchema
from harness.io.reading import Source


def load_log(data: Source, data_dir: Path | str | None = None, **column_options: Any) -> Fleet:
    """Load a public data set or a telemetry log for a benchmark. The arguments are as for `benchmark`.

    Raises
    ------
    InputError
        If `landmark` is set, no feature remains, or every episode has a single observation.
    """
    columns = TableSchema.from_mapping(column_options)
    if columns.landmark is not None:
        raise InputError("A benchmark forecasts from every reading. Omit --landmark.")
    fleet = (
        load_public_fleet(str(data), columns, data_dir)
        if is_public_dataset(data)
        else load_fleet(data, columns, all_fail=True)
    )
    if not fleet.observations.features.shape[1] and not fleet.age_feature:
        raise InputError("Every column is dropped; keep at least one.")
    if not fleet.failure_count:
        raise InputError(
            f"{fleet.name}: no unit reaches a threshold, and a benchmark needs failures to score."
        )
    if len(fleet.observations.age) == len(fleet.episodes.end):
        raise InputError(
            f"{fleet.name}: a benchmark needs several readings of each life. For lives, use `tune`."
        )
    return fleet
