"""Validation of the arguments of the public survival metrics."""

from typing import Any

import numpy as np

from harness.exceptions import InputError
from harness.metrics.brier import CensoringWeights, fit_censoring_distribution
from harness.metrics.outcomes import Outcomes
from harness.metrics.rfsrc import ROutcomes
from harness.survival.targets import parse_targets

PROBABILITY_TOLERANCE = 1e-9  # for rounding errors in predicted probabilities


def parse_outcomes(y_true: Any, y_train: Any, cause: int | None) -> ROutcomes:
    """Parse the test and training outcomes, and resolve `cause` to the status code that is scored."""
    time, status = parse_targets(y_true, name="y_true")
    train_time, train_status = (time, status) if y_train is None else parse_targets(y_train, name="y_train")
    codes = np.setdiff1d(np.append(status, train_status), 0).tolist()
    if cause is None and len(codes) == 1:
        cause = codes[0]
    if not np.isscalar(cause) or cause not in codes:
        raise InputError(f"cause must be one of the outcomes' positive status codes, {codes}, got {cause!r}.")
    return ROutcomes(time, status, train_time, train_status, (cause,))


def parse_numbers(name: str, values: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """Convert the argument `name` to an array of finite floats that has one of `shapes`, if any is given."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from None
    if shapes and array.shape not in shapes:
        raise InputError(f"{name} must have shape {' or '.join(map(str, shapes))}, got {array.shape}.")
    if invalid_count := np.count_nonzero(~np.isfinite(array)):
        raise InputError(f"{name} must be finite, got {invalid_count:,} NaN or infinite value(s).")
    return array


def parse_times(times: Any) -> np.ndarray:
    """Convert `times` to a strictly increasing array of shape (n_times,)."""
    array = np.atleast_1d(parse_numbers("times", times))
    if array.ndim != 1 or not len(array) or array[0] < 0 or (np.diff(array) <= 0).any():
        raise InputError(
            "times must be a non-empty, strictly increasing sequence of numbers >= 0, "
            f"got {np.array2string(array, threshold=6)}."
        )
    return array


def parse_survival(survival: Any, sample_count: int, time_count: int) -> np.ndarray:
    """Convert `survival` to probabilities of shape (sample_count, time_count), in Fortran order."""
    shapes = [(sample_count, time_count), *([(sample_count,)] if time_count == 1 else [])]
    array = parse_numbers("survival", survival, *shapes).reshape(sample_count, time_count)
    if array.min() < -PROBABILITY_TOLERANCE or array.max() > 1 + PROBABILITY_TOLERANCE:
        raise InputError(
            f"survival must hold probabilities from 0 to 1, got values from {array.min():g} to {array.max():g}."
        )
    return np.asfortranarray(array)


def build_weighted_outcomes(
    outcomes: ROutcomes, times: np.ndarray, weighs_survivors: bool = False
) -> Outcomes:
    """Attach the inverse probability of censoring weights for `times`, from the training outcomes.

    Raises
    ------
    InputError
        If a weight that the metric uses is infinite. Survivors' weights count only if `weighs_survivors`.
    """
    censoring = fit_censoring_distribution(outcomes.train_time, outcomes.train_status > 0, events_first=True)
    time, status = outcomes.time, outcomes.status
    with np.errstate(divide="ignore"):
        weights = CensoringWeights(
            times,
            np.where(weighs_survivors & (times < time.max()), 1 / censoring.evaluate_at(times), 0),
            np.where((status > 0) & (time <= times[-1]), 1 / censoring.evaluate_before(time), 0),
        )
    if np.isinf(weights.survivor_weights).any() or np.isinf(weights.event_weights).any():
        raise InputError(
            f"The censoring survival of y_train is 0 from time {censoring.times[-1]:g}, so the last time that is "
            f"scored (times or horizon) must be earlier, got {times[-1]:g}."
        )
    return Outcomes(time, status, status > 0, weights, tied_censored=True).select_causes(outcomes.cause_codes)
