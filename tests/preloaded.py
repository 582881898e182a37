"""Child processes that are forked from one interpreter with the libraries already imported.

Starting an interpreter takes longer than most tests' work. Tests marked `unpatched`, the fault tests and the manual's
snippets start real ones.
"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from harness.runs.fork_server import serve_fork_requests
from harness.runs.pool import SINGLE_THREAD_ENVIRONMENT

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "preloaded",
        "harness.cli.main",
        "harness.cli.output",
        *(f"harness.commands.{name}" for name in ("evaluate", "grid", "predict", "tune")),
        "matplotlib.backends.backend_pdf",
        "matplotlib.backends.backend_svg",
        "scipy.optimize",
        "scipy.special",
    ]
)


def start_process(function, *arguments):
    """Call `function` in a child with this process's environment, working directory and import path."""
    environment = dict(os.environ)
    with mock.patch.dict(os.environ, SINGLE_THREAD_ENVIRONMENT, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    process = CONTEXT.Process(target=_call_with_environment, args=(environment, function, *arguments))
    process.start()
    return process


def _call_with_environment(environment, function, *arguments):
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def start_fork_server(pool):
    """Replace `WorkerPool._start_server`."""
    pool._control_connection, child_end = CONTEXT.Pipe()
    with child_end:
        process = start_process(_serve_pool, child_end)
    pool._server = mock.Mock(pid=process.pid, terminate=process.terminate, wait=process.join)
    pool._control_connection.send_bytes(pool._setup_payload)
    return pool._server


def _serve_pool(connection):
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    with contextlib.suppress(EOFError, ConnectionError):
        serve_fork_requests(connection)


def run_command(arguments):
    """Run the `harness` command, and return what `subprocess.run` would."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = start_process(_run_main, arguments, paths)
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths))


def _run_main(arguments, output_paths):
    from harness.cli.main import main

    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["harness", *arguments]
    main()
