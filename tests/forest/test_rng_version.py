"""Both of randomForestSRC's seed protocols, against the installed R and results recorded from version 3.10.0."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harness import SurvivalForest, check, compare, grid, load_model, predict, tune
from harness.exceptions import InputError, RError, SetupError
from harness.forest.engines.fast.streams import SAMPLING_STREAM, generate_tree_seeds
from harness.forest.engines.r_status import get_r_status
from harness.forest.hyperparameters import RNG_VERSIONS

RECORDED_DIRECTORY = Path(__file__).parents[1] / "recorded/rfsrc-3.10"
CASES = pd.read_csv(RECORDED_DIRECTORY / "cases.csv", index_col="case").to_dict("index")
EXPECTED = pd.read_csv(RECORDED_DIRECTORY / "expected.csv").groupby(["case", "quantity"]).value
DATA = pd.read_csv(RECORDED_DIRECTORY / "data.csv")
FEATURES = DATA.drop(columns=["time", "status"])
COLUMNS = {"time": "time", "event": "status"}
SINGLE_CAUSE_DATA = DATA.assign(status=DATA.status > 0)
UNSUPPORTED_MESSAGE = 'does not grow the trees of rng_version "3.10.0"'
STUDY = """
search = "none"
[default]
ntree = 5
rng_version = "{}"
[data.recorded]
file = "data.csv"
time = "time"
event = "status"
"""


@pytest.fixture
def r_before_3_10(rfsrc_engine):
    if "3.10.0" in get_r_status().rng_versions:
        pytest.skip("The installed randomForestSRC implements both protocols.")


def fit_case(case, **params):
    status = DATA.status if CASES[case]["splitrule"] == "logrankCR" else DATA.status > 0
    forest = SurvivalForest(**CASES[case] | params, oob_score=True)
    return forest.fit(FEATURES, DATA[["status", "time"]].assign(status=status))


def select_first_cause(values):
    return values.reshape(len(values), -1)[:, 0]


@pytest.mark.parametrize("case", CASES)
def test_protocol_3_10_0_reproduces_recorded_mortality_and_importance(case):
    forest = fit_case(case, rng_version="3.10.0")
    actual = {"predicted": forest.predict(FEATURES[:10]), "importance_harrell": forest.importance()}
    for quantity, values in actual.items():
        assert_allclose(select_first_cause(values), EXPECTED.get_group((case, quantity)), rtol=0, atol=1e-9)


def test_saved_forest_keeps_the_protocol_that_grew_it():
    forest = fit_case(1, rng_version="3.10.0")
    forest.set_params(rng_version="3.2.3").save("forest.npz")
    expected = EXPECTED.get_group((1, "importance_harrell"))
    assert_allclose(SurvivalForest.load("forest.npz").importance(), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("rng_version", ["3.6.0", "3.10", 3.1, None])
def test_unknown_protocol_is_rejected(rng_version):
    with pytest.raises(InputError, match=r"Unknown rng_version .*Choose from: 3.2.3, 3.10.0"):
        fit_case(1, rng_version=rng_version)


@pytest.mark.parametrize("rng_version", RNG_VERSIONS)
@pytest.mark.parametrize("seed", [1, 714025, 714026, 1250496672, 2**31 - 1])
def test_import_recovers_a_seed_that_generates_the_stored_tree_seeds(rfsrc_engine, seed, rng_version):
    from harness.forest.engines.r_import import _recover_seed_params

    expected = generate_tree_seeds(seed, 4, rng_version)
    stored = {"seed": -expected[SAMPLING_STREAM], "rng.version": rng_version}
    params = _recover_seed_params(stored)
    assert params["rng_version"] == rng_version
    assert_array_equal(generate_tree_seeds(params["seed"], 4, rng_version), expected)


@pytest.mark.parametrize("rng_version", RNG_VERSIONS)
def test_probe_checksum_is_that_of_the_fast_engine(rfsrc_engine, rng_version):
    from harness.forest.engines.r_probe import PROBE_CHECKSUMS

    r_frame = rfsrc_engine.call_r("build_probe_data", script="probe.R")
    X = pd.DataFrame(dict(zip(r_frame.names, map(list, r_frame), strict=True))).astype({"site": "category"})
    y = pd.concat([X.pop("status"), X.pop("time")], axis=1)
    forest = SurvivalForest(8, 2, 3, nsplit=3, seed=1234567, oob_score=True, rng_version=rng_version).fit(
        X, y
    )
    risks = np.append(forest.predict(X), forest.oob_prediction_)
    assert_allclose(np.nansum(risks * np.arange(1, 121)), PROBE_CHECKSUMS[rng_version], rtol=1e-11)


def test_r_that_grows_other_trees_is_rejected_whatever_its_version(rfsrc_engine, monkeypatch):
    from harness.forest.engines import r_probe

    monkeypatch.setitem(r_probe.PROBE_CHECKSUMS, "3.2.3", r_probe.PROBE_CHECKSUMS["3.2.3"] + 0.01)
    assert 'does not grow the trees of rng_version "3.2.3"' in r_probe.probe_r.__wrapped__().error_message


def test_r_engine_restores_the_session_protocol_even_after_an_error(evaluate_r):
    evaluate_r("previous_options <- options(rf.rng.version = '3.10.0'); 0")
    try:
        assert_allclose(fit_case(1, engine="rfsrc").oob_prediction_, fit_case(1).oob_prediction_)
        with pytest.raises(RError):
            fit_case(1, engine="rfsrc", samptype=None, r_options={"bootstrap": "unknown"})
        assert evaluate_r("getOption('rf.rng.version') == '3.10.0'")[0]
    finally:
        evaluate_r("options(previous_options); 0")


def test_r_engine_rejects_a_protocol_that_r_lacks(r_before_3_10):
    with pytest.raises(SetupError, match=UNSUPPORTED_MESSAGE):
        fit_case(1, engine="rfsrc", rng_version="3.10.0")
    with pytest.raises(SetupError, match=UNSUPPORTED_MESSAGE):
        tune(SINGLE_CAUSE_DATA, **COLUMNS, engine="rfsrc", rng_version="3.10.0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "cox", "rng_version": "3.10.0"}, "applies to the forest"),
        ({"space": {"rng_version": list(RNG_VERSIONS)}}, "cannot list it"),
        ({"rng_version": "3.6.0"}, "Unknown rng_version"),
    ],
)
def test_tune_rejects_invalid_protocol_options(options, message):
    with pytest.raises(InputError, match=message):
        tune(SINGLE_CAUSE_DATA, **COLUMNS, **options)


@pytest.mark.slow
@pytest.mark.parametrize("rng_version", RNG_VERSIONS)
def test_printed_call_grows_the_tuned_forest_or_stops(evaluate_r, rng_version):
    # With mtry equal to the number of features, 3.4.1's default feature sampling differs at every node.
    space = {"ntree": 10, "mtry": 4, "nodesize": 5, "nodedepth": "none", "nsplit": 3, "splitrule": "logrank"}
    result = tune(SINGLE_CAUSE_DATA, **COLUMNS, model="forest", space=space, rng_version=rng_version, jobs=1)
    assert load_model(result.folder).hyperparameters.rng_version == rng_version
    evaluate_r("session_protocol <- getOption('rf.rng.version'); 0")
    call = result.rfsrc_call.replace("encoded.csv", str(result.folder.resolve() / "encoded.csv"))
    if rng_version in get_r_status().rng_versions:
        assert_allclose(predict(result.folder, DATA).rows["risk"], evaluate_r(f"{call}$predicted"))
    else:
        assert evaluate_r(f"grepl('rfsrc.RNGversion', try({call}, silent = TRUE))")[0]
    assert evaluate_r("identical(getOption('rf.rng.version'), session_protocol)")[0]


@pytest.mark.slow
@pytest.mark.parametrize("rng_version", RNG_VERSIONS)
def test_comparison_is_confirmed_only_under_a_protocol_that_r_implements(rfsrc_engine, rng_version):
    options = {"ntree": 10, "mtry": 4, "seeds": 2, "splitrule": "logrankscore", "jobs": 1}
    result = compare(SINGLE_CAUSE_DATA, **COLUMNS, **options, rng_version=rng_version)
    is_supported = rng_version in get_r_status().rng_versions
    assert (result.passed, result.confirmed_by_r) == (True, is_supported)
    assert (UNSUPPORTED_MESSAGE in " ".join(result.notes)) != is_supported


@pytest.mark.slow
def test_studies_and_claims_are_confirmed_only_under_a_protocol_that_r_implements(rfsrc_engine):
    SINGLE_CAUSE_DATA.to_csv("data.csv", index=False)
    scores = set()
    for rng_version in RNG_VERSIONS:
        is_supported = rng_version in get_r_status().rng_versions
        Path("study.toml").write_text(STUDY.format(rng_version))
        result = grid("study.toml", jobs=1)
        assert (result.confirmed_by_r, UNSUPPORTED_MESSAGE in str(result.not_confirmed)) == (
            is_supported,
            not is_supported,
        )
        scores.add(score := f"{result.get_value('recorded', 'brier', 'default'):.9f}")
        Path("claims.toml").write_text(
            f'[[claim]]\nname = "Brier"\nstudy = "study.toml"\nmetric = "brier"\npublished = "{score}"'
        )
        if is_supported:
            checked = check("claims.toml", engine="rfsrc", jobs=1)
        else:
            with pytest.raises(SetupError, match=UNSUPPORTED_MESSAGE):
                check("claims.toml", engine="rfsrc", jobs=1)
            checked = check("claims.toml", engine="fast", jobs=1)
        assert checked.passed
        assert ("twin" in set(checked.rows["check"])) == is_supported
    assert len(scores) == 2


@pytest.mark.parametrize("use_uno", [False, True])
def test_import_recovers_use_uno(evaluate_r, tmp_path, use_uno):
    has_argument = evaluate_r(
        "data(veteran, package = 'randomForestSRC');"
        f"fit <- randomForestSRC::rfsrc(Surv(time, status) ~ ., veteran, 3, use.uno = {str(use_uno).upper()});"
        f"saveRDS(fit, '{tmp_path}/fit.rds'); packageVersion('randomForestSRC') >= '3.5.0'"
    )[0]
    assert SurvivalForest.from_r("fit.rds").use_uno == (use_uno and has_argument)
