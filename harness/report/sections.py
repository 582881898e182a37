"""The format-independent representation of a report."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from harness.metrics.registry import METRIC_LABELS, get_metric_label


class Plot(NamedTuple):
    """A figure that is drawn on demand."""

    name: str  # the stem of its file names
    draw: Callable[[Any], None]  # on an empty Matplotlib figure
    title: str | None = None  # drawn above the figure. None: its section's title


class CodeBlock(str):
    """A note that is rendered as a code block."""


# Sort priorities in a report. Terminal output is read from its end, so it keeps the listed order.
PRIORITY_SUMMARY, PRIORITY_DETAIL, PRIORITY_BACKGROUND = range(3)


class Section(NamedTuple):
    """A titled part of a report, with an optional table of formatted cells, notes and plot."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    plot: Plot | None = None
    priority: int = PRIORITY_DETAIL

    @property
    def is_numeric_column(self) -> list[bool]:
        """Whether each column holds numbers, and is therefore right-aligned."""
        return [
            all(text.lstrip("+-")[:1].isdigit() or text in ("", "none") for text in column)
            for column in zip(*self.rows, strict=True)
        ]


def slugify(text: str) -> str:
    """Return the ASCII letters and digits of `text` in lower case, joined by hyphens, for a file name or a label."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))


def format_cell(value: Any, format_spec: str = ".4f", missing: str = "") -> str:
    """Format `value` with `format_spec`, or return `missing` if it is NaN or None."""
    if pd.isna(value):
        return missing
    if format_spec.endswith("g") and "," in format_spec and abs(value) >= 1000:  # avoid an exponent
        format_spec = ",.0f"
    return format(value, ".3g" if format_spec.endswith("f") and abs(value) >= 1e15 else format_spec)


def build_table_section(
    title: str,
    frame: pd.DataFrame,
    column_formats: dict[str, str],
    notes: Sequence[str] = (),
    plot: Plot | None = None,
    priority: int = PRIORITY_DETAIL,
) -> Section:
    """Build a section that shows `frame` as a table.

    Parameters
    ----------
    title : str
    frame : DataFrame
    column_formats : dict of str to str
        The columns to show, each with its format specification ("s" for text).
    notes : sequence of str, optional
    plot : Plot, optional
    priority : int, optional
        The section's sort priority in a report.
    """
    if "metric" in frame:
        frame = frame.assign(metric=frame["metric"].map(get_metric_label))
    rows = [
        [format_cell(row[name], format_spec) for name, format_spec in column_formats.items()]
        for row in frame.to_dict("records")
    ]
    headings = [
        " ".join(METRIC_LABELS.get(word, word) for word in name.split("_")) for name in column_formats
    ]
    return Section(title, headings, rows, notes, plot, priority)


def drop_empty_sections(*sections: Section) -> list[Section]:
    """Return the sections whose tables have at least one row."""
    return [section for section in sections if section.rows]
