"""Printing a command's result, and converting it to an exit status."""

import sys
from collections.abc import Iterable
from typing import Any, Protocol

import typer

from harness.report.formats import iter_json_chunks
from harness.report.sections import Section
from harness.report.terminal import TerminalProgress, print_sections


class Result(Protocol):
    """A command's result, which can be printed as tables or as JSON."""

    @property
    def passed(self) -> bool:
        """Whether the exit status is 0."""

    def build_sections(self) -> list[Section]:
        """Build the tables to print."""

    def summary(self) -> dict[str, Any]:
        """Return the fields that --json prints."""


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the options that are not None, so that the Python function's defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}


def build_run_options(**options: Any) -> dict[str, Any]:
    """Return the options that are not None, and a `progress` reporter for the terminal."""
    return drop_unset_options(**options, progress=TerminalProgress())


def print_output(
    as_json: bool, summary: dict[str, Any], sections: Iterable[Section], passed: bool = True
) -> None:
    """Print a result, and exit.

    Parameters
    ----------
    as_json : bool
        Whether to print `summary` as JSON instead of `sections` as tables.
    summary : dict
        The result's fields. Its `folder`, if set, is also printed after the tables.
    sections : iterable of Section
        The tables.
    passed : bool, default=True
        Whether the exit status is 0 rather than 1.

    Raises
    ------
    typer.Exit
        Always.
    """
    if as_json:
        sys.stdout.writelines(iter_json_chunks(summary))
        print()
    else:
        print_sections(sections)
        if summary.get("folder"):
            print_sections([Section("Saved", notes=[str(summary["folder"])])])
    raise typer.Exit(0 if passed else 1)


def print_result(as_json: bool, result: Result) -> None:
    """Print `result` as JSON or as tables, and exit with status 0 if it passed and 1 otherwise."""
    print_output(as_json, result.summary(), result.build_sections(), result.passed)
