"""Generated fleets whose units wear out."""

import numpy as np

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes

MEDIAN_LIFETIME = 1000.0  # approximate


def make_degradation_fleet(
    unit_count: int = 100,
    rows_per_episode: int = 40,
    *,
    sensor_count: int = 4,
    informative_count: int = 2,
    noise_std: float = 0.15,
    censored_fraction: float = 0.0,
    delayed_entry_fraction: float = 0.0,
    missing_fraction: float = 0.0,
    regime_count: int = 0,
    seed: int = 0,
) -> tuple[TelemetryMatrix, Episodes]:
    """Generate units that degrade at random rates, and fail when their wear reaches 1.

    An episode of median length has about `rows_per_episode` readings, at random times, and ends after its last one.
    The first `informative_count` sensors depend on the wear. `censored_fraction` and `delayed_entry_fraction` are
    approximate fractions of the units, and `missing_fraction` of the sensors' cells. With `regime_count`, a last
    column holds a load that switches between that many levels and shifts every sensor.
    """
    rng = np.random.default_rng(seed)
    time_grid = np.linspace(0, 5 * MEDIAN_LIFETIME, 251)
    wear_rate = rng.lognormal(0, 0.3, (unit_count, 1)) * rng.gamma(2, 0.5, (unit_count, len(time_grid) - 1))
    wear = np.column_stack(
        [np.zeros(unit_count), np.cumsum(wear_rate * np.diff(time_grid) / MEDIAN_LIFETIME, axis=1)]
    )
    failure_age = np.array([np.interp(1, wear_path, time_grid) for wear_path in wear])
    entry = np.where(
        rng.random(unit_count) < delayed_entry_fraction, rng.uniform(0, 0.4 * MEDIAN_LIFETIME, unit_count), 0
    )
    entry[entry >= failure_age] = 0
    # Observation stops whatever the unit's state, after a time scaled to give censored_fraction.
    observation_factor = rng.uniform(0.1, 1, unit_count)
    censoring_age = entry + observation_factor * np.quantile(
        (failure_age - entry) / observation_factor, 1 - censored_fraction
    )
    failed = (failure_age <= censoring_age) | (censored_fraction == 0)
    end = np.where(failed, failure_age, censoring_age)
    ages = [
        np.sort(
            np.append(
                entry_age,
                rng.uniform(
                    entry_age,
                    end_age,
                    rng.poisson(rows_per_episode * (end_age - entry_age) / MEDIAN_LIFETIME),
                ),
            )
        )
        for entry_age, end_age in zip(entry, end, strict=True)
    ]
    episode = np.repeat(np.arange(unit_count), [len(age) for age in ages])
    observed_wear = np.concatenate(
        [np.interp(age, time_grid, wear_path) for age, wear_path in zip(ages, wear, strict=True)]
    )
    values = rng.normal(0, noise_std, (len(episode), sensor_count))
    for sensor_index in range(sensor_count):
        values[:, sensor_index] += rng.normal(0, noise_std / 2, unit_count)[episode]
        if sensor_index < informative_count:
            values[:, sensor_index] += (-1) ** sensor_index * observed_wear ** (2 + sensor_index % 2)
        values[rng.random(len(episode)) < missing_fraction, sensor_index] = np.nan
    if regime_count:
        load = rng.integers(regime_count, size=len(episode))
        values = np.column_stack(
            [values + rng.normal(0, 10, (regime_count, sensor_count))[load], 10.0 * load]
        )
    return TelemetryMatrix(episode, np.concatenate(ages), values), Episodes.from_arrays(
        np.arange(unit_count), entry, end, failed
    )
