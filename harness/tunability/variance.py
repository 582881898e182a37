"""Exact functional ANOVA over a complete grid, with equal weight on every configuration."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.tunability.surface import ScoreSurface, build_value_table

# The cost doubles with each hyperparameter.
MAX_HYPERPARAMETERS = 12


def compute_variance_components(scores: np.ndarray) -> np.ndarray:
    """Return the variance due to the interaction of each subset of the axes of `scores`.

    The result has shape (2,) * scores.ndim, and index 1 on an axis means that the axis is in the subset.
    """
    components = np.empty((2,) * scores.ndim)

    def decompose_effect(effect: np.ndarray, membership: tuple[int, ...]) -> None:
        if len(membership) == scores.ndim:
            components[membership] = np.mean(effect**2) if any(membership) else 0.0
        else:
            mean = effect.mean(axis=len(membership), keepdims=True)
            decompose_effect(mean, (*membership, 0))
            decompose_effect(effect - mean, (*membership, 1))

    decompose_effect(scores, ())
    return components


def compute_variance_fractions(scores: np.ndarray) -> np.ndarray:
    """Compute each axis's main, total and Shapley fraction of the variance.

    Parameters
    ----------
    scores : ndarray
        The scores, with one axis for each hyperparameter.

    Returns
    -------
    ndarray of shape (scores.ndim, 3)
        NaN if `scores` is constant.
    """
    components = compute_variance_components(scores)
    components /= components.sum() if np.ptp(scores) > 1e-12 else np.nan
    membership = np.indices(components.shape)
    order = membership.sum(axis=0)
    weights = (order == 1, np.ones(order.shape), 1 / np.maximum(order, 1))
    return np.array(
        [[(components * is_member * weight).sum() for weight in weights] for is_member in membership]
    )


def compute_variance_table(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """Tabulate each hyperparameter's fractions of the variance, for the surfaces whose grid is complete.

    `main` excludes its interactions, `total` includes them, and `shapley` divides each equally among its members.
    """
    records = [
        (surface.dataset, surface.metric, name, *fractions)
        for surface in surfaces
        if surface.grid.is_complete and 0 < len(surface.grid.varied_names) <= MAX_HYPERPARAMETERS
        for name, fractions in zip(
            surface.grid.varied_names, compute_variance_fractions(surface.to_array()), strict=True
        )
    ]
    return pd.DataFrame(records, columns=["dataset", "metric", "hyperparameter", "main", "total", "shapley"])


def compute_marginal_means(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """Tabulate each value's mean and best score over all settings of the other hyperparameters."""
    records = []
    for surface in surfaces:
        if surface.grid.is_complete:
            array = surface.to_array()
            for axis, name in enumerate(surface.grid.varied_names):
                for value, scores in zip(surface.grid.levels[name], np.moveaxis(array, axis, 0), strict=True):
                    best_score = surface.sign * (surface.sign * scores).max()
                    records.append((surface.dataset, surface.metric, name, value, scores.mean(), best_score))
    return build_value_table(records, ["dataset", "metric", "hyperparameter", "value", "mean", "best"])
