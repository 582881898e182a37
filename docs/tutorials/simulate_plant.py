"""Write the four tables of a simulated plant: 20 pumps, each with a seal and a bearing, over two years."""

import numpy as np
import pandas as pd

MEAN_LIFETIME_DAYS = {"seal": 200, "bearing": 300}
PREVENTIVE_REPLACEMENT_RATE = 1 / 1000  # per day

rng = np.random.default_rng(1)
dates = pd.date_range("2024-01-01", "2025-12-31")
assets = pd.DataFrame({"pump": [f"P-{number:02}" for number in range(1, 21)], "installed": dates[0]})
assets["duty"] = rng.choice(["light", "heavy"], len(assets))
readings, work_orders, alarms, remaining_lives = [], [], [], []

for pump, duty in zip(assets["pump"], assets["duty"], strict=True):
    # A part fails when its wear reaches 1. Each new part has its own random wear rate.
    wear = {}
    for part, mean_lifetime in MEAN_LIFETIME_DAYS.items():
        daily_wear = []
        while len(daily_wear) <= len(dates):
            rate = rng.lognormal(0.15 if duty == "heavy" else -0.15, 0.3) / mean_lifetime
            wear_path = rng.gamma(2, rate / 2, 10 * len(dates)).cumsum()
            failure_age = np.searchsorted(wear_path, 1)
            replacement_age = rng.geometric(PREVENTIVE_REPLACEMENT_RATE)
            failure_index = len(daily_wear) + failure_age - 1
            daily_wear.extend(wear_path[: min(failure_age, replacement_age)])
            if len(daily_wear) <= len(dates):
                order_type = "breakdown" if failure_age <= replacement_age else "planned"
                work_orders.append((pump, dates[len(daily_wear) - 1], part, order_type))
        remaining_lives.append((pump, part, failure_index - (len(dates) - 1)))
        wear[part] = np.array(daily_wear[: len(dates)])
    sensors = {
        "vibration": rng.normal(3 + 2 * wear["bearing"] ** 4, 0.2),
        "pressure": rng.normal(6 - wear["seal"] ** 4, 0.1),
        "current": rng.normal(30, 1, len(dates)),
    }
    readings.append(pd.DataFrame({"pump": pump, "date": dates} | sensors).round(dict.fromkeys(sensors, 2)))
    has_leak_alarm = rng.random(len(dates)) < 0.002 + 0.05 * wear["seal"] ** 8
    alarms += [(pump, date, "LEAK") for date in dates[has_leak_alarm]]

assets.to_csv("assets.csv", index=False)
pd.concat(readings).to_csv("readings.csv", index=False)
pd.DataFrame(work_orders, columns=["pump", "date", "part", "type"]).to_csv("work_orders.csv", index=False)
pd.DataFrame(alarms, columns=["pump", "date", "code"]).to_csv("alarms.csv", index=False)

# For checking the forecasts: the days until each installed part would fail. The model never reads this.
truth = pd.DataFrame(remaining_lives, columns=["pump", "component", "true_rul"])
truth.to_csv("true_remaining_life.csv", index=False)
