"""Task execution on an existing Dask cluster.

Each Dask worker keeps a pool of forked processes, as local execution does. R therefore never shares a thread
with Dask or crashes it, and a task runs exactly as it would locally.
"""

import asyncio
import contextlib
import hashlib
import logging
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import cached_property, partial
from typing import Any

import distributed

from harness.exceptions import SetupError
from harness.runs.executor import SubmitFunction, TaskExecutor
from harness.runs.pool import WorkerExitedError, WorkerPool
from harness.runs.versions import SoftwareRequirements
from harness.utils.paths import PACKAGE_DIRECTORY, get_resource_path

# Enough to saturate thousands of cores, and to make an adaptive cluster scale up.
MAX_QUEUED_TASKS = 10_000
CONNECTION_TIMEOUT_SECONDS = 10
VERSION_MISMATCH_HINT = "Install the same versions on every machine of the cluster, the scheduler's too."


def compute_environment_fingerprint(software: SoftwareRequirements) -> dict[str, str]:
    """Return the software versions and a hash of the source, since two commits can share a version number."""
    sources = sorted(PACKAGE_DIRECTORY.rglob("*.py")) + sorted(get_resource_path("r").glob("*.R"))
    code_hash = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    return software.get_versions() | {"harness's code": code_hash, "distributed": distributed.__version__}


class WorkerPoolPlugin(distributed.WorkerPlugin):
    """One run's data and process pool on a Dask worker, including workers that join later."""

    def __init__(self, name: str, setup_payload: bytes, software: SoftwareRequirements) -> None:
        self.name = name
        self.setup_payload = setup_payload
        self.software = software
        self.expected_fingerprint = compute_environment_fingerprint(software)

    def setup(self, worker: Any) -> None:
        """Create the process pool when the plugin is attached to `worker`."""
        self.pool = WorkerPool(self.setup_payload)
        self.address = worker.address

    async def teardown(self, worker: Any) -> None:
        """Terminate the process pool."""
        await asyncio.to_thread(self.pool.close)

    @cached_property
    def mismatch(self) -> str | None:
        """A message listing how this worker's software differs from the client's, or None."""
        actual = compute_environment_fingerprint(self.software)
        differences = [
            f"{name} is {actual.get(name, 'missing')} there and {version} here"
            for name, version in self.expected_fingerprint.items()
            if actual.get(name) != version
        ]
        return (
            f"Worker {self.address}: {'; '.join(differences)}. {VERSION_MISMATCH_HINT}"
            if differences
            else None
        )


class CleanupPlugin(distributed.SchedulerPlugin):
    """Removes a run's worker plugin when its client disconnects, even after SIGKILL."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self.client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Unregister both plugins if `client` owns the run."""
        if client == self.client:
            scheduler.remove_plugin(self.name)
        if client == self.client and self.name in scheduler.worker_plugins:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


async def find_mismatch(plugin_name: str, dask_worker: Any) -> str | None:
    """Return the software mismatch of `dask_worker`, or None."""
    plugin = dask_worker.plugins.get(
        plugin_name
    )  # a worker that is still joining is checked by its first task
    return await asyncio.to_thread(lambda: plugin and plugin.mismatch)


def run_harness_task(plugin_name: str, request: bytes) -> bytes:
    """Run a pickled task in the current Dask worker's process pool, and return the pickled response."""
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    if plugin.mismatch:
        raise SetupError(plugin.mismatch)
    return plugin.pool.send_request(request)


class ClusterExecutor(TaskExecutor):
    """An executor that uses every thread of the Dask cluster at `address`, or at most `jobs` of them."""

    def __init__(
        self,
        context: Any,
        jobs: int | None,
        warm_up: Callable[[], None],
        address: str,
        software: SoftwareRequirements,
    ) -> None:
        super().__init__(context, jobs, warm_up)
        self._address, self._software = address, software
        if jobs in (None, -1):
            self._max_in_flight = MAX_QUEUED_TASKS

    @property
    def jobs(self) -> int:
        """The number of concurrent tasks. Reading it connects to the cluster."""
        self._ensure_started()
        return min(self._max_in_flight, max(1, sum(self._client.nthreads().values())))

    def _start(self, setup_payload: bytes) -> SubmitFunction:
        try:
            client = distributed.Client(
                self._address, timeout=CONNECTION_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise SetupError(f"No Dask scheduler answers at {self._address}: {error}") from None
        self._client = client
        plugin_name = f"harness-{uuid.uuid4().hex}"
        self._exit_stack.callback(client.close)
        try:
            client.register_plugin(CleanupPlugin(plugin_name, client.id))
            client.register_plugin(WorkerPoolPlugin(plugin_name, setup_payload, self._software))
        except (ImportError, AttributeError, TypeError) as error:
            raise SetupError(
                f"The cluster cannot load this harness: {error}. {VERSION_MISMATCH_HINT}"
            ) from None
        self._exit_stack.callback(self._unregister_plugin, plugin_name)
        if not client.nthreads():
            logging.getLogger("harness").warning("Waiting for the cluster's first worker.")
            client.wait_for_workers(1)
        for mismatch in filter(None, client.run(find_mismatch, plugin_name, on_error="ignore").values()):
            raise SetupError(mismatch)
        return partial(self._submit_request, client.get_executor(pure=False), plugin_name)

    def _unregister_plugin(self, plugin_name: str) -> None:
        """Remove the worker plugin. Unlike `CleanupPlugin` it blocks, so the caller may then close the cluster."""
        if self._client.status == "running":
            with contextlib.suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(plugin_name)

    def _submit_request(self, executor: Any, plugin_name: str, request: bytes) -> Future[bytes]:
        if self._client.status != "running":
            raise self._build_disconnect_error()
        return executor.submit(run_harness_task, plugin_name, request)

    def _unpack_result(self, future: Future[bytes]) -> Any:
        try:
            return super()._unpack_result(future)
        except distributed.KilledWorker:
            return WorkerExitedError("Every Dask worker that ran the task died.")
        except CancelledError:
            raise self._build_disconnect_error() from None

    def _build_disconnect_error(self) -> SetupError:
        return SetupError(f"The scheduler at {self._address} is gone. Run the command again to resume.")
