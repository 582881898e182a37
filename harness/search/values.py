"""Parsing of hyperparameter values from TOML."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from harness.exceptions import InputError
from harness.forest.hyperparameters import validate_integer
from harness.models.candidate import Candidate

MAX_VALUE_COUNT = 10_000
RANGE_KEYS = {"from", "to", "by"}


def normalize_value(name: str, value: Any) -> Any:
    """Convert the `value` of hyperparameter `name` to a hashable, JSON-serializable type.

    TOML has no null, so "none" becomes None. An unsupported type raises InputError.
    """
    if isinstance(value, list | tuple):
        return tuple(normalize_value(name, element) for element in value)
    if value is None or isinstance(value, str | bool):
        return None if value == "none" else value
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a number, a string, a boolean or a list of those, got {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)


def flatten_dotted_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Restore dotted names such as `num.trees`, which TOML parses as nested tables."""
    flattened: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, Mapping) and not value.keys() & RANGE_KEYS:
            flattened |= {
                f"{name}.{suffix}": element for suffix, element in flatten_dotted_keys(value).items()
            }
        else:
            flattened[name] = value
    return flattened


def read_settings(table: Mapping[str, Any], model: Candidate) -> dict[str, Any]:
    """Validate a table of one value per hyperparameter of `model`."""
    return {
        name: model.validate_setting(name, normalize_value(name, value))
        for name, value in flatten_dotted_keys(table).items()
    }


def read_space(table: Mapping[str, Any], model: Candidate) -> dict[str, list[Any]]:
    """Validate a table of one value, list or from/to/by range per hyperparameter, and expand each to a list."""
    return {
        name: [
            model.validate_setting(name, normalize_value(name, value))
            for value in _expand_values(name, values)
        ]
        for name, values in flatten_dotted_keys(table).items()
    }


def _expand_values(name: str, values: Any) -> list[Any]:
    if isinstance(values, dict):
        if not {"from", "to"} <= values.keys() <= RANGE_KEYS:
            raise InputError(f"Write a range of {name} as {{ from = 1, to = 9, by = 2 }}, got {values!r}.")
        first, last = (validate_integer(f"'{bound}' of {name}", values[bound], 0) for bound in ("from", "to"))
        values = range(first, last + 1, validate_integer(f"'by' of {name}", values.get("by", 1), 1))
    elif not isinstance(values, list):
        values = [values]
    if not 1 <= len(values) <= MAX_VALUE_COUNT:
        raise InputError(f"{name} needs from 1 to {MAX_VALUE_COUNT:,} values, and has {len(values):,}.")
    return list(values)
