"""`harness grid`: run a study from its TOML file into a run directory."""

from pathlib import Path
from typing import Any

from harness.commands.tunability import tunability_tables
from harness.exceptions import InputError
from harness.models.candidate import Candidate
from harness.report import tunability
from harness.report.study import restore_value_types
from harness.report.study_output import build_study_sections, serialize_scores
from harness.report.writer import write_report
from harness.runs.initialization import RunOptions
from harness.studies.execution import StudyResult, run_study, score_default_neighbors
from harness.studies.provenance import save_study_source
from harness.studies.runner import open_study
from harness.studies.split_scores import store_splits
from harness.studies.study import Study


def grid(
    config: str | Path,
    subsets: list[str] | None = None,
    search: str | None = None,
    seed: int | None = None,
    repeats: int | None = None,
    nested: int | None = None,
    learner: str | Candidate | None = None,
    metrics: list[Any] | None = None,
    **options: Any,
) -> StudyResult:
    """Run or resume a study.

    Parameters
    ----------
    config : str or Path
        A study's TOML file, or the name of a bundled study such as "table3".
    subsets : list of str, optional
        The data sets to run. Default: all of the study's.
    search : {"exhaustive", "race", "halving", "sweep", "none"}, optional
        The search strategy. This and the next five parameters default to the study's values.
    seed : int, optional
        The seed of the folds and the models.
    repeats : int, optional
        The number of repeats of the cross-validation.
    nested : int, optional
        The number of repeats of an outer cross-validation around the search.
    learner : str or Candidate, optional
        A learner's name, a FILE.py:NAME reference, or a `Candidate`.
    metrics : list, optional
        Built-in metric names, or dicts with the keys `function`, `maximize` and optionally `name`.
    **options
        engine : {"fast", "rfsrc"}, default "fast". The engine that grows the forests.

        out : str or Path. The run directory. Default: one under runs/, named after the settings.

        jobs : int. The number of worker processes. Default: one per core.

        scheduler : str. A Dask scheduler's address. Default: compute on this machine.

        data_dir : str or Path. The directory of the public data sets.

        progress : Progress. The receiver of progress updates. Default: none.

    Returns
    -------
    StudyResult
        `rows` has the default and best score per data set and metric, `scores` every configuration's scores,
        and `confirmed_by_r` whether R verified them. The class documents the other fields.

    Raises
    ------
    InputError
        If the study or its data is invalid, or `out` holds a different run.
    SetupError
        If required software is missing, or a task fails. Completed tasks stay stored.

    Examples
    --------
    >>> result = harness.grid("paired", subsets=["FD001"], repeats=2)
    >>> result.rows[["dataset", "metric", "default", "best"]]
    """
    overrides = {"search": search, "seed": seed, "repeats": repeats, "nested": nested}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    study = Study.from_file(config, **overrides, learner=learner, metrics=metrics).apply_overrides(subsets)
    if nested and study.search == "none":
        raise InputError("--nested repeats a search, so it does not go with --search none.")
    with open_study("grid", study, RunOptions(**options)) as runner:
        save_study_source(runner.run.store, config, overrides)
        result = run_study(runner)
        store_splits(runner)
        sections = build_study_sections(result, with_corrected=False)
        frames = {
            "summary": restore_value_types(result.rows, study.columns),
            "audit": restore_value_types(result.audit, study.columns),
        }
        files = {}
        if len(result.scores) and study.hyperparameter_names:
            files["grid.parquet"] = serialize_scores(result)
            score_default_neighbors(runner, result.scores)
            tables = tunability_tables(result.folder)
            sections += tunability.build_detail_sections(tables)
            frames |= tables.frames
        write_report(runner.run.store.outputs, "report", f"Study: {study.name}", sections, frames, files)
    return result
