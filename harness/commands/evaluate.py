"""`harness evaluate`: UniFPE's scores for predictions from any model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.exceptions import InputError, make_unknown_name_error
from harness.fleet.schema import TableSchema
from harness.fleet.scored_outcomes import read_scored_outcomes
from harness.io.curve_columns import read_curves
from harness.io.reading import Source, read_table
from harness.metrics.mappings import (
    DEFAULT_TAU_FRACTION,
    DEFAULT_THRESHOLD,
    SigmoidMapping,
    build_curve_prediction,
)
from harness.metrics.prediction_table import (
    ValidationSource,
    count_observable_times,
    read_entities,
    read_predicted_rul,
)
from harness.metrics.remaining_life import (
    build_time_grid,
    compute_bootstrap_intervals,
    score_hard_mapping,
    score_prediction,
    score_residual_mapping,
)
from harness.report.evaluation_result import EvaluationResult
from harness.report.writer import write_report
from harness.runs.outputs import OutputWriter
from harness.survival.prediction import SurvivalPrediction


def evaluate(
    data: Source,
    truth: str,
    rul: str | None = None,
    curves: bool = False,
    entity: str | None = None,
    validation: Source | None = None,
    threshold: float | None = None,
    tune_by: str = "mae",
    tau: float | None = None,
    seed: int = 1,
    sheet: str | None = None,
    out: Path | str | None = None,
    cap: float | None = None,
    event: str | None = None,
    event_value: str | Sequence[str] | None = None,
    running_value: str | Sequence[str] | None = None,
) -> EvaluationResult:
    """Score predicted remaining useful lives (RUL), or survival curves, with UniFPE's metrics.

    Parameters
    ----------
    data : str, Path or pandas.DataFrame
        A table with one row for each prediction.
    truth : str
        The column of true remaining lives. In a censored row it is the time to the end of observation.
    rul : str, optional
        The column of predicted remaining lives. Exactly one of `rul` and `curves` is required.
    curves : bool, default False
        Score the survival curves in the columns that are named by times, such as "10" or "S_10".
    entity : str, optional
        The column that identifies each row's entity. It adds 95% intervals from resampling whole entities.
    validation : str, Path or pandas.DataFrame, optional
        Predictions for other held-out rows, with the same columns. With `curves`, they tune `threshold`. With
        `rul`, their residuals give a second mapping to curves, which is scored beside the sigmoid.
    threshold : float, optional
        The survival probability at which a curve gives its RUL. The default is 0.5.
    tune_by : {"mae", "mape"}, default "mae"
        The error that the tuned threshold minimizes.
    tau : float, optional
        The width of the sigmoid that maps a RUL to a curve. The default is 1% of the range of times.
    seed : int, default 1
        The seed for resampling.
    sheet : str, optional
        The sheet of a workbook.
    out : str or Path, optional
        The output directory for tables, figures and a report. By default nothing is written.
    cap : float, optional
        An upper limit that is applied to both true and predicted lives.
    event : str, optional
        The column that says whether each row's entity failed (1, true, yes) or was censored (0, false, no).
        The C-index then counts comparable pairs only, Brier scores and the AUC are weighted for censoring,
        and the errors of remaining life are over the failed rows.
    event_value : str or sequence of str, optional
        The values of `event` that mean failed, if it uses other labels.
    running_value : str or sequence of str, optional
        The values of `event` that mean censored.

    Returns
    -------
    EvaluationResult
        With the fields `metrics`, `brier`, `by_time`, `by_bin`, `notes` and `folder`.

    Raises
    ------
    InputError
        If an argument or a cell is invalid, or if a column marks censored rows and `event` is not given.

    Examples
    --------
    >>> frame = pd.DataFrame({"left": [10, 20, 40], "predicted": [12, 26, 30], "failed": [1, 1, 0]})
    >>> evaluate(frame, "left", rul="predicted", event="failed").metrics["mae"]
    4.0
    """
    _validate_option_combination(bool(rul), curves, validation is not None, threshold, tune_by, tau)
    _validate_option_ranges(threshold, tau, seed, cap)
    if not event and (event_value is not None or running_value is not None):
        raise InputError("--event-value and --running-value require --event.")
    event_options = {"event": event, "event_value": event_value, "running_value": running_value}
    columns = TableSchema.model_validate(
        {name: value for name, value in event_options.items() if value is not None}
    )
    table = read_table(
        data, [name for name in (truth, rul, entity, event) if name], sheet, [entity] if entity else []
    )
    outcomes = read_scored_outcomes(table, truth, columns, cap, [rul, entity])
    entities = read_entities(table, entity) if entity else None
    validation_source = (
        None if validation is None else ValidationSource(validation, truth, columns, sheet, cap)
    )
    frames = {}
    if rul:
        predicted = read_predicted_rul(table, rul, cap)
        times = build_time_grid(outcomes.time)
        if len(times) < 2:
            raise InputError(f'{table.name}, column "{truth}" has one value; scoring needs at least two.')
        times = times[: count_observable_times(table, outcomes, times)]
        sigmoid = SigmoidMapping(tau or DEFAULT_TAU_FRACTION * float(np.ptp(times)))
        prediction = SurvivalPrediction.from_rul(times, predicted)
        scores = score_prediction(outcomes.time, prediction, entities, outcomes.event, sigmoid)
        extra_metrics = {"tau": sigmoid.tau}
        extra_metrics |= score_hard_mapping(outcomes.time, prediction, scores, entities, outcomes.event)
        mapping_note = "Curves come from the sigmoid mapping."
        if validation_source:
            mapping = validation_source.fit_residual_mapping(rul)
            extra_metrics |= score_residual_mapping(
                outcomes.time, prediction, mapping, sigmoid, outcomes.event
            )
            low, high = mapping.compute_interval(predicted).T
            frames["intervals"] = pd.DataFrame({"rul": predicted, "low": low, "high": high})
            mapping_note += (
                " The residual mapping is learnt from the validation rows. Coverage is of 90% intervals."
            )
    else:
        if validation_source:
            threshold = validation_source.tune_threshold(tune_by)
        extra_metrics = {"threshold": DEFAULT_THRESHOLD if threshold is None else threshold}
        survival, times = read_curves(table, [truth, entity, event], outcomes.time, cap)
        scored_times = slice(count_observable_times(table, outcomes, times))
        prediction = build_curve_prediction(survival, times, extra_metrics["threshold"], scored_times)
        scores = score_prediction(outcomes.time, prediction, entities, outcomes.event)
        mapping_note = (
            f"The threshold is {'not tuned' if validation is None else 'tuned on the validation rows'}."
        )
    notes = [
        f"{table.name}: {len(table):,} rows, on {len(prediction.times):,} times "
        f"from {prediction.times[0]:g} to {prediction.times[-1]:g}. {mapping_note}",
        *table.notes,
        *outcomes.notes,
    ]
    if cap:
        notes.append(f"True and predicted lives are capped at {cap:g}.")
    if curves and (late_count := int((outcomes.time > times[-1]).sum())):
        notes.append(
            f"{late_count:,} row(s) outlive the last time, which is the most that a curve can predict."
        )
    if entities:
        extra_metrics |= compute_bootstrap_intervals(
            outcomes.time, prediction, entities, scores, seed, outcomes.event
        )
        notes.append(f"95% intervals come from resampling the {len(entities):,} entities.")
    result = EvaluationResult(
        scores.metrics | extra_metrics,
        pd.DataFrame({"time": prediction.times, "brier": scores.brier}),
        pd.DataFrame(scores.by_time),
        pd.DataFrame(scores.by_bin),
        notes,
        None if out is None else Path(out),
    )
    if result.folder:
        frames |= {
            "scores": result.table,
            "brier": result.brier,
            "by_time": result.by_time,
            "by_bin": result.by_bin,
        }
        outputs = OutputWriter(result.folder, "evaluate", [data, validation])
        write_report(outputs, "evaluation", f"Scores for {table.name}", result.build_sections(), frames)
    return result


def _validate_option_combination(
    has_rul: bool,
    curves: bool,
    has_validation: bool,
    threshold: float | None,
    tune_by: str,
    tau: float | None,
) -> None:
    if has_rul == curves:
        raise InputError("Give either --rul COLUMN or --curves.")
    if curves and tau is not None:
        raise InputError("--tau goes with --rul.")
    if has_rul and (threshold is not None or tune_by == "mape"):
        raise InputError("--threshold and --tune-by go with --curves.")
    if has_validation and threshold is not None:
        raise InputError("Give either --validation or --threshold.")
    if tune_by not in ("mae", "mape"):
        raise make_unknown_name_error("error to tune by", tune_by, ["mae", "mape"])
    if tune_by != "mae" and not has_validation:
        raise InputError("--tune-by needs --validation rows to tune the threshold on.")


def _validate_option_ranges(threshold: float | None, tau: float | None, seed: int, cap: float | None) -> None:
    for name, value in (("cap", cap), ("tau", tau)):
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name} must be positive and finite, got {value:g}.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"threshold must be from 0 to 1, got {threshold:g}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"seed must be from 0 to 2^31 - 1, got {seed}.")
