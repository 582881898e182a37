"""What each column does to the risk of a model of one row, from the model's attributions."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from harness.features.encoding import ColumnEncoder
from harness.fleet.fleet import COMPONENT_COLUMN
from harness.models.deployable import SnapshotModel
from harness.models.persistence import Model
from harness.prediction.wording import format_number
from harness.survival.dataset import ModelInputs
from harness.utils.seeds import draw_indices

EXPLAINED_ROW_COUNT = 256
# From this rank correlation between values and effects, an effect is called monotone.
MIN_MONOTONE_CORRELATION = 0.5
# A reason accounts for at least this fraction of a unit's absolute attributions.
MAX_REASON_COUNT, MIN_REASON_FRACTION = 3, 0.1


def compute_effects(model: Model, features: pd.DataFrame) -> pd.DataFrame:
    """Return, for a sample of the rows, each `column`'s `value` or `level`, and its `effect` on the risk."""
    sample = features.iloc[draw_indices(len(features), EXPLAINED_ROW_COUNT, model.seed)]
    encoded, tables = model.encoding.transform(sample), []
    effects = _compute_attributions(model, encoded).T
    for encoder, values, effect in zip(
        model.encoding.column_encoders, _list_values(model, sample, encoded), effects, strict=True
    ):
        table = pd.DataFrame(
            {
                "column": encoder.column,
                "level" if encoder.fill_value is None else "value": values,
                "effect": effect,
            }
        )
        tables.append(table[~encoder.find_missing(sample[encoder.column])])
    return pd.concat(tables, ignore_index=True).reindex(columns=["column", "value", "level", "effect"])


def describe_direction(effects: pd.DataFrame) -> str:
    """Describe one column's rows of `compute_effects` in a few words."""
    value_count = max(effects["value"].nunique(), effects["level"].nunique())
    if value_count < 2 or effects["effect"].round(12).nunique() < 2:
        return "none"
    if effects["level"].notna().any():
        means = effects.groupby("level")["effect"].mean()
        return f"most risk at {means.idxmax()}, least at {means.idxmin()}"
    correlation = effects["value"].corr(effects["effect"], method="spearman")
    if abs(correlation) < MIN_MONOTONE_CORRELATION:
        return "both ways"
    return f"higher {'raises' if correlation > 0 else 'lowers'} the risk"


def list_reasons(model: Model, features: pd.DataFrame) -> list[str]:
    """Return, for each row, the values that most raise its risk. An imputed value is never a reason."""
    encoders, encoded = model.encoding.column_encoders, model.encoding.transform(features)
    if not encoders:
        return [""] * len(features)
    effects = _compute_attributions(model, encoded)
    threshold = MIN_REASON_FRACTION * abs(effects).sum(axis=1)
    effects[np.transpose([encoder.find_missing(features[encoder.column]) for encoder in encoders])] = 0
    if model.template.join and model.template.join.components:  # the row already names its component
        effects[:, [encoder.column == COMPONENT_COLUMN for encoder in encoders]] = 0
    values = _list_values(model, features, encoded)
    return [
        "; ".join(
            _format_reason(encoders[column], values[column][row], model.template.measurement_units)
            for column in columns
            if effects[row, column] > threshold[row]
        )
        for row, columns in enumerate(np.argsort(-effects, kind="stable")[:, :MAX_REASON_COUNT])
    ]


def _compute_attributions(model: Model, encoded: np.ndarray) -> np.ndarray:
    """Return shape (n_samples, n_columns), with the one-hot features of a column summed."""
    by_feature = cast(SnapshotModel, model.fitted).explain(ModelInputs(encoded), model.causes)
    return by_feature @ (
        model.encoding.source_column_indices[:, None] == np.arange(len(model.encoding.column_encoders))
    )


def _list_values(model: Model, features: pd.DataFrame, encoded: np.ndarray) -> list[np.ndarray]:
    """Return each column's labels, or its numbers as the model saw them."""
    first_features = model.encoding.source_column_indices.searchsorted(
        range(len(model.encoding.column_encoders))
    )
    return [
        features[encoder.column].to_numpy(object) if encoder.fill_value is None else encoded[:, feature]
        for encoder, feature in zip(model.encoding.column_encoders, first_features, strict=True)
    ]


def _format_reason(encoder: ColumnEncoder, value: float, measurement_units: Mapping[str, str]) -> str:
    if encoder.fill_value is None:
        return describe_level(encoder.column, str(value))
    return describe_value(
        encoder.column, value, encoder.fill_value, measurement_units.get(encoder.column, "")
    )


def describe_level(column: str, level: str) -> str:
    """Return a reason such as "site is north"."""
    return f"{column} is {level}"


def describe_value(column: str, value: float, typical: float, unit: str) -> str:
    """Return a reason such as "temperature high: 81 °C (typical 65 °C)". `unit` may be empty."""
    resolution = 10 * (value - typical)
    text, typical_text = (
        f"{format_number(number, resolution)} {unit}".strip() for number in (value, typical)
    )
    if text == typical_text:
        return f"{column} {text}"
    return f"{column} {'high' if value > typical else 'low'}: {text} (typical {typical_text})"
