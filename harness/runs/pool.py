"""A pool of local worker processes. It forwards pickled requests and responses without unpickling them."""

import os
import subprocess
import sys
import threading
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle

from harness.exceptions import SetupError

MAX_ATTEMPTS = 3
# Forking is safe only from a single thread. The last variable keeps PyArrow's allocator from starting one.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "RF_CORES"], "1"
) | {"JE_ARROW_MALLOC_CONF": "background_thread:false"}


class WorkerExitedError(SetupError):
    """A task's worker process exited on every attempt."""


class WorkerPool:
    """One worker process per concurrent caller, forked on first use. See fork_server.py."""

    def __init__(self, setup_payload: bytes) -> None:
        self._setup_payload = setup_payload
        self._closed = False
        self._lock = threading.Lock()
        self._server: subprocess.Popen[bytes] | None = None
        self._idle_connections: list[Connection] = []

    def send_request(self, request: bytes) -> bytes:
        """Send `request` to a worker and return its response, retrying on another worker if that one exits.

        Raises
        ------
        WorkerExitedError
            If `MAX_ATTEMPTS` workers exit.
        """
        for _ in range(MAX_ATTEMPTS):
            connection = self._acquire_connection()
            try:
                connection.send_bytes(request)
                response = connection.recv_bytes()
            except EOFError, OSError:
                connection.close()
            else:
                self._idle_connections.append(connection)
                return response
        raise WorkerExitedError(
            f"The task's worker exited {MAX_ATTEMPTS} times, from a crash or lack of memory."
        )

    def close(self) -> None:
        """Terminate every worker, including busy ones."""
        self._closed = True
        if self._server:
            self._server.terminate()  # interrupts a warm-up, during which a caller may hold the lock
        with self._lock:
            if self._server:
                for connection in (self._control_connection, *self._idle_connections):
                    connection.close()
                self._server.terminate()
                self._server.wait()

    def _acquire_connection(self) -> Connection:
        with self._lock:
            if self._closed:
                raise SetupError("The workers have been stopped.")
            while self._idle_connections:
                # An idle worker's connection is readable only if the worker has exited.
                if not (connection := self._idle_connections.pop()).poll():
                    return connection
                connection.close()
            parent_end, child_end = Pipe()
            try:
                with child_end:
                    server = self._server or self._start_server()
                    send_handle(self._control_connection, child_end.fileno(), server.pid)
            except ConnectionError:
                raise SetupError(
                    "The workers' parent process has died. Run the command again to resume."
                ) from None
            return parent_end

    def _start_server(self) -> subprocess.Popen[bytes]:
        self._control_connection, child_end = Pipe()
        with child_end:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "harness.runs.fork_server", str(child_end.fileno())],
                env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # R's console output must not corrupt --json
                start_new_session=True,  # Ctrl-C goes to the main process alone
            )
        self._control_connection.send_bytes(self._setup_payload)
        return self._server
