"""Train the forecaster on each C-MAPSS subset with default settings, and score NASA's official test.

It needs the twelve files of CMAPSSData.zip in $HARNESS_DATA/cmapss or in the cache.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import harness
from harness.datasets.download import find_data_file

RUL_CAP = 125
SUBSETS = ["FD004", "FD002", "FD003", "FD001"]  # the largest first


def require_file(name):
    if (path := find_data_file("cmapss", [name], None)) is None:
        raise FileNotFoundError(f"{name} is not in $HARNESS_DATA/cmapss or the cache.")
    return path


def train_forecaster(subset):
    command = ["tune", require_file(f"train_{subset}.txt"), "--jobs", "1", "--out", subset]
    subprocess.run([sys.executable, "-m", "harness", *command], check=True, stdout=subprocess.DEVNULL)


def compute_capped_rmse(subset):
    rows = harness.predict(subset, require_file(f"test_{subset}.txt"), [RUL_CAP]).rows
    true_rul = np.loadtxt(require_file(f"RUL_{subset}.txt")).clip(max=RUL_CAP)
    return float(np.sqrt(np.mean((rows[f"rul_mean_{RUL_CAP}"] - true_rul) ** 2)))


with ThreadPoolExecutor(2) as executor:
    list(executor.map(train_forecaster, SUBSETS))
rmse = {subset: compute_capped_rmse(subset) for subset in SUBSETS}
print(rmse)
