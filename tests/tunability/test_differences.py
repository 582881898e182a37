"""Paired differences between learners."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_pump_table, make_survival_data
from numpy.testing import assert_allclose
from scipy import stats

from harness import grid, tunability_tables
from harness.exceptions import InputError
from harness.model_selection.evaluation import fit_and_score
from harness.model_selection.problem import Problem
from harness.runs.store import read_rows
from harness.search.grid_search import ModelEvaluator
from harness.studies.split_scores import SCORE_COLUMNS, compute_split_digest
from harness.tunability.differences import compute_paired_differences, summarize_differences

STUDY = """
{header}
[scoring]
folds = 3
metrics = ["cindex"]
{scoring}
[data.north]
file = "north.csv"
time = "hours"
event = "failed"
[data.south]
file = "south.csv"
time = "hours"
event = "failed"
"""
BOOSTING = 'learner = "sksurv-boosting"\nsearch = "none"\ndefault = { n_estimators = 2 }'


def run_grid(header, scoring=""):
    for seed, name in enumerate(["north", "south"]):
        make_pump_table(60, seed).to_csv(f"{name}.csv", index=False)
    Path("study.toml").write_text(STUDY.format(header=header, scoring=scoring))
    return grid("study.toml", jobs=1)


def refit_default(result, dataset):
    study = result.study
    problem = study.build_problems(None)[dataset]
    evaluator, default = (
        ModelEvaluator(study.model, problem),
        study.get_default_configuration(dataset, *problem.shape),
    )
    return np.array(
        [
            fit_and_score(
                evaluator.build_learner(default, split.seed), problem.data, split, problem.scorer
            ).scores["cindex"]
            for seed in study.shared_fold_seeds
            for split in problem.split(seed)
        ]
    )


def make_split_scores(scores_by_dataset, splits="abcdef"):
    rows = [
        (dataset, "cindex", "default", split, 3, score)
        for dataset, scores in scores_by_dataset.items()
        for split, score in zip(splits, scores, strict=True)
    ]
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)


def compute_expected_interval(differences):
    """Nadeau and Bengio's interval for 3-fold cross-validation, whose test sets are half its training sets."""
    standard_error = np.sqrt((1 / len(differences) + 1 / 2) * differences.var(ddof=1))
    return stats.t.interval(0.95, len(differences) - 1, differences.mean(), standard_error)


def test_differences_are_paired_by_split_and_averaged_over_datasets():
    first, second = np.random.default_rng(0).uniform(size=(2, 3, 6))
    scores = {
        "a": make_split_scores(dict(zip("xyz", first, strict=True))),
        "b": make_split_scores(dict(zip("XYZ", second, strict=True)))[::-1],
    }
    differences, notes = compute_paired_differences(scores, set())
    assert not notes
    assert_allclose(differences[["low", "high"]], list(map(compute_expected_interval, first - second)))
    expected = stats.ttest_rel(first.mean(axis=1), second.mean(axis=1)).confidence_interval()
    assert_allclose(summarize_differences(differences)[["low", "high"]], [expected])


def test_repeats_of_one_split_count_once_and_give_no_interval():
    scores = {
        name: make_split_scores({"x": values}, "aa") for name, values in {"a": [3, 5], "b": [1, 2]}.items()
    }
    differences, _ = compute_paired_differences(scores, set())
    assert_allclose(differences[["difference", "low", "high", "splits"]], [[2.5, np.nan, np.nan, 1]])


def test_different_or_absent_splits_are_reported_and_not_paired():
    scores = {
        name: make_split_scores({"x": [1, 2]}, splits) for name, splits in {"a": "pq", "b": "rs"}.items()
    }
    differences, notes = compute_paired_differences(scores | {"c": pd.DataFrame()}, set())
    assert differences.empty
    assert notes[0].startswith("c has no scores by split")
    assert "of a and b are not paired on x" in notes[1]


def test_split_digest_depends_only_on_rows_outcomes_and_scoring():
    problem = Problem.from_data(make_survival_data())
    split, other_split, *_ = problem.split(1)
    digest = compute_split_digest(problem, split, ())
    assert compute_split_digest(problem, split._replace(train=split.train[::-1], seed=5), ()) == digest
    assert digest not in {
        compute_split_digest(problem, other_split, ()),
        compute_split_digest(problem, split._replace(train=split.train[1:]), ()),
        compute_split_digest(Problem.from_data(make_survival_data(seed=1)), split, ()),
        compute_split_digest(problem, split, ("mlr3",)),
    }


@pytest.mark.slow
@pytest.mark.unpatched
def test_tuned_learner_is_paired_on_outer_folds_and_figures_name_it():
    cox = run_grid('learner = "cox"\nspace = { ridge = [0.1, 100] }', "nested = 1")
    boosting = run_grid(BOOSTING, "nested = 1")
    tables = tunability_tables(cox.folder, boosting.folder, out="tables")
    for row in tables.differences.query("configuration == 'default'").itertuples():
        differences = refit_default(cox, row.dataset) - refit_default(boosting, row.dataset)
        assert_allclose([row.low, row.high], compute_expected_interval(differences))
    assert tables.differences["splits"].tolist() == [3] * 4
    with pytest.raises(InputError, match="holds no scores of a grid"):
        tunability_tables(boosting.folder)
    tuned = tables.differences[tables.differences["configuration"] == "tuned"]
    assert_allclose(tuned["first_score"], cox.corrected["tuned"])
    outer_scores = read_rows(boosting.folder, "scores").query("role == 'outer'").sort_values("dataset")
    assert_allclose(tuned["second_score"], outer_scores["cindex"])
    pd.testing.assert_frame_equal(pd.read_csv("tables/differences.csv"), tables.differences)
    assert {path.stem for path in Path("tables").glob("*.pdf")} == {
        "learner-differences",
        "gain-by-hyperparameter-cox",
        "mean-score-by-hyperparameter-value-cox",
        "nested-gain-by-data-set-cox",
    }
    assert "Gain by hyperparameter: cox" in (cox.folder / "gain-by-hyperparameter.svg").read_text()
    assert "Eq. " not in Path("tables/tunability.md").read_text()
