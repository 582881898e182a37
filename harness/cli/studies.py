"""The commands that run and analyze studies."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from harness.cli import options as shared
from harness.cli.garbage_collection import pause_garbage_collection
from harness.cli.modeling import RngVersion
from harness.cli.options import DataDir, Engine, Jobs, Json, Out, Scheduler, Seed, Subsets
from harness.exceptions import InputError


def grid(
    config: Annotated[
        str, Argument(help="A study's TOML file, or: table3, paired, nested, landmark, survset.")
    ],
    subset: Subsets = None,
    search: Annotated[
        Literal["race", "halving", "exhaustive", "sweep", "none"] | None, Option(help="Default: the study's.")
    ] = None,
    repeats: Annotated[int | None, Option(help="Repeats of the folds. Default: the study's.")] = None,
    nested: Annotated[int | None, Option(help="Repeats of an outer cross-validation around a sweep.")] = None,
    seed: Seed = None,
    engine: Engine = "fast",
    out: Out = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Run or resume any study, into a run folder."""
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_output
        from harness.commands.grid import grid
        from harness.report.study import build_summary
        from harness.report.study_output import build_study_sections

    options = build_run_options(engine=engine, out=out, jobs=jobs, scheduler=scheduler, data_dir=data_dir)
    result = grid(config, subset, search, seed, repeats, nested, **options)
    print_output(json, build_summary(result), build_study_sections(result), result.passed)


def tunability(
    sources: Annotated[
        list[Path], Argument(metavar="RUN_OR_FILE...", help="Run folders, or tables of scores.")
    ],
    paper: Annotated[
        bool, Option("--paper", help="Use the conventions of the paper's Figures 1 and 2.")
    ] = False,
    maximize: Annotated[
        list[str] | None, Option(metavar="COL", help="A score; higher is better. Repeatable.")
    ] = None,
    minimize: Annotated[
        list[str] | None, Option(metavar="COL", help="A score; lower is better. Repeatable.")
    ] = None,
    hyperparameter: Annotated[
        list[str] | None, Option(metavar="COL", help="Repeatable. Default: every other column.")
    ] = None,
    default: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A hyperparameter's default. Repeatable.")
    ] = None,
    sheet: shared.Sheet = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write the tables, figures and a report here.")
    ] = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Compute all tunability tables from stored scores."""
    with pause_garbage_collection():
        from harness.cli.output import drop_unset_options, print_output
        from harness.commands.tunability import tunability_tables
        from harness.report.tunability import build_sections

    if malformed_pairs := [pair for pair in default or () if "=" not in pair]:
        raise InputError(f"--default must have the form NAME=VALUE, got {malformed_pairs[0]!r}.")
    table_options = drop_unset_options(
        maximize=maximize, minimize=minimize, hyperparameters=hyperparameter, sheet=sheet
    )
    table_options["default"] = dict(pair.split("=", 1) for pair in default or ())
    tables = tunability_tables(*sources, paper=paper, out=out, data_dir=data_dir, **table_options)
    print_output(json, tables.frames | {"notes": tables.notes, "folder": out}, build_sections(tables))


@shared.add_column_options
def compare(
    data: Annotated[str, Argument(help="FD001 to FD004, or a table with --time and --event.")] = "FD001",
    ntree: Annotated[int, Option(help="Trees.")] = 500,
    mtry: Annotated[int | None, Option(help="Features tried at a node. Default: ceil(sqrt(p)).")] = None,
    nodesize: Annotated[int, Option(help="A node needs twice this many rows to split.")] = 15,
    nodedepth: Annotated[int | None, Option(help="The greatest depth. Default: no limit.")] = None,
    nsplit: Annotated[int, Option(help="Cuts tried on a feature; 0 is all.")] = 10,
    splitrule: Annotated[
        Literal["logrank", "logrankscore", "bs.gradient", "random", "logrankCR"] | None,
        Option(help="Default: logrank, or logrankCR with competing causes."),
    ] = None,
    ntime: Annotated[int, Option(help="Event times that the curves keep; 0 is all.")] = 0,
    samptype: Annotated[
        Literal["swor", "swr"] | None, Option(help="Draw without or with replacement.")
    ] = None,
    sampsize: Annotated[
        int | None, Option(help="Rows that each tree draws. Default: 63.2%, or all with swr.")
    ] = None,
    cause: Annotated[
        int | None, Option(help="The cause that splits go by, counted from 1. Default: all.")
    ] = None,
    case_wt: Annotated[str | None, Option(metavar="COL", help="Each row's weight in the draws.")] = None,
    rng_version: RngVersion = None,
    seeds: Annotated[int, Option(help="Forests of each kind, to measure seed noise.")] = 5,
    seed: Annotated[int, Option(help="Decides the folds and the forests.")] = 1,
    out: Out = None,
    jobs: Jobs = None,
    data_dir: DataDir = None,
    json: Json = False,
    **columns: Any,
) -> None:
    """Set R, the fast engine, ranger and scikit-survival side by side."""
    options = {name: value for name, value in locals().items() if name not in ("json", "columns")} | columns
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_result
        from harness.commands.compare import compare

    print_result(json, compare(**build_run_options(**options)))


def check(
    claims: Annotated[
        Path | None, Argument(metavar="[CLAIMS.toml]", help="Your claims. Default: those of our two papers.")
    ] = None,
    record: Annotated[
        Path | None,
        Option(
            metavar="RUN_OR_SCRIPT",
            help="Write claims (default claims.toml) from a run of grid, or record a script's hashes and versions.",
        ),
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write a JUnit report, for CI.")] = None,
    subset: Subsets = None,
    engine: Annotated[
        Literal["fast", "rfsrc"] | None,
        Option(
            help="rfsrc: R must confirm, as it must for our papers. fast: it is not asked. Default: where installed."
        ),
    ] = None,
    jobs: Jobs = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Exit with 1 if a published number is no longer reproduced."""
    with pause_garbage_collection():
        from harness.cli.output import build_run_options, print_output, print_result
        from harness.papers.check import check, record_claims
        from harness.report.sections import Section

    options = build_run_options(jobs=jobs, data_dir=data_dir)
    if record is None:
        return print_result(json, check(claims, engine, subset, junit, **options))
    if junit or subset or engine:
        raise InputError("--record cannot be combined with --junit, --subset or --engine.")
    claims_file = claims or Path("claims.toml")
    claim_count = record_claims(record, claims_file, **options)
    print_output(
        json,
        {"claims": claim_count, "file": claims_file},
        [Section("Recorded", notes=[f"{claim_count} claim(s), in {claims_file}."])],
    )
