"""Partial dependence, computed out of bag like randomForestSRC's `partial`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from harness.exceptions import make_unknown_name_error
from harness.features.encoding import FeatureEncoder
from harness.forest.arguments import parse_column
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind
from harness.utils.sampling import sample_evenly

MAX_GRID_SIZE = 25


def compute_partial_dependence(
    trees: Trees,
    data: SurvivalDataset,
    encoding: FeatureEncoder,
    feature: str | int,
    values: Sequence[Any] | None,
    times: Sequence[float] | None,
) -> pd.DataFrame:
    """Compute the mean out-of-bag prediction of the training rows, with `feature` set to each of `values`.

    Parameters
    ----------
    trees : Trees
    data : SurvivalDataset
        The training data of `trees`.
    encoding : FeatureEncoder
        The encoding that produced `data.features`.
    feature : str or int
        The feature's name or column index.
    values : sequence or None
        Values before encoding. If None, a factor's levels, or up to 25 of the distinct training values.
    times : sequence of float, or None
        Times at which to evaluate the curves. They are sorted and deduplicated.

    Returns
    -------
    DataFrame
        One row per value, cause and time. The columns are `value` and `risk`, and `cause` for competing risks.
        With `times` there are also `time`, `chf`, and `survival` or (for competing risks) `cif`.

    Raises
    ------
    InputError
        If `feature` is unknown, or one of `values` is invalid for it.
    """
    if feature not in encoding.names and feature not in range(data.feature_count):
        raise make_unknown_name_error("feature", feature, encoding.names)
    feature_index = encoding.names.index(feature) if isinstance(feature, str) else feature
    encoder, features = encoding.column_encoders[feature_index], data.features.copy()
    if values is None:
        values = (
            encoder.factor_levels
            or sample_evenly(np.unique(features[:, feature_index]), MAX_GRID_SIZE).tolist()
        )
    column = {encoder.column: parse_column(encoder.column, pd.Series(list(values)), encoder)}
    unique_times, tables = np.unique(np.asarray(() if times is None else times, float)), []
    for value, encoded_value in zip(
        values, FeatureEncoder((encoder,), factors=True).transform(column)[:, 0], strict=True
    ):
        features[:, feature_index] = encoded_value
        tables.append(_compute_mean_prediction(trees, data, features, unique_times))
        tables[-1].insert(0, "value", value)
    return pd.concat(tables, ignore_index=True)


def _compute_mean_prediction(
    trees: Trees, data: SurvivalDataset, features: np.ndarray, times: np.ndarray
) -> pd.DataFrame:
    """Average the out-of-bag predictions for `features`, with one row per cause and time (if any).

    A training row that is in bag for every tree is excluded from the mean. R counts it as 0.
    """
    survival = trees.predict_out_of_bag(data, times, CurveKind.SURVIVAL, features)
    hazard = trees.predict_out_of_bag(data, times, CurveKind.HAZARD, features) if len(times) else survival
    has_prediction, tables = ~np.isnan(survival.risk), []
    for cause_code, cause_name in enumerate(data.causes.names, 1):
        cause_survival, cause_hazard = (
            survival.select_causes([cause_code]),
            hazard.select_causes([cause_code]),
        )
        table: dict[str, Any] = {"cause": int(cause_name)} if data.causes.is_multiple else {}
        if len(times):
            mean_survival = cause_survival.values[has_prediction].mean(axis=0)
            table |= {"time": times, "chf": cause_hazard.values[has_prediction].mean(axis=0)}
            table |= {"cif": 1 - mean_survival} if data.causes.is_multiple else {"survival": mean_survival}
        tables.append(
            pd.DataFrame(
                table | {"risk": cause_survival.risk[has_prediction].mean()}, range(max(len(times), 1))
            )
        )
    return pd.concat(tables)
