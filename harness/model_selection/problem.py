"""A dataset together with the way that models are split and scored on it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.metrics.interval_scorer import IntervalScorer
from harness.metrics.outcomes import Outcomes
from harness.metrics.p_max import TruncatedMlr3Scorer
from harness.metrics.registry import Metric
from harness.metrics.scorers import DEFAULT_SCORING, SCORERS, HorizonScorer, ScoringConfig, SurvivalScorer
from harness.model_selection.splitters import (
    GroupKFold,
    ListedSplits,
    OutOfBag,
    PredefinedSplit,
    Splitter,
    count_equivalent_folds,
)
from harness.survival.dataset import TRAIN_ONLY, AnyDataset
from harness.survival.split import Split

MAX_FOLD_COUNT = 100
MIN_FAILURES_PER_FOLD = 2


class EvaluationConfig(NamedTuple):
    """How a `Problem` is split and scored."""

    fold_count: int = 5  # with predefined splits, only the inner folds of a nested search
    stratified: bool = True
    scorer: str = "horizon"  # a key of SCORERS
    metrics: Sequence[Metric] = DEFAULT_SCORING.metrics
    horizon: float | None = None
    out_of_bag: bool = False
    p_max: float | None = None  # needs the scorer "mlr3"
    ntime: int | tuple[float, ...] = 0  # selects the times of the CRPS
    horizons: tuple[float, ...] = ()  # as in `ScoringConfig`


DEFAULT_EVALUATION = EvaluationConfig()


class Problem(NamedTuple):
    """A dataset, its splitter and its scorer.

    Attributes
    ----------
    data : SurvivalDataset
    splitter : Splitter
    scorer : SurvivalScorer
    out_of_bag : bool
        Whether searches score out of bag. `splitter` then gives only the outer folds.
    notes : sequence of str
        How the data was read.
    inner_splitter : Splitter or None
        Divides an outer split's training samples, where the predefined splits do not.
    """

    data: AnyDataset
    splitter: Splitter
    scorer: SurvivalScorer
    out_of_bag: bool = False
    notes: Sequence[str] = ()
    inner_splitter: Splitter | None = None

    @staticmethod
    def from_data(data: AnyDataset, config: EvaluationConfig = DEFAULT_EVALUATION) -> Problem:
        """Build the problem. Each competing cause with enough failures also gets metrics of its own."""
        failure_counts = np.bincount(data.status, minlength=len(data.causes.names) + 1)
        cause_metrics = [
            metric._replace(
                name=f"{metric.name}_{name}", label=f"{metric.label}, {name}", cause_codes=(code,)
            )
            for code, name in enumerate(data.causes.names, 1)
            if data.causes.is_multiple
            and failure_counts[code] >= MIN_FAILURES_PER_FOLD * _count_folds(data, config)
            for metric in config.metrics
        ]
        scoring = ScoringConfig(
            (*config.metrics, *cause_metrics), data.causes, config.horizon, config.ntime, config.horizons
        )
        scorer = _build_scorer(data, config, scoring)
        lacks_inner_folds = data.splits or (data.fold is not None and TRAIN_ONLY in data.fold)
        inner_splitter = GroupKFold(config.fold_count, config.stratified) if lacks_inner_folds else None
        return Problem(
            data, _choose_splitter(data, config), scorer, config.out_of_bag, inner_splitter=inner_splitter
        )

    @property
    def fold_count(self) -> int:
        """The number of splits in one repeat of the cross-validation."""
        return self.splitter.count_splits(self.data)

    @property
    def interval_fold_count(self) -> int:
        """The `fold_count` argument of confidence intervals. See `count_equivalent_folds`."""
        return count_equivalent_folds(self.data.splits) if self.data.splits else self.fold_count

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of features and of causes, on which a forest's defaults depend."""
        return self.data.feature_count, len(self.data.causes.names)

    @property
    def outcomes(self) -> Outcomes:
        """The outcomes of all samples, as if they were one test set."""
        indices = np.arange(len(self.data))
        return self.scorer.get_outcomes(indices, indices)

    @property
    def metric_directions(self) -> dict[str, int]:
        """For each metric, 1 if higher is better and -1 otherwise."""
        return {metric.name: metric.direction for metric in self.scorer.config.metrics}

    @property
    def metrics(self) -> list[str]:
        """The metrics' names, in the order of every array of scores."""
        return list(self.metric_directions)

    @property
    def has_independent_samples(self) -> bool:
        """Whether out-of-bag predictions can replace folds: no unit has several samples, or an entry age."""
        return self.data.group is None and self.data.entry is None

    def split(self, seed: int) -> list[Split]:
        """Return the cross-validation splits for that seed."""
        return self.splitter.split(self.data, seed)

    def split_for_search(self, seed: int) -> list[Split]:
        """Return the splits on which a search scores configurations."""
        return (OutOfBag() if self.out_of_bag else self.splitter).split(self.data, seed)

    def select_samples(self, indices: np.ndarray) -> Problem:
        """Return the inner problem of nested cross-validation, which knows only the samples at `indices`."""
        if self.inner_splitter:
            # The copies in a bootstrap sample would put one sample on both sides of an inner split.
            indices = pd.unique(indices)
            data = replace(self.data.select_samples(indices), fold=None)
            return Problem(data, self.inner_splitter, self.scorer.select_samples(indices), self.out_of_bag)
        inner = self._replace(
            data=self.data.select_samples(indices), scorer=self.scorer.select_samples(indices)
        )
        if inner.fold_count < 2 and not self.out_of_bag:
            raise InputError("Nested cross-validation needs three or more folds in fold_column.")
        return inner

    def select_metric(self, name: str) -> Problem:
        """Return the same problem with only that one of its metrics."""
        scorer = copy.copy(self.scorer)
        scorer.config = scorer.config._replace(metrics=[scorer.config.metrics[self.metrics.index(name)]])
        return self._replace(scorer=scorer)


def build_valid_problem(
    name: str, data: AnyDataset, config: EvaluationConfig = DEFAULT_EVALUATION
) -> Problem:
    """Build a problem, after checking that every split will have something to score.

    Parameters
    ----------
    name : str
        The dataset's name, for error messages.
    data : SurvivalDataset
        The samples.
    config : EvaluationConfig
        How to split and score them.

    Raises
    ------
    InputError
        If the data has no feature or too few failures, or does not suit `config`.
    """
    if not data.feature_count:
        raise InputError(f"{name} has no column to predict from.")
    if config.scorer == "mlr3" and (data.entry is not None or data.causes.is_multiple):
        raise InputError(
            f'{name} has entry ages or competing causes, which the "mlr3" metrics do not support.'
        )
    _check_sampling_design(name, data, config)
    if data.fold is not None:
        _check_predefined_folds(name, data.fold, data.group)
    fold_count = _count_folds(data, config)
    informative = np.isin(data.status, data.causes.target_codes) & (
        data.follow_up_time < data.follow_up_time.max()
    )
    failure_count = informative.sum() if data.group is None else len(np.unique(data.group[informative]))
    if failure_count < (required := MIN_FAILURES_PER_FOLD * fold_count):
        raise InputError(
            f"{name} has {failure_count} unit(s) that fail while others run on; {fold_count} folds need {required}."
        )
    _check_listed_splits(name, data)
    problem = Problem.from_data(data, config)
    if config.out_of_bag and not problem.has_independent_samples:
        raise InputError(
            f"{name} has entry ages, or units with several rows. Those need folds, not out-of-bag scores."
        )
    first, last = data.follow_up_time[informative].min(), data.follow_up_time.max()
    if config.horizon and not first <= config.horizon < last:
        raise InputError(
            f"{name}: the horizon must be from the first failure, at {first:g}, to under {last:g}, "
            f"got {config.horizon:g}."
        )
    return problem


def _build_scorer(data: AnyDataset, config: EvaluationConfig, scoring: ScoringConfig) -> SurvivalScorer:
    if data.time_lower is not None:
        return IntervalScorer(data.time_lower, data.time, data.status, scoring, data.sample_weight)
    if data.sample_weight is not None:
        return HorizonScorer(data.follow_up_time, data.status, scoring, data.sample_weight)
    if config.p_max is not None:
        return TruncatedMlr3Scorer(data.follow_up_time, data.status, scoring, config.p_max)
    return SCORERS[config.scorer](data.follow_up_time, data.status, scoring)


def _check_sampling_design(name: str, data: AnyDataset, config: EvaluationConfig) -> None:
    """Raise InputError if `config` has a kind of score that would ignore weights or inspections."""
    unsupported = [f'the metric "{metric.name}"' for metric in config.metrics if metric.uses_r_outcomes]
    unsupported += ['the "mlr3" metrics'] * (config.scorer == "mlr3") + ["out_of_bag"] * config.out_of_bag
    if data.sampling_flags and unsupported:
        raise InputError(f"{name}: {data.sampling_flags[0]} cannot be combined with {unsupported[0]}.")


def _choose_splitter(data: AnyDataset, config: EvaluationConfig) -> Splitter:
    if data.splits:
        return ListedSplits()
    return GroupKFold(config.fold_count, config.stratified) if data.fold is None else PredefinedSplit()


def _count_folds(data: AnyDataset, config: EvaluationConfig) -> int:
    """Return the number of test sets among which the failures are divided."""
    if data.splits:
        return count_equivalent_folds(data.splits)
    return _choose_splitter(data, config).count_splits(data)


def _check_listed_splits(name: str, data: AnyDataset) -> None:
    is_failure = np.isin(data.status, data.causes.target_codes)
    for number, split in enumerate(data.splits, 1):
        for set_name, indices in split._asdict().items():
            if not is_failure[indices].any():
                raise InputError(
                    f'{name}: split {number} of {len(data.splits)} has no failure in its "{set_name}" set; '
                    "expected at least one."
                )


def _check_predefined_folds(name: str, fold: np.ndarray, group: np.ndarray | None) -> None:
    if not 2 <= (value_count := len(np.unique(fold))) <= MAX_FOLD_COUNT:
        raise InputError(
            f"{name}: fold_column has {value_count:,} value(s), and needs from 2 to {MAX_FOLD_COUNT}."
        )
    if group is not None and np.unique([group, fold], axis=1).shape[1] > len(np.unique(group)):
        raise InputError(f"{name}: fold_column puts rows of one unit in different folds.")
