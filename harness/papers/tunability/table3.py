"""Table III of the tunability study, compared with the published values."""

import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.claims.verdicts import DIFFERS, OTHER_SEED, REPRODUCED
from harness.metrics.registry import DEFAULT_METRIC_NAMES, METRIC_LABELS
from harness.papers.tunability import selection_bias
from harness.report import plots
from harness.report import study as report
from harness.report.sections import PRIORITY_SUMMARY, Plot, Section, format_cell
from harness.report.writer import write_report
from harness.runs.initialization import RunOptions
from harness.studies.execution import StudyResult, run_study
from harness.studies.runner import open_study
from harness.studies.study import Study
from harness.utils.paths import get_resource_path

# The default column is exact, so it must round to the printed figure.
ROUNDING_TOLERANCE = 0.00005


@dataclass(frozen=True)
class Table3Result:
    """The result of `reproduce_table3`.

    Attributes
    ----------
    rows : DataFrame
        One row per `subset` and `metric`: `default`, `best`, `tunability` and the best configuration.
    comparison : DataFrame
        One row per published value: `subset`, `metric`, `figure`, `published`, `corrected` (for a misprint),
        `reproduced`, `difference`, `tolerance` and `verdict`.
    run : StudyResult
        The underlying study's result, as `grid` returns it.
    """

    rows: pd.DataFrame
    comparison: pd.DataFrame
    run: StudyResult

    @property
    def folder(self) -> Path:
        """The output directory."""
        return self.run.folder

    @property
    def passed(self) -> bool:
        """Whether every compared value is within its tolerance, and R found no disagreement."""
        return self.run.passed and DIFFERS not in set(self.comparison["verdict"])

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""
        overview = report.build_overview_section(self.run)
        if "FD004" in self.run.study.data:
            misprint = "The paper's Table II gives FD004 248 engines, a misprint: NASA's file has 249."
            overview = overview._replace(notes=[*overview.notes, misprint])
        return [
            overview,
            *(_build_comparison_section(metric, self.comparison) for metric in DEFAULT_METRIC_NAMES),
            *report.build_best_configuration_sections(self.run),
            report.build_verification_section(self.run),
            self._build_verdict_section(),
        ]

    def _build_verdict_section(self) -> Section:
        counts = self.comparison["verdict"].value_counts()
        reproduced_count = counts.get(REPRODUCED, 0)
        compared_count = reproduced_count + counts.get(DIFFERS, 0)
        notes = [f"{reproduced_count} of the {compared_count} figures compared are within their tolerance."]
        if self.run.study.search == "none":
            notes.append("No search was run, so the best column was not compared.")
        title = "Reproduced" if reproduced_count else "Nothing to compare"
        return Section(
            title if self.passed else "FAILED: not reproduced", notes=notes, priority=PRIORITY_SUMMARY
        )

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        table_fields = {"rows": self.rows, "comparison": self.comparison, "passed": self.passed}
        return report.build_summary(self.run) | table_fields


def reproduce_table3(
    subsets: list[str] | None = None, search: str = "race", seed: int | None = None, **options: Any
) -> Table3Result:
    """Reproduce Table III of the tunability study, and write it as table3.csv, .md, .tex and .html.

    Parameters
    ----------
    subsets : list of str, optional
        The C-MAPSS subsets. By default, all four.
    search : {"race", "halving", "exhaustive", "none"}, default "race"
        How the best column is found. "race" takes minutes, "halving" (a race by successive halving)
        several times as long, and "exhaustive" hours. "none" omits it.
    seed : int, optional
        By default, the paper's. With another seed, only the best column is compared.
    **options
        `engine` ("fast", the default, or "rfsrc"), `out` (the output directory; by default under runs/), `jobs`
        (the number of worker processes; by default one per core), `scheduler` (a Dask scheduler's address),
        `data_dir` (a directory of data sets) and `progress` (a receiver of progress updates).

    Returns
    -------
    result
        With `rows` (the reproduced table), `comparison` (each published value with its verdict), `run` (the
        study's result), `folder` (the output directory) and `passed`.

    Raises
    ------
    HarnessError
        If an argument is invalid, or the data or the requested engine is unavailable.

    Examples
    --------
    >>> import harness
    >>> harness.reproduce_table3(["FD001"], search="none").passed
    True
    """
    paper_study = Study.from_file(get_resource_path("configs/table3.toml"))
    with open_study(
        "table3", paper_study.apply_overrides(subsets, search=search, seed=seed), RunOptions(**options)
    ) as runner:
        run = run_study(runner)
        rows = run.rows.rename(columns={"dataset": "subset"})
        table = Table3Result(rows, compare_with_published(rows, run.study.seed == paper_study.seed), run)
        frames = {"table3": table.comparison, "winners": run.rows, "audit": run.audit}
        write_report(
            runner.run.store.outputs,
            "table3",
            "The tunability study: Table III",
            table.build_sections(),
            frames,
        )
    return table


def load_published_table() -> dict[str, Any]:
    """Load the published values of Table III."""
    return tomllib.loads(get_resource_path("data/table3.toml").read_text())


def compare_with_published(rows: pd.DataFrame, uses_paper_seed: bool) -> pd.DataFrame:
    """Return one row per published value, with the reproduced value, its tolerance and the verdict."""
    paper = load_published_table()
    records = []
    for metric in DEFAULT_METRIC_NAMES:
        metric_rows = rows[rows["metric"] == metric]
        for row in metric_rows.to_dict("records"):
            published_row = paper[metric][row["subset"]]
            row_key = (row["subset"], metric)
            records += [
                (
                    *row_key,
                    "default",
                    published_row["default"],
                    published_row.get("corrected", np.nan),
                    row["default"],
                ),
                (*row_key, "best", published_row["best"], np.nan, row["best"]),
                (*row_key, "gain", published_row["gain"], np.nan, row["tunability"]),
            ]
        if len(metric_rows) == len(paper[metric]):
            records.append(
                (
                    "all",
                    metric,
                    "mean_gain",
                    paper["mean_gain"][metric],
                    np.nan,
                    metric_rows["tunability"].mean(),
                )
            )
    table = pd.DataFrame(
        records, columns=["subset", "metric", "figure", "published", "corrected", "reproduced"]
    )
    table = table.dropna(subset="reproduced", ignore_index=True)
    table["difference"] = table["reproduced"] - table["corrected"].fillna(table["published"])
    # A subset's gain has no tolerance of its own: it is the difference of its best and default scores.
    table["tolerance"] = [
        _compute_tolerances(paper, metric).get(figure, np.nan)
        for figure, metric in zip(table["figure"], table["metric"], strict=True)
    ]
    verdict = pd.Series(np.where(table["difference"].abs() <= table["tolerance"], REPRODUCED, DIFFERS))
    # The default column, and hence the gains, depend on the paper's folds. The best column does not.
    verdict = verdict.where(uses_paper_seed | (table["figure"] == "best"), OTHER_SEED)
    return table.assign(verdict=verdict.where(table["tolerance"].notna()))


def _compute_tolerances(paper: dict[str, Any], metric: str) -> dict[str, float]:
    scale, subset_count = paper["tail_scale"][metric], len(paper[metric])
    best, mean_gain = (
        round(selection_bias.compute_tolerance(scale, value_count), 4) for value_count in (1, subset_count)
    )
    return {"default": ROUNDING_TOLERANCE, "best": best, "mean_gain": mean_gain}


def _build_comparison_section(metric: str, comparison: pd.DataFrame) -> Section:
    rows, notes = [], []
    for row in comparison[comparison["metric"] == metric].to_dict("records"):
        is_misprint = pd.notna(row["corrected"])
        rows.append(
            [
                row["subset"],
                row["figure"].replace("_", " "),
                format_cell(row["published"]) + ("*" if is_misprint else ""),
                format_cell(row["reproduced"]),
                format_cell(row["difference"], "+z.5f"),
                format_cell(row["tolerance"], "f").rstrip("0"),
                format_cell(row["verdict"], "s"),
            ]
        )
        if is_misprint:
            notes.append(f"* A misprint: the paper's own gain implies {row['corrected']}, which is compared.")
    if "best" in set(comparison["figure"]):
        notes.append(
            "The authors' grid had no seed. Given the tail of their scores, a correct reproduction exceeds the "
            "tolerance of a best score, or of the mean gain, "
            f"about {selection_bias.FALSE_POSITIVE_RATE:.1%} of the time."
        )
    columns = ["subset", "figure", "published", "reproduced", "difference", "tolerance", "verdict"]
    plot = Plot(
        f"table3-{metric}",
        partial(plots.plot_published_comparison, comparison[comparison["metric"] == metric]),
    )
    return Section(f"Table III: {METRIC_LABELS[metric]}", columns, rows, notes, plot)
