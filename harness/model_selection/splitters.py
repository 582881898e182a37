"""Cross-validation splitters. Splits and model seeds follow from one seed, so that R can repeat any score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from harness.compiled.r_random import draw_permutation_and_seeds
from harness.model_selection.group_folds import assign_stratified_group_folds
from harness.survival.dataset import TRAIN_ONLY, AnyDataset, SplitIndices
from harness.survival.split import Split


class Splitter(Protocol):
    """A way of dividing a dataset into splits."""

    def count_splits(self, data: AnyDataset) -> int:
        """Return the number of splits that `split` gives."""

    def split(self, data: AnyDataset, seed: int) -> list[Split]:
        """Return the splits of `data` for that seed."""


@dataclass(frozen=True)
class GroupKFold:
    """K-fold cross-validation that keeps each group in one fold.

    Attributes
    ----------
    fold_count : int
        The number of folds.
    stratified : bool
        Whether failures, cause by cause, are spread evenly over the folds. Without it and without groups,
        the folds and the forest seeds are mlr3's after `set.seed(seed)`.
    """

    fold_count: int
    stratified: bool = True

    def count_splits(self, data: AnyDataset) -> int:
        """Return `fold_count`."""
        return self.fold_count

    def split(self, data: AnyDataset, seed: int) -> list[Split]:
        """Return one split for each fold."""
        return self.split_outcomes(data.status, data.group, seed)

    def split_outcomes(self, status: np.ndarray, group: np.ndarray | None, seed: int) -> list[Split]:
        """Return the splits of samples that have these statuses and, optionally, groups."""
        group = np.arange(len(status)) if group is None else np.unique(group, return_inverse=True)[1]
        order, seeds = draw_permutation_and_seeds(seed, int(group.max()) + 1, self.fold_count)
        fold = (
            assign_stratified_group_folds(status, group, self.fold_count, order)
            if self.stratified
            else order[group] % self.fold_count
        )
        return _build_splits(fold, seeds)


class PredefinedSplit:
    """The folds or the holdout split in a dataset's `fold`. The seed determines only the models."""

    def count_splits(self, data: AnyDataset) -> int:
        """Return the number of distinct test folds."""
        return len(_list_test_folds(data))

    def split(self, data: AnyDataset, seed: int) -> list[Split]:
        """Return one split for each test fold."""
        test_folds, labels = _list_test_folds(data), np.asarray(data.fold)
        fold = np.where(labels == TRAIN_ONLY, TRAIN_ONLY, test_folds.searchsorted(labels))
        return _build_splits(fold, draw_permutation_and_seeds(seed, len(data), len(test_folds))[1])


class ListedSplits:
    """The splits in a dataset's `splits`. The seed determines only the models."""

    def count_splits(self, data: AnyDataset) -> int:
        """Return the number of listed splits."""
        return len(data.splits)

    def split(self, data: AnyDataset, seed: int) -> list[Split]:
        """Return the splits. A single split's model gets `seed` itself, as in `OutOfBag`."""
        split_count = len(data.splits)
        seeds = (
            [seed or 1] if split_count == 1 else draw_permutation_and_seeds(seed, 0, split_count)[1].tolist()
        )
        return [
            Split(train, test, model_seed)
            for (train, test), model_seed in zip(data.splits, seeds, strict=True)
        ]


class OutOfBag:
    """One split that trains on all samples and scores their out-of-bag predictions."""

    def count_splits(self, data: AnyDataset) -> int:
        """Return 1."""
        return 1

    def split(self, data: AnyDataset, seed: int) -> list[Split]:
        """Return the split. `seed` is the forest's own, so 0, which R would replace at random, becomes 1."""
        indices = np.arange(len(data))
        return [Split(indices, indices, seed or 1, out_of_bag=True)]


def count_equivalent_folds(splits: Sequence[SplitIndices]) -> int:
    """Return the k of the k-fold cross-validation that holds out the same fraction of the samples, rounded down.

    Confidence intervals need it: 30 splits that each hold out a third are three folds repeated, and not 30 folds.
    The result is 1 for a single split, which gives no interval, and otherwise at least 2.
    """
    if len(splits) == 1:
        return 1
    train_count = sum(len(np.unique(split.train)) for split in splits)
    return max(2, 1 + train_count // sum(len(split.test) for split in splits))


def _list_test_folds(data: AnyDataset) -> np.ndarray:
    return np.setdiff1d(np.asarray(data.fold), TRAIN_ONLY)


def _build_splits(fold: np.ndarray, seeds: np.ndarray) -> list[Split]:
    """Order the training samples by fold and then by index, as mlr3 does."""
    order = fold.argsort(kind="stable")
    sorted_fold = fold[order]
    return [
        Split(order[sorted_fold != index], order[sorted_fold == index], seed)
        for index, seed in enumerate(seeds.tolist())
    ]
