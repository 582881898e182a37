"""Fixed-size features of an episode's readings up to a row."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.features.encoding import FeatureEncoder
from harness.fleet.fleet import Observations

# Times here are in units of the time scale: the median time for which a training episode was observed.
HALF_LIVES = np.array([0.005, 0.015, 0.04, 0.1, 0.25, 1.0])
INITIAL_LEVEL_HALF_LIFE = 0.12
SLOPE_RIDGE = 0.075  # shrinks the slope of a few closely spaced readings towards 0
FIRST_SLOPE_INDEX = 2  # shorter half-lives hold too few readings for a slope
MAX_Z_SCORE = 6.0  # clips readings, so that one outlier cannot dominate a mean
LEVEL_FEATURE_COUNT = 2
SENSOR_FEATURE_COUNT = LEVEL_FEATURE_COUNT + 2 * len(HALF_LIVES) - FIRST_SLOPE_INDEX
CONTEXT_FEATURE_COUNT = 5


class TelemetryMatrix(NamedTuple):
    """Encoded readings, sorted by episode and then by age."""

    episode: np.ndarray
    age: np.ndarray
    values: np.ndarray  # (n_rows, n_columns), NaN where missing

    def find_episode_starts(self, rows: np.ndarray) -> np.ndarray:
        """Return the first row of the episode of each of `rows`."""
        return np.searchsorted(self.episode, self.episode[rows])

    def select_rows(self, rows: np.ndarray) -> TelemetryMatrix:
        """Return `rows`, which must cover whole episodes. The episodes keep their numbers."""
        return TelemetryMatrix._make(array[rows] for array in self)


def build_telemetry_matrix(observations: Observations, encoding: FeatureEncoder) -> TelemetryMatrix:
    """Encode a log without imputation: in single precision, unless a column's offset or range needs double."""
    training_ranges = [
        encoder.training_range for encoder in encoding.column_encoders if encoder.training_range
    ]
    needs_double = any(
        max(-minimum, maximum) > 1e4 * (maximum - minimum) or maximum - minimum > 1e30
        for minimum, maximum in training_ranges
    )
    return TelemetryMatrix(
        observations.episode,
        observations.age,
        encoding.transform_without_imputation(
            observations.features, np.float64 if needs_double else np.float32
        ),
    )


class HistoryFeatures(NamedTuple):
    """A fixed-size summary of each history.

    Attributes
    ----------
    sensor_features : ndarray of shape (n_rows, SENSOR_FEATURE_COUNT, n_columns)
        Each sensor's current and initial level, the differences between its exponentially weighted means at
        successive half-lives, and its exponentially weighted slopes.
    context : ndarray of shape (n_rows, CONTEXT_FEATURE_COUNT)
        The age, and how much of the episode was observed.
    """

    sensor_features: np.ndarray
    context: np.ndarray

    def flatten(self) -> np.ndarray:
        """Return all features in one array of shape (n_rows, count_flat_features(n_columns))."""
        return np.hstack([self.sensor_features.reshape(len(self.context), -1), self.context])

    def select_rows(self, rows: np.ndarray) -> HistoryFeatures:
        """Return the features of `rows`."""
        return HistoryFeatures(self.sensor_features[rows], self.context[rows])


def count_flat_features(column_count: int) -> int:
    """Return the number of history features of a log with `column_count` encoded columns."""
    return SENSOR_FEATURE_COUNT * column_count + CONTEXT_FEATURE_COUNT


def compute_history_features(
    telemetry: TelemetryMatrix, start_rows: np.ndarray, rows: np.ndarray, time_scale: float
) -> HistoryFeatures:
    """Summarize the readings from each of `start_rows` to the corresponding one of `rows`.

    Parameters
    ----------
    telemetry : TelemetryMatrix
        Standardized readings.
    start_rows, rows : ndarray of int, of shape (n_rows,)
        The first and the last row of each history, within one episode.
    time_scale : float
        The unit of `HALF_LIVES`.

    Returns
    -------
    HistoryFeatures
        In single precision, and not scaled.
    """
    age = telemetry.age.astype(np.float64) / time_scale
    sensor_features = np.empty((len(rows), SENSOR_FEATURE_COUNT, telemetry.values.shape[1]), np.float32)
    reading_counts = np.empty(len(rows))
    _fill_sensor_features(
        age,
        telemetry.values,
        start_rows,
        rows,
        np.lexsort((rows, start_rows)),
        sensor_features,
        reading_counts,
    )
    current_age, start_age = age[rows].clip(0), age[start_rows].clip(0)
    context = [
        current_age,
        np.log(current_age + 0.05),
        np.log(current_age - start_age + 0.02),
        np.log(start_age + 0.05),
        np.log(reading_counts + 0.5),
    ]
    return HistoryFeatures(sensor_features, np.column_stack(context).astype(np.float32))


def sample_truncated_starts(
    telemetry: TelemetryMatrix, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a start row for each of `rows`, such that the history lengths are log-uniform."""
    episode_starts = telemetry.find_episode_starts(rows)
    history_length = ((rows - episode_starts + 2) ** rng.random(len(rows))).astype(np.int64)
    # Histories with one start are summed in one pass. Rounding the starts avoids quadratic time.
    granularity = 2 ** np.log2(np.maximum(history_length // 4, 1)).astype(np.int64)
    return episode_starts + (rows - episode_starts - history_length + 1).clip(0) // granularity * granularity


@kernel
def _fill_sensor_features(
    age: np.ndarray,
    values: np.ndarray,
    start_rows: np.ndarray,
    rows: np.ndarray,
    order: np.ndarray,
    sensor_features: np.ndarray,
    reading_counts: np.ndarray,
) -> None:
    """Write `sensor_features` and `reading_counts`. `order` sorts the histories by start row and last row."""
    half_life_count, column_count = len(HALF_LIVES), values.shape[1]
    # A running weighted regression of each column on age, for each half-life. The last is the initial level.
    state = np.zeros((5, half_life_count + 1, column_count))
    weight, mean, mean_age, variance, covariance = state[0], state[1], state[2], state[3], state[4]
    is_observed, value = np.zeros(column_count), np.zeros(column_count)
    start_row = -1
    row = 0
    observed_cell_count = 0.0
    for history_index in order:
        if start_rows[history_index] != start_row:
            start_row = row = start_rows[history_index]
            state[:] = 0
            observed_cell_count = 0.0
        while row <= rows[history_index]:
            elapsed = age[row] - age[start_row]
            age_step = age[row] - age[max(row - 1, start_row)]
            for column in range(column_count):
                is_missing = np.isnan(values[row, column])
                is_observed[column] = 0.0 if is_missing else 1.0
                value[column] = (
                    0.0 if is_missing else min(max(values[row, column], -MAX_Z_SCORE), MAX_Z_SCORE)
                )
                observed_cell_count += is_observed[column]
            for rate_index in range(half_life_count + 1):
                if rate_index < half_life_count:
                    decay, row_weight = 0.5 ** (age_step / HALF_LIVES[rate_index]), 1.0
                else:
                    decay, row_weight = 1.0, max(0.5 ** (elapsed / INITIAL_LEVEL_HALF_LIFE), 1e-12)
                for column in range(column_count):
                    cell_weight = row_weight * is_observed[column]
                    weight[rate_index, column] = weight[rate_index, column] * decay + cell_weight
                    update_fraction = cell_weight / (weight[rate_index, column] + 1e-30)
                    age_deviation, value_deviation = (
                        elapsed - mean_age[rate_index, column],
                        value[column] - mean[rate_index, column],
                    )
                    mean[rate_index, column] += update_fraction * value_deviation
                    mean_age[rate_index, column] += update_fraction * age_deviation
                    variance[rate_index, column] = (
                        variance[rate_index, column] * decay
                        + cell_weight * (1 - update_fraction) * age_deviation * age_deviation
                    )
                    covariance[rate_index, column] = (
                        covariance[rate_index, column] * decay
                        + cell_weight * (1 - update_fraction) * age_deviation * value_deviation
                    )
            row += 1
        reading_counts[history_index] = observed_cell_count / max(column_count, 1)
        for column in range(column_count):
            sensor_features[history_index, 0, column] = mean[2, column]
            sensor_features[history_index, 1, column] = mean[half_life_count, column]
            for rate_index in range(half_life_count):
                sensor_features[history_index, LEVEL_FEATURE_COUNT + rate_index, column] = (
                    mean[rate_index, column] - mean[rate_index + 1, column]
                )
            for rate_index in range(FIRST_SLOPE_INDEX, half_life_count):
                slope = covariance[rate_index, column] / (variance[rate_index, column] + SLOPE_RIDGE)
                sensor_features[
                    history_index,
                    LEVEL_FEATURE_COUNT + half_life_count + rate_index - FIRST_SLOPE_INDEX,
                    column,
                ] = slope
