"""Memoized task execution: workers compute a task once, and the run store supplies it afterwards."""

import io
import textwrap
import traceback
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from harness.exceptions import InputError, SetupError
from harness.runs.executor import TaskExecutor
from harness.runs.progress import Progress
from harness.runs.store import RunStore, concatenate_parts
from harness.runs.tasks import Task
from harness.runs.versions import SoftwareRequirements

FAILURE_LOG_NAME = "failures.log"
# More failures than this indicate a fault of the environment, not of individual configurations.
MAX_FAILURES_PER_STAGE = 30
# Close to the longest timeout that a system call accepts.
MAX_BUDGET_SECONDS = 2_000_000


def create_executor(
    context: Any,
    warm_up: Callable[[], None],
    software: SoftwareRequirements,
    jobs: int | None,
    scheduler: str | None,
) -> TaskExecutor:
    """Create a local executor, or a Dask executor if `scheduler` is an address.

    Raises
    ------
    InputError
        If `scheduler` is blank.
    SetupError
        If `scheduler` is set and Dask is not installed.
    """
    if scheduler is None:
        return TaskExecutor(context, jobs, warm_up)
    if not scheduler.strip():
        raise InputError("The scheduler's address is empty. Expected tcp://HOST:8786.")
    if not find_spec("distributed"):
        raise SetupError("A scheduler needs Dask. Install the extra 'cluster'.")
    from harness.runs.cluster import ClusterExecutor

    return ClusterExecutor(context, jobs, warm_up, scheduler, software)


class Run:
    """An open run directory, with the executor that computes its missing tasks."""

    def __init__(self, store: RunStore, workers: TaskExecutor, progress: Progress | None = None) -> None:
        self.store = store
        self.executor = workers
        self.progress = progress or Progress()
        self._failure_log = io.StringIO()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self.progress.end()
        self.executor.close()
        self.store.close()
        if exception_type and issubclass(exception_type, KeyboardInterrupt | OSError):
            self.progress.report_message(
                f"Stopped. Finished work is in {self.store.directory}; the same command resumes."
            )

    def compute_tasks(
        self,
        stage: str,
        table: str,
        tasks: Sequence[Task],
        deadline: float | None = None,
        split: Callable[[Task], list[Task]] | None = None,
    ) -> pd.DataFrame:
        """Compute or load `tasks`, and concatenate their rows in task order.

        Parameters
        ----------
        stage : str
            The progress label.
        table : str
            The stored table that holds the results.
        tasks : sequence of Task
            Each returns a dict of columns.
        deadline : float, optional
            A `time.monotonic` value. Tasks that are unfinished by then are omitted.
        split : callable, optional
            Divides a failed task into subtasks, which are retried to isolate the failure and store the rest.

        Returns
        -------
        DataFrame

        Raises
        ------
        InputError
            As soon as a task raises it.
        SetupError
            If a task fails otherwise.
        """
        results = self.attempt_tasks(stage, table, tasks, deadline, fatal=InputError)
        if split and _collect_failures(tasks, results):
            tasks = [
                subtask
                for task, result in zip(tasks, results, strict=True)
                for subtask in (split(task) if isinstance(result, Exception) else [task])
            ]
            results = self.attempt_tasks(stage, table, tasks, deadline, fatal=InputError)
        if failures := _collect_failures(tasks, results):
            raise self._build_failure_error(
                f"{len(failures)} task(s) failed, and all others are saved", *failures[0]
            )
        return concatenate_parts([part for part in results if part is not None])

    def attempt_tasks(
        self,
        stage: str,
        table: str,
        tasks: Sequence[Task],
        deadline: float | None,
        fatal: type[Exception] | tuple[()] = (),
    ) -> list[Any]:
        """Compute or load `tasks` as `compute_tasks` does, but return exceptions unless their type is `fatal`.

        Failures are logged and never stored, so a resumed run retries them.

        Returns
        -------
        list
            For each task: its Arrow table, its exception, or None if it was unfinished at `deadline`.
        """
        keys = {id(task): self.store.compute_key(task) for task in tasks}
        results = {key: self.store.load_part(table, key) for key in keys.values()}
        pending_tasks = [task for task in tasks if results[keys[id(task)]] is None]
        total_cost = sum(task.cost for task in tasks)
        failure_count = 0
        self.progress.begin(stage, total_cost, total_cost - sum(task.cost for task in pending_tasks))
        for task, result in self.executor.iter_results(pending_tasks, deadline):
            if isinstance(result, fatal):
                raise result
            if isinstance(result, Exception):
                print(
                    stage, *task.arguments, "\n", *traceback.format_exception(result), file=self._failure_log
                )
                self.store.outputs.write_files({FAILURE_LOG_NAME: self._failure_log.getvalue().encode()})
                if (failure_count := failure_count + 1) > MAX_FAILURES_PER_STAGE:
                    raise self._build_failure_error(
                        f"Stopped after {failure_count} tasks failed", task, result
                    )
            else:
                self.store.save_part(table, keys[id(task)], result := pa.table(result))
            results[keys[id(task)]] = result
            self.progress.advance(task.cost)
        self.progress.end()
        return [results[keys[id(task)]] for task in tasks]

    def _build_failure_error(self, summary: str, task: Task, error: Exception) -> SetupError:
        task_description = textwrap.shorten(" ".join(map(str, task.arguments)), 250)
        return SetupError(
            f"{summary}. See {self.store.directory / FAILURE_LOG_NAME}. One of them, {task_description}: {error}"
        )


def _collect_failures(tasks: Sequence[Task], results: list[Any]) -> list[tuple[Task, Exception]]:
    return [
        (task, result) for task, result in zip(tasks, results, strict=True) if isinstance(result, Exception)
    ]


def validate_budget(seconds: float) -> None:
    """Raise InputError unless 0 < `seconds` <= `MAX_BUDGET_SECONDS`."""
    if not 0 < seconds <= MAX_BUDGET_SECONDS:
        raise InputError(
            f"The budget must be above 0 and at most {MAX_BUDGET_SECONDS:,} seconds, not {seconds:g}."
        )
