"""Files in each layout on which release 0.1.0 went wrong. tests/cases/ has them."""

import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY, SMALL_SPACE, run_harness, run_harness_json
from sksurv.nonparametric import kaplan_meier_estimator

from harness import benchmark, compare, grid, predict, tune
from harness.commands.benchmark import load_log
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.schema import TableSchema

OUTCOME_COLUMNS = {"time": "hours", "event": "failed"}
FIXED_SPACE = {
    "ntree": 100,
    "mtry": 2,
    "nodesize": 15,
    "nodedepth": "none",
    "nsplit": 10,
    "splitrule": "logrank",
}
# The options that a user would try first, those that the file also needs, and its life and failure counts.
FILES = {
    "spells": ({"time": "gap", "event": "failed", "unit": "machine"}, {"layout": "lives"}, 321, 320),
    "spells_allfailed_sorted": (OUTCOME_COLUMNS | {"unit": "pump"}, {"layout": "lives"}, 90, 90),
    "log_4dups_appended": (OUTCOME_COLUMNS | {"unit": "pump"}, {"layout": "log"}, 30, 30),
    "log_turbine": (OUTCOME_COLUMNS, {"unit": "turbine"}, 30, 30),
    "repairs_meter": (
        {"time": "meter", "event": "failed", "unit": "machine"},
        {"layout": "repairs"},
        320,
        320,
    ),
    "startstop": (
        {"time": "stop", "event": "failed", "unit": "pump"},
        {"entry": "start", "layout": "intervals"},
        300,
        121,
    ),
    "grouped": ({"time": "months", "event": "state", "event_value": "F"}, {"count": "quantity"}, 1341, 54),
    "entry": ({"time": "age", "event": "broke"}, {"entry": "entry_age"}, 500, 202),
    "flag_suspended": ({"time": "hours", "event": "suspended"}, {"event_value": "0"}, 300, 131),
    "fleet_serialdates": ({"time": "removed", "event": "failed"}, {"start": "installed"}, 120, 78),
    "fleet_dates": ({"time": "removed", "event": "failed"}, {"start": "installed"}, 120, 78),
    "fleet_durations": (OUTCOME_COLUMNS, {}, 120, 78),
    "workorders": ({"time": "failed_on"}, {"as_of": None, "start": "installed"}, 300, 131),
    "drives": ({"time": "date", "event": "failure", "unit": "serial_number"}, {}, 150, 108),
}


def get_complete_options(name):
    initial_options, missing_options, *_ = FILES[name]
    return initial_options | {option: value or "2025-01-01" for option, value in missing_options.items()}


def train_model(name, space=FIXED_SPACE, **overrides):
    return tune(CASES_DIRECTORY / f"{name}.csv", space=space, **get_complete_options(name) | overrides).model


def predict_failure_probabilities(name, horizon, space=FIXED_SPACE, **overrides):
    return (
        predict(train_model(name, space, **overrides), CASES_DIRECTORY / f"{name}_new.csv", [horizon])
        .rows[f"fail_within_{horizon}"]
        .tolist()
    )


@pytest.mark.parametrize("name", FILES)
def test_missing_options_are_reported_in_one_error(name):
    initial_options, missing_options, life_count, failure_count = FILES[name]
    if missing_options:
        with pytest.raises(AmbiguousSchemaError) as raised:
            load_fleet(CASES_DIRECTORY / f"{name}.csv", TableSchema.from_mapping(initial_options))
        for option, value in missing_options.items():
            assert f"--{option.replace('_', '-')} {value or ''}" in raised.value.format_message()
    fleet = load_fleet(CASES_DIRECTORY / f"{name}.csv", TableSchema.from_mapping(get_complete_options(name)))
    assert (fleet.episode_count, fleet.failure_count) == (life_count, failure_count)


@pytest.mark.slow
def test_proposed_command_runs(tmp_path):
    (tmp_path / "one.toml").write_text(
        "\n".join(f"{name} = {value!r}" for name, value in FIXED_SPACE.items())
    )
    process = run_harness(
        "tune",
        CASES_DIRECTORY / "startstop.csv",
        "--time",
        "stop",
        "--event",
        "failed",
        "--space",
        "one.toml",
        status=2,
    )
    assert "300 lives, 121 failures" in process.stderr
    result = run_harness_json(*shlex.split(process.stderr.splitlines()[-1])[1:])
    assert (result["lives"], result["events"]) == (300, 121)
    assert "read as intervals" in result["notes"][0]


@pytest.mark.slow
def test_repairs_restart_age_at_each_failure():
    assert predict_failure_probabilities("repairs_meter", 500, None) == pytest.approx([0.69], abs=0.1)
    history = pd.DataFrame(
        {"machine": ["a", "a", "b"], "meter": [700, 900, 400], "failed": [1, 0, 1], "load": 0.5}
    )
    assert predict(train_model("repairs_meter"), history).rows["age"].tolist() == [200, 0]


@pytest.mark.slow
def test_intervals_recover_the_generating_distribution():
    """Weibull lives, cut into intervals of 200 hours, with the scale set by the load."""
    rng, unit_count, scales = np.random.default_rng(0), 4000, {0.1: 1600.0, 0.9: 600.0}
    lives = pd.DataFrame({"pump": range(unit_count), "load": rng.choice(list(scales), unit_count)})
    lives["life"] = lives["load"].map(scales) * rng.weibull(2, unit_count)
    rows = lives.merge(pd.DataFrame({"start": range(0, 1000, 200)}), "cross").query("start < life")
    rows["stop"], rows["failed"] = (
        rows["life"].clip(upper=rows["start"] + 200),
        rows["life"] <= rows["start"] + 200,
    )
    options = {"unit": "pump", "entry": "start", "layout": "intervals"}
    model = tune(
        rows.drop(columns="life"), "stop", "failed", space=FIXED_SPACE | {"ntree": 30, "mtry": 1}, **options
    ).model
    actual = predict(model, pd.DataFrame({"load": list(scales)}), [500]).rows["fail_within_500"]
    expected = -np.expm1(-((500 / np.array(list(scales.values()))) ** 2))
    standard_error = np.sqrt(expected * (1 - expected) / (unit_count / 2))
    np.testing.assert_array_less(np.abs(actual - expected), 3 * standard_error)


def test_counts_give_each_plants_kaplan_meier_estimate():
    table = pd.read_csv(CASES_DIRECTORY / "grouped.csv")
    expected = []
    for _, units in table.loc[table.index.repeat(table["quantity"])].groupby("plant"):
        times, survival = kaplan_meier_estimator(units["state"] == "F", units["months"])
        expected.append(1 - survival[times <= 36][-1])
    # The forest alone, since a blend's ridge penalty shrinks the plants towards each other.
    actual = predict_failure_probabilities("grouped", 36, model="forest")
    np.testing.assert_allclose(actual, expected, rtol=0.05)


def test_delayed_entry_recovers_failure_probability():
    assert predict_failure_probabilities("entry", 40) == pytest.approx([0.44], abs=0.07)


def test_dates_and_durations_give_the_ages():
    hours = pd.read_csv(CASES_DIRECTORY / "fleet.csv")["hours"]
    for name, scale, tolerance in (
        ("fleet_durations", 1, 1),
        ("fleet_dates", 1, 24),
        ("fleet_serialdates", 24, 24),
    ):
        ends = load_fleet(
            CASES_DIRECTORY / f"{name}.csv", TableSchema.from_mapping(get_complete_options(name))
        ).episodes.end
        np.testing.assert_allclose(ends * scale, hours, atol=tolerance)
    new_units = pd.DataFrame({"installed": ["2024-12-22"], "load": [0.5]})
    assert predict(train_model("workorders", time_unit="days"), new_units, as_of="2025-01-01").rows[
        "age"
    ].tolist() == [10]


def test_dated_log_matches_log_in_hours():
    by_hours = load_log(CASES_DIRECTORY / "log.csv", unit="pump", **OUTCOME_COLUMNS)
    by_dates = load_log(CASES_DIRECTORY / "log_yyyymmdd.csv", unit="pump", time="date", event="failed")
    np.testing.assert_array_equal(by_dates.episodes.end, by_hours.episodes.end)
    with pytest.raises(InputError, match="row 202"):
        benchmark(CASES_DIRECTORY / "log_iso_blank.csv", unit="pump", time="date", event="failed")


@pytest.mark.parametrize("time_column", ["date", "smart_9_raw"])
def test_running_drives_have_correct_ages(time_column):
    model, log, today = (
        train_model("drives", None, time=time_column, budget=2),
        pd.read_csv(CASES_DIRECTORY / "drives.csv"),
        pd.read_csv(CASES_DIRECTORY / "drives_today.csv"),
    )
    by_drive = log.groupby("serial_number")
    ages = by_drive["smart_9_raw"].max() - (by_drive["smart_9_raw"].min() if time_column == "date" else 0)
    for table in (log, today):
        actual = predict(model, table).rows.set_index("serial_number")["age"]
        running = table.groupby("serial_number")["failure"].max().loc[lambda failed: failed == 0].index
        assert actual.to_dict() == ages[running].to_dict()


def test_without_features_the_model_is_the_kaplan_meier_curve():
    table = pd.read_csv(CASES_DIRECTORY / "nofeat.csv")
    result = tune(CASES_DIRECTORY / "nofeat.csv", **OUTCOME_COLUMNS)
    times, survival = kaplan_meier_estimator(table["failed"] == 1, table["hours"])
    actual = predict(result.folder, table[:1], [500]).rows["fail_within_500"][0]
    assert actual == pytest.approx(1 - survival[times <= 500][-1], abs=1e-12)
    assert "Kaplan-Meier" in (result.folder / "report.md").read_text()


def test_leaks_are_excluded_and_features_kept():
    assert (
        "cause"
        in load_fleet(CASES_DIRECTORY / "fleet_cause.csv", TableSchema(**OUTCOME_COLUMNS)).excluded_columns
    )
    assert list(
        load_fleet(
            CASES_DIRECTORY / "log_capped_rul.csv", TableSchema(unit="pump", **OUTCOME_COLUMNS)
        ).observations.features
    ) == [
        "vib",
        "wear",
    ]
    fleet = load_fleet(CASES_DIRECTORY / "fleet_features.csv", TableSchema(**OUTCOME_COLUMNS))
    leaks = {"removed", "ended_epoch", "days", "km", "cause", "repair_cost"}
    assert set(fleet.excluded_columns) == {"id", "tag", "installed", *leaks}
    assert "na" in set(fleet.observations.features["region"])


@pytest.mark.slow
def test_the_same_options_work_in_compare_and_in_a_study(rfsrc_engine, tmp_path):
    assert compare(
        CASES_DIRECTORY / "startstop.csv", ntree=5, seeds=2, **get_complete_options("startstop")
    ).confirmed_by_r
    lines = [
        f'{option} = "{value}"'
        for option, value in (
            {"file": CASES_DIRECTORY / "startstop.csv"} | get_complete_options("startstop")
        ).items()
    ]
    (tmp_path / "study.toml").write_text(
        "\n".join(['search = "sweep"\n[default]\nntree = 9\n[space]\nmtry = [1, 2]\n[data.pumps]', *lines])
    )
    result = grid("study.toml")
    assert result.confirmed_by_r
    assert "300 lives" in result.read[0]


@pytest.mark.parametrize(("has_entry", "has_counts"), [(True, False), (False, True), (True, True)])
def test_probabilities_match_generating_distribution(has_entry, has_counts):
    """Mains laid at any time in the last 40 years, and observed for 15."""
    rng, unit_count = np.random.default_rng(0), 6000
    scale = {"iron": 35, "steel": 55}
    table = pd.DataFrame(
        {"kind": rng.choice(list(scale), unit_count), "depth": rng.integers(1, 4, unit_count)}
    )
    life = table["kind"].map(scale) * rng.weibull(2.5, unit_count)
    table["first"] = rng.integers(0, 40, unit_count) if has_entry else 0
    censoring_age = table["first"] + 15 if has_entry else rng.integers(10, 70, unit_count)
    table = table.assign(age=np.ceil(np.minimum(life, censoring_age)), broke=life <= censoring_age)[
        life > table["first"]
    ]
    options = {"entry": "first"} | ({"count": "count"} if has_counts else {})
    result = tune(
        table.value_counts().reset_index() if has_counts else table,
        "age",
        "broke",
        space=SMALL_SPACE | {"nodesize": 40, "mtry": 2, "splitrule": "logrank"},
        **options,
    )
    new_units = pd.DataFrame({"kind": np.repeat(list(scale), 3), "depth": [1, 2, 3] * 2})
    for horizon in (20, 40):
        actual = predict(result.model, new_units, [horizon]).rows[f"fail_within_{horizon}"]
        np.testing.assert_allclose(
            actual, -np.expm1(-((horizon / new_units["kind"].map(scale)) ** 2.5)), atol=0.05
        )
    assert result.lives == len(table)
    assert (result.calibration["predicted"] - result.calibration["observed"]).abs().max() < 0.06
    brier = result.models.set_index("model")["brier"]
    assert max(brier["tuned"], brier["Cox"]) < brier["Kaplan-Meier"]
