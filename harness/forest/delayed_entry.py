"""Forests for units that came under observation at some age (delayed entry, or left truncation).

A leaf's Kaplan-Meier curve is uninformative there, since at most ages it has one member at risk, or none. So the
trees are grown on each unit's exposure: the fleet's cumulative hazard over the ages at which it was observed. A
row's leaves are pooled to give the ratio of observed to expected events in each age band, and that ratio scales
the fleet's hazard.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.survival.dataset import SurvivalDataset
from harness.survival.kaplan_meier import compute_log_survival_decrements, fit_kaplan_meier
from harness.survival.prediction import SurvivalPrediction

MAX_BAND_COUNT = 8
EVENTS_PER_BAND = 25
# A band's hazard ratio is shrunk towards the all-ages ratio, with this fraction of the mean band exposure as weight.
SHRINKAGE = 0.1


class AgeBands(NamedTuple):
    """The fleet's hazard, divided into age bands with similar event counts."""

    times: np.ndarray  # the ages at which training units failed
    hazard: np.ndarray  # the fleet's discrete hazard at each of `times`
    end_indices: np.ndarray  # by band: its exclusive end index in `times`

    @staticmethod
    def from_data(data: SurvivalDataset, train_indices: np.ndarray) -> AgeBands:
        """Estimate the hazard and the bands from the `train_indices` of `data`."""
        train = data.select_samples(train_indices)
        curve = fit_kaplan_meier(train.time, train.event, train.entry)
        cumulative_events = curve.event_counts.cumsum()
        band_count = int(np.clip(cumulative_events[-1] // EVENTS_PER_BAND, 1, MAX_BAND_COUNT))
        ends = cumulative_events.searchsorted(np.linspace(0, cumulative_events[-1], band_count + 1)[1:]) + 1
        return AgeBands(curve.times, curve.hazard, np.unique(ends))

    @property
    def starts(self) -> np.ndarray:
        """The index in `times` at which each band starts."""
        return np.append(0, self.end_indices[:-1])

    def compute_exposure_table(self, data: SurvivalDataset) -> np.ndarray:
        """Tabulate each sample's events and exposure by age band.

        Returns
        -------
        ndarray of shape (n_samples, n_blocks * n_bands)
            The blocks are the event indicator, the exposure and, with competing risks, each cause's indicator.
        """
        assert data.entry is not None
        entry_index, exit_index = (
            self.times.searchsorted(ages, "right")[:, None] for ages in (data.entry, data.time)
        )
        cumulative_hazard = np.append(0, self.hazard.cumsum())
        exposure = (
            cumulative_hazard[exit_index.clip(self.starts, self.end_indices)]
            - cumulative_hazard[entry_index.clip(self.starts, self.end_indices)]
        )
        events = data.event[:, None] & (self.starts < exit_index) & (exit_index <= self.end_indices)
        cause_codes = range(1, len(data.causes.names) + 1) if data.causes.is_multiple else ()
        return np.hstack(
            [events, exposure, *(events & (data.status == cause_code)[:, None] for cause_code in cause_codes)]
        )

    def _split_blocks(self, exposure_table: np.ndarray) -> list[np.ndarray]:
        return np.hsplit(exposure_table, exposure_table.shape[1] // len(self.end_indices))

    def compute_excess_events(self, exposure_table: np.ndarray, cause_codes: Sequence[int]) -> np.ndarray:
        """Return each row's observed minus expected events of `cause_codes`, which count from 1."""
        events, exposure, *events_by_cause = self._split_blocks(exposure_table)
        target_events = (
            np.sum([events_by_cause[cause_code - 1] for cause_code in cause_codes], axis=0)
            if events_by_cause
            else events
        )
        return target_events.sum(axis=1) - exposure @ (target_events.sum(axis=0) / events.sum(axis=0))

    def build_exposure_dataset(self, data: SurvivalDataset) -> tuple[SurvivalDataset, np.ndarray]:
        """Return `data` with exposure as its time, on which trees are grown, and the exposure table by position."""
        exposure_table = self.compute_exposure_table(data)
        # Rounded, so that equal exposures tie regardless of summation order.
        exposure_data = replace(
            data, time=self._split_blocks(exposure_table)[1].sum(axis=1).round(12), entry=None
        )
        return exposure_data, exposure_table[np.argsort(exposure_data.ranked.position)]

    def predict(
        self, leaf_means: np.ndarray, times: np.ndarray, entry: np.ndarray | None
    ) -> SurvivalPrediction:
        """Predict survival by scaling the fleet's hazard in each band.

        Parameters
        ----------
        leaf_means : ndarray of shape (n_samples, n_blocks * n_bands)
            The exposure table, averaged over each sample's leaves.
        times : ndarray of shape (n_times,)
            Ascending times after `entry`.
        entry : ndarray of shape (n_samples,) or None
            The age that each sample has survived to. None predicts from age 0.
        """
        events, expected_events, *events_by_cause = self._split_blocks(leaf_means)
        exposure = expected_events.sum(axis=1, keepdims=True)
        prior_exposure = SHRINKAGE * exposure / len(self.end_indices) + 1e-12
        overall_ratio = (events.sum(axis=1, keepdims=True) + 1e-12) / (exposure + 1e-12)
        hazard_ratio = (events + prior_exposure * overall_ratio) / (expected_events + prior_exposure)
        # Scaling a band's hazard-weighted mean hazard is exact if the band has one age, or if the ratio is 1.
        mean_hazard = np.add.reduceat(self.hazard**2, self.starts) / np.add.reduceat(self.hazard, self.starts)
        exponent = compute_log_survival_decrements(
            hazard_ratio * mean_hazard
        ) / compute_log_survival_decrements(mean_hazard)
        fleet_cumulative_hazard = np.append(0, compute_log_survival_decrements(self.hazard).cumsum())
        band_hazard = exponent * (
            fleet_cumulative_hazard[self.end_indices] - fleet_cumulative_hazard[self.starts]
        )
        # Within a band, a row's -log survival is `offset + exponent * fleet_cumulative_hazard`.
        offset = band_hazard.cumsum(axis=1) - band_hazard - exponent * fleet_cumulative_hazard[self.starts]
        row_indices = np.arange(len(leaf_means))

        def compute_cumulative_hazard(time_index: np.ndarray) -> np.ndarray:
            band = self.end_indices.searchsorted(time_index)
            return (
                offset[row_indices, band] + exponent[row_indices, band] * fleet_cumulative_hazard[time_index]
            )

        start_index = np.zeros(1, int) if entry is None else self.times.searchsorted(entry, "right")
        end_index = self.times.searchsorted(times[:, None] + (0 if entry is None else entry), "right")
        prediction = SurvivalPrediction.from_hazard(
            times, (compute_cumulative_hazard(end_index) - compute_cumulative_hazard(start_index)).T
        )
        if entry is None:
            remaining_time_counts = len(self.times) - np.arange(len(self.times))
            prediction = prediction._replace(
                risk=hazard_ratio @ np.add.reduceat(self.hazard * remaining_time_counts, self.starts)
            )
        if not events_by_cause:
            return prediction
        # A band's failure probability is divided among the causes in proportion to the leaves' events in it.
        cause_totals = np.sum(events_by_cause, axis=2, keepdims=True) + 1e-12
        cause_fractions = events_by_cause + SHRINKAGE * cause_totals / len(self.end_indices)
        cause_fractions /= cause_fractions.sum(axis=0)
        survival_at_edges = [
            np.exp(
                compute_cumulative_hazard(start_index)
                - compute_cumulative_hazard(np.clip(edge, start_index, end_index))
            )
            for edge in (0, *self.end_indices)
        ]
        incidences = np.einsum("btr,crb->ctr", -np.diff(survival_at_edges, axis=0), cause_fractions)
        risks = (
            prediction.risk * (cause_totals / cause_totals.sum(axis=0))[..., 0]
            if entry is None
            else incidences.sum(axis=1)
        )
        return prediction._replace(
            by_cause=tuple(
                SurvivalPrediction(times, 1 - incidence.T, risk)
                for risk, incidence in zip(risks, incidences, strict=True)
            )
        )
