"""Logs in a single table whose alarm column is blank while nothing happens."""

import numpy as np
import pandas as pd
import pytest

import harness
from harness.datasets.loading import load_fleet
from harness.fleet.idle_cells import IDLE_LEVEL
from harness.fleet.schema import TableSchema

ALARM_DELAY = 10


def make_alarm_table(fatal_code, harmless_code=None, seed=0):
    """Return an hourly log in which each pump fails `ALARM_DELAY` hours after `fatal_code`."""
    rng = np.random.default_rng(seed)
    failure_age = ALARM_DELAY + 5 + rng.geometric(1 / 100, 60)
    pump, hours = np.nonzero(np.arange(failure_age.max() + 1) <= failure_age[:, None])
    remaining = failure_age[pump] - hours
    alarm = np.where(rng.random(len(pump)) < 0.005, harmless_code, None)
    alarm[remaining == ALARM_DELAY] = fatal_code
    columns = {"pump": pump, "hours": hours, "failed": (remaining == 0).astype(int), "alarm": alarm}
    return pd.DataFrame(columns | {"flow": rng.normal(size=len(pump))}), remaining


def read_features(table):
    return load_fleet(table, TableSchema(time="hours", event="failed", unit="pump")).observations.features


@pytest.mark.parametrize("codes", [("E7", "E3"), ("trip",), (1,)])
def test_blank_is_level_of_alarm_column(codes):
    table, _ = make_alarm_table(*codes)
    alarm = read_features(table)["alarm"]
    assert (alarm == IDLE_LEVEL).sum() == table["alarm"].isna().sum()
    assert alarm.nunique() == len(codes) + 1


def test_sparse_measurement_and_optional_attribute_keep_blanks():
    table, _ = make_alarm_table("E7")
    table["oil"] = table["flow"].where(table["hours"] % 10 == 0) ** 2
    table["coating"] = table["pump"].map({0: "zinc", 1: "tin", 2: "zinc"})
    assert read_features(table)[["oil", "coating"]].isna().mean().min() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("codes", [("E7", "E3"), (1,)])
def test_alarm_announces_failure(codes, tmp_path):
    table, _ = make_alarm_table(*codes)
    result = harness.tune(
        table, "hours", "failed", unit="pump", horizons=[ALARM_DELAY], budget=10, jobs=1, out=tmp_path
    )
    later, remaining = make_alarm_table(*codes, seed=1)
    for hours_left, low, high in ((ALARM_DELAY - 2, 0.8, 1), (ALARM_DELAY + 2, 0, 0.1)):
        today = later[remaining >= hours_left].drop(columns="failed")
        rows = harness.predict(result.model, today, horizons=[ALARM_DELAY]).rows
        assert low <= rows[f"fail_within_{ALARM_DELAY}"].mean() <= high
