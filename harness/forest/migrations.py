"""Upgrades of the metadata in files that earlier versions of `SurvivalForest.save` wrote."""

from typing import Any


def upgrade_estimator_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `metadata` with the values that were implicit before their keys were stored."""
    return {"has_seed": True, "rng_version": "3.2.3"} | metadata
