"""A declared missing-value code is read as an empty cell."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema

FLEET = pd.read_csv(CASES_DIRECTORY / "fleet.csv")
ROWS = [3, 40, 77]


def load_with_code(column, cell, codes, separator=",", decimal="."):
    frame = FLEET.copy()
    frame[column] = frame[column].astype(str).str.replace(".", decimal)
    frame.loc[ROWS, column] = cell
    Path("fleet.csv").write_text(frame.to_csv(index=False, sep=separator, decimal=decimal))
    return load_fleet(
        "fleet.csv", TableSchema.from_mapping({"time": "hours", "event": "failed", "missing_value": codes})
    )


@pytest.mark.parametrize(
    ("cell", "codes", "separator", "decimal"),
    [
        ("-9999", -9999, ",", "."),
        ("-9999.00", "-9999", ",", "."),
        ("-9.999e3", [1234, -9999.0], ",", "."),
        ("-9,999", "-9999", ",", "."),
        ("-999,9", "-999.9", ";", ","),
        ("-999,9", "-999,9", ";", ","),
        ("Bad Input", ["bad input", "-9999"], ",", "."),
    ],
)
def test_code_is_missing_in_any_spelling(cell, codes, separator, decimal):
    fleet = load_with_code("temp", cell, codes, separator, decimal)
    np.testing.assert_allclose(
        fleet.observations.features["temp"], FLEET["temp"].mask(FLEET.index.isin(ROWS))
    )
    assert "3 cell(s) in 1 column(s) hold a --missing-value" in " ".join(fleet.notes)


def test_valid_ages_and_events_that_equal_a_code_are_kept():
    fleet = load_with_code("temp", "0", [0, FLEET["hours"].sort_values().iloc[60]])
    np.testing.assert_allclose(fleet.episodes.end, FLEET["hours"])
    assert fleet.failure_count == FLEET["failed"].sum()


def test_code_in_place_of_a_time_is_rejected():
    with pytest.raises(InputError, match='row 5, column "hours"'):
        load_with_code("hours", "999999", 999999)
