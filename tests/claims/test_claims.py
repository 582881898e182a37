import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import make_pump_table, make_survival_data, run_harness, run_harness_json

from harness import check, grid, record_claims
from harness.claims.seeds import compute_prediction_interval
from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.models.registry import FOREST
from harness.search.grid_search import ModelEvaluator

STUDY = """
search = "sweep"
[default]
ntree = 10
nodesize = 5
[space]
nodedepth = [1, "none"]
[data.pumps]
file = "pumps.csv"
time = "hours"
event = "failed"
"""


def replace_in_file(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new, 1))


@pytest.fixture
def study_path():
    Path("paper").mkdir()
    make_pump_table(100).to_csv("paper/pumps.csv", index=False)
    Path("paper/study.toml").write_text(STUDY)
    return "paper/study.toml"


def write_claim(published, extra_lines="", quantity='"default"'):
    text = '[[claim]]\nname = "mine"\nstudy = "study.toml"\nmetric = "cindex"\n'
    text += f"of = {quantity}\npublished = {published}\n{extra_lines}"
    Path("paper/claims.toml").write_text(text)
    return "paper/claims.toml"


def get_failed_rows(result):
    return result.rows[result.rows["verdict"] == "DIFFERS"]


@pytest.mark.slow
def test_recorded_claims_are_relocatable_and_fail_when_value_changes(rfsrc_engine, study_path):
    run_harness("grid", study_path, "--seed", 5, "--nested", 1, "--out", "run")
    assert run_harness_json("check", "paper/claims.toml", "--record", "run")["claims"] == 8
    assert str(Path.cwd()) not in Path("paper/claims.toml").read_text()
    assert "replaces nothing" in run_harness("check", "paper/claims.toml", "--record", "run", status=2).stderr
    Path("paper").rename("clone")
    assert run_harness_json("check", "clone/claims.toml", "--junit", "junit.xml")["engine"] == "rfsrc"
    replace_in_file("clone/claims.toml", 'published = "0.', 'published = "0.1')
    process = run_harness("check", "clone/claims.toml", "--junit", "junit.xml", status=1, R_HOME="nowhere")
    assert "R has not confirmed" in process.stdout
    assert "Versions: R was" in process.stdout
    suite = ElementTree.parse("junit.xml").getroot()
    assert [case.get("name") for case in suite if len(case)] == ["pumps, default C-index"]
    assert (suite.get("tests"), suite.get("failures")) == ("8", "1")
    assert (
        "already exists"
        in run_harness("check", "clone/claims.toml", "--junit", "clone/pumps.csv", status=2).stderr
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "expected_reason"),
    [
        ("pumps.csv", ",no,", ",yes,", "Data: pumps was 100 rows"),
        ("study.toml", "nodesize = 5", "nodesize = 6", "Settings: default.nodesize was 5, and is 6"),
        ("claims.toml", 'published = "0.', 'published = "0.1', "as recorded, so look at the claim"),
    ],
)
def test_failed_claim_reports_changed_input(study_path, file, old, new, expected_reason):
    record_claims(grid(study_path, search="none").folder, "paper/claims.toml")
    replace_in_file(f"paper/{file}", old, new)
    result = check("paper/claims.toml", "fast")
    assert not result.passed
    assert expected_reason in get_failed_rows(result)["why"].iloc[0]
    assert get_failed_rows(result)["why"].iloc[0].count("\n") == 0


@pytest.mark.slow
def test_recording_copies_missing_study_file(study_path):
    result = grid(study_path)
    Path(study_path).unlink()
    record_claims(result.folder)
    assert 'file = "paper/pumps.csv"' in Path("claims-study.toml").read_text()
    assert check("claims.toml", "fast").passed


@pytest.mark.slow
def test_published_precision_sets_tolerance_of_configuration_claim(rfsrc_engine, study_path):
    replace_in_file(study_path, 'nodedepth = [1, "none"]', "nodedepth = [1]\nsampsize = [0.5]")
    score = grid(study_path, search="exhaustive").scores["cindex"][0]
    replace_in_file(study_path, "sampsize = [0.5]", "")
    quantity, rounded_score = "{ nodedepth = 1, sampsize = 0.5 }", f"{score:.2f}"
    result = check(write_claim(f'"{rounded_score}"', quantity=quantity))
    assert result.passed
    assert result.engine == "rfsrc"
    assert not check(write_claim(f'"{rounded_score}000"', quantity=quantity), "fast").passed
    assert check(write_claim(f'"{rounded_score}000"', "tolerance = 0.005", quantity), "fast").passed


@pytest.mark.slow
def test_unknown_seed_claim_uses_prediction_interval(study_path):
    other_seed_score = grid(study_path, search="none", seed=99).rows["default"][0]
    result = check(write_claim(f'"{other_seed_score:.4f}"', 'tolerance = "seeds"'), "fast")
    assert result.passed
    mean, std = map(
        float, re.findall(r"figure is ([\d.]+), with a standard deviation of (\d\.\d+)", result.notes[0])[0]
    )
    assert "at most 2.0%" in result.notes[0]
    assert not check(write_claim(f'"{mean + 4 * std:.4f}"', 'tolerance = "seeds"'), "fast").passed
    assert (
        check(write_claim('"0.01"', 'tolerance = "seeds"\nseeds = 20', '"gain"'), "fast").rows["false_alarm"][
            0
        ]
        == 2 / 21
    )


@pytest.mark.slow
def test_prediction_interval_bounds_false_positives_and_detects_four_sigma_shift():
    """Each of 200 correct claims has its own seed, and 100 reference seeds."""
    false_positive_count = missed_count = 0
    for data_seed in range(4):
        problem, configuration = (
            Problem.from_data(make_survival_data(60, 3, data_seed), EvaluationConfig(2)),
            Hyperparameters(3, nodesize=5),
        )
        scores = [
            ModelEvaluator(FOREST, problem).score_configuration(configuration, seed)
            for seed in range(1, 50 * 101 + 1)
        ]
        samples = np.array([score[("cindex", "brier")[data_seed % 2]] for score in scores])
        for published, *reference_samples in samples.reshape(50, 101):
            low, high, rate = compute_prediction_interval(np.array(reference_samples))
            false_positive_count += not low <= published <= high
            missed_count += sum(low <= samples.mean() + shift * samples.std() <= high for shift in (-4, 4))
    print(f"{false_positive_count} false alarms in 200, and {missed_count} of 400 shifts missed")
    assert false_positive_count <= rate * 200
    assert missed_count <= 0.05 * 400


@pytest.mark.parametrize(
    ("published", "extra_lines", "quantity", "message"),
    [
        ("0.71", "", '"default"', "as text"),
        ('"0.7"', 'tolerance = "seed"', '"default"', "tolerance"),
        ('"0.7"', 'dataset = "pump"', '"default"', "Did you mean 'pumps'"),
        ('"0.7"', "", '"worst"', "`of` is"),
        ('"0.7"', "", "{ node_size = 3 }", "Did you mean 'nodesize'"),
        ('"0.7"', "", '"nested_gain"', "no search that gives"),
    ],
)
def test_invalid_claim_raises_input_error(study_path, published, extra_lines, quantity, message):
    with pytest.raises(InputError, match=message):
        check(write_claim(published, extra_lines, quantity), "fast")
