"""Compares factors, competing risks, sampling arguments and explanations with direct calls to R."""

import itertools
import os

import numpy as np
import pytest
from r_reference import ReferenceCase, assert_matches_r, fit_in_r, make_outcomes, make_random_case

from harness import SurvivalForest

pytestmark = pytest.mark.filterwarnings("ignore:No tree can split", "ignore:.*never saw")
FLAG_COMBINATIONS = list(itertools.product([False, True], repeat=3))[1:]
# The environment variable CASES=160 gives 1,120 cases in total.
CASE_COUNT = int(os.environ.get("CASES", 24))
QUICK_CASE_COUNT = 4


def assert_predictions_match_r(r, forest, case):
    assert_matches_r(forest.unique_times_, r("fit$time.interest"))
    assert_matches_r(forest.predict(case.X_test), r("new$predicted"), "mortality")
    assert_matches_r(forest.predict_cumulative_hazard_function(case.X_test, True), r("new$chf"), "chf")
    assert_matches_r(forest.apply(case.X_test), r("new$membership"), "leaves")
    assert_matches_r(forest.oob_prediction_, r("fit$predicted.oob"), "out of bag")
    assert_matches_r(forest.oob_cumulative_hazard_function_, r("fit$chf.oob"), "out-of-bag chf")
    if len(forest.causes_) > 1:
        assert_matches_r(forest.predict_cumulative_incidence_function(case.X_test), r("new$cif"), "cif")
        assert_matches_r(forest.oob_cumulative_incidence_function_, r("fit$cif.oob"), "out-of-bag cif")
    else:
        assert_matches_r(forest.predict_survival_function(case.X_test, True), r("new$survival"), "survival")
        assert_matches_r(forest.oob_survival_function_, r("fit$survival.oob"), "out-of-bag survival")


def assert_explanations_match_r(r, forest, case, method, block_size):
    if np.isnan(forest.oob_prediction_).all():
        return
    assert_matches_r(forest.oob_error_, r("tail(as.matrix(fit$err.rate), 1)"), "error")
    assert_matches_r(forest.importance(method, block_size), r("fit$importance"), method)
    if case.X.shape[1] > 1 and not np.isnan(forest.minimal_depth()).all():
        r("subtrees <- randomForestSRC::max.subtree(fit); 0")
        assert_matches_r(forest.minimal_depth(), r("subtrees$order[, 1]"), "minimal depth")
        if r("packageVersion('randomForestSRC') >= '3.5.0'")[0]:  # earlier versions miscount the nodes
            assert_matches_r(forest.minimal_depth_threshold(), r("subtrees$threshold"), "threshold")
    feature_name = case.X.select_dtypes("number").columns[-1]
    values = np.unique(case.X[feature_name])[::4][:3]
    has_oob_prediction = ~np.isnan(np.atleast_2d(forest.oob_prediction_.T)[0])
    partial_type = "years.lost" if len(forest.causes_) > 1 else "mort"
    r_output = r(
        f"randomForestSRC::partial(fit, partial.type = '{partial_type}', partial.xvar = '{feature_name}',"
        "partial.values = values, partial.time = fit$time.interest)$survOutput",
        values=values,
    )
    expected = r_output.reshape(-1, len(has_oob_prediction))[:, has_oob_prediction].mean(axis=1)
    assert_matches_r(forest.partial_dependence(feature_name, values)["risk"], expected, "partial dependence")


def check_case(r, case_index, case_flags, tmp_path):
    case = make_random_case(case_index, *case_flags)
    method = ("permute", "anti", "random")[case_index % 3]
    block_size = (10, 1, 4, 10)[case_index % 4]
    fit_in_r(r, case, f", importance = '{method}', block.size = {block_size}")
    r(f"saveRDS(fit, '{tmp_path}/fit.rds'); 0")
    forests = [case.fit_forest(oob_score=True)]
    if case_index % 4 == 0:
        forests.append(case.fit_forest(oob_score=True, engine="rfsrc"))
    if case_index % 4 == 1:
        SurvivalForest.from_r(tmp_path / "fit.rds").save(tmp_path / "fit.npz")
        forests.append(SurvivalForest.load(tmp_path / "fit.npz"))
    for forest in forests:
        assert_predictions_match_r(r, forest, case)
        assert_explanations_match_r(r, forest, case, method, block_size)


@pytest.mark.parametrize(
    "case_flags",
    FLAG_COMBINATIONS,
    ids=lambda case_flags: "+".join(itertools.compress(["factors", "causes", "arguments"], case_flags)),
)
@pytest.mark.parametrize(
    "case_index",
    [k if k < QUICK_CASE_COUNT else pytest.param(k, marks=pytest.mark.slow) for k in range(CASE_COUNT)],
)
def test_random_cases_match_r(evaluate_r, case_index, case_flags, tmp_path):
    check_case(evaluate_r, case_index, case_flags, tmp_path)


@pytest.mark.parametrize("dataset_name", ["veteran", "pbc", "follic", "wihs"])
def test_r_datasets_match_r_with_default_arguments(evaluate_r, load_r_dataset, dataset_name, tmp_path):
    X = load_r_dataset(dataset_name)
    time_column = "days" if dataset_name == "pbc" else "time"
    y = make_outcomes(X.pop("status").astype(int), X.pop(time_column))
    evaluate_r(
        f"set.seed(42); fit <- randomForestSRC::rfsrc(Surv({time_column}, status) ~ ., d, ntree = 40,"
        "importance = TRUE, use.uno = FALSE, experimental = c(FALSE, FALSE, TRUE));"
        f"new <- predict(fit, d, membership = TRUE); saveRDS(fit$forest, '{tmp_path}/f.rds'); 0"
    )
    seed = int(evaluate_r("set.seed(42); round(runif(1, 1, 1e6))")[0])
    case = ReferenceCase(X, y, X, {"ntree": 40, "ntime": 150, "seed": seed}, None)
    for forest in (case.fit_forest(oob_score=True), SurvivalForest.from_r(tmp_path / "f.rds")):
        assert_predictions_match_r(evaluate_r, forest, case)
        assert_explanations_match_r(evaluate_r, forest, case, "anti", 10)
