"""The lives between work orders, and the period for which each unit was observed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.fleet.causes import CENSORED
from harness.fleet.fleet import mark_group_starts


class UnitPeriods(NamedTuple):
    """Times on the tables' scale. Each field has shape (n_units,).

    Attributes
    ----------
    start : ndarray
        When the unit was new, or NaN if that is unknown.
    first, last : ndarray
        When its observation begins and ends.
    is_retired : ndarray of bool
        Whether it left service at `last`.
    """

    start: np.ndarray
    first: np.ndarray
    last: np.ndarray
    is_retired: np.ndarray


def build_lives(orders: pd.DataFrame, is_installed: np.ndarray, periods: UnitPeriods) -> pd.DataFrame:
    """Divide each component's time into lives, and keep those that were observed.

    Parameters
    ----------
    orders : DataFrame
        As `WorkOrders.rows`, with no order before its unit's `start` or after its `last`.
    is_installed : ndarray of bool, of shape (n_units, n_components)
        Whether each unit has each component. The others have no lives.
    periods : UnitPeriods

    Returns
    -------
    DataFrame
        Sorted by `unit`, `component` and time. `origin` is when the age was 0, and `entry` and `end` bound the
        observation. `cause` is the ending order's. `is_running` marks the installed parts, `is_renewal` the lives
        that an order starts under observation, and `has_origin` those whose `origin` is known and is not just
        `entry`. `earlier_failures` counts the component's failures up to `origin`.
    """
    (unit, component), component_count = np.nonzero(is_installed), is_installed.shape[1]
    orders = orders[is_installed[orders["unit"], orders["component"]]]
    open_lives = pd.DataFrame(
        {"unit": unit, "component": component, "time": periods.last[unit], "cause": CENSORED}
    )
    lives = pd.concat([orders.assign(is_running=False), open_lives.assign(is_running=True)])
    lives = lives.sort_values(["unit", "component", "time", "is_running"], ignore_index=True)
    unit, end = lives["unit"].to_numpy(), lives.pop("time").to_numpy()
    slot, is_failure = unit * component_count + lives["component"].to_numpy(), lives["cause"] != CENSORED
    is_first = mark_group_starts(slot)
    origin = np.where(is_first, periods.start[unit], np.roll(end, 1))
    entry = np.fmax(origin, periods.first[unit])
    lives = lives.assign(
        origin=np.where(np.isnan(origin), entry, origin),
        entry=entry,
        end=end,
        is_renewal=~is_first & (origin >= periods.first[unit]),
        has_origin=~np.isnan(origin),
        earlier_failures=is_failure.groupby(slot).cumsum() - is_failure,
        is_running=lives["is_running"] & ~periods.is_retired[unit],
    )
    is_observed = (end > entry) | ((end == entry) & (is_failure | lives["is_running"] | ~lives["is_renewal"]))
    return lives[is_observed].reset_index(drop=True)
