"""Deterministic subsampling."""

import numpy as np


def sample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return all of `values`, or `max_count` of them at evenly spaced indices from the first to the last."""
    return values[np.unique(np.linspace(0, len(values) - 1, max_count).round().astype(int))]
