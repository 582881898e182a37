"""One step of one model's Bayesian search in `benchmark`, as a worker computes it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from harness.metrics.brier import compute_time_average
from harness.metrics.mappings import (
    DEFAULT_TAU_FRACTION,
    DEFAULT_THRESHOLD,
    SigmoidMapping,
    build_curve_prediction,
    compute_rul_from_curves,
    tune_threshold,
)
from harness.metrics.registry import compute_rul_metrics
from harness.metrics.remaining_life import (
    build_time_grid,
    compute_bootstrap_intervals,
    compute_brier_scores,
    group_rows_by_entity,
    score_hard_mapping,
    score_prediction,
    score_residual_mapping,
)
from harness.metrics.residual_mapping import ResidualMapping
from harness.model_selection.evaluation import FoldResult, fit_and_score
from harness.model_selection.holdout import Holdout
from harness.models.candidate import Candidate
from harness.models.history_inputs import HistoryLearner
from harness.runs.tasks import task, to_columns
from harness.survival.prediction import SurvivalPrediction
from harness.survival.split import Split
from harness.utils.pickling import Pickled
from harness.utils.sampling import sample_evenly

PAPER_TAU = 10.0
EXAMPLE_CURVE_COUNT = 12


class BenchmarkContext(NamedTuple):
    """What every step of a benchmark receives."""

    holdout: Holdout
    models: Mapping[str, Pickled[Candidate]]
    seed: int
    paper: bool  # whether to follow the conventions of the UniFPE authors' stored results
    with_history: bool = False

    def build_time_grid(self, kind: str) -> tuple[np.ndarray, slice]:
        """Return the times at which a model of that `kind` predicts, and the part of them that is scored.

        All models share one grid, except under the paper's conventions.
        """
        data, train_indices, _, test_indices = self.holdout
        train, test = data.time[train_indices], data.time[test_indices]
        if not self.paper:
            return build_time_grid(train[data.event[train_indices]]), slice(None)
        times = np.unique(test if kind == "rul" else train)
        return times, slice(times.searchsorted(test.min()), times.searchsorted(test.max(), "right") - 2)


@dataclass(frozen=True)
class _ValidationScorer:
    """Gives a step's loss, MAPE or IBS, and the thresholds at which its curves give the best remaining lives."""

    truth: np.ndarray
    times: np.ndarray
    scored_times: slice
    paper: bool

    def prepare(self, split: Split) -> _ValidationScorer:
        return replace(self, truth=self.truth[split.test])

    def score(self, prediction: SurvivalPrediction) -> dict[str, float]:
        values = _extract_values(prediction, self.paper)
        if prediction.rul is not None:
            return {"loss": compute_rul_metrics(self.truth, values)["mape"]}
        scored = prediction._replace(times=self.times[self.scored_times], values=values[:, self.scored_times])
        return {
            "loss": compute_time_average(scored.times, compute_brier_scores(self.truth, scored)[0]),
            "threshold": tune_threshold(values, self.times, self.truth),
            "by_mape_threshold": tune_threshold(values, self.times, self.truth, "mape"),
        }


@task("benchmark.step", version=2)
def score_step(
    context: BenchmarkContext,
    name: str,
    settings: dict[str, Any],
    seconds: float,
    best_loss: float,
    _identity: str,
) -> dict[str, Any]:
    """Fit and validate one configuration. Only a step with a loss below `best_loss` is scored on the test set.

    `_identity` is the model's fingerprint, which is here to be part of the task's key.
    """
    model = context.models[name].value
    result, row = fit_and_validate(context, model, settings, seconds, context.holdout.train)
    if row["loss"] < best_loss:
        row |= score_test_set(context, model.kind, result)
    return to_columns([row])


def fit_and_validate(
    context: BenchmarkContext,
    model: Candidate,
    settings: Mapping[str, Any],
    seconds: float,
    train_indices: np.ndarray,
) -> tuple[FoldResult, dict[str, Any]]:
    """Fit one configuration, and score it on the validation samples.

    Parameters
    ----------
    context : BenchmarkContext
    model : Candidate
    settings : mapping
        The hyperparameters that override `model.start`.
    seconds : float
        A network's training timeout.
    train_indices : ndarray of int
        The samples of `context.holdout` to fit on.

    Returns
    -------
    result : FoldResult
    row : dict
        "fit_seconds", "epochs_done", "loss" and, for a survival model, its tuned thresholds.
    """
    holdout = context.holdout
    scorer = _ValidationScorer(holdout.data.time, *context.build_time_grid(model.kind), context.paper)
    # A search tries settings that do not converge, which their loss shows better than a warning.
    with warnings.catch_warnings(action="ignore"):
        learner = model.build_learner(
            settings, context.seed, seconds=seconds, robust_scaling=not context.paper
        )
        if context.with_history and model.family != "baseline" and not learner.tags.history:
            learner = HistoryLearner(learner)
        result = fit_and_score(
            learner, holdout.data, Split(train_indices, holdout.validation, context.seed), scorer
        )
    row = {"fit_seconds": result.fit_seconds, "epochs_done": getattr(result.model, "epochs_done", np.nan)}
    return result, row | result.scores


def _extract_values(prediction: SurvivalPrediction, paper: bool) -> np.ndarray:
    """Return the remaining lives or else the curves, clipped at 0 unless the paper's conventions apply."""
    values = (
        np.ascontiguousarray(prediction.survival, np.float32) if prediction.rul is None else prediction.rul
    )
    if not np.isfinite(values).all():
        raise ValueError("some predictions are not finite")
    return values if paper else np.maximum(values, 0)


def score_test_set(context: BenchmarkContext, kind: str, result: FoldResult) -> dict[str, Any]:
    """Score a `result` of `fit_and_validate`, for a model of that `kind`, on the test samples.

    Returns
    -------
    dict
        The metrics with their intervals, the scores under the other mappings between remaining lives and curves,
        and the arrays that the report plots.
    """
    data, _, validation, test = context.holdout
    truth, entities = data.time[test], group_rows_by_entity(np.asarray(data.episode)[test])
    times, scored_times = context.build_time_grid(kind)
    with warnings.catch_warnings(action="ignore"):
        prediction = result.model.predict(result.data.get_inputs(test), times)
    values = _extract_values(prediction, context.paper)
    alternatives: dict[str, Any] = {}
    if prediction.rul is not None:
        prediction = SurvivalPrediction.from_rul(times[scored_times], values)
        sigmoid = SigmoidMapping(PAPER_TAU if context.paper else DEFAULT_TAU_FRACTION * np.ptp(times))
        scores = score_prediction(truth, prediction, entities, mapping=sigmoid)
        alternatives |= score_hard_mapping(truth, prediction, scores)
        # The paper's final fit can include the validation rows, whose residuals are then too small.
        if not context.paper:
            mapping = ResidualMapping.fit(
                data.time[validation], _extract_values(result.prediction, paper=False)
            )
            alternatives |= score_residual_mapping(truth, prediction, mapping, sigmoid)
    else:
        prediction = build_curve_prediction(values, times, result.scores["threshold"], scored_times)
        scores = score_prediction(truth, prediction, entities)
        examples = sample_evenly(sorted(entities, key=len)[len(entities) // 2], EXAMPLE_CURVE_COUNT)
        alternatives |= {
            "example_truth": truth[examples],
            "example_curves": prediction.values[examples].ravel(),
        }
        for prefix, threshold in (
            ("fixed", DEFAULT_THRESHOLD),
            ("by_mape", result.scores["by_mape_threshold"]),
        ):
            errors = compute_rul_metrics(truth, compute_rul_from_curves(values, times, threshold))
            alternatives |= {f"{prefix}_{metric}": errors[metric] for metric in ("mape", "mdape")}
    series = {f"at_{name}": column for name, column in scores.by_time.items()}
    series |= {f"bin_{name}": column for name, column in scores.by_bin.items()}
    series |= {"times": prediction.times, "brier_curve": scores.brier}
    return (
        scores.metrics
        | compute_bootstrap_intervals(truth, prediction, entities, scores, context.seed)
        | alternatives
        | series
    )
