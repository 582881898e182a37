"""Reading a log in which failure is a threshold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from harness.datasets.loading import load_fleet
from harness.datasets.logs import load_log
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema

ROLES = {"unit": "unit", "time": "hours"}


def make_log():
    """Return units whose wear grows by 1, 2 and 0.25 an hour, and whose flow falls by 0.5, 0.5 and 2."""
    unit, hours = np.divmod(np.arange(63), 21)
    return pd.DataFrame(
        {
            "unit": unit,
            "hours": hours,
            "wear": np.array([1, 2, 0.25])[unit] * hours,
            "flow": 50 - np.array([0.5, 0.5, 2])[unit] * hours,
        }
    )


def read_log(log, **options):
    return load_fleet(log, TableSchema.from_mapping(ROLES | options))


@pytest.mark.parametrize(
    ("options", "expected_end", "expected_failed"),
    [
        ({"upper_threshold": "Wear=15"}, [15, 8, 20], [True, True, False]),
        ({"lower_threshold": {"flow": 21}}, [20, 20, 15], [False, False, True]),
        ({"upper_threshold": "wear=15", "lower_threshold": "flow=21"}, [15, 8, 15], [True, True, True]),
        ({"upper_threshold": "wear=100"}, [20, 20, 20], [False, False, False]),
    ],
)
def test_life_ends_at_first_crossing(options, expected_end, expected_failed):
    fleet = read_log(make_log().sample(frac=1, random_state=0), **options)
    assert_array_equal(fleet.episodes.end, expected_end)
    assert_array_equal(fleet.episodes.failed, expected_failed)
    assert_array_equal(np.bincount(fleet.observations.episode), np.add(expected_end, 1))
    assert list(fleet.observations.features) == ["flow", "wear"]


def test_codes_and_blanks_are_not_crossings():
    log = make_log()
    log.loc[[15, 47], "wear"] = np.nan, 9999
    assert_array_equal(read_log(log, upper_threshold="wear=15").episodes.end, [16, 8, 20])


def test_single_precision_reading_reaches_its_decimal_value():
    log = make_log().assign(flow=lambda log: np.float32(1.62 + (log["hours"] - 10).abs() / 100))
    assert_array_equal(read_log(log, lower_threshold="flow=1.62").episodes.end, [10, 10, 10])


def test_recorded_events_keep_their_causes_unless_a_crossing_is_earlier():
    log = make_log().assign(status="ok")
    log.loc[[20, 41, 62], "status"] = "seal", "seal", "motor"
    fleet = read_log(log, event="status", running_value="ok", upper_threshold="wear=20")
    assert [fleet.causes[code - 1] for code in fleet.episodes.cause] == ["seal", "threshold", "motor"]
    assert_array_equal(fleet.episodes.end, [20, 10, 20])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upper_threshold": "flow=21"}, "3 of 3 units .* use lower_threshold"),
        ({"upper_threshold": "hours=5"}, "expects a sensor's column"),
        ({"upper_threshold": "wear=5", "drop": "wear"}, "expects a sensor's column"),
        ({"upper_threshold": "site=5"}, "needs numeric readings"),
        ({"upper_threshold": "wear=5", "layout": "lives"}, "upper_threshold= is for layout=.log"),
    ],
)
def test_invalid_threshold_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        read_log(make_log().assign(site="north"), **options)


def test_benchmark_rejects_log_without_crossings():
    with pytest.raises(InputError, match="no unit reaches a threshold"):
        load_log(make_log(), upper_threshold="wear=100", **ROLES)
