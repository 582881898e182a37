"""Simulated fleets whose parts are replaced before failure, by several rules."""

import numpy as np

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes

READING_INTERVAL = 10.0
FAILURE_WEAR = 5.0


def simulate_wear(unit_count, rng):
    """Return the ages, the wear readings of shape (unit_count, n_ages), and each unit's failure age.

    Wear starts at a random age, grows at a random rate, and causes failure at about `FAILURE_WEAR`.
    """
    ages = READING_INTERVAL * np.arange(1, 150)
    onset, rate = rng.uniform(100, 600, (unit_count, 1)), rng.lognormal(np.log(0.02), 0.2, (unit_count, 1))
    wear = rate * (ages - onset).clip(0)
    failure_age = onset[:, 0] + rng.normal(FAILURE_WEAR, 0.3, unit_count) / rate[:, 0]
    return ages, wear + rng.normal(0, 0.2, wear.shape), failure_age


def build_log(ages, readings, end, failed, rng):
    """Return the readings up to each `end`, with a column of noise, and the episodes."""
    episode, step = np.nonzero(ages <= end[:, None])
    values = np.column_stack([readings[episode, step], rng.normal(size=len(episode))]).astype(np.float32)
    episodes = Episodes.from_arrays(np.arange(len(end)), np.zeros(len(end)), end, failed)
    return TelemetryMatrix(episode, ages[step], values), episodes


def make_replacement_fleet(rule, unit_count=120, seed=0):
    """Return a log, its episodes and the true failure ages.

    With "inspection", each reading above 3 leads to replacement with probability 0.13. With "independent",
    observation ends at a random age. With "both", whichever comes first ends it.
    """
    rng = np.random.default_rng(seed)
    ages, readings, failure_age = simulate_wear(unit_count, rng)
    is_replaced = (readings > 3) & (rng.random(readings.shape) < 0.13)
    replacement_age, random_age = ages[is_replaced.argmax(axis=1)], rng.uniform(20, 1100, unit_count)
    censoring_age = {
        "inspection": replacement_age,
        "independent": random_age,
        "both": np.minimum(replacement_age, 1.5 * random_age),
    }[rule]
    end = np.minimum(failure_age, censoring_age)
    return *build_log(ages, readings, end, failure_age <= censoring_age, rng), failure_age


def make_running_fleet(unit_count=200, seed=1):
    """Return a log of units with 30 to 250 hours left, each unit's last row, and its remaining life."""
    rng = np.random.default_rng(seed)
    ages, readings, failure_age = simulate_wear(unit_count, rng)
    end = failure_age - rng.uniform(30, 250, unit_count)
    telemetry, _ = build_log(ages, readings, end, np.zeros(unit_count, bool), rng)
    rows = np.flatnonzero(np.diff(telemetry.episode, append=-1))
    return telemetry, rows, failure_age - telemetry.age[rows]
