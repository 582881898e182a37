"""Ordinary files on which release 0.1.0 gave a wrong number or lost a file. tests/cases/ has them."""

import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY, SMALL_SPACE, run_harness, snapshot_directory
from sksurv.util import Surv

from harness import SurvivalForest, evaluate, predict, tunability_tables, tune
from harness.exceptions import InputError


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tune(
        CASES_DIRECTORY / "fleet.csv",
        "hours",
        "failed",
        space=SMALL_SPACE,
        out=tmp_path_factory.mktemp("run"),
    ).folder


def compute_r2(file):
    return evaluate(file, "left", "predicted").metrics["r2"]


def test_certain_failure_has_probability_near_one():
    model = tune(CASES_DIRECTORY / "years.csv", "years", "failed", space=SMALL_SPACE).model
    high_risk, low_risk = predict(model, CASES_DIRECTORY / "years_new.csv", [8]).rows["fail_within_8"]
    assert high_risk > 0.97
    assert low_risk < high_risk - 0.1


@pytest.mark.parametrize("cell_type", [float, Decimal, str])
def test_object_columns_match_float_columns(cell_type):
    frame = pd.read_csv(CASES_DIRECTORY / "object_columns.csv")
    X, y = frame[["load", "temp"]], Surv.from_arrays(frame["failed"], frame["hours"])
    objects = X.map(cell_type).astype(object)
    as_floats, as_objects = (SurvivalForest(oob_score=True).fit(features, y) for features in (X, objects))
    assert as_objects.oob_score_ == as_floats.oob_score_ == pytest.approx(0.70, abs=0.01)
    np.testing.assert_array_equal(as_floats.predict(objects), as_floats.predict(X))


def test_unclosed_quote_error_names_row():
    with pytest.raises(InputError, match="row 16: a quotation mark"):
        compute_r2(CASES_DIRECTORY / "pred_openquote.csv")
    with pytest.raises(InputError, match="row 61: a quotation mark"):
        tune(CASES_DIRECTORY / "fleet_openquote.csv", "hours", "failed")


@pytest.mark.parametrize("name", ["pred_total_avg.csv", "pred_total_blank.csv"])
def test_totals_are_not_scored(name):
    assert (
        compute_r2(CASES_DIRECTORY / name)
        == compute_r2(pd.read_csv(CASES_DIRECTORY / name))
        == compute_r2(CASES_DIRECTORY / "pred.csv")
    )
    assert compute_r2(CASES_DIRECTORY / name) == pytest.approx(0.963, abs=0.0005)


def test_row_named_like_totals_is_kept(run_directory):
    assert len(predict(run_directory, CASES_DIRECTORY / "running_last_average.csv").rows) == 6
    tables = tunability_tables(
        CASES_DIRECTORY / "scores_mean_last.csv", default={"pooling": "max", "depth": 2}
    )
    assert tables.model["best"].tolist() == [0.80]


@pytest.mark.parametrize("name", ["1e+05", "X1e.05", "100,000", "S(100 000)", "t=100000"])
def test_curve_time_is_parsed_in_any_notation(name):
    Path("curves.csv").write_text(
        (CASES_DIRECTORY / "curves_R_exponent.csv").read_text().replace("1e+05", f'"{name}"')
    )
    assert evaluate("curves.csv", "left", curves=True).brier["time"].tolist() == [100, 500, 1000, 1500, 1e5]


def test_curves_with_an_unreadable_time_or_an_early_end_are_refused():
    frame = pd.read_csv(CASES_DIRECTORY / "curves_R_exponent.csv")
    with pytest.raises(InputError, match='"after 2 years" holds chances'):
        evaluate(frame.rename(columns={"1e+05": "after 2 years"}), "left", curves=True)
    with pytest.raises(InputError, match="end at time 5, far before"):
        evaluate(frame.set_axis(["unit", "left", *"12345"], axis=1), "left", curves=True)


def test_dataset_names_are_case_insensitive():
    assert tunability_tables(CASES_DIRECTORY / "scores_case.csv").model["dataset"].tolist() == [
        "PUMPS",
        "Fans",
    ]


def test_value_outside_training_range_gets_caution(run_directory):
    running_units = pd.read_csv(CASES_DIRECTORY / "running.csv")
    prediction = predict(run_directory, running_units.assign(load=running_units["load"] * 100))
    assert prediction.rows["caution"].str.contains("outside training").all()
    assert 'Column "load"' in " ".join(prediction.notes)
    assert (
        predict(run_directory, running_units.assign(temp=running_units["temp"] / 100))
        .rows["caution"]
        .str.contains("outside")
        .all()
    )
    assert not predict(run_directory, running_units).rows["caution"].str.contains("outside").any()


def test_inputs_and_foreign_outputs_are_not_overwritten(run_directory):
    shutil.copytree(run_directory, "run")
    shutil.copy(CASES_DIRECTORY / "pred.csv", "scores.csv")
    Path("manifest.json").write_text("{}")
    predict("run", CASES_DIRECTORY / "running.csv", out="run")
    snapshot, score_options = snapshot_directory(), ["--truth", "left", "--rul", "predicted"]
    assert (
        "it is an input"
        in run_harness("evaluate", "scores.csv", *score_options, "--out", ".", status=2).stderr
    )
    with pytest.raises(InputError, match="no record of writing it"):
        evaluate(CASES_DIRECTORY / "pred.csv", "left", "predicted", out="run")
    with pytest.raises(InputError):
        predict("run", "run/predictions.csv", out="run")
    assert snapshot_directory() == snapshot


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("fleet_40_10failures.csv", {"space": {"ntree": 10, "mtry": 1}}),
        ("log.csv", {"unit": "pump", "budget": 4}),
        ("log.csv", {"unit": "pump", "space": {"ntree": 10, "mtry": 1}}),
    ],
)
@pytest.mark.slow
def test_small_fleets_get_a_model(name, columns):
    result = tune(CASES_DIRECTORY / name, "hours", "failed", **columns)
    assert "Little is known" in (result.folder / "report.html").read_text()
    assert predict(result.folder, CASES_DIRECTORY / name).rows["risk"].notna().all()
