"""Confidence intervals for importance by subsampling (Ishwaran and Lu, 2019), randomForestSRC's `subsample`."""

import math
from collections.abc import Iterator
from numbers import Real

import numpy as np
import pandas as pd
from scipy import stats

from harness.compiled.r_random import draw_forest_seed, draw_sample, seed_twister
from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters, resolve_count
from harness.forest.trees import Trees

# R's default subsample has this fraction of the rows up to this row count, and then grows as the square root.
BASE_FRACTION = math.exp(-1)
BASE_ROW_COUNT = 1000


def validate_fraction(name: str, value: object) -> float:
    """Return the parameter `name` as a float, or raise an InputError unless it is strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number > 0 and < 1, got {value!r}.")
    return float(value)


def resolve_subsample_fraction(fraction: float | None, status: np.ndarray) -> float:
    """Return `fraction`, or R's default if it is None.

    Raises
    ------
    InputError
        If it is not between 0 and 1, or if a subsample would lack one of the causes in `status`.
    """
    if fraction is None:
        fraction = BASE_FRACTION * min(math.sqrt(BASE_ROW_COUNT / len(status)), 1)
    fraction = validate_fraction("subsample_fraction", fraction)
    codes, counts = np.unique(status[status > 0], return_counts=True)
    if counts.min() * fraction < 1:
        raise InputError(
            f"subsample_fraction={fraction:.3g} selects none of the {counts.min()} event(s) with status "
            f"{codes[counts.argmin()]}; each subsample needs at least one."
        )
    return fraction


def draw_subsamples(
    status: np.ndarray, fraction: float, subsample_count: int, seed: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each subsample's row indices and forest seed, as R draws them after ``set.seed(seed)``.

    A subsample has `fraction` of the rows of each status, rounded down, without replacement.
    """
    twister_state = seed_twister(seed)
    strata = [np.flatnonzero(status == code) for code in np.unique(status)]
    for _ in range(subsample_count):
        indices = [rows[draw_sample(twister_state, len(rows), int(len(rows) * fraction))] for rows in strata]
        yield np.concatenate(indices), draw_forest_seed(twister_state)


def adapt_hyperparameters(
    params: Hyperparameters, trees: Trees, row_count: int, subsample_size: int
) -> Hyperparameters:
    """Return the hyperparameters of a subsample's forest, given the `trees` that `params` grew on all rows.

    The node size and the time grid are unchanged, and each tree draws the same fraction of the rows.
    """
    sampsize = params.sampsize
    if isinstance(sampsize, int):
        # R stores the fraction as text, with 15 significant digits.
        sampsize = max(round(subsample_size * float(f"{trees.members.shape[1] / row_count:.15g}")), 1)
    return params._replace(
        nodesize=resolve_count(params.nodesize, row_count),
        sampsize=sampsize,
        ntime=tuple(trees.times.tolist()),
    )


def compute_intervals(
    estimate: np.ndarray, replicates: np.ndarray, fraction: float, alpha: float
) -> pd.DataFrame:
    """Compute R's three kinds of confidence interval, with one-sided p-values for an importance of 0.

    With the deviations ``sqrt(fraction) * (replicates - estimate)``, "normal" takes their standard deviation as
    the standard error, "jackknife" their root mean square, and "nonparametric" subtracts their quantiles.

    Parameters
    ----------
    estimate : ndarray of shape (n_estimates,)
        From all rows.
    replicates : ndarray of shape (n_subsamples, n_estimates)
        From each subsample. NaN is ignored.
    fraction : float
        The fraction of the rows in a subsample.
    alpha : float
        1 minus the confidence level.

    Returns
    -------
    DataFrame
        The columns `interval`, `importance`, `lower`, `upper` and `p_value`, indexed by the estimate's index.
    """
    deviations = pd.DataFrame(math.sqrt(fraction) * (replicates - estimate))
    critical_value, importance = stats.norm.isf(alpha / 2), pd.Series(estimate)
    standard_errors = {"normal": deviations.std(), "jackknife": (deviations**2).mean() ** 0.5}
    intervals = {
        name: {
            "lower": importance - critical_value * standard_error,
            "upper": importance + critical_value * standard_error,
            # For 0 / 0, as with a feature that no tree uses, R gives 0. That is no evidence of importance.
            "p_value": np.where(
                (importance == 0) & (standard_error == 0), 1, stats.norm.sf(importance / standard_error)
            ),
        }
        for name, standard_error in standard_errors.items()
    }
    intervals["nonparametric"] = {
        "lower": importance - deviations.quantile(1 - alpha / 2),
        "upper": importance - deviations.quantile(alpha / 2),
        "p_value": (deviations >= importance).sum() / deviations.count(),
    }
    return pd.concat(
        pd.DataFrame({"interval": name, "importance": importance} | columns)
        for name, columns in intervals.items()
    )
