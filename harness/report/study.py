"""Report sections and the JSON summary of a finished study."""

from typing import Any

import pandas as pd

from harness.forest.hyperparameters import format_hyperparameter
from harness.metrics.registry import get_metric_label
from harness.report.sections import PRIORITY_BACKGROUND, PRIORITY_SUMMARY, Section, build_table_section
from harness.runs.store import read_manifest
from harness.studies.execution import StudyResult
from harness.studies.learner_settings import collect_default_settings, describe_default_settings
from harness.studies.r_verification import AGREEMENT_TOLERANCE
from harness.studies.score_columns import ScoreColumns

PROTOCOL_DESCRIPTIONS = {
    "fresh": "every configuration has its own folds and seeds",
    "paired": "all configurations share the same folds and seeds",
}
FULL_SIZE_NOTE = "Only full-size scores count, so the exhaustive best is at least as good."
SEARCH_DESCRIPTIONS = {
    "none": "Search: none. Only the default was scored.",
    "race": "Search: a race, which is not exhaustive. A sweep ranked the combinations of splitrule, nodesize and "
    "mtry. In the best of those, a pilot forest predicted each configuration's score on its own folds, and the "
    f"most promising configurations were fitted. {FULL_SIZE_NOTE}",
    "halving": "Search: a race by successive halving, which is not exhaustive. Each round gave more trees to "
    f"fewer configurations. {FULL_SIZE_NOTE}",
    "exhaustive": "Search: exhaustive.",
    "sweep": "Search: a sweep of every configuration. Smaller forests are cut from larger ones, which gives "
    "scores distributed like those of direct fits, though not the same draws.",
}
SELECTION_BIAS_NOTE = (
    "Each best score comes from the folds that chose it, so it overstates what that configuration would "
    "score on new data."
)


def restore_value_types(scores: pd.DataFrame, columns: ScoreColumns) -> pd.DataFrame:
    """Undo the storage of integers as floats in hyperparameter columns that hold both.

    Parameters
    ----------
    scores : DataFrame
        A table with a column for each hyperparameter.
    columns : ScoreColumns
        The study's encoding of those columns.

    Returns
    -------
    DataFrame
        A copy in which such columns have dtype object, so that the count 1 is not written as the fraction 1.0.
    """
    restored = {
        name: pd.Series([columns.decode_value(name, cell) for cell in scores[name]], scores.index, object)
        for name in columns.names
        if name in scores and pd.api.types.is_float_dtype(scores[name])
    }
    return scores.assign(**restored)


def _collect_settings(result: StudyResult) -> dict[str, dict[str, Any]]:
    learner_defaults = result.study.model.defaults
    dataset_metadata = read_manifest(result.folder)["settings"]["data"]
    return collect_default_settings(result.study, learner_defaults, dataset_metadata)


def build_overview_section(result: StudyResult) -> Section:
    """Build the section on the data sets, the validation protocol, the learner's settings and the search."""
    study, scoring = result.study, result.study.scoring
    validation = (
        f"{scoring.repeats} x {scoring.folds} {'stratified' if scoring.stratified else 'unstratified'} folds"
    )
    sources = {name for section in (scoring, *study.data.values()) for name in section.split_source}
    if sources:
        validation = f"{scoring.repeats} x the folds of {' or '.join(sorted(sources))}, where it is given"
    if scoring.out_of_bag:
        validation = f"{scoring.repeats} x out of bag" + (
            f", inside {scoring.folds} outer folds" if scoring.nested else ""
        )
    learner = (
        f"{result.engine} engine" if study.learner_schema.has_r_reference else f"learner {study.learner_name}"
    )
    notes = [
        f"Protocol: {scoring.protocol} ({PROTOCOL_DESCRIPTIONS[scoring.protocol]}).",
        f"{validation}, seed {study.seed}, {scoring.convention} metrics, {learner}.",
        *describe_default_settings(_collect_settings(result)),
        SEARCH_DESCRIPTIONS[result.search],
    ]
    count_columns = ["rows", "events", "features", "configurations", "tried", "scored_in_full"]
    styles = {"dataset": "s"} | dict.fromkeys(count_columns, ",")
    return build_table_section("What was run", result.datasets, styles, notes, priority=PRIORITY_BACKGROUND)


def build_tunability_section(result: StudyResult) -> Section:
    """Build the table of default and best scores, by data set and metric."""
    styles = {"dataset": "s", "metric": "s", "default": ".4f", "best": ".4f", "tunability": ".4f"}
    sweep_notes = ["The default is a direct fit. The best is a swept score, unless it is the default."]
    return build_table_section(
        "Default and best", result.rows, styles, sweep_notes if result.study.search == "sweep" else []
    )


def build_best_configuration_sections(result: StudyResult) -> list[Section]:
    """Build the table of best configurations, or nothing if the study has no search."""
    if result.study.search == "none":
        return []
    names = result.study.hyperparameter_names
    rows = [
        [
            row["dataset"],
            get_metric_label(row["metric"]),
            *(format_hyperparameter(row[name]) for name in names),
        ]
        for row in restore_value_types(result.rows, result.study.columns).to_dict("records")
    ]
    return [Section("Winning configurations", ["dataset", "metric", *names], rows, [SELECTION_BIAS_NOTE])]


def build_nested_gain_section(nested_gains: pd.DataFrame) -> Section:
    """Build the table of gains estimated by nested cross-validation."""
    styles = {"dataset": "s", "metric": "s", "default": ".4f", "tuned": ".4f"}
    styles |= dict.fromkeys(["estimate", "low", "high"], "+z.4f") | {"outer_folds": ","}
    note = "The gain on held-out rows (nested cross-validation), with its 95% interval."
    return build_table_section("Tunability without selection bias", nested_gains, styles, [note])


def build_verification_section(result: StudyResult) -> Section:
    """Build the section that states whether R's recomputed scores match the fast engine's."""
    audit = result.audit
    if not result.study.learner_schema.has_r_reference:
        return Section("Computed by the learner itself", notes=["R verifies only the forest's scores."])
    if result.engine == "rfsrc":
        return Section("Confirmed by R", notes=["randomForestSRC computed every score."])
    if result.not_confirmed:
        return Section("R has not confirmed these scores", notes=[result.not_confirmed])
    if not result.passed:
        styles = {"dataset": "s", "why": "s"} | dict.fromkeys(
            [name for metric in result.rows["metric"].unique() for name in (metric, f"r_{metric}")], ".8f"
        )
        notes = ["Do not use these results. audit.csv has the configurations and seeds."]
        title = "FAILED: R disagrees with the fast engine"
        return build_table_section(title, audit[~audit["agrees"]], styles, notes, priority=PRIORITY_SUMMARY)
    counts = audit["why"].value_counts()
    note = f"randomForestSRC computed the default scores ({counts['default']})"
    if len(counts) > 1:
        note += f", and refitted the winners ({counts.get('winner', 0)}) and a random sample"
        note += f" ({counts.get('random', 0)}) on the same folds and seeds"
    difference_note = (
        f"The fast engine differs by at most "
        f"{audit['difference'].max():.0e} (allowed: {AGREEMENT_TOLERANCE:.0e})."
    )
    return Section("Confirmed by R", notes=[f"{note}. {difference_note}"])


def build_summary(result: StudyResult) -> dict[str, Any]:
    """Return the fields that --json prints. DataFrames are left for the JSON writer to convert."""
    study = result.study
    return {
        "study": study.name,
        "protocol": study.scoring.protocol,
        "search": study.search,
        "search_method": result.search,
        "seed": study.seed,
        "engine": result.engine,
        "folder": result.folder,
        "learner": study.learner_name,
        "default_settings": _collect_settings(result),
        "confirmed_by_r": result.confirmed_by_r,
        "not_confirmed": result.not_confirmed,
        "passed": result.passed,
        "read": result.read,
        "datasets": result.datasets,
        "rows": restore_value_types(result.rows, study.columns),
        "corrected": result.corrected,
        "audit": restore_value_types(result.audit, study.columns),
    }
