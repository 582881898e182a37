"""Submission of tasks to worker processes, and collection of their results."""

import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from typing import Any

from harness.exceptions import RWarning
from harness.runs.pool import WorkerExitedError, WorkerPool
from harness.runs.tasks import Task
from harness.utils.parallel import resolve_job_count

SubmitFunction = Callable[[bytes], Future[bytes]]


class TaskExecutor:
    """An executor with up to `jobs` local processes, started on first use.

    Parameters
    ----------
    context : object
        The first argument of every task. It is sent to the workers once.
    jobs : int or None
        The maximum number of concurrent tasks. None means one per core.
    warm_up : callable
        Called once, before the workers are forked.
    """

    def __init__(self, context: Any, jobs: int | None, warm_up: Callable[[], None]) -> None:
        self._setup = (context, warm_up)
        self._max_in_flight = resolve_job_count(jobs)
        self._submit: SubmitFunction | None = None
        self._exit_stack = ExitStack()

    @property
    def jobs(self) -> int:
        """The number of concurrent tasks."""
        return self._max_in_flight

    def close(self) -> None:
        """Terminate the workers. They restart if more tasks are submitted."""
        self._submit = None
        self._exit_stack.close()

    def iter_results(
        self, tasks: Iterable[Task], deadline: float | None = None
    ) -> Iterator[tuple[Task, Any]]:
        """Yield each task with its result or exception, in order of completion.

        Tasks that are unfinished at `deadline`, a `time.monotonic` value, are cancelled.
        """
        pending = deque(tasks)
        running: dict[Future[bytes], Task] = {}
        finished: SimpleQueue[Future[bytes]] = SimpleQueue()

        def submit_pending() -> None:
            while pending and len(running) < self._max_in_flight:
                future = self._ensure_started()(pickle.dumps(pending[0][:2]))
                running[future] = pending.popleft()
                future.add_done_callback(finished.put)
                if not finished.empty():
                    return  # storing a result has priority over extending a cluster's queue

        try:
            submit_pending()
            while running:
                future = finished.get(timeout=deadline and max(0, deadline - time.monotonic()))
                task = running.pop(future)
                result = self._unpack_result(future)
                submit_pending()
                yield task, result
        except Empty:
            return
        finally:
            if running:
                self.close()

    def _ensure_started(self) -> SubmitFunction:
        self._submit = self._submit or self._start(pickle.dumps(self._setup))
        return self._submit

    def _start(self, setup_payload: bytes) -> SubmitFunction:
        thread_pool = self._exit_stack.enter_context(ThreadPoolExecutor(self._max_in_flight))
        pool = WorkerPool(setup_payload)
        self._exit_stack.callback(pool.close)
        return lambda request: thread_pool.submit(pool.send_request, request)

    def _unpack_result(self, future: Future[bytes]) -> Any:
        try:
            result, caught_warnings = pickle.loads(future.result())
        except WorkerExitedError as error:
            return error
        for message, is_r_warning in caught_warnings:
            warnings.warn(message, RWarning if is_r_warning else UserWarning, stacklevel=1)
        return result
