"""Gains of single hyperparameters or pairs that exceed the model's, and their causes.

The true gain of a subset of the hyperparameters is at most the model's. Its estimate can be larger when the two are
computed from different scores.
"""

from collections.abc import Sequence

import pandas as pd

from harness.tunability.surface import ScoreSurface

TOLERANCE = 1e-9
COLUMNS = ["dataset", "metric", "hyperparameter", "tunability", "model_tunability", "reason"]


def find_excess_gains(
    surfaces: Sequence[ScoreSurface], model: pd.DataFrame, singles: pd.DataFrame, pairs: pd.DataFrame
) -> pd.DataFrame:
    """List the gains that exceed the model's tunability on the same data set and metric.

    Parameters
    ----------
    surfaces : sequence of ScoreSurface
    model, singles, pairs : DataFrame
        The tunability of the model, of each hyperparameter and of each pair, computed from `surfaces`.

    Returns
    -------
    DataFrame
        One row for each such gain, with `COLUMNS`. A pair's `hyperparameter` is "first and second".
    """
    surface_by_key = {(surface.dataset, surface.metric): surface for surface in surfaces}
    model_gains = model.set_index(["dataset", "metric"])["tunability"]
    gains = [(row, row.hyperparameter, False) for row in singles.itertuples()]
    gains += [(row, f"{row.first} and {row.second}", True) for row in pairs.itertuples()]
    records = []
    for row, name, is_pair in gains:
        key = row.dataset, row.metric
        if row.tunability > model_gains[key] + TOLERANCE:
            reason = _explain_excess(surface_by_key[key], is_pair)
            records.append((*key, name, row.tunability, model_gains[key], reason))
    return pd.DataFrame(records, columns=COLUMNS)


def _explain_excess(surface: ScoreSurface, is_pair: bool) -> str:
    """Name the difference between the scores behind a hyperparameter's gain and those behind the model's."""
    if surface.lines is not None and not is_pair:
        return (
            "the search did not score the default's neighbours, so they were fitted separately, and the model's "
            "best score, which is the search's, does not include them"
        )
    if (center_score := surface.use_center_as_default().default) != surface.default:
        return (
            f"it is measured from the default's score within the search ({center_score:.4f}), and the model's "
            f"from a separate fit of the default ({surface.default:.4f}); the two differ by random variation"
        )
    return "it is measured from the default's score rounded to four decimals, as in the paper"
