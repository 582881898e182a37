"""The Random Survival Forest as a learner and as a saved model, on either engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, cast, override

import numpy as np

from harness.features.encoding import FeatureEncoder
from harness.forest.archive import read_trees, serialize_trees
from harness.forest.delayed_entry import AgeBands
from harness.forest.engines.registry import load_engine
from harness.forest.explanations.shap import compute_shap_values
from harness.forest.hyperparameters import Hyperparameters
from harness.forest.leaf_means import LeafMeans
from harness.forest.leaves import (
    build_single_leaf_tree,
    compute_leaf_means,
    compute_leaf_risks,
)
from harness.forest.nodes import Nodes
from harness.forest.pruning import PruningGrid
from harness.forest.timeline import Timeline
from harness.forest.trees import Trees
from harness.models.exposure import build_exposure_dataset, fit_age_bands, needs_exposure
from harness.survival.dataset import Causes, ModelInputs, SurvivalDataset
from harness.survival.learner import Learner, LearnerTags
from harness.survival.prediction import CurveKind, SurvivalPrediction
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.parallel import resolve_job_count
from harness.utils.stored_arrays import Arrays, get_validated_array

# TreeSHAP costs samples times nodes. Naming a unit's reasons needs only the first trees, up to this many nodes.
MAX_EXPLAINED_NODES, MIN_EXPLAINED_TREES = 200_000, 30
# Below this product of samples and nodes, importing joblib to count the cores takes longer than threads save.
MIN_PARALLEL_NODE_VISITS = 30_000_000
# The stored keys of the fields of AgeBands.
AGE_BAND_KEYS = ("times", "hazard", "ends")
NO_TIMES = np.empty(0)


@dataclass(frozen=True)
class FittedForest:
    """A forest on right-censored data. It is a `SnapshotModel` if `trees` is `Trees`, and not held in R."""

    trees: Any  # an engine's `Forest`
    curve: CurveKind = CurveKind.SURVIVAL

    kind: ClassVar[str] = "forest"
    uses_history: ClassVar[bool] = False

    @property
    def times(self) -> np.ndarray:
        """The event times at which its curves step."""
        return self.trees.times

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict the mean over trees of each sample's leaf curve."""
        return self.trees.predict(inputs.features, times, self.curve)

    def predict_out_of_bag(self, data: SurvivalDataset, times: np.ndarray) -> SurvivalPrediction:
        """Predict each training sample from the trees that did not draw it."""
        return self.trees.predict_out_of_bag(data, times, self.curve)

    def compute_risk(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the mortality or, for some causes among others, the time lost to them."""
        return (
            self._pool_causes(causes)
            .predict(inputs.features, NO_TIMES)
            .select_causes(causes.target_codes)
            .risk
        )

    def explain(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the Shapley values of `compute_risk`."""
        trees = _select_first_trees(self._pool_causes(causes))
        risks = compute_leaf_risks(trees)
        leaf_values = (
            risks[:, 0] if risks.shape[1] == 1 else risks[:, np.array(causes.target_codes) - 1].sum(axis=1)
        )
        return _explain_samples(trees, leaf_values, inputs.features)

    def get_attribution_scale(self, mean_risk: float, causes: Causes) -> float:
        """Return the factor that converts `explain` to units of risk, given the mean training risk."""
        return 1.0

    def get_growth_data(self, data: SurvivalDataset) -> SurvivalDataset:
        """Return what the trees were grown on, given the training data."""
        return data

    def assign_causes(self, data: SurvivalDataset) -> FittedForest:
        """Return the same trees, with leaves that tell apart the causes of the training `data`."""
        timeline = Timeline.from_data(data, np.arange(len(data)))._replace(time_grid=self.times)
        return replace(self, trees=self.trees._replace(timeline=timeline))

    def to_arrays(self) -> dict[str, Any]:
        """Return the trees, as arrays."""
        return serialize_trees(self.trees)

    def _pool_causes(self, causes: Causes) -> Trees:
        """Where every cause is of interest, return the trees as if there were one."""
        if len(causes.target_codes) < len(causes.names):
            return self.trees
        return self.trees._replace(timeline=self.trees.timeline.pooled)


@dataclass(frozen=True)
class ExposureForest:
    """A forest that is grown on exposure, where `needs_exposure`. `FittedForest` documents the methods."""

    trees: Trees
    bands: AgeBands
    exposure_table: np.ndarray  # by training position: failures and exposure in each band

    kind: ClassVar[str] = "forest"
    uses_history: ClassVar[bool] = False

    @property
    def times(self) -> np.ndarray:
        """The ages at which training units failed."""
        return self.bands.times

    @cached_property
    def _leaf_means(self) -> LeafMeans:
        return LeafMeans.from_values(self.trees, self.exposure_table)

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict survival for `times` after each sample's entry age, or from age 0."""
        return self.bands.predict(self._leaf_means.predict(inputs.features), times, inputs.entry)

    def predict_out_of_bag(self, data: SurvivalDataset, times: np.ndarray) -> SurvivalPrediction:
        """Predict each training sample from the trees that did not draw it. The fleet's hazard does include it."""
        (leaf_means,) = next(
            PruningGrid(self.trees, [1], [None]).iter_leaf_means(
                self.get_growth_data(data), cast(Any, None), self.exposure_table, [len(self.trees.members)]
            )
        )
        return self.bands.predict(leaf_means, times, data.entry)

    def compute_risk(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the mortality of the failures of interest."""
        return self.predict(inputs, NO_TIMES).select_causes(causes.target_codes).risk

    def explain(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the Shapley values of a leaf's excess failures, since the risk is a ratio and no mean over trees."""
        trees = _select_first_trees(self.trees)
        excess = compute_leaf_means(
            trees, self.bands.compute_excess_events(self.exposure_table, causes.target_codes)
        )
        return _explain_samples(trees, excess, inputs.features)

    def get_attribution_scale(self, mean_risk: float, causes: Causes) -> float:
        """Return the risk per failure: twice the mean number of failures is about twice the mean risk."""
        events, _, *by_cause = (
            self.exposure_table.mean(axis=0).reshape(-1, len(self.bands.end_indices)).sum(axis=1)
        )
        return mean_risk / (sum(by_cause[code - 1] for code in causes.target_codes) if by_cause else events)

    def get_growth_data(self, data: SurvivalDataset) -> SurvivalDataset:
        """Return the training data with exposure in place of time."""
        return build_exposure_dataset(self.bands, data)[0]

    def assign_causes(self, data: SurvivalDataset) -> ExposureForest:
        """Return the same trees, with tallies that tell apart the causes of the training `data`."""
        return replace(self, exposure_table=build_exposure_dataset(self.bands, data)[1])

    def to_arrays(self) -> dict[str, Any]:
        """Return the trees, bands and tallies, as arrays."""
        entry = name_fields(self.bands, AGE_BAND_KEYS) | {"tallies": self.exposure_table}
        return serialize_trees(self.trees) | add_prefix("entry", entry)


type AnyForest = FittedForest | ExposureForest


@dataclass(frozen=True)
class ForestLearner(Learner):
    """The forest with those hyperparameters, grown by that engine. `r_options` go to `rfsrc` unchanged."""

    hyperparameters: Hyperparameters
    engine: str = "fast"
    curve: CurveKind = CurveKind.SURVIVAL
    thread_count: int = 1
    r_options: Mapping[str, Any] = field(default_factory=dict)

    tags = LearnerTags(factors=True, competing_risks=True, sample_weights=True, interval_censoring=True)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> AnyForest:
        engine, arguments = (
            load_engine(self.engine),
            (train_indices, self.hyperparameters, seed, self.thread_count),
        )
        if not needs_exposure(data):
            return FittedForest(engine.grow_forest(data, *arguments, **self.r_options), self.curve)
        bands = fit_age_bands(data, train_indices)
        exposed, tallies = build_exposure_dataset(bands, data)
        return ExposureForest(engine.grow_tree_arrays(exposed, *arguments, **self.r_options), bands, tallies)


def build_forest(
    engine: str = "fast", curve: CurveKind = CurveKind.SURVIVAL, **hyperparameters: Any
) -> ForestLearner:
    """Build the learner from keyword arguments, as the registry does."""
    return ForestLearner(Hyperparameters(**hyperparameters), engine, curve)


def fit_single_leaf(data: SurvivalDataset) -> AnyForest:
    """Return the Kaplan-Meier, Aalen-Johansen or Turnbull curve of all samples, as a forest with no split."""
    if not needs_exposure(data):
        return FittedForest(build_single_leaf_tree(data))
    bands = fit_age_bands(data, np.arange(len(data)), smooth=False)
    exposed, tallies = build_exposure_dataset(bands, data)
    return ExposureForest(build_single_leaf_tree(exposed), bands, tallies)


def load_forest(arrays: Arrays, encoding: FeatureEncoder, cause_count: int) -> AnyForest:
    """Rebuild a forest from its `to_arrays`. Raises ValueError if they are inconsistent."""
    trees = read_trees(arrays, encoding)
    if not (entry := select_prefix("entry", arrays)):
        if trees.timeline.cause_count != cause_count:
            raise ValueError(f"causes must be {cause_count}, got {trees.timeline.cause_count}")
        return FittedForest(trees)
    times, ends = (
        get_validated_array(entry, "times", None),
        get_validated_array(entry, "ends", None, positive=True),
    )
    if ends[-1] != len(times) or (np.diff(ends) <= 0).any():
        raise ValueError(f"entry.ends must be strictly increasing and end at len(entry.times)={len(times)}")
    bands = AgeBands(times, get_validated_array(entry, "hazard", len(times), positive=True), ends)
    block_count = 2 + cause_count * (cause_count > 1)
    tallies = get_validated_array(entry, "tallies", len(trees.timeline.time_index), block_count * len(ends))
    return ExposureForest(trees, bands, tallies)


def _explain_samples(trees: Trees, leaf_values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return SHAP values, computed on every available core if there are many."""
    is_large = len(features) * len(leaf_values) >= MIN_PARALLEL_NODE_VISITS
    return compute_shap_values(trees, leaf_values, features, resolve_job_count(None if is_large else 1))


def _select_first_trees(trees: Trees) -> Trees:
    roots = trees.nodes.root_offsets
    tree_count = min(len(roots) - 1, max(MIN_EXPLAINED_TREES, int(roots.searchsorted(MAX_EXPLAINED_NODES))))
    nodes = Nodes._make(
        [*(array[: roots[tree_count]] for array in trees.nodes[:-1]), trees.nodes.bitset_words]
    )
    return trees._replace(nodes=nodes, members=trees.members[:tree_count])


class SweepPredictor:
    """Predicts from one large forest as each of the smaller forests in it would.

    Parameters
    ----------
    data : SurvivalDataset
        The encoded samples. The attribute of this name holds what the forest must be grown on.
    train_indices : ndarray of int
    inputs : ModelInputs or None
        The samples to predict, or None for the training samples, out of bag.
    times : ndarray of shape (n_times,)
    curve : CurveKind
    """

    def __init__(
        self,
        data: SurvivalDataset,
        train_indices: np.ndarray,
        inputs: ModelInputs | None,
        times: np.ndarray,
        curve: CurveKind,
    ) -> None:
        self.data, self._inputs, self._times, self._curve = data, inputs, times, curve
        self._entry = data.entry
        self._bands = fit_age_bands(data, train_indices) if needs_exposure(data) else None
        if self._bands:
            self.data, self._tallies = build_exposure_dataset(self._bands, data)

    def predict_truncated(
        self, cuts: PruningGrid, tree_counts: Sequence[int]
    ) -> Iterator[list[SurvivalPrediction]]:
        """Yield, for each of the ascending `tree_counts`, the prediction under each of the forest's truncations."""
        inputs = self._inputs
        features: Any = inputs and inputs.features
        if self._bands is None:
            yield from cuts.iter_predictions(self.data, features, self._times, self._curve, tree_counts)
        else:
            entry = self._entry if inputs is None else inputs.entry
            for by_cut in cuts.iter_leaf_means(self.data, features, self._tallies, tree_counts):
                yield [self._bands.predict(tallies, self._times, entry) for tallies in by_cut]
