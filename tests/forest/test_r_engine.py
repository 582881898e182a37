import subprocess
import sys

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, make_survival_data, run_harness, run_harness_json

from harness.exceptions import RError, RWarning
from harness.forest.hyperparameters import Hyperparameters
from harness.survival.prediction import CurveKind


@pytest.mark.parametrize(
    ("curve", "r_component"), [(CurveKind.HAZARD, "chf"), (CurveKind.SURVIVAL, "survival")]
)
def test_engine_matches_direct_rfsrc_call(rfsrc_engine, evaluate_r, curve, r_component):
    data = make_survival_data(80, 3)
    expected = evaluate_r(
        "d <- data.frame(matrix(x, 80, byrow = TRUE), time, event);"
        "f <- randomForestSRC::rfsrc(Surv(time, event) ~ ., d, ntree = 20, ntime = 0, seed = -7);"
        f"predict(f, d[1:3])${r_component}",
        x=data.features,
        time=data.time,
        event=data.event,
    )
    forest = rfsrc_engine.grow_forest(data, np.arange(80), Hyperparameters(ntree=20), 7)
    np.testing.assert_array_equal(
        forest.predict(data.features, forest.times, curve).values.T.ravel(), expected
    )


def test_r_error_is_raised_with_its_message(rfsrc_engine):
    with pytest.raises(RError, match=r"^R stopped: .*should be one of.*by.root"):
        rfsrc_engine.grow_forest(
            make_survival_data(), np.arange(50), Hyperparameters(), 1, bootstrap="no such way"
        )


def test_r_warning_is_emitted_with_its_message(rfsrc_engine):
    with pytest.warns(RWarning, match="^R warns: NaNs produced"):
        rfsrc_engine.call_r("sqrt", -1.0)


@pytest.mark.slow
def test_r_starts_in_worker_thread(rfsrc_engine):
    script = (
        "import concurrent.futures as c, harness, helpers\n"
        "d = helpers.make_survival_data()\n"
        "fit = lambda e: harness.SurvivalForest(9, engine=e).fit(d.features, helpers.to_structured_outcome(d))\n"
        "scores = c.ThreadPoolExecutor(2).map(\n"
        "    lambda e: fit(e).score(d.features, helpers.to_structured_outcome(d)), ['rfsrc', 'rfsrc', 'fast'])\n"
        "print(len(set(scores)))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=REPOSITORY_ROOT / "tests", capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (0, "1\n"), process.stderr


@pytest.mark.slow
def test_invalid_r_home_is_reported(rfsrc_engine, cmapss_datasets, tmp_path):
    invalid_variables = {"R_HOME": str(tmp_path / "nowhere")}
    command = ["reproduce", "table3", "--search", "none", "--subset", "FD001"]
    assert "R_HOME" in run_harness(*command, "--engine", "rfsrc", status=2, **invalid_variables).stderr
    assert "R has not confirmed" in run_harness(*command, **invalid_variables).stdout
    assert not run_harness_json(*command, **invalid_variables)["confirmed_by_r"]
    items = {row["item"]: row for row in run_harness_json("doctor", **invalid_variables)["items"]}
    assert not items["R engine"]["ok"]


@pytest.mark.slow
def test_doctor_reports_complete_environment(rfsrc_engine, cmapss_datasets):
    items = run_harness_json("doctor")["items"]
    assert all(row["ok"] for row in items if not row["item"].startswith("Extra"))
    assert {"item": "randomForestSRC", "ok": True, "detail": "3.6.0"} in items
    (detail,) = (row["detail"] for row in items if row["item"] == "R engine")
    assert 'Confirms rng_version "3.2.3"' in detail
    assert 'does not grow the trees of rng_version "3.10.0"' in detail
