"""Compatibility with randomForestSRC: imported forests, `r_options`, and the R bugs that harness avoids."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_survival_data, run_harness_json, to_structured_outcome
from r_reference import assert_matches_r, make_outcomes
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from harness import SurvivalForest, load_model
from harness.exceptions import InputError

DATA = make_survival_data(80, 2)
X, Y = pd.DataFrame(DATA.features, columns=["a", "b"]), to_structured_outcome(DATA)
TWO_CAUSES = make_outcomes(DATA.event * np.resize([3, 8], 80), DATA.time)
pytestmark = pytest.mark.filterwarnings("ignore:.*never saw")


@pytest.mark.slow
def test_imported_forest_predicts_without_r(evaluate_r, load_r_dataset, tmp_path):
    load_r_dataset("follic")
    expected = evaluate_r(
        "d$gene <- factor(rep_len(c('AA', 'Aa', 'aa'), nrow(d)), c('aa', 'unused', 'AA', 'Aa')); d$old <- d$age > 60;"
        f"fit <- randomForestSRC::rfsrc(Surv(time, status) ~ ., d, ntree = 20); saveRDS(fit, '{tmp_path}/fit.rds');"
        f"write.csv(d, '{tmp_path}/units.csv', row.names = FALSE); fit$cif[, 60, ]"
    )
    forest = SurvivalForest.from_r("fit.rds")
    forest.save("fit.npz")
    script = (
        "import sys, harness, pandas; sys.modules['rpy2'] = None\n"
        "forest = harness.SurvivalForest.load('fit.npz')\n"
        "print(*forest.predict_cumulative_incidence_function(pandas.read_csv('units.csv'))[:, 59].T.ravel())"
    )
    stdout = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"R_HOME": "none"}, text=True
    )
    assert_matches_r(np.array(stdout.split(), float), expected)
    horizon = f"{forest.unique_times_[59] + 1e-6:.10g}"
    rows = pd.DataFrame(run_harness_json("predict", "fit.npz", "units.csv", "--horizon", horizon)["rows"])
    assert_matches_r(rows[[f"fail_within_{horizon}_1", f"fail_within_{horizon}_2"]].to_numpy(), expected)


def test_na_impute_option_matches_r(evaluate_r, tmp_path):
    evaluate_r(
        "data(pbc, package = 'randomForestSRC'); fit <- randomForestSRC::rfsrc(Surv(days, status) ~ ., pbc, ntree = 9,"
        f"ntime = 0, seed = -3, na.action = 'na.impute'); saveRDS(fit, '{tmp_path}/fit.rds');"
        f"write.csv(pbc, '{tmp_path}/pbc.csv', row.names = FALSE); 0"
    )
    pbc = pd.read_csv("pbc.csv")
    y, complete_rows = make_outcomes(pbc.pop("status"), pbc.pop("days")), pbc.dropna()
    options = {"ntree": 9, "seed": 3, "r_options": {"na.action": "na.impute"}}
    forest = SurvivalForest(**options, engine="rfsrc", oob_score=True).fit(pbc, y)
    assert_matches_r(forest.oob_prediction_, evaluate_r("fit$predicted.oob"))
    assert_matches_r(
        forest.predict(pbc),
        evaluate_r("predict(fit, pbc[-(1:2)], na.action = 'na.impute', seed = -3)$predicted"),
    )
    forest.save("own.npz")
    for restored in (SurvivalForest.from_r("fit.rds"), SurvivalForest.load("own.npz")):
        assert_matches_r(restored.predict(complete_rows), evaluate_r("predict(fit, na.omit(pbc))$predicted"))
        with pytest.raises(InputError, match="only R can explain"):
            restored.importance()
    with pytest.raises(InputError, match=r"lacks R's na\.action"):
        SurvivalForest(**options).fit(complete_rows, y[complete_rows.index])


@pytest.mark.parametrize(
    ("r_expression", "message"),
    [
        ("1:3", "holds no forest"),
        ("rfsrc(mpg ~ ., mtcars, ntree = 2)", "not a survival forest"),
        ("rfsrc(Surv(time, status) ~ ., veteran, ntree = 2, forest = FALSE)", "has no trees"),
        ("rfsrc.anonymous(Surv(time, status) ~ ., veteran, ntree = 2)", "anonymous"),
    ],
)
def test_import_rejects_unusable_file(evaluate_r, tmp_path, r_expression, message):
    evaluate_r(
        f"library(randomForestSRC); data(veteran, package = 'randomForestSRC'); "
        f"saveRDS({r_expression}, '{tmp_path}/x.rds'); 0"
    )
    with pytest.raises(InputError, match=message):
        SurvivalForest.from_r("x.rds")


def test_r_options_are_passed_to_r_and_unknown_names_rejected(rfsrc_engine):
    forest = SurvivalForest(9, mtry=1, engine="rfsrc", r_options={"xvar.wt": [0, 1]}).fit(X, Y)
    assert not forest.shap_values(X)[:, 0].any()
    for options, message in (
        ({"xvar_wt": [0, 1]}, "Did you mean 'xvar.wt'"),
        ({"ntree": 3}, "parameter of its own"),
    ):
        with pytest.raises(InputError, match=message):
            SurvivalForest(engine="rfsrc", r_options=options).fit(X, Y)


@pytest.mark.parametrize(
    ("r_options", "params"),
    [
        ({"use.uno": True}, {}),
        ({"use.uno": True}, {"engine": "fast"}),
        ({"importance": "permute"}, {}),
        ({"proximity": True}, {}),
        ({"seed": -3}, {}),
        ({"data": 1}, {}),
        ({"nimpute": 3}, {}),
        ({"prob": 0.5}, {}),
        ({"xvar.wt": [1, 2, 3]}, {}),
        ({"split.wt": [-1, 2]}, {}),
        ({"samp": np.ones((80, 2))}, {}),
        ({"samp": np.ones((80, 3)), "bootstrap": "by.user"}, {}),
        ({"bootstrap": "none"}, {"sampsize": 20}),
        ({"case.wt": np.arange(80), "bootstrap": "none"}, {}),
    ],
)
def test_r_option_without_effect_is_refused_by_name(rfsrc_engine, r_options, params):
    with pytest.raises(InputError, match=rf"r_options\['{next(iter(r_options))}'\].* cannot take effect"):
        SurvivalForest(2, r_options=r_options, **{"engine": "rfsrc"} | params).fit(X, Y)


@pytest.mark.filterwarnings("ignore:.*blank")
def test_r_options_that_describe_the_behavior_are_accepted(rfsrc_engine):
    forest = SurvivalForest(2, engine="rfsrc", r_options={"use.uno": False, "na.action": "na.omit"})
    np.testing.assert_allclose(forest.fit(X, Y).predict(X), SurvivalForest(2).fit(X, Y).predict(X))
    with pytest.raises(InputError, match="drop them from X"):
        forest.fit(X.mask(X > 2), Y)


@pytest.fixture
def save_follic_forest(evaluate_r, load_r_dataset, tmp_path):
    """Return a function that grows a forest in R and saves `expression` of it, and the training data."""
    data = load_r_dataset("follic")
    y = make_outcomes(data.pop("status"), data.pop("time"))

    def save_forest(arguments, expression="fit"):
        evaluate_r(
            f"fit <- randomForestSRC::rfsrc(Surv(time, status) ~ ., d, ntree = 4, seed = -7, {arguments});"
            f"saveRDS({{{expression}}}, '{tmp_path}/fit.rds'); 0"
        )
        return "fit.rds"

    return save_forest, data, y


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("cause = 2", {"cause": 2, "seed": 7, "r_options": None}),
        ("cause = c(1, 3)", {"cause": [0.25, 0.75]}),
        ("xvar.wt = c(3, 1, 1, 0, 1)", {"cause": None, "r_options": {"xvar.wt": [3, 1, 1, 0, 1]}}),
    ],
)
def test_imported_parameters_regrow_the_forest(save_follic_forest, arguments, expected):
    save_forest, features, y = save_follic_forest
    imported = SurvivalForest.from_r(save_forest(arguments))
    assert {name: imported.get_params()[name] for name in expected} == expected
    regrown = clone(imported).set_params(engine="rfsrc").fit(features, y)
    np.testing.assert_allclose(regrown.predict(features), imported.predict(features))


def test_import_warns_of_parameters_that_the_file_lacks(save_follic_forest):
    with pytest.warns(UserWarning, match="does not record mtry, nsplit or cause"):
        SurvivalForest.from_r(save_follic_forest[0]("cause = 2", "fit$forest"))


def test_forest_from_another_generator_has_no_seed(save_follic_forest):
    save_forest, features, y = save_follic_forest
    imported = SurvivalForest.from_r(save_forest("cause = 1", "fit$forest$rng.version <- '3.10.0'; fit"))
    imported.save("fit.npz")
    assert load_model("fit.npz").causes.names
    for forest in (imported, SurvivalForest.load("fit.npz")):
        assert (forest.seed, forest.seed_) == (None, None)
        with pytest.raises(InputError, match="seed is None"):
            forest.importance()
        with pytest.raises(InputError, match="seed must be"):
            clone(forest).fit(features, y)
        assert np.isfinite(forest.set_params(seed=1).importance(block_size=4)).all()


@pytest.mark.parametrize("samptype", [None, "swor"])
def test_sampling_is_invariant_to_weight_scale(rfsrc_engine, samptype):
    def compute_high_weight_fraction(scale):
        forest = SurvivalForest(2000, nodedepth=0, samptype=samptype).fit(X, Y, np.resize([1, 3], 80) * scale)
        return (np.argsort(DATA.ranked.position)[forest.forest_.members] % 2).mean()

    assert compute_high_weight_fraction(0.5) == pytest.approx(compute_high_weight_fraction(1), abs=0.005)
    weights = np.resize([0.5, 1.5, 0], 80)
    fast_forest, r_forest = (
        SurvivalForest(9, nodesize=3, samptype=samptype, engine=engine).fit(X, Y, weights)
        for engine in ("fast", "rfsrc")
    )
    np.testing.assert_allclose(fast_forest.predict(X), r_forest.predict(X))


def test_equal_weights_match_unweighted_fit():
    expected = SurvivalForest(9).fit(X, Y).predict(X)
    np.testing.assert_array_equal(
        SurvivalForest(9, samptype="swor").fit(X, Y, np.full(80, 0.1)).predict(X), expected
    )


@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        (Y, {"splitrule": "logrankCR"}, "not for one cause"),
        (TWO_CAUSES, {"splitrule": "bs.gradient"}, "not for 2 competing"),
        (TWO_CAUSES, {"cause": 3}, "index from 1 to 2"),
        (TWO_CAUSES, {"cause": [1, 1, 1]}, "2 weight"),
        (Y, {"sampsize": 0.001}, "empty sample"),
        (Y, {"ntime": -1}, "ntime"),
        (make_outcomes(np.arange(80), DATA.event), {}, "79 causes"),
    ],
)
def test_parameters_that_r_would_ignore_are_rejected(y, params, message):
    with pytest.raises(InputError, match=message):
        SurvivalForest(**params).fit(X, y)


def test_cumulative_incidence_and_survival_sum_to_one():
    forest = SurvivalForest(20, nodesize=3, cause=2).fit(X, TWO_CAUSES)
    incidence = forest.predict_cumulative_incidence_function(X)
    np.testing.assert_allclose(incidence.sum(axis=2) + forest.predict_survival_function(X, True), 1)
    step_functions = forest.predict_cumulative_incidence_function(X, return_array=False)
    assert (step_functions[5, 1](0), step_functions[5, 1](1e9)) == (0, incidence[5, -1, 1])
    assert forest.causes_.tolist() == [3, 8]
    assert 0.6 < forest.score(X, TWO_CAUSES) < 1


def test_text_is_a_factor_in_pandas_and_polars():
    site = np.resize(["west", "North", "east", "south"], 80)
    frame = X.assign(site=site)

    def predict_risks(features):
        return SurvivalForest(9, nodesize=2, nsplit=2).fit(features, Y).predict(features).tolist()

    text_risks, ordered_risks = (
        predict_risks(frame),
        predict_risks(X.assign(site=pd.Categorical(site, site[:4]))),
    )
    polars = pl.from_pandas(frame)
    assert (
        text_risks
        == predict_risks(frame.astype({"site": "category"}))
        == predict_risks(polars)
        == predict_risks(polars.cast({"site": pl.Categorical}))
    )
    assert text_risks != ordered_risks == predict_risks(polars.cast({"site": pl.Enum(site[:4].tolist())}))


@pytest.mark.parametrize(
    ("array", "value"), [("level_set", 10**6), ("cause", 3), ("training.status", 5), ("grid", 1e9)]
)
def test_corrupt_archive_is_rejected(array, value):
    SurvivalForest(3, nodesize=2).fit(X.assign(site=list("abcd") * 20), TWO_CAUSES).save("forest.npz")
    arrays = dict(np.load("forest.npz"))
    arrays[array][np.flatnonzero(arrays[array] > 0)[0]] = value
    np.savez("forest.npz", **arrays)
    for load in (SurvivalForest.load, load_model):
        with pytest.raises(InputError, match="damaged"):
            load("forest.npz")


class UncensoredForest(SurvivalForest):
    """scikit-learn's checks pass numeric targets, so each is converted to an observed failure at that time."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self._to_survival_target(y), sample_weight)

    def score(self, X, y):
        return super().score(X, self._to_survival_target(y))

    @staticmethod
    def _to_survival_target(y):
        if y is None:
            return None
        time = abs(np.asarray(y).ravel().astype(float))
        return make_outcomes(np.ones(len(time), bool), time)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_estimator_checks_pass():
    results = check_estimator(UncensoredForest(5, nodesize=2), on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    # sample_weight sets sampling probabilities, and is not a frequency weight.
    assert set(failed) == {"check_sample_weight_equivalence_on_dense_data"}, failed
