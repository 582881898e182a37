"""The result of `backtest`, and its report."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.backtesting.scores import AGE_ALONE, FORECASTER
from harness.io.frames import get_frame_attributes
from harness.prediction.wording import format_length
from harness.report import backtest_plots
from harness.report.sections import (
    PRIORITY_BACKGROUND,
    PRIORITY_SUMMARY,
    Plot,
    Section,
    build_table_section,
    drop_empty_sections,
    format_cell,
)
from harness.report.writer import render_html

SCORE_FORMATS = {"brier": "#.3g", "auc": ".3f", "average_precision": ".3f"}
ALARM_FORMATS = {
    "threshold": ".0%",
    "caught": ",.0f",
    "recall": ".0%",
    "false_alarms": ",.0f",
    "precision": ".0%",
    "warning": "s",
}
SCORES_NOTE = (
    "A lower Brier score is better, and a higher AUC and average precision. In brackets: 95% intervals, from "
    "resampling units."
)
ALARMS_NOTE = (
    "An alarm is a probability of at least the threshold. A failure is caught if an alarm preceded it within the "
    "horizon, and the warning is the median time from the first such alarm. A false alarm that stays on counts once "
    "for each horizon that it lasts. An alarm up to two horizons before a caught failure is early, and is not counted "
    "as false. The thresholds are fixed: the best one in this table is chosen with hindsight."
)
CALENDAR_NOTE = (
    "Means over the forecast dates. Recorded failures are those in the data. Observed ones add those that the "
    "censored units would have had, as the expected ones do."
)


@dataclass(frozen=True)
class BacktestResult:
    """What `backtest` returns. docs/backtest.md defines the figures.

    In each table, `model` is "forecaster" for the trained model, of whichever kind, or "age alone". The tables by
    component are empty if the data has no components.

    Attributes
    ----------
    scores, by_component : DataFrame
        For each `model` and `horizon`: `brier`, `auc`, `average_precision` and the Brier `skill` over age alone,
        each with a 95% interval from NAME_low to NAME_high, and the numbers of `forecasts` and `failures`.
    calibration : DataFrame
        The mean `predicted` and `observed` probability, and the number of `forecasts`, in each bin.
    alarms, component_alarms : DataFrame
        For each `model`, `horizon` and `threshold`: `failures`, `caught`, `false_alarms`, `unresolved`, the median
        `warning` time, `recall` and `precision`.
    calendar, component_calendar : DataFrame
        For each `horizon` and forecast `date`: the running `units`, the failures `expected` by the model and by
        `age_alone`, those `observed` after the correction for censoring, and those `recorded`.
    forecasts : DataFrame
        A row for each `date`, `unit`, `component` and `horizon`: the model's `trained_as_of` date, the `age`, the
        `probability` of failure and that from `age_alone`, the `outcome`, the `time_to_end` of the life or its
        records, the `units` that the row represents, whether it is `scored`, and its `weight` in the scores.
    trainings : DataFrame
        For each model: its `trained_as_of` date, its registered `name`, its `id`, the `lives` and `failures` of
        its training, and its run directory, `folder`, which `predict` takes.
    notes : list of str
        What was read and forecast, and what the scores leave out.
    time_unit : str
        The unit of ages, horizons and warning times.
    folder : Path
        The output directory.

    Examples
    --------
    >>> result = harness.backtest("fleet.toml", "2025-01-01", "1d", ["7d"])  # doctest: +SKIP
    >>> result.scores[["model", "horizon", "brier", "auc"]]  # doctest: +SKIP
    """

    scores: pd.DataFrame
    by_component: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)
    alarms: pd.DataFrame = field(repr=False)
    component_alarms: pd.DataFrame = field(repr=False)
    calendar: pd.DataFrame = field(repr=False)
    component_calendar: pd.DataFrame = field(repr=False)
    forecasts: pd.DataFrame = field(repr=False)
    trainings: pd.DataFrame = field(repr=False)
    notes: list[str]
    time_unit: str
    folder: Path
    passed = True

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The tables, by name."""
        return get_frame_attributes(self)

    @property
    def verdict(self) -> list[str]:
        """For each horizon, one sentence on whether the model beat age alone."""
        rows = self.scores[self.scores["model"] == FORECASTER].to_dict("records")
        return [f"Within {self._format_time(row['horizon'])}: {_describe_skill(row)}" for row in rows]

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints: all but the forecasts themselves."""
        return {"verdict": self.verdict} | {
            name: value for name, value in vars(self).items() if name != "forecasts"
        }

    def build_sections(self) -> list[Section]:
        """Return the sections that the terminal shows."""
        return [
            Section("What was tested", notes=self.notes, priority=PRIORITY_BACKGROUND),
            *drop_empty_sections(
                self._build_score_section(),
                build_table_section(
                    "Scores by component",
                    self._format_times(self.by_component),
                    {"horizon": "s", "component": "s", "model": "s", "failures": ",d"} | SCORE_FORMATS,
                ),
                self._build_calendar_section(),
                self._build_alarm_section(),
            ),
            Section("Result", notes=self.verdict, priority=PRIORITY_SUMMARY),
        ]

    def build_report_sections(self) -> list[Section]:
        """Return the sections of the written report."""
        formats = {"horizon": "s", "model": "s", "forecasts": ",d", "predicted": ".2%", "observed": ".2%"}
        calibration = build_table_section(
            "Calibration",
            self._format_times(self.calibration),
            formats,
            ["Forecasts are grouped by their probability. A group with few forecasts is noisy."],
            self._build_plot("calibration", backtest_plots.plot_calibration, self.calibration),
        )
        component_alarms = self.component_alarms
        if len(component_alarms):
            component_alarms = component_alarms[component_alarms["model"] == FORECASTER]
        by_component = build_table_section(
            "The forecaster's alarms by component",
            self._format_times(component_alarms),
            {"horizon": "s", "component": "s"} | ALARM_FORMATS,
        )
        trainings = build_table_section(
            "Models",
            self.trainings,
            {"trained_as_of": "s", "name": "s", "id": "s", "lives": ",d", "failures": ",d"},
            priority=PRIORITY_BACKGROUND,
        )
        return [*self.build_sections(), *drop_empty_sections(calibration, by_component, trainings)]

    def _repr_html_(self) -> str:
        return render_html(sorted(self.build_sections(), key=lambda section: section.priority))

    def _format_time(self, time: float) -> str:
        return format_length(time, self.time_unit, exact=time in self.scores["horizon"].to_numpy())

    def _format_times(self, table: pd.DataFrame) -> pd.DataFrame:
        names = table.columns.intersection(["horizon", "warning"])
        return table.assign(**{name: table[name].map(self._format_time, "ignore") for name in names})

    def _build_plot(self, name: str, draw: Any, table: pd.DataFrame) -> Plot:
        titles = {horizon: self._format_time(horizon) for horizon in table["horizon"].unique()}
        return Plot(name, partial(draw, table, titles))

    def _build_score_section(self) -> Section:
        rows = self._format_times(self.scores).to_dict("records")
        for row in rows:
            row |= {name: _format_interval(row, name, spec) for name, spec in SCORE_FORMATS.items()}
        formats = {"horizon": "s", "model": "s", "failures": ",d"} | dict.fromkeys(SCORE_FORMATS, "s")
        return build_table_section("Scores", pd.DataFrame(rows), formats, [SCORES_NOTE])

    def _build_calendar_section(self) -> Section:
        counts = ["units", "expected", "age_alone", "observed", "recorded"]
        means, keys = self.calendar.groupby("horizon", as_index=False)[counts].mean(), ["horizon"]
        if len(self.component_calendar):
            keys.append("component")
            by_component = self.component_calendar.groupby(keys, as_index=False)[counts].mean()
            means = pd.concat([means.assign(component="all"), by_component]).sort_values(
                "horizon", kind="stable"
            )
        return build_table_section(
            "Expected and observed failures",
            self._format_times(means),
            dict.fromkeys(keys, "s") | dict.fromkeys(counts, ",.3g"),
            [CALENDAR_NOTE],
            self._build_plot("calendar", backtest_plots.plot_calendar, self.calendar),
        )

    def _build_alarm_section(self) -> Section:
        alarms = self.alarms[self.alarms["model"] == FORECASTER].reset_index(drop=True)
        baseline = self.alarms[self.alarms["model"] == AGE_ALONE].reset_index(drop=True)
        baseline_columns = {
            "age_alone_caught": baseline["caught"],
            "age_alone_false": baseline["false_alarms"],
        }
        horizon_format = {"horizon": "s"} if alarms["horizon"].nunique() > 1 else {}
        return build_table_section(
            "Failures caught and false alarms",
            self._format_times(alarms.assign(**baseline_columns)),
            horizon_format | ALARM_FORMATS | dict.fromkeys(baseline_columns, ",.0f"),
            [ALARMS_NOTE],
            self._build_plot("alarms", backtest_plots.plot_alarms, self.alarms),
        )


def _format_interval(row: dict[str, Any], name: str, format_spec: str) -> str:
    estimate, low, high = (format_cell(row[name + suffix], format_spec) for suffix in ("", "_low", "_high"))
    return f"{estimate} ({low} to {high})" if low else estimate


def _describe_skill(row: dict[str, Any]) -> str:
    skill, low, high = row["skill"], row["skill_low"], row["skill_high"]
    if pd.isna(low):
        return (
            f"{row['failures']:,} failure(s) in so few units cannot show whether the model beats age alone."
        )
    conclusion = "beat" if low > 0 else "did worse than" if high < 0 else "did not clearly differ from"
    return (
        f"the model {conclusion} age alone, over {row['failures']:,} failures. It removed {skill:.1%} of age alone's "
        f"Brier score (95% interval {low:.1%} to {high:.1%})."
    )
