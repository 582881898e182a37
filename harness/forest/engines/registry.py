"""The interface of forest engines, and their lookup by name."""

from functools import cache
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from harness.exceptions import make_unknown_name_error
from harness.forest.engines.r_status import require_r
from harness.forest.hyperparameters import Hyperparameters
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind, SurvivalPrediction

_ENGINE_MODULES = {"fast": "fast.engine", "rfsrc": "rfsrc"}


class Forest(Protocol):
    """A grown forest of any engine."""

    @property
    def times(self) -> np.ndarray:
        """The training event times at which the curves step."""

    def predict(
        self, features: np.ndarray, times: np.ndarray, curve: CurveKind = CurveKind.SURVIVAL, threads: int = 1
    ) -> SurvivalPrediction:
        """Average the leaves' `curve` over all trees, at the ascending `times`."""

    def predict_out_of_bag(
        self, data: SurvivalDataset, times: np.ndarray, curve: CurveKind = CurveKind.SURVIVAL
    ) -> SurvivalPrediction:
        """Predict each training row of `data` from the trees whose sample excludes it."""


class Engine(Protocol):
    """A module that grows forests."""

    def grow_forest(
        self,
        data: SurvivalDataset,
        train_indices: np.ndarray,
        params: Hyperparameters,
        seed: int,
        threads: int = 1,
        **r_options: Any,
    ) -> Forest:
        """Grow a forest.

        Parameters
        ----------
        data : SurvivalDataset
            Encoded samples.
        train_indices : ndarray of int
            The samples to grow on.
        params : Hyperparameters
            The forest's hyperparameters.
        seed : int
            A positive seed. R's `seed` argument is its negative.
        threads : int
            The maximum thread count.
        **r_options
            Further arguments of R's `rfsrc`.
        """

    def grow_tree_arrays(
        self,
        data: SurvivalDataset,
        train_indices: np.ndarray,
        params: Hyperparameters,
        seed: int,
        threads: int = 1,
        **r_options: Any,
    ) -> Trees:
        """Grow the same forest, and return it as `Trees` arrays."""


def validate_engine(name: str) -> None:
    """Check that the engine `name` can run, without starting R in this process.

    Raises
    ------
    InputError
        If `name` is unknown.
    SetupError
        If the engine needs R, and R is unusable.
    """
    if name not in _ENGINE_MODULES:
        raise make_unknown_name_error("engine", name, _ENGINE_MODULES)
    if name == "rfsrc":
        require_r()


@cache
def load_engine(name: str) -> Engine:
    """Import and return the engine `name`. Importing "rfsrc" starts R."""
    return import_module(f"harness.forest.engines.{_ENGINE_MODULES[name]}")
