"""Which part of each life a model was trained on, so that it is later tested only on the rest."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.features.encoding import FeatureEncoder
from harness.fleet.fleet import Episodes, Fleet, mark_group_starts
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array

PREFIX = "record"
LIFE_DTYPES = {"key": np.uint64, "end": np.float64, "failed": np.uint8}
# Lives whose keys changed since training look new. The record is unusable if the running lives are found less than
# this fraction as often as the failed ones.
MIN_RELATIVE_MATCH_RATE = 0.5


class TrainingRecord(NamedTuple):
    """The end of the training data: one date if the lives have dates, and otherwise each life's last age.

    Attributes
    ----------
    failure_count : int
    end_timestamp : datetime64[ms] or None
        The latest date in training.
    lives : DataFrame
        Without dates, each life's `key` from `compute_life_keys`, its `end` age and whether it `failed`. Empty with
        dates, and if a row stood for several lives.
    """

    failure_count: int
    end_timestamp: np.datetime64 | None
    lives: pd.DataFrame

    @staticmethod
    def from_lives(episodes: Episodes, keys: np.ndarray) -> TrainingRecord:
        """Return the record of training on `episodes`, whose `keys` are from `compute_life_keys`."""
        failure_count, lives = int(episodes.frequency[episodes.failed].sum()), _tabulate_lives(episodes, keys)
        if episodes.end_timestamp is not None and not np.isnat(episodes.end_timestamp).any():
            return TrainingRecord(failure_count, episodes.end_timestamp.max(), lives[:0])
        return TrainingRecord(failure_count, None, lives[:0] if (episodes.frequency > 1).any() else lives)

    def compute_seen_ages(self, episodes: Episodes, keys: np.ndarray) -> np.ndarray | None:
        """Return the age up to which training saw each life.

        Parameters
        ----------
        episodes : Episodes
            The lives of a later table.
        keys : ndarray of uint64, of shape (n_episodes,)
            From `compute_life_keys`.

        Returns
        -------
        ndarray of shape (n_episodes,) or None
            From `entry`, for a life that is new, to `end`, for one that has not changed. None if the lives cannot
            be matched with those of training.
        """
        if self.end_timestamp is None:
            return self._match_lives(episodes, keys) if len(self.lives) else None
        if episodes.entry_timestamp is None or episodes.end_timestamp is None:
            return None
        is_ongoing = episodes.end_timestamp > self.end_timestamp
        duration = np.maximum(episodes.end_timestamp - episodes.entry_timestamp, np.timedelta64(1, "ms"))
        fraction = ((self.end_timestamp - episodes.entry_timestamp) / duration).clip(0, 1)
        return np.where(is_ongoing, episodes.entry + fraction * (episodes.end - episodes.entry), episodes.end)

    def _match_lives(self, episodes: Episodes, keys: np.ndarray) -> np.ndarray | None:
        """Pair the unchanged lives, and then each other running life of training with the next life of its key."""
        seen_age = episodes.entry.astype(float)
        unpaired, unpaired_training = _tabulate_lives(episodes, keys), self.lives
        unpaired = unpaired[unpaired["key"].isin(self.lives["key"])]
        for columns in (["key", "end", "failed"], ["key"]):
            left, right = (
                lives.assign(occurrence=lives.groupby(columns).cumcount(), index=lives.index)
                for lives in (unpaired, unpaired_training)
            )
            pairs = left.merge(right, on=[*columns, "occurrence"], suffixes=("", "_training"))
            seen_age[pairs["index"]] = self.lives["end"].to_numpy()[pairs["index_training"]]
            unpaired = unpaired.drop(pairs["index"])
            unpaired_training = unpaired_training.drop(pairs["index_training"])
        match_rate = (
            pd.Series(~self.lives.index.isin(unpaired_training.index)).groupby(self.lives["failed"]).mean()
        )
        if match_rate.get(False, 1) < MIN_RELATIVE_MATCH_RATE * match_rate.get(True, 0):
            return None
        return seen_age.clip(episodes.entry, episodes.end)

    def to_arrays(self) -> dict[str, Any]:
        """Return the record under its stored keys."""
        arrays: dict[str, Any] = {"failures": self.failure_count}
        if self.end_timestamp is not None:
            arrays["until"] = self.end_timestamp.astype("datetime64[ms]").astype(np.int64)
        if len(self.lives):
            arrays |= {name: self.lives[name].to_numpy(dtype) for name, dtype in LIFE_DTYPES.items()}
        return add_prefix(PREFIX, arrays)

    @staticmethod
    def from_arrays(arrays: Arrays) -> TrainingRecord | None:
        """Validate and rebuild what `to_arrays` returned, or return None if the model has no record."""
        if not (arrays := select_prefix(PREFIX, arrays)):
            return None
        until = np.datetime64(int(get_validated_array(arrays, "until")), "ms") if "until" in arrays else None
        lives = pd.DataFrame(
            {name: get_validated_array(arrays, name, None) for name in LIFE_DTYPES if name in arrays}
        )
        if len(lives):
            lives = lives.astype(LIFE_DTYPES).astype({"failed": bool})
        return TrainingRecord(int(get_validated_array(arrays, "failures")), until, lives)


def compute_life_keys(fleet: Fleet, encoding: FeatureEncoder) -> np.ndarray:
    """Return a 64-bit hash of each life's name or, if it has none, of its first values in the columns of `encoding`."""
    if (names := fleet.life_names) is not None:
        return pd.util.hash_array(np.asarray(names, str).astype(object))
    observations, columns = fleet.observations, [encoder.column for encoder in encoding.column_encoders]
    first_rows = observations.features[columns][mark_group_starts(observations.episode)]
    # Single precision, since an export may not preserve the last digits.
    with np.errstate(over="ignore"):
        first_rows = first_rows.astype(dict.fromkeys(first_rows.select_dtypes("number"), np.float32))
    if not columns:
        return np.zeros(len(first_rows), np.uint64)
    return pd.util.hash_pandas_object(first_rows, index=False).to_numpy()


def _tabulate_lives(episodes: Episodes, keys: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"key": keys, "end": episodes.end.astype(float), "failed": episodes.failed})
