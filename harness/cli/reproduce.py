"""The subcommands of `harness reproduce`."""

from typing import Annotated, Literal

import typer

from harness.cli.garbage_collection import pause_garbage_collection
from harness.cli.options import DataDir, Engine, Jobs, Json, Out, ReferenceEngine, Scheduler, Seed, Subsets

app = typer.Typer(help="Compute a paper's result, beside the published one.", no_args_is_help=True)

Search = Annotated[
    Literal["race", "halving", "exhaustive", "none"],
    typer.Option(
        help="How to find the best column. race: minutes. halving: a slower race, by successive halving. "
        "exhaustive: hours. none: skip it."
    ),
]


@app.command("table2")
def run_table2(out: Out = None, data_dir: DataDir = None, json: Json = False) -> None:
    """Count the engines and operating conditions of the four C-MAPSS subsets."""
    with pause_garbage_collection():
        from harness.cli.output import print_result
        from harness.papers.tunability.table2 import reproduce_table2

    print_result(json, reproduce_table2(out, data_dir))


@app.command("table3")
def run_table3(
    subset: Subsets = None,
    search: Search = "race",
    seed: Seed = None,
    engine: Engine = "fast",
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Compute the tunability of the forest on NASA's four C-MAPSS subsets.

    Exits with 1 if R disagrees with the fast engine, or a figure is outside its tolerance.
    """
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.papers.tunability.table3 import reproduce_table3

    options = build_run_options(engine=engine, out=out, jobs=jobs, scheduler=scheduler, data_dir=data_dir)
    print_result(json, reproduce_table3(subset, search, seed, **options))


def _register_figure_command(number: int, help_text: str) -> None:
    @app.command(f"figure{number}", help=help_text)
    def run_figure(
        subset: Subsets = None,
        seed: Seed = None,
        engine: ReferenceEngine = None,
        out: Out = None,
        jobs: Jobs = None,
        scheduler: Scheduler = None,
        data_dir: DataDir = None,
        json: Json = False,
    ) -> None:
        with pause_garbage_collection():
            from harness.cli.output import build_run_options, print_result
            from harness.papers.tunability.figures import reproduce_figures

        options = build_run_options(engine=engine, out=out, jobs=jobs, scheduler=scheduler, data_dir=data_dir)
        print_result(json, reproduce_figures([number], subset, seed, **options))


_register_figure_command(1, "Each hyperparameter's gain in C-index.")
_register_figure_command(2, "Each hyperparameter's gain in Brier score.")
_register_figure_command(3, "The change in C-index at each hyperparameter's values.")
_register_figure_command(4, "The change in Brier score at each hyperparameter's values.")


@app.command("all")
def run_all(
    subset: Subsets = None,
    search: Search = "race",
    seed: Seed = None,
    engine: ReferenceEngine = None,
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Both tables and all four figures of the tunability study."""
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.papers.tunability.reproduction import reproduce_all

    print_result(
        json,
        reproduce_all(
            subset,
            search,
            seed,
            **build_run_options(engine=engine, out=out, jobs=jobs, scheduler=scheduler, data_dir=data_dir),
        ),
    )
