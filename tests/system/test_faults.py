"""Seeded random faults, injected into a real `harness grid` that runs in R. FAULTS=100 injects more."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import HARNESS_COMMAND, is_process_alive, run_harness, wait_until, write_study

from harness import grid

SPACE = "ntree = [400, 500]\nmtry = {from = 2, to = 13}\nnodesize = [15, 20]"
COMMAND = ["grid", "study.toml", "--engine", "rfsrc", "--jobs", "2", "--out", "run"]


def read_score_parts():
    return {path: path.read_bytes() for path in Path("run/scores").glob("*.parquet")}


class CommandUnderTest:
    """The command, restarted whenever it has exited. `saved_parts` holds the parts that must never change."""

    def __init__(self, rng, expected):
        self.rng = rng
        self.expected = expected
        self.saved_parts = {}
        self.process = None
        self.completed_run_count = 0

    def start(self):
        environment = os.environ | {"FAULT_TEST_DIRECTORY": os.getcwd()}
        self.process = psutil.Popen(
            [*HARNESS_COMMAND, *COMMAND], env=environment, stderr=subprocess.PIPE, text=True
        )

    def list_r_workers(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return [
                process
                for child in self.process.children()
                for process in child.children()
                if has_r_loaded(process)
            ]
        return []

    def wait_for_injection_point(self):
        while True:
            if self.process is None:
                self.start()
            wait_until(lambda: self.list_r_workers() or self.process.poll() is not None)
            time.sleep(self.rng.uniform(0, 1))
            # Near its end, the run could finish before the fault had any effect.
            if (
                len(current_parts := read_score_parts()) < self.expected.part_count - 8
                and self.list_r_workers()
            ):
                assert self.saved_parts.items() <= current_parts.items()
                self.saved_parts = current_parts
                return
            self.run_to_completion()

    def assert_exit(self, status, expected_message=""):
        stderr = " ".join(self.process.communicate(timeout=120)[1].split())
        assert (self.process.returncode, expected_message in stderr, "Traceback (most" in stderr) == (
            status,
            True,
            False,
        ), stderr
        wait_until(lambda: not find_orphaned_processes(), 10)
        assert self.saved_parts.items() <= read_score_parts().items()
        self.process = None

    def run_to_completion(self):
        if self.process is None:
            self.start()
        self.assert_exit(0)
        pd.testing.assert_frame_equal(
            pd.read_parquet("run/grid.parquet"), self.expected.scores, check_exact=True
        )
        self.completed_run_count, self.saved_parts = self.completed_run_count + 1, {}
        Path("run").rename(f"completed-{self.completed_run_count}")


def has_r_loaded(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it may end at any moment
        return (
            is_process_alive(process) and "randomForestSRC" in Path(f"/proc/{process.pid}/maps").read_text()
        )
    return False


def find_orphaned_processes():
    processes = psutil.process_iter(["environ"])
    return [
        process
        for process in processes
        if (process.info["environ"] or {}).get("FAULT_TEST_DIRECTORY") == os.getcwd()
    ]


def signal_worker(command, signal_number):
    worker = command.rng.choice(command.list_r_workers())
    worker.send_signal(signal_number)
    wait_until(lambda: not is_process_alive(worker), 20)
    # Wait for progress, since a task whose worker exits three times fails by design.
    part_count = len(read_score_parts())
    wait_until(lambda: len(read_score_parts()) > part_count + 1)


def kill_worker(command):
    signal_worker(command, signal.SIGKILL)


def crash_r(command):
    signal_worker(command, signal.SIGSEGV)


def kill_main_process(command):
    command.process.kill()
    command.assert_exit(-signal.SIGKILL)


def send_interrupt(command):
    command.process.send_signal(signal.SIGINT)
    command.assert_exit(130, "the same command resumes")


def simulate_full_disk(command):
    """Limit the file size, so that the next write is truncated as on a full disk."""
    command.process.rlimit(resource.RLIMIT_FSIZE, (command.rng.randrange(1000),) * 2)
    command.assert_exit(2, "the same command resumes")


def truncate_part(command):
    wait_until(read_score_parts)
    kill_main_process(command)
    path, content = command.rng.choice(sorted(read_score_parts().items()))
    path.write_bytes(content[: command.rng.randrange(len(content))])
    command.start()
    wait_until(lambda: path.read_bytes().endswith(b"PAR1") and path.stat().st_size > 4)
    command.saved_parts.pop(path, None)


def start_second_writer(command):
    command.process.suspend()  # or it might finish first
    assert "Another command is writing" in run_harness(*COMMAND, status=2).stderr
    command.process.resume()


FAULT_INJECTORS = [kill_worker, crash_r, kill_main_process, send_interrupt, simulate_full_disk, truncate_part,
         start_second_writer]  # fmt: skip


@pytest.fixture
def command(rfsrc_engine, cmapss_datasets):
    class ReferenceRun:
        scores = grid(write_study(space=SPACE), engine="rfsrc", out="run").scores
        part_count = len(read_score_parts())

    Path("run").rename("uninterrupted")
    yield CommandUnderTest(random.Random(1), ReferenceRun)
    for process in find_orphaned_processes():
        process.kill()


@pytest.mark.slow
def test_random_faults_lose_no_results_and_leave_no_processes(command):
    faults = [
        FAULT_INJECTORS[index % len(FAULT_INJECTORS)]
        for index in range(int(os.environ.get("FAULTS", len(FAULT_INJECTORS))))
    ]
    command.rng.shuffle(faults)
    for fault in faults:
        command.wait_for_injection_point()
        fault(command)
    command.run_to_completion()
    print(Counter(fault.__name__ for fault in faults), "in", command.completed_run_count, "run(s)")
