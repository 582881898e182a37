"""Test files, splits files, and the preprocessing settings of a study."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sksurv.util import Surv

from harness import SurvivalForest, grid
from harness.exceptions import InputError
from harness.features.rare_levels import merge_rare_levels
from harness.features.samples import encode_dataset
from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.models.cox import CoxLearner
from harness.runs.initialization import RunOptions
from harness.runs.manifest import find_default_directory
from harness.runs.store import read_rows
from harness.studies.execution import run_study
from harness.studies.runner import build_run_settings, open_study
from harness.studies.study import Study
from harness.survival.dataset import RareLevelRule, SurvivalDataset

TEST_FILE = 'test_file = "test.csv"'
SPLITS = 'splits = "splits.csv"'
FEATURES = ["wear", "load", "site"]


def make_table(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    wear = rng.normal(size=row_count).round(3)
    return pd.DataFrame(
        {
            "wear": wear,
            "load": rng.normal(size=row_count).round(3),
            "site": rng.choice(["east", "north", "west"], row_count),
            "hours": np.ceil(100 * rng.exponential(np.exp(-wear / 2))),
            "failed": (rng.random(row_count) < 0.7).astype(int),
        }
    )


def write_study(table, scoring="", dataset="", settings="", test_table=None):
    table.to_csv("fleet.csv", index=False)
    if test_table is not None:
        test_table.to_csv("test.csv", index=False)
    Path("study.toml").write_text(
        f"{settings}\n[scoring]\n{scoring}\n[data.pumps]\n"
        f'file = "fleet.csv"\ntime = "hours"\nevent = "failed"\n{dataset}'
    )
    return Study.from_file("study.toml")


def load_problem(*arguments, **keywords):
    return write_study(*arguments, **keywords).build_problems(None)["pumps"]


def write_splits(*splits):
    rows = [
        (set_name, iteration, row_id)
        for iteration, split in enumerate(splits, 1)
        for set_name, row_ids in zip(("train", "test"), split, strict=True)
        for row_id in row_ids
    ]
    pd.DataFrame(rows, columns=["set", "iteration", "row_id"]).to_csv("splits.csv", index=False)


def write_bootstrap_splits(row_count, split_count):
    samples = np.random.default_rng(1).integers(1, row_count + 1, (split_count, row_count))
    splits = [(sample, np.setdiff1d(np.arange(1, row_count + 1), sample)) for sample in samples]
    write_splits(*splits)
    return splits


def run_without_r(study, out):
    with open_study("grid", study, RunOptions(out=out, jobs=1)) as runner:
        return run_study(runner, with_r=False)


def get_outcome(table):
    return Surv.from_arrays(table["failed"] == 1, table["hours"])


def test_test_file_score_equals_the_estimators_with_the_study_seed():
    train, test = make_table(), make_table(50, seed=1)
    settings = 'seed = 7\nsearch = "none"\ndefault = { ntree = 10, ntime = 0 }'
    study = write_study(train, TEST_FILE, 'column_order = "file"', settings, test.iloc[:, ::-1])
    forest = SurvivalForest(ntree=10, ntime=0, seed=7).fit(train[FEATURES], get_outcome(train))
    actual = run_without_r(study, "run").get_value("pumps", "cindex", "default")
    assert actual == pytest.approx(forest.score(test[FEATURES], get_outcome(test)), abs=1e-12)


def test_test_file_does_not_influence_the_training_samples():
    train = make_table().assign(constant=1.0)
    train.loc[::9, "load"] = np.nan
    test = make_table(50, seed=1).assign(constant=np.arange(50) / 3, extra=2.5, load=1e6, site="abroad")
    expected = encode_dataset(load_problem(train).data, np.arange(120))
    problem = load_problem(train, dataset=TEST_FILE, test_table=test)
    (split,) = problem.split(1)
    actual = encode_dataset(problem.data, split.train)
    assert (actual.names, actual.levels) == (expected.names, expected.levels)
    assert_array_equal(actual.features[split.train], expected.features)
    assert_array_equal(actual.time[split.test], test["hours"])


def test_test_file_keeps_the_training_cause_codes():
    train = make_table().assign(failed=np.resize(["bearing", "running", "seal"], 120))
    test = make_table(40, seed=1).assign(failed=np.resize(["running", "seal"], 40))
    dataset = 'event_value = "seal"\nrunning_value = "running"'
    data = load_problem(train, TEST_FILE, dataset, test_table=test).data
    assert_array_equal(
        np.array(["running", *data.causes.names])[data.status], [*train["failed"], *test["failed"]]
    )


def test_nested_selection_ignores_the_test_file():
    settings = 'search = "sweep"\ndefault.ntree = 5\nspace.nodesize = [2, 5, 10, 30]'
    nested_rows = []
    for seed in (1, 2):
        study = write_study(make_table(), f"{TEST_FILE}\nnested = 1", "", settings, make_table(50, seed))
        result = run_without_r(study, f"run{seed}")
        nested_rows.append(read_rows(result.folder, "nested"))
    pd.testing.assert_frame_equal(*(rows[["metric", "nodesize", "inner"]] for rows in nested_rows))
    assert (nested_rows[0]["tuned"] != nested_rows[1]["tuned"]).all()
    assert result.corrected[["low", "high"]].isna().all(axis=None)
    assert "`best` is selected on the test rows" in result.read[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda test: test.drop(columns="wear"), "test.csv: Unknown column 'wear'"),
        (lambda test: test.assign(wear="high"), 'column "wear" holds text'),
        (lambda test: test.assign(hours=-test["hours"]), "test.csv, row 2"),
        (lambda test: test.assign(pump=test["pump"] - 1), '"pump" 119 is in both'),
        (lambda test: make_table().assign(pump=range(120)), "has the training file's rows"),
    ],
)
def test_invalid_test_file_is_refused(change, message):
    test = change(make_table(40, seed=1).assign(pump=range(120, 160)))
    with pytest.raises(InputError, match=message):
        load_problem(make_table().assign(pump=range(120)), TEST_FILE, 'unit = "pump"', test_table=test)


def test_test_file_that_is_part_of_the_training_file_is_refused():
    with pytest.raises(InputError, match=r"40 of the 40 samples .* are copies of training samples"):
        load_problem(make_table(), TEST_FILE, test_table=make_table()[:40])


def test_test_file_with_another_event_coding_is_refused():
    test = make_table(40, seed=1).assign(failed=lambda table: table["failed"] + 1)
    with pytest.raises(InputError, match='has the value "2"'):
        load_problem(make_table(), TEST_FILE, "event_value = 1", test_table=test)


def test_bootstrap_splits_keep_their_order_and_copies():
    expected_splits = write_bootstrap_splits(120, 4)
    problem = load_problem(make_table(), SPLITS)
    for split, (train_ids, test_ids) in zip(problem.split(1), expected_splits, strict=True):
        assert_array_equal(split.train, train_ids - 1)
        assert_array_equal(split.test, test_ids - 1)
        assert len(problem.select_samples(split.train).data) == len(set(train_ids))
    assert len({split.seed for split in problem.split(1)}) == 4


def test_r_confirms_forests_on_bootstrap_splits_with_merged_levels(rfsrc_engine):
    write_bootstrap_splits(120, 2)
    settings = 'search = "sweep"\ndefault.ntree = 5\nspace.nodesize = [3, 15]'
    write_study(make_table(), SPLITS, "merge_rare_levels.min_fraction = 0.5", settings)
    assert grid("study.toml", jobs=1).confirmed_by_r


def test_repeated_splits_do_not_narrow_the_interval_like_more_folds():
    row_ids = np.arange(1, 121)
    write_splits(*[(row_ids[row_ids % 3 != fold], row_ids[row_ids % 3 == fold]) for fold in range(3)] * 4)
    settings = 'learner = "cox"\nspace.ridge = [0.1, 1000.0]\ndefault.ridge = 1000.0'
    write_study(make_table(), 'nested = 1\nfolds = 2\nmetrics = ["brier"]', SPLITS, settings)
    result = grid("study.toml", jobs=1)
    outer_scores = read_rows(result.folder, "nested")
    expected = compute_mean_interval(
        (outer_scores["default"] - outer_scores["tuned"]).to_numpy(), fold_count=3
    )
    assert len(outer_scores) == 12
    assert_allclose(result.corrected.loc[0, ["estimate", "low", "high"]].astype(float), expected)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("train,1,0", 'row 122, column "row_id": .* counted from 1'),
        ("train,1,2.5", "is not an integer"),
        ("train,1,", "an empty cell is not a number"),
        ("train,1,121", "beyond the last of the data file's 120 rows"),
        ("validation,1,3", 'neither "train" nor "test"'),
        ("test,1,3", 'iteration 1: row_id 3 is in both "train" and "test"'),
        ("test,1,100", 'row_id 100 is repeated in "test"'),
        ("train,2,3", 'iteration 2 has no usable "test" row'),
        ("train,2,1\ntest,2,2", 'split 2 of 2 has no failure in its "test" set'),
        ("train,2,1\ntest,2,3", 'row_id 3 is in "test", and another row of its unit'),
    ],
)
def test_invalid_splits_file_is_refused(lines, message):
    write_splits((range(1, 81), range(81, 121)))
    Path("splits.csv").write_text(Path("splits.csv").read_text() + lines)
    table = make_table().assign(pump=[0, 1, 0, *range(3, 120)])
    table.loc[:1, "failed"] = 1, 0
    with pytest.raises(InputError, match=message):
        load_problem(table, SPLITS, 'unit = "pump"\nlayout = "lives"')


def test_splits_are_refused_where_row_ids_are_ambiguous():
    write_splits((range(1, 81), range(81, 120)))
    with pytest.raises(InputError, match="empty or summary rows"):
        load_problem(make_table().drop(5).reindex(range(120)), SPLITS)


@pytest.mark.parametrize("scoring", [SPLITS, TEST_FILE])
def test_run_identity_follows_file_content_and_not_location(scoring, monkeypatch):
    def get_run_directory(directory, seed):
        (directory := root / directory).mkdir()
        monkeypatch.chdir(directory)
        write_splits((range(1, 80 + seed), range(90, 121)))
        study = write_study(make_table(), scoring, test_table=make_table(40, seed))
        return find_default_directory("study", build_run_settings(study, study.build_problems(None), "fast"))

    root = Path.cwd()
    assert get_run_directory("first", 1) == get_run_directory("moved", 1) != get_run_directory("edited", 2)


def test_row_ids_count_the_rows_that_drop_incomplete_removes():
    table = make_table().assign(comment=np.nan)
    for row, name in enumerate(["wear", "site", "hours", "failed"]):
        table.loc[30 * row + 2, name] = np.nan
    table.loc[7, "load"] = -9999
    write_splits((range(1, 81), range(81, 121)))
    dataset = 'drop_incomplete = true\ndrop = ["comment"]\nmissing_value = ["-9999"]'
    problem = load_problem(table, SPLITS, dataset)
    complete = table.drop(index=7, columns="comment").dropna()
    (split,) = problem.split(1)
    assert_array_equal(problem.data.features["wear"][split.train], complete.loc[:79, "wear"])
    assert_array_equal(problem.data.time[split.test], complete.loc[80:, "hours"])
    assert "drop_incomplete removes 5 of 120 rows" in " ".join(problem.notes)


def test_drop_incomplete_keeps_units_whose_empty_event_means_running():
    table = make_table()
    table["failed"] = table["failed"].map({1: "yes"})
    assert len(load_problem(table, dataset='drop_incomplete = true\nrunning_value = [""]').data) == 120


def test_drop_incomplete_needs_the_meaning_of_a_label_na():
    table = make_table()
    table.loc[:4, "site"] = "NA"
    with pytest.raises(InputError, match="may be a missing value or a level"):
        load_problem(table, dataset="drop_incomplete = true")
    assert len(load_problem(table, dataset='drop_incomplete = true\nmissing_value = "NA"').data) == 115
    assert len(load_problem(table, dataset='drop_incomplete = true\nkeep = "site"').data) == 120


def test_rare_levels_are_counted_in_the_training_rows_alone():
    labels = ["1"] * 6 + ["10", "10", "9", "9", "4", None] + ["4"] * 20 + ["77"]
    merged = merge_rare_levels(
        pd.DataFrame({"site": pd.Categorical(labels)}), np.arange(12), RareLevelRule(0.5, 2)
    )
    assert merged["site"].astype(object).fillna("").tolist() == ["1"] * 6 + ["9"] * 5 + [""] + ["9"] * 21


def test_r_imputes_missing_values_in_a_study(evaluate_r):
    train, test = make_table(), make_table(50, seed=1)
    train.loc[::4, "wear"] = test.loc[::4, "wear"] = np.nan
    settings = 'seed = 5\ndefault = { ntree = 10, ntime = 0 }\nr_options = { na.action = "na.impute" }'
    write_study(train, TEST_FILE, 'column_order = "file"\ndrop = ["site"]', settings, test)
    result = grid("study.toml", jobs=1)
    expected = evaluate_r(f"""
        train <- read.csv("{Path.cwd()}/fleet.csv"); test <- read.csv("{Path.cwd()}/test.csv")
        fit <- randomForestSRC::rfsrc(Surv(hours, failed) ~ wear + load, train, ntree = 10, ntime = 0, seed = -5,
                                      na.action = "na.impute")
        risk <- predict(fit, test[c("wear", "load")], na.action = "na.impute", seed = -5)$predicted
        survival::concordance(survival::Surv(test$hours, test$failed) ~ risk, reverse = TRUE)$concordance
    """)
    assert result.engine == "rfsrc"
    assert_allclose(result.get_value("pumps", "cindex", "default"), expected, atol=1e-12)


def test_efron_baseline_matches_survfit(evaluate_r):
    table = make_table().assign(hours=lambda table: np.ceil(table["hours"] / 40))
    data = SurvivalDataset(
        table[["wear"]].to_numpy(), table["hours"].to_numpy(), table["failed"].to_numpy() == 1
    )
    model = CoxLearner(ridge=0, baseline="efron").fit(data, np.arange(120), 1)
    expected = evaluate_r(
        "fit <- survival::coxph(survival::Surv(hours, failed) ~ wear)\n"
        "summary(survival::survfit(fit, data.frame(wear = wear[1])), times = 1:5)$surv",
        **table[["wear", "hours", "failed"]],
    )
    assert_allclose(model.predict(data.get_inputs(), np.arange(1.0, 6)).survival[0], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("settings", "scoring", "message"),
    [
        ("", f"{SPLITS}\n{TEST_FILE}", "splits and test_file each define the splits"),
        ('search = "sweep"', f"{TEST_FILE}\nout_of_bag = true\nnested = 1", "omit test_file"),
        ("", "p_max = 0.8", 'p_max needs metrics = "mlr3"'),
        ('learner = "cox"\nr_options.nimpute = 2', "", "r_options is only for the forest"),
        ('search = "sweep"\nr_options.nimpute = 2', "", 'excludes search = "sweep"'),
        ("r_options.nimpute = 2", "", "cannot take effect"),
        ("r_options.case.wt = [1, 2]", "", "has a value for each row"),
    ],
)
def test_conflicting_settings_are_refused(settings, scoring, message):
    def validate_study():
        study = write_study(make_table(), scoring, settings=settings)
        study.validate_problems(study.build_problems(None))

    with pytest.raises(InputError, match=message):
        validate_study()
