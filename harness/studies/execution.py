"""Execution of a study: the default configuration, the search, the best configurations and verification in R."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from harness.model_selection.confidence_intervals import estimate_nested_gains
from harness.studies.exhaustive import run_exhaustive_search
from harness.studies.r_verification import find_r_error, refit_in_r, sample_scores
from harness.studies.runner import StudyRunner
from harness.studies.score_columns import select_full_size_scores
from harness.studies.screened_race import can_screen, run_screened_race
from harness.studies.study import Study
from harness.studies.successive_halving import run_successive_halving
from harness.studies.sweep import run_nested_searches, run_sweep

SEARCH_STRATEGIES = {
    "race": run_screened_race,
    "halving": run_successive_halving,
    "exhaustive": run_exhaustive_search,
    "sweep": run_sweep,
}


@dataclass(frozen=True)
class StudyResult:
    """The result of `grid`.

    Attributes
    ----------
    study : Study
        The study, with any overrides applied.
    engine : {"fast", "rfsrc"}
        The engine that grew the forests.
    search : {"race", "halving", "exhaustive", "sweep", "none"}
        The search that ran: the study's, except that a race is successive halving where it cannot screen folds.
    folder : Path
        The run directory.
    datasets : DataFrame
        One row per data set: its counts of `rows`, `events` and `features`, and the number of `configurations`
        in the space, `tried`, and `scored_in_full` (with all their trees).
    rows : DataFrame
        One row per `dataset` and `metric`: the `default` and `best` scores, their difference `tunability`, and
        the best configuration's hyperparameters.
    corrected : DataFrame
        The gain on the outer folds, with its confidence interval. Empty unless the study is nested.
    audit : DataFrame
        The scores that R recomputed, beside the fast engine's, with their `difference` and `agrees`.
    not_confirmed : str or None
        Why R was unavailable, if the learner is the forest.
    scores : DataFrame
        The scores of every configuration evaluated with all its trees, averaged over the repeats.
    read : list of str
        How each data file was parsed.
    """

    study: Study
    engine: str
    search: str
    folder: Path
    datasets: pd.DataFrame
    rows: pd.DataFrame
    corrected: pd.DataFrame
    audit: pd.DataFrame
    not_confirmed: str | None
    scores: pd.DataFrame = field(repr=False)
    read: list[str] = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether no score disagrees with R. Also true if R was not run; see `confirmed_by_r`."""
        return bool(self.audit.empty or self.audit["agrees"].all())

    @property
    def confirmed_by_r(self) -> bool:
        """Whether randomForestSRC computed the scores, or recomputed a sample of them and agreed."""
        return self.engine == "rfsrc" or (not self.audit.empty and self.passed)

    def get_value(self, dataset: str, metric: str, quantity: str) -> float:
        """Return one value of the result.

        Parameters
        ----------
        dataset, metric : str
            The names that identify the row.
        quantity : {"default", "best", "gain", "nested_gain"}
            The value to return.
        """
        table = self.corrected if quantity == "nested_gain" else self.rows
        row = table[(table["dataset"] == dataset) & (table["metric"] == metric)].iloc[0]
        return float(row[{"gain": "tunability", "nested_gain": "estimate"}.get(quantity, quantity)])


def score_default_configuration(runner: StudyRunner) -> pd.DataFrame:
    """Score each data set's default configuration on the shared folds, with one row per repeat."""
    trials = {
        dataset: [runner.build_trial(default, seed) for seed in runner.study.shared_fold_seeds]
        for dataset, default in runner.defaults.items()
    }
    return runner.score_trials("The default", trials, "default", runner.engine)


def score_default_neighbors(runner: StudyRunner, scores: pd.DataFrame) -> None:
    """Fit the default and its one-hyperparameter neighbors, for each data set where `scores` lacks any."""
    study = runner.study
    trials = {}
    for dataset, space in runner.spaces.items():
        neighbors = space.vary_one_at_a_time(space.locate_default(runner.defaults[dataset]))
        scored_neighbors = runner.columns.cast_columns(
            pd.DataFrame(map(runner.columns.encode_configuration, neighbors))
        ).merge(scores[scores["dataset"] == dataset])
        if len(scored_neighbors) < len(neighbors):
            neighbors = space.vary_one_at_a_time(runner.defaults[dataset])
            trials[dataset] = [
                runner.build_trial(neighbor, seed)
                for neighbor in neighbors
                for seed in study.get_fold_seeds(dataset, neighbor)
            ]
    if trials:
        runner.score_trials("Neighbors of the default", trials, "line", runner.engine)


def run_study(runner: StudyRunner, with_r: bool = True) -> StudyResult:
    """Run or resume every stage of a study.

    Parameters
    ----------
    runner : StudyRunner
        The open study.
    with_r : bool, default True
        Whether R, if available, recomputes a sample of the fast engine's scores.

    Returns
    -------
    StudyResult
    """
    study = runner.study
    key_columns = ["dataset", *runner.columns.names]
    r_unavailable_reason = find_r_error(study)
    verify_in_r = (
        with_r
        and study.learner_schema.has_r_reference
        and runner.engine == "fast"
        and not r_unavailable_reason
    )
    default_scores = score_default_configuration(runner)
    audit, corrected = pd.DataFrame(), pd.DataFrame()
    if verify_in_r:
        audit = refit_in_r(runner, "The default, in R", default_scores.assign(why="default"))
        default_scores = default_scores.assign(**{metric: audit[f"r_{metric}"] for metric in runner.metrics})
    search = "halving" if study.search == "race" and not can_screen(runner) else study.search
    trial_scores = default_scores.iloc[:0] if search == "none" else SEARCH_STRATEGIES[search](runner)
    scores = runner.average_repeats(select_full_size_scores(trial_scores)).drop(columns="trees")
    default_means = runner.average_repeats(default_scores).drop(columns="trees")
    summary = _select_best_configurations(
        runner, default_means, _collect_candidates(runner, default_means, scores)
    )
    if verify_in_r and len(trial_scores):
        # One repeat of each best configuration verifies the engine as well as many would.
        best_scores = (
            select_full_size_scores(trial_scores).merge(summary[key_columns]).drop_duplicates(key_columns)
        )
        audit_rows = pd.concat(
            [best_scores.assign(why="winner"), sample_scores(trial_scores, study.seed).assign(why="random")]
        )
        audit = pd.concat([audit, refit_in_r(runner, "Audit in R", audit_rows)], ignore_index=True)
    if study.scoring.nested and len(trial_scores):
        fold_counts = {name: problem.interval_fold_count for name, problem in runner.problems.items()}
        corrected = estimate_nested_gains(run_nested_searches(runner), runner.metric_directions, fold_counts)
    datasets = _summarize_datasets(runner, trial_scores, scores)
    run_directory = runner.run.store.directory
    data_descriptions = [line for problem in runner.problems.values() for line in problem.notes]
    data_descriptions += [
        f"{name}: `best` is selected on the test rows, so it is optimistic. With `nested`, the search sees only the "
        "training rows, and `tuned` is its selection's test score."
        for name, problem in runner.problems.items()
        if problem.fold_count == 1 and study.search != "none" and runner.spaces[name].size > 1
    ]
    return StudyResult(
        study,
        runner.engine,
        search,
        run_directory,
        datasets,
        summary,
        corrected,
        audit,
        r_unavailable_reason,
        scores,
        data_descriptions,
    )


def _collect_candidates(
    runner: StudyRunner, default_means: pd.DataFrame, scores: pd.DataFrame
) -> pd.DataFrame:
    """Return the scores from which the best configuration is selected.

    On shared folds, a sweep's row for the default is only another random draw of it, so the direct fit replaces
    that row.
    """
    if runner.study.scoring.protocol != "paired":
        return scores
    default_indices = scores.reset_index().merge(default_means[["dataset", *runner.columns.names]])["index"]
    return (
        pd.concat([scores.drop(index=default_indices), default_means], ignore_index=True)
        if len(default_indices)
        else scores
    )


def _select_best_configurations(
    runner: StudyRunner, default_means: pd.DataFrame, scores: pd.DataFrame
) -> pd.DataFrame:
    names = runner.columns.names
    rows = []
    for default_row in default_means.to_dict("records"):
        candidates = scores[scores["dataset"] == default_row["dataset"]]
        for metric, direction in runner.problems[default_row["dataset"]].metric_directions.items():
            row = {"dataset": default_row["dataset"], "metric": metric, "default": default_row[metric]}
            if len(candidates):
                best = candidates.loc[(direction * candidates[metric]).round(12).idxmax()]
                gain = direction * (best[metric] - default_row[metric])
                # The default is always a candidate, so tunability cannot be negative.
                best, gain = (best, gain) if gain > 0 else (default_row, 0.0)
                row |= {"best": best[metric], "tunability": gain} | {name: best[name] for name in names}
            rows.append(row)
    return runner.columns.cast_columns(
        pd.DataFrame(rows, columns=["dataset", "metric", "default", "best", "tunability", *names])
    )


def _summarize_datasets(
    runner: StudyRunner, trial_scores: pd.DataFrame, scores: pd.DataFrame
) -> pd.DataFrame:
    distinct_trials = trial_scores.drop_duplicates(["dataset", *runner.columns.names])
    return pd.DataFrame(
        {
            "dataset": name,
            "rows": len(problem.data),
            "events": problem.data.event.sum(),
            "features": problem.data.feature_count,
            "configurations": runner.spaces[name].size,
            "tried": (distinct_trials["dataset"] == name).sum(),
            "scored_in_full": (scores["dataset"] == name).sum(),
        }
        for name, problem in runner.problems.items()
    )
