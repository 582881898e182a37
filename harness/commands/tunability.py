"""`harness tunability`: compute the tunability tables from stored scores."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.exceptions import InputError
from harness.io.reading import Source
from harness.io.table import normalize_name
from harness.model_selection.confidence_intervals import summarize_nested_gains
from harness.models.registry import FOREST
from harness.report import tunability as report
from harness.report.writer import write_report
from harness.runs.outputs import OutputWriter
from harness.search.grid_search import ModelEvaluator
from harness.studies.study import Study
from harness.tunability.differences import compute_paired_differences, summarize_differences
from harness.tunability.score_tables import ScoreTableSchema, add_table
from harness.tunability.sources import ScoreCollection, add_run
from harness.tunability.surface import ScoreSurface
from harness.tunability.tables import (
    TunabilityTables,
    build_default_only_tables,
    combine_learners,
    compute_tables,
)

PAPER_CONVENTIONS_NOTE = (
    "By the paper's conventions: gains are over Table III's default column, computed here by the fast engine, "
    "and a hyperparameter's default value is left out of its search, so its gain can be negative. "
    "Those gains start from the default's score to four decimals."
)


def tunability_tables(
    *sources: Source,
    paper: bool = False,
    out: Path | str | None = None,
    data_dir: Path | str | None = None,
    **layout: Any,
) -> TunabilityTables:
    """Compute the tunability tables from stored scores.

    Parameters
    ----------
    *sources : Path, str or DataFrame
        Run directories, or tables with a row of scores for each configuration.
    paper : bool, default=False
        Whether to follow the conventions of the tunability paper's Figures 1 and 2. This scores the paper's default
        configuration on C-MAPSS.
    out : Path or str, default=None
        A directory for the tables, the figures and a report. None writes nothing.
    data_dir : Path or str, default=None
        A directory with the C-MAPSS files, for `paper`.
    **layout
        The roles of a table's columns, where their names do not determine them. `maximize`, `minimize` and
        `hyperparameters` are lists of columns, `default` maps each hyperparameter to its default value, and `sheet`
        selects a workbook's sheet.

    Returns
    -------
    TunabilityTables
        With runs of several learners, every table has the column `learner`, and `differences` has their paired
        differences. A learner whose runs have no search is then accepted, with its default scores.

    Raises
    ------
    InputError
        If there is no source, a source has no usable scores, two sources have the same data set and learner, or
        `layout` is passed with only run directories.

    Examples
    --------
    >>> import pandas as pd
    >>> from harness import tunability_tables
    >>> scores = pd.DataFrame({"depth": [2, 4, 8], "loss": [3.0, 2.5, 2.0]})
    >>> tables = tunability_tables(scores, minimize=["loss"], default={"depth": 4})
    >>> tables.model["tunability"].tolist()
    [0.5]
    """
    if not sources:
        raise InputError("Name at least one run directory or table of scores.")
    is_table = [isinstance(source, pd.DataFrame) or not Path(source).is_dir() for source in sources]
    if not any(is_table) and (option_names := [name for name, value in layout.items() if value]):
        flags = ", ".join(f"--{name.removesuffix('s')}" for name in option_names)
        raise InputError(
            f"Omit {flags}: that describes a table of scores, and every source is a run directory."
        )
    collections: dict[str, ScoreCollection] = {}
    for source, is_source_a_table in zip(sources, is_table, strict=True):
        if is_source_a_table:
            add_table(
                collections.setdefault(FOREST.name, ScoreCollection()), source, ScoreTableSchema(**layout)
            )
        else:
            add_run(collections, Path(source))
    for learner, collection in collections.items():
        if collection.default_only and (collection.surfaces or len(collections) == 1):
            raise InputError(
                f"The run of {learner} on {collection.default_only[0]['dataset']} holds no scores of a grid. Give its "
                "study a search and a [space], or compare it with the run of another learner."
            )
    tables = combine_learners(
        {
            learner: _analyze_collection(collection, paper, data_dir)
            for learner, collection in collections.items()
        }
    )
    if len(collections) > 1:
        tables = _add_differences(tables, collections)
    elif not any(is_table):
        tables = replace(tables, learner=next(iter(collections)))
    if out is not None:
        outputs = OutputWriter(out, "tunability", sources)
        write_report(outputs, "tunability", "Tunability", report.build_sections(tables), tables.frames)
    return tables


def _add_differences(tables: TunabilityTables, collections: dict[str, ScoreCollection]) -> TunabilityTables:
    differences, notes = compute_paired_differences(
        {
            learner: pd.concat(collection.split_scores or [pd.DataFrame()])
            for learner, collection in collections.items()
        },
        {learner for learner, collection in collections.items() if collection.surfaces},
    )
    return replace(
        tables,
        differences=differences,
        difference_summary=summarize_differences(differences),
        notes=[*tables.notes, *notes],
    )


def _analyze_collection(
    collection: ScoreCollection, paper: bool, data_dir: Path | str | None
) -> TunabilityTables:
    """Check that one learner's sources are compatible, and compute its tables."""
    source_counts = Counter(
        (normalize_name(surface.dataset), surface.metric) for surface in collection.surfaces
    )
    source_counts.update((normalize_name(row["dataset"]), row["metric"]) for row in collection.default_only)
    (dataset, _), source_count = source_counts.most_common(1)[0]
    if source_count > 1:
        raise InputError(
            f"{dataset} is in {source_count} of the sources, with one learner. Analyse them one at a time."
        )
    if len(collection.curve_kinds) > 1:
        raise InputError(
            f"These runs score {' and '.join(sorted(collection.curve_kinds))} curves. Analyse them apart."
        )
    if collection.default_only:
        tables = build_default_only_tables(pd.DataFrame(collection.default_only))
        return replace(tables, notes=list(dict.fromkeys(collection.notes)))
    surfaces = _apply_table3_defaults(collection.surfaces, data_dir) if paper else collection.surfaces
    tables, nested_gains = compute_tables(surfaces, as_in_paper=paper), pd.DataFrame(collection.nested_gains)
    return replace(
        tables,
        corrected=nested_gains,
        corrected_summary=summarize_nested_gains(nested_gains),
        noise=pd.DataFrame(collection.noise),
        unsplittable=pd.DataFrame(collection.unsplittable),
        notes=[*dict.fromkeys(collection.notes), *([PAPER_CONVENTIONS_NOTE] if paper else []), *tables.notes],
    )


def _apply_table3_defaults(surfaces: list[ScoreSurface], data_dir: Path | str | None) -> list[ScoreSurface]:
    """Replace each surface's default score by that of Table III's default column, recomputed by the fast engine."""
    study = Study.from_file("table3").apply_overrides(sorted({surface.dataset for surface in surfaces}))
    default_scores = {}
    for name, problem in study.build_problems(data_dir).items():
        default = study.get_default_configuration(name, problem.data.feature_count)
        default_scores[name.lower()] = ModelEvaluator(FOREST, problem).score_configuration(
            default, study.seed
        )
    return [
        replace(
            surface,
            default=default_scores[surface.dataset.lower()].get(surface.metric, surface.default),
            shared_folds=False,
            lines=None,
        )
        for surface in surfaces
    ]
