"""Plots of forecasts from logs. Each function draws on an empty Matplotlib figure."""

import math
from typing import Any

import pandas as pd

from harness.report.plots import COLORS

GREY = "#777777"


def _create_panels(figure: Any, panel_count: int) -> list[Any]:
    row_count = math.ceil(panel_count / 3)
    figure.set_size_inches(3.2 * min(panel_count, 3), 0.5 + 2.2 * row_count)
    panels = list(figure.subplots(row_count, min(panel_count, 3), squeeze=False).ravel())
    for unused_axes in panels[panel_count:]:
        unused_axes.remove()
    return panels[:panel_count]


def _add_legend(figure: Any, axes: Any) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def plot_episode_forecasts(forecasts: pd.DataFrame, figure: Any) -> None:
    """Plot the forecast and the true remaining life over each failed episode."""
    panels = _create_panels(figure, forecasts["life"].nunique())
    for axes, (_, episode) in zip(panels, forecasts.groupby("life"), strict=True):
        axes.fill_between(
            episode["age"], episode["low"], episode["high"], alpha=0.25, linewidth=0, label="80% interval"
        )
        axes.plot(episode["age"], episode["median"], color=COLORS[0], label="Forecast")
        axes.plot(episode["age"], episode["age_alone"], color=COLORS[1], linewidth=1, label="Age alone")
        axes.plot(episode["age"], episode["truth"], color="black", linestyle="--", linewidth=1, label="Truth")
        axes.set(xlabel="Age", ylabel="Remaining life", ylim=(0, None))
    _add_legend(figure, panels[0])


def plot_by_model(
    table: pd.DataFrame,
    x_column: str,
    y_column: str,
    labels: tuple[str, str],
    figure: Any,
    diagonal: bool = False,
) -> None:
    """Plot `y_column` against `x_column`, with a line for each value of the column `model`."""
    figure.set_size_inches(6, 3.6)
    axes = figure.subplots()
    if diagonal:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    for model, rows in table.groupby("model", sort=False):
        axes.plot(rows[x_column], rows[y_column], "o-", markersize=4, label=model)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.set_ylim(bottom=0)
    axes.legend()
