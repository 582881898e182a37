"""The result of `harness evaluate`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.report import ranking_plots
from harness.report.sections import PRIORITY_BACKGROUND, Plot, Section, build_table_section

# Each explains the rows of the score table that come with that metric.
_METRIC_NOTES = {
    "ibs": "IBS and MBS are the mean and the maximum of the Brier score over time.",
    "threshold": "A curve's remaining life is the first time at which it is at or below the threshold.",
    "tau": "tau is the sigmoid's width. The hard mapping replaces the sigmoid by a step at the predicted life.",
    "sigmoid_against_hard_p": "sigmoid_against_hard_p is Wilcoxon's p-value for the two mappings' IBS by entity.",
    "residual_coverage": "Coverage is the fraction of true lives inside a mapping's interval, and width is its "
    "mean length.",
}


@dataclass(frozen=True)
class EvaluationResult:
    """UniFPE's scores of a table of predictions.

    Attributes
    ----------
    metrics : dict of str to float
        Each metric and, if `entity` was given, its 95% interval as NAME_low and NAME_high.
    brier : pandas.DataFrame
        The Brier score at each time.
    by_time : pandas.DataFrame
        The C-index and the AUC at up to 20 times.
    by_bin : pandas.DataFrame
        MAPE and MdAPE in ten bins of the true remaining life.
    notes : list of str
        What was read, and how it was scored.
    folder : Path or None
        The output directory.
    """

    metrics: dict[str, float]
    brier: pd.DataFrame
    by_time: pd.DataFrame
    by_bin: pd.DataFrame
    notes: list[str]
    folder: Path | None
    passed = True

    @property
    def table(self) -> pd.DataFrame:
        """The metrics, one per row, with the bounds of their intervals."""
        names = [name for name in self.metrics if not name.endswith(("_low", "_high"))]
        bounds = ["low", "high"] if "mae_low" in self.metrics else []
        return pd.DataFrame(
            {"metric": name, "value": self.metrics[name]}
            | {bound: self.metrics.get(f"{name}_{bound}") for bound in bounds}
            for name in names
        )

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""

        def build_plot(rows: pd.DataFrame, x: str, y: str, title: str | None = None) -> Plot:
            lines = rows.assign(model="Predictions", family="series")
            return Plot(y, partial(ranking_plots.plot_model_lines, lines, x, y), title)

        score_formats = {"metric": "s"} | dict.fromkeys(self.table.columns[1:], ".4f")
        bin_formats = {"from": "g", "to": "g", "mape": ".4f", "mdape": ".4f"}
        ranking_formats = {"time": "g", "cindex": ".4f", "auc": ".4f"}
        return [
            Section("What was read", notes=self.notes, priority=PRIORITY_BACKGROUND),
            build_table_section(
                "Scores",
                self.table,
                score_formats,
                [note for name, note in _METRIC_NOTES.items() if name in self.metrics],
                build_plot(self.brier, "time", "brier", "Brier score over time"),
            ),
            build_table_section(
                "Errors by true remaining life",
                self.by_bin,
                bin_formats,
                plot=build_plot(self.by_bin, "to", "mdape"),
            ),
            build_table_section(
                "Ranking by the risk at each time",
                self.by_time,
                ranking_formats,
                plot=build_plot(self.by_time, "time", "cindex"),
            ),
        ]

    def summary(self) -> dict[str, Any]:
        """Build the output of --json, in which an undefined metric is None."""
        metrics = {name: value if np.isfinite(value) else None for name, value in self.metrics.items()}
        return metrics | {name: value for name, value in vars(self).items() if name != "metrics"}
