"""Completing the lives that preventive replacement cut short.

Every member assumes that censoring is independent of the coming failure. A part that is replaced because its
readings have worsened breaks that assumption: the lives that would have failed soonest vanish, and forecasts are
late. Its last readings still show how long it had left, so its end is drawn from a forecast made there. That
forecast is refitted on the completed lives until it agrees with itself, as in temporal-difference learning.

Lives are completed only if a test rejects independence, and then only as many as the dependence accounts for.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from harness.features.events import infer_column_kinds
from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.model_selection.splitters import GroupKFold
from harness.models.forecasting.member import MemberInputs, TrainingSet
from harness.models.forecasting.network_member import NetworkEnsemble, NetworkLearner, estimate_step_seconds
from harness.models.forecasting.optimization import NetworkConfig
from harness.models.forecasting.training_set import build_member_inputs, build_training_set

MIN_FAILURE_COUNT, MIN_CENSORED_COUNT = 3, 5
FOLD_COUNT = 3
REFIT_COUNT = 3
NETWORK_CONFIG = NetworkConfig(latent_count=3, step_count=400, noise_std=0.15, sparsity_penalty=0.005)
MIN_STEP_COUNT = 100
MAX_SAMPLE_COUNT = 30_000
COMPARISON_COUNT = 14  # lives of the same age, against which a censored life is ranked
MAX_REJECTION_COUNT = 20  # after which a life is compared with itself, which is no evidence
RISK_HORIZONS = np.array([0.05, 0.15, 0.4])  # in units of the time scale
RANK_BIN_COUNT = 3
MIN_Z_SCORE = 2.8  # a one-sided significance level of about 0.3%
MIN_DEPENDENT_FRACTION = 0.1


def complete_censored_episodes(
    telemetry: TelemetryMatrix,
    episodes: Episodes,
    condition_indices: Sequence[int],
    seconds: float,
    seed: int,
) -> Episodes:
    """Extend the lives whose censoring depends on their readings, each to a draw from its forecast.

    A life's forecast comes from a network that was fitted without its unit. Its end is not drawn beyond the
    oldest observed age, where it stays censored.

    Parameters
    ----------
    telemetry : TelemetryMatrix
        Encoded readings. Every episode has at least one row.
    episodes : Episodes
        The outcomes, indexed by `telemetry.episode`.
    condition_indices : sequence of int
        The columns that are declared operating conditions.
    seconds : float
        Bounds the CPU time of the networks' fits, by a fixed estimate of their cost.
    seed : int
        Determines the folds, the fits and the draws.

    Returns
    -------
    Episodes
        `episodes` itself if censoring is independent as far as the test can tell. Otherwise a copy with later
        `end` values, and a `cause` of 1 for each drawn failure.
    """
    first_age = telemetry.age[telemetry.episode.searchsorted(np.arange(len(episodes.end)))]
    entry = np.maximum(episodes.entry, first_age)
    censored = np.flatnonzero(~episodes.failed & (entry < episodes.end))
    failed_unit_count = len(np.unique(episodes.unit[episodes.failed & (entry < episodes.end)]))
    if (
        len(censored) < MIN_CENSORED_COUNT
        or failed_unit_count < MIN_FAILURE_COUNT
        or not telemetry.values.size
    ):
        return episodes
    rng = np.random.default_rng(seed)
    step_budget = seconds / estimate_step_seconds(telemetry.values.shape[1]) / FOLD_COUNT / (1 + REFIT_COUNT)
    step_count = int(np.clip(step_budget, MIN_STEP_COUNT, NETWORK_CONFIG.step_count))
    learner = NetworkLearner("completion", NETWORK_CONFIG._replace(step_count=step_count))
    _, data = build_training_set(telemetry, episodes, MAX_SAMPLE_COUNT, seed, condition_indices)
    fold = np.empty(len(episodes.end), int)
    for index, split in enumerate(
        GroupKFold(FOLD_COUNT).split_outcomes(episodes.failed, episodes.unit, seed)
    ):
        fold[split.test] = index
    fold_data = [_select_samples(data, fold[data.inputs.episode] != index) for index in range(FOLD_COUNT)]
    if not all(samples.failed.any() for samples in fold_data):
        return episodes
    models = [learner.fit(samples, 0, seed) for samples in fold_data]

    peers = _sample_peers(entry, episodes.end, fold, censored, rng)
    ranks = _rank_among_peers(data, models, fold[censored], np.column_stack([censored, peers]), rng)
    dependent = censored[select_dependent_censoring(ranks, rng)]
    if not len(dependent):
        return episodes

    last_inputs = _build_inputs(data, _find_last_rows(telemetry, dependent, episodes.end[dependent], "right"))
    remaining_time = np.empty(len(dependent))
    for index, (model, samples) in enumerate(zip(models, fold_data, strict=True)):
        is_completed = np.isin(samples.inputs.episode, dependent)
        positions = dependent.searchsorted(samples.inputs.episode[is_completed])
        for _ in range(REFIT_COUNT):
            # Each sample has its own draw, so the refit sees the whole distribution.
            extension = np.zeros(len(is_completed))
            extension[is_completed] = _draw_extensions(model, last_inputs, positions, data, rng)
            completed = samples._replace(
                remaining_time=samples.remaining_time + extension, failed=samples.failed | is_completed
            )
            model = learner.fit(completed, 0, seed)
        held_out = np.flatnonzero(fold[dependent] == index)
        remaining_time[held_out] = _draw_extensions(model, last_inputs, held_out, data, rng)
    end, cause = episodes.end.astype(float), episodes.cause.copy()
    cause[dependent] = end[dependent] + remaining_time <= end.max()
    end[dependent] = np.minimum(end[dependent] + remaining_time, end.max())
    return episodes._replace(end=end, cause=cause)


def select_dependent_censoring(ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of censored lives, without which the `ranks` of the others are about uniform.

    Parameters
    ----------
    ranks : ndarray of shape (n_censored,)
        Of each life's risk when it was censored, among the lives of that age, from 0 to 1. They are uniform if
        censoring is independent.
    rng : Generator

    Returns
    -------
    ndarray of bool, of shape (n_censored,)
        All false unless the mean rank is significantly and materially above 0.5.
    """
    excess = ranks.mean() - 0.5
    if excess * np.sqrt(12 * len(ranks)) < MIN_Z_SCORE or 2 * excess < MIN_DEPENDENT_FRACTION:
        return np.zeros(len(ranks), bool)
    # The lives with the lowest risk show the rate of independent censoring, which applies at every rank.
    rank_bin = (ranks * RANK_BIN_COUNT).astype(int)
    counts = np.bincount(rank_bin, minlength=RANK_BIN_COUNT)
    return rng.random(len(ranks)) >= counts[0] / counts[rank_bin]


def _select_samples(data: TrainingSet, mask: np.ndarray) -> TrainingSet:
    """Select the samples that a network reads. The telemetry stays whole."""
    return data._replace(
        inputs=data.inputs.select_samples(mask),
        remaining_time=data.remaining_time[mask],
        failed=data.failed[mask],
    )


def _build_inputs(data: TrainingSet, rows: np.ndarray) -> MemberInputs:
    telemetry, standardized_values, scaler = (
        data.inputs.telemetry,
        data.inputs.standardized_values,
        data.inputs.scaler,
    )
    return build_member_inputs(
        telemetry, standardized_values, telemetry.find_episode_starts(rows), rows, scaler
    )


def _find_last_rows(
    telemetry: TelemetryMatrix, episode: np.ndarray, age: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """Return each episode's last row before `age` ("left"), or at or before it ("right")."""
    # Complex numbers sort by their real part and then by their imaginary part.
    return (telemetry.episode + 1j * telemetry.age).searchsorted(episode + 1j * age, side) - 1


def _sample_peers(
    entry: np.ndarray, end: np.ndarray, fold: np.ndarray, censored: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw episodes, with replacement, that were at risk in its fold when each of `censored` ended."""
    peers = np.repeat(censored[:, None], COMPARISON_COUNT, axis=1)
    for index in range(FOLD_COUNT):
        members = np.flatnonzero(fold == index)
        members = members[np.argsort(-end[members], kind="stable")]
        pending = np.argwhere(np.broadcast_to(fold[censored, None] == index, peers.shape))
        for _ in range(MAX_REJECTION_COUNT):
            age = end[censored[pending[:, 0]]]
            draws = members[rng.integers((-end[members]).searchsorted(-age, "right"))]
            has_entered = entry[draws] < age
            peers[*pending[has_entered].T] = draws[has_entered]
            pending = pending[~has_entered]
    return peers


def _rank_among_peers(
    data: TrainingSet,
    models: Sequence[NetworkEnsemble],
    fold: np.ndarray,
    episode: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Rank the risk of the first `episode` in each row among the others, just before it ended. Ties are random."""
    telemetry = data.inputs.telemetry
    rows = _find_last_rows(telemetry, episode, data.episodes.end[episode[:, :1]], "left")
    unique_rows, positions = np.unique(rows, return_inverse=True)
    inputs = _build_inputs(data, unique_rows)
    # Every member conditions on the columns that are constant in a life, so censoring may depend on those.
    kinds = infer_column_kinds(telemetry, data.inputs.rows)
    is_constant = ~np.isin(np.arange(telemetry.values.shape[1]), kinds.varying_columns)
    inputs.histories.sensor_features[:, :, is_constant] = 0
    inputs.histories.context[:] = 0
    times = data.time_scale * RISK_HORIZONS
    risks = np.array([-model.predict_survival(inputs, times).mean(axis=1) for model in models])
    risk = risks[fold[:, None], positions]
    lower_count, tie_count = (risk < risk[:, :1]).sum(axis=1), (risk == risk[:, :1]).sum(axis=1)
    return (lower_count + tie_count * rng.random(len(risk))) / risk.shape[1]


def _draw_extensions(
    model: NetworkEnsemble,
    inputs: MemberInputs,
    positions: np.ndarray,
    data: TrainingSet,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the time from censoring to failure, for the lives whose last rows are at `positions` in `inputs`."""
    survival = model.predict_survival(inputs, data.times)
    extension = np.empty(len(positions))
    quantile_levels = (rng.permutation(len(positions)) + rng.random(len(positions))) / max(len(positions), 1)
    unread_time = data.episodes.end[inputs.episode] - inputs.age
    order = np.argsort(positions, kind="stable")
    lives, starts = np.unique(positions[order], return_index=True)
    for life, draws in zip(lives, np.split(order, starts[1:]), strict=False):
        level = quantile_levels[draws] * np.interp(unread_time[life], data.times, survival[life])
        extension[draws] = np.interp(-level, -survival[life], data.times) - unread_time[life]
    return np.maximum(extension, data.times[1] / 2)
