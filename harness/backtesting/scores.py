"""Scores of failure probabilities against outcomes, with intervals from resampling whole units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from harness.backtesting.outcomes import Outcome
from harness.utils.seeds import derive_seed

FORECASTER, AGE_ALONE = "forecaster", "age alone"
# The column of the forecasts that holds each model's probability.
PROBABILITY_COLUMNS = {FORECASTER: "probability", AGE_ALONE: "age_alone"}
METRIC_NAMES = ("brier", "auc", "average_precision")
RESAMPLE_COUNT, RESAMPLES_PER_BATCH = 400, 20
INTERVAL_QUANTILES = (0.025, 0.975)
# With fewer failed units, resampling understates the uncertainty too much.
MIN_FAILED_CLUSTER_COUNT = 5
CALIBRATION_BIN_EDGES = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9]


class ClusteredScorer:
    """One model's weighted forecasts, summed by cluster so that each resample costs one sparse product.

    Parameters
    ----------
    probability, weight : ndarray of shape (n_forecasts,)
    has_failed : ndarray of bool, of shape (n_forecasts,)
    cluster : ndarray of int, of shape (n_forecasts,)
        Codes from 0 of the units that are resampled.
    """

    def __init__(
        self, probability: np.ndarray, has_failed: np.ndarray, weight: np.ndarray, cluster: np.ndarray
    ) -> None:
        self._weight = np.bincount(cluster, weight)
        self._squared_error = np.bincount(cluster, weight * (probability - has_failed) ** 2)
        # Only the order relative to the failures matters. In descending order of probability, an odd bin holds the
        # forecasts that tie with a failure's, and an even bin those between two such values.
        levels = np.unique(-probability[has_failed])
        bin_index = levels.searchsorted(-probability) + levels.searchsorted(-probability, "right")
        shape = (2 * len(levels) + 1, len(self._weight))
        self._positives, self._negatives = (
            csr_array((weight[mask], (bin_index[mask], cluster[mask])), shape)
            for mask in (has_failed, ~has_failed)
        )

    def compute_scores(self, multipliers: np.ndarray) -> np.ndarray:
        """Return `METRIC_NAMES` by resample, for cluster `multipliers` of shape (n_clusters, n_resamples).

        Ties count a half in the AUC. The average precision is scikit-learn's step-wise sum. Both are NaN without
        a failure.
        """
        positives, negatives = (self._positives @ multipliers)[1::2], self._negatives @ multipliers
        negative_total, false_positives = negatives.sum(axis=0), negatives.cumsum(axis=0)[1::2]
        positive_total, true_positives = positives.sum(axis=0), positives.cumsum(axis=0)
        lower_negatives = negative_total - false_positives + negatives[1::2] / 2
        with np.errstate(invalid="ignore"):
            precision = np.nan_to_num(true_positives / (true_positives + false_positives))
            return np.array(
                [
                    self._squared_error @ multipliers / (self._weight @ multipliers),
                    (positives * lower_negatives).sum(axis=0) / (positive_total * negative_total),
                    (positives * precision).sum(axis=0) / positive_total,
                ]
            )


def _iter_multipliers(frequency: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield batches of a Poisson bootstrap. A cluster of `frequency` identical units resamples each of them."""
    rng = np.random.default_rng(derive_seed(seed, "backtest resamples"))
    for _ in range(RESAMPLE_COUNT // RESAMPLES_PER_BATCH):
        yield rng.poisson(frequency[:, None], (len(frequency), RESAMPLES_PER_BATCH)) / frequency[:, None]


def compute_score_table(forecasts: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Score each model on the forecasts of one horizon.

    Parameters
    ----------
    forecasts : DataFrame
        Scored rows, as `build_outcome_table` returns them.
    seed : int
        Determines the resamples, which the models share.

    Returns
    -------
    DataFrame
        For each `model`: the metrics, the Brier `skill` over age alone, and their 95% intervals as NAME_low and
        NAME_high. The intervals are NaN if fewer than `MIN_FAILED_CLUSTER_COUNT` units failed.
    """
    _, first_rows, cluster = np.unique(forecasts["cluster"], return_index=True, return_inverse=True)
    frequency = forecasts["frequency"].to_numpy()[first_rows]
    has_failed, weight = (forecasts["outcome"] == Outcome.FAILED).to_numpy(), forecasts["weight"].to_numpy()
    scorers = [
        ClusteredScorer(forecasts[column].to_numpy(), has_failed, weight, cluster)
        for column in PROBABILITY_COLUMNS.values()
    ]

    def compute_all_scores(multipliers: np.ndarray) -> np.ndarray:
        scores = np.array([scorer.compute_scores(multipliers) for scorer in scorers])
        brier = scores[:, :1]
        skill = 1 - brier / np.where(brier[-1] > 0, brier[-1], np.nan)
        return np.hstack([scores, skill])

    names = [*METRIC_NAMES, "skill"]
    table = pd.DataFrame(compute_all_scores(np.ones((len(frequency), 1)))[..., 0], columns=names)
    resampled = np.full((*table.shape, 1), np.nan)
    if frequency[np.unique(cluster[has_failed])].sum() >= MIN_FAILED_CLUSTER_COUNT:
        resampled = np.dstack(list(map(compute_all_scores, _iter_multipliers(frequency, seed))))
    for index, name in enumerate(names):
        interval = pd.DataFrame(resampled[:, index].T).quantile(INTERVAL_QUANTILES)
        table[f"{name}_low"], table[f"{name}_high"] = interval.to_numpy()
    table.insert(0, "model", list(PROBABILITY_COLUMNS))
    return table.assign(forecasts=len(forecasts), failures=forecasts["life"][has_failed].nunique())


def compute_calibration_table(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Return each `model`'s mean `predicted` and `observed` probability, in fixed bins of the former."""
    known = forecasts[forecasts["weight"] > 0]
    weight, has_failed = known["weight"], known["outcome"] == Outcome.FAILED
    tables = []
    for model, column in PROBABILITY_COLUMNS.items():
        terms = {"predicted": weight * known[column], "observed": weight * has_failed, "weight": weight}
        bins = pd.DataFrame(terms).groupby(np.searchsorted(CALIBRATION_BIN_EDGES, known[column], "right"))
        sums = bins.sum()
        means = sums[["predicted", "observed"]].div(sums["weight"], axis=0)
        tables.append(means.assign(model=model, forecasts=bins.size()))
    return pd.concat(tables)[["model", "forecasts", "predicted", "observed"]]


def compute_calendar_table(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Return, by `date`, the `units`, and the failures that each model expected and that were observed.

    `recorded` counts the failures in the records. `observed` adds, through the censoring weights, those that the
    censored units would have had, which the expected numbers also include.
    """
    unit_counts, has_failed = forecasts["units"], forecasts["outcome"] == Outcome.FAILED
    terms = {
        "units": unit_counts,
        "expected": unit_counts * forecasts[PROBABILITY_COLUMNS[FORECASTER]],
        "age_alone": unit_counts * forecasts[PROBABILITY_COLUMNS[AGE_ALONE]],
        "observed": forecasts["weight"] * has_failed,
        "recorded": unit_counts * has_failed,
    }
    return pd.DataFrame(terms).groupby(forecasts["date"]).sum().reset_index()
