"""Training a forecaster: weighing its members by cross-validation over whole units, and refitting them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from harness.exceptions import InputError
from harness.features.history import TelemetryMatrix, count_flat_features
from harness.fleet.fleet import Episodes, mark_group_starts
from harness.models.forecasting.age_baseline import AGE_BASELINE_NAME, fit_stratified_age_baseline
from harness.models.forecasting.causes import fit_cause_classifier
from harness.models.forecasting.cross_validation import (
    CrossValidation,
    EncodedLog,
    LogEncoder,
    prepare_training_set,
)
from harness.models.forecasting.member import Member, TrainingSet
from harness.models.forecasting.model import Forecaster
from harness.models.forecasting.preventive_replacement import complete_censored_episodes
from harness.models.forecasting.schedule import TrainingSchedule
from harness.models.forecasting.selection import AGE_ALONE, Selection, StackSelector, average_scores
from harness.models.forecasting.stacking import Stack
from harness.models.forecasting.training_set import build_time_grid, find_at_risk_rows
from harness.models.forecasting.validation import BRIER, NO_SKILL, ValidationResult
from harness.models.history_inputs import to_telemetry
from harness.survival.dataset import SurvivalDataset
from harness.survival.learner import Learner, LearnerTags
from harness.utils.sampling import sample_evenly

STACK_NAME = "stack"
# The default training time: linear in the log's cells between these, and from LARGE_CELL_COUNT in their square root.
DEFAULT_SECONDS, DEFAULT_CELL_COUNTS, LARGE_CELL_COUNT = (16.0, 45.0), (60_000, 130_000), 2e6
COMPLETION_FRACTION, MIN_SECONDS_FOR_COMPLETION = 0.1, 1.5  # of the time, for preventive replacement
MIN_CAUSE_ROWS, MAX_CAUSE_ROWS = 1000, 9000
MAX_CAUSE_CELLS, CAUSE_CELLS_PER_SECOND = 3_000_000, 60_000  # the second for each second of training time
# Where most lives were seen to their end, curves continue to this multiple of the longest observed duration.
EXTRAPOLATION_FACTOR = 2.0
EXTRAPOLATED_TIME_RATIO = 1.04  # between successive times of that continuation


def compute_default_seconds(telemetry: TelemetryMatrix) -> float:
    """Return the training time for a log of this size, where the budget allows it."""
    cell_count = telemetry.values.size
    seconds = float(np.interp(cell_count, DEFAULT_CELL_COUNTS, DEFAULT_SECONDS))
    return seconds * max(1.0, (cell_count / LARGE_CELL_COUNT) ** 0.5)


def fit_forecaster(
    log: EncodedLog,
    episodes: Episodes,
    seed: int,
    seconds: float,
    metric: str = BRIER,
    horizons: Sequence[float] = (),
    encode_log: LogEncoder | None = None,
) -> tuple[Forecaster, ValidationResult]:
    """Weigh the candidates by their forecasts for held-out units, and fit those with weight on all episodes.

    Parameters
    ----------
    log : EncodedLog
        The readings, encoded as for the final model.
    episodes : Episodes
        The outcomes, indexed by `log.telemetry.episode`.
    seed : int
        Determines the folds and all fits.
    seconds : float
        Bounds the work by a fixed estimate of its cost, so equal arguments give equal results.
    metric : str, default "brier"
        The key of `METRICS` that selects among the networks' configurations.
    horizons : sequence of float
        The user's horizons. Each gets its own weights, and the Brier score is taken at them.
    encode_log : callable, optional
        Refits the encoding on a split's training rows. Required if the encoding was estimated from `log`.

    Returns
    -------
    model : Forecaster
    validation : ValidationResult

    Raises
    ------
    InputError
        If `metric` is undefined in every fold, or if neither failures nor signals show when a life ends.
    """
    telemetry, sorted_horizons = log.telemetry, np.unique(np.asarray(horizons, float))
    all_episodes = np.arange(len(episodes.end))
    row_count, column_count = telemetry.values.shape
    schedule = TrainingSchedule.from_budget(seconds, episodes, row_count, column_count, log.thresholds)
    observed_end = episodes.end
    if schedule.networks and seconds >= MIN_SECONDS_FOR_COMPLETION:
        completion_seconds = COMPLETION_FRACTION * seconds
        episodes = complete_censored_episodes(
            telemetry, episodes, log.condition_indices, completion_seconds, seed
        )
    preprocessor, data = prepare_training_set(log, episodes, all_episodes, schedule, sorted_horizons, seed)
    times = build_time_grid(episodes, sorted_horizons)
    selection, members, validation = AGE_ALONE, [], _make_empty_validation(times)
    if not schedule.networks:
        ((learner, _, final_seconds),) = schedule.others
        if member := learner.fit(data, final_seconds, seed):
            selection, members = Selection([learner.name], Stack.from_coefficients([1.0])), [member]
        elif episodes.failed.any():
            return fit_forecaster(
                log._replace(thresholds=()), episodes, seed, seconds, metric, horizons, encode_log
            )
        else:
            raise InputError("No unit has failed, and fewer than two units move towards a threshold.")
    if len(find_at_risk_rows(telemetry, episodes)) and len(np.unique(episodes.unit)) > 1:
        folds = CrossValidation(log, episodes, schedule, sorted_horizons, metric, seed)
        if folds.failed.any() if members else folds.can_weigh_members():
            for fold_index in range(len(folds.splits)):
                folds.fit_fold(fold_index, encode_log or (lambda _: log))
        selector = StackSelector(folds, [candidate.learner.name for candidate in schedule.networks], metric)
        if folds.log_odds and not members:
            selection, members = _fit_members(selector, schedule, data, seed)
        validation = _validate_stack(folds, selector, selection)
    validation = validation._replace(completed_episodes=np.flatnonzero(episodes.end > observed_end))
    age_baseline = fit_stratified_age_baseline(telemetry, episodes, all_episodes, log.stratum_indices)
    return _extend_times(Forecaster(times, preprocessor, age_baseline, members, selection.stack)), validation


def _extend_times(model: Forecaster) -> Forecaster:
    """Continue the time grid beyond the longest observed duration, as far as the data supports."""
    max_time = model.times[-1]
    if model.age_baseline.pooled.cumulative_hazard[-1] >= np.log(2):
        max_time *= EXTRAPOLATION_FACTOR
    if model.threshold_member:
        max_time = max(max_time, model.threshold_member.max_time)
    time_count = int(np.ceil(np.log(max_time / model.times[-1]) / np.log(EXTRAPOLATED_TIME_RATIO)))
    return replace(
        model, times=np.append(model.times, np.geomspace(model.times[-1], max_time, time_count + 1)[1:])
    )


def _fit_members(
    selector: StackSelector, schedule: TrainingSchedule, data: TrainingSet, seed: int
) -> tuple[Selection, list[Member]]:
    """Select the stack and fit its members. If one does not apply to `data`, select again without it."""
    members: dict[str, Member] = {}
    inapplicable_names: list[str] = []
    selection = selector.select()
    while name := next((name for name in selection.names if name not in members), None):
        candidate = schedule.candidates[name]
        if member := candidate.learner.fit(data, candidate.final_seconds, seed + len(members)):
            members[name] = member
        else:
            inapplicable_names.append(name)
            selection = selector.select(excluded_names=inapplicable_names)
    return selection, [members[name] for name in selection.names]


def _validate_stack(
    folds: CrossValidation, selector: StackSelector, selection: Selection
) -> ValidationResult:
    """Score each fold with a stack that was selected, weighed and calibrated on the other folds' rows."""
    scores = {name: average_scores(fold_scores) for name, fold_scores in selector.fold_scores.items()}
    curves, skill_score = folds.age_survival, NO_SKILL
    if selection.names and folds.log_odds:
        curves = selector.predict_held_out([selector.select(index) for index in range(len(folds.splits))])
        scores[STACK_NAME] = average_scores(folds.score_folds(curves))
        skill_score = selector.compute_skill_score(curves)
    elif selection.names:
        scores[STACK_NAME] = dict.fromkeys(scores[AGE_BASELINE_NAME], np.nan)
    return ValidationResult(
        rows=folds.rows,
        episode=folds.episode,
        age=folds.age,
        remaining_time=folds.remaining_time,
        failed=folds.failed,
        weight=folds.weight,
        times=folds.times,
        curves=curves,
        age_curves=folds.age_survival,
        scores=scores,
        selected_candidate=STACK_NAME if selection.names else AGE_BASELINE_NAME,
        skill_score=skill_score,
        weights=selection.weights,
    )


def add_cause_classifier(
    model: Forecaster, telemetry: TelemetryMatrix, episodes: Episodes, cause_count: int, seconds: float
) -> Forecaster:
    """Return `model` with a classifier of `cause_count` causes, fitted on the readings of failed episodes."""
    precedes_failure = episodes.failed[telemetry.episode] & (telemetry.age < episodes.end[telemetry.episode])
    cell_count = min(MAX_CAUSE_CELLS, CAUSE_CELLS_PER_SECOND * seconds)
    max_row_count = int(
        np.clip(cell_count / count_flat_features(telemetry.values.shape[1]), MIN_CAUSE_ROWS, MAX_CAUSE_ROWS)
    )
    rows = sample_evenly(np.flatnonzero(precedes_failure), max_row_count)
    features = np.vstack(
        [inputs.histories.flatten() for _, inputs in model.preprocessor.iter_inputs(telemetry, rows)],
        dtype=np.float64,
    )
    episode = telemetry.episode[rows]
    remaining_time = episodes.end[episode] - telemetry.age[rows]
    classifier = fit_cause_classifier(
        features, remaining_time, episodes.cause[episode], episode, episodes.unit[episode], cause_count
    )
    return replace(model, cause_classifier=classifier)


def _make_empty_validation(times: np.ndarray) -> ValidationResult:
    no_indices, no_values, no_curves = (
        np.empty(0, np.int64),
        np.empty(0),
        np.empty((0, len(times)), np.float32),
    )
    return ValidationResult(
        rows=no_indices,
        episode=no_indices,
        age=no_values,
        remaining_time=no_values,
        failed=no_values.astype(bool),
        weight=no_values,
        times=times,
        curves=no_curves,
        age_curves=no_curves,
        scores={AGE_BASELINE_NAME: {BRIER: float("nan")}},
        selected_candidate=AGE_BASELINE_NAME,
        skill_score=NO_SKILL,
        weights=AGE_ALONE.weights,
    )


@dataclass(frozen=True)
class ForecasterLearner(Learner):
    """The forecaster as a `Learner`, for samples that are the readings of a log.

    Attributes
    ----------
    with_censored : bool
        Whether to train on censored episodes too. Without them, forecasts are conditional on an observed
        failure, as those of RUL models are.
    """

    with_censored: bool = True

    tags = LearnerTags(history=True)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> Forecaster:
        if not self.with_censored:
            train_indices = train_indices[data.event[train_indices]]
        train = data.select_samples(train_indices)
        telemetry = to_telemetry(train.get_inputs())
        first_rows = np.flatnonzero(mark_group_starts(telemetry.episode))
        unit = telemetry.episode if train.group is None else train.group
        entry = telemetry.age[first_rows]
        episodes = Episodes.from_arrays(
            unit[first_rows], entry, entry + train.time[first_rows], train.event[first_rows]
        )
        return fit_forecaster(EncodedLog(telemetry), episodes, seed, compute_default_seconds(telemetry))[0]
