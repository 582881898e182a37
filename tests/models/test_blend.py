"""Ridge Cox, and its blend with the forest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_SPACE
from numpy.testing import assert_allclose, assert_array_equal

from harness import load_model, predict, tune
from harness.forest.hyperparameters import Hyperparameters
from harness.metrics.registry import METRICS
from harness.model_selection.problem import Problem
from harness.models.blend import FittedBlend
from harness.models.cox import CoxLearner
from harness.models.forest import ForestLearner
from harness.models.ridge_cox import RidgeCoxLearner
from harness.search.blending import BlendMembers, select_blend
from harness.search.tuning_problem import build_tuning_problem
from harness.survival.dataset import Causes, ModelInputs, SurvivalDataset
from harness.survival.prediction import SurvivalPrediction

TIMES = np.array([0.2, 0.5, 1.0])


def make_lives(compute_log_hazard, row_count=400, feature_count=5, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, feature_count))
    life, limit = (
        rng.exponential(size=row_count) / np.exp(compute_log_hazard(features)),
        rng.uniform(0.5, 4, row_count),
    )
    return SurvivalDataset(features, np.minimum(life, limit), life < limit)


def fit_members(data, train_indices=None, params=Hyperparameters(ntree=60, nodesize=5)):  # noqa: B008
    indices = np.arange(len(data)) if train_indices is None else train_indices
    forest, cox = (learner.fit(data, indices, 1) for learner in (ForestLearner(params), RidgeCoxLearner()))
    return BlendMembers(forest, params, cox, data, indices)


def select_weight(members):
    problem = Problem.from_data(members.data.select_samples(members.train_indices)).select_metric("brier")
    return select_blend(members, problem, 1).cox_weight


def test_ridge_cox_equals_newtons_method_on_its_design_matrix():
    data = make_lives(lambda x: x[:, 0])
    model = RidgeCoxLearner().fit(data, np.arange(400), 1)
    design = replace(data, features=model.design.transform(data.features))
    expected = CoxLearner(ridge=model.ridges[0], baseline="efron").fit(design, np.arange(400), 1)
    actual = model.predict(data.get_inputs(), TIMES).survival
    assert_allclose(actual, expected.predict(design.get_inputs(), TIMES).survival, atol=1e-3)


def estimate_penalty(data):
    return RidgeCoxLearner().fit(data, np.arange(len(data)), 1).ridges[0]


def test_penalty_is_near_the_precision_of_the_true_coefficients():
    coefficients = np.random.default_rng(1).normal(0, 80**-0.5, 40)
    assert 80 / 2 < estimate_penalty(make_lives(lambda x: x @ coefficients, 600, 40)) < 80 * 2
    assert estimate_penalty(make_lives(lambda x: 0 * x[:, 0], 600, 40)) > 80 * 10


def test_penalty_of_a_wide_table_scales_with_copies_of_its_columns():
    data = make_lives(lambda x: x[:, 0], 80, 10)
    wide = replace(data, features=np.tile(data.features, 20))
    assert_allclose(estimate_penalty(wide), 20 * estimate_penalty(data), rtol=1e-4)


def test_subsample_of_a_large_table_gives_the_same_curves(monkeypatch):
    data = make_lives(lambda x: x[:, 0] - 4, 20_000, 2)
    inputs = ModelInputs(data.features[:100].clip(-2, 2))  # within both fits' clipping quantiles
    expected = RidgeCoxLearner().fit(data, np.arange(20_000), 1).predict(inputs, TIMES).survival
    monkeypatch.setattr("harness.models.ridge_cox.MAX_ROW_COUNT", 4000)
    actual = RidgeCoxLearner().fit(data, np.arange(20_000), 1).predict(inputs, TIMES).survival
    assert_allclose(1 - actual, 1 - expected, rtol=0.15)


def test_ridge_cox_attributions_sum_to_the_risk_above_the_mean_sample():
    data = make_lives(lambda x: x[:, 0] + (x[:, 1] > 0))
    data.features[:, 1] = np.digitize(data.features[:, 1], [-1, 0, 1])
    model = RidgeCoxLearner().fit(replace(data, levels=(0, 4, 0, 0, 0)), np.arange(400), 1)
    effects = model.explain(data.features, [1])
    remainder = model.predict(data.get_inputs(), TIMES).risk - effects.sum(axis=1)
    assert_allclose(remainder, remainder[0])
    assert set(abs(effects).mean(axis=0).argsort()[-2:]) == {0, 1}


@pytest.mark.parametrize("is_grouped", [False, True])
def test_weight_follows_the_model_that_generated_the_data(is_grouped):
    linear, curved = make_lives(lambda x: x.sum(axis=1) * 0.7), make_lives(lambda x: 2 * abs(x[:, 0]) - 1.5)
    group = np.arange(400) // 2 if is_grouped else None
    assert select_weight(fit_members(replace(linear, group=group))) >= 0.8
    assert select_weight(fit_members(replace(curved, group=group))) <= 0.2


def test_copies_of_a_unit_do_not_favor_the_forest():
    data = make_lives(lambda x: x.sum(axis=1) * 0.5, 150)
    copies = replace(data, group=np.arange(150)).select_samples(np.arange(150).repeat(4))
    assert select_weight(fit_members(copies)) >= 0.6


def test_selection_ignores_the_outcomes_outside_its_training_samples():
    data = make_lives(lambda x: x[:, 0] + abs(x[:, 1]))
    train_indices = np.random.default_rng(0).permutation(400)[:300]
    is_test = ~np.isin(np.arange(400), train_indices)
    altered = replace(data, time=np.where(is_test, data.time[::-1], data.time), event=data.event ^ is_test)
    assert select_weight(fit_members(data, train_indices)) == select_weight(
        fit_members(altered, train_indices)
    )


@pytest.mark.parametrize("has_entry", [False, True])
@pytest.mark.parametrize("is_pooled", [False, True])
def test_incidences_of_a_blend_sum_to_its_failure_probability(has_entry, is_pooled):
    data = make_lives(lambda x: x[:, 0])
    data = replace(data, entry=data.time * np.linspace(0, 0.3, 400) if has_entry else None)
    by_cause = replace(
        data, cause=data.event * (1 + (data.features[:, 1] > 0)), causes=Causes(("a", "b"), (1, 2))
    )
    forest, _, cox, fitted_data, indices = fit_members(data if is_pooled else by_cause)
    blend = FittedBlend.from_members(forest, cox, fitted_data, indices)
    blend = blend.assign_causes(by_cause) if is_pooled else blend
    inputs = ModelInputs(data.features)
    prediction = blend.predict(inputs, TIMES)
    assert_allclose(prediction.incidence.sum(axis=2), 1 - prediction.survival, atol=1e-9)
    assert_allclose(
        prediction.survival,
        np.mean([model.predict(inputs, TIMES).survival for model in (forest, cox)], axis=0),
        atol=1e-9,
    )
    assert prediction.incidence[data.features[:, 1] > 0.5, -1].mean(axis=0).argmax() == 1
    assert (
        np.corrcoef(
            blend.explain(inputs, by_cause.causes).sum(axis=1), blend.compute_risk(inputs, by_cause.causes)
        )[0, 1]
        > 0.8
    )


def test_horizons_define_the_brier_score():
    data = make_lives(lambda x: x[:, 0])
    data = replace(data, event=np.ones(400, bool))
    problem = build_tuning_problem(data, 1, METRICS["brier"], [1e-9, 0.2, 0.5, 100])
    times = problem.scorer.times
    survival = np.exp(-np.exp(data.features[:, :1]) * times)
    expected = (((data.time[:, None] > times) - survival) ** 2).mean(axis=0)[times.searchsorted([0.2, 0.5])]
    scores = problem.scorer.score(problem.outcomes, SurvivalPrediction.from_survival(times, survival))
    assert list(scores) == ["cindex", "brier", "brier_at_0.2", "brier_at_0.5"]
    assert_allclose(list(scores.values())[1:], [expected.mean(), *expected])


def test_default_model_is_a_saved_blend_with_reasons():
    data = make_lives(lambda x: x[:, 0] + (x[:, 1] > 0), 250, 3)
    frame = pd.DataFrame(
        {"heat": data.features[:, 0], "site": np.where(data.features[:, 1] > 0, "coast", "inland")}
    )
    frame = frame.assign(
        noise=np.where(data.features[:, 2] > 1, np.nan, data.features[:, 2]), t=data.time, e=data.event
    )
    result = tune(frame, "t", "e", space=SMALL_SPACE, horizons=[0.5, 100], jobs=1)
    scores = result.models.set_index("model")["brier"]
    assert (result.model.name, result.horizon, result.calibration["time"][0]) == ("blend", 0.5, 0.5)
    assert result.model_weights["cox"] >= 0.5
    assert_allclose(result.blend_gain["brier"]["estimate"], scores["default"] - scores["blend"])
    assert any("horizon 100 is not used" in note for note in result.notes)
    rows = predict(load_model(result.folder), frame, [0.5]).rows
    assert_array_equal(rows["risk"], predict(result.model, frame, [0.5]).rows["risk"])
    assert rows.nsmallest(10, "rank")["reasons"].str.match("heat high.*site.*coast").mean() > 0.7
