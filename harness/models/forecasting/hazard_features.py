"""The features of the boosted hazard, for pairs of a history and a bin of the time ahead.

A clock is a quantity whose future value is known: the age, a timer column, or the time since an event. Failures
that follow an alarm by a fixed delay, or that fall at scheduled ages, coincide on one clock. So each pair has the
fraction of the training failures that fell within its bin on each clock, and one split isolates all such peaks.
"""

from typing import NamedTuple

import numpy as np

from harness.features.events import (
    NO_EVENT,
    WINDOW_LENGTHS,
    ColumnKinds,
    EventTypes,
    compute_event_features,
    get_column_indices,
)
from harness.features.history import (
    LEVEL_FEATURE_COUNT,
    SENSOR_FEATURE_COUNT,
    TelemetryMatrix,
    compute_history_features,
)
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

SHORT_MEAN_COUNT = 3  # the sensor features that are derived here from the shared ones
PRIOR_FAILURE_COUNT = 5  # shrinks the fraction of the last few failures on a clock
# Added to the bins' edges, as a fraction of the time scale, so that rounding moves no failure to the next bin.
EDGE_TOLERANCE = 1e-5


class HistorySummary(NamedTuple):
    """What the pairs of one history share."""

    features: np.ndarray  # (n_histories, n_history_features), in single precision
    clocks: np.ndarray  # (n_histories, n_clocks), at the history's last row
    stratum: np.ndarray  # (n_histories,)


class FailureClocks(NamedTuple):
    """Each clock's values at the training failures.

    Attributes
    ----------
    stratum : ndarray of int, of shape (n_failures,)
        Ascending.
    values : ndarray of shape (n_clocks, n_failures)
        Ascending within each stratum.
    """

    stratum: np.ndarray
    values: np.ndarray

    @staticmethod
    def from_failures(stratum: np.ndarray, values: np.ndarray) -> FailureClocks:
        """Sort the arrays of failures that are in any order."""
        return FailureClocks(np.sort(stratum), np.array([row[np.lexsort((row, stratum))] for row in values]))

    def compute_fractions(self, stratum: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the fraction of each stratum's failures after `starts` that are not after `ends`.

        `stratum` has shape (n_pairs,). `starts`, `ends` and the result have shape (n_clocks, n_pairs).
        """
        fractions = np.zeros(starts.shape, np.float32)
        for label in np.unique(self.stratum):
            pairs = np.flatnonzero(stratum == label)
            for clock, values in enumerate(self.values[:, self.stratum == label]):
                values = values[values < NO_EVENT / 2]
                before = values.searchsorted(starts[clock, pairs], "right")
                through = values.searchsorted(ends[clock, pairs], "right")
                fractions[clock, pairs] = (through - before) / (len(values) - before + PRIOR_FAILURE_COUNT)
        return fractions


def find_stratum_columns(first_values: np.ndarray, unit: np.ndarray, kinds: ColumnKinds) -> np.ndarray:
    """Return the indicator columns that are constant in each episode, and differ between a unit's episodes.

    They identify a machine's components, each of which has its own alarms and schedule. `first_values` has a
    row of encoded readings for each episode, and `unit` is that episode's unit.
    """
    order = np.argsort(unit, kind="stable")
    values = first_values[order]
    differs = (values[1:] != values[:-1])[np.diff(unit[order]) == 0].any(axis=0)
    indicators = np.flatnonzero(differs & np.isin(values, (0, 1)).all(axis=0))
    return np.setdiff1d(indicators, kinds.varying_columns)


class HazardFeaturizer(NamedTuple):
    """Computes the features of pairs.

    Attributes
    ----------
    kinds : ColumnKinds
    time_scale : float
        The unit of the half-lives and of the event windows.
    edges : ndarray of shape (n_bins + 1,)
        Ascending from 0. Bin b is the time ahead in (edges[b], edges[b + 1]].
    stratum_columns : ndarray of int
        A history's stratum is the 1-based index of the first of these columns that is 1, or else 0.
    failure_clocks : FailureClocks
    """

    kinds: ColumnKinds
    time_scale: float
    edges: np.ndarray
    stratum_columns: np.ndarray
    failure_clocks: FailureClocks

    @property
    def tolerant_edges(self) -> np.ndarray:
        """The edges with which times are compared."""
        return self.edges + EDGE_TOLERANCE * self.time_scale * (self.edges > 0)

    def summarize_histories(
        self,
        telemetry: TelemetryMatrix,
        standardized_values: np.ndarray,
        start_rows: np.ndarray,
        rows: np.ndarray,
    ) -> HistorySummary:
        """Summarize at least one history. The arguments are those of `MemberInputs`."""
        first_row = start_rows.min()
        row_range = slice(first_row, rows.max() + 1)
        sensors = TelemetryMatrix(
            telemetry.episode[row_range],
            telemetry.age[row_range],
            np.ascontiguousarray(standardized_values[row_range, self.kinds.sensors]),
        )
        shared = compute_history_features(
            sensors, start_rows - first_row, rows - first_row, self.time_scale
        ).sensor_features
        # A tree cannot add features, so it gets the two shortest means and the change since the start.
        second_mean = shared[:, 0] + shared[:, LEVEL_FEATURE_COUNT + 1]
        short_means = second_mean + shared[:, LEVEL_FEATURE_COUNT], second_mean, second_mean - shared[:, 1]
        events = compute_event_features(telemetry, self.kinds.events, start_rows, rows, self.time_scale)
        age = telemetry.age[rows]
        timers = telemetry.values[rows[:, None], self.kinds.timers]
        clocks = np.column_stack([age, np.where(np.isfinite(timers), timers, NO_EVENT), events.elapsed])
        features = [
            np.nan_to_num(standardized_values[rows]),
            shared.reshape(len(rows), -1),
            *short_means,
            events.counts.reshape(len(rows), -1),
            events.elapsed,
            age[:, None],
            (age - telemetry.age[start_rows])[:, None],
        ]
        is_in_stratum = telemetry.values[rows[:, None], self.stratum_columns] == 1
        stratum = np.column_stack([~is_in_stratum.any(axis=1), is_in_stratum]).argmax(axis=1)
        return HistorySummary(np.hstack(features, dtype=np.float32), clocks, stratum)

    def build_pair_features(
        self, summary: HistorySummary, histories: np.ndarray, bins: np.ndarray
    ) -> np.ndarray:
        """Return a row for each pair of an index into `summary` and a bin, in single precision."""
        edges, clocks = self.tolerant_edges, summary.clocks[histories].T
        ends = clocks + edges[bins + 1]
        fractions = self.failure_clocks.compute_fractions(
            summary.stratum[histories], clocks + edges[bins], ends
        )
        return np.hstack([summary.features[histories], ends.T, fractions.T, bins[:, None]], dtype=np.float32)

    def get_source_columns(self, column_count: int) -> np.ndarray:
        """Return each pair feature's encoded column: `column_count` for the age, and one more for the bin."""
        sensors, timers, events = self.kinds
        clocks = np.concatenate([[column_count], timers, events.column])
        return np.concatenate(
            [
                np.arange(column_count),
                np.tile(sensors, SENSOR_FEATURE_COUNT + SHORT_MEAN_COUNT),
                np.repeat(events.column, len(WINDOW_LENGTHS)),
                events.column,
                [column_count, column_count],
                clocks,
                clocks,
                [column_count + 1],
            ]
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their stored keys."""
        return add_prefix("events", self.kinds.events._asdict()) | {
            "sensors": self.kinds.sensors,
            "timers": self.kinds.timers,
            "time_scale": np.array(self.time_scale),
            "edges": self.edges,
            "stratum_columns": self.stratum_columns,
            "failure_strata": self.failure_clocks.stratum,
            "failure_clocks": self.failure_clocks.values,
        }

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> HazardFeaturizer:
        """Validate and rebuild what `to_arrays` returned."""
        kinds = ColumnKinds(
            get_column_indices(arrays, "sensors", column_count),
            get_column_indices(arrays, "timers", column_count),
            EventTypes.from_arrays(select_prefix("events", arrays), column_count),
        )
        edges = get_validated_array(arrays, "edges", None)
        if len(edges) < 2 or edges[0] != 0 or (np.diff(edges) <= 0).any():
            raise make_corrupt_model_error("edges", "must ascend from 0")
        clock_count = 1 + len(kinds.timers) + len(kinds.events.column)
        stratum = get_validated_array(arrays, "failure_strata", None)
        values = get_validated_array(arrays, "failure_clocks", clock_count, len(stratum))
        return HazardFeaturizer(
            kinds,
            float(get_validated_array(arrays, "time_scale", positive=True)),
            edges,
            get_column_indices(arrays, "stratum_columns", column_count),
            FailureClocks.from_failures(stratum, values),
        )
