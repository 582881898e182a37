"""Tables that would give a confident wrong number stop with the cause, and ordinary lookalikes do not."""

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY

from harness.datasets.loading import load_fleet
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.fleet import ExclusionReason
from harness.fleet.schema import TableSchema, format_flag

LIVES = {"time": "hours", "event": "failed"}
LOG = LIVES | {"unit": "pump"}
COUNTDOWN = {"unit": "pump", "remaining": "rul"}
DATED = {"start": "installed", "time": "removed", "event": "failed", "time_unit": "days"}


def read_fleet(source, options):
    return load_fleet(source, TableSchema.from_mapping(options))


def assert_stops(source, options, message):
    """Assert that reading stops with `message`, proposes nothing, and names only options that exist."""
    with pytest.raises(AmbiguousSchemaError, match=message) as raised:
        read_fleet(source, options)
    text = raised.value.format_message(["harness", "tune"])
    assert "harness tune" not in text
    named = {word.strip(".,:") for word in text.split() if word.startswith("--")}
    assert named <= set(map(format_flag, TableSchema.model_fields))


def make_lives(seed=0, row_count=500):
    """Weibull lives that depend on `load`, with independent censoring."""
    rng = np.random.default_rng(seed)
    load = rng.random(row_count).round(3)
    life, follow_up = (
        1000 * rng.weibull(2, row_count) * np.exp(-load / 2),
        rng.uniform(200, 1800, row_count),
    )
    return pd.DataFrame(
        {"load": load, "hours": np.minimum(life, follow_up).round(1), "failed": life <= follow_up}
    )


def make_log(seed=0, unit_count=20):
    """Run-to-failure histories with a reading every 10 hours."""
    rng = np.random.default_rng(seed)
    row_counts = rng.integers(20, 60, unit_count)
    log = pd.DataFrame({"pump": np.repeat([f"P{index:02}" for index in range(unit_count)], row_counts)})
    log["hours"] = 10 * (log.groupby("pump").cumcount() + 1)
    log["failed"] = ~log["pump"].duplicated(keep="last")
    return log.assign(vibration=rng.normal(2, 0.3, len(log)), heat=rng.normal(70, 5, len(log)))


def make_countdown(transform):
    log = make_log()
    life = log.groupby("pump")["hours"].transform("max")
    return log.drop(columns="failed").assign(rul=transform(life - log["hours"], life))


def make_dated_lives(seed, row_count=300):
    """Units installed over two years, each observed until it fails."""
    rng = np.random.default_rng(seed)
    installed = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 730, row_count), "D")
    days = np.ceil(500 * rng.weibull(2, row_count))
    removed = installed + pd.to_timedelta(days, "D")
    return pd.DataFrame({"installed": installed, "removed": removed, "days": days, "failed": 1})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sampled", LIVES, r'"sampling_weight" looks like sampling weights.*6\.9%.*48\.0%'),
        ("inspected", {"time": "found", "event": "failed"}, '"last_ok" looks like the last inspection'),
        ("inspected_once", {"time": "hours", "event": "censoring"}, "unknown age before an inspection"),
        (
            "inspected_once",
            {"time": "hours", "event": "censoring", "event_value": "Left", "count": "count"},
            "unknown age before an inspection",
        ),
        ("returns_only", DATED, "Are the survivors missing"),
        ("returns_by_lot", {"time": "months", "event": "returns"}, r"numbers of failures \(281 in all\)"),
        ("accrued", LIVES, '"overhauled" is higher in longer lives'),
        ("duplicated_rows", LIVES, "150 of the 450 rows duplicate another"),
        ("log_window", LOG, "a log with 60 failures"),
        (
            "log_reset",
            LOG | {"time": "date", "time_unit": "days"},
            r'(?s)"hours".*restarts 30 time.*60 lives',
        ),
        ("log_reset", LOG, r'(?s)"hours".*restarts 30 time.*60 lives'),
        ("log_fraction", COUNTDOWN, "fraction of each life.*time="),
    ],
)
def test_misleading_file_stops_with_its_cause(name, options, message):
    assert_stops(CASES_DIRECTORY / f"{name}.csv", options, message)


def test_readings_that_are_blank_after_the_end_of_life_are_left_out():
    fleet = read_fleet(CASES_DIRECTORY / "wide.csv", LIVES)
    assert fleet.excluded_columns == {
        f"vibration_{age}": ExclusionReason.SURVIVAL for age in (250, 500, 750, 1000)
    }
    assert list(fleet.observations.features) == ["load"]


@pytest.mark.parametrize("seed", range(3))
def test_values_that_need_a_long_life_draw_a_question_under_any_name(seed):
    lives, rng = make_lives(seed), np.random.default_rng(seed + 100)
    reading = np.where(lives["hours"] > 400, rng.normal(5, 1, len(lives)), np.nan)
    columns = [
        np.nan_to_num(reading),
        np.where(rng.random(len(lives)) < 0.3, np.nan, reading),
        rng.exponential(600, len(lives)) < lives["hours"],
        rng.poisson(lives["hours"] / 500),
        np.where(lives["hours"] > 500, "b", "a"),
    ]
    for values in columns:
        assert_stops(lives.assign(x=values), LIVES, 'Column "x"')
        assert "x" in read_fleet(lives.assign(x=values), LIVES | {"keep": "x"}).observations.features


@pytest.mark.parametrize("seed", range(5))
def test_protective_and_randomly_missing_features_are_kept(seed):
    lives, rng = make_lives(seed, 1000), np.random.default_rng(seed + 100)
    features = {
        "coated": lives["load"] < 0.4,
        "sensor": np.where(rng.random(len(lives)) < 0.4, np.nan, rng.normal(size=len(lives))),
        "weight": rng.normal(80, 10, len(lives)) - 20 * lives["load"],
    }
    assert set(features) < set(read_fleet(lives.assign(**features), LIVES).observations.features)


@pytest.mark.parametrize("name", ["wt", "factor", "SurveyWeight"])
def test_sampling_weights_are_detected_under_other_names(name):
    lives = make_lives()
    stratum_weights = np.where(lives["load"] < 0.5, 8.0, 20.0)
    assert_stops(
        lives.assign(**{name: np.where(lives["failed"], 1, stratum_weights)}), LIVES, "sampling weights"
    )


@pytest.mark.parametrize("has_dates", [False, True])
@pytest.mark.parametrize(("name", "is_blank_if_running"), [("left", False), ("previous_inspection", True)])
def test_inspection_bounds_are_detected_as_ages_and_as_dates(name, is_blank_if_running, has_dates):
    lives = make_lives()
    lower = lives["hours"] // 240 * 240
    lives["hours"] = lower + 240 * lives["failed"]
    lives[name] = lower.where(lives["failed"] | (not is_blank_if_running))
    if has_dates:
        lives["installed"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(lives.index, "D")
        for column in ("hours", name):
            lives[column] = lives["installed"] + pd.to_timedelta(lives[column], "h")
    assert_stops(lives, LIVES | ({"start": "installed"} if has_dates else {}), "last inspection")


def test_left_and_right_may_be_the_side_that_failed():
    lives = make_lives()
    lives["failed"] = np.where(lives["failed"], np.resize(["left", "right"], len(lives)), "none")
    assert read_fleet(lives, LIVES | {"running_value": "none"}).causes == ("left", "right")


@pytest.mark.parametrize("seed", range(5))
def test_missing_survivors_are_told_from_a_complete_run_to_failure_test(seed):
    complete = make_dated_lives(seed)
    returned = complete[complete["removed"] < "2024-01-01"]
    for unused, options in ((["days"], DATED), (["removed"], {"time": "days", "event": "failed"})):
        assert read_fleet(complete.drop(columns=unused), options).failure_count == len(complete)
        assert_stops(returned.drop(columns=unused), options, "Are the survivors missing")


@pytest.mark.parametrize("row_count", [300, 60_000])
def test_duplicates_are_detected_despite_new_ids(row_count):
    lives = make_lives(row_count=row_count).assign(heat=np.random.default_rng(1).normal(size=row_count))
    table = pd.concat([lives, lives[lives["failed"]].iloc[::5]]).sample(frac=1, random_state=0)
    table["id"] = [f"order {index}" for index in range(len(table))]
    assert_stops(table, LIVES, "rows duplicate another")
    assert read_fleet(table, LIVES | {"unit": "id"}).episode_count == len(table)


@pytest.mark.parametrize("row_count", [100, 2_000, 60_000])
@pytest.mark.parametrize(("load_decimals", "hour_decimals"), [(0, -2), (1, -1), (2, -2), (0, 0), (3, 0)])
def test_chance_duplicates_are_accepted(row_count, load_decimals, hour_decimals):
    lives = make_lives(row_count=row_count).round({"load": load_decimals, "hours": hour_decimals})
    assert read_fleet(lives, LIVES).episode_count == row_count


def test_identical_survivors_of_a_batch_are_accepted():
    rng = np.random.default_rng(0)
    batches = pd.DataFrame({"hardness": rng.normal(size=60), "follow_up": rng.uniform(300, 900, 60)})
    units = batches.loc[batches.index.repeat(20)]
    life = 1000 * rng.weibull(2, len(units))
    units = units.assign(hours=np.minimum(life, units["follow_up"]), failed=life <= units["follow_up"])
    assert read_fleet(units.drop(columns="follow_up"), LIVES).episode_count == len(units)


@pytest.mark.parametrize(("tag", "offset"), [("point", 0), ("channel", 0), ("channel", 1)])
def test_long_format_is_detected_under_other_names_and_staggered_times(tag, offset):
    table = make_log().melt(["pump", "hours", "failed"], var_name=tag, value_name="reading")
    table["hours"] += offset * (table[tag] == "heat")
    with pytest.raises(AmbiguousSchemaError, match=f'tag="{tag}", value="reading"'):
        read_fleet(table, LOG | {"layout": "log"})


def test_calendar_fields_and_dropouts_are_no_meter_restarts():
    log = make_log()
    day = log["hours"] // 10
    columns = {"day": day % 30 + 1, "phase": day % 12, "odometer": (5000 + log["hours"]).mask(day == 9, 0)}
    assert read_fleet(log.assign(**columns), LOG).episode_count == 20
    assert_stops(
        log.assign(km=log["hours"].mask(day > 15, log["hours"] - 150) * 37), LOG, '"km".*restarts 20'
    )


@pytest.mark.parametrize(
    ("transform", "has_time", "message"),
    [
        (lambda left, life: 100 * left / life, False, "percentage of each life"),
        (lambda left, life: life - left, False, "counts up"),
        (lambda left, life: life - left, True, "does not count down"),
        (lambda left, life: life, True, "does not count down"),
        (lambda left, life: left / 24 + 10, True, r"falls by 0\.0417"),
        (lambda left, life: np.sin(left**2 + life) + 2, False, "does not count down"),
    ],
)
def test_false_countdown_stops(transform, has_time, message):
    assert_stops(make_countdown(transform), COUNTDOWN | ({"time": "hours"} if has_time else {}), message)


@pytest.mark.parametrize(
    ("transform", "has_time"),
    [
        (lambda left, life: left, False),
        (lambda left, life: left / life, True),
        (lambda left, life: left.clip(upper=125), True),
    ],
)
def test_true_countdown_gives_the_lives(transform, has_time):
    log = make_countdown(transform)
    fleet = read_fleet(log, COUNTDOWN | ({"time": "hours"} if has_time else {}))
    # Without --time, ages count from the first reading, at 10 hours.
    np.testing.assert_allclose(
        fleet.episodes.end, log.groupby("pump")["hours"].max() - (0 if has_time else 10)
    )


@pytest.mark.parametrize("row", [0, 5])
def test_one_mistyped_time_is_no_meter_restart(row):
    log = make_log()
    fleet = read_fleet(log.assign(hours=log["hours"].mask(log.index == row, 1572)), LOG)
    np.testing.assert_array_equal(fleet.observations.age, log["hours"].drop(row))
    assert f"as in row {row + 1}," in fleet.notes[0]
