"""Validation of the arrays in a saved model."""

from collections.abc import Mapping

import numpy as np

Arrays = Mapping[str, np.ndarray]


def get_validated_array(arrays: Arrays, name: str, *shape: int | None, positive: bool = False) -> np.ndarray:
    """Return `arrays[name]` after validating it.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        The saved model's arrays.
    name : str
        The key of the array.
    *shape : int or None
        The expected length of each axis. None accepts any length.
    positive : bool
        Whether every value must be > 0.

    Raises
    ------
    ValueError
        If the array is missing, is not numeric and finite, or violates `shape` or `positive`.
    """
    if name not in arrays:
        raise make_corrupt_model_error(name, "is missing")
    array = np.asarray(arrays[name])
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise make_corrupt_model_error(name, "must contain only finite numbers")
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        raise make_corrupt_model_error(name, f"has shape {array.shape}, expected {shape}")
    if positive and (array <= 0).any():
        raise make_corrupt_model_error(name, f"must be positive, got {array.min()}")
    return array


def make_corrupt_model_error(name: str, reason: str) -> ValueError:
    """Build the error for the invalid array `name`. `reason` completes a sentence that starts with `name`."""
    return ValueError(f"The saved model is damaged: {name} {reason}.")
