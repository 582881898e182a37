"""Execution of a subprocess with a timeout that also stops its descendants."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

import psutil

POLL_INTERVAL_SECONDS = 0.05
READ_SIZE = 1 << 20
MAX_STDERR_BYTES = 2000
# The command has its own session, so a signal that kills this process does not reach it. This prefix starts a watchdog
# in that session, which kills the process group when this process's end of the standard input pipe closes.
WATCHDOG_PREFIX = (
    "/bin/sh",
    "-c",
    'exec 3<&0 </dev/null; ( (read -r line <&3; kill -s KILL 0) 2>/dev/null & ); exec "$@" 3<&-',
    "sh",
)


class ProcessResult(NamedTuple):
    """How a process ended."""

    exit_status: int | None  # None if it was stopped; negative if another signal ended it
    stderr_tail: str


def run_process(
    command: Sequence[str],
    working_directory: Path,
    environment: Mapping[str, str],
    timeout: float,
    cancellation: Event,
) -> ProcessResult:
    """Run `command` with no input, and kill whatever remains of its process tree afterwards.

    Parameters
    ----------
    command : sequence of str
        The program and its arguments.
    working_directory : Path
        Its working directory.
    environment : mapping of str to str
        Variables to add to this process's environment.
    timeout : float
        The wall-clock seconds after which it is stopped.
    cancellation : Event
        Another thread sets it to stop the process early.

    Returns
    -------
    ProcessResult
        With the last `MAX_STDERR_BYTES` of the standard error. The standard output is discarded.
    """
    deadline, stderr_tail = time.monotonic() + timeout, b""
    with (
        selectors.DefaultSelector() as selector,
        subprocess.Popen(
            [*WATCHDOG_PREFIX, *command],
            cwd=working_directory,
            env=os.environ | dict(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        try:
            assert process.stderr
            selector.register(process.stderr, selectors.EVENT_READ)
            exit_status = None
            # Waiting for the end of the pipe would hang if a background process has inherited it.
            while exit_status is None and time.monotonic() < deadline and not cancellation.is_set():
                exit_status = process.poll()
                for key, _ in selector.select(POLL_INTERVAL_SECONDS if exit_status is None else 0):
                    if not (chunk := os.read(key.fd, READ_SIZE)):
                        selector.unregister(key.fileobj)
                    stderr_tail = (stderr_tail + chunk)[-MAX_STDERR_BYTES:]
        finally:
            _kill_process_tree(process)
    return ProcessResult(exit_status, stderr_tail.decode(errors="replace").strip())


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Kill the process's group, and its descendants in other groups, such as those that R's callr starts."""
    descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
