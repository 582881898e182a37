"""The passages of the training signals, and the extrapolation that fits them best.

A passage is one history and one level that it has not yet reached, a pseudo-threshold. Every run has many,
whether or not it failed.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from harness.fleet.fleet import mark_group_ends, mark_group_starts
from harness.fleet.schema import Threshold
from harness.models.forecasting.crossing_model import SignalAxis
from harness.models.forecasting.member import TrainingSet
from harness.models.forecasting.signal_trends import (
    LEVEL_EDGES,
    Extrapolator,
    LevelTransform,
    SignalHistories,
)

# The fraction of the passages whose target is level 1, which is the threshold if training covers it.
TOP_LEVEL_FRACTION = 0.5
# The transform is selected on the passages that start above this quantile of the levels. It must hold where the
# runs end, and at lower levels the regression has the data to correct it.
SEARCH_LEVEL_QUANTILE = 0.6
# The candidate transforms. A power above 1 would reach any level in a bounded time.
SHIFTS, POWERS = (0.01, 0.04, 0.12, 0.35, 1.0), (-1.0, -0.5, 0.25, 0.5, 0.7, 0.85, 1.0)
# It is added to the durations that select the transform, so that the shortest passages do not dominate.
DURATION_OFFSET = 0.1
MIN_TRANSFORM_GAIN = 0.03  # the relative gain in error that justifies a nonlinear transform
MAX_SEARCH_PASSAGE_COUNT, MAX_SEARCH_ROW_COUNT, MIN_SEARCH_EPISODE_COUNT = 1500, 60_000, 10
RUN_SLOPE_CHANGE_STD = (
    0.2  # the prior standard deviation of one run's change in log slope between two intervals
)
AMPLE_RUN_COUNT = 50
MIN_NOISE_STD, MIN_FLEET_RATE = 1e-4, 0.01


class Passages(NamedTuple):
    """Each array has shape (n_passages,). A passage that is not `is_reached` lasts until its run's last row."""

    sample: np.ndarray  # an index into the training set
    target: np.ndarray
    duration: np.ndarray
    is_reached: np.ndarray
    end_row: np.ndarray
    follow_up: np.ndarray  # the time until the run's last row, or infinity if the run reaches the threshold

    def select(self, indices: np.ndarray) -> Passages:
        """Return the passages at `indices`."""
        return Passages._make(values[indices] for values in self)


def fit_signal_axis(data: TrainingSet, threshold: Threshold) -> SignalAxis | None:
    """Put level 0 at the median first reading, and level 1 at the threshold or the second furthest run's extreme."""
    column, telemetry = list(data.column_names).index(threshold.column), data.inputs.telemetry
    sign = 1 if threshold.is_upper else -1
    runs = pd.Series(sign * telemetry.values[:, column].astype(np.float64)).groupby(telemetry.episode)
    origin, limit = runs.first().median(), sign * threshold.value
    span = min(runs.max().nlargest(2).min(), limit) - origin
    if not span > 0:
        return None
    return SignalAxis(column, sign * origin, sign * span, (limit - origin) / span, data.time_scale)


def compute_level_support(histories: SignalHistories, episode: np.ndarray) -> np.ndarray:
    """Return the fraction of the runs, or of `AMPLE_RUN_COUNT` if that is fewer, that reach each of `LEVEL_EDGES`."""
    peaks = pd.Series(histories.level).groupby(episode).max().dropna().clip(lower=0).to_numpy()
    run_counts = (peaks[:, None] >= LEVEL_EDGES - 1e-6).sum(axis=0)
    return np.minimum(run_counts / min(len(peaks), AMPLE_RUN_COUNT), 1)


def sample_passages(
    histories: SignalHistories,
    episode: np.ndarray,
    threshold_level: float,
    count: int,
    rng: np.random.Generator,
) -> Passages:
    """Draw for each history a target that its run has not yet reached, independently of its later readings."""
    # The offsets make the running maxima ascend over all runs, so that one search finds every first passage.
    offset = 8.0 * mark_group_starts(episode).cumsum()
    peak = np.maximum.accumulate(offset + np.nan_to_num(histories.level, nan=-2).clip(-2, 2))
    last_rows = np.flatnonzero(mark_group_ends(episode))
    last_rows = last_rows[last_rows.searchsorted(histories.rows)]
    current_peak = (peak - offset)[histories.rows]
    sample = np.flatnonzero((current_peak > -2) & (current_peak < 1 - 1e-6) & (histories.rows < last_rows))
    sample = np.resize(sample, count if len(sample) else 0)
    rows, fraction = histories.rows[sample], rng.random(len(sample)) / (1 - TOP_LEVEL_FRACTION)
    target = np.minimum(current_peak[sample] + fraction * (1 - current_peak[sample]), 1)
    # The tolerance covers the rounding of a reading that equals the threshold.
    end_row = np.maximum(peak.searchsorted(offset[rows] + target - 1e-6), rows + 1)
    is_reached, end_row = end_row <= last_rows[sample], np.minimum(end_row, last_rows[sample])
    has_crossed = (peak - offset)[last_rows[sample]] >= threshold_level - 1e-6
    follow_up = np.where(has_crossed, np.inf, histories.age[last_rows[sample]] - histories.age[rows])
    duration = histories.age[end_row] - histories.age[rows]
    return Passages(sample, target, duration, is_reached, end_row, follow_up)


def select_extrapolator(histories: SignalHistories, episode: np.ndarray, passages: Passages) -> Extrapolator:
    """Return the transform and the half-life that best predict the log durations of `passages`.

    The loss is Powell's censored absolute deviation: a prediction is capped at the run's follow-up, as the duration is.
    """
    is_read = ~np.isnan(histories.level)
    level, age, read_episode = histories.level[is_read], histories.age[is_read], episode[is_read]
    reading_interval = float(np.median(np.diff(age)[np.diff(read_episode) == 0]))
    curvature = np.abs(np.diff(level, 2)[read_episode[2:] == read_episode[:-2]])
    # For white noise, the mean absolute second difference is 1.95 standard deviations.
    noise_std = max(curvature.mean() / 1.95 if len(curvature) else 0.1, MIN_NOISE_STD)

    searched, passages = _select_search_sample(histories, episode, passages)
    log_duration = np.log(passages.duration + DURATION_OFFSET)[:, None]
    runs = pd.DataFrame({"level": level, "age": age}).groupby(read_episode)
    first, last = runs.first(), runs.last()

    def evaluate_transform(transform: LevelTransform) -> tuple[float, Extrapolator]:
        rise = transform.apply(last["level"].to_numpy()) - transform.apply(first["level"].to_numpy())
        fleet_rate = max(float(rise.sum() / (last["age"] - first["age"]).sum()), MIN_FLEET_RATE)
        extrapolator = Extrapolator(transform, fleet_rate, noise_std, reading_interval, 0)
        log_times = extrapolator.compute_log_times(extrapolator.fit_trends(searched), passages.target)
        capped_times = np.minimum(np.exp(log_times), passages.follow_up[:, None])
        errors = np.abs(np.log(capped_times + DURATION_OFFSET) - log_duration).mean(axis=0)
        return errors.min(), extrapolator._replace(half_life_index=int(errors.argmin()))

    linear_error, linear = evaluate_transform(LevelTransform(1.0, 0.0))
    error, nonlinear = min(
        (evaluate_transform(LevelTransform(shift, power)) for shift in SHIFTS for power in POWERS),
        key=itemgetter(0),
    )
    best = nonlinear if error < (1 - MIN_TRANSFORM_GAIN) * linear_error else linear
    return evaluate_transform(refine_transform(best.transform, level, age, read_episode))[1]


def refine_transform(
    transform: LevelTransform, level: np.ndarray, age: np.ndarray, episode: np.ndarray
) -> LevelTransform:
    """Fit the slope factors, with which a run takes equal times for equal steps of the transformed level.

    Each interval of `LEVEL_EDGES` is compared with the one below it within the same runs, as in the chain-ladder
    method. So the shape at high levels is unbiased even if only the fastest runs get there.
    """
    edges = transform.apply(LEVEL_EDGES)
    durations, distances = [], []
    for rows in np.split(np.arange(len(age)), np.flatnonzero(mark_group_starts(episode))[1:]):
        path = scipy.optimize.isotonic_regression(transform.apply(level[rows])).x
        durations.append(np.diff(np.interp(edges, path, age[rows])))
        distances.append(np.diff(edges.clip(path[0], path[-1])))
    duration, distance = np.array(durations), np.array(distances)
    is_compared = (distance[:, :-1] > 0.999 * np.diff(edges)[:-1]) & (distance[:, 1:] > 0)
    actual = is_compared * duration[:, 1:]
    expected = is_compared * duration[:, :-1] * distance[:, 1:] / np.diff(edges)[:-1]
    actual_sum, expected_sum = actual.sum(axis=0) + 1e-12, expected.sum(axis=0) + 1e-12
    # The variance of the log of a ratio of sums, by the delta method, with a prior that matters for few runs.
    run_count = np.maximum(is_compared.sum(axis=0), 1)
    variance = ((actual / actual_sum - expected / expected_sum) ** 2).sum(axis=0)
    variance += RUN_SLOPE_CHANGE_STD**2 / run_count
    # Empirical Bayes: the changes are shrunk to 0 unless, together, they exceed their sampling errors.
    changes = np.log(actual_sum / expected_sum)
    prior_variance = max(np.average(changes**2 - variance, weights=variance**-0.5), 0)
    changes *= prior_variance / (prior_variance + variance)
    return transform._replace(slope_factors=np.exp(np.append(0, changes.cumsum())))


def _select_search_sample(
    histories: SignalHistories, episode: np.ndarray, passages: Passages
) -> tuple[SignalHistories, Passages]:
    """Return some `passages` with their full histories, from runs that have about `MAX_SEARCH_ROW_COUNT` rows."""
    start_level = np.nan_to_num(histories.level[histories.rows[passages.sample]])
    passages = passages.select(start_level >= np.quantile(start_level, SEARCH_LEVEL_QUANTILE))
    passage_episode = episode[histories.rows[passages.sample]]
    episodes = pd.unique(passage_episode)
    episode_count = np.bincount(episode)[episodes].cumsum().searchsorted(MAX_SEARCH_ROW_COUNT)
    episodes = episodes[: max(episode_count, MIN_SEARCH_EPISODE_COUNT)]
    passages = passages.select(np.flatnonzero(np.isin(passage_episode, episodes))[:MAX_SEARCH_PASSAGE_COUNT])
    kept_rows = np.flatnonzero(np.isin(episode, episodes))
    rows = histories.rows[passages.sample]
    start_rows, rows = kept_rows.searchsorted([episode.searchsorted(episode[rows]), rows])
    return SignalHistories(histories.age[kept_rows], histories.level[kept_rows], start_rows, rows), passages
