"""Results as CSV, Markdown, LaTeX and JSON."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from harness.report.sections import CodeBlock, Section

CHUNK_CELL_COUNT = 1_000_000
# From this many cells, PyArrow serializes a table. It is about ten times as fast, but writes 1.0 as 1.
MIN_ARROW_CELL_COUNT = 50_000


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _escape_formulas(values: pd.Series) -> pd.Series:
    """Apply `_escape_formula` to a column. Strings that need no change are tested once for each distinct value."""
    if isinstance(values.dtype, pd.StringDtype) and all(
        _escape_formula(text) is text for text in values.unique().tolist()
    ):
        return values
    # Series.map would convert a column of integers and floats to floats, and write 1 as 1.0.
    return pd.Series(map(_escape_formula, values), values.index, object)


def format_csv(frame: pd.DataFrame) -> bytes:
    """Serialize a table as CSV, without its index and with spreadsheet formulas escaped.

    Parameters
    ----------
    frame : DataFrame

    Returns
    -------
    bytes
        UTF-8 text.
    """
    text_columns = {
        name: _escape_formulas(frame[name])
        for name in frame.select_dtypes(exclude=["number", "bool", "datetime"])
    }
    frame = frame.assign(**text_columns).rename(columns=_escape_formula)
    if frame.size < MIN_ARROW_CELL_COUNT:
        return frame.to_csv(index=False).encode()
    content = io.BytesIO()
    content.write(frame[:0].to_csv(index=False).encode())
    texts = {name: frame[name].astype("str") for name in frame.select_dtypes(exclude="number")}
    arrow_table = pa.Table.from_pandas(frame.assign(**texts), preserve_index=False)
    pyarrow.csv.write_csv(arrow_table, content, pyarrow.csv.WriteOptions(include_header=False))
    return content.getvalue()


def format_csv_files(frames: Mapping[str, pd.DataFrame]) -> dict[str, bytes]:
    """Return each table that has a row as CSV, under the file name NAME.csv."""
    return {f"{name}.csv": format_csv(frame) for name, frame in frames.items() if len(frame)}


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _iter_markdown_blocks(sections: Iterable[Section]) -> Iterator[str]:
    from tabulate import tabulate  # slow to import, and terminal output does not need it

    for section in sections:
        yield f"## {_escape_markdown(section.title)}"
        if section.rows:
            header, *rows = (list(map(_escape_markdown, row)) for row in (section.columns, *section.rows))
            align = ["right" if is_numeric else "left" for is_numeric in section.is_numeric_column]
            yield tabulate(rows, header, "pipe", disable_numparse=True, colalign=align)
        for note in section.notes:
            yield f"    {' '.join(note.split())}" if isinstance(note, CodeBlock) else _escape_markdown(note)


def format_tables(stem: str, sections: Sequence[Section], title: str | None = None) -> dict[str, bytes]:
    """Format a report as Markdown, and as LaTeX that requires booktabs.

    Parameters
    ----------
    stem : str
        The files' name, without the suffix.
    sections : sequence of Section
        The report's content.
    title : str, optional
        The report's title, which prefixes the LaTeX labels. Default: `stem`.

    Returns
    -------
    dict of str to bytes
        The content, by file name.
    """
    from harness.report.latex import iter_latex_blocks  # imports tabulate

    blocks_by_suffix = {
        ".md": _iter_markdown_blocks(sections),
        ".tex": iter_latex_blocks(sections, title or stem),
    }
    return {
        stem + suffix: ("\n\n".join(blocks) + "\n").encode() for suffix, blocks in blocks_by_suffix.items()
    }


def iter_json_chunks(value: Any, indent: str = "") -> Iterator[str]:
    """Yield JSON in chunks of bounded size. A DataFrame becomes a list of rows, with null for missing values."""
    nested_indent = indent + "  "
    if isinstance(value, dict) and value:
        for index, (name, item) in enumerate(value.items()):
            yield f"{',' if index else '{'}\n{nested_indent}{json.dumps(name)}: "
            yield from iter_json_chunks(item, nested_indent)
        yield f"\n{indent}}}"
    elif isinstance(value, pd.DataFrame) and len(value):
        chunk_row_count = max(CHUNK_CELL_COUNT // max(value.shape[1], 1), 1)
        for start in range(0, len(value), chunk_row_count):
            rows = _dump_json_rows(value.iloc[start : start + chunk_row_count])
            yield f"{',' if start else '['}\n{nested_indent}" + f",\n{nested_indent}".join(rows)
        yield f"\n{indent}]"
    else:
        yield _dump_json([] if isinstance(value, pd.DataFrame) else value)


def _dump_json(value: Any) -> str:
    def convert_unsupported(item: Any) -> Any:
        return item.item() if isinstance(item, np.generic) else str(item)

    return json.dumps(value, default=convert_unsupported, allow_nan=False)


def _dump_json_cells(values: pd.Series) -> pa.Array:
    if values.dtype.kind in "iuf":
        return pa.array(values).cast(pa.string()).fill_null("null")
    return pa.array(map(_dump_json, values.astype(object).where(values.notna(), None)), pa.string())


def _dump_json_rows(frame: pd.DataFrame) -> list[str]:
    frame = frame.replace([np.inf, -np.inf], np.nan)
    if frame.size < MIN_ARROW_CELL_COUNT:
        return list(map(_dump_json, frame.astype(object).where(frame.notna(), None).to_dict("records")))
    fragments = []
    for index, name in enumerate(frame):
        cells = _dump_json_cells(frame[name])
        fragments += [f"{', ' if index else '{'}{json.dumps(name)}: ", cells]
    return pc.binary_join_element_wise(*fragments, "}", "").to_pylist()
