"""The authors' standardisation of a network's windows over a whole entity, which leaks the entity's length.

A model with it cannot forecast a unit that is still running, so only the reproduction uses it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import numpy as np

from harness.models.adapters.estimator import EstimatorLearner
from harness.models.candidate import Candidate
from harness.models.history_inputs import SlidingWindows
from harness.survival.dataset import ModelInputs

LEAK_SUFFIX = " (leak)"


def standardize_entity_windows(windows: SlidingWindows) -> np.ndarray:
    """Standardise each position and feature of the windows over all windows of their entity, later ones included.

    Parameters
    ----------
    windows : SlidingWindows

    Returns
    -------
    ndarray of shape (n_samples, n_times, n_features)
        In single precision. What is constant within an entity becomes 0.
    """
    standardized = np.empty(windows.shape, np.float32)
    for rows in np.split(np.arange(len(windows)), np.unique(windows.first_row)[1:]):
        values = windows[rows].astype(np.float64)
        std = values.std(axis=0)
        standardized[rows] = (values - values.mean(axis=0)) / np.where(std > 0, std, 1)
    return standardized


@dataclass(frozen=True)
class _EntityStandardizedLearner(EstimatorLearner):
    @override
    def _build_matrix(self, inputs: ModelInputs) -> np.ndarray:
        return standardize_entity_windows(super()._build_matrix(inputs))


def _build_leaky_learner(build: Any, window_length: int, **params: Any) -> _EntityStandardizedLearner:
    return _EntityStandardizedLearner(build(**params), "rul", window_length, elapsed_only=False)


def add_entity_standardization(candidate: Candidate) -> Candidate:
    """Return a window network's candidate with the authors' standardisation.

    Parameters
    ----------
    candidate : Candidate
        A network whose `start` holds its final settings.

    Returns
    -------
    Candidate
        Its name ends in `LEAK_SUFFIX`, and it has no search space.
    """
    build = partial(_build_leaky_learner, candidate.build, candidate.start["window"])
    return replace(candidate, name=candidate.name + LEAK_SUFFIX, build=build, space={})
