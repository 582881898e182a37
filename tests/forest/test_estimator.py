import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_edge_case_data, make_survival_data, to_structured_outcome
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.datasets import load_veterans_lung_cancer
from sksurv.metrics import as_integrated_brier_score_scorer, concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from harness import SurvivalForest
from harness.exceptions import InputError
from harness.forest.hyperparameters import SINGLE_CAUSE_RULES

DATA = make_survival_data(150)
X, Y = DATA.features, to_structured_outcome(DATA)


def test_engines_agree_and_survive_pickling(rfsrc_engine):
    fast_forest, r_forest = (
        pickle.loads(pickle.dumps(SurvivalForest(30, seed=4, engine=engine).fit(X, Y)))
        for engine in ("fast", "rfsrc")
    )
    np.testing.assert_array_equal(fast_forest.unique_times_, np.unique(DATA.time[DATA.event]))
    np.testing.assert_allclose(fast_forest.predict(X[:1]), r_forest.predict(X[:1]))
    np.testing.assert_allclose(
        fast_forest.predict_survival_function(X, True), r_forest.predict_survival_function(X, True)
    )
    assert (
        fast_forest.score(X, Y)
        == concordance_index_censored(DATA.event, DATA.time, r_forest.predict(X))[0]
        > 0.7
    )


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.integers(1, 10**6), st.sampled_from(SINGLE_CAUSE_RULES))
def test_hazard_is_monotone_and_invariant_to_monotone_feature_transforms(seed, rule):
    data = make_edge_case_data(np.random.default_rng(seed), 40)
    forest = SurvivalForest(5, nodesize=2, splitrule=rule, seed=seed).fit(
        data.features, to_structured_outcome(data)
    )
    hazard = forest.predict_cumulative_hazard_function(data.features, return_array=True)
    assert hazard.shape == (40, len(forest.unique_times_))
    assert (np.diff(hazard, prepend=0) >= 0).all()
    np.testing.assert_allclose(forest.predict(data.features), hazard.sum(axis=1))
    transformed = np.exp(data.features)
    risk = forest.predict(data.features)
    np.testing.assert_array_equal(
        forest.fit(transformed, to_structured_outcome(data)).predict(transformed), risk
    )


def test_step_functions_cover_all_times():
    forest = SurvivalForest(10).fit(X, Y)
    curve = forest.predict_survival_function(X[:2])[1]
    np.testing.assert_array_equal(curve(forest.unique_times_), forest.predict_survival_function(X, True)[1])
    assert (curve(0), curve(1e9)) == (1, curve.y[-1])


def test_works_with_grid_search_pipeline_and_scorers():
    model = make_pipeline(StandardScaler(), SurvivalForest(20))
    search = GridSearchCV(model, {"survivalforest__nodedepth": [0, 4]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"survivalforest__nodedepth": 4}
    scorer = as_integrated_brier_score_scorer(SurvivalForest(20), times=[40, 60, 80])
    assert -0.2 < scorer.fit(X, Y).score(X, Y) < 0


def test_feature_names_are_stored_and_not_parsed_by_r(rfsrc_engine):
    frame = pd.DataFrame(X, columns=["=1+1", "a b; c()", "time", "event", "[red]"])
    forest = SurvivalForest(5, engine="rfsrc").fit(frame, Y)
    assert list(forest.feature_names_in_) == list(frame)
    np.testing.assert_allclose(forest.predict(frame), SurvivalForest(5).fit(X, Y).predict(X))


def test_unsplittable_nodesize_warns():
    with pytest.warns(UserWarning, match="largest useful nodesize is 10"):
        SurvivalForest(3).fit(X[:33], Y[:33])


@pytest.mark.parametrize(
    "params",
    [{"ntree": 0}, {"mtry": 1.5}, {"nsplit": -1}, {"seed": 0}, {"splitrule": "gini"}, {"engine": "R"}],
)
def test_invalid_parameter_is_named_in_error(params):
    with pytest.raises(InputError, match=next(iter(params))):
        SurvivalForest(**params).fit(X, Y)


def test_out_of_bag_risks_match_r(rfsrc_engine):
    fast_forest, r_forest = (
        SurvivalForest(4, engine=engine, oob_score=True, n_jobs=2).fit(X, Y) for engine in ("fast", "rfsrc")
    )
    assert 0 < np.isnan(fast_forest.oob_prediction_).sum() < len(X)
    np.testing.assert_allclose(fast_forest.oob_prediction_, r_forest.oob_prediction_)
    assert 0.5 < fast_forest.oob_score_ == r_forest.oob_score_ < fast_forest.score(X, Y)


def test_engines_agree_on_missing_values_text_and_reordered_columns(rfsrc_engine):
    frame = pd.DataFrame({"a": X[:, 0], "site": np.resize(["n", "s", "e"], len(X))})
    frame.loc[:2, "a"] = np.nan
    with pytest.warns(UserWarning, match="3 blank"):
        fast_forest, r_forest = (
            SurvivalForest(5, engine=engine).fit(frame, Y) for engine in ("fast", "rfsrc")
        )
    np.testing.assert_allclose(
        fast_forest.predict(frame[3:].iloc[:, ::-1].assign(more=1)), r_forest.predict(frame[3:])
    )


def test_small_leaves_do_not_bias_survival_upward():
    features, y = load_veterans_lung_cancer()
    forest = SurvivalForest(nodesize=1).fit(features, y)
    times, kaplan_meier = kaplan_meier_estimator(y["Status"], y["Survival_in_days"])
    late_time = times[kaplan_meier < 0.1][0]
    mean = np.mean([curve(late_time) for curve in forest.predict_survival_function(features)])
    from_hazard = np.mean(
        [np.exp(-curve(late_time)) for curve in forest.predict_cumulative_hazard_function(features)]
    )
    assert mean == pytest.approx(kaplan_meier[times == late_time][0], abs=0.05)
    assert from_hazard > 0.4


INTEGER_TIME, INTEGER_EVENT = np.ceil(DATA.time).astype(int), DATA.event.astype(int)


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.DataFrame, lambda y: pd.DataFrame(y).to_records(False)]
)
@pytest.mark.parametrize(
    "columns",
    [
        {"time": INTEGER_TIME, "event": INTEGER_EVENT},
        {"daysToFailure": INTEGER_TIME, "broke": INTEGER_EVENT},
        {"km": INTEGER_TIME, "STATUS": INTEGER_EVENT},
        {"a": INTEGER_TIME, "b": DATA.event},
        {"a": INTEGER_EVENT, "b": INTEGER_TIME},
    ],
    ids="-".join,
)
def test_target_fields_are_identified_by_name_or_dtype(container, columns):
    expected = SurvivalForest(3).fit(X, Surv.from_arrays(DATA.event, INTEGER_TIME))
    actual = SurvivalForest(3).fit(X, container(columns))
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
    assert actual.score(X, container(columns)) > 0.6


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.rec.fromarrays([INTEGER_TIME, INTEGER_EVENT]), "suggest the reverse"),
        (np.rec.fromarrays([INTEGER_TIME // 50, INTEGER_EVENT]), "suggest the reverse"),
        (np.rec.fromarrays([INTEGER_TIME, INTEGER_EVENT * np.resize([1, 2], 150)]), "suggest the reverse"),
        (np.rec.fromarrays([DATA.time, INTEGER_EVENT]), 'name it "time"'),
        (pd.DataFrame(np.column_stack([INTEGER_TIME, INTEGER_EVENT])), "suggest the reverse"),
        (np.column_stack([INTEGER_TIME, INTEGER_EVENT]), "two named fields"),
    ],
)
def test_unnamed_targets_in_reverse_order_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        SurvivalForest(3).fit(X, y)


def test_notebook_display_evaluates_no_computed_attribute(monkeypatch):
    forest = SurvivalForest(3, oob_score=True).fit(X, Y)
    for method in ("importance", "_get_trees", "_predict_oob_curves"):
        monkeypatch.setattr(
            SurvivalForest, method, lambda *_: pytest.fail("a computed attribute was evaluated")
        )
    assert "oob_score_" in forest._repr_html_()
    assert "oob_score_" in make_pipeline(forest)._repr_mimebundle_()["text/html"]
