"""The result of `harness benchmark`, and its report sections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.fleet.fleet import Fleet
from harness.forest.hyperparameters import format_hyperparameters
from harness.metrics.remaining_life import compute_wilcoxon_p_value
from harness.model_selection.holdout import Holdout
from harness.models.candidate import Candidate
from harness.models.unifpe_models import IMPLEMENTATION_DIFFERENCES
from harness.report import ranking_plots
from harness.report.sections import (
    PRIORITY_BACKGROUND,
    PRIORITY_SUMMARY,
    Plot,
    Section,
    build_table_section,
    drop_empty_sections,
)
from harness.report.writer import write_report
from harness.runs.outputs import OutputWriter
from harness.runs.run import FAILURE_LOG_NAME
from harness.search.bayesian import ModelSearch
from harness.survival.dataset import RawDataset

# Columns of `models` that only one kind of model has.
OPTIONAL_METRICS = ("hard_ibs", "hard_mbs", "fixed_mape", "fixed_mdape", "residual_ibs")


@dataclass(frozen=True)
class BenchmarkResult:
    """The result of `benchmark`.

    Attributes
    ----------
    models : DataFrame
        One row per `model`, best integrated Brier score (`ibs`) first: its `family`, its test scores with their
        intervals (`_low`, `_high`), and its selected `settings`. A RUL model also has `residual_ibs`, and the
        `_coverage` and `_width` of the `residual` and `sigmoid` mappings' 90% intervals.
    not_run : DataFrame
        Each `model` without a result, and the `reason`.
    steps : DataFrame
        Every successful trial: `model`, `settings`, validation `loss`, `fit_seconds` and `epochs_done`.
    notes : list of str
        A description of the data, the split and the budget.
    folder : Path
        The run directory.
    series : Fleet
        The benchmarked data.
    best_rows : dict of str to dict
        The stored row of each model's best trial, including its curves.
    passed : bool
        Always true: a benchmark has no pass criterion.
    """

    models: pd.DataFrame
    not_run: pd.DataFrame
    steps: pd.DataFrame
    notes: list[str]
    folder: Path
    series: Fleet = field(repr=False)
    best_rows: dict[str, dict[str, Any]] = field(repr=False)
    passed = True

    @staticmethod
    def from_searches(
        fleet: Fleet,
        searches: Sequence[ModelSearch],
        not_run: dict[str, str],
        notes: list[str],
        run_directory: Path,
    ) -> BenchmarkResult:
        """Collect each search's best trial. `not_run` maps the other models' names to reasons."""
        best_rows = {
            search.candidate.name: {
                "model": search.candidate.name,
                "family": search.candidate.family,
                "steps": len(search.trials),
            }
            | search.best
            for search in searches
            if search.best
        }
        failures = {
            search.candidate.name: describe_failure(search.candidate, search.errors)
            for search in searches
            if search.best is None
        }
        steps = [{"model": search.candidate.name} | step for search in searches for step in search.trials]
        return BenchmarkResult.from_rows(
            fleet, best_rows, pd.DataFrame(steps), not_run | failures, notes, run_directory
        )

    @staticmethod
    def from_rows(
        fleet: Fleet,
        best_rows: dict[str, dict[str, Any]],
        steps: pd.DataFrame,
        not_run: dict[str, str],
        notes: list[str],
        run_directory: Path,
    ) -> BenchmarkResult:
        """Rank the models of `best_rows`. `not_run` maps the other models' names to reasons."""
        models = build_score_table(best_rows.values()).sort_values("ibs", kind="stable", ignore_index=True)
        models = models.reindex(columns=list(dict.fromkeys([*models, *OPTIONAL_METRICS])))
        reasons = pd.DataFrame(not_run.items(), columns=["model", "reason"])
        return BenchmarkResult(models, reasons, steps, notes, run_directory, fleet, best_rows)

    def write_report(self, outputs: OutputWriter) -> None:
        """Write the tables, the figures and the report to `outputs`."""
        title = f"Failure prediction on {self.series.name}"
        write_report(outputs, "report", title, self.build_report_sections(), self.frames)

    def build_curve_table(self, **columns: str) -> pd.DataFrame:
        """Return the models' stored lists as one long table. `columns` maps output names to stored names."""
        return pd.concat(
            pd.DataFrame(
                {"model": name, "family": row["family"]}
                | {column: row[stored_name] for column, stored_name in columns.items()}
            )
            for name, row in self.best_rows.items()
        )

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The tables that are written with the report, by name."""
        return {
            "models": self.models,
            "not_run": self.not_run,
            "steps": self.steps,
            "brier": self.build_curve_table(time="times", brier="brier_curve"),
            "by_time": self.build_curve_table(time="at_time", cindex="at_cindex", auc="at_auc"),
            "by_bin": self.build_curve_table(
                **{name: f"bin_{name}" for name in ("from", "to", "mape", "mdape")}
            ),
        }

    @property
    def findings(self) -> list[str]:
        """The run's findings on the UniFPE paper's three claims."""
        non_baselines = self.models[self.models["family"] != "baseline"]
        findings = []
        if len(non_baselines):
            best_models = (non_baselines.loc[non_baselines[metric].idxmin()] for metric in ("ibs", "mape"))
            findings.append(
                "Best by IBS: {} ({}). Best by MAPE: {} ({}).".format(
                    *(value for row in best_models for value in row[["model", "family"]])
                )
            )
            clock_ibs = self.models.set_index("model")["ibs"].get("Clock", np.nan)
            findings.append(
                f"{(non_baselines['ibs'] < clock_ibs).sum()} of {len(non_baselines)} "
                "models have a lower IBS than the clock."
            )
        if len(rul_models := non_baselines.dropna(subset="hard_ibs")):
            for metric in ("ibs", "mbs"):
                sigmoid_scores, hard_scores = (
                    rul_models[metric].to_numpy(),
                    rul_models[f"hard_{metric}"].to_numpy(),
                )
                wins = f"{(sigmoid_scores < hard_scores).sum()} of {len(hard_scores)} RUL models"
                findings.append(
                    f"The sigmoid beats the hard mapping on {metric.upper()} for {wins} "
                    f"(Wilcoxon p = {compute_wilcoxon_p_value(sigmoid_scores, hard_scores):.3f})."
                )
        survival_models = non_baselines.dropna(subset="fixed_mape")
        for criterion, prefix in (
            {"MAE (as ranked)": "", "MAPE": "by_mape_"}.items() if len(survival_models) else ()
        ):
            mape, mdape = (
                (survival_models[prefix + name] / survival_models[f"fixed_{name}"] - 1).median()
                for name in ("mape", "mdape")
            )
            findings.append(
                f"Against 0.5, a threshold tuned by {criterion} changes MAPE by {mape:+.0%} "
                f"and MdAPE by {mdape:+.0%} "
                f"(median of {len(survival_models)} survival models)."
            )
        return findings

    @property
    def deviations(self) -> list[str]:
        """How the ranked models' implementations deviate from the paper's."""
        return [
            IMPLEMENTATION_DIFFERENCES[name]
            for name in self.models["model"]
            if name in IMPLEMENTATION_DIFFERENCES
        ]

    def build_sections(self) -> list[Section]:
        """Build the sections of the terminal output."""
        table = self.models.assign(
            interval=[
                f"{row.ibs_low:.3f}-{row.ibs_high:.3f}".replace("0.", ".") for row in self.models.itertuples()
            ]
        )
        column_formats = {
            "model": "s",
            "family": "s",
            "ibs": ".3f",
            "interval": "s",
            "mbs": ".3f",
            "mae": ".1f",
        }
        column_formats |= {"mape": ".3f", "mdape": ".3f", "cindex": ".3f"}
        notes = [
            "On the test entities, best IBS first. The 95% interval comes from resampling them.",
            "Clock uses only the elapsed time, and Mean no feature: judge a model by its gain over them.",
            *self.deviations,
        ]
        episodes = self.series.episodes
        episode_index, age, *_ = self.series.observations
        label_plot = Plot(
            "label_distribution",
            partial(
                ranking_plots.plot_label_distribution,
                episodes.end[episode_index] - age,
                episodes.failed[episode_index],
            ),
            "Distribution of the labels",
        )
        return [
            Section("What was run", notes=self.notes, plot=label_plot, priority=PRIORITY_BACKGROUND),
            build_table_section(
                "Ranking",
                table,
                column_formats,
                notes,
                Plot("ranking", partial(ranking_plots.plot_ranking, self.models)),
            ),
            *drop_empty_sections(
                self._build_mapping_section(),
                build_table_section("Not run", self.not_run, {"model": "s", "reason": "s"}),
            ),
            Section("Findings", notes=self.findings, priority=PRIORITY_SUMMARY),
        ]

    def _build_mapping_section(self) -> Section:
        column_formats = {"model": "s"} | {
            f"{mapping}_{metric}": format_spec
            for metric, format_spec in (("ibs", ".3f"), ("coverage", ".0%"), ("width", ".0f"))
            for mapping in ("sigmoid", "residual")
        }
        table = self.models.dropna(subset="residual_ibs").rename(columns={"ibs": "sigmoid_ibs"})
        note = (
            "The ranking uses the sigmoid. The residual mapping is learnt from the validation errors at each "
            "predicted life. Coverage and width are of the 90% intervals."
        )
        return build_table_section("Mappings from RUL to curves", table, column_formats, [note])

    def build_report_sections(self) -> list[Section]:
        """Build the sections of the written report, which adds plots and the selected settings."""

        def build_line_section(
            title: str, name: str, frame_name: str, x: str, y: str, log: bool = False
        ) -> Section:
            return Section(
                title,
                plot=Plot(name, partial(ranking_plots.plot_model_lines, frames[frame_name], x, y, log=log)),
            )

        frames = self.frames
        # The paper draws these two for RSF and RDSM. Without them, the best survival models are used.
        example_models = [name for name in self.models["model"] if "example_curves" in self.best_rows[name]]
        example_models = sorted(example_models, key=lambda name: {"RSF": 0, "RDSM": 1}.get(name, 2))
        examples = [
            self._build_example_section(f"entity_curves_{number}", name)
            for number, name in enumerate(example_models[:2], 1)
        ]
        settings_table = self.models.assign(
            settings=[format_hyperparameters(settings) for settings in self.models["settings"]]
        )
        column_formats = {
            "model": "s",
            "steps": ",",
            "fit_seconds": ".1f",
            "epochs_done": ".1f",
            "settings": "s",
        }
        return [
            *self.build_sections(),
            build_line_section(
                "MdAPE by true remaining life", "mdape_by_life", "by_bin", "to", "mdape", log=True
            ),
            *examples,
            build_line_section("Brier score over time", "brier", "brier", "time", "brier"),
            build_line_section("C-index of the risk at each time", "cindex", "by_time", "time", "cindex"),
            build_table_section("Chosen settings", settings_table, column_formats),
        ]

    def _build_example_section(self, plot_name: str, name: str) -> Section:
        row = self.best_rows[name]
        times, true_rul = np.array(row["times"]), np.array(row["example_truth"])
        draw = partial(
            ranking_plots.plot_entity_curves,
            times,
            np.reshape(row["example_curves"], (len(true_rul), -1)),
            true_rul,
        )
        return Section(f"{name}'s curves for a test entity of median length", plot=Plot(plot_name, draw))

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {
            "models": self.models,
            "not_run": self.not_run,
            "findings": self.findings,
            "notes": self.notes,
            "folder": self.folder,
        }


def build_score_table(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Tabulate stored rows without their curves."""
    return pd.DataFrame(
        {key: value for key, value in row.items() if not isinstance(value, list)} for row in rows
    )


def describe_split(split: Holdout) -> str:
    """Count the entities in each part of `split`, as a phrase."""

    def count_entities(samples: RawDataset, failed: bool = True) -> int:
        return len(np.unique(np.asarray(samples.episode)[samples.event == failed]))

    train, validation, test = split.parts
    return (
        f"{count_entities(train):,} failed entities to train on "
        f"(and {count_entities(train, False):,} censored, for survival models), "
        f"{count_entities(validation):,} to tune on, {count_entities(test):,} to test on"
    )


def describe_failure(candidate: Candidate, errors: Sequence[str]) -> str:
    """Return why `candidate` has no result: the last of its `errors`, or the time limit."""
    if errors:
        return f"{errors[-1]} (see {FAILURE_LOG_NAME}). {candidate.remedy}"
    return "The budget ran out. Run the command again to resume."
