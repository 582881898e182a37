"""The one type for samples with censored outcomes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from harness.survival.ranking import RankedSamples, rank_samples

# The `fold` of a row that is in every training set and in no test set.
TRAIN_ONLY = -1


class Causes(NamedTuple):
    """The causes that can end a life. A cause's code is its index in `names` plus 1."""

    names: tuple[str, ...] = ("failed",)
    target_codes: tuple[int, ...] = (1,)  # the codes of the failures of interest

    @property
    def is_multiple(self) -> bool:
        """Whether there are competing causes."""
        return len(self.names) > 1


class SplitIndices(NamedTuple):
    """The sample indices of one split that the user lists. `train` may repeat a sample."""

    train: np.ndarray
    test: np.ndarray


class RareLevelRule(NamedTuple):
    """Which levels of a categorical feature stay distinct. The others are merged, within each split."""

    min_fraction: float  # a level with at least this fraction of the training rows is kept
    min_level_count: int  # and so are this many of the most frequent levels


class ModelInputs(NamedTuple):
    """All that a model may know of the samples that it predicts: `SurvivalDataset`'s fields, less the outcomes."""

    features: np.ndarray
    entry: np.ndarray | None = None
    episode: np.ndarray | None = None
    age: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class SurvivalDataset[Features: (np.ndarray, pd.DataFrame) = np.ndarray]:
    """Samples with their outcomes. Every array has one element for each sample.

    Attributes
    ----------
    features : DataFrame or ndarray of shape (n_samples, n_features)
        A DataFrame holds floats, with NaN for missing, and categoricals. `harness.features.samples` encodes
        it, within each split, to an array of finite floats in C order, which is what learners take.
    time : ndarray of float
        The time of the failure or of censoring.
    event : ndarray of bool
        Whether the sample failed at `time`, by any cause.
    names : tuple of str
        The names of encoded features.
    group : ndarray of int or None
        Samples with the same value belong to one unit, and stay in one fold.
    entry : ndarray of float or None
        The age at which observation began (delayed entry). `time` is then a total age.
    life, age : ndarray or None
        Where samples are the readings of a log: the episode and its age at the reading, sorted by both.
    cause : ndarray of int or None
        With several `causes`: 0 if censored, or the cause code.
    causes : Causes
        The names of the causes, and the failures of interest.
    levels : tuple of int
        For each encoded feature, 0 if numeric, or L for a factor, whose values are the codes 0 to L - 1, and L
        for an unseen level. Empty if there is no factor.
    weights : mapping of str to ndarray
        The columns that a forest may take as `case_wt`.
    fold : ndarray of int or None
        The predefined fold, or `TRAIN_ONLY`.
    conditions : tuple of str
        The columns of a DataFrame that are operating conditions.
    notes : tuple of str
        How the samples were derived from the user's table.
    splits : tuple of SplitIndices
        The splits that the user lists, if any. A subset of the samples has none.
    rare_level_rule : RareLevelRule or None
        The merging of levels that precedes the encoding.
    keeps_missing_values : bool
        Whether encoded features keep their NaN, for a learner that imputes them itself.
    sample_weight : ndarray of float or None
        Sampling weights: each sample represents this many units of the fleet. They are not frequency weights.
    time_lower : ndarray of float or None
        With interval censoring, a failure lies in (`time_lower`, `time`], or at `time` if the two are equal.
        It equals `time` for a sample that did not fail.
    """

    features: Features
    time: np.ndarray
    event: np.ndarray
    names: tuple[str, ...] = ()
    group: np.ndarray | None = None
    entry: np.ndarray | None = None
    episode: np.ndarray | None = None
    age: np.ndarray | None = None
    cause: np.ndarray | None = None
    causes: Causes = field(default_factory=Causes)
    levels: tuple[int, ...] = ()
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    fold: np.ndarray | None = None
    conditions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    splits: tuple[SplitIndices, ...] = ()
    rare_level_rule: RareLevelRule | None = None
    keeps_missing_values: bool = False
    sample_weight: np.ndarray | None = None
    time_lower: np.ndarray | None = None

    @staticmethod
    def from_status(
        features: np.ndarray, time: np.ndarray, status: np.ndarray, codes: np.ndarray, **fields: Any
    ) -> SurvivalDataset:
        """Build a dataset from R's kind of `status`: 0 if censored, or one of the ascending `codes`."""
        causes = Causes(tuple(map(str, codes)), tuple(range(1, len(codes) + 1)))
        cause = codes.searchsorted(status, "right") if causes.is_multiple else None
        return SurvivalDataset(features, time, status > 0, cause=cause, causes=causes, **fields)

    def __len__(self) -> int:
        return len(self.time)

    @property
    def feature_count(self) -> int:
        """The number of features."""
        return self.features.shape[1]

    @property
    def follow_up_time(self) -> np.ndarray:
        """The time under observation, which is what scorers use."""
        return self.time if self.entry is None else self.time - self.entry

    @property
    def status(self) -> np.ndarray:
        """0 if censored, or the cause code."""
        return self.event.astype(int) if self.cause is None else self.cause

    @property
    def sampling_flags(self) -> list[str]:
        """Those of the flags --weight and --time-lower that the samples were read with."""
        fields = {"--weight": self.sample_weight, "--time-lower": self.time_lower}
        return [flag for flag, values in fields.items() if values is not None]

    @property
    def likelihood_weight(self) -> np.ndarray:
        """`sample_weight` or ones, scaled so that the failures' weights sum to their effective number (Kish's)."""
        if self.sample_weight is None:
            return np.ones(len(self))
        failure_weights = self.sample_weight[self.event] if self.event.any() else self.sample_weight
        return self.sample_weight * (failure_weights.sum() / (failure_weights @ failure_weights))

    @property
    def level_counts(self) -> np.ndarray:
        """`levels`, with an element for every feature."""
        return np.array(self.levels, np.int32) if self.levels else np.zeros(self.feature_count, np.int32)

    @cached_property
    def ranked(self) -> RankedSamples:
        """The encoded samples as the forest's kernels read them. Splits of one encoding share this."""
        return rank_samples(np.asarray(self.features), self.time, self.event, self.cause)

    def get_inputs(self, indices: np.ndarray | slice = slice(None)) -> ModelInputs:
        """Return the encoded samples at `indices`, without their outcomes."""
        arrays = np.asarray(self.features), self.entry, self.episode, self.age
        return ModelInputs._make(None if array is None else array[indices] for array in arrays)

    def select_samples(self, indices: np.ndarray) -> Self:
        """Return the samples at `indices`, which are integers or a boolean mask."""
        changes: dict[str, Any] = {
            name: value.iloc[indices] if isinstance(value, pd.DataFrame) else value[indices]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | pd.DataFrame)
        }
        weights = {name: values[indices] for name, values in self.weights.items()}
        return replace(self, weights=weights, splits=(), **changes)

    def compute_digest(self) -> str:
        """Return a SHA-256 of the samples. Run manifests store it, so the bytes hashed must never change."""
        if isinstance(self.features, pd.DataFrame):
            return _hash_raw_dataset(self)
        arrays = np.asarray(self.features), self.time, self.event if self.cause is None else self.cause
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _hash_raw_dataset(data: AnyDataset) -> str:
    features = data.features
    row_hashes = pd.util.hash_pandas_object(features, index=False).to_numpy() if data.feature_count else None
    optional = data.group, data.entry, data.episode, data.age, data.cause, data.fold
    arrays = [row_hashes, data.time, data.event, *optional, *data.weights.values()]
    arrays += [np.append(len(indices), indices) for split in data.splits for indices in split]
    orders = [(*dtype.categories, dtype.ordered) for dtype in features.select_dtypes("category").dtypes]
    arrays += [data.sample_weight, data.time_lower]
    header = repr([*features, *data.conditions, *orders, *data.sampling_flags]).encode()
    return hashlib.sha256(
        header + b"".join(bytes(array) for array in arrays if array is not None)
    ).hexdigest()


type RawDataset = SurvivalDataset[pd.DataFrame]
type AnyDataset = SurvivalDataset[Any]
