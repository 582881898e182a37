"""`backtest` against `tune --as-of` and `predict --as-of`, on generated fleets in every layout."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_harness_json
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import harness
from harness.backtesting.histories import Histories
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema

START = pd.Timestamp("2024-01-01")
FROM, END = (START + pd.Timedelta(days=days) for days in (120, 200))
LOG_COLUMNS = {"time": "date", "event": "failed", "unit": "pump", "time_unit": "days"}
LIFE_COLUMNS = {"time": "ended", "start": "installed", "unit": "pump", "time_unit": "days", "as_of": END}
FLEET_FILE = """unit = "machine"
time = "date"
readings.file = "readings.csv"
failures = { file = "failures.csv", component = "part" }
replacements = { file = "replacements.csv", component = "part" }
events = { file = "alarms.csv", type = "code" }
"""


def convert_to_dates(days):
    return START + pd.to_timedelta(np.round(24 * np.asarray(days)), "h")


def add_faults(log, unit_column, rng):
    """Give units a missing-value code, a jump, a frozen or silent sensor, or a gap, often across a forecast date."""
    is_kept = np.ones(len(log), bool)
    for index, rows in enumerate(log[log["date"] > FROM].groupby(unit_column).groups.values()):
        rows = rows[rng.integers(12) : -1][: rng.integers(3, 16)]
        if index % 6 == 4:
            is_kept[rows] = False
        elif index % 6 < 4:
            log.loc[rows, "wear"] = [-9999, 77.7, 0.456, np.nan][index % 6]
    return log[is_kept]


def make_log(seed=1):
    """Return daily readings of pumps that are installed over time, some of which are removed before failing."""
    rng, tables = np.random.default_rng(seed), []
    for index in range(60):
        life, start = rng.integers(30, 70), rng.uniform(0, 170)
        age = np.arange(min(life, 200 - start, 25 if index % 9 == 0 else np.inf) + 1)
        columns = {
            "date": convert_to_dates(start + age),
            "hours": 20.0 * age,
            "failed": (age == life).astype(int),
        }
        tables.append(pd.DataFrame(columns).assign(pump=f"P{index}", wear=rng.normal(age / life, 0.05)))
    return add_faults(pd.concat(tables, ignore_index=True), "pump", rng)


def write_fleet_file(seed=1):
    """Write machines with two parts, where wear announces a seal's failure and an alarm a motor's."""
    rng, readings, orders = np.random.default_rng(seed), [], []
    for machine in range(14):
        days = np.arange(130 if machine == 0 else 0, 201) + 0.25
        for part in ("seal", "motor"):
            ends = days[0] + rng.integers(15, 45, 15).cumsum() + 0.5 * (machine % 2)
            orders += [(machine, end, part, rng.random() < 0.75) for end in ends[ends < 200]]
            if part == "seal":
                wear = 1 - (ends[ends.searchsorted(days)] - days) / 45
        readings.append(
            pd.DataFrame({"machine": machine, "date": convert_to_dates(days), "wear": rng.normal(wear, 0.05)})
        )
    orders = pd.DataFrame(orders, columns=["machine", "day", "part", "failed"])
    alarms = orders[orders["failed"] & (orders["part"] == "motor")]
    tables = {
        "readings": add_faults(pd.concat(readings, ignore_index=True), "machine", rng),
        "alarms": alarms[["machine"]].assign(date=convert_to_dates(alarms["day"] - 2.1), code="hot"),
    }
    for name, rows in (("failures", orders[orders["failed"]]), ("replacements", orders[~orders["failed"]])):
        tables[name] = rows[["machine", "part"]].assign(date=convert_to_dates(rows["day"]))
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("fleet.toml").write_text(FLEET_FILE)
    return "fleet.toml"


def make_lives(seed=1):
    """Return the successive lives of pumps, which end in a leak, a competing seizure or a planned removal."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(60):
        installed, load = rng.integers(150), rng.random()
        while installed < 200:
            ended = installed + 1 + int(rng.weibull(2) * 60 / (0.5 + load))
            status = (
                "running" if ended >= 200 else rng.choice(["leak", "seizure", "running"], p=[0.6, 0.2, 0.2])
            )
            rows.append((f"P{index}", installed, min(ended, 200), status, load, 1 + index % 3))
            installed = ended
    lives = pd.DataFrame(rows, columns=["pump", "installed", "ended", "status", "load", "share"])
    return lives.assign(
        installed=convert_to_dates(lives["installed"]), ended=convert_to_dates(lives["ended"])
    )


def make_case(name):
    """Return the data and the options of a layout."""
    if name == "fleet file":
        return write_fleet_file(), {"horizons": ["3d", "10d"]}
    if name == "meter":
        return make_log(), {"horizons": [100, 300], "time": "hours", "event": "failed", "unit": "pump"}
    if name in ("log", "landmark"):
        options = {"landmark": 10, "model": "cox"} if name == "landmark" else {}
        return make_log().drop(columns="hours"), {"horizons": [5, 15], **LOG_COLUMNS, **options}
    lives, options = make_lives(), {"horizons": [5, 15], "model": "cox", **LIFE_COLUMNS}
    if name == "lives":
        causes = {"event": "status", "event_value": "leak", "running_value": "running"}
        return lives, options | causes | {"weight": "share", "layout": "lives"}
    lives = lives.assign(failed=(lives["ended"] < END).astype(int)).drop(columns=["status", "share"])
    options |= {"event": "failed", "layout": name}
    first_dates = lives.groupby("pump")["installed"].transform("min")
    if name == "repairs":
        return lives.assign(installed=first_dates), options
    middle = (lives["installed"] + (lives["ended"] - lives["installed"]) / 2).dt.ceil("h")
    halves = [lives.assign(ended=middle, failed=0), lives.assign(installed=middle, load=lives["load"] + 0.2)]
    return pd.concat(halves, ignore_index=True), options | {"start": None, "entry": "installed"}


def run_backtest(data, options, **overrides):
    defaults = {"from_date": FROM, "every": "6d", "budget": 4, "jobs": 1, "out": "backtest"}
    return harness.backtest(data, **defaults | options | overrides)


def assert_forecasts_equal_predict(result, data, dates):
    for (date, trained_as_of), actual in result.forecasts.groupby(["date", "trained_as_of"]):
        if date not in dates:
            continue
        directory = result.trainings.set_index("trained_as_of").loc[str(trained_as_of.date()), "folder"]
        expected = harness.predict(directory, data, actual["horizon"].unique(), as_of=date).rows
        keys = ["unit", *actual.columns.intersection(["component"])]
        expected = (
            expected.rename(columns={"pump": "unit", "machine": "unit"}).astype({"unit": str}).set_index(keys)
        )
        for horizon, rows in actual.astype({"unit": str}).set_index(keys).groupby("horizon"):
            expected_probability = expected.loc[rows.index, f"fail_within_{horizon:g}"]
            assert_series_equal(
                rows["probability"], expected_probability, check_names=False, atol=1e-6, obj=str(date)
            )
        # `predict` also lists the units whose records have ended without a failure. They have no outcome.
        if isinstance(data, pd.DataFrame):
            last_dates = data.groupby("pump")["date" if "date" in data else "ended"].max()
            expected = expected[last_dates[expected.index] > date]
        assert set(rows.index) == set(expected.index)


SLOW_CASES = ("log", "meter", "landmark", "intervals", "repairs")


@pytest.mark.parametrize(
    "name", ["lives", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)]
)
def test_forecasts_equal_those_of_predict_as_of(name):
    data, options = make_case(name)
    result = run_backtest(data, options)
    assert result.forecasts["probability"].std() > 0.02
    assert_forecasts_equal_predict(result, data, set(result.forecasts["date"].unique()[:5]))
    assert result.scores["model"].tolist() == ["forecaster", "age alone"] * 2
    scored = result.forecasts[result.forecasts["scored"]].groupby("horizon")
    assert_allclose(scored["weight"].sum(), scored["units"].sum())


@pytest.mark.slow
def test_fleet_file_forecasts_equal_predict_and_ignore_later_records():
    data, options = make_case("fleet file")
    result, cut = run_backtest(data, options), FROM + pd.Timedelta(days=12)
    original = result.forecasts
    assert_forecasts_equal_predict(result, data, set(original["date"].unique()[:4]))
    assert set(result.by_component["component"]) == {"seal", "motor"}
    rng = np.random.default_rng(2)
    for name in ("readings", "alarms", "failures", "replacements"):
        table = pd.read_csv(f"{name}.csv", parse_dates=["date"])
        is_later = table["date"] > cut
        if name == "readings":
            table.loc[is_later, "wear"] = rng.normal(3, 2, is_later.sum())
        else:
            table.loc[is_later, "date"] += pd.Timedelta(hours=31)
        table[~is_later | (rng.random(len(table)) < 0.8)].to_csv(f"{name}.csv", index=False)
    changed = run_backtest(data, options, out="changed").forecasts
    columns = ["date", "unit", "component", "horizon", "age", "probability", "age_alone"]
    earlier = [
        table.loc[table["date"] <= cut, columns].reset_index(drop=True) for table in (original, changed)
    ]
    assert_frame_equal(*earlier, atol=1e-6)
    assert len(earlier[0]) == 2 * 2 * (13 + 13 + 14)
    assert abs(original["probability"].mean() - changed["probability"].mean()) > 0.01


@pytest.mark.slow
def test_outcomes_and_retraining_follow_the_records():
    lives, options = make_case("lives")
    result = run_backtest(lives, options, every="20d", retrain_every="40d", horizons=["5d", "30d"])
    assert result.trainings["trained_as_of"].tolist() == ["2024-04-30", "2024-06-09"]
    retrained = harness.tune(
        lives, **options | {"as_of": "2024-06-09", "horizons": [5, 30], "budget": 4, "jobs": 1}
    )
    assert result.trainings["id"].iloc[1] == retrained.model.id
    assert_forecasts_equal_predict(result, lives, {result.forecasts["date"].max()})
    rows = result.forecasts.merge(lives, left_on="unit", right_on="pump").query("installed <= date < ended")
    assert len(rows) == len(result.forecasts)
    days_left = (rows["ended"] - rows["date"]).dt.days
    endings = rows["status"].map({"leak": "failed", "seizure": "other cause", "running": "censored"})
    has_survived = days_left >= rows["horizon"] + (endings != "censored")
    assert rows["outcome"].tolist() == endings.mask(has_survived, "survived").tolist()
    is_complete = (END - rows["date"]).dt.days >= rows["horizon"]
    assert not is_complete.all()
    assert (rows["scored"] == is_complete & rows["probability"].notna()).all()
    assert (rows["units"] == rows["share"]).all()


@pytest.mark.slow
@pytest.mark.unpatched
def test_command_prints_scores_and_writes_forecasts_and_plots():
    arguments = ["--from", "2024-04-30", "--every", "1d", "--horizon", "3d", "--budget", "4", "--jobs", "1"]
    summary = run_harness_json("backtest", write_fleet_file(), *arguments, "--out", "out")
    product, age_alone = summary["scores"]
    assert (product["model"], product["horizon"]) == ("forecaster", 72)
    assert product["brier"] < age_alone["brier"]
    assert product["auc"] > age_alone["auc"]
    assert product["average_precision"] > age_alone["average_precision"]
    forecasts = pd.read_csv("out/forecasts.csv")
    squared_error = (forecasts["probability"] - (forecasts["outcome"] == "failed")) ** 2
    assert np.average(squared_error, weights=forecasts["weight"]) == pytest.approx(product["brier"])
    assert {path.stem for path in Path("out").glob("*.png")} == {"alarms", "calendar", "calibration"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"from_date": "500"}, "must be a date"),
        ({"from_date": "2023-01-01"}, "first failure is on"),
        ({"from_date": END}, "records end on 2024-07-19"),
        ({"horizons": ["1y"]}, "records end on 2024-07-19"),
        ({"horizons": []}, "at least one"),
        ({"every": "1s"}, "the limit is"),
        ({"retrain_every": "often"}, "must be finite and > 0"),
    ],
)
def test_invalid_options_are_rejected_before_training(overrides, message):
    with pytest.raises(InputError, match=message):
        run_backtest(*make_case("lives"), **overrides)
    assert not Path("backtest").exists()


def test_every_cause_is_a_failure_if_none_is_named():
    columns = TableSchema.from_mapping(LIFE_COLUMNS | {"event": "status", "running_value": "running"})
    histories = Histories(load_fleet(lives := make_lives(), columns.merge_options({"layout": "lives"})), True)
    assert histories.is_target.sum() == (lives["status"] != "running").sum()


def test_undated_table_is_rejected():
    with pytest.raises(InputError, match="needs dates"):
        harness.backtest("example:veteran", FROM, "1d", [5])
