"""The time to read a large CSV file, compared with PyArrow, of joining fleet files, and of `evaluate`.

    taskset -c 0 ./run python benchmarks/reading.py [CHECKOUT]

Times are CPU seconds, the minimum of three repeats. CHECKOUT contains an older harness,
whose `evaluate` is run once. Each fleet file is read once, and the larger needs 10 GB of memory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from generated import convert_to_frame, make_dataset

from harness.datasets.loading import load_fleet
from harness.fleet.schema import TableSchema
from harness.fleet.screening import screen_features

ROW_COUNT = 500_000
UNIT_COUNT = 1000
REPEAT_COUNT = 3
UNIT, CYCLE = np.divmod(np.arange(ROW_COUNT), ROW_COUNT // UNIT_COUNT)
LIFETIME_COLUMNS, LOG_COLUMNS = (
    TableSchema(time="hours", event="failed"),
    TableSchema(unit="unit", time="time", event="failed"),
)
AZURE_FLEET_FILE = Path(__file__).resolve().parents[1] / "examples/azure/fleet.toml"
# VmHWM starts afresh in a new program, whereas ru_maxrss includes the parent's peak.
JOIN_SCRIPT = """import re, time
from harness.datasets.loading import load_fleet
from harness.fleet.schema import TableSchema
started = time.process_time()
load_fleet("fleet.toml", TableSchema())
print(time.process_time() - started, int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1e6)
"""
SECOND_CALL_SCRIPT = """import time, harness
harness.evaluate("few.csv", "left", "guess", entity={0!r})
started = time.process_time()
harness.evaluate("many.csv", "left", "guess", entity={0!r})
print(time.process_time() - started)
"""


def generate_layouts():
    """Yield the name, table and columns of each layout. Every table has 22 columns."""
    rng = np.random.default_rng(1)
    lifetimes = convert_to_frame(make_dataset(ROW_COUNT, 19)).round(4)
    yield "Lives", lifetimes.assign(id=np.arange(ROW_COUNT)), LIFETIME_COLUMNS
    texts = {
        "id": [f"P-{row:06}" for row in rng.permutation(ROW_COUNT)],
        "site": rng.choice(["North", "South", "East", "West"], ROW_COUNT),
        "model": rng.choice([f"Model {number}" for number in range(40)], ROW_COUNT),
    }
    yield (
        "Lives, with a text ID and two labels",
        lifetimes.drop(columns=["x17", "x18"]).assign(**texts),
        LIFETIME_COLUMNS,
    )
    failed = (CYCLE.max() == CYCLE) & (UNIT % 3 > 0)
    log = lifetimes.drop(columns="hours").assign(unit=UNIT, time=CYCLE + 1, failed=failed.astype(int))
    yield "Log, by cycle", log, LOG_COLUMNS
    named_log, start = log.assign(unit=[f"Pump {unit}" for unit in UNIT]), np.datetime64("2020-01-01")
    yield "Log, by ISO day", named_log.assign(time=start + UNIT + CYCLE), LOG_COLUMNS
    yield (
        "Log, by ISO second",
        named_log.assign(time=start + (UNIT + 997 * CYCLE).astype("m8[s]")),
        LOG_COLUMNS,
    )


def write_csv(table, path):
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), path, options)


def measure_call(function, *args):
    start_time = time.process_time()
    return function(*args), time.process_time() - start_time


def measure_read(columns):
    """Return the seconds for PyArrow's reader, for reading into a fleet, and for screening."""
    screening_seconds = []

    def measure_screen(*args):
        screened, seconds = measure_call(screen_features, *args)
        screening_seconds.append(seconds)
        return screened

    with mock.patch("harness.fleet.reading.screen_features", measure_screen):
        total_seconds = measure_call(load_fleet, "fleet.csv", columns)[1]
    return (
        measure_call(pyarrow.csv.read_csv, "fleet.csv")[1],
        total_seconds - sum(screening_seconds),
        sum(screening_seconds),
    )


def benchmark_reading():
    for name, table, columns in generate_layouts():
        write_csv(table, "fleet.csv")
        arrow_seconds, read_seconds, screening_seconds = np.min(
            [measure_read(columns) for _ in range(REPEAT_COUNT)], axis=0
        )
        seconds = {
            "Layout": name,
            "PyArrow s": arrow_seconds,
            "Reading s": read_seconds,
            "Screening s": screening_seconds,
        }
        yield seconds | {
            "Reading / PyArrow": read_seconds / arrow_seconds,
            "Both / PyArrow": (read_seconds + screening_seconds) / arrow_seconds,
        }


def write_plant(machine_count):
    """Write the tables of examples/azure/fleet.toml, with a year of hourly readings for each machine."""
    rng, hour_count = np.random.default_rng(1), 8761
    dates = np.datetime64("2015-01-01T06", "s") + np.arange(hour_count).astype("m8[h]")

    def draw_rows(count_per_machine, column, prefix, label_count):
        row_count = count_per_machine * machine_count
        labels = [f"{prefix}{number}" for number in rng.integers(1, label_count + 1, row_count)]
        machines = rng.integers(machine_count, size=row_count)
        return pd.DataFrame({"datetime": rng.choice(dates, row_count), "machineID": machines, column: labels})

    machine, hour = np.divmod(np.arange(machine_count * hour_count), hour_count)
    sensors = {name: rng.normal(100, 10, len(hour)) for name in ("volt", "rotate", "pressure", "vibration")}
    attributes = {"model": rng.choice(list("abcd"), machine_count), "age": rng.integers(0, 20, machine_count)}
    tables = {
        "telemetry": pd.DataFrame({"datetime": dates[hour], "machineID": machine} | sensors),
        "machines": pd.DataFrame({"machineID": np.arange(machine_count)} | attributes),
        "failures": draw_rows(8, "failure", "comp", 4),
        "maint": draw_rows(33, "comp", "comp", 4),
        "errors": draw_rows(39, "errorID", "error", 5),
    }
    Path("data").mkdir(exist_ok=True)
    for name, table in tables.items():
        write_csv(table, f"data/PdM_{name}.csv")
    shutil.copy(AZURE_FLEET_FILE, "fleet.toml")
    return len(hour)


def benchmark_fleet_file():
    """Yield the time and peak memory of one read, in a new process, at Azure's size and at ten times that."""
    for machine_count in (100, 1000):
        reading_count = write_plant(machine_count)
        seconds, gigabytes = map(float, subprocess.check_output([sys.executable, "-c", JOIN_SCRIPT]).split())
        yield {
            "Fleet file, machines": machine_count,
            "Readings": reading_count,
            "s": seconds,
            "GB": gigabytes,
        }


def measure_evaluate(entity, **variables):
    """Return the seconds for the whole command, and for a second call from Python."""

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env=os.environ | variables)

    call_seconds = float(run_python("-c", SECOND_CALL_SCRIPT.format(entity)))
    start_times, options = os.times(), ["--entity", entity] if entity else []
    run_python("-m", "harness", "evaluate", "many.csv", "--truth", "left", "--rul", "guess", *options)
    return sum(os.times()[2:4]) - sum(start_times[2:4]), call_seconds


def benchmark_evaluate(baseline_checkout):
    true_rul, error = np.random.default_rng(1).uniform([0, -30], [300, 30], (ROW_COUNT, 2)).T
    table = pd.DataFrame({"left": true_rul, "guess": abs(true_rul + error), "unit": UNIT})
    write_csv(table, "many.csv")
    write_csv(table[:1000], "few.csv")
    row_seconds, entity_seconds = (
        np.min([measure_evaluate(entity) for _ in range(REPEAT_COUNT)], 0) for entity in (None, "unit")
    )
    results = {
        "evaluate": ["Command", "Python"],
        "s": row_seconds,
        "--entity s": entity_seconds,
        "Ratio": entity_seconds / row_seconds,
    }
    if baseline_checkout:
        baseline_seconds = np.array(measure_evaluate(None, PYTHONPATH=str(baseline_checkout)))
        results |= {"Older s": baseline_seconds, "Now / older": row_seconds / baseline_seconds}
    return results


def main(baseline_checkout):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for rows in (benchmark_reading(), benchmark_fleet_file(), benchmark_evaluate(baseline_checkout)):
            print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".2f"), end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else None)
