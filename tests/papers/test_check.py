"""`harness check` must fail when the code's behaviour changes. Each test mutates a copy of the project."""

import pytest
from helpers import REPOSITORY_ROOT, copy_project, run_harness_json

pytestmark = pytest.mark.slow
FAST_ENGINE_PATH = "harness/forest/engines/fast/engine.py"
MUTATIONS = {
    "a feature": ("configs/table3.toml", '"sensor_6", ', '"sensor_6", "sensor_11", ', {"default"}),
    "a metric convention": (
        "harness/metrics/scorers.py",
        "np.unique(self.time[test])",
        "np.unique(self.time[train])",
        {"default", "cell"},
    ),
    "nodesize in R": (
        "r/forest.R",
        "  training <- cbind",
        "  arguments$nodesize <- arguments$nodesize %/% 2\n  training <- cbind",
        {"default", "twin"},
    ),
    "nodesize in the fast engine": (
        FAST_ENGINE_PATH,
        ".nodesize,",
        ".nodesize // 2,",
        {"twin", "cell"},
    ),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return copy_project(tmp_path_factory.mktemp("project"))


def get_failing_checks(project, status):
    rows = run_harness_json("check", "--subset", "FD001", status=status, PYTHONPATH=str(project))["rows"]
    assert {row["check"] for row in rows} == {"default", "best", "twin", "cell"}
    return {row["check"] for row in rows if row["verdict"] != "reproduced"}


def test_unmodified_project_passes(rfsrc_engine, cmapss_datasets, project):
    assert not get_failing_checks(project, status=0)


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_mutation_fails_check(rfsrc_engine, cmapss_datasets, project, mutation):
    file, old, new, expected_failures = MUTATIONS[mutation]
    original = (REPOSITORY_ROOT / file).read_text()
    assert old in original
    (project / file).write_text(original.replace(old, new))
    try:
        assert get_failing_checks(project, status=1) >= expected_failures
    finally:
        (project / file).write_text(original)
