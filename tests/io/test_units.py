"""Numbers with percent signs and measurement units, within a table and between training and prediction."""

import numpy as np
import pandas as pd
import pytest

from harness.exceptions import InputError
from harness.fleet.feature_columns import read_feature
from harness.io.cells import read_numbers
from harness.io.reading import read_table
from harness.io.training_units import find_column_units, match_training_units


def make_table(cells):
    return read_table(pd.DataFrame({"x": cells}))


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["68%", "40.1 %", "", "-5%"], [0.68, 0.401, np.nan, -0.05], "%"),
        (["68%", "0.4", "0.55", "0"], [0.68, 0.4, 0.55, 0], "%"),
        (["68%", "40", "55%", "90%"], [0.68, 0.4, 0.55, 0.9], "%"),
        (["68,5%", "40%"], [0.685, 0.4], "%"),
        (["61.2 °C", "-3°c", "70 deg C", "n/a", "65 \u2103", "66"], [61.2, -3, 70, np.nan, 65, 66], "°C"),
        (["61,2\u00a0°C", "59 °C"], [61.2, 59], "°C"),
        (["1,200.5 rpm", "980 RPM"], [1200.5, 980], "rpm"),
        (["2.5 m³/h", "3 m3/h"], [2.5, 3], "m3/h"),
        (["220V", "231V"], [220, 231], "V"),
        (["5 W", "7 W"], [5, 7], "W"),
        (["12 strokes", "15 strokes"], [12, 15], "strokes"),
        (["$5", "$7.50"], [5, 7.5], "$"),
    ],
)
def test_quantities_are_parsed_with_their_unit(cells, expected, unit):
    numbers = read_numbers(make_table(cells), "x")
    np.testing.assert_array_equal(numbers.values, expected)
    assert numbers.unit == unit


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["61.2 °C", "60 °C", "142 °F"], "row 3.*is in °F, but other cells are in °C"),
        (["5 bar", "6 bar", "80 psi", "600 kPa"], "row 3.*is in psi"),
        (["5 MW", "6 MW", "7 mW"], "row 3.*is in mW"),
        (["61.2C", "60.5C", "142.1F"], "row 3.*is in °F"),
        (["$5", "$7", "€6"], "row 3.*is in €"),
        (["50%", "60%", "5"], "row 3.*could be 5% or 500%"),
        (["800", "900", "1.2k"], "row 3.*is not a number"),
        (["5000", "6000", "7 km"], "row 3.*is not a number"),
    ],
)
def test_inconsistent_units_are_rejected(cells, message):
    with pytest.raises(InputError, match=message):
        read_feature(make_table(cells), "x", None)


@pytest.mark.parametrize(
    "cells",
    [["1A", "2A", "3A", "4B"], ["1.6 TDI", "2.0 GTI"], ["1st", "2nd"], ["50% glycol", "water", "oil"]],
)
def test_labels_that_start_with_digits_stay_labels(cells):
    assert read_feature(make_table(cells), "x", None).tolist() == [cell.lower() for cell in cells]


def test_durations_are_converted_to_hours():
    assert read_feature(make_table(["2 days", "5 h"]), "x", None).tolist() == [48, 5]


@pytest.mark.parametrize(
    ("training_cells", "cells", "expected"),
    [
        (["0.2", "0.9"], ["68%", "5%"], [0.68, 0.05]),
        (["20", "90"], ["68%", "5%"], [68, 5]),
        (["0", "100"], ["68%"], [68]),
        (["0", "1"], ["0.5%"], [0.005]),
        (["0.1", "1.2"], ["0.5%"], [0.5]),
        (["20%", "90%"], ["0.68", "0.05"], [0.68, 0.05]),
        (["20%", "90%"], ["68", "5"], [0.68, 0.05]),
        (["20%", "90%"], ["68%"], [0.68]),
        (["20 °C", "90 °C"], ["61.2"], [61.2]),
        (["0.2", "0.9"], ["68"], [68]),
    ],
)
def test_prediction_values_take_training_scale(training_cells, cells, expected):
    training = make_table(training_cells)
    training_ranges = {"x": read_numbers(training, "x").values}
    matched = match_training_units(make_table(cells), training_ranges, find_column_units(training, ["x"]))
    np.testing.assert_array_equal(read_numbers(matched, "x").values, expected)


def test_prediction_unit_must_equal_training_unit():
    with pytest.raises(InputError, match='"x" is in °F, but was in °C in training'):
        match_training_units(make_table(["70 °F"]), {"x": (20, 90)}, {"x": "°C"})
