from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from plant import FLEET_FILE, format_date, join_by_hand, make_plant, tabulate_fleet, write_plant

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema
from harness.runs.outputs import OutputWriter

PLANT = make_plant(0, 5)
REGISTER_FILE = """
unit = "pipe"
[attributes]
file = "attributes.csv"
start = "laid"
[failures]
file = "failures.csv"
time = "date"
"""


def read_plant(tables, text=FLEET_FILE, is_dated=True, **options):
    return load_fleet(write_plant(tables, ".", text, is_dated), TableSchema.from_mapping(options))


def assert_equals_hand_join(fleet, tables):
    assert_frame_equal(tabulate_fleet(fleet), join_by_hand(tables), check_like=True, check_dtype=False)


def make_mains(seed, pipe_count=1500):
    """Pipes laid from 1950 that break at a constant rate, with breaks recorded from 2000 to 2020."""
    rng = np.random.default_rng(seed)
    pipes = pd.DataFrame({"pipe": np.arange(pipe_count) * 7, "laid": rng.integers(1950, 2000, pipe_count)})
    counts = rng.poisson(0.3, pipe_count)
    dates = pd.Timestamp("2000-01-01") + pd.to_timedelta(rng.integers(0, 7305, counts.sum()), "D")
    breaks = pd.DataFrame({"pipe": pipes["pipe"].repeat(counts), "date": dates})
    return {"attributes": pipes.assign(bore=rng.choice([100, 150], pipe_count)), "failures": breaks}, counts


@pytest.mark.parametrize("seed", range(6))
def test_fleet_file_equals_hand_join(seed):
    tables = make_plant(seed, 5)
    fleet = read_plant(tables, is_dated=seed % 2)
    assert_equals_hand_join(fleet, tables)
    assert_array_equal(fleet.episodes.unit, pd.factorize(fleet.unit_names)[0])


def test_sensor_is_kept_where_every_renewal_follows_a_failure():
    tables = make_plant(1, 60)
    pumps = tables["attributes"][["pump"]]
    first_readings = pumps.assign(time=tables["attributes"]["installed"], flow=np.linspace(8, 10, 60))
    tables["readings"] = pd.concat([first_readings, tables["readings"]])
    tables["failures"] = pd.concat(
        [pumps.assign(time=302 + pumps.index, part=part) for part in ("motor", "seal")]
    )
    tables["replacements"] = tables["failures"]
    assert "flow" in read_plant(tables, "records_start = 2024-01-01" + FLEET_FILE).observations.features


def test_messy_tables_give_the_clean_result():
    failures, replacements, events = PLANT["failures"], PLANT["replacements"], PLANT["events"]
    stranger = failures[:1].assign(pump="X-9")
    messy_failures = pd.concat([failures, failures[:3], stranger])
    messy = PLANT | {
        "failures": messy_failures.assign(
            pump=messy_failures["pump"].str.replace("P-0", "p "),
            time=format_date(messy_failures["time"]).dt.strftime("%d.%m.%Y %H:%M"),
        ),
        "events": events.assign(time=format_date(events["time"] - 1).dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
    }
    replacements.assign(
        pump=replacements["pump"].str[2:].astype(int),
        part=replacements["part"].str.upper(),
        time=format_date(replacements["time"]),
    ).to_excel("orders.xlsx", sheet_name="Orders", index=False)
    text = FLEET_FILE.replace('"replacements.csv"', '"orders.xlsx"\nsheet = "Orders"')
    with pytest.raises(InputError, match="have a UTC offset"):
        read_plant(messy, text)
    fleet = read_plant(messy, f'timezone = "Europe/Berlin"{text}')
    assert_equals_hand_join(fleet, PLANT)
    notes = " ".join(fleet.notes)
    assert "1 unit(s): X-9" in notes
    assert "3 work order(s) repeat" in notes


def test_replacement_on_the_day_of_a_failure_is_that_failure():
    failures = PLANT["failures"].assign(time=lambda rows: rows["time"] + 0.5)
    tables = PLANT | {"failures": failures, "replacements": failures.assign(time=failures["time"] // 24 * 24)}
    assert_equals_hand_join(read_plant(tables), tables | {"replacements": failures})


def test_glob_and_long_format_give_the_same_fleet():
    Path("logs").mkdir()
    for pump, rows in PLANT["readings"].groupby("pump"):
        rows.assign(time=format_date(rows["time"])).melt("time", "flow", "tag").to_csv(
            f"logs/{pump}.csv", index=False
        )
    text = FLEET_FILE.replace('"readings.csv"', '"logs/*.csv"\ntag = "tag"\nvalue = "value"')
    assert_equals_hand_join(read_plant(PLANT, text), PLANT)
    Path("logs/P-03.csv").write_text("time,tag,value\n2024-01-09,flow,1\nsoon,flow,2\n")
    with pytest.raises(InputError, match=r'P-03.csv, row 3, column "time": "soon"'):
        read_plant(PLANT, text)


def test_readings_and_attributes_alone_are_one_table():
    log = PLANT["readings"].assign(
        failed=lambda rows: rows["time"] == rows.groupby("pump")["time"].transform("max")
    )
    tables = {"readings": log, "attributes": PLANT["attributes"]}
    text = 'event = "failed"' + FLEET_FILE.partition("[failures]")[0]
    columns = TableSchema(unit="pump", time="time", event="failed", start="installed")
    expected = load_fleet(log.merge(PLANT["attributes"]), columns)
    assert_frame_equal(tabulate_fleet(read_plant(tables, text, False)), tabulate_fleet(expected))


def test_units_can_fail_at_their_last_readings():
    text = FLEET_FILE.partition("[attributes]")[0] + '[failures]\nat = "last reading"'
    last_times = PLANT["readings"].groupby("pump")["time"].max()
    episodes = read_plant(PLANT, text, False).episodes
    assert_array_equal(episodes.end, last_times)
    assert episodes.failed.all()
    as_of = last_times.min()
    assert_array_equal(read_plant(PLANT, text, False, as_of=as_of).episodes.failed, last_times == as_of)


@pytest.mark.parametrize("declaration", ["records_start = 2000-01-01", ""])
def test_years_before_the_records_are_no_exposure(declaration):
    episodes = read_plant(make_mains(1)[0], declaration + REGISTER_FILE, time_unit="days").episodes
    assert_allclose((episodes.end - episodes.entry).sum(), 1500 * 7305, rtol=0.01)


def test_records_that_begin_with_the_fleet_have_no_late_entry():
    tables = make_mains(2)[0]
    tables["attributes"]["laid"] = 2000
    assert not read_plant(tables, REGISTER_FILE).episodes.entry.any()


def test_register_columns_from_the_failures_are_excluded():
    tables, counts = make_mains(3)
    tables["attributes"] = tables["attributes"].assign(total=counts, has_broken=counts > 0)
    assert set(read_plant(tables, REGISTER_FILE).observations.features) == {"bore", "earlier failures"}
    tables["attributes"]["total"] *= 2
    with pytest.raises(InputError, match='"total" may have been filled in from the failures'):
        read_plant(tables, REGISTER_FILE, as_of="2010-01-01")


def test_events_without_readings_are_observations():
    text = FLEET_FILE.replace('[readings]\nfile = "readings.csv"\n', "")
    features = read_plant(PLANT, "records_start = 2024-01-01" + text).observations.features
    assert features[["heat count", "noise count"]].sum(axis=None) == 2 * len(PLANT["events"])


def test_table_without_rows_is_a_period_without_orders():
    tables = PLANT | {"replacements": PLANT["replacements"][:0]}
    assert_equals_hand_join(read_plant(tables), tables)


def test_tables_with_no_unit_in_common_are_an_error():
    tables = make_mains(4, 100)[0]
    tables["failures"]["pipe"] += 1
    with pytest.raises(InputError, match='no name in "pipe" is a unit'):
        read_plant(tables, REGISTER_FILE)


def test_tables_of_a_fleet_file_are_never_replaced():
    content = b"pump\nP-00\n"
    OutputWriter(".", "predict").write_files({"events.csv": content})
    path = write_plant({name: table for name, table in PLANT.items() if name != "events"})
    with pytest.raises(InputError, match="it is an input"):
        OutputWriter(".", "predict", [path]).write_files({"events.csv": b""})
    assert Path("events.csv").read_bytes() == content


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[failures]", "[failure]", "Did you mean 'failures'"),
        ("component =", "componet =", "Did you mean 'component'"),
        ('"alarm"', "alarm", "not valid TOML"),
        ('"alarm"', '"alarms"', "Did you mean 'alarm'"),
        ("events.csv", "event.csv", r'\[events\] file "event.csv" matches no file'),
        ('time = "time"', "", r"name the column of times for \[readings\]"),
        ('unit = "pump"', "", "name the column of unit IDs"),
        ('unit = "pump"', 'unit = "pump"\ncomponent = "part"', "belongs below a table's header"),
        ('unit = "pump"', 'unit = "pump"\ncount = "n"', '"count" does not apply'),
        ('unit = "pump"', 'unit = "pump"\ndrop = "flw"', "Did you mean 'flow'"),
        (
            '"failures.csv"\ncomponent = "part"',
            '"failures.csv"',
            "needs the column that names the one that failed",
        ),
        ('"failures.csv"', '"failures.csv"\nunit = "part"', r"lacks their 2 unit\(s\): motor, seal"),
        ('"failures.csv"', '"failures.csv"\nwhere = { part = "moter" }', 'no row has "moter"'),
        ('"readings.csv"', '"readings.csv"\ntime = "flow"', "holds numbers, such as"),
    ],
)
def test_invalid_fleet_file_names_the_cause(old, new, message):
    with pytest.raises(InputError, match=message):
        read_plant(PLANT, FLEET_FILE.replace(old, new))
