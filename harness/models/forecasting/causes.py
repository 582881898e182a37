"""The cause of a failure, given the history so far and the time until the failure.

The forecaster predicts failure by any cause, and this divides that probability among the causes. A censored
episode carries no information on the cause of a failure at a given time, so only failed episodes are used.
"""

import itertools
from typing import NamedTuple

import numpy as np

from harness.features.history import HistoryFeatures, count_flat_features
from harness.survival.prediction import SurvivalPrediction
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

INTERVAL_COUNT = 3
# The inverse ridge penalties to try. With the first, only the intercepts are fitted.
INVERSE_PENALTIES = (1e-9, 0.01, 0.1, 1.0)
FOLD_COUNT = 5


class CauseClassifier(NamedTuple):
    """A multinomial logistic regression for each interval of the remaining time."""

    edges: np.ndarray  # the boundaries between the intervals
    weights: np.ndarray  # (n_intervals, n_features, n_causes)
    bias: np.ndarray  # (n_intervals, n_causes)

    def predict_probabilities(self, histories: HistoryFeatures) -> np.ndarray:
        """Return each cause's probability, of shape (n_intervals, n_rows, n_causes)."""
        return _compute_softmax(histories.flatten().astype(np.float64) @ self.weights + self.bias[:, None])

    def split_curves(
        self, curves: SurvivalPrediction, cause_probabilities: np.ndarray
    ) -> tuple[SurvivalPrediction, ...]:
        """Return, for each cause, 1 minus its cumulative incidence."""
        edges = np.concatenate([[0], self.edges, curves.times[-1:]])
        intervals = itertools.pairwise(edges)
        decrements = [
            curves.evaluate_at(np.array([start])) - curves.evaluate_at(curves.times.clip(start, end))
            for start, end in intervals
        ]
        return tuple(
            SurvivalPrediction.from_survival(curves.times, 1 - incidence, linear=True)
            for incidence in np.einsum("brt,brc->crt", decrements, cause_probabilities)
        )

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int, cause_count: int) -> CauseClassifier:
        """Validate and rebuild a stored classifier."""
        edges = get_validated_array(arrays, "edges", None)
        if (np.diff(edges, prepend=0) < 0).any():
            raise make_corrupt_model_error("edges", "must be non-negative and ascending")
        weights = get_validated_array(
            arrays, "weights", len(edges) + 1, count_flat_features(column_count), cause_count
        )
        return CauseClassifier(
            edges, weights, get_validated_array(arrays, "bias", len(edges) + 1, cause_count)
        )


def fit_cause_classifier(
    features: np.ndarray,
    remaining_time: np.ndarray,
    cause: np.ndarray,
    episode: np.ndarray,
    unit: np.ndarray,
    cause_count: int,
) -> CauseClassifier:
    """Fit on readings of failed episodes. Cross-validation over whole units selects each interval's penalty."""
    edges = np.unique(
        np.quantile(remaining_time, np.arange(1, INTERVAL_COUNT) / INTERVAL_COUNT, method="lower")
    )
    edges = edges[edges < remaining_time.max()]
    fits = []
    fold = np.unique(unit, return_inverse=True)[1] % FOLD_COUNT
    for interval_index in range(len(edges) + 1):
        in_interval = edges.searchsorted(remaining_time) == interval_index
        weight = (
            1 / np.bincount(episode[in_interval])[episode[in_interval]]
        )  # an episode's readings share one outcome
        training_set = features[in_interval], cause[in_interval] - 1, weight, cause_count
        losses = [
            _compute_cross_validation_loss(*training_set, inverse_penalty, fold[in_interval])
            for inverse_penalty in INVERSE_PENALTIES
        ]
        fits.append(_fit_logistic_regression(*training_set, INVERSE_PENALTIES[int(np.argmin(losses))]))
    return CauseClassifier(edges, *map(np.array, zip(*fits, strict=True)))


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return probabilities along the last axis. SciPy's `softmax` would slow the start of `predict`."""
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def _compute_cross_validation_loss(
    features: np.ndarray,
    cause: np.ndarray,
    weight: np.ndarray,
    cause_count: int,
    inverse_penalty: float,
    fold: np.ndarray,
) -> float:
    loss = 0.0
    for is_test in (fold == fold_index for fold_index in np.unique(fold)):
        weights, bias = _fit_logistic_regression(
            features[~is_test], cause[~is_test], weight[~is_test], cause_count, inverse_penalty
        )
        probabilities = _compute_softmax(features[is_test] @ weights + bias)[
            np.arange(is_test.sum()), cause[is_test]
        ]
        loss -= weight[is_test] @ np.log(probabilities + 1e-12)
    return loss


def _fit_logistic_regression(
    features: np.ndarray, cause: np.ndarray, weight: np.ndarray, cause_count: int, inverse_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights and biases. A pseudo-observation of weight 0.5 for each cause keeps all causes possible."""
    from sklearn.linear_model import LogisticRegression

    feature_mean = features.mean(axis=0) if len(features) else np.zeros(features.shape[1])
    centered = np.vstack([features - feature_mean, np.zeros((cause_count, len(feature_mean)))])
    regression = LogisticRegression(C=inverse_penalty, solver="newton-cg", max_iter=200)
    regression.fit(
        centered, np.append(cause, range(cause_count)), np.append(weight, np.full(cause_count, 0.5))
    )
    weights, bias = regression.coef_.T, regression.intercept_
    if cause_count == 2:  # scikit-learn then returns only the second cause's log odds
        weights, bias = weights * [0, 1], bias * [0, 1]
    return weights, bias - feature_mean @ weights
