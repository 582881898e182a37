"""Memory use, binary columns, and agreement between the two parsers of delimited text."""

import csv
import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema
from harness.io.cells import read_labels, read_numbers
from harness.io.delimited import read_large_text
from harness.io.reading import read_table

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def get_peak_bytes():
    """Trace Python's allocations, which include the buffers that PyArrow's streams return."""
    read_table(CASES / "fleet.csv")  # imports are not measured
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_small_file_allocates_little_memory(get_peak_bytes):
    read_table(CASES / "pred.csv")
    assert get_peak_bytes() < 2**23


def test_oversized_archive_is_rejected_in_constant_memory(get_peak_bytes, monkeypatch):
    monkeypatch.setattr("harness.io.reading.MAX_BYTES", 2**25)
    Path("large.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**18) * 33)
    with pytest.raises(InputError, match="unpacks to over the limit"):
        read_table("large.csv.gz")
    assert get_peak_bytes() < 2**23


def test_binary_parquet_column_is_excluded_and_named():
    frame = pd.read_parquet(CASES / "binary_column.parquet")
    (column,) = (column for column in frame if isinstance(frame[column][0], bytes))
    fleet = load_fleet(CASES / "binary_column.parquet", TableSchema(time="hours", event="failed"))
    assert column not in fleet.observations.features
    assert f'Column "{column}" holds binary or nested values, and is left out.' in fleet.notes


@pytest.mark.parametrize("value", [b"\xff\xfe", b"\x00\x01", [1.5, 2.5], {"axis": 1}, np.arange(3)])
@pytest.mark.parametrize("source_type", ["frame", "parquet", "arrow"])
def test_nested_column_is_excluded_unless_required(value, source_type):
    source = pd.DataFrame({"hours": [5, 9, 2], "payload": [None, value, value], "site": [b"a", b"b", b"a"]})
    if source_type != "frame":
        source.to_parquet("nested.parquet")
        source = "nested.parquet"
    if source_type == "arrow":
        source = pd.read_parquet(source, dtype_backend="pyarrow")
    table = read_table(source)
    assert table.cells.to_dict("list") == {"hours": [5, 9, 2], "site": ["a", "b", "a"]}
    assert '"payload"' in table.notes[0]
    with pytest.raises(InputError, match='"payload" holds binary or nested values'):
        read_table(source, ["payload"])


# The cells of a column's first rows, and those that occur only after the fast path's sample.
COLUMN_VOCABULARIES = [
    (["7", "8", "12"], ["007", "08", "+7"]),
    (["7", "8", ""], ["NA", "-", "7.0"]),
    (["1.1", "1.2"], ["1.10", "1.20"]),
    (["1", "2"], ["9007199254740993", "9007199254740992"]),
    (["1", "2"], ["north", " 2 ", "1e3"]),
    (["007", "7"], ["7"]),
    (["1,500", "2,250"], ["3,125"]),
    (["0.5", "0.25"], ["68%"]),
    (["north", "NA", "a, b"], ["South ", ""]),
]


def write_random_csv(path, rng):
    columns = {}
    for index in rng.choice(len(COLUMN_VOCABULARIES), 4, replace=False):
        early_cells, late_cells = COLUMN_VOCABULARIES[index]
        name = rng.choice(["column {}", "column\n{}", "column\r\n{}\n(unit)"]).format("abcdefghi"[index])
        columns[name] = [*rng.choice(early_cells, 100), *rng.choice(early_cells + late_cells, 20)]
    with path.open("w", newline="") as file:
        writer = csv.writer(
            file, delimiter=rng.choice([",", "\t", ";"]), lineterminator=rng.choice(["\n", "\r\n"])
        )
        writer.writerows([["Pumps"], []] * rng.integers(2))
        writer.writerows([list(columns), *zip(*columns.values(), strict=True)])


def parse_columns(table):
    """Parse each column as labels and as numbers. An error's message replaces the numbers."""
    parsed = {}
    for column in table.cells:
        parsed[column, "labels"] = read_labels(table, column)
        try:
            parsed[column, "numbers"] = read_numbers(table, column).values
        except InputError as error:
            parsed[column, "numbers"] = str(error)
    return pd.DataFrame(parsed, list(table.cells.index))


@pytest.mark.parametrize("seed", range(12))
def test_fast_path_agrees_with_row_parser(seed, monkeypatch):
    path = Path("random.csv")
    write_random_csv(path, np.random.default_rng(seed))
    expected = parse_columns(read_table(path))
    monkeypatch.setattr("harness.io.delimited.SAMPLE_BYTES", 600)
    pd.testing.assert_frame_equal(parse_columns(read_large_text(path, [], [])), expected)


def test_compressed_file_takes_the_fast_path(monkeypatch):
    content = "unit,hours\n" + "".join(f"P{row},{row / 8}\n" for row in range(200))
    Path("plain.csv").write_text(content)
    Path("packed.csv.gz").write_bytes(gzip.compress(content.encode()))
    monkeypatch.setattr("harness.io.delimited.SAMPLE_BYTES", 600)
    expected = read_large_text(Path("plain.csv"), [], []).cells
    assert expected["hours"].dtype == float
    pd.testing.assert_frame_equal(read_table("packed.csv.gz").cells, expected)
