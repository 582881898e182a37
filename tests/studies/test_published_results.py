"""Other people's results, from the studies and claims in examples/."""

import itertools
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import tomli_w
from conftest import skip_or_fail
from helpers import REPOSITORY_ROOT
from numpy.testing import assert_allclose

from harness import check
from harness.datasets.download import find_data_file
from harness.model_selection.evaluation import fit_and_score
from harness.studies.study import Study
from harness.survival.dataset import ModelInputs
from harness.utils.settings import read_toml

BURK_DATASETS = ("cost", "gbsg", "lung", "uis", "veteran", "whas")
STUDY_FILES = {"CPH": "cox.toml", "KM": "kaplan-meier.toml"}
# In this split of lung, a level of `inst` occurs only in the test set.
UNSEEN_LEVEL_ITERATION = 22


def copy_example(name, script, parent_directory):
    directory = shutil.copytree(REPOSITORY_ROOT / "examples" / name, parent_directory / name)
    runpy.run_path(str(directory / script), run_name="__main__")
    return directory


@pytest.fixture(scope="module")
def burk_directory(tmp_path_factory):
    script = runpy.run_path(str(REPOSITORY_ROOT / "examples/burk/fetch_data.py"))
    if not all(find_data_file(script["SOURCE"], [name], None) for name in script["REMOTE_PATHS"]):
        skip_or_fail("The files of Burk and others are absent. scripts/fetch_test_data.py downloads them.")
    return copy_example("burk", "fetch_data.py", tmp_path_factory.mktemp("examples"))


def load_published_scores(directory, dataset, learner_id):
    scores = pd.read_csv(directory / "data/scores.csv").query(
        "task_id == @dataset and learner_id == @learner_id"
    )
    return (
        scores.set_index("iteration")
        .sort_index()[["harrell_c", "isbs"]]
        .set_axis(["cindex", "brier"], axis=1)
    )


def fit_splits(directory, dataset, learner_id):
    """Yield the iteration, the fold result, the test inputs and the scorer of each split."""
    study = Study.from_file(directory / STUDY_FILES[learner_id]).apply_overrides([dataset])
    problem = study.build_problems(None)[dataset]
    learner = study.model.build_learner(study.default, seed=1)
    for iteration, split in enumerate(problem.split(1), 1):
        result = fit_and_score(learner, problem.data, split, problem.scorer)
        yield iteration, result, result.data.get_inputs(split.test), problem.scorer.prepare(split)


@pytest.mark.parametrize("learner_id", STUDY_FILES)
@pytest.mark.parametrize("dataset", BURK_DATASETS)
def test_burk_scores_match_on_every_split(burk_directory, dataset, learner_id):
    expected = load_published_scores(burk_directory, dataset, learner_id)
    actual = pd.DataFrame.from_dict(
        {
            iteration: result.scores
            for iteration, result, *_ in fit_splits(burk_directory, dataset, learner_id)
        },
        orient="index",
    ).rename_axis("iteration")
    # The next two tests account for these exceptions.
    if (dataset, learner_id) == ("lung", "CPH"):
        actual, expected = (scores.drop(UNSEEN_LEVEL_ITERATION) for scores in (actual, expected))
    if dataset == "gbsg":
        actual, expected = (scores.drop(columns="brier") for scores in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("learner_id", STUDY_FILES)
def test_burk_gbsg_brier_matches_with_step_times_rounded_to_15_digits(burk_directory, learner_id):
    """mlr3proba stores a curve's times as column names, so a step that is rounded up comes one test time late."""
    actual = []
    for _, result, inputs, scorer in fit_splits(burk_directory, "gbsg", learner_id):
        is_rounded_up = np.array([float(f"{time:.15g}") for time in scorer.times]) > scorer.times
        times = np.where(is_rounded_up, np.nextafter(scorer.times, 0), scorer.times)
        actual.append(scorer.score(result.model.predict(inputs, times))["brier"])
    assert_allclose(
        actual, load_published_scores(burk_directory, "gbsg", learner_id)["brier"], rtol=0, atol=1e-7
    )


@pytest.mark.slow
def test_burk_lung_matches_with_one_imputation_of_the_unseen_level(burk_directory):
    """Their pipeline gives each row of an unseen level a random training level, and ours the merged level."""
    splits = itertools.islice(fit_splits(burk_directory, "lung", "CPH"), UNSEEN_LEVEL_ITERATION - 1, None)
    _, result, inputs, scorer = next(splits)
    expected = load_published_scores(burk_directory, "lung", "CPH").loc[UNSEEN_LEVEL_ITERATION]
    test_row_ids = pd.read_csv(burk_directory / "data/lung_splits.csv").query(
        "iteration == @UNSEEN_LEVEL_ITERATION and set == 'test'"
    )["row_id"]
    rows = np.flatnonzero(pd.read_csv(burk_directory / "data/lung.csv")["inst"][test_row_ids - 1] == 2)
    level_columns = np.flatnonzero([name.startswith("inst=") for name in result.data.names])
    match_count = 0
    for imputed_columns in itertools.product(level_columns, repeat=len(rows)):
        features = inputs.features.copy()
        features[np.ix_(rows, level_columns)] = 0
        features[rows, imputed_columns] = 1
        scores = scorer.score(result.model.predict(ModelInputs(features), scorer.times))
        match_count += (
            abs(scores["cindex"] - expected["cindex"]) < 1e-7
            and abs(scores["brier"] - expected["brier"]) < 1e-9
        )
    assert match_count == 1


@pytest.mark.slow
def test_burk_claims_pass(burk_directory):
    result = check(burk_directory / "claims.toml", "fast", jobs=1)
    assert len(result.rows) == 3 * len(BURK_DATASETS)
    assert result.passed, result.rows.to_string()


@pytest.mark.slow
def test_forest_comparison_pairs_each_metric_with_the_forests_tuned_for_it(burk_directory, tmp_path):
    directory = shutil.copytree(burk_directory, tmp_path / "burk")
    study = read_toml(directory / "forest.toml")
    study |= {
        "default": {"ntree": 2},
        "space": {"nodesize": [5, 15]},
        "data": {"veteran": study["data"]["veteran"]},
    }
    (directory / "forest.toml").write_text(tomli_w.dumps(study))
    rows = runpy.run_path(str(directory / "compare_forests.py"), run_name="__main__")["rows"]
    published = pd.read_csv(directory / "data/scores.csv").query(
        "task_id == 'veteran' and learner_id == 'RFSRC'"
    )
    for metric, column in {"cindex": "harrell_c", "brier": "isbs"}.items():
        expected = published.loc[published["tune_measure"] == column, column].mean()
        row = rows[metric, "veteran"]
        assert_allclose([row["RFSRC"], row["tuned - RFSRC"]], [expected, row["tuned"] - expected])


@pytest.mark.slow
def test_scikit_survival_guide_claim_passes(tmp_path):
    result = check(copy_example("gbsg2", "write_data.py", tmp_path) / "claims.toml", "fast", jobs=1)
    assert len(result.rows) == 1
    assert result.passed, result.rows.to_string()
