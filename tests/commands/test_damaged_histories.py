"""A damaged history gets a caution, and never a lower probability of failure than its undamaged rows give."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY

from harness import load_model, predict, tune
from harness.datasets.synthetic import READING_INTERVAL_HOURS, make_pump_log
from harness.exceptions import InputError

PUMP_COLUMNS = {"unit": "pump", "time": "hours", "event": "failed"}
SENSORS = ["vibration", "flow", "temperature", "current"]
HORIZONS = [150, 400]
PROBABILITY_COLUMNS = [f"fail_within_{horizon}" for horizon in HORIZONS]
TODAY = pd.Timestamp("2024-06-01")


def add_dates(log, last_date):
    """Date each pump's rows so that its last is on `last_date`."""
    hours_to_end = log.groupby("pump")["hours"].transform("max") - log["hours"]
    return log.assign(date=last_date - pd.to_timedelta(hours_to_end, "h"))


def count_later_rows(log):
    return log.groupby("pump").cumcount(ascending=False)


def make_worn_fleet(seed, unit_count=20):
    """Return a log of pumps that have two to six rows left before they fail."""
    log, lifetimes = make_pump_log(unit_count, seed, 0)
    hours_left = READING_INTERVAL_HOURS * pd.Series(
        np.random.default_rng(seed).integers(2, 7, unit_count), lifetimes.index
    )
    return log[log["hours"] <= log["pump"].map(lifetimes - hours_left)].reset_index(drop=True)


def make_dated_model(model):
    """Return the same forecaster, reading its ages from dates, so that `as_of` gives any moment."""
    columns = model.template.columns.merge_options({"time": "date"})
    schema = model.template._replace(columns=columns, time_unit="hours", first_observed={"another pump": 0.0})
    return replace(model, template=schema)


def remove_profile(model):
    """Return the model as formats 2 and 3 store it."""
    return replace(model, template=model.template._replace(log_profile=None, event_labels=()))


def predict_by_pump(model, log, **options):
    return predict(model, log, HORIZONS, **options).rows.set_index("pump").sort_index()


def assert_all_have_caution(rows, pattern):
    assert rows["caution"][~rows["caution"].str.contains(pattern)].to_dict() == {}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    log = make_pump_log(100, 1, 0.3)[0]
    return load_model(tune(log, budget=4, jobs=1, out=tmp_path_factory.mktemp("run"), **PUMP_COLUMNS).folder)


def make_overwrite_damage(columns, value):
    def apply_damage(log, is_damaged):
        return log.assign(**{name: log[name].mask(is_damaged, value) for name in columns})

    return apply_damage


def make_freeze_damage(columns):
    def apply_damage(log, is_damaged):
        return log.assign(**{name: log[name].mask(is_damaged).ffill() for name in columns})

    return apply_damage


def restart_meter(log, is_damaged):
    last_age = log["hours"].mask(is_damaged).ffill()
    return log.assign(hours=log["hours"].mask(is_damaged, log["hours"] - last_age))


def roll_meter_over(log, is_damaged):
    return restart_meter(log, is_damaged).assign(
        hours=lambda log: log["hours"] - READING_INTERVAL_HOURS * is_damaged
    )


def restart_and_reverse(log, is_damaged):
    return restart_meter(log, is_damaged)[::-1]


def restart_and_shuffle(log, is_damaged):
    return restart_meter(log, is_damaged).sample(frac=1, random_state=0)


def restart_and_shuffle_with_dates(log, is_damaged):
    return restart_and_shuffle(add_dates(log, TODAY), is_damaged)


# The damage, its caution, and the minimum number of rows that it covers.
DAMAGES = {
    **{
        f"code {code}": (make_overwrite_damage([column], code), "missing-value code", 1)
        for column, code in [
            ("vibration", -9999),
            ("vibration", -1),
            ("vibration", 0),
            ("vibration", -999),
            ("flow", 9999),
            ("flow", 32767),
            ("flow", 65535),
        ]
    },
    "uncommon code": (make_overwrite_damage(["flow"], 8888.8), "missing-value code|implausible jump", 1),
    "code in all sensors": (make_overwrite_damage(SENSORS, -9999), "missing-value code", 1),
    "code in the condition": (make_overwrite_damage(["speed"], -9999), "missing-value code", 1),
    "one silent": (make_overwrite_damage(["vibration"], np.nan), "silent sensor", 1),
    "two silent": (make_overwrite_damage(["vibration", "flow"], np.nan), "silent sensor", 1),
    "all silent": (make_overwrite_damage(SENSORS, np.nan), "silent sensor", 1),
    "blank condition": (make_overwrite_damage(["speed"], np.nan), "silent sensor", 1),
    "one frozen": (make_freeze_damage(["flow"]), "frozen sensor", 4),
    "all frozen": (make_freeze_damage(SENSORS), "frozen sensor", 4),
    "stuck at a healthy value": (make_overwrite_damage(["vibration"], 2.87), "frozen sensor", 5),
    "meter restart": (restart_meter, "meter restart", 1),
    "meter rollover": (roll_meter_over, "meter restart", 1),
    "restart, newest first": (restart_and_reverse, "meter restart", 1),
    "restart, shuffled with dates": (restart_and_shuffle_with_dates, "meter restart", 1),
}


@pytest.mark.parametrize("has_profile", [True, False], ids=["format 4", "format 3"])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(DAMAGES, 10)))
def test_damage_gets_a_caution_and_never_lowers_the_probability(model, seed, name, has_profile):
    apply_damage, caution, min_row_count = DAMAGES[name]
    model, log = model if has_profile else remove_profile(model), make_worn_fleet(2 * seed + has_profile)
    pumps = log["pump"].unique()
    row_counts = pd.Series(np.random.default_rng(seed).integers(min_row_count, 16, len(pumps)), pumps)
    is_damaged = count_later_rows(log) < log["pump"].map(row_counts)
    expected = predict_by_pump(make_dated_model(model), add_dates(log, TODAY)[~is_damaged], as_of=str(TODAY))
    actual = predict_by_pump(model, apply_damage(log, is_damaged))
    assert_all_have_caution(actual, caution)
    np.testing.assert_allclose(actual["age"], expected["age"])
    np.testing.assert_array_less(expected[PROBABILITY_COLUMNS] - 0.02, actual[PROBABILITY_COLUMNS])


def test_restart_in_shuffled_rows_is_an_error(model):
    log = make_worn_fleet(3)
    with pytest.raises(InputError, match=r'"hours" seems to restart in 1 unit\(s\): P3-002\.'):
        predict(model, restart_and_shuffle(log, (log["pump"] == "P3-002") & (count_later_rows(log) < 5)))


@pytest.mark.parametrize("time_source", ["date", "hours"])
def test_stopped_log_is_forecast_for_the_fleets_date(model, time_source):
    log = add_dates(make_worn_fleet(3), TODAY)
    is_stopped = log["pump"] <= "P3-008"
    log = log[~is_stopped | (count_later_rows(log) >= 12)]
    expected = predict_by_pump(make_dated_model(model), log, as_of=str(TODAY))
    actual = predict_by_pump(make_dated_model(model) if time_source == "date" else model, log)
    assert actual["caution"].str.contains("log stopped").tolist() == [True] * 8 + [False] * 12
    np.testing.assert_allclose(actual[PROBABILITY_COLUMNS], expected[PROBABILITY_COLUMNS], atol=0.02)


def test_log_that_stopped_a_lifetime_ago_is_not_healthy(model):
    young = make_pump_log(2, 4, 0)[0].groupby("pump").head(8)
    log = add_dates(young, TODAY - pd.to_timedelta(20_000 * (young["pump"] == "P4-001"), "h"))
    stopped, current = predict_by_pump(make_dated_model(model), log).itertuples()
    assert (stopped.caution, current.caution) == ("outlived peers; log stopped", "")
    assert current.fail_within_400 < 0.02
    assert stopped.fail_within_400 == pytest.approx(
        -np.expm1(-400 * model.fitted.age_baseline.pooled.tail_hazard_rate)
    )


@pytest.mark.parametrize("time_source", ["restarting meter", "continuing meter", "date"])
def test_reused_id_is_forecast_from_the_latest_life(model, time_source):
    current, previous = make_worn_fleet(5), make_pump_log(20, 6, 0)[0]
    previous["pump"] = previous["pump"].str.replace("P6", "P5")
    current = current[current["hours"] > 0] if time_source == "continuing meter" else current
    expected = predict_by_pump(model, current)
    if time_source == "continuing meter":
        current = current.assign(
            hours=current["hours"] + current["pump"].map(previous.groupby("pump")["hours"].max())
        )
    if time_source == "date":
        model, current = make_dated_model(model), add_dates(current, TODAY)
        previous = add_dates(previous, TODAY - pd.Timedelta(days=900))
    actual = predict_by_pump(model, pd.concat([previous, current]))
    assert_all_have_caution(actual, "reused ID")
    pd.testing.assert_frame_equal(
        actual[["age", *PROBABILITY_COLUMNS]], expected[["age", *PROBABILITY_COLUMNS]], atol=1e-5
    )


def test_id_that_failed_in_training_does_not_inherit_its_age():
    log = add_dates(make_pump_log(4, 7, 0)[0], TODAY).drop(columns="hours")
    log.loc[log["pump"] == "P7-004", "failed"] = 0
    model = load_model(tune(log, "date", "failed", unit="pump", budget=1, jobs=1).folder)
    later = add_dates(make_pump_log(4, 7, 0)[0].groupby("pump").head(3), TODAY + pd.Timedelta(hours=500))
    rows = predict_by_pump(model, later.drop(columns="failed"))
    assert rows["age"].tolist() == [100, 100, 100, make_pump_log(4, 7, 0)[1]["P7-004"] + 500]
    assert rows["caution"].str.contains("reused ID").tolist() == [True, True, True, False]


def test_age_baseline_bounds_a_unit_without_readings(model):
    log = make_worn_fleet(8)
    rows = predict_by_pump(model, log.assign(**dict.fromkeys(SENSORS, np.nan)))
    baseline_probability = 1 - model.fitted.age_baseline.pooled.predict_survival(
        rows["age"].to_numpy(), np.array(HORIZONS)
    )
    assert_all_have_caution(rows, "silent sensor")
    np.testing.assert_array_less(baseline_probability - 1e-6, rows[PROBABILITY_COLUMNS])


@pytest.mark.parametrize("has_profile", [True, False])
def test_valid_logs_in_any_row_order_get_no_new_caution(model, has_profile):
    model, log = model if has_profile else remove_profile(model), make_worn_fleet(9, 60)
    expected = predict_by_pump(model, log)
    assert set(expected["caution"]) <= {"", "outlived peers"}
    is_early = log["hours"] < 500
    for reordered in (
        log[::-1],
        log.sample(frac=1, random_state=1),
        log.sort_values("hours"),
        pd.concat([log[~is_early], log[is_early]]),
        pd.concat([log[log["hours"] != 300], log[log["hours"] == 300]]),
        pd.concat([log[is_early], log]),
    ):
        actual = predict_by_pump(model, reordered)
        columns = ["age", *PROBABILITY_COLUMNS, "caution"]
        pd.testing.assert_frame_equal(actual[columns], expected[columns], atol=1e-5)


@pytest.mark.parametrize("column", ["vibration", "temperature"])
def test_scaled_sensor_is_a_fleet_shift(model, column):
    log = make_worn_fleet(9)
    result = predict(model, log.assign(**{column: 1.4 * log[column]}))
    assert_all_have_caution(result.rows, "fleet shift")
    assert f'Fleet shift in "{column}"' in " ".join(result.notes)


@pytest.mark.parametrize("has_profile", [True, False])
@pytest.mark.parametrize("factor", [1 / 24, 24])
def test_ages_in_another_unit_are_a_fleet_shift(model, factor, has_profile):
    log = make_worn_fleet(9)
    result = predict(model if has_profile else remove_profile(model), log.assign(hours=factor * log["hours"]))
    assert_all_have_caution(result.rows, "fleet shift")
    assert "same unit of time" in " ".join(result.notes)


def test_young_fleet_and_recent_rows_are_no_fleet_shift(model):
    log = make_worn_fleet(9).groupby("pump")
    for rows in (log.head(4), log.tail(4)):
        assert not predict(model, rows).rows["caution"].str.contains("fleet shift").any()


def test_declared_codes_are_missing_values(model):
    log = make_worn_fleet(9)
    is_damaged = count_later_rows(log) < 2
    damaged, expected = (
        make_overwrite_damage(["flow"], 77.777)(log, is_damaged),
        make_overwrite_damage(["flow"], np.nan)(log, is_damaged),
    )
    columns = model.template.columns.merge_options({"missing_value": ["77.777"]})
    trained_with_code = replace(model, template=model.template._replace(columns=columns))
    for actual in (predict(model, damaged, missing_value=77.777), predict(trained_with_code, damaged)):
        expected_rows = predict(model, expected).rows
        pd.testing.assert_frame_equal(
            actual.rows.drop(columns="model_id"), expected_rows.drop(columns="model_id")
        )


def test_notes_name_units_and_stay_short(model):
    log = make_worn_fleet(9, 60)
    notes = predict(model, make_overwrite_damage(["flow"], -9999)(log, count_later_rows(log) == 1)).notes
    [note] = [note for note in notes if "code" in note]
    assert note.startswith('Missing-value code -9999 in "flow", 60 unit(s): P9-001, P9-002,')
    assert len(note) < 200


@pytest.fixture(scope="module")
def case_model(tmp_path_factory):
    return tune(
        CASES_DIRECTORY / "log_wear.csv",
        budget=2,
        jobs=1,
        out=tmp_path_factory.mktemp("case"),
        **PUMP_COLUMNS,
    ).model


def test_case_with_one_code(case_model):
    undamaged, damaged = (
        predict(case_model, CASES_DIRECTORY / name, [100]).rows
        for name in ("log_today.csv", "log_today_sentinel.csv")
    )
    assert set(undamaged["caution"]) == {""}
    assert set(damaged["caution"]) == {"missing-value code"}
    assert damaged["fail_within_100"].min() > 0.8


def test_case_with_a_silent_sensor(case_model):
    log = pd.read_csv(CASES_DIRECTORY / "log_today_silent.csv")
    actual = predict(case_model, log, [100]).rows
    # An age counts from the first row, which is at 20 hours in this file.
    dated_model, dated = make_dated_model(case_model), add_dates(log, TODAY)
    first_dates = dated.groupby("pump")["date"].min() - pd.Timedelta(hours=20)
    first_seen = ((first_dates - pd.Timestamp(0)) / pd.Timedelta(hours=1)).rename(str.lower).to_dict()
    dated_model = replace(dated_model, template=dated_model.template._replace(first_observed=first_seen))
    expected = predict(dated_model, dated.dropna(), [100], as_of=str(TODAY)).rows
    assert set(actual["caution"]) == {"silent sensor"}
    np.testing.assert_allclose(actual["fail_within_100"], expected["fail_within_100"], atol=0.02)


def test_case_with_a_meter_restart(case_model):
    undamaged, damaged = (
        predict(case_model, CASES_DIRECTORY / name, [100]).rows
        for name in ("log_today.csv", "log_today_meter_reset.csv")
    )
    assert set(damaged["caution"]) == {"meter restart"}
    pd.testing.assert_series_equal(damaged["age"], undamaged["age"])
    assert damaged["fail_within_100"].min() > 0.8


@pytest.mark.slow
def test_models_of_different_causes_are_both_kept():
    log = pd.read_csv(CASES_DIRECTORY / "log_causes.csv").groupby("pump").tail(3)
    options = PUMP_COLUMNS | {"running_value": "running", "budget": 0.2, "jobs": 1}
    directories = {cause: tune(log, event_value=cause, **options).folder for cause in ("seal", "bearing")}
    for cause, directory in directories.items():
        causes = load_model(directory).causes
        assert [causes.names[code - 1] for code in causes.target_codes] == [cause]
    with pytest.raises(InputError, match="holds another run"):
        tune(log, event_value="bearing", out=directories["seal"], **options)
