"""Report sections for the tunability tables."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import pandas as pd

from harness.forest.hyperparameters import format_hyperparameter, format_hyperparameters
from harness.metrics.registry import get_metric_label
from harness.report import plots
from harness.report.learner_comparison import build_comparison_sections
from harness.report.sections import (
    Plot,
    Section,
    build_table_section,
    drop_empty_sections,
    format_cell,
    slugify,
)
from harness.report.study import SELECTION_BIAS_NOTE, build_nested_gain_section
from harness.tunability.tables import TunabilityTables

GAIN_FORMAT = "z.4f"
MAX_PAIR_COUNT = 3


def _format_values(values: Any) -> str:
    return ", ".join(map(format_hyperparameter, values))


def _format_ranges(ranges: pd.DataFrame) -> pd.DataFrame:
    """Convert the ranges to text. A quantile of floats keeps its decimal point, and one of integers needs none."""

    def format_quantile(quantile: float, best_values: list[Any]) -> str:
        has_floats = any(isinstance(value, float) for value in best_values)
        return (
            format_hyperparameter(quantile)
            if has_floats and pd.notna(quantile)
            else format_cell(quantile, "g")
        )

    bounds = {
        name: list(map(format_quantile, ranges[name], ranges["best_values"], strict=True))
        for name in ("low", "high")
    }
    return ranges.assign(**bounds, best_values=ranges["best_values"].map(_format_values))


def _describe_excess_gains(excess_gains: pd.DataFrame, names: Collection[str]) -> list[str]:
    """Return a note for each data set and metric on which one of `names` gains more than the model."""
    matches = excess_gains[excess_gains["hyperparameter"].isin(names)]
    groups = matches.groupby(["dataset", "metric", "model_tunability", "reason"], sort=False)[
        "hyperparameter"
    ]
    return [
        f"{dataset}, {get_metric_label(metric)}: the gain of {', '.join(group)} exceeds the model's ({
            model_gain:.4f}), "
        f"because {reason}."
        for (dataset, metric, model_gain, reason), group in groups
    ]


def _build_learner_sections(tables: TunabilityTables) -> list[Section]:
    """Build the comparison of the learners, followed by each learner's own sections."""
    sections, learners = (
        build_comparison_sections(tables),
        tables.model.dropna(subset="best")["learner"].unique(),
    )
    suffixes = list(map(slugify, learners))
    if not all(suffixes) or len(set(suffixes)) < len(suffixes):
        suffixes = [f"{suffix}-{number}" for number, suffix in enumerate(suffixes, 1)]
    for learner, suffix in zip(learners, suffixes, strict=True):
        for section in build_sections(tables.select_learner(learner)):
            plot = section.plot and section.plot._replace(name=f"{section.plot.name}-{suffix}")
            sections.append(section._replace(title=f"{learner}: {section.title}", plot=plot))
    return sections


def _build_plot(tables: TunabilityTables, title: str, draw: Callable[[Any], None]) -> Plot:
    """Build a plot whose file name is its `title`, and whose drawn title also names the learner."""
    return Plot(slugify(title), draw, f"{title}: {tables.learner}" if tables.learner else title)


def build_sections(tables: TunabilityTables) -> list[Section]:
    """Build a section for each non-empty table, in reading order."""
    if "learner" in tables.model:
        return _build_learner_sections(tables)
    model, key_styles = tables.model, {"dataset": "s", "metric": "s"}
    styles = key_styles | {
        "default": ".4f",
        "best": ".4f",
        "tunability": GAIN_FORMAT,
        "scored": ",",
        "configurations": ",",
    }
    model_section = build_table_section(
        "Tunability of the model", model, styles, [*tables.notes, SELECTION_BIAS_NOTE]
    )
    has_several_datasets = model["dataset"].nunique() > 1
    summary_styles = dict.fromkeys(["mean", "median", "min", "q10", "q90", "max"], GAIN_FORMAT)
    summary_section = build_table_section(
        "Across the data sets", tables.model_summary, {"metric": "s", "n": ","} | summary_styles
    )
    best_section = build_table_section(
        "Best configurations",
        model.assign(winner=model["winner"].map(format_hyperparameters)),
        key_styles | {"winner": "s"},
    )
    return [
        model_section,
        *(drop_empty_sections(summary_section) if has_several_datasets else []),
        best_section,
        *build_detail_sections(tables),
    ]


def build_detail_sections(tables: TunabilityTables) -> list[Section]:
    """Build the sections other than the model's tunability, which a study's report already has."""
    key_styles, hyperparameter_styles = (
        {"dataset": "s", "metric": "s"},
        {"metric": "s", "hyperparameter": "s"},
    )
    pairs = (
        tables.pair_summary.sort_values("joint_gain", ascending=False).groupby("metric").head(MAX_PAIR_COUNT)
    )
    variance = (
        tables.variance.groupby(list(hyperparameter_styles), sort=False)[["main", "total", "shapley"]]
        .mean()
        .reset_index()
    )
    ranges = _format_ranges(tables.ranges)
    defaults = tables.optimal_defaults
    all_sections = [
        build_nested_gain_section(tables.corrected),
        build_table_section(
            "Nested gain over the data sets",
            tables.corrected_summary,
            {"metric": "s", "n": ","}
            | dict.fromkeys(["estimate", "low", "high", "median"], "+z.4f")
            | {"gained": ",.0f"},
            ["The mean over n data sets, with its 95% interval, and how many of them gained."],
            _build_plot(
                tables,
                "Nested gain by data set",
                partial(plots.plot_dataset_gains, tables.corrected, tables.corrected_summary),
            ),
        ),
        build_table_section(
            "Noise floor",
            tables.noise,
            key_styles | {"noise": GAIN_FORMAT, "best_of_ten": GAIN_FORMAT},
            [
                "Noise is the standard deviation of a score, among the best tenth of the grid. Best of ten is "
                "the gain that ten equal configurations would show by chance."
            ],
        ),
        build_table_section(
            "Tunability of each hyperparameter",
            tables.hyperparameter_summary,
            hyperparameter_styles
            | {"n": ","}
            | dict.fromkeys(["mean", "min", "max"], GAIN_FORMAT)
            | {"share": "z.0%"},
            [
                "Over n data sets. Share is the mean ratio to the model's tunability.",
                *_describe_excess_gains(tables.excess_gains, tables.hyperparameters["hyperparameter"]),
            ],
            _build_plot(
                tables,
                "Gain by hyperparameter",
                partial(plots.plot_hyperparameter_gains, tables.hyperparameter_summary),
            ),
        ),
        build_table_section(
            "Pairs with the most joint gain",
            pairs.sort_values("metric", ascending=False, kind="stable").rename(
                columns={"mean": "tunability"}
            ),
            {
                "metric": "s",
                "first": "s",
                "second": "s",
                "n": ",",
                "tunability": GAIN_FORMAT,
                "joint_gain": GAIN_FORMAT,
            },
            [
                "Joint gain is what tuning both adds to tuning the better one alone.",
                "A pair needs the default on the grid.",
                *_describe_excess_gains(
                    tables.excess_gains, [f"{pair.first} and {pair.second}" for pair in pairs.itertuples()]
                ),
            ],
        ),
        build_table_section(
            "Shares of the variance over the grid",
            variance,
            hyperparameter_styles | dict.fromkeys(["main", "total", "shapley"], ".1%"),
            [
                "Means over the data sets. Main: alone. Total: with all its interactions. Shapley shares sum to 100%."
            ],
            _build_plot(
                tables,
                "Mean score by hyperparameter value",
                partial(plots.plot_marginal_means, tables.marginals),
            ),
        ),
        build_table_section(
            "Tuning ranges",
            ranges if tables.model["dataset"].nunique() > 1 else pd.DataFrame(),
            hyperparameter_styles | {"low": "s", "high": "s", "best_values": "s"},
            ["Low and high are the 5% and 95% quantiles of the data sets' best values."],
        ),
        build_table_section(
            "Optimal defaults",
            defaults.assign(configuration=defaults["configuration"].map(format_hyperparameters)),
            {"metric": "s", "mean_score": ".4f"}
            | dict.fromkeys(["gain", "tunability_left", "left_out_gain", "low", "high"], GAIN_FORMAT)
            | {"configuration": "s"},
            [
                "The best configuration on average. Its gain is on the data sets that chose it. The left-out gain, "
                "with its 95% interval, is on a data set that was held out of the choice."
            ],
        ),
        build_table_section(
            "Share of the grid in which no tree can split",
            tables.unsplittable,
            {"dataset": "s", "share": ".0%", "largest_useful_nodesize": ""},
        ),
    ]
    return drop_empty_sections(*all_sections)
