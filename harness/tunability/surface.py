"""Response surfaces: one data set's scores on one metric, over all or part of a hyperparameter grid."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

_COUNT_OR_FRACTION = re.compile(
    r"(mtry|nodesize|sampsize|max.features|max.samples|min.samples.(split|leaf))$"
)


@dataclass(frozen=True, eq=False)
class Grid:
    """The scored configurations of a hyperparameter grid.

    Attributes
    ----------
    levels : dict of str to list
        Each hyperparameter's values.
    codes : ndarray of int, shape (n_hyperparameters, n_configurations)
        The distinct scored configurations, as indices into `levels`.
    center : dict of str to object
        The default configuration, as far as it is known.
    """

    levels: dict[str, list[Any]]
    codes: np.ndarray
    center: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of values of each hyperparameter."""
        return tuple(map(len, self.levels.values()))

    @property
    def size(self) -> int:
        """The number of configurations, whether scored or not."""
        return math.prod(self.shape)

    @property
    def is_complete(self) -> bool:
        """Whether every configuration was scored."""
        return self.codes.shape[1] == self.size

    @property
    def varied_names(self) -> list[str]:
        """The hyperparameters that have more than one value."""
        return [name for name, values in self.levels.items() if len(values) > 1]

    @property
    def center_index(self) -> int | None:
        """The index of the default configuration, or None if it is unknown or was not scored."""
        indices = self.find_slice([])
        return None if indices is None else int(indices[0])

    def get_configuration(self, index: int) -> dict[str, Any]:
        """Return the scored configuration at `index`."""
        return self.decode_configuration(self.codes[:, index])

    def decode_configuration(self, codes: Collection[Any]) -> dict[str, Any]:
        """Return the configuration that has these indices into `levels`."""
        return {name: values[code] for (name, values), code in zip(self.levels.items(), codes, strict=True)}

    def find_slice(self, names: Collection[str]) -> np.ndarray | None:
        """Return the indices of the configurations that differ from the center only in `names`.

        The result is None unless all such configurations were scored.
        """
        if self._difference_masks is None:
            return None
        fixed_mask = sum(1 << bit for bit, name in enumerate(self.levels) if name not in names)
        indices = np.flatnonzero(self._difference_masks & fixed_mask == 0)
        return indices if len(indices) == math.prod(len(self.levels[name]) for name in names) else None

    @cached_property
    def _difference_masks(self) -> np.ndarray | None:
        """For each configuration, a bit mask of the hyperparameters that differ from the center."""
        if any(
            name not in self.center or self.center[name] not in values for name, values in self.levels.items()
        ):
            return None
        center_codes = np.array([values.index(self.center[name]) for name, values in self.levels.items()])
        return (1 << np.arange(len(center_codes))) @ (self.codes != center_codes[:, None])


@dataclass(frozen=True, eq=False)
class ScoreSurface:
    """One data set's scores on one metric.

    Attributes
    ----------
    dataset, metric : str
    sign : {1, -1}
        1 if a higher score is better.
    grid : Grid
    scores : ndarray of shape (n_configurations,)
        The score of each configuration in `grid`, averaged over repeats.
    default : float
        The default configuration's score, or NaN if it is unknown.
    shared_folds : bool
        Whether all configurations were scored on the same folds. The center's entry in `scores` is then paired with
        its neighbors, which `default` may not be: a sweep prunes them all from the same forests. Otherwise that
        entry is an independent replicate of `default`.
    lines : ScoreSurface or None
        The scores along each hyperparameter through the default, if they were computed apart from the search.
    """

    dataset: str
    metric: str
    sign: int
    grid: Grid
    scores: np.ndarray
    default: float
    shared_folds: bool = False
    lines: ScoreSurface | None = None

    @property
    def key_columns(self) -> dict[str, str]:
        """The values that identify this surface's rows in a table."""
        return {"dataset": self.dataset, "metric": self.metric}

    @property
    def best_index(self) -> int:
        """The index of the best score; the first, among scores equal to 12 decimals."""
        return int((self.sign * self.scores).round(12).argmax())

    def compute_gain(self, indices: np.ndarray | slice = slice(None)) -> float:
        """Return the gain of the best of `indices` over the default. It is negative if they are all worse."""
        return float((self.sign * (self.scores[indices] - self.default)).max())

    def use_center_as_default(self) -> ScoreSurface:
        """Return the surface for hyperparameters' gains: on shared folds, the center's score replaces `default`."""
        if not self.shared_folds or (center_index := self.grid.center_index) is None:
            return self
        return replace(self, default=self.scores[center_index])

    def use_default_as_center(self) -> ScoreSurface:
        """Return the surface for the model's gain: on shared folds, `default` replaces the center's score."""
        if not self.shared_folds or (center_index := self.grid.center_index) is None:
            return self
        scores = self.scores.copy()
        scores[center_index] = self.default
        return replace(self, scores=scores)

    def to_array(self) -> np.ndarray:
        """Return a complete grid's scores, with one axis for each varied hyperparameter."""
        array = np.empty(self.grid.shape)
        array[tuple(self.grid.codes)] = self.scores
        return array.squeeze()


def build_surfaces(
    dataset: str,
    scores: pd.DataFrame,
    signs: Mapping[str, int],
    levels: Mapping[str, Sequence[Any] | None],
    center: Mapping[str, Any],
    default_scores: Mapping[str, float] | None = None,
) -> list[ScoreSurface]:
    """Build one surface for each metric from a table of scores.

    Parameters
    ----------
    dataset : str
        The data set's name.
    scores : DataFrame
        A column for each hyperparameter and metric. Rows of the same configuration are averaged.
    signs : mapping of str to int
        By metric, 1 if a higher score is better and -1 otherwise.
    levels : mapping of str to sequence or None
        By hyperparameter, the values that were searched. None means those that occur in `scores`.
    center : mapping of str to object
        The default configuration, as far as it is known.
    default_scores : mapping of str to float, default=None
        The default configuration's score, by metric. None means the center's row in `scores`.

    Returns
    -------
    list of ScoreSurface
        In the order of `signs`.
    """
    grid_levels, row_codes = {}, []
    for name, searched_values in levels.items():
        codes, uniques = pd.factorize(scores[name], sort=True, use_na_sentinel=False)
        observed_values = [None if pd.isna(value) else value for value in uniques.tolist()]
        grid_levels[name] = observed_values if searched_values is None else list(searched_values)
        if searched_values is not None:
            codes = np.array([grid_levels[name].index(value) for value in observed_values])[codes]
        row_codes.append(codes)
    means = scores[list(signs)].groupby(row_codes, sort=False).mean()
    grid_codes = np.array([means.index.get_level_values(level) for level in range(len(grid_levels))])
    constants = {name: values[0] for name, values in grid_levels.items() if len(values) == 1}
    center = constants | dict(center)
    # In the order of `levels`, as every other configuration is.
    grid = Grid(
        grid_levels, grid_codes, {name: center[name] for name in (*levels, *center) if name in center}
    )
    if default_scores is None:
        index = grid.center_index
        default_scores = {metric: np.nan if index is None else means[metric].iloc[index] for metric in signs}
    return [
        ScoreSurface(dataset, metric, sign, grid, means[metric].to_numpy(), default_scores[metric])
        for metric, sign in signs.items()
    ]


def is_count_or_fraction(name: str) -> bool:
    """Return whether the hyperparameter reads an integer as a count and a float as a fraction."""
    return bool(_COUNT_OR_FRACTION.search(name))


def build_value_table(records: Sequence[tuple[Any, ...]], columns: list[str]) -> pd.DataFrame:
    """Build a DataFrame whose `value` column keeps each hyperparameter value's type, so that 1 is not 1.0."""
    values = pd.Series([record[columns.index("value")] for record in records], dtype=object)
    return pd.DataFrame(records, columns=columns).assign(value=values)
