"""The failures since a model was trained, against the number that it expected."""

from typing import NamedTuple

import numpy as np

from harness.datasets.prediction_data import PredictionData
from harness.exceptions import InputError
from harness.fleet.fleet import Fleet
from harness.io.table import Table
from harness.models.persistence import Model
from harness.prediction.past_forecasts import compute_past_elapsed, find_seen_ages, iter_past_forecasts

# The check runs daily, so its interval is wide enough that a sound model rarely fails it.
INTERVAL_LEVELS = (0.005, 0.995)
# The relative error in a model's failure rate that is tolerated, besides its sampling error.
RATE_TOLERANCE = 0.1
# A model of changing readings is applied afresh for every window of one horizon, up to this many windows.
MAX_WINDOW_COUNT = 1_000_000
# A model is evaluated on a stratified sample of windows. The last few before each failure, where most of the hazard
# is, are one stratum. The other stratum's sample is smaller if the readings change, since its forecasts cost more.
FINAL_WINDOW_COUNT, STRATUM_SAMPLE_SIZE, CHANGING_SAMPLE_SIZE = 2, 10_000, 3000
# Bounds one forecast's cumulative hazard, which is infinite where a curve reaches 0.
MIN_SURVIVAL = 0.01


class FailureCheck(NamedTuple):
    """The failures since training, by any cause, and those that the model expected over the same running time.

    Attributes
    ----------
    observed : int
    expected : float
        The model's cumulative hazard, summed over the time that each life ran. For a model of changing readings,
        the sum of its probabilities of failure in consecutive windows.
    low, high : int
        The 99% interval of the count, if the model is sound.
    lives : int
        The number of lives that ran since training.
    uncounted : int
        The further failures at ages that the model does not cover.
    is_as_expected : bool
        Whether `observed` is within the interval.
    """

    observed: int
    expected: float
    low: int
    high: int
    lives: int
    uncounted: int
    is_as_expected: bool

    def describe(self) -> str:
        """Return the counts, and what follows from them."""
        text = (
            f"Since training, {self.observed:,} failure(s) were seen in {self.lives:,} lives, where the model expected "
            f"{self.expected:,.1f} (99% interval {self.low:,} to {self.high:,})."
        )
        if self.observed > self.high:
            text += (
                " That is more than expected, so its chances may be too low. Retrain it with `harness tune`."
            )
        elif self.observed < self.low:
            text += (
                " That is fewer than expected, so its chances may be too high. If the file lists every failure,"
                " retrain it with `harness tune`."
            )
        if self.uncounted:
            text += f" {self.uncounted:,} more failure(s), at ages that the model does not cover, are not counted."
        return text


def read_later_histories(
    model: Model, data: PredictionData, as_of: str | None, forecast_dates: np.ndarray | None
) -> Fleet | None:
    """Read every life of `data`, or return None if it cannot show failures that are later than training.

    Parameters
    ----------
    model : Model
    data : PredictionData
    as_of : str or None
        The date after which `data` is ignored.
    forecast_dates : ndarray of datetime64[ms] or None
        The dates from which the running units are forecast.
    """
    columns, record = model.template.columns, model.record
    if record is None or columns.weight or columns.time_lower:
        return None
    if (
        record.end_timestamp is not None
        and forecast_dates is not None
        and forecast_dates.max() <= record.end_timestamp
    ):
        return None
    if isinstance(table := data.source, Table):
        if event := table.find_column(columns.event or ""):
            has_outcomes = table.cells[event].nunique(dropna=False) > 1
        else:  # without thresholds or end dates, every life would be read as a failure
            has_outcomes = not columns.event and bool(columns.thresholds or (columns.start and columns.as_of))
        if not has_outcomes:
            return None
    try:
        return data.read_histories(as_of)
    except InputError:  # a file that is valid for forecasting need not give the end of every life
        return None


def check_failures_since_training(model: Model, fleet: Fleet, horizon: float) -> FailureCheck | None:
    """Compare the failures that training did not see with the model's forecasts for the same lives.

    Parameters
    ----------
    model : Model
    fleet : Fleet
        Every life in the file to forecast, ended ones included.
    horizon : float
        The interval between the forecasts of one life.

    Returns
    -------
    FailureCheck or None
        None if nothing ran since training, or the model has no record of its data. Also None if the file has no
        failure at all, since it may list only the running units.
    """
    episodes, observations = fleet.episodes, fleet.observations
    if not episodes.failed.any() or model.record is None:
        return None
    seen_age = find_seen_ages(model, fleet)
    if seen_age is None or not (exposure := episodes.end - seen_age).any():
        return None
    has_changing_features = model.fitted.uses_history or model.template.layout == "intervals"
    step = max(horizon, exposure.sum() / MAX_WINDOW_COUNT) if has_changing_features else exposure.max()
    origin_counts = np.ceil(exposure / step).astype(int)
    episode = np.repeat(np.arange(len(exposure)), origin_counts)
    step_index = np.arange(len(episode)) - np.repeat(origin_counts.cumsum() - origin_counts, origin_counts)
    duration = np.minimum(exposure[episode] - step * step_index, step)
    windows_to_failure = np.where(episodes.failed[episode], origin_counts[episode] - 1 - step_index, np.inf)
    if has_changing_features:
        # A failure's window counts whole, with its probability. The cumulative hazard up to the failure would be
        # too high where curves drop at once.
        whole_duration = np.minimum(exposure.max() - step * step_index, step)
        duration = np.where(windows_to_failure == 0, whole_duration, duration)
    inclusion = _compute_inclusion_probabilities(windows_to_failure, has_changing_features)
    is_sampled = np.random.default_rng(model.seed).random(len(episode)) < inclusion
    fails, age = windows_to_failure == 0, seen_age[episode] + step * step_index
    # A failure outside the sample adds no hazard, but it is counted if the model covers its window.
    sampled, unsampled_failures = np.flatnonzero(is_sampled), np.flatnonzero(fails & ~is_sampled)
    hazard, elapsed = np.zeros(len(episode)), np.full(len(episode), np.nan)
    elapsed[unsampled_failures] = compute_past_elapsed(
        model, observations, episode[unsampled_failures], age[unsampled_failures]
    )
    for batch in iter_past_forecasts(model, observations, episode[sampled], age[sampled], np.array([step])):
        windows = sampled[batch.indices]
        covered_time = np.minimum(duration[windows], model.longest_time - batch.elapsed).clip(0)
        survival = batch.conditional.evaluate_at(covered_time[:, None])[:, 0]
        hazard[windows] = np.nan_to_num(
            1 - survival if has_changing_features else -np.log(survival.clip(MIN_SURVIVAL, 1))
        )
        elapsed[windows] = np.where(np.isnan(survival), np.nan, batch.elapsed)
    is_covered = duration <= model.longest_time - elapsed
    frequency = episodes.frequency[episode]
    terms = frequency * hazard / inclusion  # of the Horvitz-Thompson estimate
    observed, expected = int(frequency @ (fails & is_covered)), float(terms.sum())
    sampling_variance = (1 - inclusion) @ (terms / (expected or 1)) ** 2
    low, high = _compute_count_interval(
        expected, sampling_variance + 1 / max(model.record.failure_count, 1) + RATE_TOLERANCE**2
    )
    life_count, uncounted = int(episodes.frequency @ (exposure > 0)), int(frequency @ (fails & ~is_covered))
    return FailureCheck(observed, expected, low, high, life_count, uncounted, low <= observed <= high)


def _compute_inclusion_probabilities(
    windows_to_failure: np.ndarray, has_changing_features: bool
) -> np.ndarray:
    """Return the probability with which each window is sampled."""
    is_final = windows_to_failure < FINAL_WINDOW_COUNT
    other_sample_size = CHANGING_SAMPLE_SIZE if has_changing_features else STRATUM_SAMPLE_SIZE
    rates = np.where(
        is_final, STRATUM_SAMPLE_SIZE / max(int(is_final.sum()), 1), other_sample_size / len(is_final)
    )
    return np.minimum(rates, 1)


def _compute_count_interval(mean: float, relative_variance: float) -> tuple[int, int]:
    """Return `INTERVAL_LEVELS` of a Poisson count whose rate is gamma distributed: a negative binomial."""
    shape, odds = 1 / relative_variance, max(mean * relative_variance, 1e-12)
    counts = np.arange(1, 20 + mean + 12 * np.sqrt(mean * (1 + odds)))
    log_ratios = np.log((shape + counts - 1) / counts * odds / (1 + odds))
    cumulative = np.exp(np.append(0, log_ratios.cumsum()) - shape * np.log1p(odds)).cumsum()
    low, high = cumulative.searchsorted(INTERVAL_LEVELS).tolist()
    return low, high
