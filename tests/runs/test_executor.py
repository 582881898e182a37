import os
import signal
import subprocess
import sys
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import write_study

from harness.exceptions import InputError, RError, SetupError
from harness.runs.executor import TaskExecutor
from harness.runs.run import Run
from harness.runs.store import RunStore, read_rows
from harness.runs.tasks import Task, task
from harness.search.warm_up import warm_up_kernels


@task("test.scaled", version=1)
def scale_number(factor, number):
    return {"value": [factor * number]}


@task("test.dies", version=1)
def kill_worker(_, counter_path, kill_count):
    with open(counter_path, "a+") as file:
        file.write("x")
    if Path(counter_path).stat().st_size <= kill_count:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


@task("test.complains", version=1)
def warn_and_raise(_, fatal):
    warnings.warn("task warning", stacklevel=1)
    if fatal:
        raise InputError("invalid input")


def inspect_parent_process(_):
    return len(os.listdir(f"/proc/{os.getppid()}/task")), "libR" in Path(
        f"/proc/{os.getppid()}/maps"
    ).read_text()


@pytest.fixture
def executor():
    with closing(TaskExecutor(10, 2, partial(warm_up_kernels, ["logrank"], False, False))) as pool:
        yield pool


def collect_results(executor, *tasks):
    return [result for _, result in executor.iter_results(tasks)]


def test_killed_worker_is_replaced(executor, tmp_path):
    assert collect_results(executor, Task(kill_worker, (tmp_path / "kill_counter", 2))) == ["survived"]


def test_crashing_task_is_logged_after_other_tasks_complete(executor, tmp_path):
    tasks = [
        Task(kill_worker, (str(tmp_path / "kill_counter"), 99)),
        *(Task(scale_number, (number,)) for number in range(5)),
    ]
    with (
        Run(RunStore(tmp_path / "run", "test", {}, {}), executor) as run,
        pytest.raises(SetupError, match="3 times"),
    ):
        run.compute_tasks("stage", "rows", tasks)
    assert sorted(read_rows(tmp_path / "run", "rows")["value"]) == [0, 10, 20, 30, 40]
    assert "kill_counter" in (tmp_path / "run/failures.log").read_text()


@task("test.batch", version=1)
def echo_numbers(_, *numbers):
    if 13 in numbers:
        raise RError("R stopped: invalid number")
    return {"value": numbers}


def test_failing_batch_is_split_to_isolate_failure(executor, tmp_path):
    def split_batch(failed_task):
        return [Task(echo_numbers, (number,)) for number in failed_task.arguments]

    tasks = [Task(echo_numbers, (10, 11)), Task(echo_numbers, (12, 13, 14))]
    with (
        Run(RunStore(tmp_path / "run", "test", {}, {}), executor) as run,
        pytest.raises(SetupError, match=r"1 task.* 13: R stopped: invalid number"),
    ):
        run.compute_tasks("stage", "rows", tasks, split=split_batch)
    assert sorted(read_rows(tmp_path / "run", "rows")["value"]) == [10, 11, 12, 14]


def test_run_aborts_after_too_many_failures(executor, tmp_path):
    with (
        Run(RunStore(tmp_path / "run", "test", {}, {}), executor) as run,
        pytest.raises(SetupError, match="after 31"),
    ):
        run.compute_tasks("stage", "rows", [Task(echo_numbers, (13, number)) for number in range(1000)])


def test_warnings_and_errors_propagate_to_caller(executor, tmp_path):
    with (
        Run(RunStore(tmp_path / "run", "test", {}, {}), executor) as run,
        pytest.warns(UserWarning, match="task warning"),
        pytest.raises(InputError, match="invalid input"),
    ):
        run.compute_tasks("stage", "rows", [Task(warn_and_raise, (True,))])


@pytest.mark.unpatched
def test_workers_are_forked_from_one_thread_without_r():
    with closing(
        TaskExecutor(
            pd.DataFrame({"text": ["a", "b"]}), 1, partial(warm_up_kernels, ["logrank"], False, False)
        )
    ) as executor:
        assert collect_results(executor, Task(inspect_parent_process, ())) == [(1, False)]


@pytest.mark.slow
def test_script_runs_in_thread_without_main_guard(cmapss_datasets):
    Path("script.py").write_text(
        "import concurrent.futures, sys, harness\n"
        f"result = concurrent.futures.ThreadPoolExecutor().submit(harness.grid, {write_study()!r}).result()\n"
        "print(len(result.scores), 'rpy2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "8 False\n"
