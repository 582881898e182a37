"""The error rates, CRPS, proximity, top features and subsampling intervals that randomForestSRC reports."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import skip_or_fail
from helpers import REPOSITORY_ROOT
from numpy.testing import assert_allclose
from r_reference import assert_matches_r, fit_in_r, make_random_case
from test_rng_version import CASES, DATA, EXPECTED, FEATURES, fit_case, select_first_cause

from harness import SurvivalForest, check, crps_score, rfsrc_error_score
from harness.datasets.download import find_data_file
from harness.exceptions import InputError
from harness.forest import base
from harness.forest.explanations import proximity
from harness.forest.explanations.subsampling import compute_intervals
from harness.model_selection.evaluation import fit_and_score
from harness.models.forest import ForestLearner
from harness.studies.study import Study

pytestmark = pytest.mark.filterwarnings("ignore:No tree can split", "ignore:.*never saw")
Y = DATA[["status", "time"]].assign(status=DATA.status > 0)
# Before 3.10.0, subsample() does not pass use.uno on to its forests.
SUBSAMPLE_WITHOUT_UNO = """
    grow <- function(...) do.call(randomForestSRC::rfsrc, modifyList(list(...), list(use.uno = FALSE)))
    subsample <- randomForestSRC::subsample
    environment(subsample) <- list2env(list(rfsrc = grow), parent = asNamespace("randomForestSRC"))
"""
R_INTERVAL_NAMES = {"normal": "ci.Z", "jackknife": "ci.jk.Z", "nonparametric": "ci"}


@pytest.mark.parametrize("case", CASES)
def test_all_recorded_results_of_3_10_0_are_reproduced(case):
    harrell, uno = (fit_case(case, rng_version="3.10.0", use_uno=use_uno) for use_uno in (False, True))
    actual = {"predicted": uno.predict(FEATURES[:10])}
    for name, forest in {"harrell": harrell, "uno": uno}.items():
        actual |= {f"error_{name}": np.array([forest.oob_error_]), f"importance_{name}": forest.importance()}
    if len(uno.causes_) == 1:
        actual["crps"] = np.array([uno.oob_crps_])
    assert set(actual) == {quantity for index, quantity in EXPECTED.groups if index == case}
    for quantity, values in actual.items():
        expected = EXPECTED.get_group((case, quantity))
        assert_allclose(select_first_cause(values), expected, rtol=0, atol=1e-9, err_msg=quantity)


@pytest.fixture(scope="module")
def peak_vo2_file():
    if not (path := find_data_file("randomForestSRC", ["peakVO2.csv"], None)):
        skip_or_fail("peakVO2.csv is missing. scripts/fetch_test_data.py exports it from randomForestSRC.")
    return path


def test_ggrandomforests_vignette_is_reproduced_to_its_printed_digits(peak_vo2_file):
    X = pd.read_csv(peak_vo2_file)
    y = pd.DataFrame({"event": X.pop("died"), "time": X.pop("ttodead")})
    # 914806 is the seed that rfsrc draws after set.seed(42).
    params = {"ntree": 100, "ntime": 150, "seed": 914806, "rng_version": "3.10.0", "use_uno": True}
    forest = SurvivalForest(**params, oob_score=True).fit(X, y)
    statistics = forest.oob_error_, forest.oob_crps_, forest.oob_standardized_crps_
    assert [f"{value:.8f}" for value in statistics] == ["0.31158231", "1.52409451", "0.15454623"]
    assert f"{forest.apply(X).max(axis=0).mean():.2f}" == "108.49"


@pytest.mark.slow
def test_ggrandomforests_claims_pass(peak_vo2_file, tmp_path):
    directory = shutil.copytree(REPOSITORY_ROOT / "examples/ggrandomforests", tmp_path / "example")
    (directory / "data").mkdir(exist_ok=True)
    shutil.copy(peak_vo2_file, directory / "data")
    assert check(directory / "claims.toml", engine="fast", jobs=1).passed


def score_study(table, metrics, scoring="", default=""):
    """Return the first split of a study of `table`, and its default forest's scores."""
    table.to_csv("data.csv", index=False)
    Path("study.toml").write_text(
        f'search = "none"\n[scoring]\nmetrics = {metrics}\n{scoring}\n[default]\n{default}\n[data.table]\n'
        'file = "data.csv"\ntime = "time"\nevent = "status"\ncolumn_order = "file"\n'
    )
    study = Study.from_file("study.toml")
    problem = study.build_problems(None)["table"]
    split = problem.split_for_search(7)[0]
    learner = ForestLearner(study.get_default_configuration("table", *problem.shape), "fast")
    return split, fit_and_score(learner, problem.data, split, problem.scorer).scores


@pytest.mark.parametrize("ntime", [0, 12])
def test_out_of_bag_study_metrics_equal_the_estimator_attributes(ntime):
    # With 3 trees, some rows have no out-of-bag prediction.
    table, arguments = FEATURES.join(Y), ("out_of_bag = true", f"ntree = 3\nntime = {ntime}")
    _, scores = score_study(table, ["rerror", "brier", "rharrell", "crps", "stdcrps"], *arguments)
    uno, harrell = (
        SurvivalForest(3, ntime=ntime, seed=7, oob_score=True, use_uno=use_uno).fit(FEATURES, Y)
        for use_uno in (True, False)
    )
    brier = score_study(table, ["brier"], *arguments)[1]["brier"]
    expected = [uno.oob_error_, brier, harrell.oob_error_, uno.oob_crps_, uno.oob_standardized_crps_]
    assert_allclose([*scores.values()], expected, atol=1e-12)


def test_fold_study_metrics_use_the_training_outcomes():
    split, scores = score_study(FEATURES.join(Y), ["rerror", "crps"], default="ntree = 9")
    X_test, y_test, y_train = FEATURES.iloc[split.test], Y.iloc[split.test], Y.iloc[split.train]
    forest = SurvivalForest(9, seed=split.seed).fit(FEATURES.iloc[split.train], y_train)
    survival = forest.predict_survival_function(X_test, return_array=True)
    expected = [
        rfsrc_error_score(y_test, forest.predict(X_test), y_train=y_train, use_uno=True),
        crps_score(y_test, survival, forest.unique_times_, y_train=y_train),
    ]
    assert_allclose([*scores.values()], expected, atol=1e-12)


def test_use_uno_is_saved_and_is_independent_of_the_engine(rfsrc_engine):
    expected = fit_case(4, use_uno=True)
    expected.save("forest.npz")
    for forest in (SurvivalForest.load("forest.npz"), fit_case(4, use_uno=True, engine="rfsrc")):
        assert_allclose(forest.oob_error_, expected.oob_error_, atol=1e-12)
        assert_allclose(forest.importance(), expected.importance(), atol=1e-12)
        assert_allclose(forest.compute_error_curve(100)["error"], expected.oob_error_, atol=1e-12)


def test_crps_is_independent_of_the_chunk_size(monkeypatch):
    monkeypatch.setattr(base, "CURVE_VALUES_PER_CHUNK", 7 * len(DATA))
    assert_allclose(fit_case(1, rng_version="3.10.0").oob_crps_, EXPECTED.get_group((1, "crps")), atol=1e-9)


def test_crps_requires_oob_score_and_one_cause():
    for forest, message in ((SurvivalForest(2).fit(FEATURES, Y), "oob_score"), (fit_case(4), "competing")):
        with pytest.raises(AttributeError, match=message):
            forest.oob_crps_  # noqa: B018


@pytest.mark.parametrize("case_index", range(6))
def test_error_curve_proximity_and_top_features_match_r(evaluate_r, monkeypatch, case_index):
    monkeypatch.setattr(proximity, "ROWS_PER_BLOCK", 7)
    case = make_random_case(case_index, True, case_index % 2 == 1, case_index >= 3)
    rows, block_size = proximity.ROW_SUBSETS[case_index % 3], min(1 + case_index, case.settings["ntree"])
    fit_in_r(evaluate_r, case, f", proximity = '{rows}', block.size = {block_size}")
    forest = case.fit_forest()
    curve = forest.compute_error_curve(block_size).dropna()
    expected_errors = evaluate_r("fit$err.rate")
    assert_matches_r(curve["error"], expected_errors[~np.isnan(expected_errors)], "error")
    assert_matches_r(curve["ntree"], np.flatnonzero(~np.isnan(expected_errors)) % forest.ntree + 1, "ntree")
    assert_matches_r(forest.compute_proximity(rows=rows), evaluate_r("fit$proximity"), rows)
    assert_matches_r(
        forest.compute_proximity(case.X[:9]), evaluate_r("predict(fit, d[1:9, ], proximity = TRUE)$proximity")
    )
    evaluate_r(
        "subtrees <- randomForestSRC::max.subtree(fit); top <- match(subtrees$topvars, fit$xvar.names); 0"
    )
    top_indices = case.X.columns.get_indexer(forest.select_top_features())
    assert_matches_r(np.sort(top_indices), evaluate_r("top - 1"), "top features")
    assert_matches_r(forest.minimal_depth()[top_indices], evaluate_r("sort(subtrees$order[top, 1])"), "order")


@pytest.mark.parametrize(
    ("dataset_name", "method", "params", "r_arguments"),
    [
        ("veteran", "anti", {"sampsize": 90}, "sampsize = 90"),
        ("follic", "permute", {"n_jobs": 2}, "nsplit = 10"),
    ],
)
def test_importance_intervals_match_r(evaluate_r, load_r_dataset, dataset_name, method, params, r_arguments):
    X = load_r_dataset(dataset_name)
    y = pd.DataFrame({"status": X.pop("status"), "time": X.pop("time")})
    evaluate_r(
        f"{SUBSAMPLE_WITHOUT_UNO}; fit <- randomForestSRC::rfsrc(Surv(time, status) ~ ., d, ntree = 10, seed = -3,"
        f"nodesize = 5, importance = '{method}', block.size = 5, use.uno = FALSE, {r_arguments}); set.seed(7);"
        "intervals <- randomForestSRC::extract.subsample(subsample(fit, B = 5, verbose = FALSE), 0.1, raw = TRUE); 0"
    )
    forest = SurvivalForest(10, nodesize=5, seed=3, ntime=150, **params).fit(X, y)
    table = forest.compute_importance_intervals(method, 5, subsample_count=5, alpha=0.1, seed=7)
    table = table.query("cause == 1") if dataset_name == "follic" else table
    for name, r_name in R_INTERVAL_NAMES.items():
        rows = table[table["interval"] == name]
        assert rows["feature"].tolist() == list(X)
        assert_matches_r(rows["importance"], evaluate_r("intervals$vmp"))
        assert_matches_r(rows[["lower", "upper"]].T, evaluate_r(f"intervals${r_name}[c(1, 5), ]"), name)
    p_values = table.query("interval == 'normal' and importance != 0")["p_value"]
    assert_matches_r(p_values, evaluate_r("intervals$var.sel.Z$pvalue[intervals$vmp != 0]"))


def test_unused_feature_has_p_value_1():
    assert compute_intervals(np.zeros(1), np.zeros((5, 1)), 0.4, 0.05)["p_value"].tolist() == [1, 1, 1]


def test_subsampling_refuses_a_forest_that_it_cannot_regrow():
    forest = SurvivalForest(5).fit(FEATURES, Y, 1 + np.arange(len(Y)) % 3)
    forest.save("forest.npz")
    for weighted_forest in (forest, SurvivalForest.load("forest.npz")):
        with pytest.raises(InputError, match="sample_weight"):
            weighted_forest.compute_importance_intervals()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("compute_error_curve", {"block_size": 0}, "block_size"),
        ("compute_proximity", {"rows": "test"}, "rows must be one of"),
        ("compute_proximity", {"X": FEATURES, "rows": "oob"}, "with X"),
        ("compute_proximity", {"X": FEATURES.sample(20_001, replace=True, random_state=0)}, "20,000 rows"),
        ("compute_importance_intervals", {"alpha": 95}, "alpha"),
        ("compute_importance_intervals", {"subsample_count": 1}, "subsample_count"),
        ("compute_importance_intervals", {"subsample_fraction": 0.001}, "selects none"),
    ],
)
def test_invalid_argument_is_rejected(method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(SurvivalForest(2).fit(FEATURES, Y), method)(**arguments)


@pytest.mark.parametrize("params", [{"use_uno": "no"}, {"use_uno": True, "r_options": {"use.uno": False}}])
def test_invalid_use_uno_is_rejected(params):
    with pytest.raises(InputError, match="use_uno"):
        SurvivalForest(2, **params).fit(FEATURES, Y)
