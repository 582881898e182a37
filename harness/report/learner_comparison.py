"""Report sections that set several learners side by side."""

from functools import partial
from typing import Any

import pandas as pd

from harness.metrics.registry import get_metric_label
from harness.report.sections import Plot, Section, build_table_section, drop_empty_sections
from harness.tunability.tables import TunabilityTables

MEANS_NOTE = (
    "Means over the n data sets that all learners have. "
    "Scores are comparable only if the studies use the same scoring."
)
DIFFERENCES_NOTE = (
    "The first learner's score minus the second's, on identical splits, with its 95% interval corrected for "
    "overlapping training sets (Nadeau and Bengio, 2003). Tuned scores are from the outer folds of nested "
    "cross-validation; a learner without a search keeps its default. A single split gives no interval, and the "
    "intervals are not adjusted for multiple comparisons."
)
SUMMARY_NOTE = "The mean over n data sets, with Student's 95% interval across them."


def build_comparison_sections(tables: TunabilityTables) -> list[Section]:
    """Build the learners' mean scores, and their paired differences by data set and over the data sets."""
    mean_formats = {"metric": "s", "learner": "s", "n": ",", "default": ".4f", "best": ".4f"}
    mean_formats |= dict.fromkeys(["tunability", "nested_gain"], "z.4f")
    sections = [
        build_table_section(
            "The learners, side by side", tables.learners, mean_formats, [MEANS_NOTE, *tables.notes]
        )
    ]
    for (first, second), differences in tables.differences.groupby(["first", "second"], sort=False):
        summary = tables.difference_summary
        summary = summary[(summary["first"] == first) & (summary["second"] == second)]
        sections += drop_empty_sections(
            _build_pair_section("Paired differences", first, second, differences, [DIFFERENCES_NOTE]),
            _build_pair_section("Mean paired differences", first, second, summary, [SUMMARY_NOTE]),
        )
    if len(tables.differences):
        title = f"Paired differences: {', '.join(tables.model['learner'].unique())}"
        plot = Plot("learner-differences", partial(plot_differences, tables.differences), title)
        sections[0] = sections[0]._replace(plot=plot)
    return sections


def _build_pair_section(title: str, first: str, second: str, rows: pd.DataFrame, notes: list[str]) -> Section:
    """Build the table of one pair of learners, whose names head their score columns."""
    formats = dict.fromkeys(["dataset", "metric", "configuration"], "s") | {
        "first_score": ".4f",
        "second_score": ".4f",
    }
    formats |= dict.fromkeys(["difference", "low", "high"], "+z.4f") | {"splits": ",", "n": ","}
    section = build_table_section(
        f"{title}: {first} minus {second}",
        rows,
        {name: spec for name, spec in formats.items() if name in rows},
        notes,
    )
    headings = {"first score": first, "second score": second}
    return section._replace(columns=[headings.get(heading, heading) for heading in section.columns])


def plot_differences(differences: pd.DataFrame, figure: Any) -> None:
    """Plot a panel per metric, with each data set's paired differences and their intervals, on an empty `figure`."""
    datasets = pd.Index(differences["dataset"].unique())
    labels = (
        differences["first"]
        + " \N{MINUS SIGN} "
        + differences["second"]
        + ", "
        + differences["configuration"]
    )
    by_metric, series_names = differences.assign(label=labels).groupby("metric", sort=False), labels.unique()
    row_height = 0.15 + 0.1 * len(series_names)
    figure.set_size_inches(
        max(6.5, 1.5 + 3 * by_metric.ngroups),
        min(60, 1.6 + row_height * len(datasets) + 0.12 * len(series_names)),
    )
    panels, handles = figure.subplots(1, by_metric.ngroups, sharey=True, squeeze=False)[0], {}
    for axes, (metric, metric_rows) in zip(panels, by_metric, strict=True):
        for index, name in enumerate(series_names):
            rows = metric_rows[metric_rows["label"] == name]
            handles[name] = axes.errorbar(
                rows["difference"].to_numpy(),
                datasets.get_indexer(rows["dataset"]) + 0.8 * ((index + 0.5) / len(series_names) - 0.5),
                xerr=(rows["high"] - rows["difference"]).to_numpy(),
                fmt="osD^v"[index % 5],
                markersize=4,
                elinewidth=0.8,
            )
        axes.axvline(0, color="black", linewidth=0.8)
        axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel(f"Difference in {get_metric_label(metric)} (95% interval)")
    panels[0].set_yticks(range(len(datasets)), datasets.str[:30])
    panels[0].set_ylim(len(datasets) - 0.5, -0.5)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=2)
