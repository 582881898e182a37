"""`harness tune` on a log: training a forecaster, and evaluating it on held-out units."""

import hashlib
import io
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.features.encoding import ColumnEncoder, FeatureEncoder
from harness.features.history import TelemetryMatrix, build_telemetry_matrix
from harness.features.training_schema import TrainingSchema
from harness.fleet.fleet import Episodes, Fleet, Observations
from harness.fleet.schema import Threshold
from harness.forest.archive import describe_encoding
from harness.metrics import forecasts
from harness.metrics.regression import mean_absolute_error
from harness.model_selection.held_out import HeldOutForecasts
from harness.models.forecasting.age_baseline import AGE_BASELINE_NAME
from harness.models.forecasting.cross_validation import EncodedLog
from harness.models.forecasting.model import Forecaster
from harness.models.forecasting.training import (
    add_cause_classifier,
    compute_default_seconds,
    fit_forecaster,
)
from harness.models.forecasting.validation import (
    BRIER,
    BrierSkillScore,
    ValidationResult,
    resample_to_equal_weights,
)
from harness.models.persistence import Model
from harness.models.registry import FORECASTER
from harness.runs.run import Run
from harness.runs.tasks import Task, task
from harness.search.tuners import TuningRequest
from harness.survival.prediction import SurvivalPrediction
from harness.utils.sampling import sample_evenly

# Of the budget. The rest is for reading the data, and for machines slower than the fixed cost estimate.
TRAINING_BUDGET_FRACTION = 0.5
# The horizon of the report's calibration and alarms, as a fraction of the time scale.
HORIZON_FRACTION = 0.15
PLOTTED_EPISODE_COUNT, MIN_PLOTTED_ROW_COUNT = 6, 5
HELD_OUT_TIME_STRIDE = 4  # the stored held-out curves keep these times of the grid, and the user's horizons
FORECASTER_LABEL = "forecaster"


class ForecasterOutcome(NamedTuple):
    """The model to save, and what validation measured."""

    model: Model
    metric: str
    selected_candidate: str
    skill_score: dict[str, float]
    horizon: float
    tables: dict[str, pd.DataFrame]
    held_out: HeldOutForecasts  # of failure by any cause
    completed_count: int  # of the censored lives that were completed, because of preventive replacement


class TrainingLog(NamedTuple):
    """What the training task receives."""

    telemetry: TelemetryMatrix  # with the encoding of the final model
    encoding: FeatureEncoder
    episodes: Episodes
    condition_columns: Sequence[str]
    stratum_columns: Sequence[str]
    thresholds: Sequence[Threshold]
    # None if all columns are numeric. Those are copied without imputation, so no encoder needs refitting.
    observations: Observations | None

    def describe_columns(self, telemetry: TelemetryMatrix, encoding: FeatureEncoder) -> EncodedLog:
        """Return `telemetry` with the names and roles of the columns that `encoding` gave it."""
        return EncodedLog(
            telemetry,
            encoding.get_feature_indices(self.condition_columns),
            encoding.get_feature_indices(self.stratum_columns),
            encoding.names,
            self.thresholds,
        )

    def encode_split(self, train_rows: np.ndarray) -> EncodedLog:
        """Encode all rows with encoders fitted on `train_rows`."""
        if self.observations is None:
            return self.describe_columns(self.telemetry, self.encoding)
        encoding = FeatureEncoder(
            tuple(
                ColumnEncoder.from_values(str(name), values.iloc[train_rows])
                for name, values in self.observations.features.items()
            )
        )
        return self.describe_columns(build_telemetry_matrix(self.observations, encoding), encoding)


class ForecasterJob:
    """Trains a forecaster on a log.

    Attributes
    ----------
    settings : dict
        What identifies the run. With the budget, it determines the saved model.
    context : TrainingLog
        What the run's task receives.
    """

    def __init__(self, fleet: Fleet, request: TuningRequest) -> None:
        episodes = fleet.episodes
        if fleet.layout != "log" or fleet.columns.landmark is not None:
            raise InputError("--model forecaster needs a log, with --unit and without --landmark.")
        for option, values in (("--weight", episodes.weight), ("--time-lower", episodes.time_lower)):
            if values is not None:
                raise InputError(f"The forecaster does not support {option}. Use --model forest.")
        if not fleet.columns.thresholds and not (episodes.failed & (episodes.end > episodes.entry)).any():
            raise InputError(
                f"{fleet.name}: no unit fails after its first reading. If a row is a life, pass --layout lives."
            )
        self._fleet, self._request = fleet, request
        self._encoding = FeatureEncoder.from_features(fleet.observations.features)
        self._schema = TrainingSchema.from_fleet(fleet)
        telemetry = build_telemetry_matrix(fleet.observations, self._encoding)
        digest = hashlib.sha256(repr(self._encoding.names).encode())
        for array in (
            *telemetry,
            episodes.unit,
            episodes.entry,
            episodes.end,
            episodes.cause,
            episodes.frequency,
        ):
            digest.update(np.ascontiguousarray(array.T))
        schema = json.dumps([self._schema.to_dict(), describe_encoding(self._encoding)])
        model_settings = {
            "seed": request.seed,
            "metric": request.metric,
            "conditions": self._encoding.get_feature_indices(fleet.columns.condition),
            "causes": fleet.all_causes.names,
            "counted": fleet.all_causes.target_codes,
            "schema_sha256": hashlib.sha256(schema.encode()).hexdigest(),
        }
        data_settings = {
            "lives": fleet.episode_count,
            "events": fleet.failure_count,
            "sha256": digest.hexdigest(),
        }
        self.settings = {"forecaster": model_settings, "data": data_settings}
        has_categories = any(encoder.fill_value is None for encoder in self._encoding.column_encoders)
        self.context = TrainingLog(
            telemetry,
            self._encoding,
            episodes,
            fleet.columns.condition,
            [fleet.component_column] if fleet.component_column else [],
            fleet.columns.thresholds,
            fleet.observations if has_categories else None,
        )

    def train(self, run: Run) -> ForecasterOutcome:
        """Train in a worker of `run`, or load the stored result."""
        fleet, request = self._fleet, self._request
        cause_count = len(fleet.causes)
        default_seconds = compute_default_seconds(self.context.telemetry)
        seconds = min(default_seconds, TRAINING_BUDGET_FRACTION * request.budget)
        training_task = Task(
            _train_forecaster, (cause_count, request.seed, seconds, request.metric, list(request.horizons))
        )
        stored = run.compute_tasks("Training", "forecaster", [training_task]).iloc[0].to_dict()
        forecaster = Forecaster.from_arrays(
            np.load(io.BytesIO(stored.pop("arrays"))), len(self._encoding.names), cause_count
        )
        held_out = _load_held_out(stored.pop("held_out"))
        longest_duration = (fleet.episodes.end - fleet.episodes.entry).max()
        model = Model(
            forecaster,
            self._encoding,
            self._schema,
            None,
            seed=request.seed,
            lives=fleet.episode_count,
            earliest_time=float(fleet.episodes.entry.min()),
            longest_time=float(forecaster.times[-1] if forecaster.threshold_member else longest_duration),
            causes=fleet.all_causes,
            name=FORECASTER.name,
        )
        tables = {
            name: pd.read_parquet(io.BytesIO(value))
            for name, value in stored.items()
            if isinstance(value, bytes)
        }
        return ForecasterOutcome(
            model,
            request.metric,
            stored["chosen"],
            {name: stored[name] for name in BrierSkillScore._fields},
            stored["horizon"],
            tables,
            held_out,
            int(stored["completed_count"]),
        )


@task("tune.forecaster", version=5)
def _train_forecaster(
    training_log: TrainingLog,
    cause_count: int,
    seed: int,
    seconds: float,
    metric: str,
    horizons: list[float],
) -> dict[str, Any]:
    """Return one row, in which the model's arrays and each table of the report are a file's bytes."""
    telemetry, episodes = training_log.telemetry, training_log.episodes
    log = training_log.describe_columns(telemetry, training_log.encoding)
    forecaster, validation = fit_forecaster(
        log, episodes, seed, seconds, metric, horizons, training_log.encode_split
    )
    if cause_count > 1:
        forecaster = add_cause_classifier(forecaster, telemetry, episodes, cause_count, seconds)
    horizon = min(horizons, default=float(f"{HORIZON_FRACTION * forecaster.time_scale:.2g}"))
    row = {
        "arrays": _serialize_arrays(forecaster.to_arrays()),
        "held_out": _serialize_held_out(validation, horizons),
        "chosen": validation.selected_candidate,
        "horizon": horizon,
        "completed_count": len(validation.completed_episodes),
    } | validation.skill_score._asdict()
    row |= {name: table.to_parquet() for name, table in _build_report_tables(validation, horizon).items()}
    return {name: [value] for name, value in row.items()}


def _serialize_arrays(arrays: dict[str, Any]) -> bytes:
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def _serialize_held_out(validation: ValidationResult, horizons: Sequence[float]) -> bytes:
    times = validation.times
    is_kept = np.isin(times, [*times[::HELD_OUT_TIME_STRIDE], times[-1], *horizons])
    return _serialize_arrays(
        {name: getattr(validation, name) for name in ("episode", "age", "weight")}
        | {name: getattr(validation, name)[..., is_kept] for name in ("times", "curves", "age_curves")}
    )


def _load_held_out(content: bytes) -> HeldOutForecasts:
    arrays = np.load(io.BytesIO(content))
    prediction, baseline = (
        SurvivalPrediction.from_survival(arrays["times"], arrays[name], linear=True)
        for name in ("curves", "age_curves")
    )
    return HeldOutForecasts(arrays["episode"], arrays["age"], arrays["weight"], prediction, baseline)


def _build_report_tables(validation: ValidationResult, horizon: float) -> dict[str, pd.DataFrame]:
    candidates = pd.DataFrame(
        [{"candidate": name} | brier_scores for name, brier_scores in validation.scores.items()]
    )
    weights = validation.weights | {validation.selected_candidate: 1.0}
    candidates["weight"] = candidates["candidate"].map(weights).fillna(0.0)
    tables = {"candidates": candidates.dropna(subset=BRIER)}
    is_sampled = resample_to_equal_weights(validation.episode, validation.weight)
    held_out = forecasts.HeldOutObservations(
        validation.episode[is_sampled], validation.remaining_time[is_sampled], validation.failed[is_sampled]
    )
    if not held_out.failed.any():
        return tables | dict.fromkeys(
            ["models", "by_remaining_life", "calibration", "alarms", "examples"], pd.DataFrame()
        )
    curves = {
        AGE_BASELINE_NAME: SurvivalPrediction.from_survival(
            validation.times, validation.age_curves[is_sampled], linear=True
        )
    }
    if validation.selected_candidate != AGE_BASELINE_NAME:
        curves = {
            FORECASTER_LABEL: SurvivalPrediction.from_survival(
                validation.times, validation.curves[is_sampled], linear=True
            )
        } | curves
    brier_scores = {
        FORECASTER_LABEL: validation.scores[validation.selected_candidate][BRIER],
        AGE_BASELINE_NAME: validation.scores[AGE_BASELINE_NAME][BRIER],
    }

    def tabulate_models(build_table: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(
            [build_table(held_out, prediction).assign(model=name) for name, prediction in curves.items()],
            ignore_index=True,
        )

    summary_rows = [
        {
            "model": name,
            "brier": brier_scores[name],
            "mae": mean_absolute_error(
                held_out.remaining_time[held_out.failed],
                forecasts.compute_clipped_quantile(prediction, 0.5)[held_out.failed],
            ),
            "coverage": forecasts.interval_coverage_score(held_out, prediction),
        }
        for name, prediction in curves.items()
    ]
    return tables | {
        "models": pd.DataFrame(summary_rows),
        "by_remaining_life": tabulate_models(forecasts.compute_errors_by_remaining_life).sort_values(
            "from", kind="stable"
        ),
        "calibration": tabulate_models(partial(forecasts.compute_horizon_calibration, horizon)),
        "alarms": tabulate_models(partial(forecasts.compute_alarm_table, horizon)).sort_values(
            "alarm_at", kind="stable"
        ),
        "examples": _build_example_table(validation),
    }


def _build_example_table(validation: ValidationResult) -> pd.DataFrame:
    """Return the held-out forecasts over a few failed episodes, from the shortest to the longest."""
    is_observed = validation.failed & ~np.isin(validation.episode, validation.completed_episodes)
    row_counts = np.bincount(validation.episode)[validation.episode]
    is_observed &= row_counts >= min(MIN_PLOTTED_ROW_COUNT, row_counts[is_observed].max(initial=0))
    failure_ages = pd.Series(validation.age + validation.remaining_time)[is_observed].groupby(
        validation.episode[is_observed]
    )
    plotted_episodes = sample_evenly(
        failure_ages.first().sort_values(kind="stable").index.to_numpy(), PLOTTED_EPISODE_COUNT
    )
    is_plotted = np.isin(validation.episode, plotted_episodes)
    prediction, age_prediction = (
        SurvivalPrediction.from_survival(validation.times, values[is_plotted], linear=True)
        for values in (validation.curves, validation.age_curves)
    )
    quantile_levels = {"low": forecasts.LOWER_QUANTILE, "median": 0.5, "high": forecasts.UPPER_QUANTILE}
    return pd.DataFrame(
        {
            "life": pd.Index(plotted_episodes).get_indexer(validation.episode[is_plotted]) + 1,
            "age": validation.age[is_plotted],
        }
        | {
            "truth": validation.remaining_time[is_plotted],
            "age_alone": forecasts.compute_clipped_quantile(age_prediction, 0.5),
        }
        | {
            name: forecasts.compute_clipped_quantile(prediction, level)
            for name, level in quantile_levels.items()
        }
    )
