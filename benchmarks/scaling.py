"""Scaling with workers, the overhead of harness over R, and the overhead of Dask.

./run python benchmarks/scaling.py [workers | r | dask] ...
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated import convert_to_frame

from harness import grid
from harness.runs.initialization import RunOptions
from harness.runs.progress import Progress
from harness.runs.store import read_rows
from harness.studies.exhaustive import estimate_cpu_seconds
from harness.studies.runner import MAX_TASKS_PER_DATASET, TASK_SIZE, open_study
from harness.studies.study import Study

STUDY = """search = "exhaustive"
scoring = {{ protocol = "fresh" }}
data.FD002 = {{ cmapss = "FD002", censor_at = 250 }}
[space]
ntree = [{}]
mtry = {{ from = 1, to = 10 }}
nodesize = [5, 15, 25, 35]
nsplit = {{ from = 5, to = {} }}
"""
PLAIN_R_SCRIPT = """suppressMessages(library(randomForestSRC))
options(rf.cores = 1, mc.cores = 1)
units <- read.csv("units.csv")
for (line in strsplit(readLines("fits.txt"), " ")) {
  fit <- as.integer(line)
  train <- fit[-(1:5)]
  forest <- rfsrc(Surv(hours, failed) ~ ., units[train, ], ntree = fit[1], mtry = fit[2], nodesize = fit[3],
                  nsplit = fit[4], seed = -fit[5], ntime = 0, perf.type = "none")
  predict(forest, units[-train, seq_len(ncol(units) - 2)], perf.type = "none")
}
"""


def measure_seconds(function, *arguments, **keywords):
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def measure_grid(*options):
    with tempfile.TemporaryDirectory() as output_directory:
        command = ["harness", "grid", "study.toml", "--out", output_directory, *map(str, options)]
        return measure_seconds(subprocess.run, command, check=True, capture_output=True)


def benchmark_workers():
    Path("study.toml").write_text(STUDY.format("700, 800, 900, 1000", 14))
    serial_seconds, parallel_seconds = (measure_grid("--jobs", jobs) for jobs in (1, 2))
    print(
        f"A grid of 1,600, whole command: one worker {serial_seconds:.1f} s, two {parallel_seconds:.1f} s; "
        f"ratio {serial_seconds / parallel_seconds:.2f}"
    )


def benchmark_r_overhead():
    Path("study.toml").write_text(STUDY.format("500", 6))
    command = ["harness", "grid", "study.toml", "--engine", "rfsrc", "--jobs", "1", "--out", "in-r"]
    harness_seconds = measure_seconds(subprocess.run, command, check=True, capture_output=True)
    (problem,) = Study.from_file("study.toml").build_problems(None).values()
    fits = []
    for row in read_rows(Path("in-r"), "scores").astype({"mtry": "Int64"}).itertuples():
        configuration = Study.from_file("table3").columns.decode_configuration(row._asdict())
        settings = (
            configuration.ntree,
            configuration.resolve_mtry(problem.data.feature_count),
            configuration.nodesize,
            configuration.nsplit,
        )
        fits += [[*settings, fold.seed, *fold.train + 1] for fold in problem.split(row.fold_seed)]
    Path("fits.txt").write_text("".join(" ".join(map(str, fit)) + "\n" for fit in fits))
    convert_to_frame(problem.data).astype({"failed": int}).to_csv("units.csv", index=False)
    Path("bare.R").write_text(PLAIN_R_SCRIPT)
    r_seconds = measure_seconds(subprocess.run, ["Rscript", "bare.R"], check=True)
    print(
        f"{len(fits)} fits: --engine rfsrc {harness_seconds:.1f} s, "
        f"a plain R loop {r_seconds:.1f} s; {harness_seconds / r_seconds - 1:+.1%}"
    )


class SearchTimer(Progress):
    """Records the completion time of each task of the search stage."""

    def __init__(self):
        self.completion_times = []
        self.is_searching = False

    def begin(self, stage, total, already_done):
        self.is_searching = stage == "Every configuration"

    def advance(self, amount):
        self.completion_times += [time.perf_counter()] * self.is_searching


def benchmark_dask():
    from distributed import LocalCluster

    Path("study.toml").write_text(STUDY.format("700, 800, 900, 1000", 9))
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        local_seconds, dask_seconds = (
            measure_grid("--jobs", 2),
            measure_grid("--scheduler", cluster.scheduler_address),
        )
        print(
            f"A grid of 800, whole command: two local workers {local_seconds:.1f} s, two of Dask's {dask_seconds:.1f} s"
        )
        # Tasks of one tree leave only the cost of sending, scheduling and storing.
        Path("study.toml").write_text(STUDY.format("1", 54))
        TASK_SIZE["fast"] = 1
        timer = SearchTimer()
        grid("study.toml", scheduler=cluster.scheduler_address, progress=timer)
    tasks_per_second = (len(timer.completion_times) - 1) / (
        timer.completion_times[-1] - timer.completion_times[0]
    )
    print(
        f"One client stores {tasks_per_second:.0f} tasks a second, from {len(timer.completion_times):,} tasks"
    )
    with open_study("table3", Study.from_file("table3"), RunOptions()) as runner:
        cpu_seconds, task_count = estimate_cpu_seconds(runner), len(runner.problems) * MAX_TASKS_PER_DATASET
    print(
        f"The exhaustive grid, estimated from a sample: {cpu_seconds / 3600:.1f} CPU-hours in {task_count:,} tasks"
    )
    for core_count in (16, 256, 4096):
        print(
            f"  {core_count:,} cores: {max(cpu_seconds / core_count, task_count / tasks_per_second) / 60:.1f} minutes"
        )


if __name__ == "__main__":
    benchmarks = {
        "workers": benchmark_workers,
        "r": benchmark_r_overhead,
        "dask": benchmark_dask,
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            benchmarks[name]()
