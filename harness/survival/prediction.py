"""The one type in which every model returns its predictions."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

# The rounding error that summing a curve's decrements can leave where the exact survival is 0.
SURVIVAL_TOLERANCE = 1e-12


class CurveKind(Enum):
    """The function that a prediction's `values` hold, which is also what a forest averages over its trees."""

    SURVIVAL = "survival"  # the leaves' Kaplan-Meier curves: R's $survival
    HAZARD = "chf"  # the leaves' Nelson-Aalen curves: R's $chf

    @property
    def initial_value(self) -> float:
        """The value before the first event time."""
        return 1.0 if self is CurveKind.SURVIVAL else 0.0


class SurvivalPrediction(NamedTuple):
    """Survival curves and risk scores for a set of samples.

    Attributes
    ----------
    times : ndarray of shape (n_times,)
        Ascending times. Curves are constant after the last.
    values : ndarray of shape (n_samples, n_times)
        The function that `curve` names. Scorers are fastest on Fortran order, which forests produce.
    risk : ndarray of shape (n_samples,)
        Higher means an earlier failure. A forest's is its mortality.
    curve : CurveKind
        Whether `values` are survival probabilities or cumulative hazards.
    by_cause : tuple of SurvivalPrediction
        Empty with one cause. Otherwise each cause's risk, and either 1 minus its cumulative incidence or its
        cause-specific cumulative hazard.
    rul : ndarray of shape (n_samples,) or None
        A point estimate of the remaining life. A regression model gives only this, and no `values`.
    linear : bool
        Whether curves are linear between `times`, which then start at 0, or right-continuous steps.
    age : ndarray of shape (n_samples,) or None
        The time that each sample is known to have survived. Set it with `condition_on`.
    """

    times: np.ndarray
    values: np.ndarray
    risk: np.ndarray
    curve: CurveKind = CurveKind.SURVIVAL
    by_cause: tuple[SurvivalPrediction, ...] = ()
    rul: np.ndarray | None = None
    linear: bool = False
    age: np.ndarray | None = None

    @staticmethod
    def from_survival(times: np.ndarray, survival: np.ndarray, linear: bool = False) -> SurvivalPrediction:
        """Build a prediction whose risk is minus the sum of each curve, for a model with no risk score."""
        return SurvivalPrediction(times, survival, -survival.sum(axis=1, dtype=np.float64), linear=linear)

    @staticmethod
    def from_rul(times: np.ndarray, rul: np.ndarray) -> SurvivalPrediction:
        """Build a regression model's prediction, which has no curves."""
        return SurvivalPrediction(times, np.empty((len(rul), 0)), -rul, rul=rul)

    @staticmethod
    def from_hazard(times: np.ndarray, hazard: np.ndarray) -> SurvivalPrediction:
        """Build a prediction from -log survival. Its sum is the risk, so samples of any age are comparable."""
        return SurvivalPrediction(times, np.exp(-hazard), hazard.sum(axis=1))

    @staticmethod
    def from_increments(
        times: np.ndarray, cumulative: np.ndarray, risk: np.ndarray, curve: CurveKind
    ) -> SurvivalPrediction:
        """Build a prediction from cumulative hazard increments or survival decrements, overwriting them."""
        if curve is CurveKind.SURVIVAL:
            np.subtract(1.0, cumulative, out=cumulative)
            np.copyto(cumulative, 0.0, where=cumulative < SURVIVAL_TOLERANCE)
        return SurvivalPrediction(times, cumulative, risk, curve)

    @staticmethod
    def from_causes(by_cause: Sequence[SurvivalPrediction]) -> SurvivalPrediction:
        """Build the prediction of failure by any of the causes."""
        first = by_cause[0]
        if len(by_cause) == 1:
            return first
        cumulative = np.sum([abs(cause.values.T - first.curve.initial_value) for cause in by_cause], axis=0).T
        risk = np.sum([cause.risk for cause in by_cause], axis=0)
        combined = SurvivalPrediction.from_increments(first.times, cumulative, risk, first.curve)
        return combined._replace(by_cause=tuple(by_cause), linear=first.linear)

    @property
    def survival(self) -> np.ndarray:
        """Survival probabilities of shape (n_samples, n_times).

        From a cumulative hazard H they are exp(-H), which is biased upwards in small leaves. Only the mlr3
        scorer uses that.
        """
        return self._unconditional if self.age is None else self.evaluate_at(self.times)

    @property
    def incidence(self) -> np.ndarray:
        """Each cause's cumulative incidence, of shape (n_samples, n_times, n_causes)."""
        if self.age is not None:
            return self.compute_incidence(self.times)
        return 1 - np.stack([cause.survival for cause in self.by_cause or [self]], axis=-1)

    @property
    def cause_risks(self) -> np.ndarray:
        """Shape (n_samples, n_causes) or, with one cause, (n_samples,)."""
        return np.stack([cause.risk for cause in self.by_cause], axis=-1) if self.by_cause else self.risk

    @property
    def cause_values(self) -> np.ndarray:
        """Shape (n_samples, n_times, n_causes) or, with one cause, (n_samples, n_times)."""
        return np.stack([cause.values for cause in self.by_cause], axis=-1) if self.by_cause else self.values

    @property
    def survival_to_age(self) -> np.ndarray:
        """The probability of the survival that `condition_on` assumed, of shape (n_samples,)."""
        return np.ones(len(self.values)) if self.age is None else self._evaluate_at_age(self.age)[:, 0]

    def select_causes(self, cause_codes: Sequence[int]) -> SurvivalPrediction:
        """Return the prediction of failure by any of `cause_codes`, which count from 1."""
        if len(cause_codes) >= len(self.by_cause):
            return self
        return SurvivalPrediction.from_causes([self.by_cause[code - 1] for code in cause_codes])

    def select_samples(self, mask: np.ndarray) -> SurvivalPrediction:
        """Return the prediction for the samples where the boolean `mask` is true."""
        return self._replace(
            values=self.values.T.compress(mask, axis=1).T,
            risk=self.risk[mask],
            by_cause=tuple(cause.select_samples(mask) for cause in self.by_cause),
            rul=None if self.rul is None else self.rul[mask],
            age=None if self.age is None else self.age[mask],
        )

    def condition_on(self, age: np.ndarray) -> SurvivalPrediction:
        """Return S(age + t) / S(age): the prediction given survival to `age`, with time counted from there.

        Parameters
        ----------
        age : ndarray of shape (n_samples,)
            At age 0 nothing has been survived, not even a failure at time 0. Where S(age) is 0, every
            result is NaN.
        """
        return self._replace(age=age if self.age is None else self.age + age)

    def evaluate_at(self, times: np.ndarray) -> np.ndarray:
        """Return the survival probabilities at any times.

        Parameters
        ----------
        times : ndarray of shape (k,) or (n_samples, k)
            Shared by all samples, or each sample's own.

        Returns
        -------
        ndarray of shape (n_samples, k)
        """
        if self.age is None:
            return self._interpolate(times)
        return self._interpolate(self._shift_by_age(times)) / self._compute_denominator()

    def compute_incidence(self, times: np.ndarray) -> np.ndarray:
        """Return each cause's cumulative incidence, of shape (n_samples, k, n_causes), at `evaluate_at`'s times."""
        age = np.zeros(len(self.values)) if self.age is None else self.age
        decrements = [
            cause._evaluate_at_age(age) - cause._interpolate(self._shift_by_age(times))
            for cause in self.by_cause or [self]
        ]
        return np.stack(decrements, axis=-1) / self._compute_denominator()[..., None]

    def compute_quantile(self, level: float) -> np.ndarray:
        """Return the time by which each sample has failed with probability `level`, or NaN if it never has."""
        threshold = (1 - level) * self._compute_denominator()[:, 0]
        survival, samples = self._unconditional, np.arange(len(self.values))
        crossed = survival <= threshold[:, None] * (1 + SURVIVAL_TOLERANCE)
        index = np.maximum(crossed.argmax(axis=1), int(self.linear))
        time = self.times[index]
        if self.linear:
            upper, lower = survival[samples, index - 1], survival[samples, index]
            time = time - (threshold - lower) / np.maximum(upper - lower, 1e-30) * (
                time - self.times[index - 1]
            )
        return np.where(crossed[:, -1], time - (0 if self.age is None else self.age), np.nan)

    def compute_restricted_mean(self, horizons: np.ndarray) -> np.ndarray:
        """Return the area under each curve from 0 to each horizon, in the shapes of `evaluate_at`."""
        if self.age is None:
            return self._integrate(horizons)
        areas = self._integrate(self._shift_by_age(np.insert(horizons, 0, 0, axis=-1)))
        return (areas[:, 1:] - areas[:, :1]) / self._compute_denominator()

    @property
    def _unconditional(self) -> np.ndarray:
        return self.values if self.curve is CurveKind.SURVIVAL else np.exp(-self.values)

    def _evaluate_at_age(self, age: np.ndarray) -> np.ndarray:
        return np.where(age[:, None] > 0, self._interpolate(age[:, None]), 1.0)

    def _compute_denominator(self) -> np.ndarray:
        """Return S(age) as a column, with NaN in place of 0."""
        survived = self.survival_to_age[:, None]
        return np.where(survived > 0, survived, np.nan)

    def _shift_by_age(self, times: np.ndarray) -> np.ndarray:
        """Return `times` counted from age 0. If all samples have one age, shared times stay shared."""
        if self.age is None:
            return times
        has_one_age = len(self.age) > 0 and (self.age == self.age[0]).all()
        return times + (self.age[0] if has_one_age else self.age[:, None])

    def _interpolate(self, times: np.ndarray) -> np.ndarray:
        index = self.times.searchsorted(times, "right") - 1
        left = _take_columns(survival := self._unconditional, index)
        if not self.linear:
            np.copyto(left, 1.0, where=index < 0)
            return left
        return self._interpolate_linearly(survival, times, index, left)

    def _interpolate_linearly(
        self, survival: np.ndarray, times: np.ndarray, index: np.ndarray, left: np.ndarray
    ) -> np.ndarray:
        """Return the survival at `times`, given the `index` of the preceding grid time, and the survival there."""
        last = len(self.times) - 1
        fraction = np.interp(times, self.times, np.arange(last + 1)) - index
        return left + fraction * (_take_columns(survival, np.minimum(index + 1, last)) - left)

    def _integrate(self, limits: np.ndarray) -> np.ndarray:
        survival = self._unconditional
        heights = (survival[:, :-1] + survival[:, 1:]) / 2 if self.linear else survival[:, :-1]
        areas = np.empty_like(survival, float)  # in the curves' memory order
        areas[:, 0] = self.times[0]  # survival is 1 before the first time
        np.multiply(heights, np.diff(self.times), out=areas[:, 1:])
        np.cumsum(areas, axis=1, out=areas)
        index = self.times.searchsorted(limits, "right") - 1
        mean_height = left = _take_columns(survival, index)
        if self.linear:
            mean_height = (left + self._interpolate_linearly(survival, limits, index, left)) / 2
        integrals = _take_columns(areas, index)
        integrals += mean_height * (limits - self.times[index])
        np.copyto(integrals, limits, where=index < 0)
        return integrals


def _take_columns(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Copy columns of `values`. `index` has shape (k,), or (n_samples, k) for each row's own columns."""
    return values[:, index] if index.ndim == 1 else values[np.arange(len(values))[:, None], index]


def evaluate_steps(
    step_times: np.ndarray, values: np.ndarray, times: np.ndarray, start: float = 1.0
) -> np.ndarray:
    """Evaluate right-continuous step functions.

    Parameters
    ----------
    step_times : ndarray of shape (n_steps,)
        Ascending.
    values : ndarray of shape (n_samples, n_steps)
        Each function's value from each of `step_times` on.
    times : ndarray of shape (n_times,)
        Where to evaluate them.
    start : float
        The value before the first step.

    Returns
    -------
    ndarray of shape (n_samples, n_times)
        In Fortran order.
    """
    return np.asfortranarray(
        np.where(times < step_times[0], start, values[:, step_times.searchsorted(times, "right") - 1])
    )


def compute_hazard_after_entry(
    step_times: np.ndarray, cumulative_hazard: np.ndarray, entry: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return H(entry + t) - H(entry), of shape (len(entry), len(times)), for one step function H of age."""
    hazard = np.append(0, cumulative_hazard)
    later = hazard[step_times.searchsorted(entry + times[:, None], "right")]
    return (later - hazard[step_times.searchsorted(entry, "right")]).T
