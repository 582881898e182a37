"""Screening excludes leaks, keeps valid features, and rarely reports an ambiguity."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY, load_survset
from SurvSet.data import SurvLoader

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.fleet import ExclusionReason
from harness.fleet.schema import TableSchema

FLEET = pd.read_csv(CASES_DIRECTORY / "fleet.csv")
LOG = pd.read_csv(CASES_DIRECTORY / "log.csv")
RNG = np.random.default_rng(7)
IN_RANDOM_HALF, INSTALLED = RNG.random(len(FLEET)) < 0.5, RNG.integers(43000, 44000, len(FLEET))
REMAINING_TIME = LOG.groupby("pump")["hours"].transform("max") - LOG["hours"]
LEAKS = {
    "two cause flags": (
        FLEET,
        {"seal": FLEET["failed"] * IN_RANDOM_HALF, "bearing": FLEET["failed"] * ~IN_RANDOM_HALF},
    ),
    "a rare cause": (
        FLEET,
        {"x": FLEET["failed"] * (FLEET.index < 9), "y": FLEET["failed"] * (FLEET.index >= 9)},
    ),
    "a cause with blanks": (
        FLEET,
        {"c": np.where(FLEET["failed"] * (FLEET.index % 9 > 0), np.where(IN_RANDOM_HALF, "a", "b"), "")},
    ),
    "a value for the running alone": (FLEET, {"due": np.where(FLEET["failed"], np.nan, FLEET["temp"])}),
    "two unnamed dates": (FLEET, {"a": INSTALLED, "b": INSTALLED + FLEET["hours"] // 24}),
    "a meter at the end": (FLEET, {"km": FLEET["hours"] * RNG.uniform(40, 50, len(FLEET))}),
    "a capped RUL": (LOG, {"x": REMAINING_TIME.clip(upper=100)}),
    "a rounded RUL": (LOG, {"x": REMAINING_TIME // 50}),
    "a label": (LOG, {"x": (REMAINING_TIME <= 48) * 1}),
    "a share of life": (LOG, {"x": (LOG["hours"] / (LOG["hours"] + REMAINING_TIME)).round(2)}),
    "the whole life": (LOG, {"x": LOG["hours"] + REMAINING_TIME}),
    "a code on the last row": (LOG, {"x": LOG["failed"] * RNG.integers(1, 4, len(LOG))}),
}


def read_fleet(table, **options):
    return load_fleet(
        table, TableSchema(time="hours", event="failed", unit="pump" if "pump" in table else None, **options)
    )


@pytest.mark.parametrize("kind", LEAKS)
def test_leaking_columns_are_excluded(kind):
    table, leaks = LEAKS[kind]
    assert list(read_fleet(table.assign(**leaks)).observations.features) == list(
        read_fleet(table).observations.features
    )
    assert set(leaks) <= set(read_fleet(table.assign(**leaks), keep=list(leaks)).observations.features)


def test_valid_features_resembling_leaks_are_kept():
    valid_features = {
        "power_on_hours": INSTALLED,
        "bad batch": FLEET["failed"] * IN_RANDOM_HALF,
        "valid": RNG.permutation(999)[:120],
    }
    assert set(valid_features) <= set(read_fleet(FLEET.assign(**valid_features)).observations.features)
    valid_features = {
        "power-on hours": LOG["hours"] + 40_000,
        "cycles": LOG["hours"] * 3,
        "wear 2": np.exp(-REMAINING_TIME / 99) + LOG["vib"] / 5,
    }
    assert set(valid_features) <= set(read_fleet(LOG.assign(**valid_features)).observations.features)


def test_inconclusive_evidence_raises_ambiguity():
    with pytest.raises(AmbiguousSchemaError, match='"removal date" looks like a date') as raised:
        read_fleet(
            FLEET.assign(**{"removal date": INSTALLED, "seal failure": FLEET["failed"] * IN_RANDOM_HALF})
        )
    assert not raised.value.proposed_options
    assert [[choice.options for choice in ambiguity.choices] for ambiguity in raised.value.ambiguities] == [
        [{"keep": [name]}, {"drop": [name]}] for name in ("removal date", "seal failure")
    ]


# From R's survival package, each with its time and event, and whatever else the table needs declared.
R_DATASET_COLUMNS = {
    "aml": "time status", "veteran": "time status", "ovarian": "futime fustat", "rotterdam": "dtime death",
    "gbsg": "rfstime status", "lung": "time status", "mgus": "futime death", "stanford2": "time status",
    "myeloid": "futime death", "capacitor": "time status", "genfan": "hours status",
    "imotor": "time status", "rats": "time status", "nwtco": "edrel rel", "udca1": "futime status",
}  # fmt: skip
EXTRA_OPTIONS = {"lung": {"event_value": "2"}}
# Columns that name rows, or that were written after the clock started.
EXPECTED_EXCLUSIONS = {"pid", "id", "seqno", "fac_chapter"}
# The tables that cannot be read rightly as they are declared, and the column at fault.
EXPECTED_AMBIGUITIES = {
    "diabetes": "pid",  # two eyes of each patient
    "retinopathy": "pid",
    "follic": "event",  # two causes
    "grace": "num_los",  # the length of the hospital stay, which a death cuts short
    "R myeloid": "crtime",  # the time to a response, after the clock started
}


def iter_public_tables(evaluate_r):
    catalogue = SurvLoader().df_ds
    for name in catalogue["ds"][~catalogue["is_td"] & (catalogue["n_num"] < 200)]:
        yield name, load_survset(name), TableSchema(time="time", event="event")
    for name, columns in R_DATASET_COLUMNS.items():
        evaluate_r(
            f"library(survival); data(reliability); write.csv({name}, '{Path.cwd()}/r.csv', row.names = FALSE); 1"
        )
        time, event = columns.split()
        yield (
            f"R {name}",
            "r.csv",
            TableSchema.from_mapping({"time": time, "event": event} | EXTRA_OPTIONS.get(name, {})),
        )


@pytest.mark.slow
def test_public_tables_rarely_raise_and_keep_valid_features(evaluate_r):
    table_count, error_messages, excluded_features = 0, {}, {}
    for name, table, columns in iter_public_tables(evaluate_r):
        table_count += 1
        try:
            fleet = load_fleet(table, columns)
        except InputError as error:
            error_messages[name] = str(error)
        else:
            excluded_features |= {
                f"{name}: {column}": reason
                for column, reason in fleet.excluded_columns.items()
                if column not in EXPECTED_EXCLUSIONS
                and reason not in (ExclusionReason.CONSTANT, ExclusionReason.EMPTY)
            }
    false_positives = {
        name: text for name, text in error_messages.items() if name not in EXPECTED_AMBIGUITIES
    }
    assert table_count == 74
    for name, column in EXPECTED_AMBIGUITIES.items():
        assert f'Column "{column}"' in error_messages[name]
    assert len(false_positives) <= table_count / 10, false_positives
    assert not excluded_features


def test_approximate_length_of_a_life_is_excluded_from_its_rows():
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 60, 60)
    pump = np.repeat(np.arange(60), lengths)
    log = pd.DataFrame({"pump": pump, "failed": pump % 2, "records": (lengths + rng.normal(0, 2, 60))[pump]})
    fleet = read_fleet(log.assign(hours=log.groupby("pump").cumcount()), layout="log")
    assert fleet.excluded_columns["records"] is ExclusionReason.FUTURE
