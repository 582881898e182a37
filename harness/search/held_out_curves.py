"""The out-of-fold curves that `tune` stores for a table of lives."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.features.samples import select_sampled_observations
from harness.fleet.fleet import Fleet
from harness.model_selection.evaluation import fit_and_score
from harness.model_selection.held_out import HeldOutForecasts
from harness.models.registry import KAPLAN_MEIER
from harness.search.tuning import SearchOutcome, TuningOutcome
from harness.survival.prediction import SurvivalPrediction
from harness.survival.split import Split


class HeldOutCurves(NamedTuple):
    """The curves of the kind of model that is saved, from the outer folds that stored them."""

    folds: pd.DataFrame  # those folds' rows of the outer scores
    indices: np.ndarray  # (n_samples,): the test samples, fold after fold
    survival: np.ndarray  # (n_samples, n_times): at the scorer's times, for the causes of interest


def collect_held_out_curves(search: SearchOutcome) -> HeldOutCurves | None:
    """Return the stored curves, or None if the budget ended before any fold had them."""
    if (
        "survival" not in search.outer_scores
        or (folds := search.outer_scores.dropna(subset="survival")).empty
    ):
        return None
    time_count = len(search.problem.outcomes.weights.times)
    survival = np.hstack([np.reshape(curves, (time_count, -1)) for curves in folds["survival"]]).T
    return HeldOutCurves(folds, np.concatenate(folds["test"].tolist()), survival)


def build_held_out_forecasts(outcome: TuningOutcome, fleet: Fleet) -> HeldOutForecasts | None:
    """Return the out-of-fold forecasts of `fleet`'s lives, beside those of Kaplan-Meier on the same folds.

    Parameters
    ----------
    outcome : TuningOutcome
    fleet : Fleet
        The one that was tuned on.

    Returns
    -------
    HeldOutForecasts or None
        None if no fold was held out, or with interval censoring, under which an episode's end is no failure age.
    """
    if (
        outcome.search is None
        or fleet.columns.time_lower
        or not (curves := collect_held_out_curves(outcome.search))
    ):
        return None
    problem, indices = outcome.search.problem, curves.indices
    data, times = problem.data, problem.outcomes.weights.times
    featureless = replace(data, features=np.empty((len(data), 0)))
    splits = [
        Split(np.setdiff1d(np.arange(len(data)), test), np.asarray(test), 1) for test in curves.folds["test"]
    ]
    baseline = [
        fit_and_score(KAPLAN_MEIER.build_learner({}, 1), featureless, split, problem.scorer)
        .prediction.select_causes(data.causes.target_codes)
        .survival
        for split in splits
    ]
    return HeldOutForecasts(
        fleet.observations.episode[select_sampled_observations(fleet)[0][indices]],
        np.full(len(indices), fleet.columns.landmark or 0.0) if data.entry is None else data.entry[indices],
        np.ones(len(indices)) if data.sample_weight is None else data.sample_weight[indices],
        SurvivalPrediction.from_survival(times, curves.survival),
        SurvivalPrediction.from_survival(times, np.vstack(baseline)),
    )
