"""The `backtest` command."""

from typing import Annotated, Any

from typer import Argument, Option

from harness.cli import options as shared
from harness.cli.garbage_collection import pause_garbage_collection
from harness.cli.options import Jobs, Json, Out


@shared.add_column_options
def backtest(
    data: Annotated[str, Argument(metavar="FILE", help="A fleet file, or a table with dates.")],
    from_date: Annotated[
        str, Option("--from", metavar="DATE", help="The first forecast date. Training ends there.")
    ],
    every: Annotated[str, Option(metavar="DURATION", help="The time between forecasts, such as 1d or 1mo.")],
    horizons: Annotated[
        list[str],
        Option(
            "--horizon", metavar="TIME", help="Score the probability of failure within this long. Repeatable."
        ),
    ],
    retrain_every: Annotated[
        str | None, Option(metavar="DURATION", help="The time between trainings. Default: train once.")
    ] = None,
    model: Annotated[str, Option(metavar="NAME", help="The model to train, as for tune.")] = "auto",
    budget: Annotated[float, Option(metavar="SECONDS", help="The most that each training may take.")] = 300,
    seed: Annotated[int, Option(help="Decides all folds, fits and resamples.")] = 1,
    out: Out = None,
    jobs: Jobs = None,
    json: Json = False,
    **columns: Any,
) -> None:
    """Train on the past, forecast at each later date, and score against what then happened."""
    options = {name: value for name, value in locals().items() if name not in ("json", "columns")} | columns
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.commands.backtest import backtest

    print_result(json, backtest(**build_run_options(**options)))
