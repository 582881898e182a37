"""Fitting the boosted hazard with LightGBM, which only training imports."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.features.events import infer_column_kinds, mark_recent_events
from harness.features.history import sample_truncated_starts
from harness.fleet.fleet import mark_group_ends, mark_group_starts
from harness.models.forecasting.boosted_hazard import BoostedHazard
from harness.models.forecasting.hazard_features import FailureClocks, HazardFeaturizer, find_stratum_columns
from harness.models.forecasting.hazard_sampling import Pairs, choose_bin_edges, sample_cases, sample_controls
from harness.models.forecasting.member import TrainingSet
from harness.models.forecasting.stored_trees import LEAF, StoredTrees
from harness.models.forecasting.training_set import find_at_risk_rows

MIN_FAILURE_COUNT = 3
MAX_INSPECTED_ROWS = 50_000  # for inferring the kinds of the columns
TRUNCATED_FRACTION, MAX_TRUNCATED_COUNT = 0.2, 3000
CLOCK_FOLD_COUNT = 5
CASE_FRACTION = 0.3  # of the pairs that the trees are fitted on
CANDIDATES_PER_PAIR = 6  # controls that the pilot model scores
PILOT_TREE_COUNT = 12
ROWS_PER_PAIR = 2
HORIZON_DECAY = 0.6
RECENT_EVENT_WINDOW = 0.03  # in units of the time scale
CELLS_PER_BATCH = 4_000_000
MIN_PAIR_COUNT, MAX_PAIR_COUNT = 600, 200_000
MIN_TREE_COUNT, MAX_TREE_COUNT = 15, 150
SECONDS_PER_CELL, SECONDS_PER_CELL_AND_TREE = 4e-7, 2e-9
TOTAL_LEARNING_RATE = 12.0  # over all trees
MAX_LEARNING_RATE = 0.4
# The weights count each failure about once in each bin, so the penalties are in numbers of failures.
BOOSTER_PARAMETERS = {
    "objective": "binary",
    "num_leaves": 20,
    "min_data_in_leaf": 10,
    "min_sum_hessian_in_leaf": 0.01,
    "lambda_l2": 3.0,
    "max_delta_step": 3.0,
    "feature_fraction": 0.8,
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    "use_missing": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class BoostingBudget(NamedTuple):
    """The size of a fit."""

    pair_count: int
    tree_count: int

    @staticmethod
    def from_seconds(seconds: float, feature_count: int) -> BoostingBudget:
        """Convert CPU time to work, by a fixed estimate of its cost."""
        tree_count = int(np.clip(80 * np.sqrt(seconds), MIN_TREE_COUNT, MAX_TREE_COUNT))
        pair_seconds = feature_count * (SECONDS_PER_CELL + tree_count * SECONDS_PER_CELL_AND_TREE)
        return BoostingBudget(
            int(np.clip(seconds / pair_seconds, MIN_PAIR_COUNT, MAX_PAIR_COUNT)), tree_count
        )


@dataclass(frozen=True)
class BoostedHazardLearner:
    """The `MemberLearner` of `BoostedHazard`. It samples the rows itself, since failures can be rare."""

    name: str = "boosted hazard"

    def fit(self, data: TrainingSet, seconds: float, seed: int) -> BoostedHazard | None:
        """Fit as `MemberLearner.fit` describes. Returns None with fewer than `MIN_FAILURE_COUNT` failures."""
        telemetry = data.inputs.telemetry
        rows = find_at_risk_rows(telemetry, data.episodes)
        if data.episodes.failed[np.unique(telemetry.episode[rows])].sum() < MIN_FAILURE_COUNT:
            return None
        rng = np.random.default_rng(seed)
        problem = _HazardProblem(data, rows, seconds, rng)
        cases, controls, budget = problem.cases, problem.controls, problem.budget
        if not len(controls.row):
            return None
        control_count = budget.pair_count - len(cases.row)
        if len(controls.row) > control_count:
            # Local case-control sampling: most controls are easy, so prefer those that a small model gets wrong.
            pilot_trees = problem.fit_trees(
                cases.subsample(np.ones(len(cases.row)), len(cases.row) / 2, rng),
                controls.subsample(controls.weight, control_count / 2, rng),
                PILOT_TREE_COUNT,
            )
            risk = controls.weight * problem.compute_hazard(pilot_trees, controls)
            controls = controls.subsample(risk / risk.sum() + 0.5 / len(risk), control_count, rng)
        trees = problem.fit_trees(cases, controls, budget.tree_count)
        return BoostedHazard(problem.featurizer, problem.intercepts, trees)


class _HazardProblem:
    """The sampled cases and candidate controls of the at-risk `rows`, and their features."""

    def __init__(self, data: TrainingSet, rows: np.ndarray, seconds: float, rng: np.random.Generator) -> None:
        self._data, self._rng = data, rng
        telemetry, episodes = data.inputs.telemetry, data.episodes
        episode = telemetry.episode[rows]
        remaining_time, failed = episodes.end[episode] - telemetry.age[rows], episodes.failed[episode]
        first_rows = np.flatnonzero(mark_group_starts(episode))
        spacing = remaining_time[first_rows].sum() / len(rows)
        kinds = infer_column_kinds(
            telemetry, np.sort(rng.choice(rows, min(len(rows), MAX_INSPECTED_ROWS), replace=False))
        )
        edges = choose_bin_edges(data.time_scale, data.times[-1], spacing, data.horizons)
        stratum_columns = find_stratum_columns(
            telemetry.values[rows[first_rows]], episodes.unit[episode[first_rows]], kinds
        )
        no_failures = FailureClocks(np.empty(0), np.empty((0, 0)))
        self.featurizer = HazardFeaturizer(kinds, data.time_scale, edges, stratum_columns, no_failures)
        self._feature_count = len(self.featurizer.get_source_columns(telemetry.values.shape[1]))
        self.budget = BoostingBudget.from_seconds(seconds, self._feature_count)

        widths = np.diff(edges)
        last_bin = (self.featurizer.tolerant_edges.searchsorted(remaining_time) - 1).clip(0, len(widths) - 1)
        last_exposure = ~failed * np.minimum((remaining_time - edges[last_bin]) / widths[last_bin], 1)
        pair_count = self.budget.pair_count
        # Each of the user's horizons depends on the bins before it.
        bin_importance = HORIZON_DECAY ** data.horizons.searchsorted(edges[1:])
        cases = sample_cases(last_bin, failed, bin_importance, int(CASE_FRACTION * pair_count), rng)
        # Most controls that resemble a case follow an event, so such rows get half of the sample.
        is_recent = mark_recent_events(telemetry, kinds, RECENT_EVENT_WINDOW * data.time_scale)[rows]
        row_importance = 1 + is_recent * len(rows) / max(is_recent.sum(), pair_count)
        controls = sample_controls(last_bin, last_exposure, row_importance, ROWS_PER_PAIR * pair_count, rng)
        controls = controls.subsample(
            bin_importance[controls.bin] ** 2, CANDIDATES_PER_PAIR * pair_count, rng
        )

        # From here on, a pair's row is an index into the sampled rows.
        failure_rows = np.flatnonzero(mark_group_ends(episode) & failed)
        sampled = np.unique(np.concatenate([cases.row, controls.row, failure_rows]))
        bin_weight = bin_importance * np.minimum(spacing / widths, 1)
        self.cases, self.controls = (
            Pairs(sampled.searchsorted(pairs.row), pairs.bin, pairs.weight * bin_weight[pairs.bin])
            for pairs in (cases, controls)
        )
        case_weight, control_weight = (
            np.bincount(pairs.bin, pairs.weight, len(widths)) + 0.1 for pairs in (self.cases, self.controls)
        )
        self.intercepts = np.log(case_weight / control_weight)
        failure_indices = sampled.searchsorted(failure_rows)
        self._summarize_rows(rows[sampled], failure_indices)
        self._fit_failure_clocks(
            episodes.unit[episode[sampled]], failure_indices, remaining_time[failure_rows]
        )

    def _summarize_rows(self, rows: np.ndarray, failure_indices: np.ndarray) -> None:
        """Truncate some histories, so that a degraded unit whose log has just begun is not forecast as new."""
        inputs = self._data.inputs
        start_rows = inputs.telemetry.find_episode_starts(rows)
        is_truncated = self._rng.random(len(rows)) < min(TRUNCATED_FRACTION, MAX_TRUNCATED_COUNT / len(rows))
        is_truncated[failure_indices] = False
        start_rows[is_truncated] = sample_truncated_starts(inputs.telemetry, rows[is_truncated], self._rng)
        self._summary = self.featurizer.summarize_histories(
            inputs.telemetry, inputs.standardized_values, start_rows, rows
        )

    def _fit_failure_clocks(
        self, unit: np.ndarray, failure_indices: np.ndarray, remaining_time: np.ndarray
    ) -> None:
        """Cross-fit over units: a pair's own failure must not enter its features."""
        clocks = (self._summary.clocks[failure_indices] + remaining_time[:, None]).T
        stratum = self._summary.stratum[failure_indices]
        self._fold = np.unique(unit, return_inverse=True)[1] % CLOCK_FOLD_COUNT

        def exclude_fold(fold: int | None) -> HazardFeaturizer:
            is_used = self._fold[failure_indices] != fold
            failure_clocks = FailureClocks.from_failures(stratum[is_used], clocks[:, is_used])
            return self.featurizer._replace(failure_clocks=failure_clocks)

        self._fold_featurizers = [exclude_fold(fold) for fold in range(CLOCK_FOLD_COUNT)]
        self.featurizer = exclude_fold(None)

    def _build_features(self, pairs: Pairs) -> np.ndarray:
        features = np.empty((len(pairs.row), self._feature_count), np.float32)
        for fold, featurizer in enumerate(self._fold_featurizers):
            in_fold = self._fold[pairs.row] == fold
            features[in_fold] = featurizer.build_pair_features(
                self._summary, pairs.row[in_fold], pairs.bin[in_fold]
            )
        return features

    def compute_hazard(self, trees: StoredTrees, pairs: Pairs) -> np.ndarray:
        """Return the probability that each pair is a case."""
        log_odds = self.intercepts[pairs.bin]
        batch_count = 1 + len(log_odds) * self._feature_count // CELLS_PER_BATCH
        for batch in np.array_split(np.arange(len(log_odds)), batch_count):
            log_odds[batch] += trees.sum_leaf_values(self._build_features(pairs.select_pairs(batch)))
        return np.exp(-np.logaddexp(0, -log_odds))

    def fit_trees(self, cases: Pairs, controls: Pairs, tree_count: int) -> StoredTrees:
        """Boost `tree_count` trees from the intercepts."""
        import lightgbm  # slow to import, and `predict` does not need it

        pairs = Pairs._make(map(np.concatenate, zip(cases, controls, strict=True)))
        dataset = lightgbm.Dataset(
            self._build_features(pairs),
            label=np.arange(len(pairs.row)) < len(cases.row),
            weight=pairs.weight,
            init_score=self.intercepts[pairs.bin],
        )
        # A fold with more failures on a clock has a lower cross-fitted fraction, which the trees must not learn.
        is_fraction = np.zeros(self._feature_count, int)
        is_fraction[-1 - self._summary.clocks.shape[1] : -1] = 1
        parameters = BOOSTER_PARAMETERS | {
            "monotone_constraints": is_fraction.tolist(),
            "learning_rate": min(TOTAL_LEARNING_RATE / tree_count, MAX_LEARNING_RATE),
            "seed": int(self._rng.integers(2**31)),
        }
        return convert_booster(lightgbm.train(parameters, dataset, tree_count))


def convert_booster(booster: Any) -> StoredTrees:
    """Convert a `lightgbm.Booster` that was trained on finite numeric features.

    An inner node's value is the mean of its leaves' values, weighted by their Hessians.
    """
    nodes: list[Any] = []

    def add_subtree(node: dict[str, Any]) -> tuple[int, float, float]:
        """Append the nodes in preorder, and return the root's index, value and weight."""
        index = len(nodes)
        if "leaf_value" in node:
            nodes.append((LEAF, 0.0, 0, 0, node["leaf_value"]))
            return index, node["leaf_value"], max(node.get("leaf_weight", 0), 1e-12)
        nodes.append(None)
        children, values, weights = zip(
            add_subtree(node["left_child"]), add_subtree(node["right_child"]), strict=True
        )
        value = (values[0] * weights[0] + values[1] * weights[1]) / sum(weights)
        nodes[index] = node["split_feature"], node["threshold"], *children, value
        return index, value, sum(weights)

    roots = [add_subtree(tree["tree_structure"])[0] for tree in booster.dump_model()["tree_info"]]
    return StoredTrees.from_nodes(roots, *zip(*nodes, strict=True))
