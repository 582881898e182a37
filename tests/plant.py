"""A generated plant's tables, and their join by plain loops."""

from pathlib import Path

import numpy as np
import pandas as pd

EPOCH = pd.Timestamp("2024-01-01")
COMPONENTS, ALARMS = ["motor", "seal"], ["heat", "noise"]
FLEET_FILE = """
unit = "pump"
time = "time"
[readings]
file = "readings.csv"
[attributes]
file = "attributes.csv"
start = "installed"
[failures]
file = "failures.csv"
component = "part"
[replacements]
file = "replacements.csv"
component = "part"
[[events]]
file = "events.csv"
type = "alarm"
"""


def make_plant(seed, unit_count=8):
    """Return the tables by name, with times in hours. Times lie on a coarse grid, so that many coincide."""
    rng = np.random.default_rng(seed)
    pumps = [f"P-{index:02}" for index in range(unit_count)]
    installed = pd.Series(rng.integers(0, 10, unit_count) * 5, pumps)

    def draw_rows(count_per_unit, first, last, **labels):
        rows = pd.DataFrame({"pump": np.repeat(pumps, count_per_unit)})
        rows["time"] = rng.integers(first // 5, last // 5, len(rows)) * 5
        rows = rows.assign(**{name: rng.choice(values, len(rows)) for name, values in labels.items()})
        return rows.drop_duplicates().sample(frac=1, random_state=seed)

    readings = draw_rows(50, 100, 500)
    readings = readings.assign(flow=rng.normal(9, 1, len(readings)).round(3))
    failures = draw_rows(4, 50, 550, part=COMPONENTS)
    attributes = {
        "pump": pumps,
        "installed": installed.to_numpy(),
        "power": rng.normal(50, 5, unit_count).round(2),
    }
    return {
        "readings": readings,
        "attributes": pd.DataFrame(attributes),
        "failures": failures,
        "replacements": pd.concat([draw_rows(3, 50, 550, part=COMPONENTS), failures[::2]]).drop_duplicates(),
        "events": draw_rows(8, 50, 550, alarm=ALARMS),
    }


def format_date(hours):
    return EPOCH + pd.to_timedelta(hours, "h")


def write_plant(tables, directory=".", text=FLEET_FILE, is_dated=True):
    """Write the tables and the fleet file, and return the latter's path."""
    directory = Path(directory)
    directory.mkdir(exist_ok=True)
    for name, table in tables.items():
        times = table.filter(["time", "installed"]).select_dtypes("number") if is_dated else {}
        table = table.assign(**{column: format_date(values) for column, values in times.items()})
        table.to_csv(directory / f"{name}.csv", index=False)
    (directory / "fleet.toml").write_text(text)
    return directory / "fleet.toml"


def join_by_hand(tables):
    """Return a row for each observation of each life, as docs/fleet-files.md defines them."""
    rows = []
    for pump, installed, power in tables["attributes"].itertuples(index=False):
        unit_tables = {name: table[table["pump"] == pump] for name, table in tables.items()}
        flows = dict(zip(unit_tables["readings"]["time"], unit_tables["readings"]["flow"], strict=True))
        alarms = list(zip(unit_tables["events"]["time"], unit_tables["events"]["alarm"], strict=True))
        first = min(flows)
        last = max(
            max(table["time"], default=0) for name, table in unit_tables.items() if name != "attributes"
        )
        moments = sorted(time for time in {*flows, *dict(alarms)} if time >= first)
        for part in COMPONENTS:
            failed, replaced = (
                set(unit_tables[name]["time"][unit_tables[name]["part"] == part])
                for name in ("failures", "replacements")
            )
            ends = sorted(failed | replaced)
            for index, (origin, end) in enumerate(zip([installed, *ends], [*ends, last], strict=True)):
                has_failed = index < len(ends) and end in failed
                if end <= max(origin, first) and not (has_failed and end == first):
                    continue
                is_renewal = index > 0 and origin >= first
                for time in [origin] * is_renewal + [time for time in moments if origin < time <= end]:
                    row = {"pump": pump, "component": part, "age": time - origin, "end": end - origin}
                    row |= {"failed": has_failed, "power": power}
                    row["flow"] = flows.get(time, np.nan) if time > origin else np.nan
                    for alarm in ALARMS:
                        past = [at for at, name in alarms if name == alarm and at <= time]
                        row[f"{alarm} count"] = past.count(time) if time > origin else 0
                        row[f"time since {alarm}"] = time - max(past, default=first)
                    rows.append(row)
    return pd.DataFrame(rows)


def tabulate_fleet(fleet):
    """Return a fleet in the form of `join_by_hand`."""
    episode, age, features, *_ = fleet.observations
    episodes = fleet.episodes
    table = features.assign(
        pump=fleet.unit_names[episode], age=age, end=episodes.end[episode], failed=episodes.failed[episode]
    )
    return table.astype(dict.fromkeys(["pump", *table.select_dtypes("category")], str))
