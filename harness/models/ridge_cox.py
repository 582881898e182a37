"""A Cox model that needs no preparation or tuning: it takes factors, and estimates its own ridge penalty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, override

import numpy as np

from harness.models.cause_specific import CauseSpecificModel, iter_single_causes
from harness.models.cox import FittedCox, QuasiNewtonCoxLearner
from harness.survival.dataset import AnyDataset, ModelInputs, SurvivalDataset
from harness.survival.fleet_curve import compute_events_and_exposure
from harness.survival.learner import Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.sampling import sample_evenly
from harness.utils.seeds import draw_indices
from harness.utils.stored_arrays import Arrays, get_validated_array

# A factor's rarer levels get no column, and have the effect of an average level.
MAX_LEVEL_COUNT = 50
# Numbers are clipped to these quantiles, since one outlier would otherwise decide a coefficient or a forecast.
CLIPPING_QUANTILES = (0.01, 0.99)
# The candidate prior variances of the linear predictor, were the columns independent.
PRIOR_VARIANCES = np.geomspace(0.003, 4, 40)
# The penalty is estimated from as many rows as cost this many multiplications, and at least the minimum.
MAX_EVIDENCE_COST, MIN_EVIDENCE_ROWS = 2e9, 500
# Larger tables are subsampled, to the first limit or to the second in cells of the design matrix, down to the third.
MAX_ROW_COUNT, MAX_CELL_COUNT, MIN_ROW_COUNT = 50_000, 10**7, 2000
CAUSE_TIME_COUNT = 32
NUMERIC = -1
DESIGN_KEYS = ("source", "level", "low", "high", "mean", "scale")


class DesignMatrix(NamedTuple):
    """Maps encoded features to standardized columns. Each field has shape (n_columns,)."""

    source: np.ndarray  # the index of the column's feature
    level: np.ndarray  # the factor code that the column indicates, or NUMERIC
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @staticmethod
    def from_data(train: SurvivalDataset) -> DesignMatrix:
        """Fit on the training samples.

        Numbers get a standard deviation of 1. Two levels, or the two values of a flag, lie 2 apart however rare
        one is (Gelman, 2008).
        """
        levels = [
            _list_frequent_codes(values) if level_count else [NUMERIC]
            for values, level_count in zip(train.features.T, train.level_counts, strict=True)
        ]
        source, level = np.arange(len(levels)).repeat(list(map(len, levels))), np.concatenate(levels)
        values = _select_columns(train.features, source, level)
        extremes = np.array([values.min(axis=0), values.max(axis=0)])
        is_binary = ((values == extremes[0]) | (values == extremes[1])).all(axis=0)
        quantiles = np.quantile(values, CLIPPING_QUANTILES, axis=0)
        low, high = np.where(is_binary | (quantiles[0] == quantiles[1]), extremes, quantiles)
        values = values.clip(low, high)
        scale = np.where(
            level != NUMERIC, 0.5**0.5, np.where(is_binary, (high - low) / 2, values.std(axis=0))
        )
        return DesignMatrix(source, level, low, high, values.mean(axis=0), np.where(scale > 0, scale, 1))

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return the columns, of shape (n_samples, n_columns)."""
        values = _select_columns(features, self.source, self.level)
        values.clip(self.low, self.high, out=values)
        values -= self.mean
        return np.divide(values, self.scale, out=values)


def _list_frequent_codes(codes: np.ndarray) -> list[int]:
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:MAX_LEVEL_COUNT]].astype(int).tolist()


def _select_columns(features: np.ndarray, source: np.ndarray, level: np.ndarray) -> np.ndarray:
    values = features.take(source, axis=1)
    np.copyto(values, values == level, where=level != NUMERIC)
    return values


@dataclass(frozen=True)
class RidgeCoxLearner(Learner):
    """One Cox model for each cause-specific hazard, each with the penalty from `estimate_ridge`.

    Parameters
    ----------
    ridges : sequence of float, optional
        A penalty for each cause, which is then not estimated.
    """

    ridges: Sequence[float] = ()

    tags = LearnerTags(factors=True, competing_risks=True, sample_weights=True, interval_censoring=True)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> FittedRidgeCox:
        train = _subsample_by_outcome(data, train_indices, seed)
        design = DesignMatrix.from_data(train)
        train = replace(train, features=design.transform(train.features), levels=())
        models, ridges = [], []
        for index, single_cause in enumerate(iter_single_causes(train)):
            has_failures = single_cause.event.any()
            ridges.append(
                self.ridges[index] if self.ridges else estimate_ridge(single_cause) if has_failures else 1.0
            )
            learner = QuasiNewtonCoxLearner(ridge=ridges[-1], baseline="efron")
            models.append(learner.fit(single_cause, np.arange(len(train)), seed) if has_failures else None)
        times = sample_evenly(np.unique(train.follow_up_time[train.event]), CAUSE_TIME_COUNT)
        return FittedRidgeCox(design, CauseSpecificModel(models, times), tuple(ridges))


def count_fitted_rows(data: AnyDataset) -> int:
    """Return the most rows of `data` that `RidgeCoxLearner` fits on."""
    column_count = int(data.level_counts.clip(1, MAX_LEVEL_COUNT).sum())
    return min(MAX_ROW_COUNT, max(MIN_ROW_COUNT, MAX_CELL_COUNT // column_count))


def _subsample_by_outcome(data: SurvivalDataset, indices: np.ndarray, seed: int) -> SurvivalDataset:
    """Return the samples at `indices` or, if they are too many, a weighted sample that keeps the rare outcomes."""
    if len(indices) <= (row_count := count_fitted_rows(data)):
        return data.select_samples(indices)
    strata = sorted(
        (indices[data.status[indices] == code] for code in np.unique(data.status[indices])), key=len
    )
    selected, weights = [], []
    for remaining_count, stratum in zip(range(len(strata), 0, -1), strata, strict=True):
        selected.append(stratum[draw_indices(len(stratum), row_count // remaining_count, seed)])
        weights.append(np.full(len(selected[-1]), len(stratum) / len(selected[-1])))
        row_count -= len(selected[-1])
    sample = data.select_samples(np.concatenate(selected))
    return replace(sample, sample_weight=np.concatenate(weights) * sample.likelihood_weight)


def estimate_ridge(train: SurvivalDataset) -> float:
    """Estimate the ridge penalty by empirical Bayes, which needs no cross-validation.

    The log-likelihood is approximated by a quadratic at zero, whose information has the eigenvalues d and whose
    gradient has the coordinates g. The log marginal likelihood of a penalty r is then the sum of
    (g^2 / (d + r) - log(1 + d / r)) / 2. The result is the posterior mean of log r, under a flat prior.

    Parameters
    ----------
    train : SurvivalDataset
        With standardized features, and one cause.
    """
    events, exposure = (values * train.likelihood_weight for values in compute_events_and_exposure(train))
    row_count = max(MIN_EVIDENCE_ROWS, int(MAX_EVIDENCE_COST / train.feature_count**2))
    # Failures first, so that an even sample has its share of them.
    rows = sample_evenly(train.event.argsort(kind="stable"), min(row_count, len(train)))
    features, events, exposure = train.features[rows], events[rows], exposure[rows]
    features -= exposure @ features / max(exposure.sum(), 1e-300)
    root, gradient = features * np.sqrt(exposure)[:, None], (events - exposure) @ features
    is_wide = len(root) < root.shape[1]
    eigenvalues, vectors = np.linalg.eigh(root @ root.T if is_wide else root.T @ root)
    eigenvalues = eigenvalues.clip(1e-6)
    coordinates = root @ gradient @ vectors / np.sqrt(eigenvalues) if is_wide else gradient @ vectors
    ridges = max(train.features.var(axis=0).sum(), 1) / PRIOR_VARIANCES[:, None]
    log_evidence = (coordinates**2 / (eigenvalues + ridges) - np.log1p(eigenvalues / ridges)).sum(axis=1) / 2
    return float(np.exp(np.average(np.log(ridges[:, 0]), weights=np.exp(log_evidence - log_evidence.max()))))


class FittedRidgeCox(NamedTuple):
    """What `RidgeCoxLearner.fit` returns. Its risk is defined as a forest's is."""

    design: DesignMatrix
    by_cause: CauseSpecificModel  # of `FittedCox`
    ridges: tuple[float, ...]

    @staticmethod
    def from_arrays(arrays: Arrays, feature_count: int) -> FittedRidgeCox:
        """Rebuild the model from `to_arrays`. Raises ValueError if they are inconsistent."""
        stored, ridges = select_prefix("design", arrays), get_validated_array(arrays, "ridges", None)
        column_count = len(stored["source"])
        design = DesignMatrix._make(
            get_validated_array(stored, key, column_count, positive=key == "scale") for key in DESIGN_KEYS
        )
        if not np.isin(design.source, range(feature_count)).all():
            raise ValueError(f"design.source must be feature indices from 0 to {feature_count - 1}")
        model = FittedRidgeCox(
            design._replace(source=design.source.astype(int)),
            CauseSpecificModel.from_arrays(arrays, FittedCox.from_arrays, len(ridges)),
            tuple(ridges.tolist()),
        )
        model.predict(ModelInputs(np.zeros((1, feature_count))), np.ones(1))  # this raises if shapes disagree
        return model

    def to_arrays(self) -> dict[str, Any]:
        """Return all of the model, as arrays."""
        design = add_prefix("design", name_fields(self.design, DESIGN_KEYS))
        return design | self.by_cause.to_arrays() | {"ridges": np.array(self.ridges)}

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict survival at the ascending `times`, which count from each sample's entry age if it has one."""
        inputs = inputs._replace(features=self.design.transform(inputs.features))
        if len(self.by_cause.models) > 1:
            return self.by_cause.predict(inputs, times)
        (model,) = self.by_cause.models
        prediction = model.predict(inputs, times)
        if inputs.entry is not None:
            return prediction
        return prediction._replace(risk=np.exp(prediction.risk - model.offset) * model.baseline_hazard.sum())

    def explain(self, features: np.ndarray, cause_codes: Sequence[int]) -> np.ndarray:
        """Return each feature's contribution to the risk of `cause_codes`, of shape (n_samples, n_features).

        A cause's risk, less that of the mean sample, is divided in proportion to the terms of its linear
        predictor. With one cause these are the integrated gradients.
        """
        columns, prediction = (
            self.design.transform(features),
            self.predict(ModelInputs(features), np.empty(0)),
        )
        by_column = np.zeros(columns.shape)
        for code in cause_codes:
            if (model := self.by_cause.models[code - 1]) is not None:
                predictor = columns @ model.coefficients
                predictor[predictor == 0] = 1e-12
                slope = prediction.select_causes([code]).risk * -np.expm1(-predictor) / predictor
                by_column += slope[:, None] * columns * model.coefficients
        return np.add.reduceat(by_column, self.design.source.searchsorted(range(features.shape[1])), axis=1)
