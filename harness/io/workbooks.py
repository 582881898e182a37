"""Reading a table from an Excel or OpenDocument workbook."""

import io
import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from harness.exceptions import InputError, join_names, make_unknown_name_error
from harness.io.records import HEADER_SEARCH_ROWS, Record, build_table, count_expected_names, find_header
from harness.io.table import Table, normalize_name
from harness.io.workbook_xml import (
    CellRange,
    compact_sparse_sheet,
    find_ods_merged_ranges,
    find_percent_cells,
    find_sheet_members,
    format_column,
    replace_sheet,
)

# A row or column with few cells is outside the table if at least this many empty ones precede it.
MIN_STRAY_ROW_GAP, MIN_STRAY_COLUMN_GAP = 1000, 10
MAX_STRAY_COLUMN_FRACTION = 0.1


@dataclass
class _Sheet:
    """A grid of cell values, with the sheet's 0-based index of each of its rows and columns."""

    name: str
    rows: list[list[Any]]
    row_indices: Sequence[int]
    column_indices: Sequence[int]
    merged_ranges: list[CellRange]

    def iterate_records(self) -> Iterator[Record]:
        for row_index, row in zip(self.row_indices, self.rows, strict=True):
            yield Record(row_index + 1, list(map(_format_cell, row)))


def read_workbook(path: Path, expected: Sequence[str], sheet_name: str | None, max_bytes: int) -> Table:
    """Read one sheet of a workbook. Each cell of a merged range gets the range's value.

    Parameters
    ----------
    path : Path
    expected : sequence of str
        Column names that identify the sheet and the header.
    sheet_name : str or None
        The sheet to read, which may be hidden. By default, the visible sheet with the most `expected` names.
    max_bytes : int
        The limit on the decompressed size.

    Returns
    -------
    Table
        With notes that name the sheet, if there are several, and any cells far outside the table.

    Raises
    ------
    InputError
        If the workbook is malformed or too large, `sheet_name` is unknown, or several sheets match equally.
    """
    try:
        sheet, notes = _select_sheet(path, expected, sheet_name, max_bytes)
    except (CalamineError, BadZipFile, ParseError, KeyError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a spreadsheet: {error}") from None
    if addresses := _remove_stray_cells(sheet):
        listed = ", ".join(addresses[:10]) + (", ..." if len(addresses) > 10 else "")
        notes.append(f"Cell(s) {listed} are far outside the table, and are left out.")
    _fill_merged_ranges(sheet, expected)
    return replace(build_table(str(path), sheet.iterate_records(), expected), notes=tuple(notes))


def _select_sheet(
    path: Path, expected: Sequence[str], sheet_name: str | None, max_bytes: int
) -> tuple[_Sheet, list[str]]:
    content = path.read_bytes()
    # An XLS file is not an archive, though it may end with one.
    archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    if archive and sum(member.file_size for member in archive.infolist()) > max_bytes:
        raise InputError(f"{path} unpacks to over the limit of {max_bytes >> 30} GB.")
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    hidden_names = [sheet.name for sheet in worksheets if sheet.visible != SheetVisibleEnum.Visible]
    if sheet_name is None:
        names = [sheet.name for sheet in worksheets if sheet.name not in hidden_names]
    else:
        names = [
            sheet.name for sheet in worksheets if normalize_name(sheet.name) == normalize_name(sheet_name)
        ]
    if not names:
        raise InputError(f"{path}: {make_unknown_name_error('sheet', sheet_name, workbook.sheet_names)}")
    scores: dict[str, int] = {}
    for name in names:
        sheet = _load_sheet(path, workbook, archive, name)
        head = sheet.rows[:HEADER_SEARCH_ROWS]
        score = max((count_expected_names(map(_format_cell, row), expected) for row in head), default=-1)
        if score > max(scores.values(), default=-2):
            selected = sheet
        scores[name] = score
    tied_names = [name for name in names if scores[name] == scores[selected.name] >= 0]
    if len(tied_names) > 1:
        raise InputError(f"{path}: choose a sheet with --sheet: {join_names(tied_names)}.")
    notes = [f'Sheet "{selected.name}" was read.'] if len(worksheets) > 1 else []
    if hidden_names and sheet_name is None:
        notes.append(f"{len(hidden_names)} hidden sheet(s) were skipped; --sheet can select one.")
    return selected, notes


def _load_sheet(path: Path, workbook: CalamineWorkbook, archive: ZipFile | None, name: str) -> _Sheet:
    compact, percent_cells = None, []
    if archive and (member := find_sheet_members(archive).get(name)):
        xml = archive.read(member)
        if compact := compact_sparse_sheet(xml, f'{path}, sheet "{name}"'):
            xml = compact.xml
            workbook = CalamineWorkbook.from_filelike(replace_sheet(archive, member, xml))
        percent_cells = list(find_percent_cells(archive, xml))
        del xml
    if archive and "content.xml" in archive.namelist():
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merged_ranges = list(find_ods_merged_ranges(archive, name))
    else:
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = worksheet.merged_cell_ranges
    rows: list[list[Any]] = worksheet.to_python(skip_empty_area=False)
    row_count, column_count = len(rows), len(rows[0]) if rows else 0
    for row, column in percent_cells:
        if row < row_count and column < column_count and type(value := rows[row][column]) in (int, float):
            rows[row][column] = _format_cell(float(Decimal(repr(value)).scaleb(2))) + "%"
    if compact:
        row_indices, column_indices = compact.row_indices[:row_count], compact.column_indices[:column_count]
        return _Sheet(name, rows, row_indices, column_indices, merged_ranges)
    return _Sheet(name, rows, range(row_count), range(column_count), merged_ranges)


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    # A fourth decimal distinguishes the number 1.234 from the text "1.234", which may mean 1234.
    return re.sub(r"(?<=\.\d{3})$", "0", str(value).removesuffix(".0"))


def _count_values(cells: Sequence[Any]) -> int:
    return len(cells) - cells.count("")


def _find_table_end(indices: Sequence[int], counts: list[int], min_gap: int, max_count: float) -> int:
    """Return how many rows or columns precede the first gap after which none has over `max_count` values."""
    last_full = max((position for position, count in enumerate(counts) if count > max_count), default=None)
    if last_full is None:
        return len(counts)
    end = last_full + 1
    for position in range(end, len(counts)):
        if counts[position]:
            if indices[position] - indices[end - 1] > min_gap:
                return end
            end = position + 1
    return len(counts)


def _remove_stray_cells(sheet: _Sheet) -> list[str]:
    """Remove the isolated cells far below or to the right of the table, and return their addresses."""
    row_counts = list(map(_count_values, sheet.rows))
    column_counts = list(map(_count_values, zip(*sheet.rows, strict=True)))
    max_column_count = max(1, MAX_STRAY_COLUMN_FRACTION * max(column_counts, default=0))
    row_end = _find_table_end(sheet.row_indices, row_counts, MIN_STRAY_ROW_GAP, 1)
    column_end = _find_table_end(sheet.column_indices, column_counts, MIN_STRAY_COLUMN_GAP, max_column_count)
    addresses = []
    for position, row in enumerate(sheet.rows):
        start = column_end if position < row_end else 0
        addresses += [
            f"{format_column(sheet.column_indices[column])}{sheet.row_indices[position] + 1}"
            for column in range(start, len(row) if row_counts[position] else 0)
            if str(row[column]).strip()
        ]
        del row[column_end:]
    sheet.rows, sheet.row_indices = sheet.rows[:row_end], sheet.row_indices[:row_end]
    sheet.column_indices = sheet.column_indices[:column_end]
    return addresses


def _fill_merged_ranges(sheet: _Sheet, expected: Sequence[str]) -> None:
    """Copy each merged range's value to its other cells.

    A range is filled sideways only below the header and in named columns, so that a title stays one cell.
    An empty row stays empty, so that a record that is two rows tall is not duplicated.
    """
    blocks = []
    for (top, left), (bottom, right) in sheet.merged_ranges:
        rows = range(bisect_left(sheet.row_indices, top), bisect_right(sheet.row_indices, bottom))
        columns = range(bisect_left(sheet.column_indices, left), bisect_right(sheet.column_indices, right))
        if rows and columns and str(value := sheet.rows[rows[0]][columns[0]]).strip():
            blocks.append(([row for row in rows if _count_values(sheet.rows[row])], columns, value))
    if not blocks:
        return
    for filled_rows, columns, value in blocks:
        for row in filled_rows:
            sheet.rows[row][columns[0]] = value
    header = find_header(sheet.iterate_records(), expected)
    for filled_rows, columns, value in blocks:
        if sheet.row_indices[filled_rows[0]] >= header.row_number:
            for column in (column for column in columns[1:] if header.cells[column].strip()):
                for row in filled_rows:
                    sheet.rows[row][column] = value
