"""The UniFPE authors' samples and splits, which differ between RUL and survival models.

They repeat the authors' preprocessing, including its faults, and are only for comparison with their scores.
"""

import random
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.datasets import public
from harness.features.samples import build_observation_samples
from harness.fleet.fleet import Fleet, mark_group_starts
from harness.model_selection.holdout import Holdout, split_by_episode
from harness.survival.dataset import RawDataset

AUTHORS_SEED = 42
SPLIT_FRACTIONS = (0.6, 0.8)
HNEI_VALIDATION_CELLS, HNEI_TEST_CELLS = "ljo", "tsp"


class PaperSplit(NamedTuple):
    """One data set as the authors split it.

    Attributes
    ----------
    fleet : Fleet
        The data set.
    holdouts : mapping of {"rul", "survival"} to Holdout
        The samples for each kind of model, with ascending training, validation and test indices.
    refits_rul : bool
        Whether the final fit of a RUL model also uses the validation samples.
    """

    fleet: Fleet
    holdouts: Mapping[str, Holdout]
    refits_rul: bool

    def get_final_indices(self, kind: str) -> np.ndarray:
        """Return the indices of the samples on which the tested model of that `kind` is fitted."""
        holdout = self.holdouts[kind]
        return (
            np.union1d(holdout.train, holdout.validation)
            if kind == "rul" and self.refits_rul
            else holdout.train
        )


def load_paper_split(name: str, data_dir: Path | str | None = None) -> PaperSplit:
    """Load a data set with the authors' features and splits.

    Parameters
    ----------
    name : {"HNEI", "Azure", "SCANIA"}
        The data set.
    data_dir : path, optional
        A directory to search for its files before downloading them.

    Returns
    -------
    PaperSplit

    Raises
    ------
    HarnessError
        If the files are unavailable.
    """
    return {"HNEI": _load_hnei_split, "Azure": _load_azure_split, "SCANIA": _load_scania_split}[name](
        data_dir
    )


def shuffle_and_split(entities: np.ndarray) -> list[list]:
    """Shuffle the distinct `entities`, taken in order of first appearance, and split them 60/20/20."""
    shuffled = pd.unique(entities).tolist()
    random.Random(AUTHORS_SEED).shuffle(shuffled)
    train_end, validation_end = (int(len(shuffled) * fraction) for fraction in SPLIT_FRACTIONS)
    return [shuffled[:train_end], shuffled[train_end:validation_end], shuffled[validation_end:]]


def name_azure_entities(episodes: pd.DataFrame) -> np.ndarray:
    """Return the authors' name of each episode of `load_azure_episodes`. Open episodes can share a name."""
    event_index = episodes["event_index"].astype(str)
    return event_index.where(
        episodes["is_open"], episodes["machineID"].astype(str) + "_" + event_index
    ).to_numpy(str)


def _load_hnei_split(data_dir: Path | str | None) -> PaperSplit:
    fleet = public.load_hnei(data_dir)
    validation, test = (
        np.array([*map(public.HNEI_CELLS.index, cells)]) for cells in (HNEI_VALIDATION_CELLS, HNEI_TEST_CELLS)
    )
    holdout = split_by_episode(fleet, validation, test, AUTHORS_SEED)
    return PaperSplit(fleet, {"rul": holdout, "survival": holdout}, refits_rul=False)


def _load_azure_split(data_dir: Path | str | None) -> PaperSplit:
    fleet, episodes = public.load_azure_episodes(data_dir)
    episode = fleet.observations.episode
    # The authors' table is sorted by machine as text, and then by time.
    machine_codes = pd.factorize(episodes["machineID"].astype(str), sort=True)[0]
    order = np.lexsort((episodes["event_index"].to_numpy()[episode], machine_codes[episode]))
    samples = build_observation_samples(fleet).select_samples(order)
    entity = pd.factorize(name_azure_entities(episodes), sort=True)[0][episode[order]]

    # Their counts accumulate by name, so they continue across machines whose open episodes share one.
    features = samples.features
    counts = features[public.AZURE_ERRORS].assign(hours=features["hours"] + 1)
    increments = counts.groupby(samples.episode).diff().fillna(counts)
    counts = increments.groupby(entity).cumsum()
    features = pd.concat(
        [
            features[[*public.AZURE_SENSORS, "age"]],
            counts[public.AZURE_ERRORS],
            pd.get_dummies(features["model"], dtype=float),
            counts["hours"],
        ],
        axis=1,
    )
    samples = replace(samples, features=features)
    rul = _build_rul_holdout(samples, entity)
    # Their RUL models also get the constant event indicator, which counts towards a forest's `max_features`.
    rul.data.features.insert(features.columns.get_loc(public.AZURE_ERRORS[-1]) + 1, "event", 1.0)
    return PaperSplit(
        fleet, {"rul": rul, "survival": _build_survival_holdout(samples, entity)}, refits_rul=True
    )


def _load_scania_split(data_dir: Path | str | None) -> PaperSplit:
    fleet = public.load_scania(data_dir)
    samples = build_observation_samples(fleet)
    # The authors fill forward across vehicles, among the repaired and among the others, and drop what is left.
    features = fleet.observations.features.groupby(samples.event).ffill()
    samples = replace(samples, features=pd.get_dummies(features, dtype=float), time=samples.time.round(1))
    samples = samples.select_samples(np.flatnonzero(features.notna().all(axis=1)))
    vehicle = np.asarray(samples.episode)
    holdouts = {
        "rul": _build_rul_holdout(samples, vehicle),
        "survival": _build_survival_holdout(samples, vehicle),
    }
    return PaperSplit(fleet, holdouts, refits_rul=True)


def _build_rul_holdout(samples: RawDataset, entity: np.ndarray) -> Holdout:
    """Split the failed entities, listed in the order of `samples`."""
    return _build_holdout(samples, entity, *shuffle_and_split(entity[samples.event]))


def _build_survival_holdout(samples: RawDataset, entity: np.ndarray) -> Holdout:
    """Split the entities in ascending order, and train also on the owners of a sample of the censored rows."""
    train, validation, test = shuffle_and_split(np.sort(entity[samples.event]))
    censored = pd.Series(np.sort(entity[~samples.event]))
    censored = censored[censored.isin(shuffle_and_split(censored.to_numpy())[0])]
    sampled = censored.sample(min(len(train), len(censored)), random_state=AUTHORS_SEED)
    return _build_holdout(samples, entity, [*train, *sampled], validation, test)


def _build_holdout(samples: RawDataset, entity: np.ndarray, *parts: list) -> Holdout:
    """Keep the samples of the entities in the three `parts`, and renumber their episodes in row order."""
    is_used = np.isin(entity, np.concatenate(parts))
    used = samples.select_samples(np.flatnonzero(is_used))
    used = replace(used, episode=mark_group_starts(np.asarray(used.episode)).cumsum() - 1)
    return Holdout(used, *(np.flatnonzero(np.isin(entity[is_used], part)) for part in parts))
