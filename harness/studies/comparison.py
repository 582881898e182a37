"""The worker tasks of `harness compare`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.features.samples import encode_dataset
from harness.forest.engines.registry import load_engine
from harness.forest.explanations import depth, importance
from harness.forest.hyperparameters import Hyperparameters
from harness.metrics.brier import compute_brier_curve, compute_time_average
from harness.metrics.concordance import RErrorRate, concordance_index
from harness.metrics.outcomes import Outcomes, harrell_concordance_score, mean_brier_score
from harness.metrics.scorers import Mlr3Scorer
from harness.model_selection.evaluation import fit_and_score
from harness.model_selection.problem import Problem
from harness.models.forest import ForestLearner
from harness.runs.tasks import task, to_columns
from harness.survival.learner import Learner
from harness.survival.prediction import CurveKind, SurvivalPrediction
from harness.utils.seeds import derive_seed

BLOCK_SIZE = 10  # R's default


class ComparisonContext(NamedTuple):
    """The data and the learners, by name, that every task of a comparison receives."""

    problem: Problem
    learners: Mapping[str, Learner]


def predict_out_of_fold(
    problem: Problem, learner: Learner, fold_seed: int, seed_index: int
) -> tuple[SurvivalPrediction, dict[str, float], float]:
    """Return the pooled out-of-fold prediction, the mean fold scores, and the median CPU seconds per fold."""
    row_count = len(problem.data)
    times = problem.outcomes.weights.times
    pooled = SurvivalPrediction(times, np.empty((row_count, len(times)), order="F"), np.empty(row_count))
    scores, seconds = [], []
    for fold in problem.split(fold_seed):
        fold_result = fit_and_score(
            learner, problem.data, fold._replace(seed=derive_seed(fold.seed, seed_index)), problem.scorer
        )
        seconds.append(fold_result.fit_seconds + fold_result.predict_seconds)
        prediction = fold_result.prediction.select_causes(problem.data.causes.target_codes)
        pooled.risk[fold.test], pooled.values[fold.test] = prediction.risk, prediction.survival
        scores.append(fold_result.scores)
    # The median, since the first fit may have to load a library.
    return pooled, dict(pd.DataFrame(scores).mean()), float(np.median(seconds))


@task("compare.model", version=1)
def evaluate_model(context: ComparisonContext, name: str, fold_seed: int, seed_index: int) -> dict[str, Any]:
    """Cross-validate the learner `name` with one forest seed, and return one row of the `models` table."""
    pooled, scores, seconds = predict_out_of_fold(
        context.problem, context.learners[name], fold_seed, seed_index
    )
    return to_columns(
        [
            {"model": name, "draw": seed_index, "seconds": seconds, "survival": pooled.survival.T.ravel()}
            | scores
        ]
    )


@task("compare.metrics", version=1)
def compare_metrics(
    context: ComparisonContext, hyperparameters: Hyperparameters, fold_seed: int, with_r: bool
) -> dict[str, Any]:
    """Score one set of out-of-fold predictions with each library, and return the `metrics` table."""
    problem = context.problem
    prediction = predict_out_of_fold(problem, ForestLearner(hyperparameters), fold_seed, 0)[0]
    outcomes = problem.outcomes
    rows = [
        ("cindex", "harness", harrell_concordance_score(outcomes, prediction)),
        ("brier", "harness", mean_brier_score(outcomes, prediction)),
    ]
    if outcomes.competing is None:
        rows += _compute_single_cause_scores(outcomes, prediction)
    if with_r:
        from harness.forest.engines.r_session import call_r_numeric

        ranked_time = np.minimum(outcomes.ranking_time, outcomes.time.max() + 1)
        times = outcomes.weights.times
        rows.append(
            (
                "cindex",
                "R survival",
                call_r_numeric(
                    "compute_harrell_c", ranked_time, outcomes.event, prediction.risk, script="metrics.R"
                )[0],
            )
        )
        status = np.where(outcomes.event, 1, 2) * (outcomes.status > 0)
        pec_scores = call_r_numeric(
            "compute_pec_brier", outcomes.time, status, prediction.survival.T, times, script="metrics.R"
        )
        rows += [
            ("brier", "R pec, trapezoid", compute_time_average(times, pec_scores[:-1])),
            ("brier", "R pec", pec_scores[-1]),
        ]
    return dict(zip(("metric", "library", "value"), zip(*rows, strict=True), strict=True))


def _compute_single_cause_scores(
    outcomes: Outcomes, prediction: SurvivalPrediction
) -> list[tuple[str, str, float]]:
    from sksurv.metrics import concordance_index_censored, integrated_brier_score
    from sksurv.util import Surv

    observed_time, event = outcomes.time, outcomes.event
    times, risk, survival = prediction.times, prediction.risk, prediction.survival.T
    row_indices = np.arange(len(risk))
    y = Surv.from_arrays(event, observed_time)
    mlr3_weights = Mlr3Scorer(observed_time, event).compute_weights(row_indices, row_indices, times)
    return [
        ("cindex", "harness, mlr3", concordance_index(observed_time, event, risk, False)),
        ("cindex", "scikit-survival", concordance_index_censored(event, observed_time, risk)[0]),
        (
            "brier",
            "harness, mlr3",
            compute_time_average(times, compute_brier_curve(observed_time, survival.T, mlr3_weights)),
        ),
        (
            "brier",
            "scikit-survival",
            integrated_brier_score(y, y, survival.T, times) if len(times) > 1 else np.nan,
        ),
    ]


@task("compare.outputs", version=1)
def compare_outputs(
    context: ComparisonContext, hyperparameters: Hyperparameters, seed: int
) -> dict[str, Any]:
    """Return the largest relative difference between the engines in each output of a forest on all rows."""
    from harness.forest.engines.r_session import call_r_numeric

    row_indices = np.arange(len(context.problem.data))
    data = encode_dataset(context.problem.data, row_indices)
    fast_forest = load_engine("fast").grow_tree_arrays(data, row_indices, hyperparameters, seed)
    r_forest: Any = load_engine("rfsrc").grow_forest(data, row_indices, hyperparameters, seed)
    fast_oob, r_oob = (
        forest.predict_out_of_bag(data, fast_forest.times, CurveKind.SURVIVAL)
        for forest in (fast_forest, r_forest)
    )
    errors = [
        RErrorRate(data.time, data.status, cause_code).compute_error_rates(risk[None])
        for cause_code, risk in enumerate(np.atleast_2d(fast_oob.cause_risks.T), 1)
    ]
    scored_r_forest = r_forest.refit(**{"perf.type": "default", "use.uno": False}).fitted
    output_pairs = {
        "out-of-bag curves": (fast_oob.cause_values, r_oob.cause_values),
        "out-of-bag mortality": (fast_oob.cause_risks, r_oob.cause_risks),
        "out-of-bag error": (
            np.ravel(errors),
            call_r_numeric("get_final_error", scored_r_forest, script="metrics.R"),
        ),
    }
    for method in importance.IMPORTANCE_METHODS:
        fast_importance = importance.compute_importance(
            fast_forest, data, seed, method, BLOCK_SIZE, rng_version=hyperparameters.rng_version
        )
        output_pairs[f"importance, {method}"] = (
            fast_importance,
            r_forest.compute_importance(method, BLOCK_SIZE),
        )
    if (
        data.feature_count > 1 and len(fast_forest.nodes.feature) > hyperparameters.ntree
    ):  # otherwise R has no minimal depth
        output_pairs["minimal depth"] = (
            depth.compute_minimal_depth(fast_forest),
            call_r_numeric("compute_minimal_depth", scored_r_forest, script="metrics.R"),
        )
    differences = {
        name: np.where(
            np.isnan(actual) & np.isnan(expected), 0, abs(actual - expected) / np.maximum(1, abs(expected))
        )
        for name, (actual, expected) in output_pairs.items()
    }
    return {
        "output": list(differences),
        "difference": [difference.max() for difference in differences.values()],
    }
