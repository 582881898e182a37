"""The `Fleet`: episodes (lives) and their observations. Every layout is parsed into it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from harness.exceptions import InputError
from harness.fleet.causes import CENSORED, find_target_codes
from harness.fleet.schema import Layout, TableSchema, TimeUnit
from harness.io.cells import normalize_label
from harness.io.table import Table
from harness.survival.dataset import Causes

MAX_LISTED_FEATURE_COUNT = 30
# The features that joining a fleet file adds, besides those of its events.
COMPONENT_COLUMN, EARLIER_FAILURES_COLUMN = "component", "earlier failures"


class ExclusionReason(StrEnum):
    """Why a column is not used as a feature."""

    EMPTY = "it is empty"
    CONSTANT = "it has only one value"
    NAME = "it is an ID or free text"
    DATE = "it is a date"
    TIME = "it copies the time"
    FUTURE = "it tells how long the life will last"
    EVENT = "it gives the event away"
    SURVIVAL = "only lives that reached a certain age have a value"


class Episodes(NamedTuple):
    """The lives of a fleet. Each field has shape (n_episodes,).

    Attributes
    ----------
    unit : ndarray of int
        Episodes with the same code stay in one fold.
    entry : ndarray of float
        The age at which observation began.
    end : ndarray of float
        The age at failure or censoring.
    cause : ndarray of int
        `CENSORED`, or a 1-based index into `Fleet.causes`.
    frequency : ndarray of int
        The number of identical lives that the episode represents.
    entry_timestamp, end_timestamp : ndarray of datetime64[ms] or None
        The UTC dates of `entry` and `end`. None if the table does not date them.
    weight : ndarray of float or None
        With --weight, the number of the fleet's lives that each of the `frequency` sampled lives represents.
    time_lower : ndarray of float or None
        With --time-lower, the last age at which the unit was known to be sound. It is `end` if censored.
    """

    unit: np.ndarray
    entry: np.ndarray
    end: np.ndarray
    cause: np.ndarray
    frequency: np.ndarray
    entry_timestamp: np.ndarray | None = None
    end_timestamp: np.ndarray | None = None
    weight: np.ndarray | None = None
    time_lower: np.ndarray | None = None

    @staticmethod
    def from_arrays(unit: np.ndarray, entry: np.ndarray, end: np.ndarray, cause: np.ndarray) -> Episodes:
        """Build undated episodes, each with frequency 1."""
        return Episodes(unit, entry, end, cause.astype(int), np.ones(len(unit), int))

    def select_rows(self, rows: np.ndarray) -> Episodes:
        """Return the episodes that `rows`, a mask or an array of indices, selects."""
        return Episodes._make(None if values is None else values[rows] for values in self)

    @property
    def failed(self) -> np.ndarray:
        """A mask of the episodes that ended by any cause."""
        return self.cause != CENSORED


class Observations(NamedTuple):
    """Feature values, sorted by episode and then by age. Every episode has at least one observation.

    Attributes
    ----------
    episode : ndarray of shape (n_observations,)
        An index into `Episodes`.
    age : ndarray of shape (n_observations,)
    features : DataFrame
        Columns of float64, with NaN where missing, and categorical columns.
    interval_end : ndarray of shape (n_observations,) or None
        In the intervals layout, the age at which each observation's interval ends.
    timestamp : ndarray of datetime64[ms] or None
        The UTC date of each `age`. None if the table has no dates.
    """

    episode: np.ndarray
    age: np.ndarray
    features: pd.DataFrame
    interval_end: np.ndarray | None = None
    timestamp: np.ndarray | None = None


class JoinSchema(BaseModel, frozen=True):
    """What a fleet file's tables held when they were joined. The field names are keys in a saved model.

    Attributes
    ----------
    sections : tuple of str
        The tables that a later fleet file needs too, such as "failures".
    components, event_types : tuple of str
        Their normalised names.
    sensors : tuple of str
        The feature columns of the readings.
    """

    sections: tuple[str, ...] = ()
    components: tuple[str, ...] = ()
    event_types: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()

    @staticmethod
    def name_event_columns(event_type: str) -> tuple[str, str, str]:
        """Return the names of a type's count at a row, time since the last, and count in the life so far."""
        return f"{event_type} count", f"time since {event_type}", f"{event_type} total"

    @property
    def derived_columns(self) -> list[str]:
        """The features that the join may add to the tables' own."""
        return [
            *[COMPONENT_COLUMN] * bool(self.components),
            *[EARLIER_FAILURES_COLUMN] * ("readings" not in self.sections),
            *(name for event_type in self.event_types for name in self.name_event_columns(event_type)),
        ]


@dataclass(frozen=True, eq=False)
class Fleet:
    """A parsed and validated training table.

    Attributes
    ----------
    name : str
        The name of the source.
    layout : {"lives", "log", "intervals", "repairs"}
    episodes : Episodes
    observations : Observations
    columns : TableSchema
        The column options, with names as the table spells them.
    causes : tuple of str
        The name of each cause.
    competing : tuple of str
        The causes that end a life without being a failure of interest.
    time_unit : {"hours", "days"} or None
        The unit of the ages, if it is known.
    first_observed : mapping of str to float
        Where ages count from each unit's first row: that row's date by unit name, in `time_unit` since 1970.
    excluded_columns : mapping of str to ExclusionReason
        The columns that screening excluded.
    notes : sequence of str
        What parsing assumed or changed.
    age_feature : str or None
        The feature name under which `benchmark` gives models the age.
    event_labels : tuple of str
        All the normalised labels in the event column.
    measurement_units : mapping of str to str
        The unit of each feature that has one, such as "°C".
    join : JoinSchema or None
        For a fleet file with work orders.
    unit_names : ndarray of shape (n_episodes,) or None
        Each life's unit or else its ID, as the table spells it. None if no column names it.
    component_names : ndarray of shape (n_episodes,) or None
        Each life's component, if the fleet has components.
    """

    name: str
    layout: Layout
    episodes: Episodes
    observations: Observations
    columns: TableSchema = field(default_factory=TableSchema)
    causes: tuple[str, ...] = ("failed",)
    competing: tuple[str, ...] = ()
    time_unit: TimeUnit | None = None
    first_observed: Mapping[str, float] = field(default_factory=dict)
    excluded_columns: Mapping[str, ExclusionReason] = field(default_factory=dict)
    notes: Sequence[str] = ()
    age_feature: str | None = None
    event_labels: tuple[str, ...] = ()
    measurement_units: Mapping[str, str] = field(default_factory=dict)
    join: JoinSchema | None = None
    unit_names: np.ndarray | None = None
    component_names: np.ndarray | None = None

    @property
    def life_names(self) -> np.ndarray | None:
        """Each life's normalised unit and component. Successive lives of one component have the same name."""
        if self.unit_names is None:
            return None
        names = np.array(list(map(normalize_label, self.unit_names)), object)
        return names if self.component_names is None else names + "/" + self.component_names

    @property
    def component_column(self) -> str | None:
        """The categorical feature that holds each life's component, if there is one."""
        has_components = self.component_names is not None and COMPONENT_COLUMN in self.observations.features
        return COMPONENT_COLUMN if has_components else None

    def drop_unused_causes(self) -> Fleet:
        """Return a copy without the causes that end no life, such as those that first occur after --as-of."""
        used_codes = np.unique(self.episodes.cause[self.episodes.failed])
        if len(used_codes) in (0, len(self.causes)):
            return self
        causes = tuple(self.causes[code - 1] for code in used_codes)
        competing = tuple(name for name in self.competing if name in causes)
        if competing == causes and self.competing != self.causes:
            raise InputError(f"{self.name}: no unit failed of a cause that --event-value names.")
        episodes = self.episodes._replace(cause=used_codes.searchsorted(self.episodes.cause, "right"))
        return replace(self, episodes=episodes, causes=causes, competing=competing)

    @property
    def episode_count(self) -> int:
        """The number of lives, frequencies included."""
        return int(self.episodes.frequency.sum())

    @property
    def failure_count(self) -> int:
        """The number of lives that ended by any cause, frequencies included."""
        return int(self.episodes.frequency[self.episodes.failed].sum())

    def replace_features(self, features: pd.DataFrame) -> Fleet:
        """Return a copy with other `features`, which have a row for each observation."""
        return replace(self, observations=self.observations._replace(features=features))

    def exclude_columns(self, columns: Sequence[str]) -> Fleet:
        """Return a copy without the features named in `columns`, which may include `age_feature`."""
        features = self.observations.features
        age_column = {self.age_feature: 0.0} if self.age_feature else {}
        dropped = set(map(Table(self.name, features[:0].assign(**age_column)).resolve_column, columns))
        fleet = replace(self, age_feature=None) if self.age_feature in dropped else self
        return fleet.replace_features(features.drop(columns=list(dropped & set(features))))

    @property
    def all_causes(self) -> Causes:
        """The causes. If none was declared as a failure of interest, all are targets."""
        return Causes(self.causes, find_target_codes(self.causes, self.competing))

    def _describe_causes(self) -> str:
        counts = np.bincount(self.episodes.cause, self.episodes.frequency, len(self.causes) + 1)[1:]
        return ", ".join(f'"{name}" {count:,.0f}' for name, count in zip(self.causes, counts, strict=True))

    def _describe_size(self) -> str:
        episodes = self.episodes
        is_aggregated = self.columns.count and not self.columns.unit
        unit_count = self.episode_count if is_aggregated else len(np.unique(episodes.unit))
        counts = [
            f"{unit_count:,} units",
            f"{self.episode_count:,} lives",
            f"{self.failure_count:,} failures",
        ]
        if len(self.causes) > 1:
            counts[-1] += f" ({self._describe_causes()})"
        if len(self.observations.age) > len(episodes.end):
            counts.append(f"{len(self.observations.age):,} readings")
        return ", ".join(counts)

    def _describe_ages(self) -> str:
        end, entry = self.episodes.end, self.episodes.entry
        text = f"Lives end at ages from {end.min():g} to {end.max():g} {self.time_unit or ''}".strip()
        if entry.any():
            entry_limits = dict.fromkeys(f"{age:g}" for age in (entry.min(), entry.max()))
            text += f", and are first seen at {' to '.join(entry_limits)}"
        return text

    def describe_data(self) -> list[str]:
        """Return the lines that say what was read, with which every result starts."""
        lines = [
            f"{self.name}, read as {self.layout}: {self._describe_size()}. {self._describe_ages()}.",
            *self.notes,
        ]
        if self.competing:
            targets = " or ".join(f'"{self.causes[code - 1]}"' for code in self.all_causes.target_codes)
            lines.append(
                f"The causes compete: each ends a life. Where no cause is named, failure means {targets}."
            )
        feature_names = list(self.observations.features)
        listing = ", ".join(feature_names[:MAX_LISTED_FEATURE_COUNT])
        if len(feature_names) > MAX_LISTED_FEATURE_COUNT:
            listing += ", ..."
        lines.append(f"Columns used ({len(feature_names)}): {listing or 'none'}.")
        lines += [f'Column "{name}" is not used: {reason}.' for name, reason in self.excluded_columns.items()]
        if self.excluded_columns:
            lines.append("--keep COLUMN uses an excluded column as a feature.")
        return lines


def mark_group_starts(codes: np.ndarray) -> np.ndarray:
    """Return a mask of the first element of each run of equal `codes`."""
    is_start = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=is_start[1:])
    return is_start


def mark_group_ends(codes: np.ndarray) -> np.ndarray:
    """Return a mask of the last element of each run of equal `codes`."""
    is_end = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=is_end[:-1])
    return is_end


def build_fleet_from_log(
    name: str,
    features: pd.DataFrame,
    episode: np.ndarray,
    age: np.ndarray,
    failed: np.ndarray,
    end: np.ndarray | None = None,
    machine: np.ndarray | None = None,
    timestamp: np.ndarray | None = None,
) -> Fleet:
    """Build a fleet from arrays with one element for each observation, in any order.

    Parameters
    ----------
    name : str
    features : DataFrame of shape (n_observations, n_features)
    episode, age : ndarray of shape (n_observations,)
        The ID of each observation's episode, and its age.
    failed : ndarray of shape (n_observations,)
        An episode fails if any of its elements is true.
    end : ndarray of shape (n_observations,), optional
        The age at which the episode ends. By default, that of its last observation.
    machine : ndarray of shape (n_observations,), optional
        Episodes with the same value stay in one fold.
    timestamp : ndarray of datetime64[ms], of shape (n_observations,), optional

    Returns
    -------
    Fleet
    """
    codes = pd.factorize(episode, sort=True)[0]
    order = np.lexsort((age, codes))
    codes, age = codes[order], age[order].astype(np.float64)
    first_indices, is_last = np.flatnonzero(mark_group_starts(codes)), mark_group_ends(codes)
    episodes = Episodes.from_arrays(
        codes[first_indices]
        if machine is None
        else pd.factorize(machine, sort=True)[0][order[first_indices]],
        age[first_indices],
        age[is_last] if end is None else end[order[is_last]].astype(np.float64),
        np.logical_or.reduceat(failed[order], first_indices),
    )
    if timestamp is not None:
        timestamp = timestamp[order]
        episodes = episodes._replace(entry_timestamp=timestamp[first_indices])
    observations = Observations(codes, age, reorder_rows(features, order), timestamp=timestamp)
    return Fleet(name, "log", episodes, observations)


def reorder_rows(features: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Select `rows` by position. Rows already in order are not copied, since a log can take gigabytes."""
    is_identity = np.array_equal(rows, np.arange(len(features)))
    return (features if is_identity else features.iloc[rows]).reset_index(drop=True)
