import json
import os
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from numba.core.caching import UserProvidedCacheLocator
from preloaded import run_command
from sksurv.util import Surv
from SurvSet.data import SurvLoader

from harness.compiled import kernels
from harness.survival.dataset import SurvivalDataset

REPOSITORY_ROOT = Path(__file__).parent.parent
CASES_DIRECTORY = REPOSITORY_ROOT / "tests/cases"
# A search space that `tune` covers quickly.
SMALL_SPACE = {"ntree": 30, "mtry": [1, 3], "nodesize": [3, 10], "nodedepth": "none", "nsplit": 10}
HARNESS_COMMAND = [sys.executable, "-m", "harness"]


def _get_environment():
    return {name: os.environ.get(name) for name in ("HOME", "HARNESS_CACHE", "HARNESS_DATA", "TERM")}


INITIAL_ENVIRONMENT = _get_environment()


def run_harness(*arguments, status=0, **environment):
    """Run the command line. It gets a new interpreter if the environment, which imports may read, has changed."""
    arguments = list(map(str, arguments))
    process = (
        subprocess.run(
            [*HARNESS_COMMAND, *arguments], capture_output=True, text=True, env=os.environ | environment
        )
        if environment or _get_environment() != INITIAL_ENVIRONMENT
        else run_command(arguments)
    )
    assert process.returncode == status, process.stderr + process.stdout
    assert "Traceback" not in process.stderr
    return process


def run_harness_json(*arguments, **options):
    return json.loads(run_harness(*arguments, "--json", **options).stdout)


def copy_project(destination="."):
    """Copy the package and its resources. The copy shares the compiled kernels until a kernel's source is edited."""
    destination = Path(destination).resolve()
    for name in ("harness", "r", "configs", "data"):
        shutil.copytree(REPOSITORY_ROOT / name, destination / name)
    # Numba names a package's cache directory by the package's path.
    for file in REPOSITORY_ROOT.glob("harness/**/__init__.py"):
        original_cache, copy_cache = (
            Path(
                kernels._get_cache_directory(), UserProvidedCacheLocator.get_suitable_cache_subpath(str(path))
            )
            for path in (file, destination / file.relative_to(REPOSITORY_ROOT))
        )
        if original_cache.exists() and not copy_cache.exists():
            copy_cache.symlink_to(original_cache)
    return destination


def snapshot_directory(directory="."):
    """Return the content of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_process_alive(process):
    """Return whether `process` runs. One that has exited remains a zombie until it is reaped."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def make_survival_data(rows=120, features=5, seed=0, signal=1.0):
    """Generate Weibull lifetimes. The first feature raises the hazard; about a third of the units are censored."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, features))
    failure_time = rng.weibull(2, rows) * np.exp(-signal * values[:, 0] / 2) * 100
    censoring_time = rng.uniform(20, 260, rows)
    return SurvivalDataset(values, np.minimum(failure_time, censoring_time), failure_time <= censoring_time)


def make_edge_case_data(rng, rows):
    """Generate data with tied times and features, light to heavy censoring, constant and copied columns."""
    columns = []
    for _ in range(rng.integers(1, 9)):
        candidate_columns = [
            rng.normal(size=rows),
            rng.integers(0, rng.integers(2, 12), rows).astype(float),
            (rng.random(rows) < 0.1).astype(float),
            np.full(rows, 3.0),
            *columns[-1:],
        ]
        columns.append(candidate_columns[rng.integers(len(candidate_columns))])
    times = [
        rng.exponential(np.exp(columns[0] / 4)),
        rng.integers(0, rng.integers(2, 25), rows).astype(float),
        1 + rng.random(rows) * 2e-4,
    ]
    event = rng.random(rows) < rng.choice([0.08, 0.3, 0.7, 1.0])
    event[rng.integers(rows)] = True
    return SurvivalDataset(np.column_stack(columns), times[rng.choice(3, p=[0.45, 0.45, 0.1])], event)


def to_structured_outcome(data):
    return Surv.from_arrays(data.event, data.time)


def write_study(path="study.toml", search="exhaustive", scoring='protocol = "fresh"', space=None):
    space = space or 'ntree = [10, 30]\nnodesize = [5, 15]\nsplitrule = ["logrank", "bs.gradient"]'
    Path(path).write_text(
        f'search = "{search}"\n[scoring]\n{scoring}\n[default]\nntree = 20\n[space]\n{space}\n'
        '[data.engines]\ncmapss = "FD001"\ncensor_at = 250\n'
    )
    return path


def make_pump_table(rows=90, seed=0):
    """Generate a maintenance spreadsheet."""
    data, rng = make_survival_data(rows, 3, seed), np.random.default_rng(seed + 1)
    return pd.DataFrame(
        {
            "serial": [f"P-{index:04}" for index in range(rows)],
            "hours": (data.time * 40).round(1),
            "failed": np.where(data.event, "yes", "no"),
            "vibration": data.features[:, 0].round(2),
            "load": (5000 + 1500 * data.features[:, 1]).round(),
            "site": rng.choice(["North", "South East", "Köln"], rows),
            "installed": (np.datetime64("2019-01-01") + rng.integers(0, 1500, rows)).astype(str),
        }
    )


def load_survset(name):
    """Load one of SurvSet's real data sets."""
    with warnings.catch_warnings(action="ignore"):
        return SurvLoader().load_dataset(name)["df"]
