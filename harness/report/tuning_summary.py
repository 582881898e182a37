"""From the scores of `tune`'s search and outer folds to its result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from harness.features.samples import describe_input
from harness.fleet.fleet import Fleet
from harness.forest.hyperparameters import format_hyperparameter
from harness.metrics.calibration import compute_calibration_table, compute_risk_group_curves
from harness.metrics.registry import DEFAULT_METRIC_NAMES, METRIC_LABELS, METRICS
from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.model_selection.problem import Problem
from harness.models.blend import FittedBlend
from harness.models.cox import CoxLearner
from harness.models.persistence import Model
from harness.models.registry import BLEND
from harness.prediction.explanations import compute_effects, describe_direction
from harness.report.tuning_result import TuningResult
from harness.search.assessment import BASELINES, BLEND_ROW, RIDGE_COX_ROW, TUNED_ROW
from harness.search.blending import WEIGHT_MARGIN
from harness.search.forest_sweep import OUT_OF_BAG_TIME_COUNT
from harness.search.held_out_curves import HeldOutCurves, collect_held_out_curves
from harness.search.selection import OUT_OF_BAG_MARGIN
from harness.search.tuners import Tuner
from harness.search.tuning import SearchOutcome, TuningOutcome
from harness.search.tuning_problem import MIN_FAILURE_COUNT
from harness.survival.dataset import RawDataset
from harness.survival.kaplan_meier import estimate_cumulative_incidence
from harness.tunability.variance import compute_variance_fractions

# With fewer failures, the report opens with the uncertainty of the fleet's own curve.
SMALL_FAILURE_COUNT = 50
INTERVAL_KEYS = ("estimate", "low", "high")

type Gains = dict[str, dict[str, float | None]]


def summarize_tuning(
    outcome: TuningOutcome, tuner: Tuner, fleet: Fleet, data: RawDataset, run_directory: Path
) -> TuningResult:
    """Build the result of `tune` from what `run_tuning` returned for that tuner, fleet and data."""
    model, best, schema, empty = (
        outcome.model,
        outcome.model.hyperparameters,
        tuner.space.schema,
        pd.DataFrame(),
    )
    untuned = TuningResult(
        lives=fleet.episode_count,
        events=fleet.failure_count,
        rows=len(data),
        horizon=None,
        best=best,
        gain={metric: dict.fromkeys(INTERVAL_KEYS) for metric in DEFAULT_METRIC_NAMES},
        models=empty,
        hyperparameters=empty,
        importance=empty,
        verdicts=[f"Nothing was tuned: {outcome.skip_reason}"],
        notes=_describe_data(fleet, data),
        method=[
            f"The model is the fleet's {'Turnbull' if fleet.columns.time_lower else 'Kaplan-Meier'} curve."
            if best is None
            else f"The model is {model.name} with its defaults, fitted on all rows. "
            "It has not been tested on held-out rows."
        ],
        folder=run_directory,
        model=model,
        scores=empty,
        calibration=empty,
        risk_groups=empty,
        effects=empty,
        causes=len(data.causes.names),
        is_default=best is not None and best == schema.resize(tuner.default, schema.count_trees(best)),
    )
    if outcome.search is None:
        return untuned
    result = _add_search(untuned, outcome.search)
    return _add_blend(result, outcome.search) if tuner.model is BLEND else result


def describe_gain(metric: str, low: float, high: float) -> str:
    """Say what a 95% interval of the gain shows. One that contains 0 is inconclusive unless it is narrow."""
    if low == high == 0:
        return "nothing gained, since tuning gave the same predictions as the defaults in every fold."
    if low > 0:
        return "yes."
    if high < 0:
        return "no, it did harm."
    if max(-low, high) <= (negligible := METRICS[metric].negligible_difference):
        return f"no; the defaults do about as well (within {negligible:g})."
    return f"cannot tell; the data allow anything from {low:+z.3f} to {high:+z.3f}."


def _add_search(result: TuningResult, search: SearchOutcome) -> TuningResult:
    problem, space = search.problem, search.plan.config.space
    outer = _select_outer_scores(search)
    tuned, gain = outer[outer["model"] == TUNED_ROW], _estimate_gains(search, TUNED_ROW)
    # A mean over only some of the folds would not be comparable with the others.
    complete = outer.groupby("model", sort=False).filter(lambda rows: len(rows) == len(tuned))
    models = complete.groupby("model", sort=False, as_index=False)[problem.metrics].mean()
    configurations = pd.DataFrame([configuration._asdict() for configuration in space])[list(space.values)]
    result = replace(
        result,
        horizon=float(max(problem.scorer.config.horizons or problem.outcomes.weights.times)),
        gain=gain,
        models=models,
        hyperparameters=_attribute_variance(search),
        verdicts=_list_verdicts(gain),
        notes=[*result.notes, *_describe_unscored_horizons(problem, result.model.horizons)],
        method=_describe_method(search, len(tuned), set(models["model"])),
        scores=configurations.astype({"nodedepth": "Int64"} if space.schema.is_tree_ensemble else {}).join(
            pd.DataFrame(search.scores.reshape(space.size, -1), columns=problem.metrics)
        ),
    )
    curves = collect_held_out_curves(search)
    return replace(result, **_summarize_predictions(problem, result.model, curves)) if curves else result


def _add_blend(result: TuningResult, search: SearchOutcome) -> TuningResult:
    fitted = result.model.fitted
    cox_weight = fitted.cox_weight if isinstance(fitted, FittedBlend) else 0.0
    method = (
        f'"{BLEND_ROW}" is a weighted mean of the curves of the tuned forest and of "{RIDGE_COX_ROW}", whose penalty '
        "is estimated by empirical Bayes. The weight is the nearest to one half that comes within "
        f"{WEIGHT_MARGIN:g} standard errors of the best {METRIC_LABELS[search.plan.config.metric]} on held-out "
        "units. It was selected anew inside each outer fold. Calibration and importance are those of the blend."
    )
    return replace(
        result,
        model_weights={"forest": round(1 - cox_weight, 12), "cox": cox_weight},
        blend_gain=_estimate_gains(search, BLEND_ROW),
        method=[result.method[0], method, *result.method[1:]],
    )


def _select_outer_scores(search: SearchOutcome) -> pd.DataFrame:
    """Return the scores of the outer folds, with their columns even if no fold finished."""
    return search.outer_scores.reindex(columns=["model", "fold_seed", "fold", *search.problem.metrics])


def _describe_unscored_horizons(problem: Problem, horizons: Sequence[float]) -> list[str]:
    return [
        f"The horizon {horizon:g} is not used to select or score the model. That needs {MIN_FAILURE_COUNT} lives that "
        f"fail within {horizon:g} of being first seen, and {MIN_FAILURE_COUNT} that are known to last longer."
        for horizon in horizons
        if horizon not in problem.scorer.config.horizons
    ]


def _estimate_gains(search: SearchOutcome, row: str) -> Gains:
    """Return the gain of the model `row` over the default configuration."""
    problem, outer = search.problem, _select_outer_scores(search)
    tuned, default = (
        outer[outer["model"] == name].set_index(["fold_seed", "fold"]) for name in (row, "default")
    )
    gain: Gains = {}
    for metric, sign in problem.metric_directions.items():
        gains = sign * (tuned[metric] - default[metric].reindex(tuned.index)).dropna().to_numpy(float)
        interval = (
            map(float, compute_mean_interval(gains, problem.fold_count)) if len(gains) > 1 else [None] * 3
        )
        gain[metric] = dict(zip(INTERVAL_KEYS, interval, strict=True))
    return gain


def _summarize_predictions(problem: Problem, model: Model, curves: HeldOutCurves) -> dict[str, pd.DataFrame]:
    """Return calibration, importance and effects from the outer folds that stored the saved model's curves."""
    features, (folds, indices, survival) = problem.data.features, curves
    outcomes, effects = problem.scorer.get_outcomes(indices, indices), compute_effects(model, features)
    by_fold = pd.DataFrame(folds["importance"].tolist())
    importance = pd.DataFrame({"column": list(features), "importance": by_fold.mean(), "sd": by_fold.std()})
    importance["direction"] = [describe_direction(effects[effects["column"] == name]) for name in features]
    calibrated = outcomes.weights.times.searchsorted(
        problem.scorer.config.horizons[:1] or outcomes.weights.times
    )
    return {
        "calibration": compute_calibration_table(outcomes.select_times(calibrated), survival[:, calibrated]),
        "risk_groups": compute_risk_group_curves(outcomes, survival),
        "effects": effects,
        "importance": importance.sort_values("importance", ascending=False, kind="stable", ignore_index=True),
    }


def _attribute_variance(search: SearchOutcome) -> pd.DataFrame:
    config = search.plan.config
    varied = {name: values for name, values in config.space.values.items() if len(values) > 1}
    if not varied:
        return pd.DataFrame()
    table = pd.DataFrame(
        {
            "hyperparameter": list(varied),
            "searched": [", ".join(map(format_hyperparameter, values)) for values in varied.values()],
        }
    )
    for index, metric in enumerate(search.problem.metrics):
        if metric in METRICS:
            table[metric] = compute_variance_fractions(search.scores[..., index].squeeze())[:, 2]
    return table.sort_values(config.metric, ascending=False, ignore_index=True)


def _list_verdicts(gain: Gains) -> list[str]:
    verdicts = ["The gain over the defaults, from nested cross-validation, with its 95% interval."]
    for metric in filter(METRICS.__contains__, gain):
        low, high = gain[metric]["low"], gain[metric]["high"]
        if low is None or high is None:
            return ["Unknown: the budget ran out first. Run the same command again to go on."]
        verdicts.append(f"{METRIC_LABELS[metric]}: {describe_gain(metric, low, high)}")
    return verdicts


def _describe_data(fleet: Fleet, data: RawDataset) -> list[str]:
    notes, failed = describe_input(fleet, data), np.isin(data.status, data.causes.target_codes)
    if 0 < failed.sum() < SMALL_FAILURE_COUNT and data.time_lower is not None:
        notes.append(f"Little is known from {failed.sum()} failure(s), whose exact ages are unknown.")
    elif 0 < failed.sum() < SMALL_FAILURE_COUNT:
        median = np.quantile(data.follow_up_time[failed], [0.5], method="lower")
        incidence, low, high = estimate_cumulative_incidence(
            data.follow_up_time, data.event, failed, median, data.sample_weight
        )[:, 0]
        interval = (
            f", but could be anything from {low:.0%} to {high:.0%} (95% interval)" if low < high else ""
        )
        notes.append(
            f"Little is known from {failed.sum()} failure(s). The whole fleet's chance of failure within "
            f"{median[0]:g} of being first seen is {incidence:.0%}{interval}, "
            "and a single unit's is less certain still."
        )
    return notes


def _describe_method(search: SearchOutcome, outer_fold_count: int, scored_models: set[str]) -> list[str]:
    problem, plan, config = search.problem, search.plan, search.plan.config
    schema = config.space.schema
    splits, margin = f"on {config.fold_count} stratified fold(s)", "a standard error"
    if config.out_of_bag:
        splits, margin = (
            f"out of bag, at up to {OUT_OF_BAG_TIME_COUNT} times,",
            f"{OUT_OF_BAG_MARGIN:g} standard errors",
        )
    scoring = f"cross-validated {splits}"
    if tree_count := schema.count_trees(config.space[0]):
        scoring = f"swept {splits} with {tree_count} trees, by the {config.engine} engine"
    smoothing = " after averaging with its neighbours" if schema.smoothed_names else ""
    brier_times = f"run to time {problem.outcomes.weights.times[-1]:g}"
    if horizons := problem.scorer.config.horizons:
        brier_times = f"are at {', '.join(f'{horizon:g}' for horizon in horizons)} after a life is first seen"
    method = [
        f"Protocol: paired. {config.space.size:,} configuration(s) were {scoring}. The recommendation has the best "
        f"{METRIC_LABELS[config.metric]}{smoothing}, unless that beats the default by less than {margin}. "
        f"To evaluate it, the whole search was repeated inside {outer_fold_count} outer folds. "
        f"Brier scores {brier_times}.",
        f"The Cox baseline has a ridge penalty of {CoxLearner.ridge:g}, on features scaled to 0-1.",
    ]
    if plan.is_reduced or outer_fold_count < problem.fold_count * plan.outer_repeat_count:
        method.append(
            "That is less than usual, to keep the budget. A larger --budget gives steadier answers."
        )
    if schema.has_r_reference and config.engine == "fast":
        method.append("R has not confirmed these scores; --engine rfsrc computes them in R.")
    if outer_fold_count:
        method += [
            f"{baseline.name} is not shown: it could not be fitted on every fold."
            for baseline in BASELINES
            if baseline.name not in scored_models
        ]
    if problem.data.causes.is_multiple:
        method.append(
            "Kaplan-Meier and Cox are fitted to each cause-specific hazard, and combined into incidences."
        )
    if problem.data.sample_weight is not None:
        method.append(
            "Curves and scores are weighted. Intervals, and the units of a calibration group, count the sampled lives."
        )
    if problem.data.time_lower is not None:
        method.append(
            "The Kaplan-Meier row is Turnbull's estimate. Scores use pseudo-values of failure by age band, and the "
            "C-index compares units that fail in different bands."
        )
    if problem.data.entry is not None:
        method.append(
            "Each unit is at risk only from its entry age, and is scored on the time since, given that age."
        )
    return method
