"""A discrete-time hazard from boosted trees, as a member of the forecaster.

The trees give the log odds of failure within a bin of the time ahead, given survival until that bin. Nothing
ties one bin to the next, so a curve can drop at once where failures follow an alarm or a schedule.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.models.forecasting.hazard_features import HazardFeaturizer
from harness.models.forecasting.member import MemberInputs
from harness.models.forecasting.stored_trees import StoredTrees
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array

CELLS_PER_BATCH = 2_000_000
INTEGRATION_STEP_COUNT = 16


@dataclass(frozen=True)
class BoostedHazard:
    """A fitted `Member`.

    Attributes
    ----------
    featurizer : HazardFeaturizer
    intercepts : ndarray of shape (n_bins,)
        The log odds to which the trees' values are added.
    trees : StoredTrees
    """

    featurizer: HazardFeaturizer
    intercepts: np.ndarray
    trees: StoredTrees

    kind: ClassVar[str] = "boosted_hazard"

    def predict_survival(self, inputs: MemberInputs, times: np.ndarray) -> np.ndarray:
        """Return survival of shape (n_samples, n_times). It is linear in each bin, and exponential after the last."""
        edges = self.featurizer.edges
        bins = (edges.searchsorted(times) - 1).clip(0, len(edges) - 2)
        fraction = (times - edges[bins]) / np.diff(edges)[bins]
        survival = np.empty((len(inputs.rows), len(times)))
        for batch, features in self._iter_pair_features(inputs):
            at_edges = _compute_edge_survival(self._compute_log_odds(features))
            start, end = at_edges[:, bins], at_edges[:, bins + 1]
            last_bin_survival = at_edges[:, -1:] / np.maximum(at_edges[:, -2:-1], 1e-300)
            survival[batch] = start + (end - start) * np.minimum(fraction, 1)
            survival[batch] *= last_bin_survival ** (fraction - 1).clip(0)
        return np.minimum.accumulate(survival, axis=1)  # rounding errors can break monotonicity

    def explain(self, inputs: MemberInputs) -> np.ndarray:
        """Return how much each encoded column, and last the age, shortens the log of the mean remaining life.

        Each bin's log odds are attributed along the trees' paths. Integrated gradients then carry those
        attributions to the mean, so they sum to its change. The shape is (n_samples, n_columns + 1).
        """
        column_count = inputs.telemetry.values.shape[1]
        is_source = self.featurizer.get_source_columns(column_count)[:, None] == np.arange(column_count + 1)
        widths = np.diff(self.featurizer.edges)
        attributions = np.empty((len(inputs.rows), column_count + 1))
        for batch, features in self._iter_pair_features(inputs):
            log_odds = self._compute_log_odds(features)
            contributions = self.trees.compute_contributions(features) @ is_source.astype(np.float32)
            contributions = contributions.reshape(*log_odds.shape, -1)
            fractions = (np.arange(INTEGRATION_STEP_COUNT) + 0.5) / INTEGRATION_STEP_COUNT
            total = contributions.sum(axis=2)
            gradient = np.mean(
                [_compute_log_mean_gradient(log_odds - fraction * total, widths) for fraction in fractions],
                axis=0,
            )
            attributions[batch] = -np.einsum("sb,sbc->sc", gradient, contributions)
        return attributions

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model as arrays that `numpy.savez` stores without pickling."""
        arrays = self.featurizer.to_arrays() | add_prefix("trees", self.trees.to_arrays())
        return arrays | {"intercepts": self.intercepts}

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> BoostedHazard:
        """Rebuild what `to_arrays` returned. Raises ValueError if an array is missing or invalid."""
        featurizer = HazardFeaturizer.from_arrays(arrays, column_count)
        feature_count = len(featurizer.get_source_columns(column_count))
        return BoostedHazard(
            featurizer,
            get_validated_array(arrays, "intercepts", len(featurizer.edges) - 1),
            StoredTrees.from_arrays(select_prefix("trees", arrays), feature_count),
        )

    def _compute_log_odds(self, features: np.ndarray) -> np.ndarray:
        return self.intercepts + self.trees.sum_leaf_values(features).reshape(-1, len(self.intercepts))

    def _iter_pair_features(self, inputs: MemberInputs) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield batches of samples, with their features in every bin, ordered by sample and then by bin."""
        if not len(inputs.rows):
            return
        summary = self.featurizer.summarize_histories(
            inputs.telemetry, inputs.standardized_values, inputs.start_rows, inputs.rows
        )
        bin_count = len(self.intercepts)
        batch_size = max(1, CELLS_PER_BATCH // (bin_count * summary.features.shape[1]))
        for start in range(0, len(inputs.rows), batch_size):
            stop = min(start + batch_size, len(inputs.rows))
            histories, bins = np.divmod(np.arange(start * bin_count, stop * bin_count), bin_count)
            yield slice(start, stop), self.featurizer.build_pair_features(summary, histories, bins)


def _compute_edge_survival(log_odds: np.ndarray) -> np.ndarray:
    """Return survival at the edges, of shape (n_samples, n_bins + 1)."""
    return np.exp(-np.pad(np.logaddexp(0, log_odds).cumsum(axis=1), ((0, 0), (1, 0))))


def _compute_log_mean_gradient(log_odds: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the gradient of the log of the area under the survival curve with respect to `log_odds`."""
    edge_weights = (np.append(widths, 0) + np.append(0, widths)) / 2
    area_from_edge = (_compute_edge_survival(log_odds) * edge_weights)[:, ::-1].cumsum(axis=1)[:, ::-1]
    return -(1 + np.tanh(log_odds / 2)) / 2 * area_from_edge[:, 1:] / area_from_edge[:, :1]
