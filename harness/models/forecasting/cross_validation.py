"""Cross-validation of the forecaster's candidates over whole units, with preprocessing fitted in each split."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.fleet.schema import Threshold
from harness.models.forecasting.age_baseline import fit_stratified_age_baseline
from harness.models.forecasting.log_odds import compute_logistic, convert_to_log_odds
from harness.models.forecasting.member import Member, TrainingSet
from harness.models.forecasting.network_member import NetworkEnsemble
from harness.models.forecasting.schedule import TrainingSchedule
from harness.models.forecasting.stacking import StackingData
from harness.models.forecasting.training_set import (
    Preprocessor,
    build_time_grid,
    build_training_set,
    find_at_risk_rows,
)
from harness.models.forecasting.validation import (
    FoldScorer,
    LandmarkBrierScorer,
    build_fold_scorers,
    sample_validation_rows,
    split_episodes,
)
from harness.survival.prediction import SurvivalPrediction

ABLATED_NAME = "networks without sensors"


class EncodedLog(NamedTuple):
    """A log's readings, and what the forecaster must know of their columns."""

    telemetry: TelemetryMatrix
    condition_indices: Sequence[int] = ()  # the declared operating conditions; if empty, they are inferred
    stratum_indices: Sequence[int] = ()  # the columns within whose values age alone is fitted
    column_names: Sequence[str] = ()
    thresholds: Sequence[Threshold] = ()  # that define failure, on columns among `column_names`


# From the training rows to all rows, encoded as those determine.
type LogEncoder = Callable[[np.ndarray], EncodedLog]


def prepare_training_set(
    log: EncodedLog,
    episodes: Episodes,
    episode_indices: np.ndarray,
    schedule: TrainingSchedule,
    horizons: np.ndarray,
    seed: int,
) -> tuple[Preprocessor, TrainingSet]:
    """Call `build_training_set` on the schedule's fraction of the episodes at `episode_indices`."""
    # A systematic sample in this order keeps the fraction of failures, and the spread of the durations.
    order = np.lexsort((-(episodes.end - episodes.entry)[episode_indices], ~episodes.failed[episode_indices]))
    is_selected = np.zeros(len(episodes.end), bool)
    is_selected[
        episode_indices[order[np.arange(0, len(order), 1 / schedule.episode_fraction).astype(int)]]
    ] = True
    return build_training_set(
        log.telemetry if is_selected.all() else log.telemetry.select_rows(is_selected[log.telemetry.episode]),
        episodes,
        schedule.max_sample_count,
        seed,
        log.condition_indices,
        log.column_names,
        horizons,
        schedule.regime_stride,
    )


class CrossValidation:
    """The splits, the validation rows, and every candidate's held-out forecasts for those rows.

    Parameters
    ----------
    log : EncodedLog
        At least two units' readings, with at least one at-risk row.
    episodes : Episodes
        The outcomes, indexed by `log.telemetry.episode`.
    schedule : TrainingSchedule
    horizons : ndarray of shape (n_horizons,)
        The user's, ascending. If there are any, the Brier score is taken at them.
    metric : str
        The key of `METRICS` that is scored besides the Brier score.
    seed : int
        Determines the splits, the validation rows and every fit.

    Attributes
    ----------
    splits : list of Split
        Of episode indices.
    rows : ndarray of int
        The validation rows of the log, ascending.
    episode, age, remaining_time, failed, weight : ndarray
        For each validation row. `weight` is the inverse of its episode's sampling probability.
    fold_masks : list of ndarray of bool
        For each split, the validation rows that it holds out.
    brier_scorer : LandmarkBrierScorer
    times : ndarray of shape (n_times,)
        The forecaster's time grid, and every time that is scored.
    age_survival : ndarray of shape (n_rows, n_times)
        From age alone.
    log_odds : dict of str to ndarray of shape (n_rows, n_times)
        Of failure, from each candidate that `fit_fold` has fitted, and under `ABLATED_NAME`.
    """

    def __init__(
        self,
        log: EncodedLog,
        episodes: Episodes,
        schedule: TrainingSchedule,
        horizons: np.ndarray,
        metric: str,
        seed: int,
    ) -> None:
        self._telemetry = telemetry = log.telemetry
        self._episodes, self._schedule, self._horizons = episodes, schedule, horizons
        self.splits = split_episodes(episodes, seed)
        self.rows, self.weight = sample_validation_rows(
            telemetry,
            episodes,
            find_at_risk_rows(telemetry, episodes),
            schedule.max_validation_row_count,
            np.random.default_rng(seed),
        )
        self.episode, self.age = telemetry.episode[self.rows], telemetry.age[self.rows]
        self.remaining_time = episodes.end[self.episode] - self.age
        self.failed = episodes.failed[self.episode]
        self.fold_masks = [np.isin(self.episode, split.test) for split in self.splits]
        self._stacking_scorers = [LandmarkBrierScorer(telemetry, episodes, self.rows, self.weight)]
        if len(scored_horizons := horizons[horizons < self.remaining_time.max()]):
            self._stacking_scorers.append(
                LandmarkBrierScorer(telemetry, episodes, self.rows, self.weight, scored_horizons)
            )
        self.brier_scorer = self._stacking_scorers[-1]
        self._fold_scorers: list[FoldScorer] = build_fold_scorers(
            self.brier_scorer,
            self.fold_masks,
            self.episode,
            self.remaining_time,
            self.failed,
            self.weight,
            metric,
        )
        self.times = np.union1d(
            build_time_grid(episodes, horizons),
            np.append(self._stacking_scorers[0].horizons, self._fold_scorers[0].times),
        )
        self.age_survival = np.empty((len(self.rows), len(self.times)), np.float32)
        for split, mask in zip(self.splits, self.fold_masks, strict=True):
            baseline = fit_stratified_age_baseline(telemetry, episodes, split.train, log.stratum_indices)
            values = telemetry.values[self.rows[mask]]
            self.age_survival[mask] = baseline.predict_survival(values, self.age[mask], self.times)
        self.log_odds: dict[str, np.ndarray] = {}

    def can_weigh_members(self) -> bool:
        """Return whether failure ages vary, some sensor varies, and at least three folds hold out a failure."""
        if (self._episodes.end[self._episodes.failed] == self._episodes.end.max()).all():
            return False
        values = self._telemetry.values[self.rows]
        has_varying_sensor = bool((values < np.fmax.reduce(values, axis=0)).any())
        return has_varying_sensor and sum(self.failed[mask].any() for mask in self.fold_masks) >= 3

    def fit_fold(self, fold_index: int, encode_log: LogEncoder) -> dict[str, Member]:
        """Fit every candidate on one split's training episodes, and record its forecasts for the held-out rows."""
        split, positions = self.splits[fold_index], np.flatnonzero(self.fold_masks[fold_index])
        if not len(positions):
            return {}
        log = encode_log(np.flatnonzero(np.isin(self._telemetry.episode, split.train)))
        preprocessor, data = prepare_training_set(
            log, self._episodes, split.train, self._schedule, self._horizons, split.seed
        )
        members = {}
        for index, (name, candidate) in enumerate(self._schedule.candidates.items()):
            member = candidate.learner.fit(data, candidate.fold_seconds, split.seed + index)
            if member is not None:
                members[name] = member
            if isinstance(member, NetworkEnsemble):
                members.setdefault(ABLATED_NAME, member.ablate_sensors())
        for name in [name for name in members if name not in self.log_odds]:
            # Age alone remains in the splits where a candidate does not apply.
            self.log_odds[name] = convert_to_log_odds(self.age_survival).astype(np.float32)
        for batch, inputs in preprocessor.iter_inputs(log.telemetry, self.rows[positions]):
            for name, member in members.items():
                survival = member.predict_survival(inputs, self.times)
                self.log_odds[name][positions[batch]] = convert_to_log_odds(survival)
        return members

    def compute_calibration_slope(self, name: str, mask: np.ndarray) -> float:
        """Return the factor on a candidate's log odds with which its 80% interval holds for the rows in `mask`.

        Only failed episodes show their error, and they are the early ones. So the factor is at least the fraction of
        censored rows.
        """
        rows = np.flatnonzero(mask & self.failed)
        if not len(rows):
            return 1.0
        position = np.interp(self.remaining_time[rows], self.times, np.arange(len(self.times)))
        columns = np.column_stack([np.floor(position), np.ceil(position)]).astype(int)
        before, after = compute_logistic(self.log_odds[name][rows[:, None], columns].astype(float)).T
        errors = abs(convert_to_log_odds(1 - before - position % 1 * (after - before)))
        slope = np.log(9) / max(np.quantile(errors, 0.8), np.log(9))
        return max(slope, float(np.average(~self.failed[mask], weights=self.weight[mask])))

    def choose_knots(self) -> np.ndarray:
        """Return the times at which the stack has its own weights: a short, a long, and each of the user's."""
        default_knots = np.quantile(self._stacking_scorers[0].horizons, [0.1, 0.7])
        if len(self._stacking_scorers) == 1:
            return np.unique(default_knots)
        horizons = self.brier_scorer.horizons
        is_distinct = abs(np.log(default_knots[:, None] / horizons)).min(axis=1) > np.log(2)
        return np.union1d(default_knots[is_distinct], horizons)

    def build_stacking_data(self, names: Sequence[str], mask: np.ndarray) -> StackingData:
        """Return the forecasts of the candidates `names` for the validation rows in `mask`, with their outcomes."""
        scorers = self._stacking_scorers
        horizons = np.concatenate([scorer.horizons for scorer in scorers])
        cells = np.ix_(np.flatnonzero(mask), self.times.searchsorted(horizons))
        return StackingData(
            horizons=horizons,
            # The default horizons form one group, and each of the user's its own.
            group=(np.arange(len(horizons)) - len(scorers[0].horizons) + 1).clip(0),
            log_odds=np.array([self.log_odds[name][cells] for name in names]),
            age_survival=self.age_survival[cells],
            survived=np.hstack([scorer.survived[mask] for scorer in scorers]),
            weights=np.hstack([scorer.weights[mask] for scorer in scorers]),
            failure_count=len(np.unique(self.episode[mask & self.failed])),
        )

    def score_folds(self, survival: np.ndarray) -> list[dict[str, float]]:
        """Return each fold's scores of `survival`, of shape (n_rows, n_times)."""
        times = self._fold_scorers[0].times
        survival = survival[:, self.times.searchsorted(times)]
        return [
            scorer.score(SurvivalPrediction.from_survival(times, survival[mask]))
            for scorer, mask in zip(self._fold_scorers, self.fold_masks, strict=True)
        ]

    def compute_unit_losses(self, survival: np.ndarray) -> np.ndarray:
        """Return each unit's term of the Brier score of `survival`, of shape (n_rows, n_times)."""
        return self.brier_scorer.compute_losses(
            survival[:, self.times.searchsorted(self.brier_scorer.horizons)]
        )
