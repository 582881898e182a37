"""The fast engine against live randomForestSRC."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, make_edge_case_data, make_survival_data

from harness.forest import trees
from harness.forest.engines.fast import engine as fast
from harness.forest.hyperparameters import SINGLE_CAUSE_RULES, Hyperparameters
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind


def assert_predictions_match_r(rfsrc, data, params, rng):
    order = rng.permutation(len(data))
    train_indices = order[: max(4, len(data) * 4 // 5)]
    if not data.event[train_indices].any():
        train_indices = order
    # These values lie on, between and outside the training values.
    test_features = np.vstack(
        [data.features[order[-20:]], data.features[order[:5]] + rng.normal(size=data.feature_count)]
    )
    seed = int(rng.integers(1, 2**31))
    fast_forest = fast.grow_forest(data, train_indices, params, seed)
    r_forest = rfsrc.grow_forest(data, train_indices, params, seed)
    np.testing.assert_array_equal(fast_forest.times, r_forest.times)
    for curve in CurveKind:
        actual = fast_forest.predict(test_features, fast_forest.times, curve)
        expected = r_forest.predict(test_features, r_forest.times, curve)
        np.testing.assert_allclose(actual.values, expected.values, rtol=0, atol=1e-10, err_msg=str(params))
        np.testing.assert_allclose(actual.risk, expected.risk, rtol=1e-10, atol=1e-10)


def draw_hyperparameters(rng, rule, feature_count):
    return Hyperparameters(
        ntree=int(rng.integers(1, 12)),
        mtry=[None, 1, int(rng.integers(1, feature_count + 1)), feature_count + 3][rng.integers(4)],
        nodesize=int(rng.choice([1, 1, 2, 3, 5, 15, 40])),
        nodedepth=[None, None, None, 0, 1, 3, 5][rng.integers(7)],
        nsplit=int(rng.choice([0, 0, 1, 3, 10, 16, 17, 70])),
        splitrule=rule,
    )


@pytest.mark.parametrize("rule", SINGLE_CAUSE_RULES[:3])
@pytest.mark.parametrize("case", range(150))
def test_matches_r_on_edge_case_data(rfsrc_engine, rule, case):
    rng = np.random.default_rng([case, SINGLE_CAUSE_RULES.index(rule)])
    data = make_edge_case_data(rng, int(rng.choice([5, 9, 20, 40, 80, 150])))
    assert_predictions_match_r(rfsrc_engine, data, draw_hyperparameters(rng, rule, data.feature_count), rng)


@pytest.mark.parametrize("rule", SINGLE_CAUSE_RULES[:3])
@pytest.mark.parametrize("case", range(48))
def test_matches_r_on_cmapss(rfsrc_engine, cmapss_datasets, rule, case):
    rng = np.random.default_rng([case, SINGLE_CAUSE_RULES.index(rule), 1])
    data = cmapss_datasets[f"FD00{case % 4 + 1}"]
    assert_predictions_match_r(rfsrc_engine, data, draw_hyperparameters(rng, rule, data.feature_count), rng)


@pytest.mark.parametrize("rule", SINGLE_CAUSE_RULES[:3])
@pytest.mark.parametrize(("row_count", "nsplit"), [(1200, 0), (1200, 400), (5200, 10)])
@pytest.mark.parametrize(
    "make_data",
    [lambda _, row_count: make_survival_data(row_count, 3), make_edge_case_data],
    ids=["continuous", "edge_case"],
)
def test_matches_r_with_large_nodes_and_many_cuts(rfsrc_engine, rule, row_count, nsplit, make_data):
    rng = np.random.default_rng([row_count, nsplit, SINGLE_CAUSE_RULES.index(rule)])
    assert_predictions_match_r(
        rfsrc_engine, make_data(rng, row_count), Hyperparameters(2, 3, 20, 6, nsplit, rule), rng
    )


@pytest.mark.parametrize(
    ("distinct_count", "nsplit"), [(10, 0), (256, 0), (257, 40), (65_536, 10), (65_537, 10)]
)
def test_matches_r_with_tied_times_at_each_rank_byte_width(rfsrc_engine, distinct_count, nsplit):
    rng, row_count = np.random.default_rng(distinct_count), max(distinct_count, 1500)
    features = np.column_stack([rng.permutation(row_count) % distinct_count for _ in range(2)]).astype(float)
    time = np.ceil(rng.uniform(0, 20, row_count) * (1 + features[:, 0] / distinct_count))
    data = SurvivalDataset(features, time, rng.random(row_count) < 0.7)
    assert_predictions_match_r(rfsrc_engine, data, Hyperparameters(2, 2, 3, 8, nsplit), rng)


@pytest.mark.parametrize("nsplit", [8, 9, 12, 13])
@pytest.mark.parametrize("time_count", [8, 10**6])
def test_matches_r_at_each_batch_width_with_cuts_around_the_byte_limit(rfsrc_engine, time_count, nsplit):
    rng, row_count = np.random.default_rng(nsplit), 600
    features = rng.integers(135, size=(row_count, 2)).astype(float)
    time = np.ceil(rng.uniform(0, time_count, row_count) / (1 + 3 * (features > [126, 127]).sum(axis=1)))
    data = SurvivalDataset(features, time, rng.random(row_count) < 0.9)
    assert_predictions_match_r(rfsrc_engine, data, Hyperparameters(4, 2, 3, 8, nsplit), rng)


def test_results_are_independent_of_batch_size_and_thread_count(monkeypatch):
    data, params, rows = make_survival_data(), Hyperparameters(23, nodesize=2), np.arange(100)
    forest = fast.grow_forest(data, rows, params, 5)
    monkeypatch.setattr(fast, "MEMBERS_PER_BATCH", 300)
    monkeypatch.setattr(fast, "MIN_WORK_PER_THREAD", 1)
    for thread_count in (1, 3):
        np.testing.assert_equal(fast.grow_forest(data, rows, params, 5, thread_count), forest)
    expected = forest.predict(data.features, forest.times)
    monkeypatch.setattr(trees, "MIN_TRAVERSALS_PER_THREAD", 1)
    np.testing.assert_equal(forest.predict(data.features, forest.times, threads=7), expected)


def test_thread_pool_runs_concurrently_after_fork():
    script = (
        "import os, threading; from harness.utils.parallel import map_in_threads\n"
        "wait_at_barrier = lambda: sorted(map_in_threads(threading.Barrier(2).wait, [20, 20], 2))\n"
        "wait_at_barrier()\n"
        "os.wait() if os.fork() else print(wait_at_barrier())"
    )
    assert subprocess.check_output([sys.executable, "-Wignore", "-c", script], text=True) == "[0, 1]\n"


@pytest.mark.slow
@pytest.mark.recompiles
def test_generic_cpu_target_grows_the_same_forest():
    script = (
        "import numpy as np, helpers, harness\n"
        "data = helpers.make_survival_data(1500)\n"
        "for rule in 'logrank', 'logrankscore', 'bs.gradient':\n"
        "    forest = harness.SurvivalForest(3, nodesize=2, nsplit=100, splitrule=rule)\n"
        "    forest.fit(data.features, helpers.to_structured_outcome(data))\n"
        "    print(forest.predict(data.features).tolist())"
    )
    host_output, generic_output = (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=REPOSITORY_ROOT / "tests", env=os.environ | overrides
        )
        for overrides in ({}, {"NUMBA_CPU_NAME": "generic"})
    )
    assert host_output == generic_output
    assert len(set(host_output.splitlines())) == 3
