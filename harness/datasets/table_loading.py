"""Loading of a data source (a name, a file or a DataFrame) as a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from harness.datasets import bundled, cmapss
from harness.io.frames import convert_to_pandas
from harness.io.reading import Source, read_table
from harness.io.table import Table


def load_table(
    source: Source, expected_columns: Sequence[str], sheet: str | None, label_columns: Sequence[str]
) -> Table:
    """Load a user's table, a C-MAPSS file, or a bundled example.

    Parameters
    ----------
    source : path, example name or DataFrame
    expected_columns : sequence of str
        Column names that identify the header row and the sheet.
    sheet : str or None
        The sheet of a workbook.
    label_columns : sequence of str
        Columns whose numbers are labels.

    Returns
    -------
    Table

    Raises
    ------
    InputError
        If the source is missing or malformed.
    """
    source = convert_to_pandas(source)
    if bundled.is_example(source):
        return replace(read_table(bundled.load_example(source), sheet=sheet), name=source)
    if not isinstance(source, pd.DataFrame) and cmapss.is_log_file(path := Path(source)):
        return replace(
            read_table(cmapss.convert_to_frame(cmapss.read_log(path)), sheet=sheet), name=str(path)
        )
    return read_table(source, expected_columns, sheet, label_columns)
