"""The training, validation and test split of a log's readings on which `benchmark` ranks models."""

from typing import NamedTuple

import numpy as np

from harness.exceptions import InputError
from harness.features.samples import build_observation_samples
from harness.fleet.fleet import Fleet
from harness.model_selection.splitters import GroupKFold
from harness.survival.dataset import RawDataset
from harness.utils.seeds import derive_seed, draw_indices

FOLD_COUNT = 5
# Censored training episodes for each failed one, as in the UniFPE study.
CENSORED_RATIO = 0.5


class Holdout(NamedTuple):
    """The readings that are used, and three consecutive ranges of their indices."""

    data: RawDataset
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def parts(self) -> list[RawDataset]:
        """The training, validation and test samples."""
        return [self.data.select_samples(indices) for indices in (self.train, self.validation, self.test)]


def split_by_machine(fleet: Fleet, seed: int) -> Holdout:
    """Split 60/20/20, with each machine's episodes in one part.

    Raises
    ------
    InputError
        If fewer than five machines have a failure.
    """
    episodes = fleet.episodes
    if (machine_count := len(np.unique(episodes.unit[episodes.failed]))) < FOLD_COUNT:
        raise InputError(
            f"{fleet.name} has {machine_count} machine(s) with a failure; a split needs {FOLD_COUNT}."
        )
    *_, validation, test = GroupKFold(FOLD_COUNT).split_outcomes(episodes.failed, episodes.unit, seed)
    return split_by_episode(fleet, validation.test, test.test, seed)


def split_by_episode(
    fleet: Fleet, validation_episodes: np.ndarray, test_episodes: np.ndarray, seed: int
) -> Holdout:
    """Hold out those of the given episodes that failed. Training gets the other failed ones and some censored."""
    failed = fleet.episodes.failed
    is_validation, is_test = (
        np.isin(np.arange(len(failed)), part) for part in (validation_episodes, test_episodes)
    )
    available = ~(is_validation | is_test)
    is_train, censored = available & failed, np.flatnonzero(available & ~failed)
    censored_count = round(CENSORED_RATIO * is_train.sum())
    is_train[censored[draw_indices(len(censored), censored_count, derive_seed(seed, "censored"))]] = True
    parts = [
        np.flatnonzero(mask[fleet.observations.episode])
        for mask in (is_train, is_validation & failed, is_test & failed)
    ]
    indices = np.concatenate(parts)
    ranges = np.split(np.arange(len(indices)), np.cumsum([len(part) for part in parts[:-1]]))
    return Holdout(build_observation_samples(fleet).select_samples(indices), *ranges)
