"""Randomly corrupted tables: each is read as the clean table, or rejected with its cause."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.exceptions import InputError
from harness.fleet.feature_columns import read_feature
from harness.io.cells import read_labels
from harness.io.reading import read_table

NUMERIC_COLUMNS = ["hours", "load"]


def make_clean_frame(rng):
    row_count = int(rng.integers(12, 60))
    return pd.DataFrame(
        {
            "site": np.sort(rng.choice(["NA", "EU", "Average", "Total"], row_count)),
            "hours": rng.integers(100, 900, row_count).astype(float),
            "load": rng.random(row_count).round(2),
            "notes": rng.choice(["ok", "worn", "seen, twice"], row_count),
        }
    )


def build_summary_row(frame, keyword, statistic):
    return pd.DataFrame([{"site": keyword} | frame[NUMERIC_COLUMNS].agg(statistic).round(2).to_dict()])


def insert_marks(frame, rng, mark, count):
    column = rng.choice(["site", "notes"])
    frame.loc[rng.choice(len(frame), count, replace=False), column] = "MARK"
    return frame.to_csv(index=False).replace("MARK", mark)


def insert_subtotals(frame, rng):
    groups = np.array_split(np.arange(len(frame)), 3)
    parts = [
        part
        for rows in groups
        for part in (frame.iloc[rows], build_summary_row(frame.iloc[rows], "Subtotal", "sum"))
    ]
    return pd.concat([*parts, build_summary_row(frame, "Grand total", "sum")])


def move_header_down(frame, rng):
    header, *rows = frame.to_csv(index=False).splitlines()
    return "\n".join([*rows[:3], header, *rows[3:]])


# Each corruption, with the pattern that its error must match, or None if the file must be read.
CORRUPTIONS = {
    "none": (lambda frame, _: frame, None),
    "a total": (lambda frame, _: pd.concat([frame, build_summary_row(frame, "Total", "sum")]), None),
    "a total in another language": (
        lambda frame, _: pd.concat([frame, build_summary_row(frame, "Yhteensä", "sum")]),
        None,
    ),
    "a total without a name": (
        lambda frame, _: pd.concat([frame, build_summary_row(frame, "", "sum")]),
        None,
    ),
    "a total on top": (lambda frame, _: pd.concat([build_summary_row(frame, "All", "sum"), frame]), None),
    "several summaries": (
        lambda frame, _: pd.concat(
            [frame, *(build_summary_row(frame, statistic, statistic) for statistic in ("sum", "mean", "max"))]
        ),
        None,
    ),
    "subtotals": (insert_subtotals, None),
    "a stale total": (
        lambda frame, _: pd.concat([frame, build_summary_row(frame[2:], "Sum", "sum")]),
        "row of totals",
    ),
    "an open quote": (lambda frame, rng: insert_marks(frame, rng, '"worn', 1), "quotation mark|cell"),
    "two open quotes": (lambda frame, rng: insert_marks(frame, rng, '"worn', 2), "quotation mark|cell"),
    "ditto marks": (lambda frame, rng: insert_marks(frame, rng, '"', 2), "ditto mark|cell"),
    "quoted ditto marks": (lambda frame, rng: insert_marks(frame, rng, '""""', 2), "ditto mark"),
    "a header among the rows": (move_header_down, "header is below"),
}


def read_features(source):
    table = read_table(source, NUMERIC_COLUMNS)
    return pd.DataFrame({name: read_feature(table, name, None) for name in table.cells})


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@settings(deadline=None, derandomize=True, max_examples=15)
@given(st.integers(0, 10**6))
def test_corrupted_file_is_recovered_or_rejected(corruption, seed):
    rng, (corrupt, error_pattern) = np.random.default_rng(seed), CORRUPTIONS[corruption]
    frame = make_clean_frame(rng)
    corrupted = corrupt(frame.copy(), rng)
    Path("corrupted.csv").write_text(
        corrupted if isinstance(corrupted, str) else corrupted.to_csv(index=False)
    )
    if error_pattern:
        with pytest.raises(InputError, match=rf"row \d+.*({error_pattern})"):
            read_features("corrupted.csv")
    else:
        actual = read_features("corrupted.csv")
        pd.testing.assert_frame_equal(actual[NUMERIC_COLUMNS], frame[NUMERIC_COLUMNS])
        assert actual["site"].tolist() == frame["site"].str.lower().tolist()


def test_multiline_text_is_one_cell():
    frame = make_clean_frame(np.random.default_rng(0))
    frame.loc[3, "notes"] = 'a 12" pipe\nleaks, hums, rattles, smokes'
    frame.to_csv("notes.csv", index=False)
    assert len(read_features("notes.csv")) == len(frame)


@settings(deadline=None, derandomize=True, max_examples=200)
@given(st.integers(0, 10**6))
def test_small_low_cardinality_tables_keep_all_rows(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(3, 9))
    frame = pd.DataFrame(
        {"depth": rng.integers(1, 5, row_count), "auc": rng.integers(60, 80, row_count) / 100}
    )
    assert len(read_table(frame.assign(kernel=rng.choice(["linear", "radial"], row_count)))) == row_count


def test_object_and_decimal_columns_are_numeric():
    values = [1.25, 1.125, 2.375, 7.5]
    frame = pd.DataFrame({"objects": pd.Series(values, dtype=object), "decimals": list(map(Decimal, values))})
    assert read_features(frame).to_dict("list") == dict.fromkeys(frame, values)


def test_labels_merge_only_when_equal_after_normalization():
    names = pd.DataFrame({"unit": ["1", "1,000", "1.000", "1.0", "A", "a ", "NA", ""]})
    assert read_labels(read_table(names), "unit").tolist() == ["1", "1,000", "1.000", "1", "a", "a", "na", ""]
    assert read_labels(read_table(names.iloc[[0, 1, 6]]), "unit").tolist() == ["1", "1,000", ""]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_fast_path_agrees_with_row_parser_on_corrupted_files(corruption, monkeypatch):
    rng = np.random.default_rng(1)
    corrupted = CORRUPTIONS[corruption][0](
        pd.concat([make_clean_frame(rng) for _ in range(20)], ignore_index=True), rng
    )
    text = corrupted if isinstance(corrupted, str) else corrupted.to_csv(index=False)
    Path("large.csv").write_text("Pumps\n\n" + text.replace("\nNA", "\n\n,,,\nNA", 40))

    def read_or_get_error():
        try:
            return read_features("large.csv").to_csv(), read_table(
                "large.csv", NUMERIC_COLUMNS
            ).cells.index.tolist()
        except InputError as error:
            return str(error)

    expected = read_or_get_error()
    monkeypatch.setattr("harness.io.delimited.SAMPLE_BYTES", 2000)
    assert read_or_get_error() == expected
    if corruption == "none":
        cells = read_table("large.csv", NUMERIC_COLUMNS, labels=["Hours"]).cells
        assert list(cells.select_dtypes(float)) == ["load"]
