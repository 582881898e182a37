"""Event tables as feature columns. A value at a time depends only on the unit's events up to that time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import join_names
from harness.fleet.joins.tables import TimedTable
from harness.io.cells import read_label_codes

# Each type adds columns to every reading, so the rarer types beyond this number are pooled.
MAX_TYPE_COUNT = 20
POOLED_TYPE = "other event"


class Events(NamedTuple):
    """The events of all tables.

    Attributes
    ----------
    key : ndarray of complex, of shape (n_events,)
        Ascending, as from `build_keys`.
    type_code : ndarray of shape (n_events,)
        An index into `types`.
    types : tuple of str
    """

    key: np.ndarray
    type_code: np.ndarray
    types: tuple[str, ...]


def build_keys(unit: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return complex numbers with `unit` as the real part, which NumPy sorts by unit and then by finite `time`."""
    return unit + 1j * time


def collect_events(
    tables: Sequence[tuple[TimedTable, np.ndarray]], known_types: Sequence[str] | None
) -> tuple[Events, list[str]]:
    """Merge the event tables. Events of one unit, type and time count once.

    Parameters
    ----------
    tables : sequence of (TimedTable, ndarray of shape (n_rows,))
        Each table, with its rows' units.
    known_types : sequence of str or None
        The types of a trained model. By default, the most frequent in `tables`.

    Returns
    -------
    events : Events
    notes : list of str
    """
    keys = np.concatenate([[], *(build_keys(unit, table.times["time"].to_numpy()) for table, unit in tables)])
    labels = np.concatenate(
        [
            np.empty(0, object),
            *(_read_types(table, index, len(tables)) for index, (table, _) in enumerate(tables)),
        ]
    )
    is_distinct = (
        ~pd.DataFrame({"unit": keys.real, "time": keys.imag, "type": labels}).duplicated().to_numpy()
    )
    keys, labels, notes = keys[is_distinct].astype(complex), labels[is_distinct], []
    if not is_distinct.all():
        notes.append(
            f"{(~is_distinct).sum():,} event(s) repeat another's unit, type and time, and count once."
        )
    counts = pd.Series(labels).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if known_types is None:
        known_types = [
            *sorted(counts.index[:MAX_TYPE_COUNT]),
            *[POOLED_TYPE] * (len(counts) > MAX_TYPE_COUNT),
        ]
    types = tuple(known_types)
    codes = pd.Index(types, dtype=object).get_indexer(labels)
    if other_types := [name for name in counts.index if name not in types]:
        outcome = (
            f'count as "{POOLED_TYPE}"' if POOLED_TYPE in types else "are new to the model, and are ignored"
        )
        notes.append(f"{len(other_types):,} event type(s) {outcome}, such as: {join_names(other_types[:5])}.")
        if POOLED_TYPE in types:
            codes[codes < 0] = types.index(POOLED_TYPE)
    order = np.flatnonzero(codes >= 0)
    order = order[keys[order].argsort(kind="stable")]
    return Events(keys[order], codes[order], types), notes


def _read_types(table: TimedTable, index: int, table_count: int) -> np.ndarray:
    """Return each row's type. The table's or the column's name precedes a label that is not distinctive alone."""
    config = table.source.config
    if not config.type:
        name = config.name or ("event" if table_count == 1 else f"event {index + 1}")
        return np.full(len(table.times), name, object)
    codes, labels = read_label_codes(table.source.table, table.source.get_column("type"))
    prefix = config.name or config.type
    names = [
        f"{prefix} {label or '(blank)'}"
        if config.name or table_count > 1 or not label[:1].isalpha()
        else label
        for label in labels
    ]
    return np.array(names, object)[codes]


def iter_event_features(
    events: Events, keys: np.ndarray, first_times: np.ndarray, time_scale: float
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Summarize each event type at each of `keys`.

    Parameters
    ----------
    events : Events
    keys : ndarray of complex, of shape (n_rows,)
        As from `build_keys`.
    first_times : ndarray of shape (n_units,)
        When each unit's records begin.
    time_scale : float
        The length of the time unit.

    Yields
    ------
    event_type : str
    count : ndarray of shape (n_rows,)
        The number of the unit's events at exactly that time.
    elapsed : ndarray of shape (n_rows,)
        The time since its last event or, if it had none, since its records began.
    total : ndarray of shape (n_rows,)
        A running count, whose differences within a unit are numbers of events.
    """
    origins = first_times[keys.real.astype(int)]
    for code, event_type in enumerate(events.types):
        type_keys = np.append(
            -1 + 0j, events.key[events.type_code == code]
        )  # the sentinel precedes every unit
        total = type_keys.searchsorted(keys, "right")
        previous = type_keys[total - 1]
        elapsed = keys.imag - np.where(previous.real == keys.real, previous.imag, origins)
        yield event_type, total - type_keys.searchsorted(keys), elapsed / time_scale, total
