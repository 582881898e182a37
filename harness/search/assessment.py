"""One outer fold of `tune`: search without its samples, then score the result, the default and baselines on them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from harness.features.samples import fit_encoding
from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.evaluation import FoldResult, fit_and_score
from harness.model_selection.problem import Problem
from harness.models.cox import CoxLearner
from harness.models.registry import COX, KAPLAN_MEIER
from harness.models.ridge_cox import RidgeCoxLearner
from harness.runs.tasks import task, to_columns
from harness.search.blending import BlendMembers, select_blend
from harness.search.nested import evaluate_outer_fold
from harness.search.selection import SearchConfig, TuningContext, run_search, select_configuration
from harness.survival.dataset import ModelInputs
from harness.survival.learner import Learner
from harness.survival.split import Split
from harness.utils.seeds import derive_seed, draw_indices

# Names in the column `model` of the outer folds' scores.
TUNED_ROW, RIDGE_COX_ROW, BLEND_ROW = "tuned", "ridge Cox", "blend"
# Each Newton step of Cox's model costs the square of the number of features.
MAX_COX_FEATURES = 200
BASELINES = [
    KAPLAN_MEIER,
    replace(COX, name="Cox", build=partial(CoxLearner, max_feature_count=MAX_COX_FEATURES), scaled=True),
]
# Permutation importance predicts about this many rows over all columns, and at least the minimum for each.
PERMUTED_ROW_COUNT, MIN_PERMUTED_ROWS = 50_000, 100
PERMUTATION_BATCH_SIZE = 10**7  # feature values


@task("tune.outer_fold", version=1)
def assess_outer_fold(
    context: TuningContext, config: SearchConfig, seed: int, fold_index: int, explain: bool
) -> dict[str, Any]:
    """Return a row of scores for each model. With `explain`, the tuned model's also has its curves and importances."""
    return _assess_models(context, config, seed, fold_index, explain, TUNED_ROW)


@task("tune.blend_outer_fold", version=1)
def assess_blend_outer_fold(
    context: TuningContext, config: SearchConfig, seed: int, fold_index: int, explain: bool
) -> dict[str, Any]:
    """Return the rows of `assess_outer_fold`, and those of ridge Cox and of the blend, which is the one explained."""
    return _assess_models(context, config, seed, fold_index, explain, BLEND_ROW)


def _assess_models(
    context: TuningContext, config: SearchConfig, seed: int, fold_index: int, explain: bool, final_row: str
) -> dict[str, Any]:
    problem, evaluator = context.problem, context.build_evaluator(config.engine)
    inner_seed, split = derive_seed(seed, fold_index), problem.split(seed)[fold_index]
    selections = []

    def search(inner: Problem) -> dict[str, Learner]:
        inner_context = context._replace(problem=inner.select_metric(config.metric))
        tuned = select_configuration(config, run_search(config, inner_context, inner_seed), inner_context)
        selections.append((tuned, inner_context.problem))
        default = config.space.schema.resize(context.default, config.tree_count)
        learners = {
            configuration: evaluator.build_learner(configuration, inner_seed)
            for configuration in (tuned, default)
        }
        baselines = {model.name: model.build_learner({}, inner_seed) for model in BASELINES}
        return {TUNED_ROW: learners[tuned], "default": learners[default]} | baselines

    results = evaluate_outer_fold(problem, split, search)
    if final_row == BLEND_ROW:
        results |= _assess_blend(problem, split, results[TUNED_ROW], *selections[0], inner_seed)
    columns = to_columns(
        [
            {"model": name, "fold_seed": seed, "fold": fold_index} | result.scores
            for name, result in results.items()
        ]
    )
    if explain and final_row in results:
        details = {
            "test": split.test,
            "survival": results[final_row]
            .prediction.select_causes(problem.data.causes.target_codes)
            .survival.T.ravel(),
            "importance": _compute_permutation_importance(
                problem, split, results[final_row], needs_curves=not config.tree_count
            ),
        }
        columns |= {
            name: [values if row == final_row else None for row in results]
            for name, values in details.items()
        }
    return columns


def _assess_blend(
    problem: Problem,
    split: Split,
    forest: FoldResult,
    hyperparameters: Hyperparameters,
    inner: Problem,
    seed: int,
) -> dict[str, FoldResult]:
    """Fit ridge Cox and select the blend on the split's training samples, which `inner` holds, and score both."""
    cox = fit_and_score(RidgeCoxLearner(), forest.data, split, problem.scorer)
    blend = select_blend(
        BlendMembers(forest.model, hyperparameters, cox.model, forest.data, split.train), inner, seed
    )
    prediction = blend.combine_predictions(forest.prediction, cox.prediction, forest.data.entry is not None)
    scores = problem.scorer.prepare(split).score(prediction)
    return {RIDGE_COX_ROW: cox, BLEND_ROW: forest._replace(model=blend, prediction=prediction, scores=scores)}


def _compute_permutation_importance(
    problem: Problem, split: Split, result: FoldResult, needs_curves: bool
) -> np.ndarray:
    """Return, for each column of the problem's data, the decrease in C-index when it is permuted among test samples."""
    data, column_count = result.data, problem.data.feature_count
    sampled = draw_indices(
        len(split.test), max(MIN_PERMUTED_ROWS, PERMUTED_ROW_COUNT // column_count), split.seed
    )
    indices = split.test[sampled]
    outcomes = problem.scorer.get_outcomes(split.train, indices)
    features = data.features[indices]
    permuted = np.roll(features, 1, axis=0)  # the sample is in random order, so a rotation is a permutation
    is_one_hot = data.feature_count != column_count
    feature_columns = (
        fit_encoding(problem.data.select_samples(split.train), False).source_column_indices
        if is_one_hot
        else np.arange(column_count)
    )
    # A forest's risk needs no curve, which saves most of the work, unless there are entry ages.
    times, scores = outcomes.weights.times if data.entry is not None or needs_curves else np.empty(0), []
    batch_count = 1 + column_count * features.size // PERMUTATION_BATCH_SIZE
    for columns in np.array_split(np.arange(-1, column_count), batch_count):  # column -1 permutes nothing
        stacked = np.where((feature_columns == columns[:, None])[:, None], permuted, features).reshape(
            -1, data.feature_count
        )
        entry = None if data.entry is None else np.tile(data.entry[indices], len(columns))
        risks = (
            result.model.predict(ModelInputs(stacked, entry), times)
            .select_causes(data.causes.target_codes)
            .risk
        )
        scores += [outcomes.compute_concordance(risk) for risk in risks.reshape(len(columns), -1)]
    return np.nan_to_num(scores[0] - np.array(scores[1:]))  # a sample may have no comparable pair
