"""UniFPE's metrics, for predicted remaining lives and for survival curves.

Where a function takes `event`, its false rows are right-censored: their `truth` is a lower bound. None means
that every row's entity failed.
"""

from typing import NamedTuple

import numpy as np

from harness.metrics.brier import CensoringWeights, compute_time_average, fit_censoring_distribution
from harness.metrics.concordance import compute_uncensored_auc, concordance_index
from harness.metrics.mappings import HardMapping, RulMapping, SigmoidMapping, add_curve_errors
from harness.metrics.registry import compute_brier_summaries, compute_rul_metrics
from harness.metrics.regression import compute_relative_errors
from harness.metrics.resampling import ClusterBootstrap
from harness.metrics.residual_mapping import ResidualMapping
from harness.survival.prediction import SurvivalPrediction
from harness.utils.sampling import sample_evenly

MAX_TIME_COUNT, RANKING_TIME_COUNT, BIN_COUNT = 1000, 20, 10
RESAMPLE_COUNT = 200


class RulScores(NamedTuple):
    """UniFPE's scores of one prediction.

    Attributes
    ----------
    metrics : dict of str to float
    brier : ndarray of shape (n_times,)
    by_time : dict of str to ndarray
        "time", "cindex" and "auc", at up to 20 evenly spaced times.
    by_bin : dict of str to ndarray
        "from", "to", "mape" and "mdape", in ten equal-count bins of the failed rows' truth.
    entity_brier : ndarray of shape (n_entities, n_times)
    """

    metrics: dict[str, float]
    brier: np.ndarray
    by_time: dict[str, np.ndarray]
    by_bin: dict[str, np.ndarray]
    entity_brier: np.ndarray


def build_time_grid(truth: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values of `truth`, thinned evenly to at most 1,000."""
    return sample_evenly(np.unique(truth).astype(np.float64), MAX_TIME_COUNT)


def group_rows_by_entity(entity_codes: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each entity, in order of `entity_codes`."""
    order = np.argsort(entity_codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(entity_codes[order])) + 1)


def _build_entity_codes(entities: list[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(entities)
    entity_codes = np.empty(len(rows), np.intp)
    entity_codes[rows] = np.repeat(np.arange(len(entities)), list(map(len, entities)))
    return entity_codes


def compute_censoring_weights(
    truth: np.ndarray, event: np.ndarray | None, times: np.ndarray
) -> CensoringWeights:
    """Compute inverse probability of censoring weights, from the Kaplan-Meier estimate G of these rows.

    Parameters
    ----------
    truth : ndarray of shape (n_rows,)
    event : ndarray of bool, shape (n_rows,), or None
    times : ndarray of shape (n_times,)

    Returns
    -------
    CensoringWeights
        1 / G(t) for the survivors at each time t, which is infinite after follow-up has ended. 1 / G just before
        its own time for each failure, and 0 for each censored row.
    """
    if event is None:
        return CensoringWeights(times, np.ones(len(times)), np.ones(len(truth)))
    censoring = fit_censoring_distribution(truth, event, True)
    with np.errstate(divide="ignore"):
        return CensoringWeights(
            times, 1 / censoring.evaluate_at(times), event / censoring.evaluate_before(truth)
        )


def compute_brier_scores(
    truth: np.ndarray,
    prediction: SurvivalPrediction,
    entities: list[np.ndarray] | None = None,
    event: np.ndarray | None = None,
    mapping: RulMapping | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the Brier score at each of the prediction's times. The arguments are as for `score_prediction`.

    Returns
    -------
    brier : ndarray of shape (n_times,)
        Over all rows.
    entity_brier : ndarray of shape (n_entities, n_times)
    """
    entities = entities or [np.arange(len(truth))]
    row_counts, entity_codes = np.array(list(map(len, entities))), _build_entity_codes(entities)
    weights = compute_censoring_weights(truth, event, prediction.times)
    if mapping is None:
        sums = np.zeros((len(entities), len(prediction.times)))
        add_curve_errors(sums, entity_codes, truth, prediction.survival, weights)
    else:
        sums = mapping.sum_errors(truth, np.asarray(prediction.rul), weights, entity_codes)
    return sums.sum(axis=0) / len(truth), sums / row_counts[:, None]


def score_hard_mapping(
    truth: np.ndarray,
    prediction: SurvivalPrediction,
    sigmoid_scores: RulScores,
    entities: list[np.ndarray] | None = None,
    event: np.ndarray | None = None,
) -> dict[str, float]:
    """Score predicted remaining lives under the hard mapping. See `score_prediction`, which gives `sigmoid_scores`.

    Returns
    -------
    dict of str to float
        "hard_ibs", "hard_mbs" and, with `entities`, "sigmoid_against_hard_p": Wilcoxon's test of their IBS.
    """
    times = prediction.times
    brier, entity_brier = compute_brier_scores(truth, prediction, entities, event, HardMapping())
    metrics = {f"hard_{name}": value for name, value in compute_brier_summaries(times, brier).items()}
    if entities:
        sigmoid_ibs, hard_ibs = (
            np.array([compute_time_average(times, curve) for curve in curves])
            for curves in (sigmoid_scores.entity_brier, entity_brier)
        )
        metrics["sigmoid_against_hard_p"] = compute_wilcoxon_p_value(sigmoid_ibs, hard_ibs)
    return metrics


def score_residual_mapping(
    truth: np.ndarray,
    prediction: SurvivalPrediction,
    residual_mapping: ResidualMapping,
    sigmoid_mapping: SigmoidMapping,
    event: np.ndarray | None = None,
) -> dict[str, float]:
    """Score predicted remaining lives under `residual_mapping`, and compare its intervals with the sigmoid's.

    Returns
    -------
    dict of str to float
        "residual_ibs" and "residual_mbs". With the prefixes "residual_" and "sigmoid_": "coverage", the fraction
        of failed rows inside their 90% interval, weighted for censoring, and "width", the intervals' mean length.
    """
    brier = compute_brier_scores(truth, prediction, None, event, residual_mapping)[0]
    metrics = {
        f"residual_{name}": value for name, value in compute_brier_summaries(prediction.times, brier).items()
    }
    failure_weights = compute_censoring_weights(truth, event, prediction.times).event_weights
    for name, mapping in (("residual", residual_mapping), ("sigmoid", sigmoid_mapping)):
        low, high = mapping.compute_interval(np.asarray(prediction.rul)).T
        # An end that equals the truth can miss it by the rounding of prediction + residual.
        is_covered = np.isclose(truth, truth.clip(low, high), rtol=1e-12, atol=1e-12 * truth.max())
        metrics[f"{name}_coverage"] = float(np.average(is_covered, weights=failure_weights))
        metrics[f"{name}_width"] = float(np.mean(high - low))
    return metrics


def _compute_aucs(
    times: np.ndarray, truth: np.ndarray, risk: np.ndarray, failure_weights: np.ndarray
) -> np.ndarray:
    """Compute the cumulative/dynamic AUC at each time: the C-index between the failed and the surviving rows."""
    if (failure_weights == 1).all():
        return compute_uncensored_auc(times, truth, risk)
    aucs = np.empty(len(times))
    for index, time in enumerate(times):
        rows = np.flatnonzero((truth > time) | (failure_weights > 0))
        survives = truth[rows] > time
        aucs[index] = concordance_index(1.0 * survives, ~survives, risk[rows], False, failure_weights[rows])
    return aucs


def score_prediction(
    truth: np.ndarray,
    prediction: SurvivalPrediction,
    entities: list[np.ndarray] | None = None,
    event: np.ndarray | None = None,
    mapping: RulMapping | None = None,
) -> RulScores:
    """Compute every UniFPE metric.

    Parameters
    ----------
    truth : ndarray of shape (n_rows,)
        The true remaining life.
    prediction : SurvivalPrediction
        It must have `rul`. With censored rows, its times must precede the end of follow-up.
    entities : list of ndarray, optional
        The row indices of each entity.
    event : ndarray of bool, shape (n_rows,), optional
        The C-index counts comparable pairs only, the Brier score and the AUC are weighted for censoring, and
        the errors of remaining life are over the failed rows.
    mapping : RulMapping, optional
        The source of the curves, for a prediction that has none.

    Returns
    -------
    RulScores
    """
    times, failed = prediction.times, np.ones(len(truth), bool) if event is None else event
    rul, weights = np.asarray(prediction.rul), compute_censoring_weights(truth, event, times)
    brier, entity_brier = compute_brier_scores(truth, prediction, entities, event, mapping)
    time_indices = np.unique(times.searchsorted(np.linspace(times[0], times[-1], RANKING_TIME_COUNT)))
    cindex = concordance_index(truth, failed, prediction.risk, True)
    if mapping is not None:  # a mapping ranks the rows identically at every time
        cindices = np.full(len(time_indices), cindex)
        aucs = _compute_aucs(times[time_indices], truth, prediction.risk, weights.event_weights)
    else:
        cindices, aucs = np.empty((2, len(time_indices)))
        for position, index in enumerate(time_indices):
            risk = 1 - prediction.survival[:, index].astype(np.float64)
            cindices[position] = concordance_index(truth, failed, risk, True)
            aucs[position] = _compute_aucs(times[[index]], truth, risk, weights.event_weights)[0]
    defined_aucs = aucs[~np.isnan(aucs)]
    metrics = {
        **compute_rul_metrics(truth[failed], rul[failed]),
        **compute_brier_summaries(times, brier),
        "cindex": cindex,
        "cindex_best": float(cindices.max()),
        "cindex_mean": float(cindices.mean()),
        "auc": float(defined_aucs.mean()) if len(defined_aucs) else np.nan,
    }
    by_time = {"time": times[time_indices], "cindex": cindices, "auc": aucs}
    by_bin = _compute_binned_errors(truth[failed], rul[failed])
    return RulScores(metrics, brier, by_time, by_bin, entity_brier)


def _compute_binned_errors(truth: np.ndarray, rul: np.ndarray) -> dict[str, np.ndarray]:
    errors = compute_relative_errors(truth, rul)
    bins = np.array_split(np.argsort(truth, kind="stable"), min(BIN_COUNT, len(truth)))
    table = np.array(
        [(truth[rows[0]], truth[rows[-1]], errors[rows].mean(), np.median(errors[rows])) for rows in bins]
    )
    return dict(zip(("from", "to", "mape", "mdape"), table.T, strict=True))


def compute_bootstrap_intervals(
    truth: np.ndarray,
    prediction: SurvivalPrediction,
    entities: list[np.ndarray],
    scores: RulScores,
    seed: int,
    event: np.ndarray | None = None,
) -> dict[str, float]:
    """Compute 95% percentile intervals by resampling whole entities, whose rows are correlated.

    Parameters
    ----------
    truth : ndarray of shape (n_rows,)
    prediction : SurvivalPrediction
    entities : list of ndarray
        The row indices of each entity.
    scores : RulScores
        The scores for the same arguments. Their censoring weights are not re-estimated in each resample.
    seed : int
    event : ndarray of bool, shape (n_rows,), optional
        With censored rows, a resample in which a metric is undefined does not count towards its interval.

    Returns
    -------
    dict of str to float
        "mae_low", "mae_high" and so on.
    """
    failed = np.ones(len(truth), bool) if event is None else event
    bootstrap = ClusterBootstrap.from_entities(_build_entity_codes(entities), RESAMPLE_COUNT, seed)
    failed_bootstrap = bootstrap.select_rows(failed)
    row_counts = bootstrap.draw_counts.T * np.bincount(bootstrap.entity_codes).astype(np.float64)
    brier_curves = row_counts @ scores.entity_brier / bootstrap.count_rows()[:, None]
    summaries = [compute_brier_summaries(prediction.times, brier) for brier in brier_curves]
    rul = np.asarray(prediction.rul)
    errors = compute_relative_errors(truth, rul)[failed]
    replicates = {
        "mae": failed_bootstrap.compute_means(np.abs(truth - rul)[failed]),
        "mape": failed_bootstrap.compute_means(errors),
        "mdape": failed_bootstrap.compute_medians(errors),
        **{name: np.array([summary[name] for summary in summaries]) for name in summaries[0]},
        "cindex": bootstrap.compute_concordance(truth, failed, prediction.risk),
    }
    compute_quantile = np.quantile if event is None else np.nanquantile
    return {
        f"{name}_{bound}": float(compute_quantile(values, level))
        for name, values in replicates.items()
        for bound, level in (("low", 0.025), ("high", 0.975))
    }


def compute_wilcoxon_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the two-sided p-value of Wilcoxon's signed-rank test, or NaN if the samples are identical."""
    from scipy.stats import wilcoxon

    return float(wilcoxon(first, second).pvalue) if np.any(first != second) else np.nan
