from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_harness, run_harness_json

from harness import reproduce_table3
from harness.papers.tunability import selection_bias
from harness.papers.tunability.table3 import compare_with_published, load_published_table
from harness.report.terminal import print_sections

# From the authors' own script, run with mlr3.
EXPECTED_DEFAULT_SCORES = {
    "FD001": {"cindex": 0.7213640675, "brier": 0.1422416416},
    "FD002": {"cindex": 0.6657564681, "brier": 0.1483735458},
    "FD003": {"cindex": 0.8190251791, "brier": 0.1157276686},
    "FD004": {"cindex": 0.7634462615, "brier": 0.1309229232},
}


@pytest.mark.parametrize("engine", ["fast", pytest.param("rfsrc", marks=pytest.mark.slow)])
def test_default_column_matches_mlr3(rfsrc_engine, cmapss_datasets, engine):
    result = run_harness_json("reproduce", "table3", "--search", "none", "--engine", engine)
    assert len(result["rows"]) == 8
    for row in result["rows"]:
        assert row["default"] == pytest.approx(
            EXPECTED_DEFAULT_SCORES[row["subset"]][row["metric"]], abs=1e-8
        )
        assert row["best"] is None
    # The rows contain R's scores, and the audit contains the fast engine's.
    assert len(result["audit"]) == (4 if engine == "fast" else 0)
    for row in result["audit"]:
        assert {name: row[name] for name in ("cindex", "brier")} == pytest.approx(
            EXPECTED_DEFAULT_SCORES[row["dataset"]], abs=1e-8
        )
    assert result["confirmed_by_r"]
    assert {row["verdict"] for row in result["comparison"]} == {"reproduced"}


@pytest.mark.slow
def test_race_reproduces_best_column(rfsrc_engine, cmapss_datasets, capsys):
    table = reproduce_table3(["fd003"], out="run")
    best = table.rows.set_index("metric")["best"]
    assert best["cindex"] == pytest.approx(0.8718, abs=0.012)
    assert best["brier"] == pytest.approx(0.0935, abs=0.004)
    assert table.passed
    assert table.summary()["confirmed_by_r"]
    assert set(table.run.audit["why"]) == {"default", "winner", "random"}
    assert 0 < table.run.datasets.loc[0, "scored_in_full"] == table.run.datasets.loc[0, "tried"] < 1000
    print_sections(table.build_sections())
    stdout = capsys.readouterr().out
    for text in (stdout, Path("run/table3.md").read_text(), Path("run/table3.tex").read_text()):
        for expected in (
            "0.1158",
            "misprint",
            "not exhaustive",
            "pilot forest",
            "folds that chose it",
            f"{best['cindex']:.4f}",
        ):
            assert expected in text
    assert pd.read_csv("run/table3.csv")["published"].tolist()[:3] == [0.8190, 0.8718, 0.0528]


def test_values_outside_tolerance_differ():
    rows = pd.DataFrame(
        {"subset": list(EXPECTED_DEFAULT_SCORES), "metric": "cindex", "tunability": 0.0547 + 0.0087}
        | {"default": [0.7214, 0.6659, 0.8190, 0.7634], "best": [0.7705, 0.7294, 0.8519, 0.8366]}
    )
    table = compare_with_published(rows, uses_paper_seed=True)
    differing = table[table["verdict"] == "DIFFERS"]
    assert list(zip(differing["subset"], differing["figure"], strict=True)) == [
        ("FD002", "default"),
        ("FD003", "best"),
        ("all", "mean_gain"),
    ]
    assert (compare_with_published(rows, uses_paper_seed=False)["verdict"] == "DIFFERS").sum() == 1


@pytest.mark.parametrize("value_count", [1, 4])
def test_tolerance_has_nominal_false_positive_rate(value_count):
    maxima = np.random.default_rng(1).gumbel(scale=0.003, size=(2, value_count, 500_000))
    exceedances = abs((maxima[0] - maxima[1]).mean(axis=0)) > selection_bias.compute_tolerance(
        0.003, value_count
    )
    assert exceedances.mean() == pytest.approx(selection_bias.FALSE_POSITIVE_RATE, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "sign"), [("cindex", 1), ("brier", -1)])
def test_tail_scales_match_paper_scores(published_score_files, metric, sign):
    scores = [sign * pd.read_csv(file, usecols=[metric])[metric].to_numpy() for file in published_score_files]
    scale = load_published_table()["tail_scale"][metric]
    assert (
        float(
            f"{np.mean([selection_bias.estimate_tail_scale(subset_scores) for subset_scores in scores]):.2g}"
        )
        == scale
    )
    # A tenth of their grid is an independent search of the same kind.
    rng = np.random.default_rng(1)
    maxima = np.array(
        [rng.choice(subset_scores, (10, 33_000), False).max(axis=1) for subset_scores in scores * 20]
    )
    gaps = abs(maxima[:, ::2] - maxima[:, 1::2])
    exceedances = {
        rate: (gaps > selection_bias.compute_tolerance(scale, 1, rate)).mean()
        for rate in (0.5, 0.1, 0.01, 0.001)
    }
    assert exceedances.pop(0.5) == pytest.approx(0.5, abs=0.1)
    # Every resample shares the same top scores, so rare gaps cannot occur: lower rates are only upper bounds.
    for rate, fraction in exceedances.items():
        assert fraction <= rate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--subset", "FD01"], "Did you mean 'FD001'"),
        (["--jobs", "0"], "jobs must be"),
        (["--seed", "-4"], "seed"),
        (["--data-dir", "nowhere"], "does not exist"),
        (["--out", "/dev/null/x"], "/dev/null/x"),
    ],
)
def test_invalid_option_exits_without_output(cmapss_datasets, arguments, message):
    assert message in run_harness("reproduce", "table3", *arguments, status=2).stderr
    assert not Path("runs").exists()
