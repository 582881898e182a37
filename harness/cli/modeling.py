"""The commands for a user's own data."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from harness.cli import options as shared
from harness.cli.garbage_collection import pause_garbage_collection
from harness.cli.options import Engine, Jobs, Json, Out, Scheduler, Sheet
from harness.exceptions import InputError

RngVersion = Annotated[
    Literal["3.2.3", "3.10.0"] | None,
    Option(help="The forest's seed protocol, as R's rfsrc.RNGversion. Default: 3.2.3."),
]


@shared.add_column_options
def tune(
    data: Annotated[
        str,
        Argument(metavar="FILE", help="CSV, TSV, Excel, Parquet or C-MAPSS text. To try it: example:pumps."),
    ],
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="blend, forest, forecaster, cox or kaplan-meier. auto: the forecaster for a log, else blend.",
        ),
    ] = "auto",
    horizons: Annotated[
        list[str] | None,
        Option(
            "--horizon",
            metavar="TIME",
            help="Select and report for failure within this long, such as 500 or 14d. Repeatable.",
        ),
    ] = None,
    budget: Annotated[float, Option(metavar="SECONDS", help="The most it may take.")] = 300,
    space: Annotated[
        Path | None, Option(metavar="TOML", help="Values to search, in place of the usual.")
    ] = None,
    metric: Annotated[
        str, Option(metavar="NAME", help="What to choose by, such as brier or cindex.")
    ] = "brier",
    seed: Annotated[int, Option(help="Decides all folds and forests.")] = 1,
    engine: Engine = "fast",
    rng_version: RngVersion = None,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    json: Json = False,
    **columns: Any,
) -> None:
    """Train on your data, and save the model and a report: a forest for lives, a forecaster for a log."""
    options = {name: value for name, value in locals().items() if name not in ("json", "columns")} | columns
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.commands.tune import tune

    print_result(json, tune(**build_run_options(**options)))


def predict(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder that tune saved.")],
    data: Annotated[str, Argument(metavar="FILE", help="The units, with the columns used in training.")],
    horizon: Annotated[
        list[str] | None,
        Option(
            metavar="TIME",
            help="Give the chance of failure within this long, such as 500 or 14d. Repeatable.",
        ),
    ] = None,
    age: Annotated[str | None, Option(metavar="COL", help="How long each unit has run so far.")] = None,
    as_of: shared.AsOf = None,
    missing_value: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="A code that means missing, besides those of training. Repeatable."),
    ] = None,
    curves: Annotated[bool, Option("--curves", help="Add survival curves to --out or --json.")] = False,
    sheet: Sheet = None,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="A directory for the work list as a page and as CSV, or an .xlsx file."),
    ] = None,
    json: Json = False,
) -> None:
    """Give risk, chances of failure and remaining life for running units."""
    with pause_garbage_collection():
        from harness.cli.output import print_result
        from harness.commands.predict import predict

    if curves and not (out or json):
        raise InputError("Curves do not fit on the screen. Add --out DIR or --json.")
    print_result(json, predict(run, data, horizon or (), age, curves, sheet, out, as_of, missing_value or ()))
