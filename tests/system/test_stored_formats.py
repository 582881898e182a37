"""What a release stored must open in every later one. Never regenerate tests/stored/; add to it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY_ROOT, snapshot_directory

from harness import SurvivalForest, grid, load_model, predict, tunability_tables
from harness.exceptions import InputError

FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4 = (
    REPOSITORY_ROOT / f"tests/stored/format{version}" for version in (1, 2, 3, 4)
)


def test_a_model_of_format_1_gives_its_risks():
    actual = predict(FORMAT_1 / "model.npz", FORMAT_1 / "units.csv", [1000], age="hours").rows
    expected = pd.read_csv(FORMAT_1 / "predictions.csv")[["row", "serial", "age", "risk"]]
    pd.testing.assert_frame_equal(actual[list(expected)], expected, check_dtype=False, rtol=1e-12)


def test_a_model_of_format_1_names_its_columns():
    model = load_model(FORMAT_1 / "model.npz")
    assert (model.time_column, model.name_columns) == ("hours", ("serial",))
    assert (model.log_unit, model.landmark) == (None, None)


def test_a_model_of_format_1_gives_kaplan_meier_curves():
    model = load_model(FORMAT_1 / "model.npz")
    (nodes, members, (step, *_, times), levels), curves = model.trees, []
    node, leaves = 0, np.flatnonzero(nodes.feature < 0)
    groups = dict(zip(leaves, np.split(members.ravel(), nodes.member_count[leaves].cumsum()), strict=False))
    for _ in members:  # a row below every cut reaches each tree's first leaf
        steps = step[groups[leaves[leaves >= node][0]]]
        survival_factors = np.ones(len(times))
        np.multiply.at(survival_factors, steps[steps >= 0], 1 - 1 / (np.flatnonzero(steps >= 0) + 1))
        curves.append(survival_factors.cumprod())
        while nodes.feature[node] >= 0:
            node += nodes.right_child_offset[node]
        node += 1
    actual = model.trees.predict(np.full((1, len(levels)), -1e9), times).survival[0]
    np.testing.assert_allclose(actual, np.mean(curves, axis=0), atol=1e-12)
    units = pd.read_csv(FORMAT_1 / "units.csv")
    assert (
        predict(model, units.assign(load=units["load"] * 100)).rows["caution"].str.contains("outside").all()
    )


def test_a_run_of_format_1_is_named_for_its_curve_and_never_mixed():
    assert "exp(-cumulative hazard)" in " ".join(tunability_tables(FORMAT_1 / "run").notes)
    shutil.copytree(FORMAT_1 / "run", "old")
    Path("study.toml").write_text('[space]\nntree = [3, 5]\n[data.other]\nfile = "example:veteran"')
    before = snapshot_directory()
    with pytest.raises(InputError, match="cannot be mixed"):
        grid("study.toml", out="old")
    assert snapshot_directory() == before
    with pytest.raises(InputError, match="Analyse them apart"):
        tunability_tables("old", grid("study.toml").folder)


def test_a_run_on_indicator_columns_is_never_mixed_with_one_on_factors():
    shutil.copytree(FORMAT_1 / "mlr3", ".", dirs_exist_ok=True)
    before = snapshot_directory()
    with pytest.raises(InputError, match="its features is 9, not 6"):
        grid("study.toml", out=next(Path("runs").iterdir()))
    assert snapshot_directory() == before


def test_an_mlr3_run_of_format_1_resumes(rfsrc_engine, cmapss_datasets):
    shutil.copytree(FORMAT_1 / "mlr3-numbers", ".", dirs_exist_ok=True)
    before = snapshot_directory("runs")
    result = grid("study.toml")
    assert list(Path("runs").iterdir()) == [result.folder]
    stored = {path: content for path, content in before.items() if path.suffix == ".parquet"}
    assert snapshot_directory(result.folder / "scores") == stored
    assert set(before.values()) - set(snapshot_directory("runs").values()) <= {
        before[result.folder / "manifest.json"]
    }


def test_run_of_format_1_gives_its_stored_tables():
    tables = tunability_tables(FORMAT_1 / "run")
    for name in ("hyperparameters", "corrected"):
        expected = pd.read_csv(FORMAT_1 / f"{name}.csv")
        pd.testing.assert_frame_equal(
            tables.frames[name][list(expected)], expected, check_dtype=False, rtol=1e-12
        )


@pytest.mark.parametrize(
    ("directory", "kind"),
    [
        (FORMAT_2, "entry"),
        (FORMAT_2, "forecaster"),
        *((FORMAT_3, kind) for kind in ("causes", "entry", "forecaster", "estimator")),
        *((FORMAT_4, kind) for kind in ("forest", "blend", "cox", "forecaster", "stack", "fleet")),
    ],
)
def test_stored_model_gives_its_stored_predictions(directory, kind):
    units = directory / ("fleet/fleet.toml" if kind == "fleet" else f"{kind}_units.csv")
    actual = predict(directory / f"{kind}.npz", units, [30, 500]).rows
    expected = (
        pd.read_csv(directory / f"{kind}_predictions.csv")
        .select_dtypes("number")
        .drop(columns=["caution", "reasons", "unit"], errors="ignore")
    )
    # The networks work in single precision.
    pd.testing.assert_frame_equal(actual[list(expected)], expected, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("directory", [FORMAT_2, FORMAT_4], ids=["run format 2", "run format 3"])
def test_later_run_gives_its_stored_tables(directory):
    actual = tunability_tables(directory / "run").hyperparameters
    expected = pd.read_csv(directory / "hyperparameters.csv")
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-12)


def test_estimator_of_format_3_gives_its_stored_risks_and_importance():
    forest, units = (
        SurvivalForest.load(FORMAT_3 / "estimator.npz"),
        pd.read_csv(FORMAT_3 / "estimator_units.csv"),
    )
    np.testing.assert_allclose(forest.predict(units), np.loadtxt(FORMAT_3 / "estimator_risks.txt"))
    np.testing.assert_allclose(forest.importance(), np.loadtxt(FORMAT_3 / "estimator_importance.txt"))
