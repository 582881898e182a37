import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import copy_project, make_pump_table
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from harness import load_model, predict, tune
from harness.exceptions import InputError

FLEET = make_pump_table(150)
REGISTRY_ENTRY = """
from harness.models.weibull import FittedWeibull, WeibullLearner
_MODELS = [
    Candidate("weibull", "survival", WeibullLearner, {"shape": [1.0, 2.0]}, load=FittedWeibull.from_arrays),
"""
USER_SCRIPT = """
import harness
tuned = harness.tune("fleet.csv", "hours", "failed", model="weibull", jobs=1)
assert tuned.best.given == {"shape": 2.0}, tuned.best  # the shape of the generated lives
assert tuned.gain["brier"]["estimate"] > 0
rows = harness.predict(tuned.folder, "fleet.csv", [2000]).rows
assert rows["risk"].equals(harness.predict(tuned.model, "fleet.csv", [2000]).rows["risk"])
assert rows.nsmallest(10, "rank")["reasons"].str.startswith("vibration high").all()
study = harness.grid("study.toml", jobs=1)
assert study.rows.set_index("metric")["shape"]["brier"] == 2
ranking = harness.benchmark("log.csv", ["weibull"], steps=2, jobs=1, unit="unit", time="cycle")
scores = ranking.models.set_index("model")["ibs"]
assert scores["weibull"] < scores["Mean"], scores
"""


@pytest.mark.slow
def test_one_module_and_one_entry_add_a_model_to_every_command():
    copy_project()
    shutil.copy(Path(__file__).with_name("weibull_model.py"), "harness/models/weibull.py")
    registry = Path("harness/models/registry.py")
    registry.write_text(registry.read_text().replace("_MODELS = [\n", REGISTRY_ENTRY, 1))
    make_pump_table(400).to_csv("fleet.csv", index=False)
    Path("study.toml").write_text(
        'learner = "weibull"\ndata.pumps = { file = "fleet.csv", time = "hours", event = "failed" }'
    )
    rng = np.random.default_rng(0)
    readings = [
        (unit, cycle, np.exp((cycle - life) / 25) + rng.normal(0, 0.02))
        for unit, life in enumerate(rng.integers(25, 70, 15))
        for cycle in range(life)
    ]
    pd.DataFrame(readings, columns=["unit", "cycle", "wear"]).to_csv("log.csv", index=False)
    completed = subprocess.run([sys.executable, "-c", USER_SCRIPT], capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr


def test_saved_cox_model_equals_scikit_survival():
    fleet = FLEET[["hours", "failed"]].assign(grade=np.resize([0, 1, 2], 150), wet=FLEET["vibration"] > 0)
    result = tune(fleet, "hours", "failed", model="Cox", jobs=1)
    assert (result.rfsrc_call, result.model.name) == (None, "cox")
    assert "ridge 0.1" in (result.folder / "report.md").read_text()
    features = fleet[["grade", "wet"]].to_numpy(float) / [2, 1]
    outcome = Surv.from_arrays(fleet["failed"] == "yes", fleet["hours"])
    curves = (
        CoxPHSurvivalAnalysis(0.1, ties="efron").fit(features, outcome).predict_survival_function(features)
    )
    actual = predict(result.folder, fleet, [2000]).rows["fail_within_2000"]
    np.testing.assert_allclose(actual, [1 - curve(2000) for curve in curves], atol=1e-6)
    assert result.importance["column"][0] == "wet"


def test_saved_kaplan_meier_model_equals_scikit_survival():
    result = tune(FLEET, "hours", "failed", model="kaplan-meier", jobs=1)
    times, survival = kaplan_meier_estimator(FLEET["failed"] == "yes", FLEET["hours"])
    actual = predict(result.folder, FLEET[:3], [2000]).rows["fail_within_2000"]
    np.testing.assert_allclose(actual, 1 - survival[times <= 2000][-1])


def test_cause_specific_model_is_saved_whole():
    status = np.where(FLEET["failed"] == "no", "running", np.resize(["seal", "bearing"], 150))
    fleet = FLEET.assign(failed=status)
    result = tune(
        fleet, "hours", "failed", running_value="running", model="cox", space={"ridge": [0.1, 5.0]}, jobs=1
    )
    rows = predict(result.folder, fleet, [2000]).rows
    pd.testing.assert_frame_equal(rows, predict(result.model, fleet, [2000]).rows)
    np.testing.assert_allclose(
        rows["fail_within_2000_seal"] + rows["fail_within_2000_bearing"], rows["fail_within_2000"]
    )
    assert load_model(result.folder).hyperparameters == result.best


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "xgboost"}, "cannot be saved"),
        ({"model": "forrest"}, "Did you mean 'forest'"),
        ({"model": "cox", "engine": "rfsrc"}, "applies to the forest"),
        ({"model": "forecaster", "space": {}}, "no hyperparameters"),
        ({"model": "forecaster"}, "needs a log"),
    ],
)
def test_unusable_model_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        tune(FLEET, "hours", "failed", **options)
