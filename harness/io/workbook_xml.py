"""What calamine does not provide, from a workbook's XML: sparse sheets, percent formats and ODS merged cells."""

import io
import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from harness.exceptions import InputError

# calamine allocates 32 bytes for each position in a sheet's bounding box, whether or not it has a cell.
MAX_EMPTY_POSITIONS = 2_000_000
MAX_POSITIONS_PER_CELL = 20
# The XML of a cell's start tag, as: the text before its address, its column, its row, and the text after.
_CELL_TAG = re.compile(rb'(<(?:\w+:)?c\s[^>]*?\br=")([A-Z]{1,3})(\d+)("[^>]*>)')
_BUILT_IN_PERCENT_FORMATS = {"9", "10"}
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

type Position = tuple[int, int]  # a 0-based row and column
type CellRange = tuple[Position, Position]  # both corners are inclusive


class CompactSheet(NamedTuple):
    """A sheet without its empty rows and columns, and the original index of each that remains."""

    xml: bytes
    row_indices: list[int]
    column_indices: list[int]


def format_column(index: int) -> str:
    """Return the letters of the column with a 0-based `index`: 0 is A, and 26 is AA."""
    return (format_column(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def find_sheet_members(archive: ZipFile) -> dict[str, str]:
    """Map each sheet's name to its member of an XLSX archive. The result is empty for other formats."""
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    return {
        sheet.attrib["name"]: posixpath.join("/xl", targets[value]).lstrip("/")
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id") and value in targets
    }


def compact_sparse_sheet(xml: bytes, sheet_description: str) -> CompactSheet | None:
    """Renumber a sheet's cells to remove empty rows and columns, or return None if it is dense already.

    Raises
    ------
    InputError
        If the sheet is too sparse even then.
    """
    max_positions = MAX_EMPTY_POSITIONS + MAX_POSITIONS_PER_CELL * (xml.count(b"</c>") + xml.count(b":c>"))
    last_row = re.compile(rb'\sr="[A-Z]*(\d+)').match(
        xml, max(xml.rfind(b' r="', 0, xml.rfind(b"sheetData>")), 0)
    )
    columns = {match[1] for match in re.finditer(rb' r="([A-Z]{2,3})\d', xml)} | {b"Z"}
    if not last_row or int(last_row[1]) * (max(map(_parse_column, columns)) + 1) <= max_positions:
        return None
    row_numbers, columns = set(), set()
    for tag in _CELL_TAG.finditer(xml):
        if not tag[4].endswith(b"/>"):
            columns.add(tag[2])
            row_numbers.add(int(tag[3]))
    if len(row_numbers) * len(columns) > max_positions:
        raise InputError(
            f"{sheet_description} has cells scattered over {len(row_numbers):,} rows and {len(columns):,} "
            "columns; expected one table. Copy the table to a new workbook."
        )
    sorted_rows, sorted_columns = sorted(row_numbers), sorted(columns, key=_parse_column)
    new_rows = {old: b"%d" % new for new, old in enumerate(sorted_rows, 1)}
    new_columns = {old: format_column(new).encode() for new, old in enumerate(sorted_columns)}

    def renumber_cell(tag: re.Match[bytes]) -> bytes:
        return (
            b"" if tag[4].endswith(b"/>") else tag[1] + new_columns[tag[2]] + new_rows[int(tag[3])] + tag[4]
        )

    return CompactSheet(
        _CELL_TAG.sub(renumber_cell, xml),
        [number - 1 for number in sorted_rows],
        list(map(_parse_column, sorted_columns)),
    )


def replace_sheet(archive: ZipFile, member: str, xml: bytes) -> io.BytesIO:
    """Copy the parts of an XLSX archive that calamine needs to read one sheet, whose content becomes `xml`."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as copy:
        for name in archive.namelist():
            if name != member and name.endswith((".xml", ".rels")) and "worksheets/" not in name:
                copy.writestr(name, archive.read(name))
        copy.writestr(member, xml)
    buffer.seek(0)
    return buffer


def find_percent_cells(archive: ZipFile, xml: bytes) -> Iterator[Position]:
    """Yield the position of each cell of an XLSX sheet's `xml` that is displayed as a percentage."""
    if "xl/styles.xml" not in archive.namelist():
        return
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    percent_formats = _BUILT_IN_PERCENT_FORMATS | {
        number_format.get("numFmtId")
        for number_format in styles.iterfind("{*}numFmts/{*}numFmt")
        # A quoted or escaped percent sign is a literal, which does not scale the value.
        if "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format.get("formatCode", ""))
    }
    percent_styles = [
        b"%d" % index
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if style.get("numFmtId") in percent_formats
    ]
    if percent_styles:
        for style_match in re.finditer(rb' s="(?:%s)"' % b"|".join(percent_styles), xml):
            tag = _CELL_TAG.match(xml, xml.rfind(b"<", 0, style_match.start()))
            if tag and not tag[4].endswith(b"/>"):
                yield int(tag[3]) - 1, _parse_column(tag[2])


def find_ods_merged_ranges(archive: ZipFile, sheet_name: str) -> Iterator[CellRange]:
    """Yield the merged ranges of a sheet of an OpenDocument spreadsheet."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    is_selected, row_index = False, 0
    with archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS_TABLE}table":
                is_selected, row_index = element.get(f"{_ODS_TABLE}name") == sheet_name, 0
            elif event == "end" and element.tag == f"{_ODS_TABLE}table-row":
                widths = (get_count(cell, "columns-repeated") for cell in element)
                for cell, column_index in zip(element, itertools.accumulate(widths, initial=0), strict=False):
                    height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
                    if is_selected and height * width > 1:
                        yield (row_index, column_index), (row_index + height - 1, column_index + width - 1)
                row_index += get_count(element, "rows-repeated")
                element.clear()
