"""The result of `tune` on a log, and its report."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import pandas as pd

from harness.fleet.fleet import Fleet
from harness.io.frames import get_frame_attributes
from harness.metrics import forecasts
from harness.metrics.registry import get_metric_label
from harness.models.forecasting.age_baseline import AGE_BASELINE_NAME
from harness.models.forecasting.model import Forecaster
from harness.models.forecasting.validation import FOLD_COUNT
from harness.models.persistence import Model
from harness.report import forecast_plots
from harness.report.sections import (
    PRIORITY_BACKGROUND,
    Plot,
    Section,
    build_table_section,
    drop_empty_sections,
)
from harness.report.training_review import TrainingReview
from harness.report.tuning_summary import SMALL_FAILURE_COUNT
from harness.report.writer import render_html
from harness.search.forecaster_tuning import ForecasterOutcome


@dataclass(frozen=True)
class ForecasterResult:
    """What `tune` returns for a forecaster.

    The tables from `models` on describe held-out units, for the forecaster and for the age baseline ("age alone").
    They are empty if no held-out unit failed.

    Attributes
    ----------
    lives, events : int
        The numbers of episodes and of failures in training.
    metric : str
        The metric that selected among the network candidates.
    chosen : str
        "stack", or "age alone" if that has all the weight.
    lead : dict
        Its Brier skill score over the age baseline: the `estimate`, and a 95% interval from `low` to `high`.
        `low` is positive only if the sensors are shown to help.
    horizon : float
        The horizon of `calibration` and `alarms`.
    notes : list of str
        How the data was read.
    folder : Path
        The run directory, which `predict` takes.
    model : Model
        The saved model, which `predict` also takes.
    candidates : DataFrame
        Each `candidate`'s cross-validated `brier` score, its `metric` if that is another, and its `weight`
        in the forecast.
    models : DataFrame
        Each `model`'s `brier` score, the `mae` of its median, and the `coverage` of its 80% interval.
    by_remaining_life : DataFrame
        `mae`, `coverage` and interval `width` in each quintile of the true remaining life, `from` and `to`.
    calibration : DataFrame
        The `predicted` and `observed` probability of failure, and the number of `readings`, in each bin.
    alarms : DataFrame
        For each threshold `alarm_at`: the fractions `false_alarms` and `caught`, and the median `warning` time.
    examples : DataFrame
        The forecasts over a few failed episodes.
    review : TrainingReview
        Whether the model is fit to act on (`fitness`), and after retraining its `comparison` with the earlier one.

    Examples
    --------
    >>> result = harness.tune("log.csv", "hours", "failed", unit="pump")  # doctest: +SKIP
    >>> result.verdict, result.lead["estimate"]  # doctest: +SKIP
    """

    lives: int
    events: int
    metric: str
    chosen: str
    lead: dict[str, float]
    horizon: float
    notes: list[str]
    folder: Path
    model: Model = field(repr=False)
    candidates: pd.DataFrame
    models: pd.DataFrame
    by_remaining_life: pd.DataFrame
    calibration: pd.DataFrame = field(repr=False)
    alarms: pd.DataFrame = field(repr=False)
    examples: pd.DataFrame = field(repr=False)
    review: TrainingReview = field(default_factory=TrainingReview, repr=False)
    passed = True

    @staticmethod
    def from_outcome(outcome: ForecasterOutcome, fleet: Fleet, run_directory: Path) -> ForecasterResult:
        """Build the result of `tune` from the forecaster that was trained on `fleet`."""
        model, notes = outcome.model, fleet.describe_data()
        notes += cast(Forecaster, model.fitted).notes
        if len(regime_columns := cast(Forecaster, model.fitted).normalizer.condition_indices):
            names = ", ".join(model.encoding.names[column] for column in regime_columns)
            notes.append(f"The effect of the operating conditions in {names} is taken out of the readings.")
        if outcome.completed_count:
            notes.append(
                f"{outcome.completed_count:,} lives ended while their readings showed a raised risk, as in preventive "
                "replacement. Each was completed with a forecast from its last reading, for training and the scores."
            )
        if model.causes.is_multiple:
            notes.append(
                "The figures below are for failure by any cause. `predict` shares each chance among the causes."
            )
        if fleet.failure_count < SMALL_FAILURE_COUNT:
            notes.append(
                f"Little is known from {fleet.failure_count} failure(s), so every figure below is rough."
            )
        return ForecasterResult(
            fleet.episode_count,
            fleet.failure_count,
            outcome.metric,
            outcome.selected_candidate,
            outcome.skill_score,
            outcome.horizon,
            notes,
            run_directory,
            model,
            **outcome.tables,
        )

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The tables, by name."""
        return get_frame_attributes(self)

    @property
    def verdict(self) -> str:
        """One sentence on whether the readings improve on the age baseline."""
        if not self.events:
            return "No unit has failed yet, so the forecast extrapolates the readings, with no comparison to age alone."
        if self.chosen == AGE_BASELINE_NAME:
            return "No lead over age alone was shown, so the forecast goes by age alone."
        if self.lead["low"] <= 0:
            return (
                "No lead over age alone was shown: the Brier skill score is {estimate:.0%} (95% interval {low:.0%} "
                "to {high:.0%}). The readings have the weight that held-out units support.".format(
                    **self.lead
                )
            )
        return (
            "The readings help: the Brier score is {estimate:.0%} lower than from age alone "
            "(95% interval {low:.0%} to {high:.0%}).".format(**self.lead)
        )

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        fields = {
            name: value for name, value in vars(self).items() if name not in ("model", "examples", "review")
        }
        return {"verdict": self.verdict} | fields | self.review.summary()

    def build_sections(self) -> list[Section]:
        """Return the sections that the terminal shows."""
        summary_formats = {"model": "s", "brier": ".4f", "mae": ",.3g", "coverage": ".0%"}
        summary_note = (
            "At every sampled reading of held-out units. MAE is that of the median remaining "
            "life, among lives that failed. Coverage is that of the 80% interval, among all."
        )
        error_formats = {
            "from": ",.3g",
            "to": ",.3g",
            "model": "s",
            "mae": ",.3g",
            "coverage": ".0%",
            "width": ",.3g",
        }
        error_note = (
            "Even a calibrated interval has lower coverage for the shortest and longest remaining lives."
        )
        error_plot = self._make_plot(
            "errors", self.by_remaining_life, "to", "mae", "True remaining life, up to", "Mean error"
        )
        alarm_formats = {
            "alarm_at": ".0%",
            "model": "s",
            "false_alarms": ".0%",
            "caught": ".0%",
            "warning": ",.3g",
        }
        alarm_note = (
            f"An alarm sounds when the chance of failure within {self.horizon:g} first reaches that level. It is "
            f"false with more than {forecasts.FALSE_ALARM_HORIZONS * self.horizon:g} "
            "left. Caught is the fraction of failures whose first alarm was not false, so it can rise with the level. "
            "It counts the failures with a sampled reading that close to them, and warning is their median time "
            "left. A back-test counts every failure."
        )
        alarm_plot = self._make_plot(
            "alarms",
            self.alarms,
            "false_alarms",
            "warning",
            "Fraction of lives with a false alarm",
            "Warning time",
        )
        return [
            Section("What was read", notes=self.notes, priority=PRIORITY_BACKGROUND),
            *self.review.build_sections(),
            build_table_section(
                "How good is it?",
                self.models,
                summary_formats,
                [self.verdict, summary_note] if len(self.models) else [self.verdict],
            ),
            *drop_empty_sections(
                build_table_section(
                    "By remaining life", self.by_remaining_life, error_formats, [error_note], error_plot
                ),
                build_table_section(
                    "Warning time against false alarms", self.alarms, alarm_formats, [alarm_note], alarm_plot
                ),
            ),
        ]

    def build_report_sections(self) -> list[Section]:
        """Return the sections of report.html."""
        calibration_formats = {"model": "s", "readings": ",", "predicted": ".0%", "observed": ".0%"}
        note = f"The chance of failure within {self.horizon:g}, among readings with similar predictions."
        plot = self._make_plot(
            "calibration", self.calibration, "predicted", "observed", "Predicted", "Observed", diagonal=True
        )
        sections = self.build_sections() + drop_empty_sections(
            build_table_section("Calibration", self.calibration, calibration_formats, [note], plot)
        )
        if len(self.examples):
            note = "Failed units, from the shortest life to the longest. Each is forecast by a model that held it out."
            example_plot = Plot("lives", partial(forecast_plots.plot_episode_forecasts, self.examples))
            sections.append(Section("Forecasts over some lives", notes=[note], plot=example_plot))
        method_note = (
            f"Each candidate was fitted {FOLD_COUNT} times, with its encoders, operating regimes and scaling, to "
            f"forecast the whole units that it held out. The networks were compared by {get_metric_label(self.metric)}"
            ", and the best joined the other candidates in the stack, with weights that minimize the Brier score. "
            "The stack's figures for each fold use the choice, weights and calibration from the other folds' rows. "
            "The saved members were then fitted on all units."
        )
        candidate_formats = (
            {"candidate": "s"} | dict.fromkeys(self.candidates.columns[1:], ".4f") | {"weight": ".0%"}
        )
        return [
            *sections,
            build_table_section("Method", self.candidates, candidate_formats, [method_note]),
        ]

    def _repr_html_(self) -> str:
        return render_html(self.build_sections())

    @staticmethod
    def _make_plot(
        name: str, table: pd.DataFrame, x: str, y: str, *labels: Any, diagonal: bool = False
    ) -> Plot:
        return Plot(name, partial(forecast_plots.plot_by_model, table, x, y, labels, diagonal=diagonal))
