"""Choosing the stack from held-out forecasts, and scoring that choice on rows that did not influence it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from harness.exceptions import InputError
from harness.metrics.registry import METRICS
from harness.model_selection.evaluation import average_over_splits
from harness.models.forecasting.age_baseline import AGE_BASELINE_NAME
from harness.models.forecasting.cross_validation import ABLATED_NAME, CrossValidation
from harness.models.forecasting.forest_member import LIFE_TREES, RATIO_TREES
from harness.models.forecasting.hazard_training import BoostedHazardLearner
from harness.models.forecasting.log_odds import compute_logistic
from harness.models.forecasting.stacking import Stack, fit_stack
from harness.models.forecasting.threshold_member import ThresholdLearner
from harness.models.forecasting.validation import NO_SKILL, BrierSkillScore, compute_skill_score

# Relative weights before any evidence. That of the networks grows with the failures:
# they need many, and their final ensemble is better than the single networks that are cross-validated.
PRIOR_WEIGHTS = {
    LIFE_TREES.name: 1.2,
    RATIO_TREES.name: 1.2,
    ThresholdLearner.name: 2.0,
    BoostedHazardLearner.name: 0.3,
}
FAILURES_PER_NETWORK_WEIGHT = 20
MIN_MEMBER_WEIGHT = 0.03  # a member with less is not worth its time in `predict`


class Selection(NamedTuple):
    """The candidates that are members, by name, and their weights."""

    names: list[str]
    stack: Stack

    @property
    def weights(self) -> dict[str, float]:
        """Each member's share of the forecast, and that of age alone."""
        weights = self.stack.member_weights.tolist()
        return dict(zip(self.names, weights, strict=True)) | {AGE_BASELINE_NAME: max(1 - sum(weights), 0.0)}


AGE_ALONE = Selection([], Stack.from_coefficients([]))


class StackSelector:
    """Selects the networks' configuration by `metric`, and weighs the members by the Brier score.

    Parameters
    ----------
    folds : CrossValidation
        With every fold fitted.
    network_names : collection of str
        The candidates that are alternatives, of which the stack takes one. Without any, nothing is weighed.
    metric : str
        A key of `METRICS` that `folds` scores.

    Attributes
    ----------
    fold_scores : dict
        Each candidate's uncalibrated scores in each fold, with those of age alone.

    Raises
    ------
    InputError
        If there are networks to choose from, and `metric` is undefined in every fold.
    """

    def __init__(self, folds: CrossValidation, network_names: Collection[str], metric: str) -> None:
        self._folds, self._metric = folds, metric
        names = [name for name in folds.log_odds if name != ABLATED_NAME]
        self._network_names = [name for name in names if name in network_names]
        self._other_names = [name for name in names if name not in network_names]
        self.fold_scores = {AGE_BASELINE_NAME: folds.score_folds(folds.age_survival)} | {
            name: folds.score_folds(compute_logistic(-folds.log_odds[name])) for name in names
        }
        if self._network_names and np.isnan(average_scores(self.fold_scores[AGE_BASELINE_NAME])[metric]):
            raise InputError(
                f"--metric {metric} is undefined in every fold of this log. Use --metric brier, or --model forest."
            )

    def select(self, excluded_fold: int | None = None, excluded_names: Collection[str] = ()) -> Selection:
        """Choose from the validation rows of all folds but `excluded_fold`, and all candidates but those named."""

        def compute_signed_score(name: str) -> float:
            scores = [scores for index, scores in enumerate(self.fold_scores[name]) if index != excluded_fold]
            return METRICS[self._metric].direction * average_scores(scores)[self._metric]

        if not self._network_names:
            return Selection(self._other_names, Stack.from_coefficients([1.0] * len(self._other_names)))
        names = [max(self._network_names, key=compute_signed_score), *self._other_names]
        return self._weigh([name for name in names if name not in excluded_names], excluded_fold)

    def predict_held_out(self, selections: Sequence[Selection]) -> np.ndarray:
        """Return the survival of every validation row at the folds' times, from its fold's selection."""
        folds = self._folds
        survival = np.empty_like(folds.age_survival)
        for mask, (names, stack) in zip(folds.fold_masks, selections, strict=True):
            log_odds = [folds.log_odds[name][mask] for name in names]
            survival[mask] = stack.combine(log_odds, folds.age_survival[mask], folds.times)
        return survival

    def compute_skill_score(self, survival: np.ndarray) -> BrierSkillScore:
        """Return the gain of held-out `survival` over age alone. Its interval excludes 0 only if the sensors help.

        A smooth curve can beat Kaplan-Meier's without any sensor. So the gain must also hold against networks
        whose sensors are ablated, and otherwise the interval's lower end is that of this comparison.
        """
        folds = self._folds
        losses = folds.compute_unit_losses(survival)
        skill_score = compute_skill_score(folds.compute_unit_losses(folds.age_survival), losses)
        if skill_score == NO_SKILL or skill_score.low <= 0 or ABLATED_NAME not in folds.log_odds:
            return skill_score
        ablated = self.predict_held_out([self._weigh([ABLATED_NAME], None)] * len(folds.splits))
        low = compute_skill_score(folds.compute_unit_losses(ablated), losses).low
        return skill_score if low > 0 else skill_score._replace(low=low)

    def _weigh(self, names: list[str], excluded_fold: int | None) -> Selection:
        """Fit the stack of `names`, and again without any member whose weight is negligible."""
        if not names:
            return AGE_ALONE
        folds = self._folds
        mask = np.ones(len(folds.rows), bool) if excluded_fold is None else ~folds.fold_masks[excluded_fold]
        data = folds.build_stacking_data(names, mask)
        network_weight = data.reliability * (1 + data.failure_count / FAILURES_PER_NETWORK_WEIGHT)
        prior = np.array([PRIOR_WEIGHTS.get(name, network_weight) for name in names])
        # Averaging members cancels part of their errors, so each needs about half of its own calibration.
        slopes = np.sqrt([folds.compute_calibration_slope(name, mask) for name in names])
        stack = fit_stack(data, folds.choose_knots(), prior / prior.sum(), slopes)
        kept = [
            name
            for name, weight in zip(names, stack.member_weights, strict=True)
            if weight >= MIN_MEMBER_WEIGHT
        ]
        return Selection(names, stack) if kept == names else self._weigh(kept, excluded_fold)


def average_scores(fold_scores: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the folds in which it is defined."""
    means = average_over_splits(np.array([list(scores.values()) for scores in fold_scores]))
    return dict(zip(fold_scores[0], means.tolist(), strict=True))
