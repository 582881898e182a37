"""Reruns the comparisons with R on randomForestSRC 3.4.1, the last version with another feature sampler.

It needs a second R library:

    export RFSRC_3_4_1_LIBRARY=$(./run bash scripts/install_rfsrc.sh 3.4.1 .env/rfsrc-3.4.1)
"""

import os
import subprocess
import sys

import pytest
from conftest import skip_or_fail
from helpers import REPOSITORY_ROOT, run_harness_json

TEST_FILES = ["tests/forest/test_r_reference.py", "tests/forest/test_rng_version.py"]
# The first two random cases of each kind, R's own data, and every test of a command.
SELECTION = "match_r[0- or match_r[1- or follic or probe or r_engine or printed_call or confirmed"


@pytest.mark.slow
def test_version_3_4_1_confirms_the_fast_engine(rfsrc_engine, tmp_path):
    if not (library := os.environ.get("RFSRC_3_4_1_LIBRARY")):
        skip_or_fail("RFSRC_3_4_1_LIBRARY is not set. This module's docstring has the command.")
    items = run_harness_json("doctor", R_LIBS=library)["items"]
    assert {"item": "randomForestSRC", "ok": True, "detail": "3.4.1"} in items
    process = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-n0",
            "-m",
            "",
            "-k",
            SELECTION,
            f"--basetemp={tmp_path}/pytest",
            *TEST_FILES,
        ],
        cwd=REPOSITORY_ROOT,
        env=os.environ
        | {"R_LIBS": library, "CI": "true"},  # with CI set, an unusable R fails instead of skipping
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
