"""Generated fleets as their records stood on a given day, for tests of daily use."""

import numpy as np
import pandas as pd

FIRST_DATE = pd.Timestamp("2024-01-01")
LIVES_COLUMNS = {"time": "days", "event": "failed"}
LOG_COLUMNS = {"time": "date", "event": "failed", "unit": "pump", "time_unit": "days"}
SINGLE_CONFIGURATION = {
    "ntree": 30,
    "mtry": 2,
    "nodesize": 15,
    "nodedepth": "none",
    "nsplit": 10,
    "splitrule": "logrank",
}


def make_lives_until(day, unit_count=600, seed=0, signal=1.2, late_speed=1.0):
    """Return a row for each unit installed by `day`. After day 300, units age `late_speed` times as fast."""
    rng = np.random.default_rng(seed)
    installed, (load, noise) = rng.uniform(0, 400, unit_count), rng.normal(size=(2, unit_count)).round(3)
    failure_day = installed + 200 * (rng.exponential(size=unit_count) / np.exp(signal * load)) ** (1 / 2)
    change_day = np.maximum(installed, 300)
    failure_day = np.minimum(failure_day, change_day) + (failure_day - change_day).clip(0) / late_speed
    lives = pd.DataFrame(
        {
            "serial": [f"S-{index:04}" for index in range(unit_count)],
            "days": (np.minimum(failure_day, day) - installed).round(2),
            "failed": (failure_day <= day).astype(int),
            "load": load,
            "noise": noise,
        }
    )
    return lives[lives["days"] > 0].reset_index(drop=True)


def make_log_until(day, unit_count=120, seed=0, late_speed=1.0):
    """Return a reading every second day of pumps whose vibration rises in their last weeks.

    Pumps that are installed after day 200 live 1 / `late_speed` times as long, and fail without that warning.
    """
    rng, logs = np.random.default_rng(seed), []
    for index, installed in enumerate(2 * rng.integers(0, 150, unit_count)):
        speed = late_speed if installed > 200 else 1
        age = np.arange(0, 10 + 90 * rng.weibull(2.5) / speed, 2)
        wear = 25 * np.exp((age - age[-1]) / 10) * (speed == 1)
        columns = {
            "pump": f"P-{index:03}",
            "date": FIRST_DATE + pd.to_timedelta(installed + age, "D"),
            "failed": (age == age[-1]).astype(int),
            "vibration": (40 + wear + rng.normal(0, 1, len(age))).round(1),
            "current": rng.normal(12, 0.5, len(age)).round(2),
        }
        logs.append(pd.DataFrame(columns)[installed + age <= day])
    return pd.concat(logs, ignore_index=True)
