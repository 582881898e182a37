"""The forecaster through `harness tune` and `harness predict`, with default settings.

./run python benchmarks/forecasting.py [nasa | hnei | generated | predicting | scania]

`nasa` scores NASA's official test files. It is for reporting: develop on the training files alone.
real_forecasting.py compares the forecaster with its peers on real logs.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import harness
from harness.datasets import cmapss, public
from harness.datasets.download import find_data_file
from harness.datasets.synthetic import make_pump_log
from harness.report.forecaster_result import ForecasterResult

RUL_CAP = 125
PUMP_COLUMNS: dict[str, Any] = {"unit": "pump", "time": "hours", "event": "failed"}
# A child inherits its parent's peak memory, so it is started from a small launcher process.
LAUNCHER = """import os, sys
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, sum(used[:2]), used.ru_maxrss, file=sys.stderr)"""


def run_command(*arguments):
    """Return a command's JSON output and its cost: the CPU time of all processes, and the largest one's memory."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-Sc", LAUNCHER, "harness", *map(str, arguments), "--json"],
        capture_output=True,
        text=True,
    )
    status, cpu_seconds, kilobytes = process.stderr.split()[-3:]
    assert status == "0", process.stderr
    cost = {
        "wall s": time.perf_counter() - start_time,
        "CPU s": float(cpu_seconds),
        "MB": int(kilobytes) / 1024,
    }
    return json.loads(process.stdout), cost


def print_table(rows):
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f"), flush=True)


def require_cmapss_file(name: str) -> Path:
    if (path := find_data_file("cmapss", [name], None)) is None:
        raise FileNotFoundError(
            f"{name} is not in $HARNESS_DATA or the cache. Extract it from CMAPSSData.zip."
        )
    return path


def benchmark_cmapss():
    rows = []
    for subset in cmapss.SUBSETS:
        train_path, test_path, rul_path = (
            require_cmapss_file(f"{part}_{subset}.txt") for part in ("train", "test", "RUL")
        )
        tuning_result, cost = run_command("tune", train_path, "--out", subset)
        truth, log = np.loadtxt(rul_path), cmapss.convert_to_frame(cmapss.read_log(test_path))
        row = {
            "subset": subset,
            "CPU s": cost["CPU s"],
            "coverage in CV": tuning_result["models"][0]["coverage"],
        }
        histories = {
            "RMSE": test_path,
            "last 30": log.groupby("unit").tail(30),
            "last 1": log.groupby("unit").tail(1),
        }
        for name, history in histories.items():
            predictions = harness.predict(subset, history, [RUL_CAP]).rows.assign(truth=truth)
            scores = harness.evaluate(predictions, "truth", f"rul_mean_{RUL_CAP}", cap=RUL_CAP).metrics
            row[name] = scores["rmse"]
            if name == "RMSE":
                is_covered = (predictions["rul_low"] <= truth) & ~(predictions["rul_high"] < truth)
                row |= {"PHM08": scores["phm08"], "coverage on test": is_covered.mean()}
        rows.append(row)
    print_table([*rows, {"subset": "Mean"} | dict(pd.DataFrame(rows).mean(numeric_only=True))])


def benchmark_hnei():
    fleet = public.load_hnei()
    episode, age, features, *_ = fleet.observations
    tuning_result = harness.tune(
        features.assign(cell=episode, cycle=age, left=fleet.episodes.end[episode] - age),
        "cycle",
        unit="cell",
        remaining="left",
    )
    assert isinstance(tuning_result, ForecasterResult)
    print(tuning_result.verdict)
    print_table(tuning_result.models)


def benchmark_synthetic():
    """Train on 20 half-censored fleets, and test each model on 500 held-out pumps at random ages."""
    rows = []
    for seed in range(1, 21):
        model = harness.tune(make_pump_log(150, seed, 0.5)[0], budget=10, **PUMP_COLUMNS).model
        log, lifetimes = make_pump_log(3000, 100 + seed, 0)
        log = log[log["failed"] == 0]
        # A long episode has more readings, and may be sampled twice.
        landmarks = log.sample(500, random_state=seed).rename(columns={"hours": "now"})[["pump", "now"]]
        histories = landmarks.assign(draw=range(500)).merge(log).query("hours <= now")
        predictions = harness.predict(model, histories.assign(pump=histories["draw"]), [500])
        true_rul = landmarks["pump"].map(lifetimes).to_numpy() - predictions.rows["age"]
        is_covered = (predictions.rows["rul_low"] <= true_rul) & ~(predictions.rows["rul_high"] < true_rul)
        rows.append(
            {"coverage": is_covered.mean(), "failures": (true_rul <= 500).sum()}
            | dict(predictions.fleet.iloc[0])
        )
    rows = pd.DataFrame(rows)
    print_table(rows)
    covered_count = rows["failures"].between(rows["low"], rows["high"]).sum()
    print(
        f"Mean coverage {rows['coverage'].mean():.3f}. The fleet's interval covered {covered_count} of 20 counts."
    )


def write_log(path, unit_count, reading_count, sensor_count, failure_fraction):
    """Write a log in which six sensors depend on the wear and 1% of the cells are missing."""
    rng = np.random.default_rng(unit_count)
    failed = rng.random(unit_count) < failure_fraction
    unit, step = np.divmod(np.arange(unit_count * reading_count), reading_count)
    wear = (step + 1) / reading_count * np.where(failed, 1, rng.uniform(0.1, 0.95, unit_count))[unit]
    columns = {"unit": unit, "hours": (step * rng.uniform(5, 15, unit_count)[unit]).round(1)}
    columns["failed"] = (failed[unit] & (step == reading_count - 1)).astype(int)
    for sensor_index in range(sensor_count):
        values = (5000 + 300 * (rng.normal(size=len(unit)) + (4 * wear**2 if sensor_index < 6 else 0))).round(
            3
        )
        columns[f"sensor_{sensor_index}"] = pa.array(values, mask=rng.random(len(unit)) < 0.01)
    pyarrow.csv.write_csv(pa.table(columns), path)
    return ["--unit", "unit", "--time", "hours", "--event", "failed"]


def benchmark_prediction():
    options = write_log("train.csv", 100, 200, 24, 1)
    run_command("tune", "train.csv", *options, "--out", "model")
    write_log("today.csv", 10_000, 200, 24, 0)
    predictions, cost = run_command("predict", "model", "today.csv")
    start_time = time.perf_counter()
    harness.predict("model", "today.csv")
    print_table([{"units": len(predictions["rows"])} | cost | {"Python s": time.perf_counter() - start_time}])


def benchmark_scania_size():
    options = write_log("large.csv", 23_550, 48, 105, 0.1)
    tuning_result, cost = run_command("tune", "large.csv", *options)
    print_table([{"GB of CSV": Path("large.csv").stat().st_size / 1e9} | cost | tuning_result["lead"]])


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    benchmarks = {
        "nasa": benchmark_cmapss,
        "hnei": benchmark_hnei,
        "generated": benchmark_synthetic,
        "predicting": benchmark_prediction,
        "scania": benchmark_scania_size,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
