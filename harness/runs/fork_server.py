"""The process from which workers are forked.

It is a new interpreter with one thread and no R, and loads the data and the kernels once. Unlike
multiprocessing's fork server it never imports the caller's script, and it terminates its workers when the main
process exits, even by SIGKILL.
"""

import contextlib
import gc
import os
import signal
import sys
import tempfile
import traceback
import warnings
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from harness.exceptions import HarnessError, RWarning


def serve_fork_requests(control_connection: Connection) -> None:
    """Fork a worker for each connection received over `control_connection`, until that closes."""
    gc.disable()  # imports leave next to no garbage
    context, warm_up = control_connection.recv()
    warm_up()
    gc.freeze()  # or each worker's collections would copy the pages that it inherits
    gc.enable()
    # From here on cleanup is required, and it is triggered by the closing of `control_connection`.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker_pids = []
    with tempfile.TemporaryDirectory(prefix="harness-") as temporary_directory:
        os.environ["TMPDIR"] = temporary_directory  # a killed R session cannot clean up
        try:
            while True:
                with Connection(recv_handle(control_connection)) as connection:
                    if pid := os.fork():
                        worker_pids.append(pid)
                    else:
                        _run_worker_loop(control_connection, connection, context)
        finally:
            for pid in worker_pids:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _run_worker_loop(control_connection: Connection, connection: Connection, context: Any) -> None:
    try:
        control_connection.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while True:
            function, arguments = connection.recv()
            with warnings.catch_warnings(record=True) as caught_warnings:
                try:
                    result = function(context, *arguments)
                except Exception as error:
                    # Another library's exception may not unpickle, or may import that library in the receiver.
                    is_harness_error = isinstance(error, HarnessError)
                    result = error if is_harness_error else RuntimeError(f"{type(error).__name__}: {error}")
                    result.add_note(f"In a worker:\n{traceback.format_exc()}")
            connection.send(
                (
                    result,
                    [(str(warning.message), warning.category is RWarning) for warning in caught_warnings],
                )
            )
    finally:
        os._exit(0)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve_fork_requests(Connection(int(sys.argv[1])))
