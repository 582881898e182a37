"""The faults that validation finds in a log, and their description."""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from harness.fleet.fleet import Observations, mark_group_ends, mark_group_starts
from harness.fleet.layouts import RoleColumns

MAX_LISTED_COUNT = 5  # of units in a note, and of notes on one kind of fault
NO_ROW = -1


class Fault(StrEnum):
    """A kind of fault. The value is the caution's text."""

    CODE = "missing-value code"
    JUMP = "implausible jump"
    FROZEN = "frozen sensor"
    SILENT = "silent sensor"
    METER_RESTART = "meter restart"
    STOPPED_LOG = "log stopped"
    REUSED_ID = "reused ID"
    FLEET_SHIFT = "fleet shift"


_CONSEQUENCES = {
    Fault.CODE: "Those readings are set aside.",
    Fault.JUMP: "Those readings are kept, but cannot lower the chance of failure.",
    Fault.FROZEN: "The repeated readings are set aside.",
    Fault.SILENT: "Its last readings are not taken to be current.",
    Fault.METER_RESTART: "The age continues from before the restart. If the unit was replaced, give it a new ID.",
    Fault.STOPPED_LOG: "The forecast allows for the time since the last row.",
    Fault.REUSED_ID: "Only the latest life is forecast.",
}


def build_faults(
    kind: Fault,
    episode: np.ndarray,
    detail: ArrayLike = "",
    is_recent: ArrayLike = False,
    origin: ArrayLike = NO_ROW,
) -> pd.DataFrame:
    """Build a table of faults, with a row for each element of `episode`.

    Parameters
    ----------
    kind : Fault
    episode : ndarray of shape (n_faults,)
        The affected life.
    detail : str or array-like of shape (n_faults,)
        What follows the kind in a note, such as ' in "flow"'.
    is_recent : bool or array-like of shape (n_faults,)
        Whether the fault can still distort the life's forecast.
    origin : int or array-like of shape (n_faults,)
        The index of the life's last reading before the fault, or `NO_ROW`.

    Returns
    -------
    DataFrame
        A column for each parameter.
    """
    columns = {
        "life": episode,
        "kind": kind.value,
        "detail": detail,
        "is_recent": is_recent,
        "origin": origin,
    }
    return pd.DataFrame(columns)


def concatenate_faults(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Join any number of tables from `build_faults`."""
    return pd.concat([build_faults(Fault.CODE, np.empty(0, int)), *tables], ignore_index=True)


def build_restart_faults(observations: Observations, restart_age: np.ndarray, detail: str) -> pd.DataFrame:
    """Build a fault for each episode that has a `restart_age`. It is recent in the later half of the history."""
    restarted = np.flatnonzero(~np.isnan(restart_age))
    if not len(restarted):
        return concatenate_faults([])
    episode = observations.episode
    earlier_count = np.bincount(episode, observations.age < restart_age[episode]).astype(int)[restarted]
    origin = np.flatnonzero(mark_group_starts(episode))[restarted] + np.maximum(earlier_count - 1, 0)
    is_recent = 2 * earlier_count >= np.bincount(episode)[restarted]
    return build_faults(Fault.METER_RESTART, restarted, detail, is_recent, origin)


def build_stopped_faults(observations: Observations, lag: np.ndarray) -> pd.DataFrame:
    """Build a fault for each episode whose log has stopped, which is where `lag`, by episode, is not 0."""
    stopped, last_rows = np.flatnonzero(lag), np.flatnonzero(mark_group_ends(observations.episode))
    return build_faults(Fault.STOPPED_LOG, stopped, "", True, last_rows[stopped])


def get_unit_spellings(rows: RoleColumns) -> np.ndarray:
    """Return each unit's name as the table spells it. `read_units` gives names in lower case."""
    row = np.empty(rows.unit.max() + 1, int)
    row[rows.unit] = np.arange(len(rows.unit))
    return rows.table.cells[str(rows.columns.unit)].iloc[row].convert_dtypes().to_numpy(object)


def describe_faults(faults: pd.DataFrame, unit_names: np.ndarray) -> list[str]:
    """Return a bounded number of notes that name the units and the reasons. `unit_names` is by life."""
    notes, kinds = [], set(faults["kind"].unique())
    for kind, consequence in _CONSEQUENCES.items():
        if kind not in kinds:
            continue
        episodes_by_detail = faults[faults["kind"] == kind].groupby("detail", sort=False)["life"].unique()
        for detail, episodes in episodes_by_detail[:MAX_LISTED_COUNT].items():
            notes.append(
                f"{kind[0].upper()}{kind[1:]}{detail}, {list_units(unit_names[episodes])}. {consequence}"
            )
        if (omitted_count := len(episodes_by_detail) - MAX_LISTED_COUNT) > 0:
            notes[-1] += f" The same holds for {omitted_count:,} more column(s) or value(s)."
    return notes


def list_units(names: np.ndarray) -> str:
    """Return the number of `names`, and the first few."""
    listed = ", ".join(map(str, names[:MAX_LISTED_COUNT]))
    return f"{len(names):,} unit(s): {listed}" + (" and others" if len(names) > MAX_LISTED_COUNT else "")
