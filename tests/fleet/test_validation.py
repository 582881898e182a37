"""Validation of a training log: what is set aside, and what is not."""

import numpy as np
import pandas as pd
import pytest
from conftest import skip_or_fail

from harness.datasets import cmapss
from harness.datasets.download import find_data_file
from harness.datasets.loading import load_fleet
from harness.datasets.synthetic import make_pump_log
from harness.exceptions import InputError
from harness.features.training_schema import TrainingSchema
from harness.fleet.drift import describe_age_shift, describe_sensor_shifts
from harness.fleet.fleet import build_fleet_from_log
from harness.fleet.schema import TableSchema
from harness.fleet.sensor_faults import validate_readings
from harness.fleet.sensor_profiles import learn_log_profile

LOG = make_pump_log(30, 1, 0.3)[0]
LATER_ROW_COUNT = LOG.groupby("pump").cumcount(ascending=False)


def load_example_fleet(log, **options):
    return load_fleet(
        log, TableSchema.from_mapping({"unit": "pump", "time": "hours", "event": "failed"} | options)
    )


def count_cautioned_units(training, readings):
    """Return how many units of `readings` get a caution from validation against `training`."""
    profile = learn_log_profile(training)
    readings, faults = validate_readings(readings, profile)
    age = pd.Series(readings.age).groupby(readings.episode).max().to_numpy()
    shifts = describe_sensor_shifts(readings, profile) + describe_age_shift(
        readings, age, profile, training.age.max()
    )
    return len(age) if shifts else faults["life"].nunique()


@pytest.mark.parametrize("code", [-9999, -999.9, -1, 0, 9999, 32767, 65535, -7777, 3.4e38])
def test_codes_are_set_aside_in_training(code):
    is_damaged = LOG["pump"].isin(["P1-002", "P1-005"]) & LATER_ROW_COUNT.isin([1, 4, 5, 6])
    fleet = load_example_fleet(LOG.assign(flow=LOG["flow"].mask(is_damaged, code)))
    np.testing.assert_array_equal(fleet.observations.features["flow"], LOG["flow"].mask(is_damaged))
    assert f'code {code:.10g} in "flow", 2 unit(s): P1-002, P1-005' in " ".join(fleet.notes)


def test_frequent_code_is_set_aside_unless_the_column_is_kept():
    log = LOG.assign(flow=LOG["flow"].mask(np.random.default_rng(0).random(len(LOG)) < 0.3, -999))
    np.testing.assert_array_equal(
        load_example_fleet(log).observations.features["flow"].isna(), log["flow"] == -999
    )
    np.testing.assert_array_equal(
        load_example_fleet(log, keep="flow").observations.features["flow"], log["flow"]
    )


def test_frozen_and_silent_sensors_are_named_in_training():
    is_frozen, is_silent = ((LOG["pump"] == pump) & (LATER_ROW_COUNT < 10) for pump in ("P1-003", "P1-004"))
    fleet = load_example_fleet(
        LOG.assign(flow=LOG["flow"].mask(is_frozen).ffill(), current=LOG["current"].mask(is_silent))
    )
    np.testing.assert_array_equal(fleet.observations.features["flow"], LOG["flow"].mask(is_frozen))
    assert 'Frozen sensor in "flow", 1 unit(s): P1-003' in " ".join(fleet.notes)
    assert 'Silent sensor in "current", 1 unit(s): P1-004' in " ".join(fleet.notes)


def test_meter_that_rolls_over_is_continued_in_training():
    fleet = load_example_fleet(LOG.assign(hours=LOG["hours"] % 3000), layout="log")
    np.testing.assert_array_equal(fleet.observations.age, LOG["hours"])
    np.testing.assert_array_equal(fleet.observations.features["flow"], LOG["flow"])
    assert 'Meter restart in "hours"' in " ".join(fleet.notes)


def make_irregular_sensors(seed, unit_count=100, row_count=80):
    """Return valid readings of sensors that resemble faulty ones."""
    rng, shape = np.random.default_rng(seed), (unit_count, row_count)
    step, noise = np.broadcast_to(np.arange(row_count), shape), rng.normal(size=shape)
    per_unit = rng.random((unit_count, 1))
    sensors = {
        "constant": np.full(shape, 5.0),
        "attribute": np.broadcast_to(per_unit.round(1), shape),
        "flag": rng.random(shape) < 0.02,
        "sign": rng.integers(-1, 2, shape),
        "counter": (rng.random(shape) < 0.05).cumsum(axis=1),
        "mostly zero": (rng.random(shape) < 0.1) * rng.integers(8, 200, shape),
        "idling": (rng.random(shape) < 0.8) * (1500 + noise),
        "coarse": (noise / 2 + step / 40).round(),
        "often blank": np.where(rng.random(shape) < 0.5, np.nan, noise),
        "weekly": np.where(step % 7, np.nan, noise),
        "held between samples": np.repeat(noise[:, ::10], 10, axis=1),
        "optional": np.where(per_unit < 0.3, np.nan, noise),
        "saturating": np.minimum(step / 6 + noise / 5, 10),
        "percentage": rng.integers(0, 101, shape),
    }
    features = pd.DataFrame({name: values.ravel() for name, values in sensors.items()}, dtype=float)
    life = np.repeat(np.arange(unit_count), row_count)
    return build_fleet_from_log("", features, life, step.ravel(), life < 0).observations


def test_constant_discrete_and_sparse_sensors_are_valid():
    training = make_irregular_sensors(0)
    validated, _ = validate_readings(training, learn_log_profile(training))
    pd.testing.assert_frame_equal(validated.features, training.features)
    assert count_cautioned_units(training, make_irregular_sensors(1, 300)) < 0.02 * 300


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("vibration", [7, 12, 30, 99, 400, 999]),
        ("vibration", [7, 15, 40, 100, 100, 100]),
        ("vibration", [80, 85, 83]),
        ("flow", [40, 25, 12, 4, 0, 0]),
    ],
)
def test_runaway_degradation_is_not_set_aside(column, values):
    training, log = load_example_fleet(LOG).observations, LOG.copy()
    log.loc[log.index[-len(values) :], column] = values
    readings = training._replace(features=training.features.assign(**{column: log[column]}))
    validated, _ = validate_readings(readings, learn_log_profile(training))
    pd.testing.assert_frame_equal(validated.features, readings.features)


def test_stored_keys_of_the_profile():
    profile = TrainingSchema.from_fleet(load_example_fleet(LOG)).to_dict()["log_profile"]
    assert list(profile) == ["sensors", "initial_age", "reading_interval", "event_count_columns"]
    assert list(profile["sensors"]["flow"]) == [
        "valid_range",
        "near_code_margin",
        "frozen_repeat_count",
        "silent_row_count",
        "is_optional",
        "initial_range",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("subset", cmapss.SUBSETS)
def test_cmapss_is_unchanged_and_gets_no_caution(subset):
    paths = [find_data_file("cmapss", [f"{part}_{subset}.txt"], None) for part in ("train", "test")]
    if not all(paths):
        skip_or_fail("C-MAPSS's training and test files are not here.")
    fleet, (raw, test) = (
        load_fleet(paths[0], TableSchema()),
        (cmapss.convert_to_fleet(cmapss.read_log(path)) for path in paths),
    )
    columns = list(fleet.observations.features)
    # A table's units are ordered by their names as text: 1, 10, 100.
    order = np.argsort((raw.observations.episode + 1).astype(str), kind="stable")
    expected = raw.observations.features[columns].iloc[order].reset_index(drop=True)
    pd.testing.assert_frame_equal(fleet.observations.features, expected, check_exact=True)
    np.testing.assert_array_equal(fleet.observations.age, raw.observations.age[order])
    # Every reading that is set aside is a fault, so none is.
    assert (
        count_cautioned_units(
            fleet.observations, test.replace_features(test.observations.features[columns]).observations
        )
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hust", "xjtu"])
def test_battery_cells_rarely_get_a_caution(name):
    """Each cell is held out in one of five folds, and validated at four points of its life."""
    if not (path := find_data_file("batteries", [f"{name}.parquet"], None)):
        skip_or_fail("The battery logs are not here.")
    log = pd.read_parquet(path).replace([np.inf, -np.inf], np.nan)
    cell, cycle = pd.factorize(log.pop("cell"))[0], log.pop("cycle").to_numpy()
    life_fraction = cycle / np.bincount(cell)[cell]

    def select_readings(mask):
        return build_fleet_from_log(
            "", log[mask].astype(float), cell[mask], cycle[mask], cycle[mask] < 0
        ).observations

    fractions = (0.25, 0.5, 0.75, 1)
    cautioned_count = sum(
        count_cautioned_units(
            select_readings(cell % 5 != fold),
            select_readings((cell % 5 == fold) & (life_fraction <= fraction)),
        )
        for fold in range(5)
        for fraction in fractions
    )
    print(f"{name}: {cautioned_count} of {len(fractions) * (cell.max() + 1)} forecasts have a caution")
    assert cautioned_count < 0.02 * len(fractions) * (cell.max() + 1)


def test_restart_in_shuffled_training_rows_is_an_error():
    is_restarted = (LOG["pump"] == "P1-002") & (LATER_ROW_COUNT < 5)
    hours = LOG["hours"].copy()
    hours[is_restarted] = LOG["hours"][LOG["pump"] == "P1-002"][:5].to_numpy()
    log = LOG.assign(hours=hours, failed=LOG["failed"] * ~is_restarted).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r'"hours" seems to restart in 1 unit\(s\): P1-002'):
        load_example_fleet(log, layout="log")
