"""The scaling of history features and times, which all members of a forecaster share."""

from typing import NamedTuple

import numpy as np

from harness.features.history import CONTEXT_FEATURE_COUNT, SENSOR_FEATURE_COUNT, HistoryFeatures
from harness.utils.stored_arrays import Arrays, get_validated_array

SCALER_KEYS = ("span", "view_spread", "context_mean", "context_spread")  # stored, in the order of the fields
# Floors on the divisors, so that a nearly constant feature is not magnified.
MIN_SENSOR_FEATURE_STD, MIN_CONTEXT_STD = 0.02, 0.01
MAX_SCALER_SAMPLE_COUNT = 5000


class HistoryScaler(NamedTuple):
    """Scales times and history features to the networks' input range."""

    time_scale: np.ndarray  # the median time for which a training episode was observed
    sensor_feature_std: np.ndarray
    context_mean: np.ndarray
    context_std: np.ndarray

    def transform(self, histories: HistoryFeatures) -> HistoryFeatures:
        """Scale `histories` in place, since they may fill much of the memory, and return them."""
        histories.sensor_features[:] /= self.sensor_feature_std[:, None]
        histories.context[:] = ((histories.context - self.context_mean) / self.context_std).clip(-6, 6)
        return histories

    def compute_log_time(self, times: np.ndarray) -> np.ndarray:
        """Return the log of `times` in units of `time_scale`."""
        return np.log(np.maximum(times / self.time_scale, 1e-6)).astype(np.float32)

    @staticmethod
    def from_arrays(arrays: Arrays) -> HistoryScaler:
        """Validate and rebuild a stored scaler."""
        return HistoryScaler(
            get_validated_array(arrays, "span", positive=True),
            get_validated_array(arrays, "view_spread", SENSOR_FEATURE_COUNT, positive=True),
            get_validated_array(arrays, "context_mean", CONTEXT_FEATURE_COUNT),
            get_validated_array(arrays, "context_spread", CONTEXT_FEATURE_COUNT, positive=True),
        )


def fit_history_scaler(
    histories: HistoryFeatures, is_truncated: np.ndarray, time_scale: float
) -> HistoryScaler:
    """Fit on unscaled `histories` in random order. Truncated ones have weak trends, so they only scale the context."""
    sensor_sample = histories.sensor_features[np.flatnonzero(~is_truncated)[:MAX_SCALER_SAMPLE_COUNT]]
    mean_square = (sensor_sample**2).sum(axis=(0, 2)) / max(sensor_sample[:, 0].size, 1)
    return HistoryScaler(
        time_scale=np.array(time_scale),
        sensor_feature_std=np.maximum(np.sqrt(mean_square), MIN_SENSOR_FEATURE_STD),
        context_mean=histories.context.mean(axis=0, dtype=np.float64),
        context_std=np.maximum(histories.context.std(axis=0, dtype=np.float64), MIN_CONTEXT_STD),
    )
