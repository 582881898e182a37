"""Figures 1 to 4 of the tunability study: one hyperparameter at a time, by the paper's conventions."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.exceptions import InputError
from harness.forest.engines.r_status import get_r_status
from harness.metrics.registry import METRIC_DIRECTIONS, METRIC_LABELS
from harness.report import plots
from harness.report.sections import PRIORITY_BACKGROUND, Plot, Section, build_table_section
from harness.report.writer import write_report
from harness.runs.initialization import RunOptions
from harness.studies.execution import score_default_configuration
from harness.studies.runner import open_study
from harness.studies.study import Study
from harness.tunability.levels import (
    compute_hyperparameter_tunability,
    compute_value_gains,
    summarize_over_datasets,
)
from harness.tunability.sources import PAPER_CENTER
from harness.tunability.surface import build_surfaces
from harness.utils.paths import get_resource_path

METRIC_BY_FIGURE = {1: "cindex", 2: "brier", 3: "cindex", 4: "brier"}
GAINS_NOTE = (
    "The best of a hyperparameter's other values, against Table III's default column. Leaving the default "
    "value out is what lets a gain be negative. Every score has its own folds, so these figures and the "
    "authors' are two independent noisy samples, and are not expected to match."
)
VALUES_NOTES = {
    3: "Each value's C-index minus that of the centre. Higher is better.",
    4: "Each value's Brier score minus that of the centre, drawn as in the paper: darker is higher. A higher "
    "Brier score is worse, so the dark nodesizes are the worst ones, not the best.",
}


@dataclass(frozen=True)
class FiguresResult:
    """The result of `reproduce_figures`.

    Attributes
    ----------
    numbers : dict of int to DataFrame
        The plotted values, by figure number.
    engine : {"rfsrc", "fast"}
        The engine that computed the scores.
    folder : Path
        The output directory.
    """

    numbers: dict[int, pd.DataFrame]
    engine: str
    folder: Path
    passed = True  # the values are too noisy for a verdict

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""
        engine_description = (
            "randomForestSRC" if self.engine == "rfsrc" else "the fast engine. R has not confirmed them"
        )
        notes = [
            f"Protocol: fresh. Each hyperparameter is varied around {PAPER_CENTER}.",
            f"Scores are by {engine_description}.",
        ]
        figure_sections = [
            (_build_gains_section if figure <= 2 else _build_values_section)(figure, rows)
            for figure, rows in self.numbers.items()
        ]
        return [Section("What was run", notes=notes, priority=PRIORITY_BACKGROUND), *figure_sections]

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        frames = {f"figure{figure}": rows for figure, rows in self.numbers.items()}
        return {"protocol": "fresh", "engine": self.engine, "folder": self.folder} | frames


def load_published_gains() -> pd.DataFrame:
    """Load the mean, minimum and maximum gains that the authors report, by metric and hyperparameter."""
    gains_by_metric = tomllib.loads(get_resource_path("data/figures.toml").read_text())
    rows = [
        (metric, name, *gains)
        for metric in gains_by_metric
        for name, gains in gains_by_metric[metric].items()
    ]
    return pd.DataFrame(rows, columns=["metric", "hyperparameter", "mean", "min", "max"])


def reproduce_figures(
    figures: Sequence[int] = (1, 2, 3, 4),
    subsets: list[str] | None = None,
    seed: int | None = None,
    engine: str | None = None,
    **options: Any,
) -> FiguresResult:
    """Reproduce figures of the tunability study as PNG, SVG and PDF, with their values as CSV.

    Parameters
    ----------
    figures : sequence of int, default (1, 2, 3, 4)
        The figure numbers.
    subsets : list of str, optional
        The C-MAPSS subsets. By default, all four.
    seed : int, optional
        By default, the paper's.
    engine : {"rfsrc", "fast"}, optional
        By default "rfsrc" if R is installed.
    **options
        `out`, `jobs`, `scheduler`, `data_dir` and `progress`, as for `reproduce_table3`.

    Returns
    -------
    result
        With `numbers` (a DataFrame per figure number), `engine` and `folder` (the output directory).

    Raises
    ------
    HarnessError
        If an argument is invalid, or the data or the requested engine is unavailable.

    Examples
    --------
    >>> import harness
    >>> gains = harness.reproduce_figures([1], ["FD001"], engine="fast").numbers[1]
    """
    if not figures or not set(figures) <= set(METRIC_BY_FIGURE):
        raise InputError(f"figures must be one or more numbers from 1 to 4, got {figures}.")
    study = Study.from_file(get_resource_path("configs/table3.toml")).apply_overrides(
        subsets, name="figures", search="none", seed=seed
    )
    engine = engine or ("fast" if get_r_status().error_message else "rfsrc")
    stem = "figures" if len(figures) > 1 else f"figure{figures[0]}"
    with open_study(stem, study, RunOptions(engine, **options)) as runner:
        default_scores = score_default_configuration(runner).set_index("dataset")
        configurations = {
            name: space.vary_one_at_a_time(PAPER_CENTER) for name, space in runner.spaces.items()
        }
        scores = runner.score_configurations("One at a time", configurations)
        signs = {metric: METRIC_DIRECTIONS[metric] for metric in runner.metrics}
        centre = PAPER_CENTER._asdict()
        surfaces = [
            surface
            for name, space in runner.spaces.items()
            for surface in build_surfaces(
                name, scores[scores["dataset"] == name], signs, space.values, centre, default_scores.loc[name]
            )
        ]
        gains = summarize_over_datasets(
            compute_hyperparameter_tunability(surfaces, as_in_paper=True), ["metric", "hyperparameter"]
        )
        gains = gains[list(load_published_gains())].merge(
            load_published_gains(), on=["metric", "hyperparameter"], suffixes=("", "_authors")
        )
        tables = {figure: gains if figure <= 2 else compute_value_gains(surfaces) for figure in figures}
        numbers = {
            figure: rows[rows["metric"] == METRIC_BY_FIGURE[figure]] for figure, rows in tables.items()
        }
        result = FiguresResult(numbers, engine, runner.run.store.directory)
        frames = {f"figure{figure}": rows for figure, rows in numbers.items()}
        write_report(
            runner.run.store.outputs, stem, "The tunability study: figures", result.build_sections(), frames
        )
    return result


def _build_gains_section(figure: int, rows: pd.DataFrame) -> Section:
    title = f"Figure {figure}: gain in {METRIC_LABELS[METRIC_BY_FIGURE[figure]]}, by the paper's conventions"
    draw = partial(plots.plot_hyperparameter_gains, rows, published=load_published_gains())
    styles = {"hyperparameter": "s"} | dict.fromkeys(rows.columns[2:], "z.4f")
    return build_table_section(title, rows, styles, [GAINS_NOTE], Plot(f"figure{figure}", draw))


def _build_values_section(figure: int, rows: pd.DataFrame) -> Section:
    metric = METRIC_BY_FIGURE[figure]
    title = f"Figure {figure}: change in {METRIC_LABELS[metric]} by value, by the paper's conventions"
    label = f"Change in {METRIC_LABELS[metric]} (darker is {'better' if METRIC_DIRECTIONS[metric] > 0 else 'WORSE'})"
    indexed_rows = rows.astype({"value": str}).set_index(["hyperparameter", "value"])
    table = indexed_rows.pivot(columns="dataset", values="change").reindex(indexed_rows.index.unique())
    styles = {"hyperparameter": "s", "value": "s"} | dict.fromkeys(table.columns, "+z.4f")
    plot = Plot(f"figure{figure}", partial(plots.plot_value_heatmap, rows, label))
    return build_table_section(title, table.reset_index(), styles, [VALUES_NOTES[figure]], plot)
