"""The work list as one HTML page: its table as JSON for the page's script, and its trends as inline SVG."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.prediction.histories import SensorTrend
from harness.prediction.wording import format_number
from harness.report.sections import Section
from harness.report.writer import load_template

# The plot area of a trend in SVG coordinates: left and right, then bottom and top.
PLOT_X, PLOT_Y = (62, 312), (132, 10)
MAX_PLOTTED_POINTS = 400
# A trend shows this many times the length of its change, and at least this many readings.
CONTEXT_FACTOR, MIN_PLOTTED_POINTS = 4, 30


class PageColumn(NamedTuple):
    """A column of the page's table.

    Attributes
    ----------
    heading : str
    kind : {"rank", "name", "text", "reasons", "caution", "number", "probability", "interval"}
        Selects the formatting in work_list.js.
    values : Series
        In the order of the ranks. An interval's lower ends.
    upper : Series or None
        An interval's upper ends.
    filter_label : str or None
        If set, the page has a menu of the column's values.
    """

    heading: str
    kind: str
    values: pd.Series
    upper: pd.Series | None = None
    filter_label: str | None = None


def render_work_list(
    title: str,
    provenance: str,
    columns: Sequence[PageColumn],
    trends: Mapping[int, tuple[str, SensorTrend]],
    sections: Mapping[str, Sequence[Section]],
    labels: Mapping[str, Any],
) -> bytes:
    """Render the page, which loads nothing from the network.

    Parameters
    ----------
    title : str
    provenance : str
        The date, the model and the time unit, which the page and each figure show.
    columns : sequence of PageColumn
    trends : mapping of int to (str, SensorTrend)
        By rank: the unit's name and its trend.
    sections : mapping of str to sequence of Section
        The `alerts` and `summary` above the table, the `fallback` that replaces it without JavaScript, and the
        `notes` below it.
    labels : mapping
        The `time` unit, and the `measurement_units` by column.

    Returns
    -------
    bytes
    """
    table = ",".join(map(_serialize_column, columns))
    # With no "<", no text in the data can end the script element.
    data = f'{{"columns":[{table}],"trends":{list(map(int, trends))}}}'.replace("<", "\\u003c")
    figures = [
        {"rank": rank, "name": name, "unit": labels["measurement_units"].get(trend.column, "")}
        | _lay_out_trend(trend)
        for rank, (name, trend) in trends.items()
    ]
    page = load_template("work_list.html").render(
        title=title,
        provenance=provenance,
        data=data,
        figures=figures,
        groups=sections,
        time_label=labels["time"],
        plot_x=PLOT_X,
        plot_y=PLOT_Y,
    )
    return page.encode()


def _serialize_column(column: PageColumn) -> str:
    header = json.dumps({"heading": column.heading, "kind": column.kind, "filter": column.filter_label})
    fields = {"values": column.values} | ({} if column.upper is None else {"upper": column.upper})
    arrays = "".join(f',"{name}":{_serialize_values(values)}' for name, values in fields.items())
    return header.removesuffix("}") + arrays + "}"


def _serialize_values(values: pd.Series) -> str:
    if values.dtype.kind != "f":
        return values.to_json(orient="values")
    # Five significant digits keep the file small.
    return "[" + ",".join([f"{value:.5g}" for value in values.tolist()]).replace("nan", "null") + "]"


def _lay_out_trend(trend: SensorTrend) -> dict[str, Any]:
    """Return the SVG coordinates and tick labels of the recent part of `trend`."""
    is_finite = np.isfinite(trend.values)
    age, values = trend.age[is_finite], trend.values[is_finite]
    start_age = age[-1] - CONTEXT_FACTOR * (age[-1] - trend.change_age)
    start = min(age.searchsorted(start_age), max(len(age) - MIN_PLOTTED_POINTS, 0))
    step = -((start - len(age)) // MAX_PLOTTED_POINTS)
    age, values = age[start:][::-step][::-1], values[start:][::-step][::-1]
    age_range = age[0], age[-1]
    value_range = min(values.min(), trend.fleet_mean), max(values.max(), trend.fleet_mean)
    x, y = np.interp(age, age_range, PLOT_X).round(1), np.interp(values, value_range, PLOT_Y).round(1)
    return {
        "column": trend.column,
        "points": " ".join(f"{left},{top}" for left, top in zip(x, y, strict=True)),
        "last_point": (x[-1], y[-1]),
        "change_x": np.interp(trend.change_age, age_range, PLOT_X).round(1),
        "typical_y": np.interp(trend.fleet_mean, value_range, PLOT_Y).round(1),
        "x_labels": [format_number(limit, np.ptp(age_range)) for limit in age_range],
        "y_labels": [format_number(limit, np.ptp(value_range)) for limit in value_range],
    }
