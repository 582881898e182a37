"""Synthetic data sets for the benchmarks."""

import numpy as np
import pandas as pd

from harness.survival.dataset import SurvivalDataset

# The number of distinct times and of distinct feature values. None means continuous.
TIES = {"light": (2000, None), "heavy": (50, 10)}


def make_dataset(row_count, feature_count, ties="light", seed=1) -> SurvivalDataset:
    """Simulate lifetimes that depend on three features, two by interaction. About a third are censored."""
    rng = np.random.default_rng(seed)
    time_count, level_count = TIES[ties]
    values = rng.normal(size=(row_count, feature_count))
    lifetime = (
        1000 * rng.weibull(2, row_count) * np.exp(-0.4 * values[:, 0] + 0.3 * values[:, 1] * values[:, 2])
    )
    censoring_time = rng.uniform(100, 2500, row_count)
    if level_count:
        values = np.floor((values.clip(-2.5, 2.499) + 2.5) * level_count / 5)
    return SurvivalDataset(
        values, np.ceil(np.minimum(lifetime, censoring_time) * time_count / 2500), lifetime <= censoring_time
    )


def convert_to_frame(data: SurvivalDataset) -> pd.DataFrame:
    return pd.DataFrame(data.features).add_prefix("x").assign(hours=data.time, failed=data.event)
