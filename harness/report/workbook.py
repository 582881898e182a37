"""Tables as an Excel workbook, in which text stays text and dates are dates."""

import io
import math
from collections.abc import Mapping
from datetime import datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.prediction.forecast_table import PROBABILITY_PREFIX

MAX_ROW_COUNT, MAX_COLUMN_COUNT = 1_048_575, 16_384
# Excel keeps 15 digits of a number, and its dates are wrong before March 1900.
MAX_EXACT_INTEGER, MIN_DATE = 10**15, datetime(1900, 3, 1)
MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH, DATE_COLUMN_WIDTH = 10, 90, 17
WIDTH_SAMPLE_COUNT = 200


def format_workbook(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    """Serialize tables as an .xlsx file, each with a frozen header and a filter.

    Parameters
    ----------
    sheets : mapping of str to DataFrame
        The tables, by sheet name. Empty ones are skipped, and indices are not written.

    Returns
    -------
    bytes

    Raises
    ------
    InputError
        If a table exceeds the size of a sheet.
    """
    import xlsxwriter

    for name, frame in sheets.items():
        if len(frame) > MAX_ROW_COUNT or frame.shape[1] > MAX_COLUMN_COUNT:
            raise InputError(
                f'The sheet "{name}" would have {len(frame):,} rows and {frame.shape[1]:,} columns, and Excel allows '
                f"{MAX_ROW_COUNT:,} and {MAX_COLUMN_COUNT:,}. Pass a directory to --out, for CSV files."
            )
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"constant_memory": True}) as workbook:
        for name, frame in sheets.items():
            if len(frame):
                _write_sheet(workbook, name, frame)
    return content.getvalue()


def _write_sheet(workbook: Any, sheet_name: str, frame: pd.DataFrame) -> None:
    sheet, bold = workbook.add_worksheet(sheet_name), workbook.add_format({"bold": True})
    date_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm"})
    percent_format = workbook.add_format({"num_format": "0.0%"})
    for column, (name, values) in enumerate(frame.items()):
        is_probability = str(name).startswith(PROBABILITY_PREFIX)
        sheet.set_column(column, column, _compute_width(values), percent_format if is_probability else None)
        _write_text(sheet, 0, column, str(name), bold)
    for row, cells in enumerate(frame.itertuples(index=False, name=None), 1):
        for column, value in enumerate(cells):
            if isinstance(value, float):
                if math.isfinite(value):
                    sheet.write_number(row, column, value)
            elif isinstance(value, str):
                _write_text(sheet, row, column, value)
            elif not pd.isna(value):
                _write_other(sheet, row, column, value, date_format)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(frame), frame.shape[1] - 1)


def _compute_width(values: pd.Series) -> int:
    lengths = [len(text) for text in values.iloc[:WIDTH_SAMPLE_COUNT] if isinstance(text, str)]
    minimum = DATE_COLUMN_WIDTH if values.dtype.kind == "M" else MIN_COLUMN_WIDTH
    return min(max(minimum, len(str(values.name)) + 4, *lengths), MAX_COLUMN_WIDTH)


def _write_text(sheet: Any, row: int, column: int, text: str, cell_format: Any = None) -> None:
    """Write a string cell, which Excel never evaluates."""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy this into the file as markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text, cell_format)


def _write_other(sheet: Any, row: int, column: int, value: Any, date_format: Any) -> None:
    if isinstance(value, datetime) and value.replace(tzinfo=None) >= MIN_DATE:
        sheet.write_datetime(row, column, value.replace(tzinfo=None), date_format)
    elif isinstance(value, bool | np.bool_):
        sheet.write_boolean(row, column, bool(value))
    elif isinstance(value, Real) and not (
        isinstance(value, Integral) and abs(int(value)) >= MAX_EXACT_INTEGER
    ):
        sheet.write_number(row, column, value)
    else:
        _write_text(sheet, row, column, str(value))
