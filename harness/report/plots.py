"""Plots of tunability and of fitted models. Each function draws on `figure`, an empty Matplotlib figure."""

from typing import Any

import numpy as np
import pandas as pd

from harness.forest.hyperparameters import format_hyperparameter
from harness.metrics.registry import METRIC_LABELS, get_metric_label

# The Okabe-Ito palette, which is distinguishable with color vision deficiency.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


def plot_hyperparameter_gains(
    summary: pd.DataFrame, figure: Any, published: pd.DataFrame | None = None
) -> None:
    """Plot each hyperparameter's mean gain and its range over the data sets, beside any `published` gains."""
    by_metric = summary.groupby("metric", sort=False)
    figure.set_size_inches(max(6.5, 4.5 * by_metric.ngroups), 3.6)
    for axes, (metric, rows) in zip(
        figure.subplots(1, by_metric.ngroups, squeeze=False)[0], by_metric, strict=True
    ):
        series = {"This run": rows}
        if published is not None:
            series["The authors' scores"] = rows[["metric", "hyperparameter"]].merge(published)
        bar_height = 0.7 / len(series)
        for index, (name, gains) in enumerate(series.items()):
            error_lengths = np.clip([gains["mean"] - gains["min"], gains["max"] - gains["mean"]], 0, None)
            positions = np.arange(len(rows)) + (index - (len(series) - 1) / 2) * bar_height
            axes.barh(
                positions,
                gains["mean"],
                bar_height,
                xerr=error_lengths,
                capsize=2,
                label=name,
                error_kw={"linewidth": 0.8},
            )
        axes.set_yticks(range(len(rows)), rows["hyperparameter"])
        axes.invert_yaxis()
        axes.axvline(0, color="black", linewidth=0.8)
        axes.locator_params(axis="x", nbins=6)
        axes.set_xlabel(f"Gain in {get_metric_label(metric)}: mean, minimum and maximum")
    if published is not None:
        figure.legend(loc="outside lower center", ncols=2)


def plot_marginal_means(marginals: pd.DataFrame, figure: Any) -> None:
    """Plot the mean score by hyperparameter value, with a panel per metric and hyperparameter."""
    metrics, names = marginals["metric"].unique(), marginals["hyperparameter"].unique()
    figure.set_size_inches(max(6, 2 * len(names)), 2.6 * len(metrics) + 0.6)
    panels = figure.subplots(len(metrics), len(names), sharey="row", sharex="col", squeeze=False)
    for row, metric in zip(panels, metrics, strict=True):
        row[0].set_ylabel(f"Mean {get_metric_label(metric)}")
        for axes, name in zip(row, names, strict=True):
            panel_rows = marginals[(marginals["metric"] == metric) & (marginals["hyperparameter"] == name)]
            for dataset, line in panel_rows.groupby("dataset", sort=False):
                axes.plot(line["value"].map(format_hyperparameter), line["mean"], marker=".", label=dataset)
            axes.tick_params(axis="x", labelrotation=90, labelsize=8)
    for axes, name in zip(panels[0], names, strict=True):
        axes.set_title(name)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)


def plot_value_heatmap(values: pd.DataFrame, label: str, figure: Any) -> None:
    """Plot a heatmap per hyperparameter of `change` by value and data set. Darker is higher."""
    by_hyperparameter = values.groupby("hyperparameter", sort=False)
    figure.set_size_inches(11, 6)
    panels = figure.subplots(2, -(-by_hyperparameter.ngroups // 2), sharey=True)
    for axes, (name, rows) in zip(panels.flat, by_hyperparameter, strict=False):
        table = rows.pivot_table("change", "dataset", rows["value"].map(format_hyperparameter), sort=False)
        image = axes.imshow(
            table, cmap="Blues", aspect="auto", vmin=values["change"].min(), vmax=values["change"].max()
        )
        axes.set_xticks(range(table.shape[1]), table.columns, fontsize=8, rotation=45 * (table.shape[1] > 3))
        axes.set_yticks(range(len(table)), table.index)
        axes.set_title(name)
    figure.colorbar(image, ax=panels, label=label)


def plot_survival_curves(curves: pd.DataFrame, figure: Any) -> None:
    """Plot a panel per `unit`, with one survival curve per `model`."""
    by_unit = curves.groupby("unit", sort=False)
    figure.set_size_inches(10, 3.8)
    panels = figure.subplots(1, by_unit.ngroups, sharey=True, squeeze=False)[0]
    for axes, (unit, rows) in zip(panels, by_unit, strict=True):
        for index, (model, curve) in enumerate(rows.groupby("model", sort=False)):
            style = {"linewidth": 3.5, "alpha": 0.45} if index == 0 else {"linewidth": 1.2}
            axes.step(curve["time"], curve["survival"], where="post", label=model, **style)
        axes.set(title=unit, xlabel="Time", ylim=(-0.02, 1.02))
    panels[0].set_ylabel("Survival probability")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def plot_published_comparison(comparison: pd.DataFrame, figure: Any) -> None:
    """Plot one metric's reproduced default and best scores against the published values and tolerances."""
    figure.set_size_inches(7, 3)
    axes = figure.subplots()
    for color, name in zip(COLORS, ("default", "best"), strict=False):
        if len(rows := comparison[comparison["figure"] == name]):
            published_values = rows["corrected"].fillna(rows["published"])
            style = {"fmt": "|", "color": color, "markersize": 14, "elinewidth": 8, "ecolor": f"{color}30"}
            axes.errorbar(
                published_values, rows["subset"], xerr=rows["tolerance"], label=f"Published {name}", **style
            )
            axes.plot(rows["reproduced"], rows["subset"], "o", color=color, label=f"Reproduced {name}")
    axes.margins(y=0.2)
    axes.invert_yaxis()
    axes.set_xlabel(f"{METRIC_LABELS[comparison['metric'].iloc[0]]} (shaded: the tolerance)")
    figure.legend(loc="outside right center")


def plot_risk_groups(curves: pd.DataFrame, figure: Any) -> None:
    """Plot the mean `predicted` and the `observed` survival curve of each risk `group`."""
    figure.set_size_inches(7, 3.8)
    axes = figure.subplots()
    risk_colors = [COLORS[0], COLORS[4], COLORS[1]]
    for color, (group, rows) in zip(risk_colors, curves.groupby("group", sort=False), strict=False):
        axes.plot(rows["time"], rows["predicted"], color=color, label=group)
        axes.step(rows["time"], rows["observed"], where="post", color=color, linestyle=":")
    axes.set(xlabel="Time", ylabel="Survival probability", ylim=(-0.02, 1.02))
    figure.legend(loc="outside right center", title="Solid: predicted\nDotted: observed")


def plot_calibration(groups: pd.DataFrame, figure: Any) -> None:
    """Plot each group's `observed` failure probability, with its interval, against the `predicted`."""
    figure.set_size_inches(4.4, 4.2)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    error_lengths = [groups["observed"] - groups["low"], groups["high"] - groups["observed"]]
    axes.errorbar(
        groups["predicted"], groups["observed"], np.clip(error_lengths, 0, None), fmt="o", capsize=2
    )
    axes.set(
        xlabel=f"Predicted probability of failure by {groups['time'].iloc[0]:g}",
        ylabel="Observed, with 95% interval",
    )


def plot_importance(columns: pd.DataFrame, figure: Any) -> None:
    """Plot each column's permutation `importance`, with its standard deviation `sd`."""
    figure.set_size_inches(7, 1 + 0.28 * len(columns))
    axes = figure.subplots()
    axes.barh(
        range(len(columns)), columns["importance"], xerr=columns["sd"].fillna(0), error_kw={"linewidth": 0.8}
    )
    axes.set_yticks(range(len(columns)), columns["column"].str[:40])
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("Decrease in C-index when the column is permuted (mean and sd over folds)")


def plot_effects(table: pd.DataFrame, columns: pd.Series, figure: Any) -> None:
    """Plot a panel for each of `columns`: its `effect` against its `value` or its most frequent levels."""
    panels_per_row = min(len(columns), 4)
    figure.set_size_inches(2.6 * panels_per_row + 0.6, 2.6 * -(-len(columns) // panels_per_row))
    panels = figure.subplots(-(-len(columns) // panels_per_row), panels_per_row, sharey=True, squeeze=False)
    for axes, column in zip(panels.flat, columns, strict=False):
        rows = table[table["column"] == column]
        if rows["level"].notna().any():
            levels = rows["level"].value_counts().index[:8]
            rows = rows[rows["level"].isin(levels)].assign(
                value=lambda level_rows, levels=levels: levels.get_indexer(level_rows["level"])
            )
            axes.set_xticks(range(len(levels)), levels.str[:14], rotation=45, ha="right", fontsize=8)
        axes.plot(rows["value"], rows["effect"], ".", alpha=0.4)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_title(column[:30])
    for axes in panels.flat[len(columns) :]:
        axes.set_visible(False)
    figure.supylabel("Effect on the risk")


def plot_dataset_gains(corrected: pd.DataFrame, summary: pd.DataFrame, figure: Any) -> None:
    """Plot each data set's nested gain with its interval, and the interval of their mean as a band."""
    dataset_order = corrected[corrected["metric"] == summary["metric"].iloc[0]].sort_values("estimate")[
        "dataset"
    ]
    figure.set_size_inches(2 + 3.6 * len(summary), 1.3 + 0.19 * len(dataset_order))
    panels = figure.subplots(1, len(summary), sharey=True, squeeze=False)[0]
    for axes, mean in zip(panels, summary.itertuples(), strict=True):
        rows = corrected[corrected["metric"] == mean.metric].set_index("dataset").reindex(dataset_order)
        axes.axvspan(mean.low, mean.high, color=COLORS[4], alpha=0.4, linewidth=0)
        axes.errorbar(
            rows["estimate"], range(len(rows)), xerr=rows["high"] - rows["estimate"], fmt=".", elinewidth=0.8
        )
        axes.axvline(0, color="black", linewidth=0.8)
        axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel(f"Gain in {get_metric_label(mean.metric)} (band: the mean)")
    panels[0].set_yticks(range(len(dataset_order)), dataset_order.str[:30], fontsize=8)
    panels[0].set_ylim(-1, len(dataset_order))
