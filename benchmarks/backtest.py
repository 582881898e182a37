"""The CPU time of a back-test beyond its training, as the data grows.

    ./run python benchmarks/backtest.py [FLEET_FILE FROM_DATE]

Without arguments it generates hourly fleets: a small one, one with ten times the machines, and one with ten times
the history and the forecast dates. With them it times daily forecasts on that fleet file.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from harness import tune
from harness.commands.backtest import backtest

START = pd.Timestamp("2020-01-01")
TRAINING_BUDGET = 20
FLEET_FILE = """unit = "machine"
time = "date"
readings.file = "readings.parquet"
failures = { file = "failures.parquet", component = "part" }
"""


def write_fleet(directory, machine_count, day_count):
    """Write machines with two parts, each of which has a sensor that rises before it fails."""
    rng, hours = np.random.default_rng(1), np.arange(24 * day_count)
    readings, failures = [], []
    for machine in range(machine_count):
        columns = {"machine": machine, "date": START + pd.to_timedelta(hours, "h")}
        for part in ("seal", "motor"):
            ends = rng.integers(24 * 15, 24 * 60, day_count // 15 + 1).cumsum()
            columns[f"{part} sensor"] = rng.normal(
                np.exp((hours - ends[ends.searchsorted(hours)]) / 200), 0.3
            )
            failures += [(machine, columns["date"][end], part) for end in ends[ends < len(hours)]]
        readings.append(pd.DataFrame(columns))
    pd.concat(readings).to_parquet(directory / "readings.parquet", index=False)
    pd.DataFrame(failures, columns=["machine", "date", "part"]).to_parquet(directory / "failures.parquet")
    (directory / "fleet.toml").write_text(FLEET_FILE)
    return directory / "fleet.toml"


def measure_backtest(label, fleet_file, from_date, output_directory):
    training_seconds = []

    def measure_training(*arguments, **options):
        start_time = time.process_time()
        result = tune(*arguments, **options)
        training_seconds.append(time.process_time() - start_time)
        return result

    start_time = time.process_time()
    with patch("harness.commands.backtest.tune", measure_training):
        result = backtest(
            fleet_file,
            from_date,
            "1d",
            ["1d", "7d", "14d"],
            budget=TRAINING_BUDGET,
            jobs=1,
            out=output_directory,
        )
    seconds = time.process_time() - start_time - sum(training_seconds)
    date_count, row_count = result.forecasts["date"].nunique(), len(result.forecasts)
    print(f"{label}: {date_count:,} dates, {row_count:,} forecasts, {seconds:.1f} CPU-seconds", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        if arguments := sys.argv[1:]:
            measure_backtest(arguments[0], *arguments, Path(name))
            return
        for machine_count, day_count in [(10, 180), (100, 180), (10, 1800)]:
            directory = Path(tempfile.mkdtemp(dir=name))
            fleet_file = write_fleet(directory, machine_count, day_count)
            from_date = START + pd.Timedelta(days=2 * day_count // 3)
            measure_backtest(
                f"{machine_count} machines, {day_count} days", fleet_file, from_date, directory / "output"
            )


if __name__ == "__main__":
    main()
