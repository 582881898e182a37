import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import SMALL_SPACE, make_pump_table, make_survival_data, run_harness, run_harness_json

from harness import grid, load_model, predict, tune
from harness.datasets.cmapss import convert_to_frame, find_subset_file, read_log
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.features.samples import build_episode_samples
from harness.fleet.schema import TableSchema
from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.problem import Problem
from harness.models.registry import FOREST
from harness.report.tuning_summary import describe_gain
from harness.search.assessment import assess_outer_fold
from harness.search.budget import BUDGETS, CoreCounts, list_budgets, select_budget
from harness.search.default_spaces import build_forest_space
from harness.search.selection import OUT_OF_BAG, SearchConfig, TuningContext, select_configuration
from harness.search.space import SearchSpace
from harness.survival.dataset import Causes
from harness.utils.pickling import Pickled

FLEET = make_pump_table(150)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return tune(FLEET, "hours", "failed", space=SMALL_SPACE, out=tmp_path_factory.mktemp("tuned"))


def test_result_reports_scores_gain_and_importance(tuned):
    assert (tuned.rows, tuned.events) == (150, (FLEET["failed"] == "yes").sum())
    scores = tuned.models.set_index("model")
    assert scores.loc["Kaplan-Meier", "cindex"] == 0.5
    assert (scores.drop("Kaplan-Meier")["brier"] < scores.loc["Kaplan-Meier", "brier"]).all()
    gain = tuned.gain["brier"]
    assert gain["low"] < gain["estimate"] < gain["high"]
    assert gain["estimate"] == pytest.approx(scores.loc["default", "brier"] - scores.loc["tuned", "brier"])
    assert tuned.importance.loc[0, ["column", "direction"]].tolist() == [
        "vibration",
        "higher raises the risk",
    ]
    assert tuned.importance.set_index("column")["direction"]["site"].startswith("most risk at")
    by_risk = predict(tuned.model, FLEET).rows.sort_values("risk", ascending=False)["reasons"]
    assert by_risk[:20].str.startswith("vibration high").all()
    assert not by_risk[-20:].str.contains("vibration").any()
    assert (tuned.folder / "report.html").read_text().count("data:image/svg") == 4


def test_polars_frame_matches_pandas_frame(tuned):
    assert (
        predict(tuned.model, pl.from_pandas(FLEET)).rows["risk"].tolist()
        == predict(tuned.model, FLEET).rows["risk"].tolist()
    )


@pytest.mark.slow
def test_large_gain_is_significant():
    data = make_survival_data(200, 12, signal=4)
    frame = pd.DataFrame(data.features).assign(t=data.time, e=data.event)
    result = tune(frame, "t", "e", space=SMALL_SPACE | {"mtry": [4, 12]})
    assert result.best.mtry == 12
    assert result.gain["brier"]["low"] > 0


def test_saved_model_predicts_identically_in_new_process(tuned):
    FLEET.iloc[:, ::-1].assign(extra=1).to_csv("new.csv", index=False)
    before = predict(tuned.model, FLEET, [2000], age="hours").rows.drop(columns="row").reset_index(drop=True)
    after = pd.DataFrame(
        run_harness_json("predict", tuned.folder, "new.csv", "--horizon", 2000, "--age", "hours")["rows"]
    )
    pd.testing.assert_frame_equal(after.drop(columns="row"), before, check_exact=True, check_dtype=False)


def test_r_grows_the_same_forest_from_the_printed_call(evaluate_r, tuned):
    r_result = evaluate_r(
        f"library(randomForestSRC); before <- setwd('{tuned.folder}'); forest <- {tuned.rfsrc_call};"
        "chf <- predict(forest, read.csv('encoded.csv'))$chf; setwd(before); rowSums(chf)"
    )
    forest = tune(FLEET, "hours", "failed", model="forest", space=SMALL_SPACE)
    np.testing.assert_allclose(predict(forest.folder, FLEET).rows["risk"], r_result, rtol=1e-12)
    assert (forest.best, forest.gain, forest.model_weights) == (tuned.best, tuned.gain, {})
    assert "only its forest, not the saved model" in (tuned.folder / "report.html").read_text()


@pytest.mark.slow
def test_cli_handles_rescaled_times_and_markup_names_without_r(tuned):
    names = {"vibration": "vibration<b>x</b>[red]", "load": "=1+1", "site": "a b; c()"}
    FLEET.assign(hours=FLEET["hours"] * 3600).rename(columns=names).to_csv("fleet.csv", index=False)
    Path("space.toml").write_text(
        "[space]\n" + "\n".join(f"{name} = {values!r}" for name, values in SMALL_SPACE.items())
    )
    command = [
        "tune",
        "fleet.csv",
        "--time",
        "HOURS",
        "--event",
        "failed",
        "--space",
        "space.toml",
        "--out",
        "run",
    ]
    stdout = run_harness(*command, R_HOME="/nowhere").stdout
    assert all(name in stdout for name in names.values())
    assert "<b>" not in Path("run/report.html").read_text()
    assert "'=1+1" in Path("run/importance.csv").read_text()
    result = run_harness_json(*command)
    assert result["best"] == tuned.best.given
    assert result["gain"]["brier"] == pytest.approx(tuned.gain["brier"])


@pytest.mark.slow
def test_engines_select_same_configuration(rfsrc_engine):
    space = SMALL_SPACE | {"ntree": 4, "mtry": 2, "splitrule": "logrank"}
    fast_result, r_result = (
        tune(FLEET, "hours", "failed", space=space, engine=engine) for engine in ("fast", "rfsrc")
    )
    assert fast_result.best == r_result.best
    pd.testing.assert_frame_equal(fast_result.models, r_result.models)


def test_probabilities_and_rul_match_survival_curves(tuned):
    new_units = FLEET[:5].assign(age=[0, 500, 1500, 2500, 1e6])
    unconditional, conditional = (
        predict(tuned.model, new_units, [1000], age, curves=True) for age in (None, "age")
    )
    for row in conditional.rows[:4].itertuples():
        curve = unconditional.curves[unconditional.curves["row"] == row.row]

        def get_survival(time, curve=curve):
            return np.append(1, curve["survival"])[curve["time"].searchsorted(time, "right")]

        assert row.fail_within_1000 == pytest.approx(1 - get_survival(row.age + 1000) / get_survival(row.age))
        if not np.isnan(row.rul_median):
            end = row.age + row.rul_median
            assert get_survival(end + 1e-6) <= get_survival(row.age) / 2 < get_survival(end - 1e-6)
            assert 0 < row.rul_low <= row.rul_median
    out_of_range_row = conditional.rows.iloc[4]
    assert np.isnan(out_of_range_row["fail_within_1000"])
    assert out_of_range_row["caution"]
    assert out_of_range_row["rank"] == 5


def test_new_levels_are_reported_and_missing_columns_refused(tuned):
    assert '"mars"' in " ".join(predict(tuned.model, FLEET.assign(site="Mars")).notes)
    with pytest.raises(InputError, match="Unknown column 'load'"):
        predict(tuned.model, FLEET.drop(columns="load"))


def test_a_log_is_predicted_from_the_landmark(cmapss_datasets):
    training = find_subset_file("FD001", None)
    model = tune(training, landmark=100, space=SMALL_SPACE).model
    assert set(predict(model, convert_to_frame(read_log(training))[:50]).rows["caution"]) == {"no reading"}
    rows = predict(model, training, [20]).rows
    assert rows["unit"].tolist() == list(range(1, 101))
    assert rows["age"][0] == 192 - 100


def test_predict_does_not_overwrite_input(tuned):
    FLEET.to_csv("predictions.csv", index=False)
    with pytest.raises(InputError, match="cannot be replaced"):
        predict(tuned.model, "predictions.csv", out=".")
    assert len(pd.read_csv("predictions.csv").columns) == len(FLEET.columns)


@pytest.mark.parametrize("array", ["feature", "to_right", "size", "members", "step", "description", "causes"])
def test_corrupt_model_is_rejected(tuned, array):
    arrays = dict(np.load(tuned.folder / "model.npz"))
    arrays[array].flat[0] = 250
    np.savez("model.npz", **arrays)
    with pytest.raises(InputError, match="damaged"):
        load_model(".")


@pytest.mark.parametrize(("row_count", "feature_count"), [(15, 1), (33, 2), (500, 20), (50_000, 500)])
def test_default_space_respects_data_shape(row_count, feature_count):
    values = build_forest_space(row_count, feature_count, {}, Causes()).values
    assert max(values["nodesize"]) <= Hyperparameters().compute_max_nodesize(int(row_count * 0.64))
    assert Hyperparameters().resolve_mtry(feature_count) in values["mtry"]
    assert max(values["mtry"]) <= feature_count
    assert "logrankscore" not in values["splitrule"]


def make_context(problem):
    return TuningContext(problem, Pickled(FOREST), Hyperparameters.from_r_defaults(*problem.shape))


def test_selection_smooths_scores_and_needs_significant_gain():
    space = SearchSpace.from_default(
        Hyperparameters.from_r_defaults(4), {"nodesize": [1, 2, 3, 15, 20, 30, 40]}, 4
    )
    cindex = np.array([0.6, 0.72, 0.6, 0.6, 0.7, 0.71, 0.7])

    problem = Problem.from_data(make_survival_data(features=4))

    def select_nodesize(noise, fold_count):
        fold_scores = [cindex + sign * noise * (cindex > 0.6) for sign in (1, -1, 1, -1)]
        scores = np.repeat(fold_scores, 2).reshape(4, *space.shape, 2)
        return select_configuration(
            SearchConfig(space, fold_count, "cindex", 500, "fast"), scores, make_context(problem)
        ).nodesize

    assert (select_nodesize(0.01, 4), select_nodesize(0.3, 4)) == (30, 15)
    # These gains are 1.7 and 1.3 standard errors.
    assert (select_nodesize(0.11, OUT_OF_BAG), select_nodesize(0.15, OUT_OF_BAG)) == (30, 15)


def test_search_budget_shrinks_with_available_time():
    problem = Problem.from_data(
        build_episode_samples(load_fleet(FLEET, TableSchema(time="hours", event="failed")))
    )
    speed = {"encode": 0.1, "score": 0.01, "cut": 0.0001, "narrow_tree": 0.001, "wide_tree": 0.004}
    space = build_forest_space(150, 5, {}, Causes())
    budgets = list_budgets(space, problem)
    budget_indices = [
        budgets.index(select_budget(space, speed, problem, CoreCounts(2, 2), remaining_seconds)[0])
        for remaining_seconds in (1e4, 40, 10)
    ]
    assert 0 == budget_indices[0] < budget_indices[1] < budget_indices[2]
    assert select_budget(space, speed, problem, CoreCounts(2, 2), 1) is None


@pytest.mark.parametrize(
    ("data_overrides", "space_overrides", "out_of_bag"),
    [
        ({}, {}, True),
        ({"group": np.arange(200) // 2}, {}, False),
        ({"entry": np.zeros(200)}, {}, False),
        ({}, {"sampsize": [None, 1.0]}, False),
        ({}, {"case_wt": ["cost"]}, False),
        ({}, {"ntree": [20]}, False),
        ({}, {"nodesize": range(1, 200), "nodedepth": range(1, 60)}, False),
    ],
)
def test_out_of_bag_search_is_used_only_where_valid(data_overrides, space_overrides, out_of_bag):
    problem = Problem.from_data(replace(make_survival_data(200, 4), **data_overrides))
    budgets = list_budgets(build_forest_space(200, 4, space_overrides, Causes()), problem)
    assert any(budget.search_fold_count == OUT_OF_BAG for budget in budgets) == out_of_bag


def test_large_data_uses_one_outer_repeat():
    def count_outer_repeats(row_count):
        problem = Problem.from_data(make_survival_data(row_count, 4))
        return list_budgets(build_forest_space(row_count, 4, {}, Causes()), problem)[0].outer_repeat_count

    assert (count_outer_repeats(500), count_outer_repeats(5000)) == (3, 1)


@pytest.mark.slow
def test_out_of_bag_search_is_deterministic_and_resumable():
    def run_tune(jobs, out):
        return tune(FLEET, "hours", "failed", space=SMALL_SPACE | {"ntree": 50}, jobs=jobs, out=out)

    serial, parallel = run_tune(1, "one"), run_tune(2, "two")
    assert "swept out of bag" in serial.method[0]
    assert "less than usual" not in " ".join(serial.method)
    assert (serial.best, serial.gain) == (parallel.best, parallel.gain)
    next(Path("one/outer").iterdir()).unlink()
    resumed = run_tune(1, "one")
    assert resumed.gain == serial.gain
    pd.testing.assert_frame_equal(resumed.scores, parallel.scores, check_exact=True)


def test_outer_test_rows_do_not_affect_selection(monkeypatch):
    data, searches = make_survival_data(200, 4), []
    space = build_forest_space(200, 4, {"ntree": [50], "mtry": [1, 4], "nsplit": [10]}, Causes())

    def record_selection(config, fold_scores, problem):
        searches.append(fold_scores)
        return select_configuration(config, fold_scores, problem)

    monkeypatch.setattr("harness.search.assessment.select_configuration", record_selection)
    test = Problem.from_data(data).split(7)[0].test
    features, time = data.features.copy(), data.time.copy()
    features[test], time[test] = -features[test], time[test][::-1]
    brier_scores = []
    for dataset in (data, replace(data, features=features, time=time)):
        context = make_context(Problem.from_data(dataset))
        brier_scores.append(
            assess_outer_fold(context, SearchConfig(space, OUT_OF_BAG, "brier", 50, "fast"), 7, 0, False)[
                "brier"
            ]
        )
    np.testing.assert_array_equal(*searches)
    assert brier_scores[0] != brier_scores[1]


def test_study_resolves_data_path_relative_to_itself(rfsrc_engine):
    Path("studies").mkdir()
    FLEET.to_csv("studies/fleet.csv", index=False)
    Path("studies/mine.toml").write_text(
        'search = "sweep"\n[space]\nntree = [5, 9]\n[data.pumps]\nfile = "fleet.csv"\ntime = "hours"\nevent = "failed"'
    )
    result = grid("studies/mine.toml")
    assert result.confirmed_by_r
    assert len(result.scores) == 2


@pytest.mark.slow
def test_insufficient_budget_still_saves_model(tuned, monkeypatch):
    def run_tune(budget):
        return tune(FLEET, "hours", "failed", space=SMALL_SPACE, budget=budget, out="run")

    untuned = run_tune(1)
    assert untuned.is_default
    assert "Nothing was tuned: the smallest search needs a --budget" in Path("run/report.md").read_text()
    assert predict("run", FLEET).rows["risk"].nunique() > 100
    with monkeypatch.context() as patch:
        patch.setattr("harness.search.tuners.select_budget", lambda *_: (BUDGETS[0], 0))
        timed_out = run_tune(2)
    assert timed_out.gain["brier"]["estimate"] is None
    assert "ran out" in Path("run/report.md").read_text()
    assert load_model("run").hyperparameters == tuned.best
    assert run_tune(300).gain == tuned.gain


@pytest.mark.slow
def test_flipped_bit_is_harmless_or_rejected(tuned):
    content, rng = tuned.model.to_bytes(), np.random.default_rng(0)
    headers = [
        match.start() + offset for match in re.finditer(b"PK\x03\x04", content) for offset in range(0, 160, 3)
    ]
    rejected_count = 0
    for byte_index in [
        *headers,
        *range(len(content) - 500, len(content)),
        *rng.integers(len(content), size=50),
    ]:
        damaged = bytearray(content)
        damaged[byte_index] ^= 1 << rng.integers(8)
        Path("model.npz").write_bytes(damaged)
        try:
            assert load_model(".").to_bytes() == content
        except InputError:
            rejected_count += 1
    assert rejected_count > 300


def test_a_saved_forest_refuses_the_wrong_number_of_columns(tuned):
    trees = load_model(tuned.folder).trees
    for feature_count in (2, 4):
        with pytest.raises(InputError, match=r"shape \(n_samples, 3\)"):
            trees.predict(np.zeros((3, feature_count)), trees.times)


def test_wide_interval_is_reported_as_inconclusive():
    assert describe_gain("cindex", -0.19, 0.18).startswith("cannot tell")
    assert describe_gain("brier", -0.001, 0.02).startswith("cannot tell")
    assert "about as well" in describe_gain("cindex", -0.004, 0.006)
    assert (describe_gain("cindex", 0.01, 0.2), describe_gain("cindex", -0.2, -0.01)) == (
        "yes.",
        "no, it did harm.",
    )


@pytest.mark.parametrize("seed", range(8))
def test_few_failures_give_model_with_warning(seed):
    failure_count = [10, 10, 10, 10, 12, 30, 3, 1][seed]
    fleet = make_pump_table(40, seed).assign(failed=np.arange(40) < failure_count)
    fleet["hours"] = (fleet["hours"] / [1, 2000][seed % 2]).round()
    result = tune(fleet, "hours", "failed", space=SMALL_SPACE | {"ntree": 5, "mtry": 1}, jobs=1)
    assert f"Little is known from {failure_count} failure" in " ".join(result.notes)
    assert result.models.empty == (failure_count < 10)
    assert len(predict(result.folder, fleet).rows) == 40
