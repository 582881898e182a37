"""Detection of a fleet that has shifted from training as a whole."""

import numpy as np

from harness.fleet.fleet import Observations
from harness.fleet.sensor_profiles import (
    LogProfile,
    compute_life_means,
    compute_reading_interval,
)
from harness.utils.seeds import draw_indices

MIN_UNIT_COUNT = 5
SAMPLE_ROW_COUNT = 20_000
MAX_LISTED_COLUMN_COUNT = 5
# Consecutive units of time (hours and days, days and weeks) differ by more than this factor.
TIME_UNIT_FACTOR = 6.0


def describe_sensor_shifts(observations: Observations, profile: LogProfile) -> list[str]:
    """Return a note for each column whose level, in most units, is one that training did not have.

    Young units are compared with young training units, so that a fleet which is merely worn has not shifted.
    """
    sample = np.sort(draw_indices(len(observations.episode), SAMPLE_ROW_COUNT, 1))
    episode, features = observations.episode[sample], observations.features.iloc[sample]
    is_initial = observations.age[sample] <= (-np.inf if profile.initial_age is None else profile.initial_age)
    notes = []
    for name, sensor in profile.sensors.items():
        for limits, rows, subject in (
            (sensor.initial_range, is_initial, "young unit"),
            (sensor.valid_range, slice(None), "unit"),
        ):
            if limits is None:
                continue
            means = compute_life_means(features[name].to_numpy()[rows], episode[rows])
            tolerance = 1e-9 * max(map(abs, limits))
            if len(means) >= MIN_UNIT_COUNT and not (
                limits[0] - tolerance <= (median := np.median(means)) <= limits[1] + tolerance
            ):
                notes.append(
                    f'Fleet shift in "{name}": the median {subject} reads {median:.4g}, and training had '
                    f"{limits[0]:.4g} to {limits[1]:.4g}. Check the sensor's unit and calibration, or train again."
                )
                break
    if (omitted_count := len(notes) - MAX_LISTED_COLUMN_COUNT) > 0:
        notes[MAX_LISTED_COLUMN_COUNT:] = [f"Fleet shift in {omitted_count:,} more column(s)."]
    return notes


def describe_age_shift(
    observations: Observations, age: np.ndarray, profile: LogProfile | None, longest_time: float
) -> list[str]:
    """Return a note if the ages seem to be in another unit of time than in training.

    Parameters
    ----------
    observations : Observations
    age : ndarray of shape (n_units,)
        Each unit's current age.
    profile : LogProfile or None
        That of the training log.
    longest_time : float
        The greatest age that the model covers.

    Returns
    -------
    list of str
    """
    interval = compute_reading_interval(observations.episode, observations.age)
    training_interval = profile.reading_interval if profile else None
    is_too_young = 0 < age.max() < longest_time / TIME_UNIT_FACTOR
    is_too_old = np.median(age) > 2 * longest_time
    if interval and training_interval:
        # Frequent readings alone are no evidence, and neither is a young fleet.
        is_shifted = (is_too_young and interval < training_interval / TIME_UNIT_FACTOR) or is_too_old
    else:
        is_shifted = len(age) >= MIN_UNIT_COUNT and (is_too_old or 0 < age.max() < longest_time / 20)
    if not is_shifted:
        return []
    return [
        f"Fleet shift in the ages: they run from {age.min():.4g} to {age.max():.4g}, and those of training to "
        f"{longest_time:.4g}. Check that both are in the same unit of time."
    ]
