"""The Cox proportional hazards model, with a small ridge penalty for duplicate or constant columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np
import scipy

from harness.exceptions import InputError, make_unknown_name_error
from harness.models.interval_cox import fit_interval_cox
from harness.models.schema import HyperparameterSchema
from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import FitFailedError, Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction, compute_hazard_after_entry, evaluate_steps
from harness.utils.archive_keys import name_fields
from harness.utils.stored_arrays import Arrays, get_validated_array

TIE_METHODS = ("efron", "breslow")
MAX_ITERATIONS = 100
MAX_STEP_HALVINGS = 40
MIN_RISK_SET_TOTAL = 1e-200
# Convergence threshold on the predicted log-likelihood gain of the next Newton step, per event.
CONVERGENCE_TOLERANCE = 1e-12
# The relative decrease in loss at which L-BFGS stops: far below the sampling error of a log-likelihood.
QUASI_NEWTON_TOLERANCE = 1e-8


@dataclass(frozen=True)
class CoxLearner(Learner):
    """A Cox model that supports delayed entry and sampling weights, fitted by Newton's method.

    Interval-censored samples are fitted by `fit_interval_cox`, for which `ties` and `baseline` do not matter.

    Parameters
    ----------
    ties : {"efron", "breslow"}
        The approximation of the partial likelihood for tied event times.
    ridge : float
        The log-likelihood is penalised by `ridge * ||coefficients||^2 / 2`.
    max_feature_count : float
        The maximum feature count. The cost of an iteration is quadratic in it.
    baseline : {"breslow", "efron"}
        The estimator of the baseline hazard at tied event times. R's `survfit` uses that of `ties`.

    Raises
    ------
    InputError
        If `ties` or `baseline` is unknown, or `ridge` is not a finite number >= 0.
    """

    ties: str = "efron"
    ridge: float = 0.1
    max_feature_count: float = np.inf
    baseline: str = "breslow"

    tags = LearnerTags(sample_weights=True, interval_censoring=True)

    def __post_init__(self) -> None:
        for name in ("ties", "baseline"):
            if getattr(self, name) not in TIE_METHODS:
                raise make_unknown_name_error(name, getattr(self, name), TIE_METHODS)
        if not isinstance(self.ridge, int | float) or not 0 <= self.ridge < np.inf:
            raise InputError(f"ridge must be a finite number >= 0, got {self.ridge!r}.")

    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> FittedCox:
        """Fit the coefficients and the baseline hazard on `train_indices`.

        Raises
        ------
        FitFailedError
            If `data` has too many features, or the optimisation does not converge.
        """
        if data.feature_count > self.max_feature_count:
            raise FitFailedError(
                f"the Cox model accepts at most {self.max_feature_count} features, got {data.feature_count}"
            )
        train = data.select_samples(train_indices)
        if train.time_lower is not None:
            return FittedCox(*fit_interval_cox(train, self.ridge))
        likelihood = _PartialLikelihood(train, self.ties, self.ridge)
        coefficients = self._maximize(likelihood)
        risk = train.features @ coefficients
        if self.baseline == "efron":
            efron = likelihood if self.ties == "efron" else _PartialLikelihood(train, "efron", self.ridge)
            hazard = efron.compute_hazard_steps(np.exp(risk - risk.max()))
        else:
            hazard = likelihood.event_weights / likelihood.sum_over_risk_sets(np.exp(risk - risk.max()))
        return FittedCox(coefficients, float(risk.max()), likelihood.times, hazard.cumsum())

    def _maximize(self, likelihood: _PartialLikelihood) -> np.ndarray:
        return _maximize_likelihood(likelihood)


class QuasiNewtonCoxLearner(CoxLearner):
    """The same model by L-BFGS, whose cost is linear in the feature count. It needs standardized features."""

    @override
    def _maximize(self, likelihood: _PartialLikelihood) -> np.ndarray:
        start = np.zeros(likelihood.features.shape[1])
        return scipy.optimize.minimize(
            likelihood.compute_loss_and_gradient,
            start,
            jac=True,
            method="L-BFGS-B",
            options={"ftol": QUASI_NEWTON_TOLERANCE},
        ).x


class CoxSchema(HyperparameterSchema):
    """The hyperparameters `ties`, `ridge` and `baseline`."""

    @override
    def get_defaults(self, build: Callable[..., Any]) -> Mapping[str, Any]:
        return {"ties": CoxLearner.ties, "ridge": CoxLearner.ridge, "baseline": CoxLearner.baseline}

    @override
    def validate_value(self, name: str, value: Any) -> Any:
        return getattr(CoxLearner(**{name: value}), name)


class FittedCox(NamedTuple):
    """The coefficients and baseline hazard of a fitted Cox model."""

    coefficients: np.ndarray  # (n_features,)
    offset: float  # the linear predictor at which the baseline hazard applies
    times: np.ndarray  # the distinct training event times
    baseline_hazard: np.ndarray  # the cumulative hazard at each of `times`

    @staticmethod
    def from_arrays(arrays: Arrays) -> FittedCox:
        """Rebuild the model from `to_arrays`. Raises ValueError if they are inconsistent."""
        times = get_validated_array(arrays, "times", None)
        hazard = get_validated_array(arrays, "hazard", len(times))
        return FittedCox(
            get_validated_array(arrays, "coefficients", None),
            float(get_validated_array(arrays, "offset")),
            times,
            hazard,
        )

    def to_arrays(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return name_fields(self, ("coefficients", "offset", "times", "hazard"))

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict survival at the ascending `times`, which count from each sample's entry age if it has one."""
        risk = inputs.features @ self.coefficients
        hazard_ratio = np.exp(np.minimum(risk - self.offset, 300))
        if inputs.entry is not None:
            hazard = (
                compute_hazard_after_entry(self.times, self.baseline_hazard, inputs.entry, times)
                * hazard_ratio[:, None]
            )
            # The risk is on a log scale, since the hazards of most rows can be within a rounding error of 0.
            return SurvivalPrediction(times, np.exp(-hazard), np.log(hazard.sum(axis=1) + 1e-300))
        exponent = -evaluate_steps(self.times, self.baseline_hazard[None], times, 0.0).T * hazard_ratio
        return SurvivalPrediction(times, np.exp(exponent, out=exponent).T, risk)


class _PartialLikelihood:
    """The penalised partial log-likelihood."""

    def __init__(self, train: SurvivalDataset, ties: str, ridge: float) -> None:
        time, event = train.time, train.event
        self.ridge = ridge
        self.features = train.features - train.features.mean(axis=0)
        self.event = event
        self.times, self.event_counts = np.unique(time[event], return_counts=True)
        self.exit_index = self.times.searchsorted(time, "right")
        # A row is at risk at the event times `times[entry_index:exit_index]`.
        self.entry_index = (
            np.zeros(len(time), int) if train.entry is None else self.times.searchsorted(train.entry, "right")
        )
        self.weight = train.likelihood_weight
        self.event_indicator = self._tabulate_by_time(self.exit_index, self.weight * event)
        self.risk_set_changes = self._tabulate_by_time(self.exit_index, self.weight)
        if train.entry is not None:
            self.risk_set_changes -= self._tabulate_by_time(self.entry_index, self.weight)
        # For each event: its time index, and the fraction of the tied events that Efron removes from the risk set.
        self.event_time_index = np.repeat(np.arange(len(self.times)), self.event_counts)
        rank_among_ties = np.arange(len(self.event_time_index)) - self.event_time_index.searchsorted(
            self.event_time_index
        )
        self.efron_fraction = (
            rank_among_ties / self.event_counts[self.event_time_index]
            if ties == "efron"
            else np.zeros(len(self.event_time_index))
        )
        # As in R, each of the tied events counts with their mean weight.
        self.event_weights = self.event_indicator.sum(axis=1)
        self.term_weight = (self.event_weights / self.event_counts)[self.event_time_index]

    def _tabulate_by_time(self, indices: np.ndarray, values: np.ndarray) -> Any:
        """Return a sparse array of shape (n_times, n_rows) with each row's value at its index minus 1, if any."""
        is_listed = (indices > 0) & (values != 0)
        return scipy.sparse.csc_array(
            (values[is_listed], indices[is_listed] - 1, np.append(0, is_listed.cumsum())),
            (len(self.times), len(values)),
        )

    def sum_over_risk_sets(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over the rows at risk at each event time."""
        return (self.risk_set_changes @ values)[::-1].cumsum(axis=0)[::-1]

    def compute_hazard_steps(self, hazard_ratios: np.ndarray) -> np.ndarray:
        """Return the baseline hazard's step at each event time, with the correction for ties."""
        return np.bincount(
            self.event_time_index, self.term_weight / self._sum_by_event(hazard_ratios[:, None])[:, 0]
        )

    def _sum_by_event(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over each event's risk set, with the correction for ties."""
        return (
            self.sum_over_risk_sets(values)[self.event_time_index]
            - self.efron_fraction[:, None] * (self.event_indicator @ values)[self.event_time_index]
        )

    def _compute_risk_and_totals(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the linear predictor minus its maximum, and the sum of its exponential over each risk set."""
        risk = self.features @ coefficients
        risk -= risk.max()
        return risk, self._sum_by_event(np.exp(risk)[:, None])[:, 0]

    def evaluate(self, coefficients: np.ndarray) -> float:
        """Return the penalised log-likelihood, or -inf if a risk set's total underflows."""
        return self._compute_log_likelihood(coefficients, *self._compute_risk_and_totals(coefficients))

    def _compute_log_likelihood(
        self, coefficients: np.ndarray, risk: np.ndarray, totals: np.ndarray
    ) -> float:
        if totals.min() < MIN_RISK_SET_TOTAL:
            return -np.inf
        log_likelihood = (self.weight * risk)[self.event].sum() - (self.term_weight * np.log(totals)).sum()
        return log_likelihood - self.ridge * coefficients @ coefficients / 2

    def compute_loss_and_gradient(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the penalised log-likelihood, and its gradient."""
        risk, totals = self._compute_risk_and_totals(coefficients)
        totals = totals.clip(MIN_RISK_SET_TOTAL)
        gradient, _ = self._compute_gradient(coefficients, risk, totals)
        return -self._compute_log_likelihood(coefficients, risk, totals), -gradient

    def _compute_gradient(
        self, coefficients: np.ndarray, risk: np.ndarray, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient, and each row's expected weighted events."""
        hazard = np.append(0, np.bincount(self.event_time_index, self.term_weight / totals).cumsum())
        hazard = hazard[self.exit_index] - hazard[self.entry_index]
        efron_correction = np.bincount(self.event_time_index, self.term_weight * self.efron_fraction / totals)
        hazard -= self.event * efron_correction[self.exit_index - 1]
        expected_events = self.weight * np.exp(risk) * hazard
        gradient = (self.weight * self.event - expected_events) @ self.features - self.ridge * coefficients
        return gradient, expected_events

    def compute_gradient_and_information(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the observed information matrix (the negative Hessian)."""
        risk, totals = self._compute_risk_and_totals(coefficients)
        features = self.features
        means = self._sum_by_event(np.exp(risk)[:, None] * features) / totals[:, None]
        gradient, expected_events = self._compute_gradient(coefficients, risk, totals)
        means *= np.sqrt(self.term_weight)[:, None]
        information = (features.T * expected_events) @ features - means.T @ means
        return gradient, information + self.ridge * np.eye(len(coefficients))


def _maximize_likelihood(likelihood: _PartialLikelihood) -> np.ndarray:
    """Run Newton's method with step halving, since a full step overshoots on a sparse column."""
    coefficients = np.zeros(likelihood.features.shape[1])
    log_likelihood = likelihood.evaluate(coefficients)
    for _ in range(MAX_ITERATIONS):
        gradient, information = likelihood.compute_gradient_and_information(coefficients)
        if not np.isfinite(information).all():
            break
        step = np.linalg.lstsq(information, gradient)[0]
        if abs(gradient @ step) <= CONVERGENCE_TOLERANCE * len(likelihood.event_time_index):
            return coefficients + step
        for _ in range(MAX_STEP_HALVINGS):
            if (trial_log_likelihood := likelihood.evaluate(coefficients + step)) > log_likelihood:
                break
            step /= 2
        else:
            break
        coefficients = coefficients + step
        log_likelihood = trial_log_likelihood
    raise FitFailedError("the Cox model did not converge")
