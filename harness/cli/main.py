"""The `harness` command. Each command imports what it needs, so that --help starts fast."""

import gc
import sys
import warnings
from typing import Annotated

import typer

from harness.cli import backtest, modeling, reproduce, scoring, studies
from harness.cli.options import DataDir, Json
from harness.exceptions import HarnessError

# Allocations between garbage collections. At Python's default of 2,000, importing the libraries triggers hundreds.
GC_THRESHOLD = 20_000

app = typer.Typer(
    help="Reproduce, check and tune Random Survival Forests for predictive maintenance.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(reproduce.app, name="reproduce")
reproduce.app.command()(scoring.unifpe)
for command in (
    *(studies.grid, studies.tunability, studies.compare, studies.check),
    *(modeling.tune, modeling.predict, backtest.backtest, scoring.evaluate, scoring.benchmark),
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        from harness.utils.paths import DISTRIBUTION_NAME

        print("harness", version(DISTRIBUTION_NAME))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def doctor(data_dir: DataDir = None, json: Json = False) -> None:
    """Say what is installed, what is missing, and how to get it."""
    from harness.cli.output import print_output
    from harness.commands.doctor import doctor
    from harness.report.sections import build_table_section

    checks = doctor(data_dir)
    table = checks.assign(status=checks["ok"].map({True: "ok", False: "missing"}))
    styles = dict.fromkeys(["item", "status", "detail"], "s")
    print_output(json, {"items": checks}, [build_table_section("This machine", table, styles)])


def main() -> None:
    """Run the command line. A HarnessError or an OSError is printed without a traceback, with exit status 2."""
    warnings.showwarning = lambda message, *_, **__: _print_to_stderr(f"Warning: {message}")
    gc.set_threshold(GC_THRESHOLD)
    try:
        app()
    except HarnessError as error:
        _print_to_stderr(f"Error: {error.format_message(['harness', *sys.argv[1:]])}")
        sys.exit(2)
    except OSError as error:
        _print_to_stderr(
            f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}."
        )
        sys.exit(2)
    finally:
        gc.freeze()  # or the interpreter's exit would traverse every imported module


def _print_to_stderr(message: str) -> None:
    from harness.report.terminal import TerminalProgress

    TerminalProgress().report_message(message)
