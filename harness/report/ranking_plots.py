"""The UniFPE study's plots, for any data set. Each function draws on `figure`, an empty Matplotlib figure."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from harness.metrics.registry import METRIC_LABELS
from harness.report.plots import COLORS

FAMILIES = ["series", "tabular", "survival", "forecaster"]
LINE_STYLES = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3))]


def _assign_family_colors(table: pd.DataFrame) -> dict[str, str]:
    """Return a color per family. Built-in families have fixed colors, and custom ones take the rest."""
    families = dict.fromkeys([*FAMILIES, *sorted(set(table["family"]) - {"baseline"})])
    return dict(zip(families, itertools.cycle(COLORS))) | {"baseline": "#777777"}


def plot_label_distribution(durations: np.ndarray, failed: np.ndarray, figure: Any) -> None:
    """Plot histograms of `durations`, split by the mask `failed`. Both have shape (n_samples,)."""
    figure.set_size_inches(7, 3.2)
    axes, bins = figure.subplots(), np.histogram_bin_edges(durations, 50)
    if (
        durations % 1 == 0
    ).all():  # integer durations need an integer bin width, or bins cover unequal ranges
        bin_width = np.ceil(bins[1] - bins[0])
        bins = np.arange(durations.min(), durations.max() + bin_width + 1, bin_width)
    for name, mask in (("Entities that fail", failed), ("Censored entities", ~failed)):
        if mask.any():
            axes.hist(durations[mask], bins, alpha=0.6, label=name)
    axes.set(xlabel="Time to failure or censoring", ylabel="Rows")
    axes.legend()


def plot_ranking(table: pd.DataFrame, figure: Any) -> None:
    """Plot each model's IBS, MBS, MAPE and MdAPE with confidence intervals."""
    figure.set_size_inches(11, 1.4 + 0.28 * len(table))
    panels = figure.subplots(1, 4, sharey=True)
    for axes, metric in zip(panels, ("ibs", "mbs", "mape", "mdape"), strict=True):
        for family, rows in table.groupby("family", sort=False):
            error_lengths = np.clip(
                [rows[metric] - rows[f"{metric}_low"], rows[f"{metric}_high"] - rows[metric]], 0, None
            )
            axes.barh(
                rows.index,
                rows[metric],
                xerr=error_lengths,
                color=_assign_family_colors(table)[family],
                label=family,
                error_kw={"linewidth": 0.8},
            )
        axes.set_xlabel(f"{METRIC_LABELS[metric]} (lower is better)")
    panels[0].set_yticks(table.index, table["model"])
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def plot_model_lines(table: pd.DataFrame, x: str, y: str, figure: Any, log: bool = False) -> None:
    """Plot column `y` against column `x`, with a line per `model`, colored by its `family`."""
    figure.set_size_inches(9, 4.4)
    axes = figure.subplots()
    for family, group in table.groupby("family", sort=False):
        for index, (model, rows) in enumerate(group.groupby("model", sort=False)):
            axes.plot(
                rows[x],
                rows[y],
                color=_assign_family_colors(table)[family],
                linestyle=LINE_STYLES[index % len(LINE_STYLES)],
                linewidth=1.2,
                label=model,
            )
    axes.set(
        xlabel={"time": "Time ahead", "to": "True remaining life (upper end of each tenth of the rows)"}[x],
        ylabel=METRIC_LABELS[y],
    )
    if log:
        axes.set_yscale("symlog", linthresh=0.01)
        axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right center", fontsize=8)


def plot_entity_curves(times: np.ndarray, curves: np.ndarray, true_rul: np.ndarray, figure: Any) -> None:
    """Plot one entity's survival curves at several ages, each marked at its true remaining life.

    `times` has shape (n_times,), `curves` (n_curves, n_times) and `true_rul` (n_curves,).
    """
    from matplotlib import colormaps

    figure.set_size_inches(7, 3.6)
    axes = figure.subplots()
    for shade, curve in zip(np.linspace(0.3, 1, len(curves)), curves, strict=True):
        axes.step(times, curve, where="post", color=colormaps["Blues"](shade), linewidth=1)
    time_indices = np.maximum(times.searchsorted(true_rul, "right") - 1, 0)
    axes.plot(
        true_rul,
        curves[np.arange(len(curves)), time_indices],
        "o",
        color=COLORS[1],
        label="At the true remaining life",
    )
    axes.set(xlabel="Time ahead (darker curves are nearer the failure)", ylabel="Survival probability")
    axes.set_xlim(right=min(times[-1], 2 * true_rul.max()) or None)
    axes.legend()
