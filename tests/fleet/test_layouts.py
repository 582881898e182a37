"""One fleet means the same in every layout that can hold it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.datasets.loading import load_fleet
from harness.features.samples import build_episode_samples, encode_dataset
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.schema import TableSchema

EPOCH = pd.Timestamp("2021-03-01")


def generate_lives(rng, has_renewals, has_entry):
    """Generate a row for each life. Only a unit's last can be running."""
    rows = []
    for unit in range(rng.integers(8, 20)):
        life_count = rng.integers(1, 4) if has_renewals else 1
        for life_index in range(life_count):
            end = int(rng.integers(6, 400))
            entry_age = int(rng.integers(end - 3)) if has_entry and not life_index else 0
            failed = life_index < life_count - 1 or unit < 2 or rng.random() < 0.7
            rows.append((f"P-{unit}", entry_age, end, failed, round(rng.normal(), 3)))
    lives = pd.DataFrame(rows, columns=["pump", "entry", "end", "failed", "load"])
    return lives.assign(before=lives.groupby("pump")["end"].cumsum() - lives["end"])


def split_into_intervals(lives):
    """Split each life into three intervals."""
    intervals = lives.loc[lives.index.repeat(3)].assign(part=np.tile([0, 1, 2], len(lives)))
    bounds = [
        intervals["entry"] + (intervals["end"] - intervals["entry"]) * (intervals["part"] + offset) // 3
        for offset in (0, 1)
    ]
    return intervals.assign(a=bounds[0], b=bounds[1], failed=intervals["failed"] & (intervals["part"] == 2))


def format_dates(day_offsets):
    return (EPOCH + pd.to_timedelta(day_offsets, unit="D")).dt.strftime("%d.%m.%Y")


def iter_layout_encodings(lives):
    """Yield the lives in each layout that can hold them, as a table and its column options."""
    has_renewals, has_entry, intervals = (
        lives["before"].any(),
        lives["entry"].any(),
        split_into_intervals(lives),
    )
    yield lives.assign(t=lives["end"], e=lives["entry"]), {"layout": "lives", "entry": "e"}
    yield (
        lives.assign(t=lives["end"].astype(str) + "d 0h", e=lives["entry"]),
        {"layout": "lives", "entry": "e", "time_unit": "days"},
    )
    dated = lives.assign(
        t=format_dates(lives["before"] + lives["end"]),
        s=format_dates(lives["before"]),
        e=format_dates(lives["before"] + lives["entry"]),
    )
    yield dated, {"layout": "lives", "entry": "e", "start": "s", "time_unit": "days"}
    yield (
        intervals.assign(e=intervals["before"] + intervals["a"], t=intervals["before"] + intervals["b"]),
        {"layout": "intervals", "entry": "e"},
    )
    if not has_entry:
        yield lives.assign(t=lives["before"] + lives["end"]), {"layout": "repairs"}
        yield (
            lives.assign(t=lives["before"] + lives["end"] + 7000, s=7000),
            {"layout": "repairs", "start": "s"},
        )
    if not has_renewals:
        log = pd.concat(
            [lives.assign(t=lives["entry"], failed=False), intervals.assign(t=intervals["b"])],
            ignore_index=True,
        )
        yield log, {}
        yield log.assign(failed=log.groupby("pump")["failed"].transform("any")), {"layout": "log"}
        yield (
            log.assign(t=format_dates(log["t"]), s=format_dates(log["t"] * 0)),
            {"start": "s", "time_unit": "days"},
        )
        if not has_entry:
            yield log.assign(t=format_dates(log["t"] + log["end"])), {"time_unit": "days"}
            yield log.assign(t=log["end"] - log["t"]), {"time": None, "remaining": "t"}


@settings(deadline=None, derandomize=True, max_examples=8)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_every_layout_reads_back_the_same_fleet(seed, has_renewals, has_entry):
    rng = np.random.default_rng(seed)
    lives = generate_lives(rng, has_renewals, has_entry)
    unit = pd.factorize(lives["pump"], sort=True)[0]
    expected = sorted(zip(unit, lives["entry"], lives["end"], lives["failed"], lives["load"], strict=True))
    for table, options in iter_layout_encodings(lives):
        shuffled = table.filter(["pump", "t", "e", "s", "failed", "load"]).sample(frac=1, random_state=seed)
        shuffled.to_csv("fleet.csv", index=False)
        column_options = {"unit": "pump", "time": "t", "event": "failed", "keep": "load"} | options
        fleet = load_fleet("fleet.csv", TableSchema.from_mapping(column_options))
        load = fleet.observations.features["load"].groupby(fleet.observations.episode).first()
        assert sorted(zip(*fleet.episodes[:3], fleet.episodes.failed, load, strict=True)) == expected, options


@settings(deadline=None, derandomize=True, max_examples=15)
@given(st.integers(0, 10**6))
def test_counts_match_expanded_rows(seed):
    rng = np.random.default_rng(seed)
    lives = generate_lives(rng, False, True).drop(columns=["pump", "before"])
    counts = np.append(3, rng.integers(0, 9, len(lives) - 1))
    columns = {"time": "end", "event": "failed", "entry": "entry", "keep": "load"}
    grouped = load_fleet(lives.assign(n=counts), TableSchema.from_mapping(columns | {"count": "n"}))
    expanded = load_fleet(lives.loc[lives.index.repeat(counts)], TableSchema.from_mapping(columns))
    assert (grouped.episode_count, grouped.failure_count) == (expanded.episode_count, expanded.failure_count)
    assert build_episode_samples(grouped).compute_digest() == build_episode_samples(expanded).compute_digest()


@pytest.mark.parametrize(
    ("name", "options", "life_count", "failure_count"),
    [
        (
            "heart",
            {"layout": "intervals", "unit": "id", "entry": "start", "time": "stop", "event": "event"},
            103,
            75,
        ),
        ("kidney", {"layout": "lives", "unit": "id", "time": "time", "event": "status"}, 76, 58),
        ("valveSeat", {"layout": "repairs", "unit": "id", "time": "time", "event": "status"}, 89, 48),
        (
            "braking",
            {"layout": "intervals", "unit": "Locomotive", "entry": "day1", "time": "day2", "event": "status"},
            83,
            50,
        ),
        (
            "braking",
            {"layout": "repairs", "unit": "Locomotive", "time": "day2", "event": "status", "drop": "day1"},
            83,
            50,
        ),
    ],
)
@pytest.mark.slow
def test_r_survival_datasets_have_expected_counts(evaluate_r, name, options, life_count, failure_count):
    evaluate_r(
        f"library(survival); data(reliability); write.csv({name}, '{Path.cwd()}/data.csv', row.names = FALSE); 1"
    )
    fleet = load_fleet("data.csv", TableSchema.from_mapping(options))
    assert (fleet.episode_count, fleet.failure_count) == (life_count, failure_count)
    assert pd.read_csv("data.csv")[options["event"]].sum() == failure_count


def test_competing_causes_are_censored_only_if_declared():
    table = pd.DataFrame({"t": range(1, 31), "how": ["seal", "bearing", "running"] * 10})
    columns = TableSchema(time="t", event="how", event_value=["seal"])
    with pytest.raises(AmbiguousSchemaError, match="running_value="):
        load_fleet(table, columns)
    for partial_columns in (columns, TableSchema(time="t", event="how")):
        fleet = load_fleet(table, partial_columns.merge_options({"running_value": ["running"]}))
        assert '"seal" 10' in fleet.describe_data()[0]
        assert build_episode_samples(fleet).status.tolist() == [2, 1, 0] * 10
        assert build_episode_samples(fleet).causes == (
            ("bearing", "seal"),
            (2,) if partial_columns.event_value else (1, 2),
        )
    assert (
        load_fleet(table, columns.merge_options({"running_value": ["running", "bearing"]})).failure_count
        == 10
    )
    assert (
        build_episode_samples(
            load_fleet(table, columns.merge_options({"event_value": ["bearing"]}))
        ).event.sum()
        == 20
    )


def test_condition_effect_is_removed_from_readings():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        [(unit, time, time == 4 + unit % 3) for unit in range(300) for time in range(5 + unit % 3)],
        columns=["pump", "t", "failed"],
    )
    speed, wear = rng.choice([10.0, 20, 50], len(log)), rng.normal(size=len(log))
    columns = TableSchema(unit="pump", time="t", event="failed", landmark=2, condition=["speed"])
    samples = build_episode_samples(load_fleet(log.assign(speed=speed, heat=speed**2 + wear), columns))
    heat = encode_dataset(samples, np.arange(250)).features[:, 0]
    assert heat.std() < 2 < samples.features["heat"].std()
