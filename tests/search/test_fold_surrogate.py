"""The pilot forest's predictions of cross-validation scores, and the selection of configurations from them."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_survival_data

from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.models.registry import FOREST
from harness.search.expected_improvement import CandidateSelector
from harness.search.fold_surrogate import fit_surrogate, predict_scores, supports_surrogate
from harness.search.grid_search import ModelEvaluator
from harness.survival.dataset import SurvivalDataset

DIRECTIONS = {"cindex": 1, "brier": -1}


@pytest.mark.parametrize("scorer", ["horizon", "mlr3"])
def test_predictions_correlate_with_fitted_scores(scorer):
    data = make_survival_data(60)
    if scorer == "mlr3":
        data = SurvivalDataset(data.features, data.time.clip(max=120), data.time < 120)
    problem = Problem.from_data(data, EvaluationConfig(stratified=False, scorer=scorer))
    configuration, fold_seeds = Hyperparameters(ntree=200, nodesize=5), range(1, 31)
    evaluator = ModelEvaluator(FOREST, problem)
    fitted = np.array([evaluator.score_splits(configuration, seed).mean(axis=0) for seed in fold_seeds])
    surrogate = fit_surrogate(problem, configuration._replace(ntree=5000), seed=1)
    predicted = predict_scores(problem, surrogate, fold_seeds)
    assert supports_surrogate(problem)
    assert (pd.DataFrame(predicted).corrwith(pd.DataFrame(fitted), method="spearman") > 0.6).all()
    np.testing.assert_allclose(np.median(predicted, axis=0), np.median(fitted, axis=0), atol=0.02)


@pytest.mark.parametrize("config", [EvaluationConfig(out_of_bag=True), EvaluationConfig(scorer="mlr3")])
def test_other_scoring_is_unsupported(config):
    assert not supports_surrogate(Problem.from_data(make_survival_data(60), config))


def run_selector(candidates, predictions, scores, round_count):
    selector, batches = CandidateSelector(candidates, predictions, DIRECTIONS), []
    for _ in range(round_count):
        batches.append(selector.select_batch(20))
        selector.record_scores(batches[-1], scores.iloc[batches[-1]])
    return np.concatenate(batches)


@pytest.mark.parametrize("seed", range(3))
def test_selector_finds_best_scores_despite_biased_predictions(seed):
    rng = np.random.default_rng(seed)
    candidates = pd.DataFrame({"ntree": rng.choice([100, 900], 5000), "mtry": rng.integers(1, 4, 5000)})
    scores = pd.DataFrame(rng.normal(size=(5000, 2)), columns=list(DIRECTIONS))
    bias = np.outer(candidates["mtry"] == 1, list(DIRECTIONS.values()))
    selected = run_selector(candidates, scores + bias + rng.normal(0, 0.3, scores.shape), scores, 5)
    assert len(set(selected)) == len(selected) < 300
    oriented = scores * pd.Series(DIRECTIONS)
    assert (oriented.iloc[selected].max() >= oriented.apply(lambda column: column.nlargest(2).min())).all()


def test_selector_exhausts_candidates_with_constant_scores():
    scores = pd.DataFrame(0.5, index=range(50), columns=list(DIRECTIONS))
    selected = run_selector(pd.DataFrame({"ntree": [100] * 50}), scores, scores, 4)
    assert sorted(selected) == list(range(50))
