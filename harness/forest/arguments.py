"""Parsing the estimator's `X` and `sample_weight`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from harness.exceptions import InputError
from harness.features.encoding import MAX_FACTOR_LEVELS, ColumnEncoder, FeatureEncoder
from harness.fleet.feature_columns import read_feature
from harness.forest.r_options import is_weight_vector
from harness.io.cells import normalize_label, normalize_labels
from harness.io.frames import convert_to_cells
from harness.io.table import Table


def parse_training_features(estimator: Any, X: Any) -> tuple[dict[str, Any], FeatureEncoder]:
    """Parse X into columns by name, and fit their encoding.

    This also sets `n_features_in_` and `feature_names_in_` on `estimator`, as scikit-learn requires.
    """
    if isinstance(X, pd.DataFrame):
        _validate_frame(estimator, X, reset=True)
        columns = {str(name): parse_column(str(name), values, None) for name, values in X.items()}
        exact_match_names = {str(name) for name, values in X.items() if requires_exact_match(values)}
    else:
        columns = {str(index): values for index, values in enumerate(_split_array(estimator, X, reset=True))}
        exact_match_names = set()
    encoders = [
        encoder._replace(is_exact_match=True) if encoder.column in exact_match_names else encoder
        for encoder in FeatureEncoder.from_features(columns).column_encoders
    ]
    for encoder in encoders:
        if len(encoder.seen_levels) > len(encoder.factor_levels):
            raise InputError(
                f'Column "{encoder.column}" has {len(encoder.seen_levels):,} '
                f"levels; the limit is {MAX_FACTOR_LEVELS:,}. "
                "If it is an ID, drop it."
            )
    return columns, FeatureEncoder(tuple(encoders), factors=True)


def parse_prediction_features(estimator: Any, X: Any, encoding: FeatureEncoder) -> dict[str, Any]:
    """Parse X into the columns that `encoding` was fitted on. A DataFrame may have more, in any order."""
    encoders = encoding.column_encoders
    if not isinstance(X, pd.DataFrame):
        if any(encoder.fill_value is None for encoder in encoders):
            raise InputError(f"X must be a DataFrame, since the forest has factors, got {type(X).__name__}.")
        arrays = _split_array(estimator, X, reset=False)
        return {encoder.column: values for encoder, values in zip(encoders, arrays, strict=True)}
    if set(getattr(estimator, "feature_names_in_", [None])) <= set(X):
        X = X[estimator.feature_names_in_]
    _validate_frame(estimator, X, reset=False)
    return {
        encoder.column: parse_column(encoder.column, values, encoder)
        for encoder, (_, values) in zip(encoders, X.items(), strict=True)
    }


def _split_array(estimator: Any, X: Any, reset: bool) -> np.ndarray:
    """Validate an array-like X, and return it with shape (n_features, n_samples)."""
    matrix = validate_data(estimator, X, dtype=np.float64, ensure_all_finite=False, reset=reset)
    return np.ascontiguousarray(matrix.T)


def _validate_frame(estimator: Any, X: pd.DataFrame, reset: bool) -> None:
    validate_data(estimator, X, skip_check_array=True, reset=reset)
    if X.empty:
        raise InputError(f"X must have at least one row and one column, got shape {X.shape}.")


def requires_exact_match(values: pd.Series) -> bool:
    """Return whether normalizing a categorical's levels, as for a file, would merge two or make one missing."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return False
    levels = values.dtype.categories.tolist()
    return len(set(map(normalize_label, levels)) - {""}) < len(levels) - ("" in levels)


def parse_column(name: str, values: pd.Series, encoder: ColumnEncoder | None) -> Any:
    """Parse one column of a DataFrame by the rules for a column of a file.

    Parameters
    ----------
    name : str
        The column's name, for error messages.
    values : Series of shape (n_samples,)
        Its values.
    encoder : ColumnEncoder or None
        The column's fitted encoder. With None, the dtype or else the values decide whether it is a factor.

    Returns
    -------
    ndarray of float or Categorical, of shape (n_samples,)

    Raises
    ------
    InputError
        If the column holds dates or durations, or text where numbers are expected.
    """
    if values.dtype.kind in "mM":
        raise InputError(f'Column "{name}" holds dates or durations. Convert it to numbers, or drop it.')
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if is_categorical if encoder is None else encoder.fill_value is None:
        is_exact_match = requires_exact_match(values) if encoder is None else encoder.is_exact_match
        categorical = values.array if is_categorical else pd.Categorical(convert_to_cells(values))
        return _normalize_levels(categorical, is_exact_match)
    if values.dtype.kind in "biuf" or pd.api.types.infer_dtype(values) == "boolean":
        return values.to_numpy(np.float64, na_value=np.nan)
    table = Table("X", pd.DataFrame({name: convert_to_cells(values)}))
    parsed = read_feature(
        table, name, None if encoder is None else False, "make the column a pandas category"
    )
    return (
        parsed if parsed.dtype == np.float64 else _normalize_levels(pd.Categorical(table.cells[name]), False)
    )


def _normalize_levels(values: pd.Categorical, is_exact_match: bool) -> pd.Categorical:
    """Convert the levels to labels, keeping their order. Equal labels merge, and an empty label is missing."""
    levels = values.categories.tolist()
    labels = list(map(str, levels)) if is_exact_match else normalize_labels(levels)
    code_by_label = {text: code for code, text in enumerate(filter(None, dict.fromkeys(labels)))}
    codes = np.array([*(code_by_label.get(text, -1) for text in labels), -1])[values.codes]
    return pd.Categorical.from_codes(codes, pd.Index(code_by_label, object), values.ordered, validate=False)


def parse_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return `sample_weight` as a new float array of shape (row_count,), or raise InputError."""
    weights = np.array(sample_weight, np.float64)
    if not is_weight_vector(weights, row_count):
        raise InputError(
            f"sample_weight must be {row_count:,} finite numbers >= 0, and not all weights can be zero."
        )
    return weights
