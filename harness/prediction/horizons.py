"""The horizons of `tune` and `predict`."""

from collections.abc import Sequence

import numpy as np

from harness.prediction.forecast_table import format_column_name
from harness.survival.dataset import RawDataset
from harness.utils.durations import Duration, convert_duration

# Of the median age at failure.
DEFAULT_HORIZON_FRACTION = 0.25


def compute_default_horizon(data: RawDataset) -> float:
    """Return the horizon at which a model of `data` is reviewed if the user names none."""
    typical_age = np.median(data.time[data.event] if data.event.any() else data.time)
    return float(f"{DEFAULT_HORIZON_FRACTION * typical_age:.2g}") or 1.0


def convert_horizons(horizons: Sequence[Duration], time_unit: str | None) -> tuple[float, ...]:
    """Convert the values of --horizon to distinct, ascending lengths of time.

    Parameters
    ----------
    horizons : sequence of float, str or timedelta
        A single value stands for a sequence of one.
    time_unit : {"hours", "days"} or None
        The unit of the ages, and of the result.

    Returns
    -------
    tuple of float

    Raises
    ------
    InputError
        If a horizon is not positive and finite, or has a unit while `time_unit` is None.
    """
    values = np.atleast_1d(np.array(horizons, object))
    lengths = [convert_duration(value, time_unit, "--horizon") for value in values]
    # Horizons that would have the same output column are one.
    return tuple(sorted({format_column_name("", length): length for length in lengths}.values()))
