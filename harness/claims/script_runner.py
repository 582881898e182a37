"""One run of an R or Python script, in a copy of its directory.

A driver (python_driver.py or r/claim_profile.R) communicates through text files in an exchange directory. It reads
each N.expression and writes N.value or N.error. `rng_states` has a line for each global random number generator, with
its state when the script ended. `software` is written last: R packages with versions, or Python's top-level modules.
"""

import math
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import NamedTuple

from harness.claims.processes import run_process
from harness.claims.script_files import copy_paths
from harness.exceptions import SetupError
from harness.runs.versions import SoftwareRequirements, get_distribution_versions
from harness.utils.paths import get_resource_path

MAX_STDERR_LINE_COUNT = 5


class ScriptRun(NamedTuple):
    """The outcome of one run. It has no `rng_states` or `software` if the script failed."""

    values: list[float | str]  # for each expression, its value or an error message
    rng_states: Sequence[str] = ()
    software: Sequence[str] = ()


@dataclass(frozen=True)
class Script:
    """A script, and how it is run.

    Attributes
    ----------
    directory : Path
        The directory that is copied for each run.
    copied_paths : sequence of Path
        Its content. These paths and the next two are relative to `directory`.
    path, working_directory : Path
        The script, and the directory in which it starts.
    timeout : float
        The seconds that one run may take, including the expressions.
    """

    directory: Path
    copied_paths: Sequence[Path]
    path: Path
    working_directory: Path
    timeout: float

    @property
    def is_python(self) -> bool:
        """Whether the script is in Python, and not in R."""
        return self.path.suffix.lower() == ".py"

    def run(self, expressions: Sequence[str], seed: int | None, cancellation: Event) -> ScriptRun:
        """Run the script in a new copy of its directory, and evaluate `expressions` after it.

        Parameters
        ----------
        expressions : sequence of str
            Code in the script's language.
        seed : int or None
            The seed of the global random number generators. None leaves them unseeded.
        cancellation : Event
            Another thread sets it to stop the script.

        Returns
        -------
        ScriptRun

        Raises
        ------
        SetupError
            If the script is in R and Rscript is not installed.
        """
        with tempfile.TemporaryDirectory(prefix="harness-script-") as temporary_directory:
            exchange_directory = Path(temporary_directory)
            # The copy is alone in its parent, so that a script that writes to ".." disturbs nothing.
            copy_directory = exchange_directory / "copy" / self.directory.name
            copy_directory.parent.mkdir()
            copy_paths(self.copied_paths, self.directory, copy_directory)
            expression_paths = [
                exchange_directory / f"{index:06}.expression" for index in range(len(expressions))
            ]
            for path, expression in zip(expression_paths, expressions, strict=True):
                path.write_text(expression, "utf-8")
            command, environment = self._build_command()
            exit_status, stderr_tail = run_process(
                [*command, str(copy_directory / self.path)],
                copy_directory / self.working_directory,
                environment
                | {
                    "HARNESS_EXCHANGE_DIRECTORY": temporary_directory,
                    "HARNESS_SCRIPT_SEED": "" if seed is None else str(seed),
                    "PWD": str(copy_directory / self.working_directory),
                },
                self.timeout,
                cancellation,
            )
            software = _read_lines(exchange_directory / "software")
            if exit_status != 0 or not software:
                message = self._describe_failure(exit_status, stderr_tail.replace(f"{copy_directory}/", ""))
                return ScriptRun([message] * len(expressions))
            values = list(map(_read_value, expression_paths))
            return ScriptRun(values, _read_lines(exchange_directory / "rng_states"), software)

    def get_versions(self, run: ScriptRun) -> dict[str, str]:
        """Return the versions of the interpreter and of the packages that a successful `run` loaded."""
        if not self.is_python:
            return dict(line.split(" ", 1) for line in run.software)
        versions = SoftwareRequirements(r="rpy2" in run.software).get_versions()
        return versions | get_distribution_versions(run.software)

    def _build_command(self) -> tuple[list[str], dict[str, str]]:
        """Return the command that takes the script's path, and its environment variables."""
        if self.is_python:
            driver_path = Path(__file__).with_name("python_driver.py")
            return [sys.executable, "-P", str(driver_path)], {"MPLBACKEND": "agg"}
        if not (rscript_path := shutil.which("Rscript")):
            raise SetupError(f"{self.path} is an R script, and Rscript is not on the PATH. Install R.")
        return [rscript_path], {
            "R_PROFILE_USER": str(get_resource_path("r/claim_profile.R")),
            "HARNESS_USER_PROFILE": os.environ.get("R_PROFILE_USER", ""),
        }

    def _describe_failure(self, exit_status: int | None, stderr_tail: str) -> str:
        if exit_status is None:
            summary = (
                f"was stopped at its timeout of {self.timeout:g} seconds. The claim's `timeout` sets it."
            )
        elif exit_status:
            summary = f"exited with status {exit_status}."
        else:
            summary = "ended its interpreter before the expressions were evaluated."
        return "\n".join([f"{self.path} {summary}", *stderr_tail.splitlines()[-MAX_STDERR_LINE_COUNT:]])


def _read_lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines() if path.exists() else []


def _read_value(expression_path: Path) -> float | str:
    """Return an expression's value if it is finite, and otherwise an error message."""
    expression = expression_path.read_text("utf-8")
    if not (lines := _read_lines(expression_path.with_suffix(".value"))):
        return f"`{expression}` failed: {' '.join(_read_lines(expression_path.with_suffix('.error')))}"
    value = float(lines[0])
    return value if math.isfinite(value) else f"`{expression}` is {value}, and must be a finite number."
