"""Naming what a saved model stores, independently of the names in the code."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def name_fields(record: Iterable[Any], keys: Sequence[str]) -> dict[str, Any]:
    """Return a named tuple's fields under their stored `keys`, which are in the same order."""
    return dict(zip(keys, record, strict=True))


def add_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays under the keys "PREFIX.KEY"."""
    return {f"{prefix}.{key}": array for key, array in arrays.items()}


def select_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays that `add_prefix` stored under that prefix, by their original keys."""
    start = f"{prefix}."
    return {key.removeprefix(start): array for key, array in arrays.items() if key.startswith(start)}
