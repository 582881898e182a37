"""Merged cells, hidden sheets, percent formats and stray cells."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from harness.exceptions import InputError
from harness.io.cells import read_numbers
from harness.io.reading import read_table

CASES = Path(__file__).parents[1] / "cases"
ROWS = [
    ["site", "hours", "load"],
    ["north", 10, 0.5],
    [None, 25, 0.25],
    ["south", 70, 0.681],
    [None, 31, 0.9],
]


def make_workbook(rows=ROWS):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def save_and_read(workbook, expected=("hours",), **options):
    workbook.save("book.xlsx")
    return read_table("book.xlsx", expected, **options)


def test_merged_cells_take_value_of_their_range():
    expected = pd.read_excel(CASES / "merged_cells.xlsx", engine="openpyxl").ffill()
    actual = read_table(CASES / "merged_cells.xlsx", ["hours", "failed"]).cells
    for column in expected.select_dtypes(exclude="number"):
        np.testing.assert_array_equal(actual[column], expected[column])
    assert not (actual == "").any(axis=None)


@pytest.mark.parametrize("expected", [(), ("hours",)])
def test_merged_title_and_two_row_header_are_not_data(expected):
    workbook = make_workbook(
        [["Pumps"], ["site", "Readings"], [None, "hours", "load"], *ROWS[1:], ["east", 8]]
    )
    for cell_range in ("A1:C1", "A2:A3", "B2:C2", "A4:A5", "B8:C8"):
        workbook.active.merge_cells(cell_range)
    cells = save_and_read(workbook, expected).cells
    assert list(cells) == ROWS[0]
    assert cells["site"].tolist() == ["north", "north", "south", "", "east"]
    assert cells.loc[8].tolist() == ["east", "8", "8"]


def test_record_merged_over_two_rows_is_read_once():
    workbook = make_workbook([ROWS[0], ROWS[1], [], ROWS[3]])
    for column in "ABC":
        workbook.active.merge_cells(f"{column}2:{column}3")
    assert save_and_read(workbook).cells.index.tolist() == [2, 4]


def test_opendocument_merged_cells_take_value_of_their_range():
    def format_cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell("hours") + format_cell("site"),
        format_cell(10) + format_cell("north", 'table:number-rows-spanned="2"'),
        format_cell(25) + "<table:covered-table-cell/>",
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with ZipFile("book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><office:body><office:spreadsheet><table:table table:name="a">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert read_table("book.ods").cells["site"].tolist() == ["north", "north"]


def test_visible_sheet_is_read_and_named():
    sheets = openpyxl.load_workbook(CASES / "hidden_sheet.xlsx").worksheets
    (visible,) = (sheet for sheet in sheets if sheet.sheet_state == "visible")
    table = read_table(CASES / "hidden_sheet.xlsx", ["hours", "failed"])
    assert len(table) == visible.max_row - 1
    assert f'Sheet "{visible.title}" was read.' in table.notes


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_by_name(state):
    workbook = make_workbook([["age"], [1]])
    hidden = workbook.create_sheet("Old")
    hidden.sheet_state = state
    for row in ROWS:
        hidden.append(row)
    assert list(save_and_read(workbook).cells) == ["age"]
    assert list(save_and_read(workbook, sheet="old").cells) == ROWS[0]


def test_percent_cells_agree_with_text_and_plain_cells():
    workbook = make_workbook()
    sheet = workbook.active
    sheet["C2"], sheet["C3"] = "50%", 25
    sheet["C4"].number_format, sheet["C5"].number_format = "0.0%", "0%"
    sheet["B2"].number_format = '0"%"'
    table = save_and_read(workbook)
    np.testing.assert_array_equal(read_numbers(table, "load").values, [0.5, 0.25, 0.681, 0.9])
    np.testing.assert_array_equal(read_numbers(table, "hours").values, [10, 25, 70, 31])


@pytest.mark.parametrize("address", ["XFD1048576", "XFD3", "B1048576", "CV2000"])
def test_stray_cell_is_excluded_and_named(address):
    """The bounding box of the first address would take 550 GB."""
    workbook = make_workbook([[], ["Pumps"], *ROWS])
    workbook.active.merge_cells("A4:A5")
    expected = save_and_read(workbook).cells
    workbook.active[address] = "x"
    notes = workbook.create_sheet("Notes")
    notes["A1"], notes["XFD1048576"] = "see", "x"
    table = save_and_read(workbook)
    pd.testing.assert_frame_equal(table.cells, expected)
    assert f"Cell(s) {address} are far outside" in table.notes[-1]


def test_corrupt_workbook_is_rejected():
    make_workbook().save("book.xlsx")
    Path("book.xlsx").write_bytes(Path("book.xlsx").read_bytes()[:900])
    with pytest.raises(InputError, match="cannot be read as a spreadsheet"):
        read_table("book.xlsx")
