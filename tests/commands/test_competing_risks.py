"""Competing causes, through the commands."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_SPACE, make_survival_data, run_harness, run_harness_json

from harness import compare, grid, predict, tunability_tables, tune
from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.problem import Problem
from harness.models.registry import FOREST
from harness.search.grid_search import ModelEvaluator
from harness.survival.dataset import Causes

CAUSE_COLUMNS = {"time": "hours", "event": "how", "running_value": "running"}
QUICK_SPACE = SMALL_SPACE | {"mtry": 2, "nodesize": [10, 30]}


def make_competing_risks_table(row_count=400, seed=0, entry=False):
    """Heat wears the seals and load the bearings, at constant rates. Returns the rates too."""
    rng = np.random.default_rng(seed)
    heat, load = rng.normal(size=(2, row_count))
    rates = np.exp([load, heat]) / [[100], [200]]
    lives = np.vstack([rng.exponential(1 / rates), rng.uniform(20, 300, row_count)])
    entry_age = rng.uniform(0, 100, row_count).round() * entry
    frame = pd.DataFrame({"heat": heat, "load": load, "site": rng.choice(list("abc"), row_count)})
    frame = frame.assign(
        hours=entry_age + lives.min(axis=0),
        how=np.array(["bearing", "seal", "running"])[lives.argmin(axis=0)],
    )
    return frame.assign(since=entry_age) if entry else frame, rates


def test_cumulative_incidence_matches_aalen_johansen_on_wihs(evaluate_r, load_r_dataset):
    wihs = load_r_dataset("wihs")
    expected = evaluate_r(
        "summary(survival::survfit(survival::Surv(time, factor(status)) ~ 1, d), times = 5)$pstate[, 2:3]"
    )
    space = QUICK_SPACE | {"splitrule": "logrankCR"}
    tuned = tune(wihs, "time", "status", model="forest", event_value=1, running_value=0, space=space)
    rows = predict(tuned.folder, wihs, [5]).rows
    np.testing.assert_allclose(rows[["fail_within_5_1", "fail_within_5_2"]].mean(), expected, atol=0.02)
    np.testing.assert_array_equal(rows["fail_within_5"], rows["fail_within_5_1"])
    assert list(tuned.gain) == ["cindex", "brier", "cindex_1", "brier_1", "cindex_2", "brier_2"]
    call = tuned.rfsrc_call.replace("encoded.csv", str(tuned.folder.resolve() / "encoded.csv"))
    np.testing.assert_allclose(rows["risk"], evaluate_r(f"library(randomForestSRC); {call}$predicted[, 1]"))


@pytest.mark.parametrize("entry", [False, True])
@pytest.mark.parametrize("failures", [[], ["seal"], ["bearing", "seal"]])
@pytest.mark.slow
def test_cause_probabilities_match_generating_rates(entry, failures):
    frame, rates = make_competing_risks_table(1500, entry=entry)
    columns = CAUSE_COLUMNS | {"event_value": failures} | ({"entry": "since"} if entry else {})
    tuned = tune(frame, **columns, budget=1, space={"ntree": 100})
    result = predict(tuned.folder, frame.assign(age=40), [50], age="age")
    actual = result.rows[["fail_within_50_bearing", "fail_within_50_seal"]].to_numpy().T
    expected = rates / rates.sum(axis=0) * (1 - np.exp(-50 * rates.sum(axis=0)))
    has_forecast = ~np.isnan(actual[0])
    assert has_forecast.mean() > 0.95
    assert abs(actual - expected)[:, has_forecast].mean() < 0.09
    np.testing.assert_allclose(
        actual[:, has_forecast].mean(axis=1), expected[:, has_forecast].mean(axis=1), atol=0.04
    )
    assert actual[:, has_forecast].sum(axis=0).max() <= 1 + 1e-9
    np.testing.assert_allclose(
        result.rows["fail_within_50"], actual[1] if failures == ["seal"] else actual.sum(axis=0)
    )
    np.testing.assert_allclose(
        result.fleet[["expected_bearing", "expected_seal"]].iloc[0], np.nansum(actual, axis=1)
    )
    if failures == ["seal"]:
        assert result.rows.nsmallest(20, "rank")["reasons"].str.contains("heat high").mean() > 0.5


@pytest.mark.slow
def test_study_of_other_rfsrc_arguments_is_confirmed_by_r(rfsrc_engine):
    make_competing_risks_table(200)[0].assign(weight=np.resize([0.5, 2], 200)).to_csv(
        "fleet.csv", index=False
    )
    Path("study.toml").write_text(
        'search = "sweep"\n[default]\nntree = 6\n[space]\nsplitrule = ["logrankCR", "random"]\nntime = [0, [20, 90]]\n'
        'samptype = ["swor", "swr"]\nsampsize = ["none", 0.5]\ncause = ["none", 2]\ncase_wt = ["none", "weight"]\n'
        '[data.pumps]\nfile = "fleet.csv"\ntime = "hours"\nevent = "how"\nrunning_value = "running"'
    )
    result = grid("study.toml")
    assert result.confirmed_by_r
    assert len(result.audit) > 3
    assert result.datasets[["features", "scored_in_full"]].iloc[0].tolist() == [3, 64]
    assert result.scores["brier_seal"].nunique() == 48  # the random rule has no use for `cause`
    assert tunability_tables(result.folder).hyperparameters["hyperparameter"].nunique() == 6
    Path("study.toml").write_text(Path("study.toml").read_text().replace('"random"', '"bs.gradient"'))
    with pytest.raises(InputError, match=r"pumps: splitrule bs\.gradient is not for 2"):
        grid("study.toml")


def test_engines_agree_on_fold_without_a_cause(rfsrc_engine):
    data = make_survival_data()
    for cause_count in (2, 3):
        cause = data.event * np.resize(range(1, cause_count), len(data))
        cause[np.flatnonzero(data.event)[0]] = cause_count
        problem = Problem.from_data(replace(data, cause=cause, causes=Causes(tuple("abc"[:cause_count]))))
        configuration = Hyperparameters(5, nodesize=3, splitrule="logrankCR")
        fast_scores, r_scores = (
            ModelEvaluator(FOREST, problem, engine).score_configuration(configuration, 1)
            for engine in ("fast", "rfsrc")
        )
        assert fast_scores == pytest.approx(r_scores)


@pytest.mark.slow
def test_compare_supports_causes_and_factors(rfsrc_engine):
    result = compare(
        make_competing_risks_table(150)[0],
        ntree=10,
        seeds=2,
        ntime=20,
        cause=2,
        event_value="seal",
        **CAUSE_COLUMNS,
    )
    assert result.confirmed_by_r
    assert result.scores["model"].tolist() == ["rfsrc", "fast", "ranger", "sksurv"]
    assert (result.scores[["cindex_seal", "cindex_bearing"]] > 0.55).all(axis=None)
    assert len(result.outputs) == 7
    assert (
        result.metrics.query("library in ('R survival', 'R pec, trapezoid')")["difference"].abs().max()
        < 1e-12
    )


def make_two_cause_log(unit_count, seed):
    """Whichever of two parts wears out first ends the life, and each has its sensor."""
    rng, rows = np.random.default_rng(seed), []
    for unit in range(unit_count):
        lives, censoring_age = rng.uniform(30, 120, 2), rng.uniform(40, 200)
        ages = np.arange(int(min(*lives, censoring_age)) + 1)
        wear = (ages[:, None] / lives) ** 2 + rng.normal(0, 0.05, (len(ages), 2))
        event_labels = np.where(
            (ages == ages[-1]) & (censoring_age > lives.min()), ["bearing", "seal"][lives.argmin()], "running"
        )
        rows.append(
            pd.DataFrame(
                {"unit": unit, "hours": ages, "how": event_labels, "noise": wear[:, 0], "leak": wear[:, 1]}
            )
        )
    return pd.concat(rows, ignore_index=True)


@pytest.mark.slow
def test_forecaster_predicts_failure_cause():
    make_two_cause_log(120, 0).to_csv("log.csv", index=False)
    failed_units = (
        make_two_cause_log(80, 1).groupby("unit").filter(lambda rows: rows["how"].iloc[-1] != "running")
    )
    expected = failed_units.groupby("unit")["how"].last().to_numpy()
    failed_units[failed_units.groupby("unit").cumcount(ascending=False) >= 5].to_csv("today.csv", index=False)
    options = "--unit unit --time hours --event how --event-value seal --running-value running --budget 15 --out run"
    run_harness("tune", "log.csv", *options.split())
    rows = pd.DataFrame(run_harness_json("predict", "run", "today.csv", "--horizon", 20)["rows"])
    bearing, seal = rows["fail_within_20_bearing"], rows["fail_within_20_seal"]
    assert ((seal > bearing) == (expected == "seal")).mean() > 0.85
    assert (bearing + seal).between(0.7, 1 + 1e-9).all()
    np.testing.assert_array_equal(rows["fail_within_20"], seal)
