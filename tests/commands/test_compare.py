from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_survival_data, run_harness, run_harness_json

from harness import compare, reproduce_figures
from harness.forest.hyperparameters import Hyperparameters
from harness.forest.parameter_mapping import build_sksurv_arguments
from harness.models.adapters.scikit_survival import ScikitSurvivalLearner
from harness.report.comparison_result import ComparisonResult
from harness.studies.comparison_tables import compute_model_differences, summarize_scores


@pytest.mark.parametrize(("subset", "leaf_count"), [("FD001", 12), ("FD002", 35)])
def test_r_and_scikit_survival_trees_partition_rows_identically(
    rfsrc_engine, cmapss_datasets, subset, leaf_count
):
    data = cmapss_datasets[subset]
    rows, hyperparameters = np.arange(len(data)), Hyperparameters(1, data.feature_count, 15, None, 0)
    fitted = rfsrc_engine.grow_forest(
        data, rows, hyperparameters, 1, bootstrap="none", membership=True
    ).fitted
    r_leaf_ids = list(fitted[list(fitted.names).index("membership")])
    sksurv_leaf_ids = (
        ScikitSurvivalLearner(
            "RandomSurvivalForest",
            build_sksurv_arguments(hyperparameters, data.feature_count, len(rows)) | {"bootstrap": False},
        )
        .fit(data, rows, 1)
        .estimator.apply(data.features)[:, 0]
    )
    assert (
        len(set(r_leaf_ids))
        == len(set(sksurv_leaf_ids))
        == len(set(zip(r_leaf_ids, sksurv_leaf_ids, strict=True)))
        == leaf_count
    )


@pytest.mark.slow
def test_engines_and_metrics_agree_on_cmapss(rfsrc_engine, cmapss_datasets):
    result = compare("FD002", ntree=8, seeds=2)
    assert "use.uno = FALSE" in " ".join(result.notes)
    assert "use.uno = FALSE" in (result.folder / "report.html").read_text()
    assert result.confirmed_by_r
    assert len(result.scores) == 6
    assert result.outputs["verdict"].tolist() == ["identical"] * 7
    assert result.differences["verdict"].tolist()[:2] == ["identical"] * 2
    assert result.mapping["scikit-survival"].isna().sum() == 2
    difference = result.metrics.set_index(["metric", "library"])["difference"].abs()
    for equivalent_key in (
        ("cindex", "scikit-survival"),
        ("cindex", "R survival"),
        ("brier", "R pec, trapezoid"),
    ):
        assert difference[equivalent_key] < 1e-12
    assert 1e-6 < difference["brier", "R pec"] < 0.01


@pytest.mark.slow
def test_unsupported_split_rule_skips_other_libraries(rfsrc_engine):
    data = make_survival_data()
    frame = pd.DataFrame(data.features).add_prefix("x").assign(hours=data.time, failed=data.event)
    frame.assign(site=["a", "b", "c"] * 40).to_csv("fleet.csv", index=False)
    options = [
        "--time",
        "hours",
        "--event",
        "failed",
        "--ntree",
        5,
        "--seeds",
        2,
        "--splitrule",
        "bs.gradient",
    ]
    stdout = run_harness("compare", "fleet.csv", *options).stdout
    assert "no counterpart of bs.gradient" in stdout
    assert "identical" in stdout


@pytest.mark.parametrize(
    ("scores_by_model", "passed", "confirmed_by_r"),
    [
        ({"fast": [0.7, 0.8], "rfsrc": [0.7, 0.8]}, True, True),
        ({"fast": [0.7, 0.8], "rfsrc": [0.7, 0.81]}, False, False),
        ({"fast": [0.7, 0.8], "sksurv": [0.7, 0.8]}, True, False),
    ],
    ids=["r_agrees", "r_disagrees", "r_absent"],
)
def test_confirmation_requires_r_to_run_and_agree(scores_by_model, passed, confirmed_by_r):
    model_scores = pd.DataFrame(scores_by_model).melt(var_name="model", value_name="cindex").assign(seconds=1)
    result = ComparisonResult(
        scores=summarize_scores(model_scores, ["cindex"]),
        differences=compute_model_differences(model_scores, ["cindex"]),
        mapping=pd.DataFrame(),
        metrics=pd.DataFrame(),
        outputs=pd.DataFrame(columns=["verdict"]),
        curves=pd.DataFrame(),
        notes=[],
        folder=Path(),
    )
    assert (result.passed, result.confirmed_by_r) == (passed, confirmed_by_r)
    assert result.summary()["confirmed_by_r"] is confirmed_by_r


def test_table2_counts_engines_and_conditions(cmapss_datasets):
    rows = run_harness_json("reproduce", "table2")["rows"]
    assert [(row["engines"], row["conditions"]) for row in rows] == [(100, 1), (260, 6), (100, 1), (249, 6)]


@pytest.mark.slow
def test_figures_are_written_with_expected_values(cmapss_datasets):
    figures = reproduce_figures(subsets=["FD001"], engine="fast", out="out")
    paths = [
        Path(f"out/figure{number}.{extension}") for number in "1234" for extension in ("png", "svg", "csv")
    ]
    assert [path for path in paths if not path.stat().st_size] == []
    cindex, brier = (
        figures.numbers[figure_number].query("hyperparameter == 'nodesize'").set_index("value")
        for figure_number in (3, 4)
    )
    assert cindex.loc[15, "change"] == 0
    np.testing.assert_array_equal(cindex.loc[[35, 95], "score"], 0.5)
    np.testing.assert_array_less(0, brier.loc[[35, 95], "change"].to_numpy(float))
    best_non_default = cindex["score"].drop(15).max()
    assert figures.numbers[1].set_index("hyperparameter").loc["nodesize", "mean"] == pytest.approx(
        best_non_default - 0.7214  # the paper subtracts its default to four decimals
    )
