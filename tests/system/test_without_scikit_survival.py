"""On Python 3.15 scikit-survival is not installed. scripts/try_install.sh runs the commands on a real one."""

import re
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT

import harness
from harness.datasets.bundled import load_example
from harness.exceptions import SetupError


@pytest.fixture
def _hide_scikit_survival(monkeypatch):
    monkeypatch.setitem(sys.modules, "sksurv", None)


def run_sksurv_study():
    Path("study.toml").write_text(
        'learner = "sksurv-forest"\n[space]\nn_estimators = [2]\n[data.engines]\ncmapss = "FD001"\n'
    )
    harness.grid("study.toml", jobs=1)


@pytest.mark.usefixtures("_hide_scikit_survival")
@pytest.mark.parametrize(
    "use_feature",
    [lambda: load_example("example:veteran"), lambda: harness.compare("FD001"), run_sksurv_study],
    ids=["example", "compare", "learner"],
)
def test_feature_that_needs_it_names_the_remedy(use_feature):
    with pytest.raises(SetupError, match=r"needs scikit-survival.*Python 3\.14"):
        use_feature()


@pytest.mark.usefixtures("_hide_scikit_survival")
def test_doctor_reports_it_missing_once():
    checks = harness.doctor()
    assert checks.loc[checks["item"] == "scikit-survival", "ok"].tolist() == [False]


def test_no_module_imports_it_at_top_level():
    files = (REPOSITORY_ROOT / "harness").rglob("*.py")
    assert [
        file for file in files if re.search(r"^(from|import) sksurv", file.read_text(), re.MULTILINE)
    ] == []
