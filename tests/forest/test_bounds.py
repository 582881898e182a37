"""The kernels with bounds checking enabled."""

import os
import subprocess
import sys

import pytest
from helpers import REPOSITORY_ROOT

BOUNDS_CHECK_ENVIRONMENT = os.environ | {"HARNESS_CHECK_BOUNDS": "1"}


def test_out_of_bounds_pointer_access_raises_index_error():
    command = [sys.executable, REPOSITORY_ROOT / "tests/forest/bounds_probe.py"]
    output = subprocess.check_output(command, env=BOUNDS_CHECK_ENVIRONMENT, text=True)
    assert output.splitlines() == [f"{operation} {offset}" for operation in range(4) for offset in (-15, 5)]


@pytest.mark.slow
@pytest.mark.usefixtures("rfsrc_engine", "cmapss_datasets")
@pytest.mark.recompiles
def test_engine_tests_pass_with_bounds_checking():
    files = [
        "forest/test_r_reference.py",
        "forest/test_fast_engine.py",
        "forest/test_explanations.py",
        "search/test_forest_sweep.py",
    ]
    command = ["pytest", "-n0", "-k", "not distribution and not fd002", *(f"tests/{file}" for file in files)]
    process = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=REPOSITORY_ROOT,
        env=BOUNDS_CHECK_ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout
