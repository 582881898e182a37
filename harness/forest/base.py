"""The fitted state of `SurvivalForest`, and the accessors that its public methods share."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from harness.exceptions import InputError
from harness.features.encoding import FeatureEncoder
from harness.forest.arguments import parse_prediction_features
from harness.forest.hyperparameters import HYPERPARAMETER_NAMES, Hyperparameters
from harness.forest.trees import Trees
from harness.io.frames import convert_to_pandas
from harness.metrics.concordance import RErrorRate, compute_wolbers_times, concordance_index
from harness.metrics.rfsrc import ROutcomes, compute_r_brier_curve
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind, SurvivalPrediction
from harness.utils.parallel import resolve_job_count

MAX_CURVE_VALUES = 10**9
CURVE_VALUES_PER_CHUNK = 2**24
NO_TIMES = np.empty(0)


class BaseSurvivalForest(BaseEstimator):
    """Private methods of `SurvivalForest`, which documents the parameters and attributes."""

    seed: int | None
    splitrule: str | None
    use_uno: bool
    rng_version: str
    engine: str
    n_jobs: int | None
    oob_score: bool
    cause: Any
    r_options: Mapping[str, Any] | None

    def _set_encoding(self, encoding: FeatureEncoder, has_feature_names: bool) -> Self:
        """Set the attributes that describe X, for a forest that `fit` did not grow."""
        self.encoding_, self.n_features_in_ = encoding, len(encoding.column_encoders)
        if has_feature_names:
            self.feature_names_in_ = np.array(encoding.names, object)
        return self

    def _set_forest(self, forest: Any, data: SurvivalDataset, seed: int | None, rng_version: str) -> Self:
        """Store an engine's forest, with the data, the seed and the RNG version that it was grown from."""
        self.forest_, self.training_, self.seed_, self.rng_version_ = forest, data, seed, rng_version
        self.unique_times_, self.causes_ = forest.times, np.array(data.causes.names, int)
        if self.oob_score:
            self._set_oob_scores(data)
        return self

    def _set_oob_scores(self, data: SurvivalDataset) -> None:
        self.oob_prediction_ = risks = self.forest_.predict_out_of_bag(
            data, NO_TIMES, CurveKind.HAZARD
        ).cause_risks
        risks_by_cause = risks.reshape(len(data), -1).T
        is_out_of_bag = ~np.isnan(risks_by_cause[0])
        self.oob_score_ = self._compute_concordance(
            data.time[is_out_of_bag], self._get_training_status()[is_out_of_bag], risks[is_out_of_bag]
        )
        error_rates = [
            error_rate.compute_error_rates(cause_risks[None])[0]
            for error_rate, cause_risks in zip(self._build_error_rates(data), risks_by_cause, strict=True)
        ]
        self.oob_error_ = self._squeeze_cause_axis(np.array(error_rates))

    def _build_hyperparameters(self, data: SurvivalDataset) -> Hyperparameters:
        params = {name: getattr(self, name) for name in HYPERPARAMETER_NAMES if name != "case_wt"}
        if self.splitrule is None:
            params["splitrule"] = Hyperparameters.from_r_defaults(
                data.feature_count, len(data.causes.names)
            ).splitrule
        return Hyperparameters(**params, case_wt=next(iter(data.weights), None)).validate()

    def _validate_use_uno(self) -> bool:
        if not isinstance(self.use_uno, bool | np.bool_):
            raise InputError(f"use_uno must be True or False, got {self.use_uno!r}.")
        return bool(self.use_uno)

    def _build_error_rates(self, data: SurvivalDataset) -> list[RErrorRate]:
        """Return each cause's error rate on `data`. Uno's weights depend on the status codes of `y`."""
        status = np.append(0, self.causes_)[data.status]
        return [
            ROutcomes(data.time, status, data.time, status, (code,)).build_error_rate(
                self._validate_use_uno()
            )
            for code in self.causes_
        ]

    def _compute_oob_brier_curve(self) -> np.ndarray:
        """Return R's Brier score at `unique_times_`, predicting only a chunk of the times at once."""
        check_is_fitted(
            self, "oob_prediction_", msg="The out-of-bag CRPS requires fitting with oob_score=True."
        )
        if len(self.causes_) > 1:
            raise AttributeError(
                f"The CRPS is undefined with competing risks; causes_ is {self.causes_.tolist()}."
            )
        data = self.training_
        outcomes = ROutcomes(data.time, data.status, data.time, data.status)
        chunk_size = max(CURVE_VALUES_PER_CHUNK // len(data), 1)
        return np.concatenate(
            [
                compute_r_brier_curve(outcomes, times, self.forest_.predict_out_of_bag(data, times).values)
                for times in np.split(
                    self.unique_times_, range(chunk_size, len(self.unique_times_), chunk_size)
                )
            ]
        )

    def _get_forest(self) -> Any:
        check_is_fitted(self, "forest_")
        return self.forest_

    def _get_trees(self) -> Trees:
        """Return the forest as arrays, converting it if R holds it."""
        forest = self._get_forest()
        return forest if isinstance(forest, Trees) else forest.to_trees()

    def _get_training_status(self) -> np.ndarray:
        """Return the training rows' status, in the codes of `y`."""
        return np.append(0, self.causes_)[self.training_.status]

    def _get_cause_weights(self) -> np.ndarray:
        return (
            Hyperparameters(cause=self.cause)
            .validate()
            .resolve_cause_weights(np.ones(len(self.causes_), bool))
        )

    def _count_threads(self) -> int:
        return resolve_job_count(self.n_jobs or 1)

    def _squeeze_cause_axis(self, values: np.ndarray) -> np.ndarray:
        """Remove the last axis if there is only one cause."""
        return values if len(self.causes_) > 1 else values[..., 0][()]

    def _compute_concordance(self, time: np.ndarray, status: np.ndarray, risks: np.ndarray) -> float:
        """Return the weighted mean of the cause-specific C-indices."""
        if unknown_codes := set(np.unique(status).tolist()) - {0, *self.causes_}:
            raise InputError(
                f"y has the status {min(unknown_codes)}; expected 0 or one of causes_, {self.causes_.tolist()}."
            )
        risks_by_cause = risks.reshape(len(time), len(self.causes_)).T
        return sum(
            weight
            * concordance_index(
                compute_wolbers_times(time, (status > 0) & (status != code)), status == code, risk, True
            )
            for code, risk, weight in zip(
                self.causes_, risks_by_cause, self._get_cause_weights(), strict=True
            )
            if weight
        )

    def _predict_curves(self, X: Any, curve: CurveKind) -> SurvivalPrediction:
        features = self._encode_input(X)
        self._check_curve_size(len(features))
        return self.forest_.predict(features, self.unique_times_, curve, self._count_threads())

    def _predict_oob_curves(self, curve: CurveKind) -> SurvivalPrediction:
        check_is_fitted(self, "oob_prediction_", msg="Out-of-bag curves require fitting with oob_score=True.")
        self._check_curve_size(len(self.training_))
        return self.forest_.predict_out_of_bag(self.training_, self.unique_times_, curve)

    def _check_curve_size(self, row_count: int) -> None:
        if row_count * len(self.unique_times_) * len(self.causes_) > MAX_CURVE_VALUES:
            raise InputError(
                f"Curves for {row_count:,} rows at {len(self.unique_times_):,} times exceed the limit of "
                f"{MAX_CURVE_VALUES:,} values. Pass fewer rows in X, or set ntime."
            )

    def _encode_input(self, X: Any) -> np.ndarray:
        """Validate X against the training features, and encode it."""
        check_is_fitted(self, "forest_")
        return self._encode_columns(parse_prediction_features(self, convert_to_pandas(X), self.encoding_))

    def _encode_columns(self, columns: dict[str, Any]) -> np.ndarray:
        """Encode parsed columns, and warn of missing values and unseen levels. NaN remains if R imputes."""
        is_imputed_by_r = (
            self.engine == "rfsrc"
            and isinstance(self.r_options, Mapping)
            and self.r_options.get("na.action") == "na.impute"
        )
        for message in self.encoding_.describe_imputations(columns, filled=not is_imputed_by_r):
            warnings.warn(message, stacklevel=3)
        return (
            self.encoding_.transform_without_imputation(columns)
            if is_imputed_by_r
            else self.encoding_.transform(columns)
        )

    def __dir__(self) -> list[str]:
        """List the attributes, except properties: scikit-learn's HTML display evaluates every listed name."""
        names = object.__dir__(self)
        return [name for name in names if not isinstance(getattr(type(self), name, None), property)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags
