"""A division of a dataset's samples for training and testing."""

from typing import NamedTuple

import numpy as np


class Split(NamedTuple):
    """The indices to train on and to score.

    Attributes
    ----------
    train, test : ndarray of int
        The order of `train` affects which samples a forest draws.
    seed : int
        The seed of the model that is fitted on this split.
    out_of_bag : bool
        Whether `train` is every sample, and `test` is scored on out-of-bag predictions.
    """

    train: np.ndarray
    test: np.ndarray
    seed: int
    out_of_bag: bool = False
