"""A log's alarm or error-code column, in which a blank cell means that nothing happened."""

import numpy as np
import pandas as pd

from harness.fleet.fleet import mark_group_ends
from harness.io.cells import normalize_label

# The level of a blank cell. A saved model that has it among a column's levels reads blanks the same way.
IDLE_LEVEL = "(blank)"
MIN_BLANK_FRACTION = 0.8


def fill_idle_cells(labels: pd.Series) -> pd.Series:
    """Return the categorical `labels` with `IDLE_LEVEL` in each blank cell."""
    return labels.cat.set_categories(list(dict.fromkeys([*labels.cat.categories, IDLE_LEVEL]))).fillna(
        IDLE_LEVEL
    )


def fill_event_columns(features: pd.DataFrame, episode: np.ndarray) -> pd.DataFrame:
    """Make blank a level of each column that is mostly blank, and otherwise holds labels or a single number.

    Imputation would give every blank the most frequent code, and so erase that code. A column is left alone
    unless most of its values are in lives that also have blanks, before the last row. Otherwise it is an optional
    attribute, or describes how a life ended.

    Parameters
    ----------
    features : DataFrame of shape (n_observations, n_features)
    episode : ndarray of shape (n_observations,)
        Ascending.

    Returns
    -------
    DataFrame
        A column of a single number becomes categorical.
    """
    filled, is_before_end = {}, ~mark_group_ends(episode)
    for name, values in features.items():
        is_blank = values.isna().to_numpy()
        if is_blank.mean() < MIN_BLANK_FRACTION or is_blank.all():
            continue
        has_blank = np.bincount(episode, is_blank)[episode] > 0
        if (has_blank & is_before_end)[~is_blank].mean() <= 0.5:
            continue
        if values.dtype != np.float64:
            filled[str(name)] = fill_idle_cells(values)
        elif values.min() == values.max():
            labels = pd.Categorical.from_codes(
                -is_blank.astype(int), [normalize_label(repr(float(values.min())))]
            )
            filled[str(name)] = fill_idle_cells(pd.Series(labels, features.index))
    return features.assign(**filled)
