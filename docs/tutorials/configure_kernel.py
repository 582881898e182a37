"""Every tutorial's hidden first cell: a `!` command that fails raises an exception, which fails the build."""

import io
import os
import shlex
import subprocess
from contextlib import redirect_stdout
from functools import partial

from IPython import get_ipython
from rich.console import Console

from harness.cli.main import app
from harness.report import terminal

# Commands print plain text, as they do to a pipe.
os.environ.update(COLUMNS="100", TTY_COMPATIBLE="0")
terminal.Console = partial(Console, force_jupyter=False)


def run_command(command: str) -> None:
    """Run a `!` command, and print its standard output.

    A plain `harness` command runs in the kernel's process, so that the libraries are imported only once.

    Raises
    ------
    CalledProcessError
        If the exit status is not 0.
    """
    program, *arguments = shlex.split(command)
    if program == "harness" and "||" not in arguments:
        with redirect_stdout(io.StringIO()) as stream:
            exit_status = app(arguments, prog_name=program, standalone_mode=False)
        output = stream.getvalue()
    else:
        process = subprocess.run(command, shell=True, stdout=subprocess.PIPE, text=True)
        exit_status, output = process.returncode, process.stdout
    print(output, end="")  # in one piece, since the site drops the blank lines between pieces
    if exit_status:
        raise subprocess.CalledProcessError(exit_status, command, output)


get_ipython().system = run_command
