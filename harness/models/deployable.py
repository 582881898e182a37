"""The interface of a model that `tune` saves and `predict` uses."""

from typing import Any, ClassVar, Protocol

import numpy as np

from harness.survival.dataset import Causes, ModelInputs
from harness.survival.learner import FittedModel


class DeployableModel(FittedModel, Protocol):
    """All that saving a model and choosing its predictor need.

    Attributes
    ----------
    kind : str
        Stored with the model, to select its loader.
    uses_history : bool
        Whether it forecasts from each unit's whole history, as the forecaster does, or from one row, as a
        `SnapshotModel` does.
    """

    kind: ClassVar[str]
    uses_history: ClassVar[bool]

    @property
    def times(self) -> np.ndarray:
        """The times at which its curves change."""

    def to_arrays(self) -> dict[str, Any]:
        """Return all of the model, as arrays that `numpy.savez` stores without pickling."""


class SnapshotModel(DeployableModel, Protocol):
    """A model whose curve, from age 0, depends on one row of features."""

    def compute_risk(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the risk score for the failures of interest, of shape (n_samples,)."""

    def explain(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return each feature's contribution to that risk, of shape (n_samples, n_features)."""
