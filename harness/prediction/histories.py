"""Reasons and trends for a model that reads whole histories: what each reading did, as plain facts."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import COMPONENT_COLUMN, JoinSchema, mark_group_ends, mark_group_starts
from harness.models.persistence import Model
from harness.prediction.explanations import MAX_REASON_COUNT, describe_level, describe_value
from harness.prediction.wording import format_length, format_number, get_time_label

if TYPE_CHECKING:
    from harness.models.forecasting.model import Forecaster

# A reason changes the logarithm of the remaining life, or of the hazard, by at least this.
MIN_REASON_EFFECT = 0.1
# More columns are described than are kept, since some have nothing to state or state the same.
CANDIDATE_COUNT = 2 * MAX_REASON_COUNT
# A change is measured over each of these numbers of readings.
LAGS = np.array([1, 3, 6, 12, 24, 48, 72, 168, 336, 720, 2160, 10**9])
# Each end of a change is the mean of a quarter of its readings, and of at most this many.
MAX_AVERAGED_COUNT = 12
NOISE_READING_COUNT = 48
# A reading moves if its change is this many standard errors.
MIN_CHANGE_Z_SCORE = 4.0
# The shortest lag with this fraction of the largest change is reported.
MIN_CHANGE_FRACTION = 0.7
# A steady reading is a reason only if it is this many of the fleet's standard deviations from the mean.
MIN_LEVEL_Z_SCORE = 0.5
# A column of counts with at most this mean records events, such as alarms.
MAX_EVENT_RATE = 0.2
PAIRS_PER_BATCH = 20_000


class SensorTrend(NamedTuple):
    """One sensor over one unit's life, with the effect of the operating conditions removed."""

    column: str
    age: np.ndarray
    values: np.ndarray
    fleet_mean: float  # in training
    change_age: float  # where the change that it shows begins


class Changes(NamedTuple):
    """The recent change of some columns of some units. Each field has shape (n_pairs,)."""

    latest: np.ndarray  # the last reading that is not missing
    earlier: np.ndarray  # the level before the change
    duration: np.ndarray
    z_score: np.ndarray  # absolute, and 0 if the reading does not move


class HistoryDescriber:
    """Describes the histories of the running units.

    Parameters
    ----------
    model : Model
        A forecaster.
    telemetry : TelemetryMatrix
        One episode for each unit.
    age : ndarray of shape (n_units,)
        The current ages.
    features : DataFrame
        Each unit's last observation, not encoded.
    """

    def __init__(
        self, model: Model, telemetry: TelemetryMatrix, age: np.ndarray, features: pd.DataFrame
    ) -> None:
        self._features = features
        normalizer, encoding = cast("Forecaster", model.fitted).normalizer, model.encoding
        self._names, self._typical = encoding.names, normalizer.mean
        self._encoders = [encoding.column_encoders[index] for index in encoding.source_column_indices]
        self._schema, self._time_label = model.template, get_time_label(model.template)
        self._min_deviation = MIN_LEVEL_Z_SCORE * np.median(normalizer.residual_std, axis=0)
        self._is_event = np.array(
            [
                encoder.training_range[:1] == (encoder.fill_value,) == (0,)
                and mean <= MAX_EVENT_RATE
                and not np.nansum(values % 1)
                for encoder, mean, values in zip(
                    self._encoders, normalizer.mean, telemetry.values.T, strict=True
                )
            ],
            bool,
        )
        # For each column of a fleet file's events: the event type, and the names of its count and its timer.
        join = model.template.join or JoinSchema()
        self._event_columns = {
            name: (event_type, *names[:2])
            for event_type in join.event_types
            for names in [join.name_event_columns(event_type)]
            for name in names
        }
        self._has_components = bool(join.components)
        self._is_event |= np.isin(self._names, list(self._event_columns))
        self._is_sensor = np.array([encoder.fill_value is not None for encoder in self._encoders], bool)
        self._is_sensor &= ~self._is_event
        self._row_age, self._age, self._values = telemetry.age, age, telemetry.values
        self._raw_values = telemetry.values
        if len(normalizer.condition_indices):
            self._values = normalizer.remove_condition_effects(telemetry.values)
        self._first_row = np.flatnonzero(mark_group_starts(telemetry.episode))
        self._last_row = np.flatnonzero(mark_group_ends(telemetry.episode))

    def list_reasons(self, units: np.ndarray, attributions: np.ndarray) -> list[str]:
        """Return the reasons of `units`, from `attributions` of shape (n_units, n_features + 1). Age is last."""
        top_columns = np.argsort(-attributions, axis=1, kind="stable")[:, :CANDIDATE_COUNT]
        positions, ranks = np.nonzero(np.take_along_axis(attributions, top_columns, 1) >= MIN_REASON_EFFECT)
        columns, reasons = top_columns[positions, ranks], cast(list[list[str]], [[] for _ in units])
        texts = np.empty(len(columns), object)
        for column in np.unique(columns):
            texts[columns == column] = self._describe_column(units[positions[columns == column]], column)
        for position, text in zip(positions.tolist(), texts.tolist(), strict=True):
            if text:
                reasons[position].append(text)
        return ["; ".join(list(dict.fromkeys(texts))[:MAX_REASON_COUNT]) for texts in reasons]

    def find_trend(self, unit: int, attributions: np.ndarray) -> SensorTrend | None:
        """Return the sensor that most raises the risk of `unit` among those that move, or None if none does."""
        columns = np.flatnonzero(self._is_sensor & (attributions[:-1] > 0))
        changes = self._measure_changes(np.full(len(columns), unit), columns)
        if not changes.z_score.any():
            return None
        index = np.where(changes.z_score > 0, attributions[columns], -np.inf).argmax()
        column, rows = columns[index], slice(self._first_row[unit], self._last_row[unit] + 1)
        age = self._row_age[rows]
        return SensorTrend(
            self._names[column],
            age,
            self._values[rows, column].astype(float),
            float(self._typical[column]),
            float(age[-1] - changes.duration[index]),
        )

    def _describe_column(self, units: np.ndarray, column: int) -> list[str]:
        if column == len(self._names):
            # A column of that name is another age, such as the machine's.
            prefix = "in service for" if "age" in map(str.lower, self._names) else "age"
            return [f"{prefix} {format_length(age, self._time_label)}" for age in self._age[units].tolist()]
        name, encoder = self._names[column], self._encoders[column]
        if self._has_components and encoder.column == COMPONENT_COLUMN:  # the row already names it
            return [""] * len(units)
        if name in self._event_columns:
            return self._describe_event_type(units, *self._event_columns[name])
        if self._is_event[column]:
            return [ago and f"{name} {ago}" for ago in self._describe_last_occurrences(units, column)]
        if not self._is_sensor[column]:
            return self._describe_levels(units, column, encoder.column)
        batches = np.array_split(units, 1 + len(units) // PAIRS_PER_BATCH)
        changes = np.hstack([self._measure_changes(batch, np.full(len(batch), column)) for batch in batches])
        return [self._describe_sensor(column, *change) for change in changes.T.tolist()]

    def _describe_sensor(
        self, column: int, latest: float, earlier: float, duration: float, z_score: float
    ) -> str:
        if np.isnan(latest):
            return ""
        name, typical, change = self._names[column], self._typical[column], latest - earlier
        unit = self._schema.measurement_units.get(name, "")
        # A reading that is returning to normal is a reason for its level, not for its change.
        if not z_score or (change * (latest - typical) < 0 and abs(change) < abs(latest - typical)):
            is_unusual = abs(latest - typical) >= self._min_deviation[column]
            return describe_value(name, latest, typical, unit) if is_unusual else ""
        trend, direction = ("rising", "up") if change > 0 else ("falling", "down")
        now, before = (f"{format_number(value, change)} {unit}".strip() for value in (latest, earlier))
        period = format_length(duration, self._time_label)
        return f"{name} {trend}: {now}, {direction} from {before} in the last {period}"

    def _describe_event_type(
        self, units: np.ndarray, event_type: str, count_name: str, timer_name: str
    ) -> list[str]:
        """State when the event last occurred in each life or, if it has not, for how long it has been absent."""
        occurrences, absences = [""] * len(units), np.zeros(len(units))
        if count_name in self._names:
            occurrences = self._describe_last_occurrences(units, self._names.index(count_name))
        if timer_name in self._names:
            absences = self._raw_values[self._last_row[units], self._names.index(timer_name)]
        return [
            f"{event_type} {ago}"
            if ago
            else f"no {event_type} for {format_length(time, self._time_label)}"
            if time > 0
            else ""
            for ago, time in zip(occurrences, absences.tolist(), strict=True)
        ]

    def _describe_levels(self, units: np.ndarray, column: int, source_column: str) -> list[str]:
        """Describe a one-hot column: the level now or, for a code that has cleared, when it last occurred."""
        level = self._names[column].removeprefix(f"{source_column}=")
        labels, texts = self._features[source_column].iloc[units].tolist(), []
        for label, ago in zip(labels, self._describe_last_occurrences(units, column), strict=True):
            if ago and label != level:
                texts.append(f"{source_column} was {level} {ago}")
            else:
                texts.append("" if pd.isna(label) else describe_level(source_column, label))
        return texts

    def _describe_last_occurrences(self, units: np.ndarray, column: int) -> list[str]:
        """Return texts such as "5 hours ago" for when `column` was last positive, or "" if it never was."""
        event_rows = np.append(-1, np.flatnonzero(self._raw_values[:, column] > 0))
        rows = event_rows[event_rows.searchsorted(self._last_row[units], "right") - 1]
        elapsed = np.where(rows >= self._first_row[units], self._age[units] - self._row_age[rows], np.nan)
        return [
            f"{format_length(time, self._time_label)} ago" if time > 0 else "just now" if time == 0 else ""
            for time in elapsed.tolist()
        ]

    def _read_backwards(
        self, units: np.ndarray, columns: np.ndarray, start_rows: np.ndarray, count: int
    ) -> np.ndarray:
        """Return shape (n_pairs, count): the readings from `start_rows` back, and NaN before the unit's first."""
        rows = start_rows[:, None] - np.arange(count)
        values = self._values[rows.clip(0), columns[:, None]].astype(float)
        return np.where((rows >= self._first_row[units, None]) & np.isfinite(values), values, np.nan)

    def _measure_changes(self, units: np.ndarray, columns: np.ndarray) -> Changes:
        """Compare the latest level of each pair of a unit and a column with its level at each of `LAGS`."""
        last_row, pairs = self._last_row[units], np.arange(len(units))
        recent = self._read_backwards(units, columns, last_row, NOISE_READING_COUNT)
        latest = recent[pairs, np.isfinite(recent).argmax(axis=1)]
        # Second differences cancel a steady drift. For white noise their mean magnitude is 1.95 standard deviations.
        noise = _compute_mean(abs(np.diff(recent, 2, axis=1)))[0] / 1.95
        spans = np.minimum(LAGS, (last_row - self._first_row[units])[:, None])
        earlier, change, z_score = np.zeros((3, *spans.shape))
        for index in range(min(len(LAGS), LAGS.searchsorted(spans.max(initial=0)) + 1)):
            span = spans[:, index]
            averaged_count = (span // 4).clip(1, MAX_AVERAGED_COUNT)
            is_averaged = np.arange(MAX_AVERAGED_COUNT) < averaged_count[:, None]
            start_rows = last_row - span + averaged_count - 1
            before = self._read_backwards(units, columns, start_rows, MAX_AVERAGED_COUNT)
            earlier[:, index], before_count = _compute_mean(np.where(is_averaged, before, np.nan))
            now, now_count = _compute_mean(np.where(is_averaged, recent[:, :MAX_AVERAGED_COUNT], np.nan))
            change[:, index] = now - earlier[:, index]
            with np.errstate(divide="ignore", invalid="ignore"):
                z_score[:, index] = abs(change[:, index]) / (
                    noise * np.sqrt(1 / before_count + 1 / now_count)
                )
        moves = (z_score >= MIN_CHANGE_Z_SCORE) & (change * (latest[:, None] - earlier) > 0)
        size = np.where(moves, abs(change), 0)
        lag = (size >= MIN_CHANGE_FRACTION * size.max(axis=1, keepdims=True)).argmax(axis=1)
        duration = self._row_age[last_row] - self._row_age[last_row - spans[pairs, lag]]
        return Changes(latest, earlier[pairs, lag], duration, np.where(moves, z_score, 0)[pairs, lag])


def _compute_mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean and count of the values that are not NaN. The mean of none is NaN."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.where(counts, counts, np.nan), counts
