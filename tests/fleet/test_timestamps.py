"""Episodes and observations keep the dates of their table, in training and in prediction."""

import numpy as np
import pandas as pd
import pytest

from harness.datasets.loading import load_fleet
from harness.features.encoding import FeatureEncoder
from harness.features.prediction_input import read_prediction_input
from harness.features.training_schema import TrainingSchema
from harness.fleet.schema import TableSchema
from harness.io.reading import read_table

EPOCH = np.datetime64("2024-03-01T06:30:15", "ms")
DATE_COLUMNS = {"date", "installed", "since"}
LOG = {"pump": list("aaabb"), "date": [2, 3, 7, 4, 9], "failed": [0, 0, 1, 0, 0]}
INTERVALS = {"pump": list("aaab"), "since": [1, 3, 6, 4], "date": [3, 5, 8, 9], "failed": [0, 1, 0, 0]}
# The columns, the options, and the expected days of the observations, the entries and the ends.
CASES = {
    "lives": (
        {"installed": [1, 2], "date": [5, 9], "failed": [1, 0]},
        {"start": "installed"},
        ([1, 2], [1, 2], [5, 9]),
    ),
    "lives with entry and an open end": (
        {"installed": [1, 4], "since": [3, 3], "date": [5, np.nan], "failed": [1, 0]},
        {"start": "installed", "entry": "since", "as_of": "2024-03-21 06:30:15"},
        ([3, 4], [3, 4], [5, 20]),
    ),
    "log": (LOG, {"layout": "log"}, ([2, 3, 7, 4, 9], [2, 4], [7, 9])),
    "log with start": (
        LOG | {"installed": [0, 0, 0, 1, 1]},
        {"layout": "log", "start": "installed"},
        ([2, 3, 7, 4, 9], [2, 4], [7, 9]),
    ),
    "log with countdown": (
        LOG | {"left": ["6d", "5d", "1d", "7d", "2d"]},
        {"remaining": "left"},
        ([2, 3, 7, 4, 9], [2, 4], [8, 11]),
    ),
    "log with an idle meter": (
        LOG | {"meter": [10, 10, 35, 5, 6]},
        {"layout": "log", "time": "meter"},
        ([3, 7, 4, 9], [2, 4], [7, 9]),
    ),
    "intervals": (INTERVALS, {"layout": "intervals", "entry": "since"}, ([1, 3, 6, 4], [1, 6, 4], [5, 8, 9])),
    "repairs": (
        {"pump": list("aab"), "installed": [1, 1, 2], "date": [4, 9, 7], "failed": [1, 0, 0]},
        {"layout": "repairs", "start": "installed"},
        ([1, 4, 2], [1, 4, 2], [4, 9, 7]),
    ),
}


def convert_to_timestamps(days):
    return (EPOCH + pd.to_timedelta(days, unit="D")).to_numpy("datetime64[ms]")


def make_table(columns):
    dates = {name: convert_to_timestamps(columns[name]) for name in DATE_COLUMNS & set(columns)}
    return pd.DataFrame(columns | dates)


def read_fleet(columns, options):
    table = make_table(columns)
    roles = {"time": "date", "event": "failed", "unit": "pump" if "pump" in table else None}
    return load_fleet(table[::-1] if "pump" in table else table, TableSchema.from_mapping(roles | options))


@pytest.mark.parametrize("time_unit", ["hours", "days"])
@pytest.mark.parametrize("name", CASES)
def test_training_keeps_timestamps(name, time_unit):
    columns, options, expected_days = CASES[name]
    fleet = read_fleet(columns, options | {"time_unit": time_unit})
    actual = fleet.observations.timestamp, fleet.episodes.entry_timestamp, fleet.episodes.end_timestamp
    for timestamps, days in zip(actual, expected_days, strict=True):
        np.testing.assert_array_equal(timestamps, convert_to_timestamps(days), strict=True)
    assert fleet.episodes.select_rows(np.array([1])).end_timestamp == fleet.episodes.end_timestamp[1]


@pytest.mark.parametrize(
    ("name", "expected_days"),
    [("log", [4, 9]), ("log with an idle meter", [4, 9]), ("intervals", [6, 4]), ("repairs", [4, 2])],
)
def test_prediction_keeps_timestamps_of_running_episodes(name, expected_days):
    columns, options, _ = CASES[name]
    fleet = read_fleet(columns, options)
    encoding = FeatureEncoder.from_features(fleet.observations.features)
    units = read_prediction_input(
        read_table(make_table(columns)), TrainingSchema.from_fleet(fleet), encoding, None, None, 100
    )
    np.testing.assert_array_equal(units.observations.timestamp, convert_to_timestamps(expected_days))


def test_dates_that_decrease_with_age_are_not_timestamps():
    columns = LOG | {"meter": [101, 102, 103, 101, 102], "date": [9, 2, 7, 4, 9]}
    fleet = read_fleet(columns, {"layout": "log", "time": "meter"})
    assert fleet.observations.timestamp is None


def test_table_without_dates_has_no_timestamps():
    fleet = read_fleet({"hours": [5, 9], "failed": [1, 0]}, {"time": "hours"})
    assert fleet.observations.timestamp is None
    assert fleet.episodes.select_rows(np.array([0])).end_timestamp is None
