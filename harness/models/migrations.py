"""Upgrades of saved models from earlier formats, applied on load. No other module knows an earlier format."""

from typing import Any

import numpy as np

from harness.forest.nodes import NO_LEVEL_SET
from harness.forest.timeline import CENSORED
from harness.models.forecasting.network_member import NETWORK_KEYS
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array

type Description = dict[str, Any]


def migrate_model(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Return a stored model's description and arrays as the current format has them."""
    for format_version, upgrade in _UPGRADES.items():
        if description["format"] <= format_version:
            description, arrays = upgrade(description, arrays)
    return description, arrays


def _upgrade_format_1(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Add the table's schema, and each numeric column's training range."""
    unit, time, landmark = description["log_unit"], description["time_column"], description["landmark"]
    encoders, feature = [], 0
    for encoder in description["encoding"]:
        # The cuts are training values, and span nearly the same range.
        cuts = np.unique(arrays["cut"][arrays["feature"] == feature])
        has_range = encoder["fill"] is not None and len(cuts) > 2
        encoders.append(encoder | {"span": cuts[[0, -1]].tolist() if has_range else []})
        feature += len(encoder["levels"]) or 1
    return description | {
        "encoding": encoders,
        "template": {
            "layout": "log" if unit else "lives",
            "columns": {"time": time, "unit": unit, "landmark": landmark, "keep": [time]},
            "name_columns": description["name_columns"],
            "time_unit": None,
            "first_seen": {},
        },
        "lives": len(arrays["step"]),
        "earliest_time": 0.0,
        "from_first_reading": bool(unit) and landmark is None,
    }, arrays


def _upgrade_format_2(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Add factors, of which there are none; causes, of which there is one; and a grid of every event time."""
    no_factor = {"coded": [], "ordered": False, "verbatim": False}
    description = description | {
        "encoding": [encoder | no_factor for encoder in description["encoding"]],
        "factors": False,
        "causes": [["failed"], [1]],
    }
    if "feature" not in arrays:
        return description, arrays
    return description, {
        **arrays,
        "level_set": np.full_like(arrays["feature"], NO_LEVEL_SET),
        "words": np.empty(0, np.uint32),
        "cause": (arrays["step"] != CENSORED).astype(np.int32),
        "causes": np.array(1),
        "grid": arrays["times"],
    }


def _upgrade_format_3(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Add the model's kind and name, and empty statistics for validating new tables."""
    kind = "forest" if "feature" in arrays else "forecaster"
    if kind == "forecaster":
        arrays = _convert_to_stack(arrays)
    description = description | {"kind": kind, "model": kind, "ranks_by_risk": True}
    if "estimator" in description:
        return description, arrays
    template = description["template"]
    # With a declared running value, every other label in training was a cause.
    event_labels = description["causes"][0] if template["columns"].get("running_value") else []
    statistics: Description = {
        "failure_dates": {},
        "event_labels": event_labels,
        "measurement_units": {},
        "log_profile": None,
    }
    return description | {"template": template | statistics}, arrays


def _convert_to_stack(arrays: Arrays) -> Arrays:
    """Store a forecaster's networks as the only member of a stack with constant weights, and no strata."""
    fields = select_prefix("forecaster", arrays)
    slope, shift = get_validated_array(fields, "calibration", 2)
    age_weight = get_validated_array(fields, "age_share")
    stack = {
        "knots": np.ones(1),
        "coefficients": np.full((1, int(age_weight < 1)), slope),
        "shift": shift[None],
        "age_weight": age_weight[None],
    }
    networks = {key: array for key, array in fields.items() if key in NETWORK_KEYS}
    strata = {"stratum_columns": np.empty(0, int), "stratum_keys": np.empty((0, 0))}
    added = add_prefix("stack", stack) | add_prefix("member0.networks", networks) | strata
    return {**arrays, **add_prefix("forecaster", added)}


# Each upgrades its format to the next.
_UPGRADES = {1: _upgrade_format_1, 2: _upgrade_format_2, 3: _upgrade_format_3}
