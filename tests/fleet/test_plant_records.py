"""Tables that cover different periods, components that some units lack, and registers that know the future."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plant import FLEET_FILE, format_date, write_plant

from harness.backtesting.histories import Histories
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema

PUMP_COUNT, HOUR_COUNT, MEAN_LIFE = 32, 2400, 400
TEXT = FLEET_FILE.partition("[[events]]")[0]
MOTOR_FILTER = '[components]\nMotor = { drive = "Electric" }'


def make_tables(has_diesels=False):
    """Return pumps whose parts fail at a constant rate. Every fourth is a diesel, which may have no motor."""
    rng, pumps = np.random.default_rng(3), pd.Series(np.arange(PUMP_COUNT))
    attributes = pd.DataFrame(
        {"pump": pumps, "installed": 0, "drive": np.where(pumps % 4, "electric", "diesel")}
    )
    readings = attributes[["pump"]].merge(pd.DataFrame({"time": range(0, HOUR_COUNT + 1, 120)}), "cross")
    count = 2 * PUMP_COUNT * HOUR_COUNT // MEAN_LIFE
    failures = pd.DataFrame(
        {
            "pump": rng.integers(PUMP_COUNT, size=count),
            "time": rng.integers(1, HOUR_COUNT, count),
            "part": rng.choice(["motor", "seal"], count),
        }
    )
    if has_diesels:
        failures = failures.query("pump % 4 > 0 or part == 'seal'")
    readings["flow"] = rng.normal(9, 1, len(readings))
    return {"readings": readings, "attributes": attributes, "failures": failures, "replacements": failures}


def read_plant(tables, text=TEXT, **options):
    return load_fleet(write_plant(tables, ".", text), TableSchema.from_mapping(options))


def compute_mean_life(fleet):
    return (fleet.episodes.end - fleet.episodes.entry).sum() / fleet.failure_count


@pytest.mark.parametrize(
    ("names", "query", "message", "setting"),
    [
        (["failures", "replacements"], "time > 1200", "readings begin on 2024-01-01", "records_start"),
        (["failures", "replacements"], "time < 1200", "The failures end on 2024-02-19", "as_of"),
        (["readings"], "time <= 1200", "later than the fleet's last reading", "as_of"),
    ],
)
def test_tables_that_cover_different_periods_are_ambiguous(names, query, message, setting):
    tables = make_tables()
    tables |= {name: tables[name].query(query) for name in names}
    with pytest.raises(InputError, match=message):
        read_plant(tables)
    fleet = read_plant(tables, f'{setting} = "{format_date(1200)}"{TEXT}')
    assert_allclose(compute_mean_life(fleet), MEAN_LIFE, rtol=0.1)


def test_component_without_orders_in_one_type_of_unit_is_ambiguous():
    tables = make_tables(has_diesels=True)
    with pytest.raises(InputError, match='"motor" in the 8 units whose "drive" is "diesel"') as error:
        read_plant(tables)
    proposal = str(error.value).partition(", add ")[2].partition(" below")[0]
    assert tomllib.loads(proposal) == {"motor": {"drive": ["electric"]}}
    fleet = read_plant(tables, TEXT + "[components]\nmotor = {}")
    assert len(set(fleet.life_names)) == 2 * PUMP_COUNT


def test_unit_has_no_life_of_a_component_that_it_lacks():
    text = TEXT.replace('start = "installed"', 'start = "installed"\ndrop = "drive"') + MOTOR_FILTER
    fleet = read_plant(make_tables(has_diesels=True), text)
    assert set(fleet.unit_names[fleet.component_names == "motor"].astype(int)) == {
        i for i in range(PUMP_COUNT) if i % 4
    }
    assert_allclose(compute_mean_life(fleet), MEAN_LIFE, rtol=0.1)
    assert "drive" not in fleet.observations.features
    assert (np.bincount(Histories(fleet, True).reading_logs.log) == HOUR_COUNT // 120 + 1).all()


@pytest.mark.parametrize(
    ("declaration", "message"),
    [(MOTOR_FILTER, '"motor" failed in 8 unit'), ("[components]\nmoter = {}", "Did you mean 'motor'")],
)
def test_invalid_component_filter_names_the_cause(declaration, message):
    with pytest.raises(InputError, match=message):
        read_plant(make_tables(), TEXT + declaration)


def test_register_count_of_all_failures_is_excluded_at_an_earlier_date():
    tables = make_tables()
    tables["attributes"]["n"] = tables["failures"]["pump"].value_counts()
    assert "n" in read_plant(tables, as_of=format_date(1200)).excluded_columns


def test_register_column_that_follows_the_failures_is_ambiguous():
    tables = make_tables()
    tables["attributes"]["MTBF"] = HOUR_COUNT / tables["failures"]["pump"].value_counts()
    with pytest.raises(InputError, match='"MTBF" may have been filled in from the failures'):
        read_plant(tables)


def test_alarms_between_readings_are_no_silent_sensor():
    tables = make_tables()
    readings = tables["readings"]
    readings.loc[(readings["pump"] == 2) & (readings["time"] > 1000), "flow"] = np.nan
    tables["events"] = pd.DataFrame({"pump": 1, "time": HOUR_COUNT + np.arange(1, 40), "alarm": "heat"})
    tables["failures"] = tables["replacements"] = tables["failures"].query("pump != 2")
    (note,) = (note for note in read_plant(tables, FLEET_FILE).notes if note.startswith("Silent"))
    assert set(note.partition(": ")[2].partition(".")[0].split(", ")) == {"2"}
