"""Fitting the forecaster's preprocessing, and building the inputs of its members."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from harness.features.conditions import RegimeNormalizer
from harness.features.history import (
    CONTEXT_FEATURE_COUNT,
    SENSOR_FEATURE_COUNT,
    HistoryFeatures,
    TelemetryMatrix,
    compute_history_features,
    count_flat_features,
    sample_truncated_starts,
)
from harness.features.regimes import infer_regime_normalizer
from harness.fleet.fleet import Episodes
from harness.models.forecasting.history_scaler import HistoryScaler, fit_history_scaler
from harness.models.forecasting.member import MemberInputs, TrainingSet

MAX_SAMPLE_BYTES = 1_000_000_000
TRUNCATED_TO_FULL_RATIO = 0.75
SAMPLES_PER_CHUNK = 8192
ROWS_PER_BATCH = 2048
GRID_TIME_COUNT = 200


class Preprocessor(NamedTuple):
    """Turns encoded readings into the inputs of the members."""

    normalizer: RegimeNormalizer
    scaler: HistoryScaler

    def iter_inputs(
        self, telemetry: TelemetryMatrix, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, MemberInputs]]:
        """Yield batches of indices into `rows`, each with the full histories that end at those rows."""
        order = np.argsort(rows, kind="stable")
        for start in range(0, len(rows), ROWS_PER_BATCH):
            batch = order[start : start + ROWS_PER_BATCH]
            start_rows = telemetry.find_episode_starts(rows[batch])
            offset = start_rows[0]
            window = TelemetryMatrix._make(array[offset : rows[batch[-1]] + 1] for array in telemetry)
            standardized_values = self.normalizer.standardize(window.values)
            yield (
                batch,
                build_member_inputs(
                    window, standardized_values, start_rows - offset, rows[batch] - offset, self.scaler
                ),
            )


def build_member_inputs(
    telemetry: TelemetryMatrix,
    standardized_values: np.ndarray,
    start_rows: np.ndarray,
    rows: np.ndarray,
    scaler: HistoryScaler,
) -> MemberInputs:
    """Compute and scale the features of the histories from `start_rows` to `rows`. See `MemberInputs`."""
    histories = _compute_histories(
        telemetry._replace(values=standardized_values), start_rows, rows, float(scaler.time_scale)
    )
    return MemberInputs(telemetry, standardized_values, start_rows, rows, scaler.transform(histories), scaler)


def find_at_risk_rows(telemetry: TelemetryMatrix, episodes: Episodes) -> np.ndarray:
    """Return the rows from each episode's entry until before its end: only a running unit is forecast."""
    entry, end = episodes.entry[telemetry.episode], episodes.end[telemetry.episode]
    return np.flatnonzero((entry <= telemetry.age) & (telemetry.age < end))


def build_time_grid(episodes: Episodes, horizons: Sequence[float] | np.ndarray = ()) -> np.ndarray:
    """Return times from 0 to the longest observed duration, with the `horizons` that are in that range."""
    # The grid is denser at short horizons, where a forecast is sharpest.
    uniform_grid = np.linspace(0, 1, GRID_TIME_COUNT)
    times = (episodes.end - episodes.entry).max() * (0.15 * uniform_grid + 0.85 * uniform_grid**2)
    return np.union1d(times, np.minimum(horizons, times[-1]))


def build_training_set(
    telemetry: TelemetryMatrix,
    episodes: Episodes,
    max_sample_count: int,
    seed: int,
    condition_indices: Sequence[int] = (),
    column_names: Sequence[str] = (),
    horizons: Sequence[float] | np.ndarray = (),
    regime_stride: int = 1,
) -> tuple[Preprocessor, TrainingSet]:
    """Fit the preprocessing on the episodes in `telemetry`, and sample their histories.

    Some samples have a truncated history. Without them, a degraded unit whose log has just begun would be
    forecast as a young one.

    Parameters
    ----------
    telemetry : TelemetryMatrix
        The encoded readings of the training episodes. If no row is at risk, the sample is of all rows.
    episodes : Episodes
        The outcomes, indexed by `telemetry.episode`. Other episodes are ignored.
    max_sample_count : int
        The maximum number of samples.
    seed : int
        Determines the sample.
    condition_indices : sequence of int
        The columns that are declared operating conditions. If empty, they are inferred.
    column_names : sequence of str
        The names of the encoded columns.
    horizons : sequence of float
        The user's horizons.
    regime_stride : int
        The operating regimes are fitted on one in this many episodes.

    Returns
    -------
    preprocessor : Preprocessor
    data : TrainingSet
    """
    rng = np.random.default_rng(seed)
    episode_indices = np.unique(telemetry.episode)
    train_episodes = episodes.select_rows(episode_indices)
    durations = train_episodes.end - train_episodes.entry
    time_scale = float(np.median(durations[durations > 0]))
    start_rows, rows = _sample_histories(telemetry, episodes, max_sample_count, rng)
    regime_telemetry = telemetry
    if regime_stride > 1:
        regime_telemetry = telemetry.select_rows(np.isin(telemetry.episode, episode_indices[::regime_stride]))
    normalizer = infer_regime_normalizer(regime_telemetry, condition_indices)
    standardized = telemetry._replace(values=normalizer.standardize(telemetry.values))
    histories = _compute_histories(standardized, start_rows, rows, time_scale)
    scaler = fit_history_scaler(histories, start_rows > telemetry.find_episode_starts(rows), time_scale)
    inputs = MemberInputs(
        telemetry, standardized.values, start_rows, rows, scaler.transform(histories), scaler
    )
    return Preprocessor(normalizer, scaler), TrainingSet(
        inputs=inputs,
        remaining_time=episodes.end[inputs.episode] - inputs.age,
        failed=episodes.failed[inputs.episode],
        episodes=episodes,
        column_names=column_names,
        time_scale=time_scale,
        times=build_time_grid(train_episodes, horizons),
        horizons=np.unique(np.asarray(horizons, float)),
    )


def _sample_histories(
    telemetry: TelemetryMatrix, episodes: Episodes, max_sample_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last rows of full and truncated histories, in random order."""
    candidate_rows = find_at_risk_rows(telemetry, episodes)
    if not len(candidate_rows):
        candidate_rows = np.arange(len(telemetry.age))
    max_sample_count = min(
        max_sample_count, MAX_SAMPLE_BYTES // (4 * count_flat_features(telemetry.values.shape[1]))
    )
    full_rows = rng.permutation(candidate_rows)[: int(max_sample_count / (1 + TRUNCATED_TO_FULL_RATIO))]
    truncated_rows = rng.choice(candidate_rows, int(len(full_rows) * TRUNCATED_TO_FULL_RATIO))
    start_rows = np.append(
        telemetry.find_episode_starts(full_rows), sample_truncated_starts(telemetry, truncated_rows, rng)
    )
    order = rng.permutation(len(start_rows))
    return start_rows[order], np.append(full_rows, truncated_rows)[order]


def _compute_histories(
    standardized: TelemetryMatrix, start_rows: np.ndarray, rows: np.ndarray, time_scale: float
) -> HistoryFeatures:
    """Compute unscaled features in chunks, which avoids a second copy of them all."""
    histories = HistoryFeatures(
        np.empty((len(rows), SENSOR_FEATURE_COUNT, standardized.values.shape[1]), np.float32),
        np.empty((len(rows), CONTEXT_FEATURE_COUNT), np.float32),
    )
    # In this order, histories with one start share a pass.
    for chunk in np.array_split(np.lexsort((rows, start_rows)), 1 + len(rows) // SAMPLES_PER_CHUNK):
        histories.sensor_features[chunk], histories.context[chunk] = compute_history_features(
            standardized, start_rows[chunk], rows[chunk], time_scale
        )
    return histories
