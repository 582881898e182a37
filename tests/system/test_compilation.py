"""Compilation is slow, so each command must compile only the kernels that it calls."""

from pathlib import Path

import pytest
from helpers import CASES_DIRECTORY, REPOSITORY_ROOT, run_harness

STORED = REPOSITORY_ROOT / "tests/stored/format3"
COMMANDS = {
    "doctor": ["doctor"],
    "table2": ["reproduce", "table2"],
    "tunability": ["tunability", CASES_DIRECTORY / "scores_case.csv", "--maximize", "auc"],
    "evaluate": ["evaluate", CASES_DIRECTORY / "pred.csv", "--truth", "left", "--rul", "predicted"],
    "predict": ["predict", STORED / "entry.npz", STORED / "entry_units.csv"],
    "benchmark": ["benchmark", "example:pumps", "--model", "Mean", "--steps", 1, "--jobs", 1],
}


@pytest.mark.parametrize(
    "name", [name if name == "evaluate" else pytest.param(name, marks=pytest.mark.slow) for name in COMMANDS]
)
def test_command_without_training_does_not_compile_the_engine(name):
    run_harness(*COMMANDS[name], HARNESS_CACHE=str(Path("cache").resolve()))
    # Numba creates one cache directory per package with a compiled kernel, named PACKAGE_HASH.
    packages = {path.parent.name.rpartition("_")[0] for path in Path("cache").rglob("*.nbi")}
    assert packages <= {"compiled", "survival", "metrics"} | (
        {"forest", "explanations"} if name == "predict" else set()
    )
    assert ("metrics" in packages) == (name in ("evaluate", "benchmark"))
