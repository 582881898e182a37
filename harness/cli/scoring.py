"""The commands that score and rank models under UniFPE."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from harness.cli import options as shared
from harness.cli.garbage_collection import pause_garbage_collection
from harness.cli.options import DataDir, Jobs, Json, Out, Scheduler, Sheet

Models = Annotated[
    list[str] | None, Option("--model", metavar="NAME", help="Only this model. Repeatable. Default: all.")
]
Steps = Annotated[int, Option(help="Optuna steps for each model.")]
Seed = Annotated[int, Option(help="The seed for the split, the searches and the models.")]


def evaluate(
    data: Annotated[Path, Argument(metavar="FILE", help="A table with a row for each prediction.")],
    truth: Annotated[str, Option(metavar="COL", help="The true remaining life.")],
    rul: Annotated[str | None, Option(metavar="COL", help="The predicted remaining life.")] = None,
    curves: Annotated[
        bool, Option("--curves", help="Score survival curves, in columns named by time: 10, or S_10.")
    ] = False,
    event: Annotated[
        str | None, Option(metavar="COL", help="Whether the row's entity failed (1) or was censored (0).")
    ] = None,
    event_value: Annotated[
        list[str] | None, Option(metavar="VALUE", help="A value of --event that means failed. Repeatable.")
    ] = None,
    running_value: Annotated[
        list[str] | None, Option(metavar="VALUE", help="A value of --event that means censored. Repeatable.")
    ] = None,
    entity: Annotated[str | None, Option(metavar="COL", help="Names the entity; adds 95% intervals.")] = None,
    validation: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Other rows' predictions, to tune the threshold or learn --rul's uncertainty.",
        ),
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The survival at which a curve gives its RUL. Default: 0.5.")
    ] = None,
    tune_by: Annotated[
        Literal["mae", "mape"], Option(help="The error that a tuned threshold minimises.")
    ] = "mae",
    tau: Annotated[
        float | None, Option(help="The sigmoid's width. Default: 1% of the range of times.")
    ] = None,
    cap: Annotated[float | None, Option(help="Limit the truth and the prediction to this.")] = None,
    seed: Annotated[int, Option(help="The seed for resampling.")] = 1,
    sheet: Sheet = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write the tables, figures and a report here.")
    ] = None,
    json: Json = False,
) -> None:
    """Compute UniFPE's scores for predictions from any model."""
    options = {name: value for name, value in locals().items() if name != "json"}
    with pause_garbage_collection():
        from harness.cli.output import print_result
        from harness.commands.evaluate import evaluate

    print_result(json, evaluate(**options))


@shared.add_column_options
def benchmark(
    data: Annotated[
        str, Argument(metavar="DATASET_OR_FILE", help="hnei, azure, scania, FD001 to FD004, or a log.")
    ],
    models: Models = None,
    steps: Steps = 20,
    budget: Annotated[float, Option(metavar="SECONDS", help="The time limit for the searches.")] = 3600,
    with_age: Annotated[bool, Option("--with-age", help="Give every model the age.")] = False,
    with_history: Annotated[
        bool,
        Option("--with-history", help="Give every model the forecaster's history features, and the age."),
    ] = False,
    seed: Seed = 1,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    data_dir: DataDir = None,
    json: Json = False,
    **columns: Any,
) -> None:
    """Tune and rank RUL and survival models on equal terms."""
    options = {name: value for name, value in locals().items() if name not in ("json", "columns")} | columns
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.commands.benchmark import benchmark

    print_result(json, benchmark(**build_run_options(**options)))


def unifpe(
    subsets: Annotated[
        list[str] | None, Option("--subset", metavar="NAME", help="hnei, azure or scania. Repeatable.")
    ] = None,
    models: Models = None,
    long: Annotated[
        bool, Option("--long", help="Add the networks, ROCKET and TabPFN. It needs a GPU, or days.")
    ] = False,
    seeds: Annotated[int, Option(help="The number of fits of each model that makes random draws.")] = 3,
    steps: Steps = 1,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="The time limit for each data set. Default: none.")
    ] = None,
    seed: Annotated[int, Option(help="The first seed of the models' random draws.")] = 1,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Compare the UniFPE study's models with the authors' stored scores."""
    options = {name: value for name, value in locals().items() if name != "json"}
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.papers.unifpe.reproduction import reproduce_unifpe

    print_result(json, reproduce_unifpe(**build_run_options(**options)))
