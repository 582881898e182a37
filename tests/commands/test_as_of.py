import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from plant import FLEET_FILE, format_date, make_plant, tabulate_fleet, write_plant

from harness import predict, tune
from harness.datasets.loading import load_fleet
from harness.datasets.prediction_data import load_prediction_data
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema

CUT_HOURS = 350
AS_OF = str(format_date(CUT_HOURS))
LOG_COLUMNS = {"unit": "pump", "time": "hours", "event": "failed"}


def change_future(tables, seed):
    """Replace all that is later than the cut with other rows, with new units, labels and invalid readings."""
    others = make_plant(seed + 100, 10)
    others["readings"] = others["readings"].assign(
        flow=lambda rows: rows["flow"].astype(str).mask(rows.index % 2 == 0, "ERR")
    )
    others["failures"] = others["failures"].assign(part="shaft")
    others["events"] = others["events"].assign(alarm="smoke")
    changed = {
        name: pd.concat([table[table["time"] <= CUT_HOURS], others[name][others[name]["time"] > CUT_HOURS]])
        for name, table in tables.items()
        if name != "attributes"
    }
    new_unit = pd.DataFrame({"pump": ["P-09"], "installed": CUT_HOURS + 1, "power": "unknown"})
    return changed | {"attributes": pd.concat([tables["attributes"], new_unit])}


def make_dated_log(seed):
    """Daily readings of units that start on different days, and fail at their last rows."""
    rng = np.random.default_rng(seed)
    row_counts = rng.integers(5, 20, 12)
    log = pd.DataFrame({"pump": np.repeat([f"P{index:02}" for index in range(12)], row_counts)})
    log["hours"] = 24 * log.groupby("pump").cumcount()
    log["installed"] = format_date(24 * np.repeat(rng.integers(0, 8, 12), row_counts))
    log["date"] = log["installed"] + pd.to_timedelta(log["hours"], "h")
    log["left"] = log.groupby("pump")["hours"].transform("max") - log["hours"]
    return log.assign(failed=log["left"] == 0, flow=rng.normal(size=len(log)))


def read_table(table, **options):
    return load_fleet(table, TableSchema.from_mapping(options))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plant")
    path = write_plant(make_plant(1), directory)
    return tune(path, as_of=AS_OF, budget=4, jobs=1, out=directory / "run").model


@pytest.mark.parametrize("seed", range(3))
def test_changes_after_as_of_change_no_training_data_and_no_forecast(model, seed):
    tables = make_plant(seed)
    paths = write_plant(tables, "original"), write_plant(change_future(tables, seed), "changed")
    assert_frame_equal(*(tabulate_fleet(read_table(path, as_of=AS_OF)) for path in paths), check_exact=True)
    original, changed = (predict(model, path, [20], as_of=AS_OF).rows for path in paths)
    assert_frame_equal(original, changed, check_exact=True)
    assert len(original) == 16
    assert original["risk"].nunique() > 1


def test_histories_up_to_a_date_are_what_predict_reads(model):
    data = load_prediction_data(write_plant(make_plant(4)), model.template, model.encoding)
    histories, date = data.read_histories(), np.datetime64(AS_OF)
    episode, age, features, _, timestamp = histories.observations
    is_running = (histories.episodes.entry_timestamp <= date) & (date < histories.episodes.end_timestamp)
    is_known = is_running[episode] & (timestamp <= date)
    units = data.read_running_units(None, AS_OF, 500)
    assert_frame_equal(units.observations.features, features[is_known].reset_index(drop=True))
    assert_array_equal(units.observations.age, age[is_known])
    assert_array_equal(units.component, histories.component_names[is_running])
    assert_array_equal(units.as_of, date)


def test_model_of_a_fleet_file_needs_its_tables(model):
    path = write_plant(make_plant(0), text=FLEET_FILE.partition("[replacements]")[0])
    with pytest.raises(InputError, match=r"lacks tables .* replacements, events"):
        predict(model, path)
    with pytest.raises(InputError, match="Pass a fleet file"):
        predict(model, "readings.csv")


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["date", "failed"], {"time": "date", "event": "failed"}),
        (["date", "hours", "failed"], {"time": "hours", "event": "failed"}),
        (["date", "always"], {"time": "date", "event": "always", "layout": "log"}),
        (["date"], {"time": "date", "layout": "log"}),
    ],
    ids=["dates", "meter", "flag on every row", "no event"],
)
def test_log_is_cut_before_it_is_read(columns, options):
    log = make_dated_log(1).assign(always=1)
    is_late = log["date"] > AS_OF
    expected = read_table(log[~is_late][["pump", "date", "failed", "flow"]], **LOG_COLUMNS | {"time": "date"})
    table = log[["pump", *columns]].assign(flow=log["flow"].mask(is_late, -9999))
    actual = read_table(table, unit="pump", as_of=AS_OF, **options)
    assert_frame_equal(tabulate_fleet(actual), tabulate_fleet(expected), check_like=True)
    assert 0 < actual.failure_count < 12


@pytest.mark.parametrize("layout", ["lives", "intervals", "countdown"])
def test_later_failure_is_censored_at_as_of(layout):
    log = make_dated_log(2)
    lives = log[log["failed"]]
    table, options = {
        "lives": (lives[["pump", "installed", "date"]], {"start": "installed"}),
        "intervals": (
            log.assign(since=log.groupby("pump")["date"].shift()).dropna()[
                ["pump", "since", "date", "failed"]
            ],
            {"entry": "since", "event": "failed", "layout": "intervals"},
        ),
        "countdown": (log[["pump", "date", "left"]], {"remaining": "left"}),
    }[layout]
    episodes = read_table(table, unit="pump", time="date", as_of=AS_OF, **options).episodes
    assert_array_equal(episodes.failed, lives["date"] <= AS_OF)
    end = lives["date"].clip(upper=pd.Timestamp(AS_OF))
    assert_allclose(episodes.end, (end - lives["installed"]) / pd.Timedelta(hours=1))


def test_repairs_end_at_as_of():
    orders = pd.DataFrame(
        {"pump": "a", "installed": format_date(0), "failed": 1, "date": format_date([100, 400, 500])}
    )
    episodes = read_table(
        orders, **LOG_COLUMNS | {"time": "date"}, start="installed", layout="repairs", as_of=AS_OF
    ).episodes
    assert (episodes.end.tolist(), episodes.failed.tolist()) == ([100, 250], [True, False])


def test_predict_lists_the_lives_that_were_running():
    lives = make_dated_log(2).query("failed")[["pump", "installed", "date", "failed"]]
    trained = tune(
        lives, "date", "failed", start="installed", unit="pump", model="kaplan-meier", as_of=AS_OF, jobs=1
    )
    as_of = format_date(130)
    running = lives[(lives["installed"] <= as_of) & (lives["date"] > as_of)]
    rows = predict(trained.model, lives, as_of=str(as_of)).rows
    assert_allclose(rows["age"], (as_of - running["installed"]) / pd.Timedelta(hours=1))


def test_tags_give_the_wide_logs_fleet():
    with pytest.raises(InputError) as raised:
        read_table(CASES_DIRECTORY / "log_tags.csv", **LOG_COLUMNS)
    assert raised.value.proposed_options == {"tag": "tag", "value": "value"}
    actual = read_table(CASES_DIRECTORY / "log_tags.csv", **LOG_COLUMNS, tag="tag", value="value")
    assert_frame_equal(
        tabulate_fleet(actual), tabulate_fleet(read_table(CASES_DIRECTORY / "log_wear.csv", **LOG_COLUMNS))
    )


def test_asynchronous_tags_keep_their_own_times():
    rows = [("a", 1, "heat", 70, 0), ("a", 2, "flow", 9, 0), ("a", 3, "flow", 8, 0), ("a", 3, "Heat", 75, 1)]
    table = pd.DataFrame(rows, columns=["pump", "hours", "tag", "value", "failed"]).assign(quality=[*"ggbg"])
    fleet = read_table(table, **LOG_COLUMNS, tag="tag", value="value")
    assert_array_equal(fleet.observations.features, [[np.nan, 70], [9, np.nan], [8, 75]])
    assert fleet.failure_count == 1
