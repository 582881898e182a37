"""The interface of the models that the forecaster stacks, which are its members."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from harness.features.history import HistoryFeatures, TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.models.forecasting.history_scaler import HistoryScaler


class MemberInputs(NamedTuple):
    """The histories from which to forecast. History i is rows `start_rows[i]` to `rows[i]` of `telemetry`.

    A member must not read any other row for that history.

    Attributes
    ----------
    telemetry : TelemetryMatrix
        Encoded readings in their original units, with NaN where missing.
    standardized_values : ndarray of shape (n_rows, n_columns)
        The same readings, standardized within operating regimes.
    start_rows, rows : ndarray of int, of shape (n_samples,)
        In any order. A training history may start after its episode's first row.
    histories : HistoryFeatures
        The scaled features of each history, which all members share. They are finite.
    scaler : HistoryScaler
        What scaled them.
    """

    telemetry: TelemetryMatrix
    standardized_values: np.ndarray
    start_rows: np.ndarray
    rows: np.ndarray
    histories: HistoryFeatures
    scaler: HistoryScaler

    @property
    def age(self) -> np.ndarray:
        """The age at the end of each history, of shape (n_samples,)."""
        return self.telemetry.age[self.rows]

    @property
    def episode(self) -> np.ndarray:
        """The episode of each history, of shape (n_samples,)."""
        return self.telemetry.episode[self.rows]

    def select_samples(self, indices: np.ndarray | slice) -> MemberInputs:
        """Return the histories at `indices`."""
        return self._replace(
            start_rows=self.start_rows[indices],
            rows=self.rows[indices],
            histories=HistoryFeatures._make(values[indices] for values in self.histories),
        )


class TrainingSet(NamedTuple):
    """What every member of one split is fitted on. Nothing in it derives from a held-out unit's readings.

    Attributes
    ----------
    inputs : MemberInputs
        A random sample of the at-risk rows, in random order, so any prefix is a random sample too. Its
        `telemetry` has every row of the training episodes, and no other.
    remaining_time, failed : ndarray of shape (n_samples,)
        The time from each history's last row to its episode's end, and whether that end is a failure.
    episodes : Episodes
        Indexed by `inputs.telemetry.episode`. Only the episodes that occur there may be read.
    column_names : sequence of str
        The names of the encoded columns. Empty if they are unknown.
    time_scale : float
        The median time for which a training episode was observed.
    times : ndarray of shape (n_times,)
        The forecaster's time grid, from 0 to the longest time for which an episode was observed.
    horizons : ndarray of shape (n_horizons,)
        The user's horizons, ascending. May be empty.
    """

    inputs: MemberInputs
    remaining_time: np.ndarray
    failed: np.ndarray
    episodes: Episodes
    column_names: Sequence[str]
    time_scale: float
    times: np.ndarray
    horizons: np.ndarray

    @property
    def is_truncated(self) -> np.ndarray:
        """A mask of the samples whose history starts after their episode's first row."""
        return self.inputs.start_rows > self.inputs.telemetry.find_episode_starts(self.inputs.rows)


class Member(Protocol):
    """A fitted model of the remaining life, which needs only NumPy and Numba to predict.

    Its class also has a static method `from_arrays(arrays, column_count)`, which validates and rebuilds what
    `to_arrays` returned, and raises ValueError for an invalid array.

    Attributes
    ----------
    kind : str
        Stored with the model, to select that class.
    """

    kind: ClassVar[str]

    def predict_survival(self, inputs: MemberInputs, times: np.ndarray) -> np.ndarray:
        """Return the probability of surviving `times` beyond each history's last row.

        Parameters
        ----------
        inputs : MemberInputs
            A sample's result must not depend on the other samples.
        times : ndarray of shape (n_times,)
            Any ascending times from 0 on.

        Returns
        -------
        ndarray of shape (n_samples, n_times)
            Finite and non-increasing, and 1 at time 0.
        """

    def explain(self, inputs: MemberInputs) -> np.ndarray:
        """Return how much each encoded column, and last the age, shortens the log remaining life.

        The shape is (n_samples, n_columns + 1). The reference is a typical training sample.
        """

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all of the model, as arrays that `numpy.savez` stores without pickling."""


class MemberLearner(Protocol):
    """Fits one member: once for each cross-validation split, and once on all episodes."""

    @property
    def name(self) -> str:
        """The member's name in the report."""

    def fit(self, data: TrainingSet, seconds: float, seed: int) -> Member | None:
        """Fit on one thread.

        Parameters
        ----------
        data : TrainingSet
        seconds : float
            The CPU time for this fit. Convert it to an amount of work by a fixed cost estimate, and never read
            the clock, so that equal arguments give equal results.
        seed : int
            Determines every random draw.

        Returns
        -------
        Member or None
            None if the model does not apply to `data`. Age alone then takes its place in that split.
        """
