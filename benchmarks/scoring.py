"""UniFPE's metrics at scale, compared with scikit-survival's, and the loading of a file of SCANIA's size.

./run python benchmarks/scoring.py [scale | peer | scania]

Each benchmark runs in a separate process, to isolate its peak memory.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from harness.datasets import public
from harness.metrics.mappings import (
    THRESHOLDS,
    build_curve_prediction,
    compute_rul_from_curves,
    compute_sigmoid_curves,
    tune_threshold,
)
from harness.metrics.remaining_life import RANKING_TIME_COUNT, score_prediction

TIMES = np.arange(1000.0)


def make_predictions(row_count):
    rng = np.random.default_rng(1)
    truth = np.append(rng.uniform(0, 1001, row_count - 2), [0, 1001])
    curves = np.empty((row_count, len(TIMES)), np.float32)
    for chunk in np.array_split(np.arange(row_count), 100):
        curves[chunk] = compute_sigmoid_curves(truth[chunk] + rng.normal(30, 100, len(chunk)), TIMES, 80)
    return truth, curves


def score_with_harness(truth, curves):
    metrics = score_prediction(
        truth, build_curve_prediction(curves, TIMES, tune_threshold(curves, TIMES, truth, "mape"))
    ).metrics
    return [metrics[name] for name in ("mape", "ibs", "cindex", "cindex_mean", "auc")]


def score_with_sksurv(truth, curves):
    from sksurv import metrics
    from sksurv.util import Surv

    failed = np.ones(len(truth), bool)
    y = Surv.from_arrays(failed, truth)
    time_indices = TIMES.searchsorted(np.linspace(0, TIMES[-1], RANKING_TIME_COUNT))
    risks = 1 - curves[:, time_indices].astype(float)
    return [
        min(
            np.mean(abs(truth - compute_rul_from_curves(curves, TIMES, theta)) / (truth + 1))
            for theta in THRESHOLDS
        ),
        metrics.integrated_brier_score(y, y, curves, TIMES),
        metrics.concordance_index_censored(failed, truth, -curves.sum(axis=1, dtype=float))[0],
        np.mean([metrics.concordance_index_censored(failed, truth, risk)[0] for risk in risks.T]),
        metrics.cumulative_dynamic_auc(y, y, risks, TIMES[time_indices])[0].mean(),
    ]


def measure_call(function, *args):
    start_time = time.perf_counter()
    return function(*args), time.perf_counter() - start_time


def format_peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


def benchmark_scale():
    score_with_harness(*make_predictions(200))
    seconds = measure_call(score_with_harness, *make_predictions(60_000))[1]
    print(f"60,000 rows on 1,000 times: {seconds:.2f} s, {format_peak_memory()}")


def benchmark_against_sksurv():
    for function in (score_with_harness, score_with_sksurv):
        function(*make_predictions(200))
    (actual, harness_seconds), (expected, sksurv_seconds) = (
        measure_call(function, *make_predictions(10_000))
        for function in (score_with_harness, score_with_sksurv)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    print(
        f"10,000 rows: {harness_seconds:.2f} s; scikit-survival {sksurv_seconds:.1f} s; "
        f"ratio {sksurv_seconds / harness_seconds:.0f}"
    )


def benchmark_scania_size():
    rng = np.random.default_rng(1)
    vehicles = np.arange(23_550)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        outcomes = {"length_of_study_time_step": 500.0, "in_study_repair": (vehicles % 10 == 0).astype(int)}
        specifications = {
            f"Spec_{index}": rng.choice(["Cat0", "Cat1", "Cat2"], len(vehicles)) for index in range(8)
        }
        for file, columns in (("train_tte.csv", outcomes), ("train_specifications.csv", specifications)):
            pd.DataFrame({"vehicle_id": vehicles} | columns).to_csv(directory / file, index=False)
        readings = pd.DataFrame(rng.integers(10**8, size=(48, 105)) / 1).mask(rng.random((48, 105)) < 0.01)
        lines = readings.add_prefix("x").rename_axis("time_step").to_csv().splitlines(keepends=True)
        with (directory / public.SCANIA_READOUTS).open("w") as readouts:
            readouts.write("vehicle_id," + lines[0])
            readouts.writelines(f"{vehicle},{line}" for vehicle in vehicles for line in lines[1:])
        fleet, seconds = measure_call(public.load_scania, directory)
    print(
        f"{len(fleet.observations.age):,} rows of SCANIA's schema, loaded and labelled: "
        f"{seconds:.0f} s, {format_peak_memory()}"
    )


if sys.argv[1:]:
    {"scale": benchmark_scale, "peer": benchmark_against_sksurv, "scania": benchmark_scania_size}[
        sys.argv[1]
    ]()
else:
    for benchmark_name in ("scale", "peer", "scania"):
        subprocess.run([sys.executable, __file__, benchmark_name], check=True)
