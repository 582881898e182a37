"""The result of `tune` on one row for each life, and its report."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.forest.hyperparameters import DEFAULT_RNG_VERSION, Hyperparameters, format_hyperparameters
from harness.forest.parameter_mapping import build_sksurv_arguments, build_sksurv_mapping
from harness.io.frames import get_frame_attributes
from harness.metrics.registry import METRICS
from harness.models.forest import ExposureForest
from harness.models.persistence import Model
from harness.models.registry import get_model
from harness.models.schema import Configuration
from harness.report import plots
from harness.report.sections import PRIORITY_BACKGROUND, CodeBlock, Plot, Section, build_table_section
from harness.report.training_review import TrainingReview
from harness.report.writer import render_html

PRINTED_COLUMN_COUNT, PLOTTED_COLUMN_COUNT, PLOTTED_EFFECT_COUNT = 8, 25, 8
JSON_FIELDS = ("lives", "events", "rows", "horizon", "gain", "models", "hyperparameters", "importance", "verdicts",
               "notes", "method", "rfsrc_call", "sksurv_call", "folder", "model_weights", "blend_gain")  # fmt: skip


@dataclass(frozen=True)
class TuningResult:
    """A tuned model, and what nested cross-validation measured. The tables are empty if nothing was tuned.

    Attributes
    ----------
    lives, events : int
        The lives and failures that were read, counts included.
    rows : int
        The samples that the model was trained on.
    horizon : float or None
        The last time at which the Brier score was computed.
    best : Hyperparameters, mapping or None
        The selected configuration (in a blend, the forest's), whose `given` is a dict. None if there is no feature.
    gain : dict
        For each metric, the `estimate`, `low` and `high` of the gain over the defaults on held-out samples.
        In a blend, it is the tuned forest's gain.
    models : DataFrame
        The mean scores of the tuned model, the default, the baselines and any blend, on the outer folds.
    hyperparameters : DataFrame
        Each hyperparameter's fraction of the variance of the scores.
    importance : DataFrame
        Each column's permutation importance on held-out samples, and the direction of its effect.
    verdicts, notes, method : list of str
        Whether tuning helped, what was read, and how the search was done.
    folder : Path
        The run directory, which `predict` takes.
    model : Model
        The saved model.
    scores : DataFrame
        Every configuration's scores on the samples that selected `best`.
    calibration, risk_groups : DataFrame
        Predicted and observed failure probabilities on held-out samples.
    effects : DataFrame
        The attributions of a sample of the rows.
    causes : int
        The number of causes that the model was searched on.
    is_default : bool
        Whether `best` is the default configuration.
    model_weights : dict
        The weights of "forest" and "cox" in the saved model. Empty unless the two were weighed.
    blend_gain : dict
        As `gain`, for the blend over the default forest. Empty unless the two were weighed.
    review : TrainingReview
        Whether the model is fit to act on (`fitness`), and after retraining its `comparison` with the earlier one.
    """

    lives: int
    events: int
    rows: int
    horizon: float | None
    best: Configuration | None
    gain: dict[str, dict[str, float | None]]
    models: pd.DataFrame
    hyperparameters: pd.DataFrame
    importance: pd.DataFrame
    verdicts: list[str]
    notes: list[str]
    method: list[str]
    folder: Path
    model: Model = field(repr=False)
    scores: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)
    risk_groups: pd.DataFrame = field(repr=False)
    effects: pd.DataFrame = field(repr=False)
    causes: int = 1
    is_default: bool = False
    model_weights: dict[str, float] = field(default_factory=dict)
    blend_gain: dict[str, dict[str, float | None]] = field(default_factory=dict)
    review: TrainingReview = field(default_factory=TrainingReview, repr=False)
    passed = True

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The tables, by name."""
        return get_frame_attributes(self)

    @property
    def rfsrc_call(self) -> str | None:
        """The R expression that grows the same forest from the saved encoded.csv, or None without a forest.

        In a blend, that forest is only one member of the saved model.
        """
        if (best := self._forest_hyperparameters) is None:
            return None
        values = {
            name: value
            for name, value in best.given.items()
            if value is not None and name not in ("case_wt", "rng_version")
        }
        values |= {"ntime": best.ntime, "seed": -self.model.seed}
        if best.sampsize or best.with_replacement:
            values |= {
                "samptype": "swr" if best.with_replacement else "swor",
                "sampsize": best.resolve_sample_size(self.rows),
            }
        arguments = [f"{name} = {_format_r_value(value)}" for name, value in values.items()]
        if best.case_wt:
            arguments.append('case.wt = read.csv("weights.csv")$weight')
        if best.rng_version == DEFAULT_RNG_VERSION:
            # Versions up to 3.4.1 need this to draw features as later ones do. See call_rfsrc in r/forest.R.
            arguments.append("experimental = c(FALSE, FALSE, TRUE)")
        read_options = ", stringsAsFactors = TRUE" if self.model.encoding.levels else ""
        data = f'read.csv("encoded.csv"{read_options})'
        call = f"randomForestSRC::rfsrc(Surv(time, event) ~ ., {data}, {', '.join(arguments)})"
        return _wrap_with_rng_version(call, best.rng_version)

    @property
    def sksurv_call(self) -> str | None:
        """The nearest scikit-survival forest, or None for another model."""
        if (best := self._forest_hyperparameters) is None:
            return None
        arguments = build_sksurv_arguments(best, len(self.model.encoding.names), self.rows)
        return f"RandomSurvivalForest({', '.join(f'{name}={value}' for name, value in arguments.items())})"

    @property
    def _forest_hyperparameters(self) -> Hyperparameters | None:
        return self.best if get_model(self.model.name).schema.has_r_reference else None

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        header = {
            "protocol": "paired",
            "model": self.model.name,
            "best": None if self.best is None else self.best.given,
        }
        return header | {name: getattr(self, name) for name in JSON_FIELDS} | self.review.summary()

    def build_sections(self) -> list[Section]:
        """Return the sections for the terminal."""
        gain_formats = {"metric": "s"} | dict.fromkeys(["estimate", "low", "high"], "+z.4f")
        metrics = [METRICS[name] for name in self.gain if name in METRICS]
        directions = " ".join(
            f"{'Higher' if metric.direction > 0 else 'Lower'} {metric.label} is better." for metric in metrics
        )
        tables = [
            build_table_section(
                "Does the blend beat R's default forest?",
                _tabulate_gains(self.blend_gain),
                gain_formats,
                ["The blend's gain on the same outer folds, with its 95% interval."],
            ),
            build_table_section(
                "Scores on held-out rows",
                self.models,
                {"model": "s"} | dict.fromkeys(self.gain, ".4f"),
                [directions],
            ),
            build_table_section(
                "Hyperparameters that mattered",
                self.hyperparameters,
                {"hyperparameter": "s", "searched": "s"} | {metric.name: ".0%" for metric in metrics},
                ["Each one's Shapley share of the variance of the score over the space."],
            ),
            build_table_section(
                "Columns that mattered",
                self.importance.head(PRINTED_COLUMN_COUNT),
                {"column": "s", "importance": "z.4f", "direction": "s"},
                [
                    "The decrease in C-index when a column is permuted among held-out rows.",
                    "The direction is that of its attributions in the final model: an association, not a cause.",
                ],
                Plot(
                    "importance", partial(plots.plot_importance, self.importance.head(PLOTTED_COLUMN_COUNT))
                ),
            ),
        ]
        return [
            Section("What was read", notes=self.notes, priority=PRIORITY_BACKGROUND),
            *self.review.build_sections(),
            Section("Recommendation", notes=self._describe_recommendation()),
            build_table_section(
                "Was tuning worth it?", _tabulate_gains(self.gain), gain_formats, self.verdicts
            ),
            *(table for table in tables if table.rows),
            Section("Method", notes=self.method),
        ]

    def build_report_sections(self) -> list[Section]:
        """Return the sections for the report, which add figures."""
        *sections, method = self.build_sections()
        if self.calibration.empty:
            return [*sections, method]
        plotted_columns = self.importance["column"].head(PLOTTED_EFFECT_COUNT)
        return [
            *sections,
            Section(
                "What each column does",
                notes=["Each dot is a unit: how far its value moves its risk from the fleet's."],
                plot=Plot("effects", partial(plots.plot_effects, self.effects, plotted_columns)),
            ),
            Section(
                "Survival curves",
                notes=["Out-of-fold predictions for each third of the units, beside what was observed."],
                plot=Plot("survival", partial(plots.plot_risk_groups, self.risk_groups)),
            ),
            build_table_section(
                "Calibration",
                self.calibration,
                {"units": ","} | dict.fromkeys(["predicted", "observed", "low", "high"], ".0%"),
                [
                    f"The chance of failure by time {self.calibration['time'].iloc[0]:g}, in groups of similar risk."
                ],
                Plot("calibration", partial(plots.plot_calibration, self.calibration)),
            ),
            method,
        ]

    def _describe_recommendation(self) -> list[str]:
        if self.best is None:
            return [
                f"The fleet's {'Turnbull' if self.model.template.columns.time_lower else 'Kaplan-Meier'} curve."
            ]
        suffix = " (the defaults)" if self.is_default else ""
        if (best := self._forest_hyperparameters) is None:
            settings = format_hyperparameters(get_model(self.model.name).defaults | self.best.given)
            return [f"{self.model.name}{settings and ': '}{settings}{suffix}"]
        mapping = build_sksurv_mapping(best, len(self.model.encoding.names), self.rows)
        unsupported = [argument.r_setting for argument in mapping if argument.sksurv_setting is None]
        unsupported += ["factors"] * bool(self.model.encoding.levels) + ["causes"] * (self.causes > 1)
        r_caption = "In R, from the run directory:"
        if isinstance(getattr(self.model.fitted, "forest", self.model.fitted), ExposureForest):
            r_caption = (
                "The same trees in R, from the run directory. Their time is exposure, so R's curves differ:"
            )
        return [
            *self._describe_weights(),
            f"{best}{suffix}",
            r_caption,
            CodeBlock(self.rfsrc_call),
            f"Nearest in scikit-survival, which has nothing for {' or '.join(unsupported)}:",
            CodeBlock(self.sksurv_call),
        ]

    def _describe_weights(self) -> list[str]:
        if not self.model_weights:
            return []
        if not self.model_weights["cox"]:
            return ["The forest alone: on held-out units, blending it with ridge Cox did not help."]
        return [
            f"A blend: {self.model_weights['forest']:.0%} forest and {self.model_weights['cox']:.0%} ridge Cox. The "
            "settings and calls below give only its forest, not the saved model. --model forest saves that alone."
        ]

    def _repr_html_(self) -> str:
        return render_html(self.build_sections())


def _tabulate_gains(gains: dict[str, dict[str, float | None]]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(gains, "index", columns=["estimate", "low", "high"])
    return table.rename_axis("metric").reset_index().dropna()


def _wrap_with_rng_version(call: str, rng_version: str) -> str:
    """Return one R expression that evaluates `call` under `rng_version`, and restores the session's protocol."""
    # Before 3.10.0, R ignores the option and lacks the function, so it either grows the same forest or stops.
    if rng_version == DEFAULT_RNG_VERSION:
        setter, restorer = f'options(rf.rng.version = "{rng_version}")', "options(previous)"
    else:
        setter = f'randomForestSRC::rfsrc.RNGversion("{rng_version}")'
        restorer = "randomForestSRC::rfsrc.RNGversion(previous)"
    return f"local({{ previous <- {setter}; on.exit({restorer}); {call} }})"


def _format_r_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"c({', '.join(map(repr, value))})"
    return f'"{value}"' if isinstance(value, str) else str(value)
