"""Which units `predict` lists, and in which order."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY

from harness import predict, tune
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema

SPACE = {"ntree": 20, "mtry": 1, "nodesize": 15, "nodedepth": "none", "nsplit": 10, "splitrule": "logrank"}
LIVES = pd.read_csv(CASES_DIRECTORY / "lives.csv")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tune(LIVES, "hours", "failed", space=SPACE, jobs=1, out=tmp_path_factory.mktemp("run")).model


def replace_schema(model, layout="lives", event_labels=(), **options):
    """Return the same forest as if it had been trained on a table with these column options."""
    columns = TableSchema.from_mapping({"time": "hours", "event": "failed"} | options)
    time_unit = "days" if "start" in options else None
    schema = model.template._replace(
        layout=layout, columns=columns, event_labels=event_labels, time_unit=time_unit
    )
    return replace(model, template=schema)


def test_failed_units_are_left_out(model):
    result = predict(model, LIVES, age="hours")
    assert result.rows.index.tolist() == LIVES.index[LIVES["failed"] == 0].tolist()
    assert len(result.rows) == 171
    assert "129 unit(s) have failed, and are left out." in result.notes


def test_status_applies_unless_the_age_is_hypothetical(model):
    assert len(predict(model, LIVES.rename(columns={"hours": "age"}), age="age").rows) == 171
    assert len(predict(model, LIVES.assign(age=50), age="age").rows) == 300


def test_units_with_an_end_date_are_left_out(model):
    model = replace_schema(model, time="removed", event=None, start="installed", as_of="2024-01-01")
    units = pd.DataFrame({"installed": "2024-01-01", "removed": ["2024-02-01", None], "load": 0.5})
    assert predict(model, units, as_of="2024-03-01").rows["age"].to_dict() == {1: 60}


def test_replaced_lives_are_left_out(model):
    units = pd.DataFrame({"pump": [*"aabbc"], "hours": 10, "failed": [0, 0, 1, 0, 1], "load": 0.5})
    assert predict(replace_schema(model, unit="pump"), units, age="hours").rows.index.tolist() == [1, 3]
    units["installed"] = ["2024-02-01", "2024-01-01", "2024-02-01", "2024-01-01", "2024-01-01"]
    dated_model = replace_schema(model, unit="pump", start="installed")
    assert predict(dated_model, units, as_of="2024-03-01").rows.index.tolist() == [0]


def test_failed_and_replaced_intervals_are_left_out(model):
    model = replace_schema(model, "intervals", unit="pump", entry="from")
    units = pd.DataFrame(
        {"pump": [*"aab"], "from": [0, 50, 0], "hours": [50, 80, 40], "failed": [1, 0, 1], "load": 0.5}
    )
    assert predict(model, units).rows["age"].to_dict() == {1: 30}


@pytest.mark.parametrize("event_labels", [(), ("broken", "running")], ids=["format 3", "format 4"])
@pytest.mark.parametrize(
    "options", [{"event_value": "broken"}, {"event_value": "broken", "running_value": "running"}]
)
def test_unseen_status_is_an_error(model, options, event_labels):
    model = replace_schema(model, event_labels=event_labels, **options)
    units = pd.DataFrame({"hours": 10, "failed": ["Running", "broken", "running", "standby"], "load": 0.5})
    assert predict(model, units[:3], age="hours").rows.index.tolist() == [0, 2]
    with pytest.raises(InputError, match='"standby" is a status that training never had'):
        predict(model, units, age="hours")


def test_ranks_follow_the_probability_and_unforecast_units_are_listed_separately(model):
    units = LIVES[["load", "hours"]].assign(hours=lambda units: units["hours"].mask(units.index < 30, 1e5))
    result = predict(model, units, [100, 200], age="hours", out="list")
    probability = result.rows.sort_values("rank")["fail_within_100"]
    forecast_count = probability.count()
    assert forecast_count <= 270
    np.testing.assert_array_equal(probability[:forecast_count], np.sort(probability.dropna())[::-1])
    ranking, unforecast = result.build_sections()[-2:]
    assert ranking.title == f"The 20 most at risk, of {forecast_count}"
    assert all(row[1] != "100,000" for row in ranking.rows)
    assert unforecast.title == f"No forecast for {300 - forecast_count} of 300"
    page = (result.folder / "predictions.html").read_text()
    assert page.index(ranking.title) < page.index(unforecast.title)
