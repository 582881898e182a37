"""A new model's held-out forecasts at the user's horizons, scored against age alone and against the earlier model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.backtesting.outcomes import compute_censoring_weights
from harness.fleet.fleet import Fleet
from harness.model_selection.confidence_intervals import compute_margin
from harness.model_selection.held_out import HeldOutForecasts
from harness.models.persistence import Model
from harness.prediction.forecast_table import compute_failure_probabilities
from harness.prediction.past_forecasts import iter_past_forecasts
from harness.survival.prediction import SurvivalPrediction

# A life with a single curve is scored at up to this many ages, since `predict` is used at every age.
MAX_ORIGINS_PER_LIFE = 12
# A large fleet has fewer, down to two, so that all its lives together have about this many.
MAX_ORIGIN_COUNT = 200_000
# The fraction of the forecasts, from the highest, whose share of the failures is reported.
TOP_FRACTION = 0.1
SCORE_COLUMNS = ["horizon", "failures", "brier", "reference_brier", "skill", "skill_low", "skill_high", "predicted",
                 "observed", "ratio_low", "ratio_high", "caught"]  # fmt: skip


class _Origins(NamedTuple):
    """The ages from which held-out curves are scored."""

    forecast: np.ndarray  # an index into the held-out forecasts
    offset: np.ndarray  # the time on that curve


class HeldOutScorer:
    """Scores the held-out forecasts of `model`, which was trained on `fleet`.

    Each row of scores has `SCORE_COLUMNS`, which docs/work-list.md defines. All are weighted for censoring, and the
    95% intervals treat each unit as one cluster.

    Parameters
    ----------
    model : Model
    fleet : Fleet
    held_out : HeldOutForecasts
    """

    def __init__(self, model: Model, fleet: Fleet, held_out: HeldOutForecasts) -> None:
        self._fleet, self._held_out = fleet, held_out
        self._uses_history = model.fitted.uses_history
        # A forecaster's held-out curves are for any cause. The incidence of some causes cannot be conditioned on age.
        self._counts_any_cause = self._uses_history or not fleet.competing
        self._has_one_curve = not self._uses_history and self._counts_any_cause
        episodes, episode = fleet.episodes, held_out.episode
        self._time_to_end = episodes.end[episode] - held_out.age
        self._has_ended = self._is_target = episodes.failed[episode]
        if not self._counts_any_cause:
            self._is_target = np.isin(episodes.cause[episode], fleet.all_causes.target_codes)
        # The lives that one row counts are independent units.
        is_counted = episodes.frequency[episode] > 1
        self._cluster = np.where(is_counted, -1 - np.arange(len(episode)), episodes.unit[episode])
        self._life = np.where(is_counted, self._cluster, episode)

    def score_against_age(self, horizons: Sequence[float]) -> pd.DataFrame:
        """Return a row of scores for each horizon, with age alone as the reference."""
        rows = []
        for horizon in horizons:
            origins = self._list_origins(np.zeros(len(self._time_to_end)), horizon)
            reference = _compute_probabilities(self._held_out.baseline, origins, horizon)
            rows.append(self._score(origins, horizon, reference))
        return pd.DataFrame(rows, columns=SCORE_COLUMNS)

    def score_against_model(
        self, earlier: Model, seen_age: np.ndarray, horizons: Sequence[float]
    ) -> pd.DataFrame:
        """Return a row of scores for each horizon, on only the running time that `earlier` was not trained on.

        Parameters
        ----------
        earlier : Model
            The reference.
        seen_age : ndarray of shape (n_episodes,)
            The age up to which it was trained on each life.
        horizons : sequence of float
            One that is longer than nearly all of the new running times is shortened to fit.
        """
        episode, age = self._held_out.episode, self._held_out.age
        start = (seen_age[episode] - age).clip(0)
        new_time = (self._time_to_end - start)[self._list_origins(start, 0).forecast]
        if not len(new_time):
            return pd.DataFrame(columns=SCORE_COLUMNS)
        max_horizon = float(f"{0.95 * np.quantile(new_time, 0.8):.2g}")
        rows = []
        for horizon in dict.fromkeys(min(horizon, max_horizon) for horizon in horizons):
            origins, times = self._list_origins(start, horizon), np.array([horizon])
            reference = np.full(len(origins.offset), np.nan)
            for indices, conditional, elapsed in iter_past_forecasts(
                earlier,
                self._fleet.observations,
                episode[origins.forecast],
                age[origins.forecast] + origins.offset,
                times,
            ):
                if self._counts_any_cause:
                    conditional = conditional._replace(by_cause=())
                reference[indices] = compute_failure_probabilities(earlier, conditional, elapsed, times)[:, 0]
            rows.append(self._score(origins, horizon, reference))
        return pd.DataFrame(rows, columns=SCORE_COLUMNS)

    def _list_origins(self, start: np.ndarray, horizon: float) -> _Origins:
        """Return the origins from `start` on at which a life is running, and whose curve covers `horizon`."""
        last_time = self._held_out.prediction.times[-1]
        if self._has_one_curve and horizon:
            origin_count = min(max(MAX_ORIGIN_COUNT // len(start), 2), MAX_ORIGINS_PER_LIFE)
            step = max(horizon, last_time / origin_count)
            offsets = start[:, None] + step * np.arange(origin_count)
        else:
            offsets = np.where(self._has_one_curve | (start == 0), start, np.inf)[:, None]
        is_scored = (offsets < self._time_to_end[:, None]) & (offsets + horizon <= last_time * (1 + 1e-6))
        return _Origins(np.nonzero(is_scored)[0], offsets[is_scored])

    def _score(self, origins: _Origins, horizon: float, reference: np.ndarray) -> dict[str, Any]:
        probability = _compute_probabilities(self._held_out.prediction, origins, horizon)
        is_known = ~np.isnan(probability + reference)
        forecast, probability, reference = (
            origins.forecast[is_known],
            probability[is_known],
            reference[is_known],
        )
        time_to_end, weight = (
            self._time_to_end[forecast] - origins.offset[is_known],
            self._held_out.weight[forecast],
        )
        has_failed = self._is_target[forecast] & (time_to_end <= horizon)
        if has_failed.any():
            weight = weight * compute_censoring_weights(
                time_to_end, self._has_ended[forecast], weight, horizon
            )
        if not weight @ has_failed:
            return {"horizon": horizon, "failures": 0}
        weight, cluster = weight / weight.sum(), pd.factorize(self._cluster[forecast])[0]
        error, reference_error = (weight * (values - has_failed) ** 2 for values in (probability, reference))
        error_ratio = _estimate_ratio(error, reference_error, cluster)
        count_ratio = _estimate_ratio(weight * has_failed, weight * probability, cluster)
        # Tied probabilities share their failures, so that the order of the rows cannot matter.
        level = np.unique(-probability, return_inverse=True)[1]
        gains = [np.append(0, np.bincount(level, terms).cumsum()) for terms in (weight, weight * has_failed)]
        values = (
            horizon,
            len(np.unique(self._life[forecast][has_failed])),
            error.sum(),
            reference_error.sum(),
            *(1 - error_ratio[[0, 2, 1]]),
            weight @ probability,
            weight @ has_failed,
            *count_ratio[1:],
            np.interp(TOP_FRACTION, gains[0], gains[1]) / gains[1][-1],
        )
        return dict(zip(SCORE_COLUMNS, values, strict=True))


def _compute_probabilities(prediction: SurvivalPrediction, origins: _Origins, horizon: float) -> np.ndarray:
    """Return the probability of failure within `horizon` of each origin, with curves linear between their times."""
    times, survival = prediction.times, prediction.survival

    def interpolate(time: np.ndarray) -> np.ndarray:
        position = np.interp(time, np.append(0, times), np.arange(-1, len(times)))
        left = np.floor(position).astype(int)
        before = np.where(left < 0, 1, survival[origins.forecast, left])
        return before + (position - left) * (
            survival[origins.forecast, np.minimum(left + 1, len(times) - 1)] - before
        )

    survived = np.where(origins.offset > 0, interpolate(origins.offset), 1)
    return 1 - interpolate(origins.offset + horizon) / np.where(survived > 0, survived, np.nan)


def _estimate_ratio(numerator: np.ndarray, denominator: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """Return the ratio of two sums and its 95% interval, by the delta method for its logarithm over clusters."""
    with np.errstate(divide="ignore", invalid="ignore"):
        influence = np.bincount(cluster, numerator / numerator.sum() - denominator / denominator.sum())
        standard_error = np.sqrt(influence @ influence * len(influence) / np.float64(len(influence) - 1))
        margin = compute_margin(standard_error, len(influence) - 1)
        return numerator.sum() / denominator.sum() * np.exp([0, -margin, margin])
