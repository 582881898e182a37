"""Studies with custom learners, metrics and folds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_pump_table, run_harness
from sklearn.linear_model import Ridge
from sksurv.ensemble import GradientBoostingSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from harness import Candidate, SurvivalForest, check, grid, record_claims, tunability_tables
from harness.exceptions import InputError
from harness.features.samples import has_factors
from harness.model_selection.splitters import PredefinedSplit
from harness.studies.study import Study
from harness.survival.dataset import SurvivalDataset

FLEET = make_pump_table(120).drop(columns=["serial", "installed"]).assign(part=np.resize([3, 1, 2], 120))
X, Y = FLEET[["load", "site", "vibration"]], Surv.from_arrays(FLEET["failed"] == "yes", FLEET["hours"])
FOLDS = PredefinedSplit().split(SurvivalDataset(X, Y["time"], Y["event"], fold=FLEET["part"].to_numpy()), 1)
USER_CODE = """
from harness import Candidate
from sksurv.tree import SurvivalTree

tree = Candidate("Tree", "survival", SurvivalTree, {"max_depth": [1, 3]}, {"max_depth": 2})

def survival_error(time, event, risk, times, survival):
    return abs(survival[:, -1].mean() - (time > times[-1]).mean())
"""


def write_pump_study(
    top_level="", scoring='fold_column = "part"', extra_tables="", data="", path="study.toml"
):
    FLEET.to_csv("fleet.csv", index=False)
    if "fold_column" not in scoring:
        data += '\ndrop = "part"'
    columns = 'file = "fleet.csv"\ntime = "hours"\nevent = "failed"'
    Path(path).write_text(
        f"{top_level}\n[scoring]\n{scoring}\n{extra_tables}\n[data.pumps]\n{columns}\n{data}"
    )
    return path


def compute_cindex(rows, risk):
    return concordance_index_censored(Y["event"][rows], Y["time"][rows], risk)[0]


@pytest.mark.slow
def test_ranger_study_matches_direct_r_call(evaluate_r):
    result = grid(
        write_pump_study(
            'learner = "ranger"',
            extra_tables="[default]\nnum.trees = 9\n[space]\nmtry = [0.5]\nmin.node.size = [20]",
        )
    )
    fold_scores = []
    for fold in FOLDS:
        risk = evaluate_r(
            f"d <- read.csv('{Path.cwd()}/fleet.csv'); d$site <- factor(tolower(d$site));"
            "d$failed <- d$failed == 'yes';"
            "fit <- ranger::ranger(survival::Surv(hours, failed) ~ load + site + vibration, d[train + 1, ],"
            "num.trees = 9, mtry = 2, min.node.size = 20, seed = seed); rowSums(predict(fit, d[test + 1, ])$chf)",
            **fold._asdict(),
        )
        fold_scores.append(compute_cindex(fold.test, risk))
    assert result.scores["cindex"][0] == pytest.approx(np.mean(fold_scores), abs=1e-12)


@pytest.mark.slow
def test_tunability_tables_compare_learners():
    boosting = write_pump_study(
        'learner = "sksurv-boosting"',
        extra_tables="[default]\nn_estimators = 5\n[space]\nmax_depth = [1, 3]",
        path="b.toml",
    )
    cox = write_pump_study(
        'learner = "cox"',
        'fold_column = "part"\nnested = 1',
        '[space]\nridge = [0.1, 1000]\nties = ["efron", "breslow"]',
    )
    runs = [grid(boosting), grid(cox)]
    one_hot_features = pd.get_dummies(X, dtype=float).iloc[:, [0, 2, 3, 4, 1]].to_numpy()
    fitted_models = [
        GradientBoostingSurvivalAnalysis(n_estimators=5, random_state=fold.seed).fit(
            one_hot_features[fold.train], Y[fold.train]
        )
        for fold in FOLDS
    ]
    expected = np.mean(
        [
            compute_cindex(fold.test, model.predict(one_hot_features[fold.test]))
            for fold, model in zip(FOLDS, fitted_models, strict=True)
        ]
    )
    assert runs[0].rows["default"][0] == pytest.approx(expected)
    tables = tunability_tables(*(run.folder for run in runs), out="tables")
    means = tables.learners.set_index(["metric", "learner"]).loc["cindex"]
    assert means["default"].to_dict() == {
        "sksurv-boosting": runs[0].rows["default"][0],
        "cox": runs[1].rows["default"][0],
    }
    assert means["nested_gain"].notna().tolist() == [False, True]
    assert set(tables.hyperparameters["hyperparameter"]) == {"max_depth", "ridge", "ties"}
    assert "cox: Tunability of the model" in Path("tables/tunability.md").read_text()


@pytest.mark.slow
def test_custom_learner_and_metric_from_file_support_claims():
    Path("mine.py").write_text(USER_CODE)
    metrics = 'metrics = ["uno", { function = "mine.py:survival_error", maximize = false }]\nhorizon = 4000'
    run_harness("grid", write_pump_study('learner = "mine.py:tree"', metrics), "--out", "run")
    record_claims("run")
    assert check("claims.toml").passed
    Path("mine.py").write_text(USER_CODE.replace("abs(", "2 * abs("))
    assert "scoring.metrics was" in check("claims.toml").rows["why"].max()
    assert "own_code" in run_harness("grid", "study.toml", "--out", "run", status=2).stderr
    Path("mine.py").unlink()  # reading a run needs none of its code
    model = tunability_tables("run").model.set_index("metric")
    assert model.loc["survival_error", "best"] <= model.loc["survival_error", "default"]


@pytest.mark.slow
def test_learner_and_metric_can_be_python_objects():
    ridge = Candidate("Ridge", "rul", lambda alpha=1.0: Ridge(alpha), {"alpha": [0.1, 10.0]})
    with pytest.raises(InputError, match="no survival curve for brier"):
        grid(write_pump_study(), learner=ridge)
    custom_metric = {
        "function": lambda time, event, risk, *_: concordance_index_censored(event, time, risk)[0],
        "maximize": True,
    }
    scores = grid(
        write_pump_study(), learner=ridge, metrics=["cindex", custom_metric | {"name": "sksurv"}]
    ).scores
    np.testing.assert_allclose(scores["cindex"], scores["sksurv"])
    assert scores["alpha"].tolist() == [0.1, 10]


def test_out_of_bag_scores_match_estimator_and_r(rfsrc_engine):
    space = "[default]\nntree = 7\n[space]\nnodesize = [0.125, 30]\nmtry = [0.5, 1.0]"
    result = grid(
        write_pump_study(
            'search = "sweep"\nseed = 4',
            'out_of_bag = true\nmetrics = ["cindex", "auc", "calibration"]',
            space,
        )
    )
    forest = SurvivalForest(7, seed=4, oob_score=True).fit(X, Y)
    assert np.isnan(forest.oob_prediction_).any()
    assert result.confirmed_by_r
    assert result.rows["default"][0] == pytest.approx(forest.oob_score_)
    assert result.scores.query("nodesize == 0.125 and mtry == 0.5")["cindex"].item() == pytest.approx(
        forest.oob_score_
    )


@pytest.mark.slow
def test_race_supports_dataset_spaces_and_fractional_values(rfsrc_engine):
    other_dataset = (
        '[data.other]\nfile = "example:veteran"\nspace = { nodesize = [0.1, 0.2], mtry = ["none", 0.9] }'
    )
    result = grid(
        write_pump_study(
            'search = "race"',
            "folds = 3",
            f"[default]\nntree = 5\n[space]\nnodesize = [4, 9, 12]\n{other_dataset}",
        )
    )
    assert result.datasets["configurations"].tolist() == [4, 3]
    assert result.confirmed_by_r


@pytest.mark.parametrize(
    ("top_level", "scoring", "extra_tables", "data", "message"),
    [
        ('learner = "rangers"', "", "", "", "Did you mean 'ranger'"),
        ('learner = "cox"', "", "[space]\nnodesize = [3]", "", "Choose from: ties, ridge"),
        ('learner = "cox"\nsearch = "sweep"', "", "", "", "for the forest"),
        ("", 'metrics = ["harrell"]', "", "", "Unknown metric"),
        ("", "horizon = 1e9", "", "", "the horizon must be"),
        ("", "", "[space]\nmtry = [1, 1.0]", "", "cannot tell apart"),
        ("", 'fold_column = "part"', "", 'machine = "load"', "one unit in different folds"),
        ("", "out_of_bag = true", "", 'machine = "load"', "units with several rows"),
    ],
)
def test_invalid_study_is_rejected(top_level, scoring, extra_tables, data, message):
    with pytest.raises(InputError, match=message):
        grid(write_pump_study(top_level, scoring + "\nfolds = 2", extra_tables, data))


def test_bundled_survset_study_loads_its_datasets():
    bundled_study = Study.from_file("survset")
    assert len(bundled_study.data) >= 30
    assert has_factors(bundled_study.apply_overrides(["pbc"]).build_problems(None)["pbc"].data)
