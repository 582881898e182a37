"""A synthetic fleet of degrading pumps, for trying the forecaster without a download."""

import numpy as np
import pandas as pd

TYPICAL_LIFETIME, READING_INTERVAL_HOURS = 4000, 50  # hours


def make_pump_log(unit_count: int, seed: int, running_fraction: float) -> tuple[pd.DataFrame, pd.Series]:
    """Simulate the sensor log of a fleet of pumps.

    Each pump wears at a random rate, higher at the coast, and fails when its wear reaches 1. Vibration and flow
    depend on the wear, temperature weakly, and current not at all. All four depend on the speed.

    Parameters
    ----------
    unit_count : int
        The number of pumps.
    seed : int
        Determines every random draw, and is part of the pumps' names.
    running_fraction : float
        The approximate fraction of pumps that are censored, from 0 to 1.

    Returns
    -------
    log : DataFrame
        One row per pump and reading.
    lifetimes : Series of shape (unit_count,)
        The true lifetime in hours, indexed by pump name.
    """
    rng = np.random.RandomState(seed)
    step_count = 5 * TYPICAL_LIFETIME // READING_INTERVAL_HOURS
    names = np.array([f"P{seed}-{number:03}" for number in range(1, unit_count + 1)])
    site = rng.choice(["coast", "inland"], unit_count)
    wear_rate = rng.lognormal(np.where(site == "coast", 0.12, -0.12), 0.25)[:, None] * rng.gamma(
        2, 0.5, (unit_count, step_count)
    )
    wear = (wear_rate.cumsum(axis=1) - wear_rate[:, :1]) * READING_INTERVAL_HOURS / TYPICAL_LIFETIME
    failure_step = np.argmax(wear >= 1, axis=1)
    # Censoring is independent of the pump's state.
    follow_up_fraction = rng.uniform(0.1, 1, unit_count)
    last_step = np.minimum(
        failure_step,
        follow_up_fraction * np.quantile(failure_step / follow_up_fraction, 1 - running_fraction),
    ).astype(int)
    if running_fraction == 1:
        last_step = (follow_up_fraction * (failure_step - 1)).astype(int)
    unit, step = np.nonzero(np.arange(step_count) <= last_step[:, None])
    speed = rng.choice([900, 1200, 1500], len(unit))
    current_wear = wear[unit, step].clip(max=1)

    def simulate_sensor(baseline: float, wear_effect: np.ndarray | float, noise_std: float) -> np.ndarray:
        unit_offset = rng.normal(0, noise_std / 2, unit_count)[unit]
        return (
            baseline * speed / 1200 + wear_effect + unit_offset + rng.normal(0, noise_std, len(unit))
        ).round(2)

    log = {"pump": names[unit], "hours": step * READING_INTERVAL_HOURS, "site": site[unit], "speed": speed}
    log |= {
        "vibration": simulate_sensor(3, 2 * current_wear**3, 0.25),
        "flow": simulate_sensor(80, -9 * current_wear**2, 1.5),
    }
    log |= {"temperature": simulate_sensor(55, 2 * current_wear, 2), "current": simulate_sensor(30, 0, 1)}
    return pd.DataFrame(log | {"failed": (step == failure_step[unit]).astype(int)}), pd.Series(
        failure_step * READING_INTERVAL_HOURS, names
    )
