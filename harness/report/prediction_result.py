"""The result of `predict`, and its report."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.models.persistence import Model
from harness.prediction.forecast_table import PROBABILITY_PREFIX, format_column_name
from harness.prediction.histories import SensorTrend
from harness.prediction.monitoring import FailureCheck
from harness.prediction.wording import (
    describe_model,
    format_length,
    format_number,
    format_timestamp,
    get_time_label,
)
from harness.report.formats import format_csv_files, format_tables
from harness.report.sections import Section, format_cell
from harness.report.work_list_page import PageColumn, render_work_list
from harness.report.workbook import format_workbook
from harness.report.writer import render_html
from harness.utils.sampling import sample_evenly

MAX_RANKED_ROWS, MAX_UNFORECAST_ROWS = 20, 10
# The tables on the screen and on the page show at most this many horizons. The files have all.
MAX_SHOWN_HORIZONS = 4
RUL_NOTE = "RUL is the median remaining life. ? (empty in files) means later than the training data can tell."


@dataclass(frozen=True)
class PredictionResult:
    """What `predict` returns.

    Attributes
    ----------
    rows : DataFrame
        A row for each running unit, in the input's order: `row` and the ID columns, `rank` (1 is the most at risk),
        `age`, `risk`, `fail_within_H` and `rul_mean_H` for each horizon H, `rul_low`, `rul_median`, `rul_high`,
        `reasons`, `caution`, `model_id`, `component` and, with dates, `as_of` and `last_reading`.
        docs/work-list.md defines them.
    fleet : DataFrame
        For each `horizon`: the `expected` number of failures, its 80% interval from `low` to `high`, and the number
        of `units` that have a forecast.
    curves : DataFrame
        `row`, `time` from now and `survival`. Empty unless curves were requested.
    notes : list of str
        How the data was read, and what each caution means.
    folder : Path or None
        The output directory or workbook, if one was written.
    model : Model
        The model that made the forecasts.
    time_unit : str or None
        The unit of ages and horizons, if the data has dates.
    trends : dict of int to SensorTrend
        By rank: the moving sensor that most raises the risk of each top-ranked unit. Only a forecaster gives them.
    since_training : FailureCheck or None
        The failures that the data shows since training, against those that the model expected. None if the data
        has no record of failures, or nothing that is later than training.

    Examples
    --------
    >>> result = harness.predict("runs/fleet", "running.csv", horizons=[500])  # doctest: +SKIP
    >>> result.rows.nsmallest(5, "rank")  # doctest: +SKIP
    """

    rows: pd.DataFrame
    fleet: pd.DataFrame
    curves: pd.DataFrame
    notes: list[str]
    folder: Path | None
    model: Model = field(repr=False)
    time_unit: str | None = field(default=None, repr=False)
    trends: dict[int, SensorTrend] = field(default_factory=dict, repr=False)
    since_training: FailureCheck | None = None
    passed = True

    def build_sections(self) -> list[Section]:
        """Return the sections that the terminal shows."""
        return [
            self._build_input_section(),
            self._build_fleet_section(),
            *self._build_unit_sections(is_brief=True),
            *self._build_check_sections(),
        ]

    def format_files(self, title: str) -> dict[str, bytes]:
        """Return the files of an output directory, by name. `title` is that of the page."""
        fleet, units = self._build_fleet_section(), self._build_unit_sections()
        checks, notes = self._build_check_sections(), self._build_input_section()
        alerts = checks if self.since_training and not self.since_training.is_as_expected else []
        ranked_rows = self.rows.sort_values("rank", ignore_index=True)
        page = render_work_list(
            title,
            self._describe_provenance(),
            self._list_page_columns(ranked_rows),
            {
                rank: (
                    ", ".join(f"{name} {ranked_rows[name].iloc[rank - 1]}" for name in self._name_columns),
                    trend,
                )
                for rank, trend in self.trends.items()
            },
            {
                "alerts": alerts,
                "summary": [self._build_fleet_section(self._shown_horizons)],
                "fallback": units,
                "notes": [notes] if alerts else [notes, *checks],
            },
            {"time": self._time_label, "measurement_units": self.model.template.measurement_units},
        )
        frames = {"predictions": self.rows, "expected_failures": self.fleet, "curves": self.curves}
        tables = format_tables("predictions", [*checks, fleet, *units, notes], title)
        return format_csv_files(frames) | tables | {"predictions.html": page}

    def format_workbook(self) -> bytes:
        """Return an .xlsx file of the work list in the order of the ranks, with the other tables and the notes."""
        sections = [*self._build_check_sections(), self._build_input_section()]
        notes = pd.DataFrame({"note": [note for section in sections for note in section.notes]})
        ranked_rows = self.rows.sort_values("rank")
        return format_workbook(
            {"Work list": ranked_rows, "Expected failures": self.fleet, "Notes": notes, "Curves": self.curves}
        )

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        fields = {name: getattr(self, name) for name in ("rows", "fleet", "curves", "notes", "folder")}
        check = self.since_training and self.since_training._asdict()
        return fields | {"model_id": self.model.id, "since_training": check}

    def _repr_html_(self) -> str:
        sections = [*self._build_check_sections(), self._build_fleet_section(), *self._build_unit_sections()]
        return render_html([*sections, self._build_input_section()])

    @property
    def _time_label(self) -> str:
        return get_time_label(self.model.template)

    @property
    def _shown_horizons(self) -> np.ndarray:
        return sample_evenly(self.fleet["horizon"].to_numpy(), MAX_SHOWN_HORIZONS)

    def _describe_provenance(self) -> str:
        latest = self.rows["as_of"].max() if "as_of" in self._output_columns else pd.NaT
        moment = f"Made on {date.today()}" if pd.isna(latest) else f"As of {format_timestamp(latest)}"
        return f"{moment}. {describe_model(self.model)}"

    def _build_input_section(self) -> Section:
        return Section("What was read", notes=[*self.notes, self._describe_provenance()])

    def _build_check_sections(self) -> list[Section]:
        if (check := self.since_training) is None:
            return []
        title = "Since training" if check.is_as_expected else "Failures since training are not as expected"
        return [Section(title, notes=[check.describe()])]

    def _build_fleet_section(self, horizons: np.ndarray | None = None) -> Section:
        lines = []
        fleet = self.fleet if horizons is None else self.fleet[self.fleet["horizon"].isin(horizons)]
        cause_columns = fleet.filter(regex="^expected_")
        for row, by_cause in zip(fleet.itertuples(), cause_columns.to_numpy(), strict=True):
            period = f"Within {format_length(row.horizon, self._time_label, exact=True)}"
            if row.units:
                interval = f"80% interval {row.low:,.0f} to {row.high:,.0f}"
                count_text = f"{row.expected:,.1f} of {row.units:,} units ({interval})"
                causes = ", ".join(
                    f"{name.removeprefix('expected_')}: {expected_count:,.1f}"
                    for name, expected_count in zip(cause_columns, by_cause, strict=True)
                )
                lines.append(
                    f"{period}: {count_text}. By cause, {causes}." if causes else f"{period}: {count_text}."
                )
            else:
                lines.append(f"{period}: unknown, since the training data does not reach so far.")
        return Section("Failures to expect", notes=lines)

    @property
    def _name_columns(self) -> list[str]:
        """The ID columns or, without any, the row number."""
        row, *names = self.rows.columns[: self.rows.columns.get_loc("rank")]
        return names or [row]

    @property
    def _output_columns(self) -> pd.Index:
        """The columns other than those copied from the input, which may have any name."""
        return self.rows.columns[self.rows.columns.get_loc("rank") :]

    def _list_page_columns(self, rows: pd.DataFrame) -> list[PageColumn]:
        """Return the columns of the page's table. Those that are empty for every unit are omitted."""
        time_label, horizons = self._time_label, self._shown_horizons
        columns = [PageColumn("Rank", "rank", rows["rank"])]
        columns += [
            PageColumn(
                name, "name", rows[name].astype("str"), None, "Component" if name == "component" else None
            )
            for name in self._name_columns
        ]
        if rows["age"].fillna(0).any():
            columns.append(PageColumn(f"Age ({time_label})", "number", rows["age"]))
        columns += [
            PageColumn(
                f"Fails within {format_length(horizon, time_label, exact=True)}",
                "probability",
                rows[format_column_name(PROBABILITY_PREFIX, horizon)],
            )
            for horizon in horizons
        ]
        if self.model.causes.is_multiple:
            causes = np.array(self.model.causes.names)
            by_cause = rows[[format_column_name(PROBABILITY_PREFIX, horizons[0], cause) for cause in causes]]
            likeliest = pd.Series(causes[by_cause.to_numpy().argmax(axis=1)]).where(
                by_cause.gt(0).any(axis=1)
            )
            columns.append(PageColumn("Likeliest cause", "text", likeliest, filter_label="Likeliest cause"))
        columns += [
            PageColumn(f"Remaining life ({time_label})", "number", rows["rul_median"]),
            PageColumn(f"80% interval ({time_label})", "interval", rows["rul_low"], rows["rul_high"]),
        ]
        if rows["reasons"].any() or self.trends:
            columns.append(PageColumn("Reasons", "reasons", rows["reasons"]))
        if rows["caution"].any():
            columns.append(PageColumn("Caution", "caution", rows["caution"], filter_label="Caution"))
        if "last_reading" in self._output_columns and rows["last_reading"].notna().any():
            dates = rows["last_reading"].dt.strftime("%Y-%m-%d %H:%M").str.removesuffix(" 00:00")
            columns.append(PageColumn("Last reading", "text", dates))
        return columns

    def _build_unit_sections(self, is_brief: bool = False) -> list[Section]:
        """Return the ranked units, and separately those with no probability at the shortest horizon."""
        has_forecast = (
            self.rows[format_column_name(PROBABILITY_PREFIX, self.fleet["horizon"].iloc[0])]
            .notna()
            .to_numpy()
        )
        sections = []
        if has_forecast.any():
            sections.append(self._build_ranking(self.rows[has_forecast], is_brief))
        if not has_forecast.all():
            sections.append(self._build_unforecast_list(self.rows[~has_forecast]))
        return sections

    def _format_identities(self, rows: pd.DataFrame) -> dict[str, pd.Series]:
        """Return the cells that name each unit and give its age."""
        columns = {name: rows[name].astype(str) for name in self._name_columns}
        if rows["age"].fillna(0).any():
            columns["age"] = rows["age"].map(lambda age: "?" if pd.isna(age) else format_number(age))
        return columns

    def _build_unforecast_list(self, rows: pd.DataFrame) -> Section:
        top_rows = rows.nsmallest(MAX_UNFORECAST_ROWS, "rank")
        columns = self._format_identities(top_rows) | {"caution": top_rows["caution"]}
        notes = ["Their chance of failure is unknown, not low. They have the last ranks."]
        if len(top_rows) < len(rows):
            notes.append(f"{len(top_rows)} are shown. --out and --json give all.")
        title = f"No forecast for {len(rows):,} of {len(self.rows):,}"
        return Section(title, list(columns), list(zip(*columns.values(), strict=True)), notes)

    def _build_ranking(self, rows: pd.DataFrame, is_brief: bool) -> Section:
        top_rows = rows.nsmallest(MAX_RANKED_ROWS, "rank")
        columns = self._format_identities(top_rows)
        for horizon in self._shown_horizons:
            name = format_column_name(PROBABILITY_PREFIX, horizon)
            columns[name.replace("fail_within_", "fail in ")] = top_rows[name].map(
                lambda probability: format_cell(probability, ".0%", "?")
            )
        columns["RUL"] = top_rows["rul_median"].map(_format_remaining_life)
        columns["80% interval"] = (
            top_rows["rul_low"].map(_format_remaining_life)
            + "-"
            + top_rows["rul_high"].map(_format_remaining_life)
        )
        if top_rows["reasons"].any():
            # A terminal has room for only the first reason, without what its value is compared with.
            reasons = top_rows["reasons"]
            columns["reasons"] = (
                reasons.str.split(r"; |, (?:up|down) from | \(typical ").str[0] if is_brief else reasons
            )
        if top_rows["caution"].any():
            columns["caution"] = top_rows["caution"]
        title = f"The {len(top_rows)} most at risk, of {len(rows):,}"
        notes = [RUL_NOTE]
        if len(self.fleet) > MAX_SHOWN_HORIZONS:
            notes.append(
                f"{MAX_SHOWN_HORIZONS} of {len(self.fleet)} horizons are shown. --out and --json give all."
            )
        if caution_count := rows["caution"].astype(bool).sum() - top_rows["caution"].astype(bool).sum():
            notes.append(
                f"{caution_count:,} unit(s) with lower ranks have a caution. --out and --json give all."
            )
        return Section(title, list(columns), list(zip(*columns.values(), strict=True)), notes)


def _format_remaining_life(time: float) -> str:
    return format_cell(float(f"{time:.3g}"), ",.10g", "?")
