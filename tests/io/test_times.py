"""Dates, durations and placeholder dates."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema
from harness.io.reading import read_table
from harness.io.times import TimeKind, convert_numeric_dates, parse_date_candidates, read_time_column

CASES = Path(__file__).parents[1] / "cases"
DAYS = pd.Series(
    pd.to_datetime(["2023-12-31 00:00", "2024-01-05 00:00", "2024-02-29 00:00", "2024-05-13 00:00"])
)
HOURS = ((DAYS - pd.Timestamp(0)) / pd.Timedelta(hours=1)).tolist()


def parse_column(cells, **other_columns):
    return read_time_column(read_table(pd.DataFrame({"x": cells} | other_columns)), "x")


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%y", "%d-%m-%Y", "%d %b %Y",
     "%d-%b-%y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 02:00+02:00", "%m/%d/%Y %I:%M %p", None],
)  # fmt: skip
def test_date_formats_are_parsed(date_format):
    actual = parse_column(DAYS.dt.strftime(date_format) if date_format else DAYS)
    assert (actual.values.tolist(), actual.kind) == (HOURS, TimeKind.DATE)


def test_ambiguous_date_order_is_resolved_by_other_columns_or_rejected():
    with pytest.raises(InputError, match=r"row 1.*day first or month first"):
        parse_column(["01/02/2024", "03/04/2024"])
    assert (
        np.diff(parse_column(["01/02/2024", "01/03/2024"], other=["12/31/2023", "01/01/2024"]).values) == 24
    )


@pytest.mark.parametrize(
    "text", ["1d 12h", "1 day, 12:00:00", "36:00", "36 h", "1,5 days", "35h 60m", pd.Timedelta(hours=36)]
)
def test_duration_formats_are_parsed(text):
    assert parse_column([text] * 2).values.tolist() == [36, 36]


@pytest.mark.parametrize(
    "texts", [["Mark 3", "Mark 2"], ["15-15-15", "10-20-30"], ["5 m", "6 m"], ["May", "June"]]
)
def test_text_that_resembles_a_time_is_rejected(texts):
    with pytest.raises(InputError, match="is not a number, a date"):
        parse_column(texts)


@pytest.mark.parametrize("date_format", ["{:,}", "{:_}", "{:.2f}"])
def test_compact_dates_with_number_formatting_are_parsed(date_format):
    assert (
        parse_column([date_format.format(int(day)) for day in DAYS.dt.strftime("%Y%m%d")]).values.tolist()
        == HOURS
    )


@pytest.mark.parametrize(
    ("date_format", "convert"),
    [
        *(
            (date_format, convert)
            for date_format in ("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H")
            for convert in (str, int)
        ),
        ("%Y%m%d%H%M%S", lambda text: f"{int(text):,}"),
        ("%Y%m%d%H%M%S", lambda text: f"{int(text):.13E}"),
        ("%Y%m%d%H%M%S000", int),
        *(
            (date_format, str)
            for date_format in ("%Y%m%dT%H%M%S", "%Y%m%dT%H%MZ", "%Y%m%d_%H%M%S", "%Y%m%d %H:%M:%S.%f")
        ),
        ("%Y%m%dT100000+0200", str),
    ],
)
def test_compact_timestamps_are_parsed(date_format, convert):
    actual = parse_column((DAYS + pd.Timedelta(hours=8)).dt.strftime(date_format).map(convert))
    assert actual.kind is TimeKind.DATE
    np.testing.assert_array_equal(actual.values, np.add(HOURS, 8))


@pytest.mark.parametrize(
    ("cells", "row_number"),
    [
        (["2.02301E+13", "2.02302E+13"], 1),
        ([20240131080000, 20240231080000, 20240301080000], 2),
        ([*range(20240101, 20240130), 20241301], 30),
    ],
)
def test_invalid_compact_timestamp_is_rejected(cells, row_number):
    with pytest.raises(InputError, match=f"row {row_number},"):
        parse_column(cells)


@pytest.mark.parametrize("cells", [[20241345, 20249001], [1706688000, 1706691600], [12345678, 0], [0, 0]])
def test_other_large_numbers_are_not_dates(cells):
    assert parse_column(cells).kind is TimeKind.NUMBER


def test_log_with_compact_timestamps_has_ages_in_hours():
    frame = pd.read_csv(CASES / "log_timestamps.csv")
    by_pump = pd.to_datetime(frame["date"].astype(str), format="%Y%m%d%H%M%S").groupby(frame["pump"])
    fleet = load_fleet(CASES / "log_timestamps.csv", TableSchema(time="date", event="failed", unit="pump"))
    np.testing.assert_allclose(fleet.episodes.end, (by_pump.max() - by_pump.min()) / pd.Timedelta(hours=1))


@pytest.mark.parametrize(
    ("date_format", "placeholder"),
    [
        ("%Y-%m-%d", "9999-12-31"),
        ("%Y-%m-%d %H:%M:%S", "9999-12-31 23:59:59.9999999"),
        ("%Y-%m-%dT%H:%MZ", "9999-12-31T23:59:59-05:00"),
        ("%Y-%m-%d", "2099-12-31"),
        ("%Y-%m-%d", "2262-04-11 23:47:16.854775807"),
        ("%Y-%m-%d", "infinity"),
        ("%Y-%m-%d", "0001-01-01"),
        ("%Y-%m-%d", "0000-00-00"),
        ("%d.%m.%Y", "31.12.9999"),
        ("%m/%d/%Y", "12/31/2999"),
        ("%d-%b-%Y", "31-DEC-4712"),
        ("%Y%m%d", "99991231"),
        ("%Y%m%d", "99999999"),
        ("%Y%m%d", "00000000"),
        ("%Y%m%d%H%M%S", "99991231235959"),
    ],
)
def test_placeholder_date_is_missing(date_format, placeholder):
    table = read_table(pd.DataFrame({"x": [*DAYS.dt.strftime(date_format), *[placeholder] * 9]}))
    expected = [*HOURS, *[np.nan] * 9]
    np.testing.assert_array_equal(read_time_column(table, "x").values, expected)
    np.testing.assert_array_equal(*parse_date_candidates(table, "x").values(), expected)


@pytest.mark.parametrize("source_type", ["frame", "parquet", "xlsx"])
@pytest.mark.parametrize("date_type", [date, datetime])
def test_typed_placeholder_date_is_missing(date_type, source_type):
    source = pd.DataFrame({"x": [date_type(2023, 12, 31), date_type(9999, 12, 31)]})
    if source_type != "frame":
        write, source = (
            source.to_excel if source_type == "xlsx" else source.to_parquet,
            f"dates.{source_type}",
        )
        write(source, index=False)
    np.testing.assert_array_equal(read_time_column(read_table(source), "x").values, [HOURS[0], np.nan])


def test_placeholder_among_spreadsheet_serial_dates_is_missing():
    np.testing.assert_array_equal(convert_numeric_dates(np.array([45291.0, 2958465])), [HOURS[0], np.nan])
    assert convert_numeric_dates(np.array([45291.0, 2000000])) is None


@pytest.mark.parametrize(
    "cells",
    [[f"{year}-12-31" for year in range(2020, 2120, 5)], ["2024-03-04", "2042-03-05"], ["2040-01-01"]],
)
def test_other_future_dates_are_kept(cells):
    assert np.isfinite(parse_column(cells).values).all()


def test_open_end_date_means_still_running():
    columns = TableSchema(start="installed", time="removed", as_of="2025-01-01")
    assert load_fleet(CASES / "open_end_date.csv", columns).episodes.failed.sum() == 166
