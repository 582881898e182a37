"""Conversion of a fleet to samples: rows of features, each with its outcome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.features.encoding import FeatureEncoder
from harness.features.predefined_folds import read_predefined_folds
from harness.features.rare_levels import merge_rare_levels
from harness.fleet.fleet import (
    Fleet,
    JoinSchema,
    Observations,
    mark_group_ends,
    mark_group_starts,
    reorder_rows,
)
from harness.fleet.schema import SAMPLING_OPTIONS, format_flag
from harness.io.table import Table
from harness.survival.dataset import AnyDataset, Causes, RawDataset, SurvivalDataset


def fit_encoding(data: RawDataset, factors: bool = True) -> FeatureEncoder:
    """Fit an encoding on all of `data`. A category becomes a factor or, without `factors`, one-hot columns."""
    return FeatureEncoder.from_features(data.features, data.conditions)._replace(factors=factors)


def apply_encoding(data: RawDataset, encoding: FeatureEncoder) -> SurvivalDataset:
    """Return `data` with its features encoded."""
    transform = encoding.transform_without_imputation if data.keeps_missing_values else encoding.transform
    encoded: Any = {
        "features": np.ascontiguousarray(transform(data.features)),
        "names": encoding.names,
        "levels": encoding.levels,
    }
    return cast(SurvivalDataset, replace(data, **encoded))


def encode_dataset(data: AnyDataset, train_indices: np.ndarray, factors: bool = True) -> SurvivalDataset:
    """Encode all samples with an encoding fitted on `train_indices` alone. Encoded data is returned as it is."""
    if isinstance(data.features, np.ndarray):
        assert factors or not data.levels
        return data
    if data.rare_level_rule:
        data = replace(data, features=merge_rare_levels(data.features, train_indices, data.rare_level_rule))
    encoding = FeatureEncoder.from_features(data.features.iloc[train_indices], data.conditions)
    return apply_encoding(data, encoding._replace(factors=factors))


def has_factors(data: AnyDataset) -> bool:
    """Return whether a forest would split any feature by subsets of its levels."""
    return bool(data.levels if isinstance(data.features, np.ndarray) else fit_encoding(data).levels)


def assign_column_roles(data: RawDataset, weights: Sequence[str], fold: str | None = None) -> RawDataset:
    """Take the columns of case weights and of predefined folds out of the features.

    Raises
    ------
    InputError
        If a column is absent, a weight is negative or missing, or the folds are unusable.
    """
    table = Table("The data", data.features)
    columns = {name: data.features[table.resolve_column(name)] for name in filter(None, [*weights, fold])}
    notes = [f'Column "{name}" gives case weights, and is no feature.' for name in weights]
    for name in weights:
        if columns[name].dtype != np.float64 or not (columns[name] >= 0).all():
            raise InputError(f'Column "{name}" holds case weights, so every row needs a number from 0 up.')
    fold_codes = None
    if fold:
        fold_codes, note = read_predefined_folds(columns[fold])
        notes.append(note)
    return replace(
        data,
        features=data.features.drop(columns=[column.name for column in columns.values()]),
        weights={name: columns[name].to_numpy() for name in weights},
        fold=fold_codes,
        notes=(*data.notes, *notes),
    )


def forward_fill(observations: Observations) -> pd.DataFrame:
    """Return the features, with each missing value replaced by the previous one of the same episode."""
    filled_columns = {
        name: values.groupby(observations.episode).ffill() if values.hasnans else values
        for name, values in observations.features.items()
    }
    return pd.DataFrame(filled_columns, observations.features.index, copy=False)


def find_landmark_rows(
    observations: Observations, landmark: float | None, join: JoinSchema | None = None
) -> np.ndarray:
    """Return the index of each episode's last observation up to `landmark`, or -1. With None, of its first.

    With the `join` of a fleet file, the first is the first with a reading, since work orders and events add rows.
    """
    first_indices = np.flatnonzero(mark_group_starts(observations.episode))
    if landmark is None and join and (sensors := observations.features.filter(join.sensors)).shape[1]:
        rows = np.flatnonzero(sensors.notna().any(axis=1))
        rows = rows[mark_group_starts(observations.episode[rows])]
        first_indices[:] = -1
        first_indices[observations.episode[rows]] = rows
    if landmark is None:
        return first_indices
    observed_counts = np.bincount(observations.episode, observations.age <= landmark).astype(int)
    return np.where(observed_counts > 0, first_indices + observed_counts - 1, -1)


def select_sampled_observations(fleet: Fleet) -> tuple[np.ndarray, list[str]]:
    """Return the observation index of each of `build_episode_samples`, and notes on the selection."""
    episode, episodes, landmark = fleet.observations.episode, fleet.episodes, fleet.columns.landmark
    indices, notes = np.repeat(np.arange(len(episode)), episodes.frequency[episode]), []
    if fleet.layout == "log":
        indices = find_landmark_rows(fleet.observations, landmark, fleet.join)
        is_usable = (indices >= 0) & (episodes.end > (episodes.entry if landmark is None else landmark))
        if not (is_usable & episodes.failed).any():
            origin_text = (
                "its first reading"
                if landmark is None
                else f"a reading by time {landmark:g}. Move the --landmark"
            )
            raise InputError(f"{fleet.name}: no unit fails after {origin_text}.")
        indices, origin_text = indices[is_usable], "first reading"
        if landmark is not None:
            origin_text = f"readings at time {landmark:g}, and time counts from there"
        notes.append(f"Each unit is forecast from its {origin_text}.")
        if not is_usable.all():
            notes.append(
                f"{(~is_usable).sum():,} unit(s) have no such reading, or no life after it, and are left out."
            )
    return indices, notes


def build_episode_samples(fleet: Fleet, by_cause: bool = False) -> RawDataset:
    """Build a sample for each episode, repeated by its frequency, or for each of its intervals.

    Parameters
    ----------
    fleet : Fleet
        A log is sampled at `fleet.columns.landmark`, or else at each episode's first observation.
    by_cause : bool, default False
        Whether to keep the causes apart even if all were declared as failures.

    Returns
    -------
    SurvivalDataset
        With features that are not yet encoded.

    Raises
    ------
    InputError
        If no unit of a log fails after the sampled observation, or the fleet's reader did not apply --weight or
        --time-lower.
    """
    for name in SAMPLING_OPTIONS:
        if getattr(fleet.columns, name) and getattr(fleet.episodes, name) is None:
            raise InputError(f"{format_flag(name)} does not apply to {fleet.name}. Omit it.")
    episode, age, _, interval_end, _ = fleet.observations
    episodes, landmark = fleet.episodes, fleet.columns.landmark
    indices, notes = select_sampled_observations(fleet)
    sample_episode = episode[indices]
    time, event, entry = episodes.end[sample_episode], episodes.failed[sample_episode], age[indices]
    if interval_end is not None:
        time, event = interval_end[indices], event & mark_group_ends(episode)[indices]
    if landmark is not None:
        time, entry = time - landmark, np.zeros(len(indices))
    causes = fleet.all_causes if by_cause or fleet.competing else Causes()
    is_grouped = len(np.unique(episodes.unit)) < len(episodes.unit) or interval_end is not None
    return SurvivalDataset(
        reorder_rows(forward_fill(fleet.observations), indices),
        time,
        event,
        group=pd.factorize(episodes.unit[sample_episode])[0] if is_grouped else None,
        # A unit that fails exactly at its entry age must still be in the risk set.
        entry=np.minimum(entry, np.nextafter(time, -np.inf)) if np.ptp(entry) else None,
        conditions=tuple(fleet.columns.condition),
        notes=tuple(notes),
        cause=episodes.cause[sample_episode] * event if causes.is_multiple else None,
        causes=causes,
        sample_weight=None if episodes.weight is None else episodes.weight[sample_episode],
        time_lower=None if episodes.time_lower is None else episodes.time_lower[sample_episode],
    )


def build_observation_samples(fleet: Fleet) -> RawDataset:
    """Build a sample for each observation, whose time is the remaining life.

    Raises
    ------
    InputError
        If `fleet` has competing causes, sampling weights or interval censoring.
    """
    fleet.columns.reject_sampling_options("models of remaining life")
    if fleet.competing:
        raise InputError(
            f"{fleet.name} has competing causes, and a remaining life has no cause. Name each with --event-value, to "
            "count any failure."
        )
    (episode, age, *_), episodes = fleet.observations, fleet.episodes
    features = forward_fill(fleet.observations)
    if fleet.age_feature:
        features[fleet.age_feature] = age - episodes.entry[episode]
    conditions = tuple(fleet.columns.condition)
    return SurvivalDataset(
        features,
        episodes.end[episode] - age,
        episodes.failed[episode],
        group=episodes.unit[episode],
        episode=episode,
        age=age,
        conditions=conditions,
    )


def describe_input(fleet: Fleet, samples: RawDataset) -> list[str]:
    """Return the lines that say what was read, sampled and imputed."""
    return [
        *fleet.describe_data(),
        *samples.notes,
        *fit_encoding(samples).describe_imputations(samples.features),
    ]
