"""Plots of a back-test, with a panel for each horizon. Each function draws on an empty Matplotlib figure."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from harness.report.forecast_plots import GREY
from harness.report.plots import COLORS

MAX_PANELS_PER_ROW, MAX_MARKER_COUNT = 3, 40


def _iter_panels(
    table: pd.DataFrame,
    titles: Mapping[float, str],
    figure: Any,
    size: tuple[float, float],
    column_count: int,
) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Yield the axes and the rows of each horizon, and then add the legend. `size` is a panel's, in inches."""
    horizons = table.groupby("horizon")
    column_count = min(column_count, horizons.ngroups)
    row_count = -(-horizons.ngroups // column_count)
    figure.set_size_inches(max(size[0] * column_count, 6), size[1] * row_count + 0.4)
    for index, (horizon, rows) in enumerate(horizons, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set_title(f"Within {titles[horizon]}", loc="left", fontsize=10)
        yield axes, rows
    figure.axes[-1].legend(fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=3)


def plot_calendar(calendar: pd.DataFrame, titles: Mapping[float, str], figure: Any) -> None:
    """Plot the expected and the observed failures within the horizon of each forecast date."""
    from matplotlib.dates import ConciseDateFormatter

    for axes, rows in _iter_panels(calendar, titles, figure, (8, 2.4), 1):
        marker = "o" if len(rows) <= MAX_MARKER_COUNT else None
        series = [
            ("observed", "Observed, corrected for censoring", "black", 2.2),
            ("age_alone", "Expected: age alone", COLORS[1], 1.0),
            ("expected", "Expected: forecaster", COLORS[0], 1.4),
        ]
        for column, label, color, width in series:
            axes.plot(
                rows["date"], rows[column], color=color, lw=width, marker=marker, markersize=4, label=label
            )
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set(xlabel="Forecast date", ylabel="Failures", ylim=(0, None))
        if axes is not figure.axes[0]:  # the shortest horizon has the most dates
            axes.set_xlim(figure.axes[0].get_xlim())


def plot_calibration(calibration: pd.DataFrame, titles: Mapping[float, str], figure: Any) -> None:
    """Plot the observed against the predicted probability, on square-root axes that spread the small values."""
    ticks = [0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1]
    for axes, rows in _iter_panels(calibration, titles, figure, (3.6, 3.6), MAX_PANELS_PER_ROW):
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="perfect")
        for model, bins in rows.groupby("model", sort=False):
            axes.plot(bins["predicted"] ** 0.5, bins["observed"] ** 0.5, "o-", markersize=4, label=model)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks([tick**0.5 for tick in ticks], [f"{100 * tick:g}" for tick in ticks], fontsize=9)
        axes.set(xlabel="Predicted probability (%)", ylabel="Observed frequency (%)")


def plot_alarms(alarms: pd.DataFrame, titles: Mapping[float, str], figure: Any) -> None:
    """Plot the fraction of failures caught against the false alarms, with the first model's thresholds labelled."""
    for axes, rows in _iter_panels(alarms, titles, figure, (3.6, 3.4), MAX_PANELS_PER_ROW):
        for index, (model, points) in enumerate(rows.groupby("model", sort=False)):
            axes.plot(points["false_alarms"], 100 * points["recall"], "o-", markersize=4, label=model)
            if index == 0:
                _label_thresholds(axes, points)
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set(xlabel="False alarms", ylabel="Failures caught (%)", ylim=(-4, 108))
        axes.set_xlim(-0.4, 3 * max(rows["false_alarms"].max(), 3))


def _label_thresholds(axes: Any, points: pd.DataFrame) -> None:
    """Label each point that is far enough from the previous labelled one for the text not to overlap."""
    previous = None
    for point in points.dropna(subset="recall").to_dict("records"):
        position = (point["false_alarms"], 100 * point["recall"])
        if previous is None or previous[0] + 1 > 2.5 * (position[0] + 1) or previous[1] - position[1] > 7:
            text = f"{point['threshold']:.0%}"
            axes.annotate(text, position, (-2, 4), textcoords="offset points", fontsize=8, ha="right")
            previous = position
