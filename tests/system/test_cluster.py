"""A real Dask scheduler and worker processes, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import (
    HARNESS_COMMAND,
    REPOSITORY_ROOT,
    is_process_alive,
    make_pump_table,
    run_harness,
    wait_until,
    write_study,
)

from harness import benchmark, grid, tune
from harness.exceptions import SetupError
from harness.runs.progress import Progress
from harness.runs.run import create_executor
from harness.runs.tasks import Task
from harness.runs.versions import SoftwareRequirements

pytestmark = pytest.mark.slow
LARGE_SPACE = "ntree = [500]\nmtry = {from = 2, to = 8}\nnodesize = [3, 9]\nnsplit = {from = 2, to = 21}"


class Cluster:
    def __init__(self, directory):
        self.directory, self.workers = directory, []
        self.scheduler = self._start_process("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        wait_until(lambda: (directory / "address").exists() and (directory / "address").stat().st_size)
        self.address = json.loads((directory / "address").read_text())["address"]

    def _start_process(self, *arguments, **environment):
        loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "address"]
        command = [sys.executable, "-m", "dask", *arguments, *loopback_options]
        return psutil.Popen(command, cwd=self.directory, env=os.environ | environment)

    def add_worker(self, thread_count=1, **environment):
        options = "--no-nanny", "--nthreads", str(thread_count), "--dashboard-address", "127.0.0.1:0"
        self.workers.append(self._start_process("worker", *options, **environment))
        return self.workers[-1]

    def close(self):
        for process in (*self.workers, self.scheduler):
            if process.is_running():
                process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as running_cluster:
        yield running_cluster


def sleep_past_deadline(_):
    time.sleep(600)


def skip_worker_setup():
    pass


def list_score_parts():
    return list(Path("run/scores").glob("*.parquet"))


def test_scores_match_local_run_when_worker_is_replaced(cmapss_datasets, cluster):
    first_worker, state_at_kill = cluster.add_worker(thread_count=2), []

    class FaultInjector(Progress):
        def advance(self, amount):
            if len(list_score_parts()) >= 6 and not state_at_kill:
                state_at_kill.extend(first_worker.children(recursive=True))
                first_worker.kill()
                state_at_kill.append(len(list_score_parts()))
                cluster.add_worker(thread_count=2)

    study = write_study(space=LARGE_SPACE)
    remote = grid(study, scheduler=cluster.address, out="run", progress=FaultInjector())
    *orphans, part_count_at_kill = state_at_kill
    assert part_count_at_kill < len(list_score_parts()) - 3
    assert len(orphans) >= 2
    wait_until(lambda: not any(map(is_process_alive, orphans)), 10)
    pd.testing.assert_frame_equal(remote.scores, grid(study).scores, check_exact=True)
    assert [path.name for path in cluster.directory.iterdir()] == ["address"]


def test_r_engine_tune_and_benchmark_match_local_results(rfsrc_engine, cmapss_datasets, cluster):
    cluster.add_worker(thread_count=2)
    r_result = grid(write_study(), engine="rfsrc", scheduler=cluster.address)
    pd.testing.assert_frame_equal(r_result.scores, grid("study.toml").scores, rtol=0, atol=1e-12)
    space = {"ntree": [20], "mtry": [2], "nodesize": [3, 15]}
    tuning_results, rankings = [], []
    for label, scheduler in (("local", None), ("remote", cluster.address)):
        tuning_results.append(
            tune(make_pump_table(), "hours", "failed", space=space, scheduler=scheduler, out=f"t-{label}")
        )
        rankings.append(benchmark("FD001", ["ElasticNet"], 2, scheduler=scheduler, out=f"b-{label}").models)
    assert (tuning_results[0].best, tuning_results[0].gain) == (
        tuning_results[1].best,
        tuning_results[1].gain,
    )
    pd.testing.assert_frame_equal(
        *(ranking[["model", "mae", "ibs"]] for ranking in rankings), check_exact=True
    )


def test_worker_with_different_code_is_rejected(cmapss_datasets, cluster, tmp_path):
    for directory in ("harness", "r"):
        shutil.copytree(REPOSITORY_ROOT / directory, tmp_path / "other" / directory)
    (tmp_path / "other/r/forest.R").write_text("# another version")
    cluster.add_worker(PYTHONPATH=str(tmp_path / "other"))
    completed_process = run_harness(
        "grid", write_study(), "--scheduler", cluster.address, "--out", "run", status=2
    )
    assert "harness's code is" in " ".join(completed_process.stderr.split())
    assert not list_score_parts()


def test_processes_exit_after_deadline_or_client_kill(cmapss_datasets, cluster):
    import_paths = [REPOSITORY_ROOT, REPOSITORY_ROOT / "tests", REPOSITORY_ROOT / "tests/system"]
    worker = cluster.add_worker(PYTHONPATH=os.pathsep.join(map(str, import_paths)))
    with closing(
        create_executor(None, skip_worker_setup, SoftwareRequirements(), None, cluster.address)
    ) as executor:
        assert executor.jobs == 1
        assert not list(executor.iter_results([Task(sleep_past_deadline, ())], time.monotonic() + 1))
        wait_until(lambda: not worker.children(), 10)
    command = "grid", write_study(space=LARGE_SPACE), "--scheduler", cluster.address, "--out", "run"
    client = subprocess.Popen([*HARNESS_COMMAND, *command])
    wait_until(list_score_parts)
    assert worker.children()
    client.kill()
    client.wait()
    wait_until(lambda: not worker.children(), 10)


def test_lost_scheduler_raises_setup_error(cmapss_datasets, cluster):
    cluster.add_worker()

    class FaultInjector(Progress):
        def advance(self, amount):
            if len(list_score_parts()) == 5:
                cluster.scheduler.kill()

    with pytest.raises(SetupError, match="is gone"):
        grid(write_study(space=LARGE_SPACE), scheduler=cluster.address, out="run", progress=FaultInjector())


def test_address_without_scheduler_raises_setup_error(cmapss_datasets, monkeypatch):
    monkeypatch.setattr("harness.runs.cluster.CONNECTION_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unresponsive_socket.getsockname()[1]}", "pigeon://nowhere"):
            with pytest.raises(SetupError, match="No Dask scheduler"):
                grid(write_study(), scheduler=address)
