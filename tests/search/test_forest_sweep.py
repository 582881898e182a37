import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_edge_case_data, make_survival_data, write_study
from scipy import stats

from harness import grid
from harness.forest.engines.fast import engine as fast
from harness.forest.hyperparameters import SINGLE_CAUSE_RULES, Hyperparameters
from harness.forest.pruning import PruningGrid
from harness.metrics.brier import CensoringWeights
from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.models.registry import FOREST
from harness.search.forest_sweep import OUT_OF_BAG_TIME_COUNT, get_largest_forest, sweep_out_of_bag
from harness.search.grid_search import ModelEvaluator
from harness.search.nested import derive_outer_seeds
from harness.search.space import SearchSpace
from harness.studies.study import Study
from harness.studies.tasks import StudyContext, Trial, score_outer_fold
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind
from harness.utils.pickling import Pickled
from harness.utils.sampling import sample_evenly


def make_problem(data, metrics="horizon"):
    return Problem.from_data(data, EvaluationConfig(scorer=metrics))


def compute_trial_scores(problem, trial, engine="fast"):
    return tuple(
        ModelEvaluator(FOREST, problem, engine)
        .score_configuration(trial.configuration, trial.fold_seed)
        .values()
    )


def sweep_space(problem, space, fold_seed, engine):
    return ModelEvaluator(FOREST, problem, engine).score_space(space, fold_seed)


def make_context(data):
    return StudyContext({"d": make_problem(data)}, Pickled(FOREST), Study.from_file("table3").columns)


def make_space(data, **values):
    return SearchSpace.from_default(Hyperparameters(ntree=20), values, data.feature_count)


@pytest.mark.parametrize("rule", SINGLE_CAUSE_RULES)
@pytest.mark.parametrize("metrics", ["horizon", "mlr3"])
def test_unpruned_sweep_score_equals_direct_fit(cmapss_datasets, rule, metrics):
    problem = make_problem(cmapss_datasets["FD002"], metrics)
    space = make_space(
        problem.data, ntree=[30, 7], nodesize=[9, 3, 90], nodedepth=[2, None], splitrule=[rule]
    )
    swept = sweep_space(problem, space, 11, "fast").reshape(-1, 2)
    unpruned = get_largest_forest(space, 0)
    assert tuple(swept[list(space).index(unpruned)]) == compute_trial_scores(problem, Trial(unpruned, 30, 11))


def predict_pruned_reference(data, trees, test_features, times, nodesize, depth, ntree):
    nodes = iter(zip(trees.nodes.feature, trees.nodes.threshold, strict=True))

    def read_subtree():
        feature, cut = next(nodes)
        return None if feature < 0 else (feature, cut, read_subtree(), read_subtree())

    hazard, survival = (
        np.zeros((len(times), len(test_features))),
        np.ones((ntree, len(times), len(test_features))),
    )
    for in_bag_indices, tree_survival in zip(trees.members, survival, strict=False):
        root = read_subtree()
        for row_index, row in enumerate(test_features):
            node, members, level = root, np.argsort(data.ranked.position)[in_bag_indices], 0
            while node and len(members) >= 2 * nodesize and level != depth:
                goes_left = row[node[0]] <= node[1]
                members = members[(data.features[members, node[0]] <= node[1]) == goes_left]
                node, level = node[2 if goes_left else 3], level + 1
            failure_times = data.time[members[data.event[members]]]
            for time in np.unique(failure_times):
                hazard_increment = (failure_times == time).sum() / (data.time[members] >= time).sum()
                hazard[times >= time, row_index] += hazard_increment / ntree
                tree_survival[times >= time, row_index] *= 1 - hazard_increment
    return {CurveKind.HAZARD: hazard, CurveKind.SURVIVAL: survival.mean(axis=0)}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("curve", CurveKind)
def test_pruned_predictions_match_reference(seed, curve):
    data, train = make_edge_case_data(np.random.default_rng(seed), 70), np.arange(70)
    nodesizes, depths, ntrees = [4, 1, 9, 22, 23, 50], [None, 0, 2, 3, 40], [2, 5]
    trees = fast.grow_forest(data, train, Hyperparameters(5, nodesize=1), seed + 1)
    cuts, test_features, times = (
        PruningGrid(trees, nodesizes, depths),
        data.features[:6],
        np.unique(data.time)[::3],
    )
    for ntree, predictions in zip(
        ntrees, cuts.iter_predictions(data, test_features, times, curve, ntrees), strict=True
    ):
        for (nodesize_index, nodesize), (depth_index, depth) in itertools.product(
            enumerate(nodesizes), enumerate(depths)
        ):
            expected = predict_pruned_reference(data, trees, test_features, times, nodesize, depth, ntree)
            np.testing.assert_allclose(
                predictions[cuts.index[nodesize_index, depth_index]].values.T, expected[curve], atol=1e-12
            )


def test_engines_give_identical_sweeps(rfsrc_engine, cmapss_datasets):
    problem = make_problem(cmapss_datasets["FD004"])
    values = {"ntree": [5, 12], "mtry": [1, 9], "nodesize": [5, 25, 95], "nodedepth": [2, 5, 15]}
    space = make_space(problem.data, **values, splitrule=SINGLE_CAUSE_RULES)
    np.testing.assert_array_equal(
        sweep_space(problem, space, 3, "fast"), sweep_space(problem, space, 3, "rfsrc")
    )


@pytest.mark.slow
def test_swept_and_direct_scores_agree_in_distribution(cmapss_datasets):
    problem, seeds = make_problem(cmapss_datasets["FD002"]), range(1, 81)
    space = make_space(problem.data, ntree=[10, 30], nodesize=[5, 25], nodedepth=[2, 15])
    swept = np.array([sweep_space(problem, space, seed, "fast").reshape(-1, 2) for seed in seeds])
    direct = np.array(
        [
            [
                compute_trial_scores(problem, Trial(configuration, configuration.ntree, seed))
                for configuration in space
            ]
            for seed in seeds
        ]
    )
    pruned_indices = [
        index for index, configuration in enumerate(space) if configuration != get_largest_forest(space, 0)
    ]
    swept, direct = swept[:, pruned_indices], direct[:, pruned_indices]
    assert (swept != direct).mean() > 0.9
    significance_level = 0.01 / swept[0].size
    assert stats.ttest_rel(swept, direct).pvalue.min() > significance_level
    assert stats.ks_2samp(swept, direct).pvalue.min() > significance_level
    # The test can tell configurations apart.
    assert stats.ttest_rel(swept[:, 0], direct[:, 2]).pvalue.min() < significance_level


def test_sweep_study_is_confirmed_by_r(rfsrc_engine, cmapss_datasets):
    result = grid(write_study(search="sweep", scoring="repeats = 2\nnested = 1"))
    assert result.confirmed_by_r
    assert set(result.audit.query("why != 'default'")["kind"]) == {"swept"}
    assert result.corrected["outer_folds"].tolist() == [5, 5]


def score_outer_folds(data, space, repeat_count):
    context, default = make_context(data), Hyperparameters(50, 3)
    return [
        score_outer_fold(context, "d", "fast", space, default, 1, seed, fold)
        for seed in derive_outer_seeds(1, repeat_count)
        for fold in range(5)
    ]


def compute_gain_intervals(folds):
    gains = np.array([np.subtract(fold["tuned"], fold["default"]) for fold in folds]) * [1, -1]
    return [compute_mean_interval(column, 5) for column in gains.T]


@pytest.mark.slow
def test_nested_gain_removes_selection_bias_on_noise():
    naive_gains, covers_zero = [], []
    for seed in range(20):
        data = make_survival_data(100, 8, seed, signal=0)
        space = make_space(data, ntree=[10, 50], mtry=[1, 3, 8], nodesize=[2, 5, 15], nodedepth=[1, 3, None])
        scores = sweep_space(make_problem(data), space, 1, "fast").reshape(-1, 2) * [1, -1]
        naive_gains.append(scores.max(axis=0) - scores[list(space).index(Hyperparameters(50, 3))])
        covers_zero.append(
            [low <= 0 <= high for _, low, high in compute_gain_intervals(score_outer_folds(data, space, 3))]
        )
    assert np.count_nonzero(naive_gains, axis=0).min() >= 17
    assert np.sum(covers_zero, axis=0).min() >= 17


@pytest.mark.slow
def test_nested_gain_is_significant_on_fd002(cmapss_datasets):
    space = make_space(cmapss_datasets["FD002"], ntree=[100], mtry=[2, 4, 10], nodesize=[5, 15, 25, 45])
    assert compute_gain_intervals(score_outer_folds(cmapss_datasets["FD002"], space, 5))[0][1] > 0


def test_outer_fold_does_not_influence_selection():
    data = make_survival_data()
    space = make_space(data, mtry=[1, 5], nodesize=[2, 5, 15])
    test = make_problem(data).split(7)[0].test
    features, time = data.features.copy(), data.time.copy()
    features[test], time[test] = -features[test], time[test][::-1] * 1.5
    before, after = (
        score_outer_fold(make_context(dataset), "d", "fast", space, Hyperparameters(20), 1, 7, 0)
        for dataset in (data, SurvivalDataset(features, time, data.event))
    )
    assert [before[name] for name in ("inner", "mtry", "nodesize")] == [
        after[name] for name in ("inner", "mtry", "nodesize")
    ]
    assert before["tuned"] != after["tuned"]


def test_sweep_with_delayed_entry_equals_direct_fit(rfsrc_engine):
    data = make_survival_data(300)
    problem = make_problem(replace(data, entry=data.time * np.random.default_rng(0).random(300)))
    space = make_space(data, ntree=[9, 4], nodesize=[5, 40], nodedepth=[None, 1])
    swept, unpruned = sweep_space(problem, space, 2, "fast"), Trial(get_largest_forest(space, 0), 9, 2)
    np.testing.assert_allclose(sweep_space(problem, space, 2, "rfsrc"), swept, atol=1e-12)
    for engine in ("fast", "rfsrc"):
        np.testing.assert_allclose(
            compute_trial_scores(problem, unpruned, engine), swept.reshape(-1, 2)[0], atol=1e-12
        )
    assert len(np.unique(swept[..., 1])) == 6  # at depth 1, both nodesizes give the same pruned trees


@pytest.mark.parametrize("ntree", [3, 60])  # with 3, some rows are in every bag
def test_out_of_bag_fold_scores_equal_direct_fit(ntree):
    data = make_survival_data(200, 4)
    problem, hyperparameters = Problem.from_data(data), Hyperparameters(ntree, 3, 5, None, 2)
    space = SearchSpace.from_default(
        hyperparameters, {"mtry": [1, 3], "nodesize": [5, 20], "nsplit": [2, 5, 10]}, 4
    )
    swept, folds = sweep_out_of_bag(problem, space, 9, "fast"), problem.split(9)
    times, survivor, failure = problem.outcomes.weights
    time_indices = sample_evenly(np.arange(len(times)), OUT_OF_BAG_TIME_COUNT)
    direct = fast.grow_forest(data, np.arange(200), hyperparameters, folds[0].seed).predict_out_of_bag(
        data, times[time_indices]
    )
    for fold, scores in zip(folds, swept.reshape(5, space.size, -1), strict=True):
        rows = fold.test[~np.isnan(direct.risk[fold.test])]
        weights = CensoringWeights(times[time_indices], survivor[time_indices], failure[rows])
        outcomes = problem.scorer.get_outcomes(fold.train, rows)._replace(weights=weights)
        expected = problem.scorer.score(outcomes, direct.select_samples(np.isin(np.arange(200), rows)))
        np.testing.assert_allclose(scores[list(space).index(hyperparameters)], list(expected.values()))
