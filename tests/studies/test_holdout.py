from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_pump_table
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from harness import grid, tunability_tables
from harness.exceptions import InputError
from harness.features.predefined_folds import read_predefined_folds
from harness.survival.dataset import TRAIN_ONLY


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("set", ["train", "test"], [TRAIN_ONLY, 0]),
        ("set", ["validation", "training set"], [0, TRAIN_ONLY]),
        ("set", ["dev", "holdout"], [TRAIN_ONLY, 0]),
        ("is_test", [0.0, 1.0], [TRAIN_ONLY, 0]),
        ("train", ["false", "true"], [0, TRAIN_ONLY]),
        ("test_fold", [0.0, 1.0], [0, 1]),
        ("site", ["north", "south"], [0, 1]),
    ],
)
def test_fold_labels_are_interpreted(name, values, expected):
    np.testing.assert_array_equal(read_predefined_folds(pd.Series(values, name=name))[0], expected)


@pytest.mark.parametrize(
    ("name", "values"), [("set", ["train", "validation", "test"]), ("train_test", [0.0, 1.0])]
)
def test_ambiguous_holdout_is_refused(name, values):
    with pytest.raises(InputError, match="train"):
        read_predefined_folds(pd.Series(values, name=name))


def write_holdout_study(settings):
    fleet = make_pump_table(150)[["hours", "failed", "vibration", "load"]]
    fleet.assign(part=np.resize(["Train", "Train", "Test"], 150)).to_csv("fleet.csv", index=False)
    Path("study.toml").write_text(
        f'{settings}\nscoring = {{ fold_column = "part" }}\n'
        'data.pumps = { file = "fleet.csv", time = "hours", event = "failed" }'
    )
    return fleet[["vibration", "load"]], Surv.from_arrays(fleet["failed"] == "yes", fleet["hours"])


def test_only_test_rows_are_scored():
    features, outcome = write_holdout_study('learner = "cox"')
    is_test = np.arange(150) % 3 == 2
    reference = CoxPHSurvivalAnalysis(alpha=0.1, ties="efron").fit(features[~is_test], outcome[~is_test])
    result = grid("study.toml", jobs=1)
    expected = reference.score(features[is_test], outcome[is_test])
    assert result.get_value("pumps", "cindex", "default") == pytest.approx(expected, abs=1e-12)
    assert 'trained on "train" and scored on "test" alone' in " ".join(result.read)


def test_forest_on_a_holdout_counts_its_training_rows(rfsrc_engine):
    write_holdout_study('search = "sweep"\ndefault.ntree = 5\nspace.nodesize = [5, 15]')
    result = grid("study.toml", jobs=1)
    assert result.confirmed_by_r
    assert tunability_tables(result.folder).unsplittable["largest_useful_nodesize"].tolist() == [63 // 2]
