"""Fitting a learner on a split and scoring it. Every command evaluates its models through this."""

from collections.abc import Callable, Sequence
from time import process_time
from typing import Any, NamedTuple, Protocol

import numpy as np

from harness.features.samples import encode_dataset
from harness.survival.dataset import AnyDataset, SurvivalDataset
from harness.survival.learner import Learner
from harness.survival.prediction import SurvivalPrediction
from harness.survival.split import Split


class SplitScorer(Protocol):
    """Scores predictions for the test samples of one split."""

    @property
    def times(self) -> np.ndarray:
        """The times at which curves must be predicted."""

    def score(self, prediction: SurvivalPrediction) -> dict[str, float]:
        """Return each metric by name."""


class Scorer(Protocol):
    """Knows the outcomes of a whole dataset."""

    def prepare(self, split: Split) -> SplitScorer:
        """Return the scorer of one split."""


class FoldResult(NamedTuple):
    """What `fit_and_score` returns."""

    model: Any  # a FittedModel
    data: SurvivalDataset  # all samples, with the encoding that was fitted on the training samples
    prediction: SurvivalPrediction  # for the test samples
    scores: dict[str, float]
    fit_seconds: float  # of CPU time
    predict_seconds: float


def fit_and_score(learner: Learner, data: AnyDataset, split: Split, scorer: Scorer) -> FoldResult:
    """Fit the encoding and the learner on a split's training samples, and score its test samples.

    Parameters
    ----------
    learner : Learner
        For an out-of-bag split, its fitted model must have the method `out_of_bag`.
    data : SurvivalDataset
        Raw or already encoded samples.
    split : Split
        The indices, and the learner's seed.
    scorer : Scorer
        Built on the same samples as `data`.

    Returns
    -------
    FoldResult

    Raises
    ------
    InputError
        If the data needs something that the learner's tags exclude.
    FitFailedError
        If the model has no solution on the training samples.
    """
    tags = learner.tags
    tags.validate_dataset(data)
    encoded, split_scorer = encode_dataset(data, split.train, tags.factors), scorer.prepare(split)
    started = process_time()
    model: Any = learner.fit(encoded, split.train, split.seed)
    fitted = process_time()
    if split.out_of_bag:
        prediction = model.predict_out_of_bag(encoded, split_scorer.times)
    else:
        prediction = model.predict(encoded.get_inputs(split.test), split_scorer.times)
    predicted = process_time()
    return FoldResult(
        model, encoded, prediction, split_scorer.score(prediction), fitted - started, predicted - fitted
    )


def cross_validate(
    build_learner: Callable[[int], Learner], data: AnyDataset, splits: Sequence[Split], scorer: Scorer
) -> np.ndarray:
    """Return the scores of shape (n_splits, n_metrics). `build_learner` is called with each split's seed."""
    return np.array(
        [[*fit_and_score(build_learner(split.seed), data, split, scorer).scores.values()] for split in splits]
    )


def average_over_splits(scores: np.ndarray) -> np.ndarray:
    """Return the mean over axis 0, ignoring NaN: a split that lacks a cause has no score for that cause."""
    defined = ~np.isnan(scores)
    with np.errstate(invalid="ignore"):
        return np.where(defined, scores, 0).sum(axis=0) / defined.sum(axis=0)
