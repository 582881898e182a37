"""A fleet's lives on the calendar."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ages import HOURS_PER_TIME_UNIT
from harness.fleet.fleet import Episodes, Fleet, mark_group_ends, mark_group_starts


class ReadingLogs(NamedTuple):
    """The readings of each unit, which may span several lives and components."""

    log: np.ndarray  # by reading, ascending
    age: np.ndarray  # by reading: the time on the log's own clock
    date: np.ndarray  # by reading
    log_by_life: np.ndarray
    failure_date: np.ndarray  # by log: when a failure ended it, or NaT


class Histories:
    """All the lives of a dated fleet, ended ones too.

    Parameters
    ----------
    fleet : Fleet
    is_calendar_age : bool
        Whether ages advance with the calendar. Otherwise they are meter readings, which another column dates.

    Attributes
    ----------
    observation_dates : ndarray of datetime64[ms], of shape (n_observations,)
        The first date on which a cut of the data includes each observation.
    entry_dates, end_dates : ndarray of datetime64[ms], of shape (n_episodes,)
        That of each life's first observation, and the date on which the life or its records end.
    is_target : ndarray of bool, of shape (n_episodes,)
        Whether the life ends by a cause of interest.
    component_codes : ndarray of int, of shape (n_episodes,)
        All 0 without components.

    Raises
    ------
    InputError
        If the lives have no dates.
    """

    def __init__(self, fleet: Fleet, is_calendar_age: bool) -> None:
        self.fleet, self.episodes, self.observations = fleet, fleet.episodes, fleet.observations
        if fleet.observations.timestamp is None or fleet.episodes.end_timestamp is None:
            raise InputError(
                f"{fleet.name} does not date its lives, and a back-test needs dates. Pass a --time column of dates, "
                "with --start where a row is a life. `tune` scores undated data on held-out units."
            )
        self.is_calendar_age, self._timestamps = is_calendar_age, fleet.observations.timestamp
        # A row that enters observation at the very date of a cut has not been observed yet.
        is_exclusive = bool(fleet.columns.entry) and fleet.join is None
        self.observation_dates = self._timestamps + np.timedelta64(int(is_exclusive), "ms")
        self.entry_dates = self.observation_dates[mark_group_starts(fleet.observations.episode)]
        self.end_dates = fleet.episodes.end_timestamp
        self.is_target = np.isin(fleet.episodes.cause, fleet.all_causes.target_codes)
        self.component_codes = np.zeros(len(self.end_dates), int)
        if fleet.component_names is not None:
            self.component_codes = pd.factorize(fleet.component_names)[0]

    @property
    def time_unit(self) -> np.timedelta64:
        """The length of the unit of calendar ages."""
        return np.timedelta64(HOURS_PER_TIME_UNIT[str(self.fleet.time_unit)], "h")

    def compute_ages(self, rows: np.ndarray, dates: np.ndarray | np.datetime64) -> np.ndarray:
        """Return the ages on `dates` of the lives whose last observations are `rows`. A meter stays as it was read."""
        age = self.observations.age[rows]
        return age + (dates - self._timestamps[rows]) / self.time_unit if self.is_calendar_age else age

    def compute_time_to_end(self, life: np.ndarray, dates: np.ndarray, age: np.ndarray) -> np.ndarray:
        """Return the time until each `life` or its records end, from `dates`, on which it has `age`."""
        if self.is_calendar_age:
            return (self.end_dates[life] - dates) / self.time_unit
        return self.episodes.end[life] - age

    def compute_time_recorded(self, dates: np.ndarray) -> np.ndarray:
        """Return the time for which the fleet's records continue after `dates`. It is infinite for meters."""
        if self.is_calendar_age:
            return (self.end_dates.max() - dates) / self.time_unit
        return np.full(len(dates), np.inf)

    def cut_episodes(self, date: np.datetime64) -> tuple[np.ndarray, Episodes]:
        """Return the indices of the lives observed by `date`, and those lives as they were known then."""
        rows = np.flatnonzero(self.observation_dates <= date)
        rows = rows[mark_group_ends(self.observations.episode[rows])]
        lives = self.observations.episode[rows]
        # A unit with a log is known to have run only until its last reading.
        age = self.compute_ages(rows, self._timestamps[rows] if self.has_readings else date)
        if self.observations.interval_end is not None:
            age = np.minimum(age, self.observations.interval_end[rows])
        episodes, has_ended = self.episodes.select_rows(lives), self.end_dates[lives] <= date
        return lives, episodes._replace(
            end=np.where(has_ended, episodes.end, age), cause=episodes.cause * has_ended
        )

    @property
    def has_readings(self) -> bool:
        """Whether the lives have logs of sensor readings."""
        return self.fleet.layout == "log" and (self.fleet.join is None or bool(self.fleet.join.sensors))

    @cached_property
    def reading_logs(self) -> ReadingLogs:
        """The logs that `predict` compares, to find those that have stopped."""
        episode, join = self.observations.episode, self.fleet.join
        if join is None:
            failure_date = np.where(self.episodes.failed, self.end_dates, np.datetime64("NaT", "ms"))
            lives = np.arange(len(failure_date))
            return ReadingLogs(episode, self.observations.age, self._timestamps, lives, failure_date)
        # Every component has its unit's readings, and also rows for events and replacements, which have none.
        unit = pd.factorize(np.asarray(self.fleet.unit_names))[0]
        is_reading = self.observations.features.filter(join.sensors).notna().any(axis=1).to_numpy()
        first_component = self.component_codes[mark_group_starts(unit)][unit]
        rows = np.flatnonzero(is_reading & (self.component_codes == first_component)[episode])
        date = self._timestamps[rows]
        time = (date - self.entry_dates.min()) / self.time_unit
        return ReadingLogs(
            unit[episode[rows]], time, date, unit, np.full(unit.max() + 1, np.datetime64("NaT", "ms"))
        )


def has_calendar_ages(fleet: Fleet) -> bool:
    """Return whether the ages of a dated training `fleet` are computed from its dates."""
    return bool(fleet.join or fleet.first_observed or fleet.columns.start)
