import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from helpers import REPOSITORY_ROOT, make_pump_table, snapshot_directory

from harness import grid, tunability_tables
from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters
from harness.runs.tasks import Task, task


def make_key(*arguments, name="example", version=1):
    return Task(task(name, version)(lambda shared: None), arguments).key


def test_key_is_the_hash_of_canonical_json():
    text = b'["example",1,"a",[1.0,null],{"x":1,"y":2}]'
    assert make_key("a", (1.0, None), {"y": 2, "x": 1}) == hashlib.sha256(text).hexdigest()[:24]


def test_key_does_not_depend_on_class_or_field_names():
    class Before(NamedTuple):
        size: int

    class After(NamedTuple):
        row_count: int

    assert make_key(Before(3)) == make_key(After(3))


def test_key_depends_on_name_version_and_every_value():
    keys = [make_key(Hyperparameters(mtry=mtry)) for mtry in (1, 1.0, None)]
    keys += [make_key(Hyperparameters(), **change) for change in ({"name": "other"}, {"version": 2})]
    assert len(set(keys)) == 5


@pytest.mark.parametrize("name", ["forest", "cox"])
@pytest.mark.parametrize("interrupted", [False, True])
def test_nested_run_of_format_2_resumes_with_the_same_interval(rfsrc_engine, name, interrupted):
    shutil.copytree(REPOSITORY_ROOT / "tests/stored/format2/nested", ".", dirs_exist_ok=True)
    (directory,) = Path("runs").glob(f"{name}-*")
    scores, outer_folds = snapshot_directory(directory / "scores"), set((directory / "nested").iterdir())
    if interrupted:
        min(outer_folds).unlink()
    result = grid(f"{name}.toml", jobs=1)
    assert result.folder == directory
    assert snapshot_directory(directory / "scores") == scores
    assert set((directory / "nested").iterdir()) == outer_folds
    expected = pd.read_csv(f"{name}_corrected.csv")
    for actual in (result.corrected, tunability_tables(directory).corrected):
        pd.testing.assert_frame_equal(actual[list(expected)], expected, check_dtype=False, rtol=1e-12)


OWN_CODE = """
from sklearn.linear_model import Ridge
from harness import Candidate
def build(alpha=1.0): return Ridge(alpha)
def mean_risk(time, event, risk, times, survival): return risk.mean()
model = Candidate("ridge", "rul", build)
"""
OWN_STUDY = """
learner = "mine.py:model"
scoring = { metrics = ["cindex", { function = "mine.py:mean_risk", maximize = true }] }
data.pumps = { file = "pumps.csv", time = "hours", event = "failed" }
"""


def test_run_resumes_after_its_project_is_moved(tmp_path, monkeypatch):
    Path("before").mkdir()
    monkeypatch.chdir("before")
    make_pump_table().to_csv("pumps.csv", index=False)
    Path("mine.py").write_text(OWN_CODE)
    Path("study.toml").write_text(OWN_STUDY)
    directory = grid("study.toml", jobs=1).folder
    scores = snapshot_directory(directory / "scores")
    assert str(tmp_path) not in (directory / "manifest.json").read_text()

    (tmp_path / "before").rename(tmp_path / "after")
    assert grid("study.toml", jobs=1).folder == directory
    assert snapshot_directory(directory / "scores") == scores

    make_pump_table(seed=1).to_csv("pumps.csv", index=False)
    with pytest.raises(InputError, match="holds another run"):
        grid("study.toml", out=directory)
