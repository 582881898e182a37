"""Tunability of the model, of each hyperparameter and of pairs; tuning ranges; optimal defaults.

The definitions are those of Probst, Boulesteix and Bischl (2019). A gain is positive when tuning improves the score.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.tunability.surface import ScoreSurface, build_value_table, is_count_or_fraction


def compute_model_tunability(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """Compute each surface's gain of the best score over the default, the paper's Eq. 2.

    Where `scored` is less than `configurations`, the gain is a lower bound.
    """
    records = []
    for surface in map(ScoreSurface.use_default_as_center, surfaces):
        is_default_best = surface.compute_gain() < 0
        grid, best_index = surface.grid, surface.best_index
        records.append(
            surface.key_columns
            | {
                "default": surface.default,
                "best": surface.default if is_default_best else surface.scores[best_index],
                "tunability": _compute_tunability(surface),
                "scored": len(surface.scores),
                "configurations": grid.size,
                "winner": grid.center if is_default_best else grid.get_configuration(best_index),
            }
        )
    return pd.DataFrame(records)


def compute_hyperparameter_tunability(
    surfaces: Sequence[ScoreSurface], as_in_paper: bool = False
) -> pd.DataFrame:
    """Compute the gain from tuning each hyperparameter with the others at their defaults, the paper's Eq. 3 and 4.

    Parameters
    ----------
    surfaces : sequence of ScoreSurface
    as_in_paper : bool, default=False
        Whether to follow the paper's Figures 1 and 2: the default is not a candidate, so a gain can be negative,
        and its score is rounded to four decimals.

    Returns
    -------
    DataFrame
        `dataset`, `metric`, `hyperparameter`, `tunability`, and `share`: the ratio to the gain over the whole grid,
        which is NaN unless the grid is complete.
    """
    grid_gains = {
        (surface.dataset, surface.metric): _compute_tunability(surface.use_center_as_default())
        for surface in surfaces
        if surface.grid.is_complete
    }
    records = []
    for surface, (name,), indices in _iterate_slices([surface.lines or surface for surface in surfaces], 1):
        candidates = _exclude_center(surface, indices)
        if as_in_paper:
            gain = replace(surface, default=round(surface.default, 4)).compute_gain(candidates)
        else:
            gain = _compute_tunability(surface, candidates)
        grid_gain = grid_gains.get((surface.dataset, surface.metric))
        records.append(
            (surface.dataset, surface.metric, name, gain, gain / grid_gain if grid_gain else np.nan)
        )
    return pd.DataFrame(records, columns=["dataset", "metric", "hyperparameter", "tunability", "share"])


def compute_pair_tunability(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """Compute the gain from tuning each pair of hyperparameters, and its excess over tuning the better one alone."""
    singles = compute_hyperparameter_tunability([replace(surface, lines=None) for surface in surfaces])
    single_gains = singles.set_index(["dataset", "metric", "hyperparameter"])["tunability"]
    records = []
    for surface, names, indices in _iterate_slices(surfaces, 2):
        gain = _compute_tunability(surface, _exclude_center(surface, indices))
        joint_gain = gain - max(single_gains[surface.dataset, surface.metric, name] for name in names)
        records.append((surface.dataset, surface.metric, *names, gain, joint_gain))
    return pd.DataFrame(records, columns=["dataset", "metric", "first", "second", "tunability", "joint_gain"])


def compute_value_gains(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """Compare each value of each hyperparameter with the center, with the others at their defaults.

    Parameters
    ----------
    surfaces : sequence of ScoreSurface

    Returns
    -------
    DataFrame
        `dataset`, `metric`, `hyperparameter`, `value`, its `score`, the `change` from the center's score, and
        `gain`, which is the change with the sign that makes an improvement positive.
    """
    records = []
    for surface, (name,), indices in _iterate_slices([surface.lines or surface for surface in surfaces], 1):
        grid = surface.grid
        center_score, codes = (
            surface.scores[grid.center_index],
            grid.codes[list(grid.levels).index(name), indices],
        )
        for index in indices[codes.argsort()]:
            score, value = surface.scores[index], grid.get_configuration(index)[name]
            change = score - center_score
            records.append(
                (surface.dataset, surface.metric, name, value, score, change, surface.sign * change)
            )
    return build_value_table(
        records, ["dataset", "metric", "hyperparameter", "value", "score", "change", "gain"]
    )


def summarize_over_datasets(table: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Summarize a table of gains over the data sets.

    Parameters
    ----------
    table : DataFrame
        A table with the column `tunability`. Rows in which it is NaN are ignored.
    group_columns : list of str
        The columns that identify a row of the summary.

    Returns
    -------
    DataFrame
        The count `n`, `mean`, `median`, `min`, `q10`, `q90` and `max` of `tunability`, and the means of `share` and
        `joint_gain` if `table` has them.
    """
    groups = (
        table.dropna(subset="tunability").astype({"tunability": float}).groupby(group_columns, sort=False)
    )
    gains = groups["tunability"]
    summary = {"n": gains.size(), "mean": gains.mean(), "median": gains.median(), "min": gains.min()}
    summary |= {"q10": gains.quantile(0.1), "q90": gains.quantile(0.9), "max": gains.max()}
    summary |= {name: groups[name].mean() for name in ("share", "joint_gain") if name in table}
    return pd.DataFrame(summary).reset_index()


def compute_tuning_ranges(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """List each hyperparameter's best value on each data set, with their 5% and 95% quantiles if they are numeric."""
    records = []
    for metric, group in _group_by_metric(surfaces).items():
        best_configurations = [surface.grid.get_configuration(surface.best_index) for surface in group]
        for name in dict.fromkeys(name for surface in group for name in surface.grid.varied_names):
            values = [configuration[name] for configuration in best_configurations if name in configuration]
            bounds = np.quantile(values, [0.05, 0.95]) if _have_numeric_scale(name, values) else [np.nan] * 2
            records.append((metric, name, *bounds, values))
    return pd.DataFrame(records, columns=["metric", "hyperparameter", "low", "high", "best_values"])


def compute_optimal_defaults(surfaces: Sequence[ScoreSurface]) -> pd.DataFrame:
    """Find the configuration with the best mean score over two or more complete, identical grids.

    `left_out_gain` is a leave-one-data-set-out estimate of that rule's gain, with the 95% interval `low` to `high`.
    """
    records: list[tuple[Any, ...]] = []
    for metric, group in _group_by_metric(surfaces).items():
        grid, sign = group[0].grid, group[0].sign
        if len(group) < 2 or not all(
            surface.grid.is_complete and surface.grid.levels == grid.levels for surface in group
        ):
            continue
        # Shape (n_datasets, n_configurations), signed so that higher is better.
        scores = sign * np.array([surface.to_array().ravel() for surface in group])
        default_scores = sign * np.array([surface.default for surface in group])
        mean_scores = scores.mean(axis=0)
        configuration = grid.decode_configuration(np.unravel_index(mean_scores.argmax(), grid.shape))
        best_on_others = (scores.sum(axis=0) - scores).argmax(axis=1)
        left_out_gains = scores[np.arange(len(group)), best_on_others] - default_scores
        best_mean = mean_scores.max()
        gain, remaining_gain = best_mean - default_scores.mean(), scores.max(axis=1).mean() - best_mean
        records.append(
            (
                metric,
                sign * best_mean,
                gain,
                remaining_gain,
                configuration,
                *compute_mean_interval(left_out_gains),
            )
        )
    columns = [
        "metric",
        "mean_score",
        "gain",
        "tunability_left",
        "configuration",
        "left_out_gain",
        "low",
        "high",
    ]
    return pd.DataFrame(records, columns=columns)


def _compute_tunability(surface: ScoreSurface, indices: np.ndarray | slice = slice(None)) -> float:
    """Return the gain with the default as a candidate: never negative, and NaN if the default is unknown."""
    return float(np.maximum(surface.compute_gain(indices), 0.0))


def _iterate_slices(
    surfaces: Sequence[ScoreSurface], dimension_count: int
) -> Iterator[tuple[ScoreSurface, tuple[str, ...], np.ndarray]]:
    """Yield each fully scored slice through the center: its surface, its hyperparameters and its indices."""
    for surface in map(ScoreSurface.use_center_as_default, surfaces):
        for names in itertools.combinations(surface.grid.varied_names, dimension_count):
            if (indices := surface.grid.find_slice(names)) is not None:
                yield surface, names, indices


def _exclude_center(surface: ScoreSurface, indices: np.ndarray) -> np.ndarray:
    """Remove the center, whose score may be an independent replicate of the default's."""
    return indices[indices != surface.grid.center_index]


def _group_by_metric(surfaces: Sequence[ScoreSurface]) -> dict[str, list[ScoreSurface]]:
    """Group the surfaces by metric. As in the model's gain, the default configuration has only its own score."""
    groups: dict[str, list[ScoreSurface]] = {}
    for surface in map(ScoreSurface.use_default_as_center, surfaces):
        groups.setdefault(surface.metric, []).append(surface)
    return groups


def _have_numeric_scale(name: str, values: list[Any]) -> bool:
    """Return whether the values are numbers on one scale, which a mixture of counts and fractions is not."""
    if is_count_or_fraction(name) and len(set(map(type, values))) > 1:
        return False
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
