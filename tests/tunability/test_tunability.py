import itertools
import math
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY_ROOT, run_harness, run_harness_json, write_study
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import grid, tunability_tables
from harness.exceptions import InputError
from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.papers.tunability.figures import load_published_gains
from harness.papers.tunability.table3 import load_published_table
from harness.report import study as study_report
from harness.report import tunability as tunability_report
from harness.studies.study import Study
from harness.tunability.noise import estimate_noise_std
from harness.tunability.surface import build_surfaces
from harness.tunability.tables import compute_tables
from harness.tunability.variance import compute_variance_fractions

# The default is (1, "x"). Tuning a gains 2, b nothing, and both 5.
LOSSES = pd.DataFrame({"a": [1, 1, 2, 2], "b": list("xyxy"), "loss": [10.0, 11, 8, 5]})
SCHEMA = {"minimize": ["loss"], "default": {"a": 1, "b": "x"}}


@pytest.mark.slow
def test_paper_scores_reproduce_table_3_and_figures_1_and_2(cmapss_datasets, published_score_files):
    result = run_harness_json("tunability", *published_score_files, "--paper")
    assert len(result["model"]) == 8
    for row in result["model"]:
        assert round(row["best"], 4) == load_published_table()[row["metric"]][row["dataset"]]["best"]
    expected = load_published_gains().set_index(["metric", "hyperparameter"])
    actual = pd.DataFrame(result["hyperparameter_summary"]).set_index(["metric", "hyperparameter"])
    pd.testing.assert_frame_equal(actual.loc[expected.index, list(expected)].round(4), expected)
    assert [row["share"] for row in result["unsplittable"]] == pytest.approx([0.7, 0.3, 0.7, 0.4])


def test_recorded_cells_match_paper_scores(published_score_files):
    compute_summaries = runpy.run_path(str(REPOSITORY_ROOT / "scripts/record_check_data.py"))[
        "compute_cell_summaries"
    ]
    recorded = pd.read_csv(REPOSITORY_ROOT / "data/grid_cells.csv", comment="#")
    pd.testing.assert_frame_equal(
        compute_summaries(Study.from_file("table3"), published_score_files[0].parent), recorded
    )


def test_tables_match_manual_calculation():
    other_losses = LOSSES.assign(loss=[10.0, 9, 7, 12])
    tables = tunability_tables(
        pd.concat([LOSSES.assign(dataset="p"), other_losses.assign(dataset="q")]), **SCHEMA
    )
    assert tables.model[["default", "best", "tunability"]].to_numpy().tolist() == [[10, 5, 5], [10, 7, 3]]
    assert tables.hyperparameters["tunability"].tolist() == [2, 0, 3, 1]
    assert tables.hyperparameter_summary["share"].tolist() == pytest.approx([(2 / 5 + 1) / 2, 1 / 6])
    assert tables.pairs[["tunability", "joint_gain"]].to_numpy().tolist() == [[5, 3], [3, 0]]
    assert tables.optimal_defaults.iloc[0].tolist()[:5] == ["loss", 7.5, 2.5, 1.5, {"a": 2, "b": "x"}]
    assert tables.ranges["best_values"].tolist() == [[2, 2], ["y", "x"]]


def test_incomplete_grid_omits_unsupported_tables():
    tables = tunability_tables(LOSSES.drop(index=1), **SCHEMA)
    assert tables.hyperparameters["hyperparameter"].tolist() == ["a"]
    assert tables.hyperparameters["share"].isna().all()
    assert tables.pairs.empty
    assert tables.variance.empty
    assert "lower bounds" in " ".join(tables.notes)


def test_unknown_default_gives_best_score_without_gain():
    LOSSES.to_parquet("scores.parquet")
    stdout = run_harness("tunability", "scores.parquet", "--minimize", "loss", "--out", "out").stdout
    assert "--default NAME=VALUE" in stdout
    model = pd.read_csv("out/model.csv").iloc[0]
    assert model["best"] == 5
    assert np.isnan(model["tunability"])


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, "maximize="),
        ({"minimize": ["los"]}, "Did you mean 'loss'"),
        (SCHEMA | {"default": {"a": 7}}, "no row"),
    ],
)
def test_invalid_schema_raises_input_error(layout, message):
    with pytest.raises(InputError, match=message):
        tunability_tables(LOSSES, **layout)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 4), min_size=1, max_size=4), st.integers(0, 999))
def test_variance_fractions_match_definitions(shape, seed):
    scores, axes = np.random.default_rng(seed).normal(size=shape), range(len(shape))

    def compute_explained_fraction(known_axes):
        return (
            scores.mean(axis=tuple(index for index in axes if index not in known_axes)).var() / scores.var()
        )

    for axis, (main, total, shapley) in enumerate(compute_variance_fractions(scores)):
        predecessors = [order[: order.index(axis)] for order in itertools.permutations(axes)]
        expected = sum(
            compute_explained_fraction([*known_axes, axis]) - compute_explained_fraction(known_axes)
            for known_axes in predecessors
        ) / math.factorial(len(shape))
        assert (main, total) == pytest.approx(
            (compute_explained_fraction([axis]), 1 - compute_explained_fraction(set(axes) - {axis}))
        )
        assert shapley == pytest.approx(expected)


def test_noise_std_and_interval_match_known_values():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 1)) + rng.normal(0, 0.02, (5000, 6))
    assert estimate_noise_std(scores, 1, is_paired=False) == pytest.approx(0.02, rel=0.05)
    assert estimate_noise_std(scores + rng.normal(size=6), -1, is_paired=True) == pytest.approx(
        0.02, rel=0.05
    )
    half_width = 2.776445 * np.sqrt(2.5 * (1 / 5 + 1 / 4))
    assert compute_mean_interval(np.arange(5.0), 5) == pytest.approx((2, 2 - half_width, 2 + half_width))


@pytest.mark.slow
def test_run_directory_reproduces_study_result(cmapss_datasets):
    space = 'ntree = [10, 20]\nnodesize = [5, 15, 30, 40]\nnodedepth = [2, "none"]'
    run = grid(write_study(search="sweep", scoring="repeats = 2\nnested = 1", space=space))
    tables = tunability_tables(run.folder)
    columns = ["default", "best", "tunability"]
    np.testing.assert_allclose(tables.model[columns], run.rows[columns])
    np.testing.assert_allclose(tables.corrected["estimate"], run.corrected["estimate"])
    assert (tables.hyperparameters["tunability"] >= 0).all()
    assert tables.unsplittable.iloc[0].tolist() == ["engines", 0.5, 25]
    assert (tables.noise["noise"] >= 0).sum() == 2
    html_page = (run.folder / "report.html").read_text()
    assert html_page.count('src="data:image/svg+xml') == html_page.count("src=") == 2
    assert "randomForestSRC 3.6.0" in html_page or run.not_confirmed


@pytest.mark.slow
def test_successive_halving_gives_incomplete_grid(cmapss_datasets):
    space = "ntree = [400, 500]\nnodesize = [5, 15]\nnsplit = {from = 1, to = 9}"
    tables = tunability_tables(grid(write_study(search="race", space=space)).folder)
    assert (tables.model["scored"] < tables.model["configurations"]).all()
    assert tables.variance.empty


def test_report_escapes_column_names():
    tunability_tables(LOSSES.rename(columns={"b": "<b>$x^{$</b>"}), minimize=["loss"], out="out")
    assert "&lt;b&gt;" in Path("out/tunability.html").read_text()
    assert "<b>" not in Path("out/tunability.html").read_text()


def test_sweep_default_score_matches_r(rfsrc_engine, cmapss_datasets):
    result = grid(write_study(search="sweep", scoring="", space="ntree = [20, 60]\nnodesize = [5, 15]"))
    r_scores = result.audit.query("why == 'default'").iloc[0]
    for table in (result.rows, tunability_tables(result.folder).model):
        assert table["default"].tolist() == pytest.approx(
            [r_scores["r_cindex"], r_scores["r_brier"]], abs=1e-9
        )
        np.testing.assert_allclose(table["tunability"], (table["best"] - table["default"]).abs())


@pytest.mark.slow
def test_off_grid_default_gets_separately_scored_lines():
    data_sections = "".join(f'[data.{name}]\nfile = "example:{name}"\n' for name in ("veteran", "whas500"))
    Path("study.toml").write_text(
        f'search = "sweep"\n[default]\nntree = 9\n[space]\nmtry = [1, 3]\nnodesize = [5, 15]\n{data_sections}'
    )
    run = grid("study.toml")
    tables = tunability_tables(run.folder)
    assert tables.hyperparameter_summary["n"].tolist() == [2] * 4
    assert tables.pair_summary["n"].tolist() == [1] * 2
    line = tables.values.query("dataset == 'whas500' and metric == 'cindex' and hyperparameter == 'mtry'")
    assert line["value"].tolist() == [1, 3, 4]
    assert line["score"].iloc[-1] == pytest.approx(run.rows.query("dataset == 'whas500'")["default"].iloc[0])


def run_veteran_study(settings):
    Path("study.toml").write_text(f'{settings}\n[data.veteran]\nfile = "example:veteran"')
    return grid("study.toml", jobs=1)


@pytest.mark.parametrize(
    ("values", "source"),
    [
        ([0.5, 1], "run"),
        ([0.5, 1], "csv"),
        ([1.0, 3], "csv"),
        pytest.param([1.0, 3], "run", marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_counts_and_fractions_keep_their_type_in_outputs(values, source):
    expected = list(map(str, values))
    if source == "run":
        result = run_veteran_study(f"[default]\nntree = 2\nmtry = {values[0]}\n[space]\nmtry = {values}")
        tables = tunability_tables(result.folder, out="out")
        assert {row[3] for row in study_report.build_best_configuration_sections(result)[0].rows} <= set(
            expected
        )
        assert set(map(str, study_report.build_summary(result)["rows"]["mtry"])) <= set(expected)
    else:
        Path("scores.csv").write_text(f"mtry,cindex\n{values[0]},0.6\n{values[1]},0.7\n")
        tables = tunability_tables("scores.csv", default={"mtry": values[0]}, out="out")
        expected = (
            ["0.5", "1.0"] if values[0] == 0.5 else expected
        )  # among fractions alone, a file's 1 is one too
    for name in ("values", "marginals"):
        assert pd.read_csv(f"out/{name}.csv", dtype=str)["value"].unique().tolist() == expected
    winner = str(tables.model["winner"].iloc[0]["mtry"])
    assert winner in expected
    assert re.search(rf"mtry {re.escape(winner)}[, ]", Path("out/tunability.md").read_text())


def test_count_one_beside_fraction_one_is_refused():
    with pytest.raises(InputError, match=r"both 1 and 1\.0"):
        run_veteran_study("[space]\nmtry = [1, 1.0]")
    Path("scores.csv").write_text("mtry,cindex\n1,0.6\n1.0,0.7\n")
    with pytest.raises(InputError, match=r"both 1, a count, and 1\.0"):
        tunability_tables("scores.csv")


def test_outputs_name_settings_that_the_study_omits():
    result = run_veteran_study('learner = "cox"\n[space]\nties = ["efron", "breslow"]')
    expected = "Default settings: ties efron, ridge 0.1, baseline breslow."
    assert expected in (result.folder / "report.html").read_text()
    assert expected in tunability_tables(result.folder).notes
    assert study_report.build_summary(result)["default_settings"] == {
        "veteran": {"ties": "efron", "ridge": 0.1, "baseline": "breslow"}
    }


@pytest.mark.parametrize("cause", ["separate fit of the default", "fitted separately"])
def test_gain_above_the_models_is_explained_beside_the_figure(cause):
    def build_surface(scores):
        table = pd.DataFrame({"a": [1, 2], "score": scores})
        return build_surfaces("pumps", table, {"score": 1}, {"a": None}, {"a": 1}, {"score": 0.7})[0]

    surface = build_surface([0.68, 0.71])
    changes = {"shared_folds": True} if "default" in cause else {"lines": build_surface([0.7, 0.73])}
    tables = compute_tables([replace(surface, **changes)])
    np.testing.assert_allclose(tables.excess_gains[["tunability", "model_tunability"]], [[0.03, 0.01]])
    section = next(
        section
        for section in tunability_report.build_detail_sections(tables)
        if "each hyperparameter" in section.title
    )
    assert "the gain of a exceeds the model's (0.0100)" in section.notes[-1]
    assert cause in section.notes[-1]
    assert compute_tables([surface]).excess_gains.empty


def test_swept_score_of_the_default_is_no_gain_in_any_table():
    # The sweep scored the default, a = 1, at 0.75, and its direct fit scored 0.70.
    table = pd.DataFrame({"a": [1, 2], "score": [0.75, 0.72]})
    surfaces = [
        replace(surface, shared_folds=True)
        for dataset in ("pumps", "fans")
        for surface in build_surfaces(dataset, table, {"score": 1}, {"a": None}, {"a": 1}, {"score": 0.7})
    ]
    tables = compute_tables(surfaces)
    assert tables.model["winner"].tolist() == [{"a": 2}, {"a": 2}]
    assert tables.ranges["best_values"].tolist() == [[2, 2]]
    assert tables.optimal_defaults["configuration"].tolist() == [{"a": 2}]
    np.testing.assert_allclose(tables.optimal_defaults[["gain", "left_out_gain"]], [[0.02, 0.02]])
