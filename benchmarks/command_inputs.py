"""The input files of commands.py. Each is generated, or linked to real data, when a case first names it."""

import pickle
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from backtest import write_fleet
from generated import convert_to_frame, make_dataset

from harness import load_model
from harness.datasets.download import find_data_file
from harness.datasets.synthetic import make_pump_log

SMALL_STUDY = """search = "sweep"
scoring = { protocol = "paired" }
data.FD002 = { cmapss = "FD002", censor_at = 250 }
[space]
ntree = [100, 500]
mtry = { from = 1, to = 10 }
nodesize = { from = 5, to = 95, by = 10 }
"""
SCRIPT_CLAIM = """[[claim]]
name = "A sum"
script = "analysis.py"
expression = "total"
published = "4950"
"""
PUMP_SENSORS = ["speed", "vibration", "flow", "temperature", "current"]
INSPECTION_INTERVAL = 100
SURVIVOR_SAMPLING_RATE = 0.2


class MissingDataError(Exception):
    """A real data set is in neither $HARNESS_DATA nor the cache."""


def make_lives(row_count, feature_count=10):
    return convert_to_frame(make_dataset(row_count, feature_count))


def make_competing_risks(row_count):
    lives, rng = make_lives(row_count), np.random.default_rng(1)
    cause = np.where(lives["failed"], rng.choice(["seal", "bearing"], row_count), "running")
    return lives.assign(failed=cause, site=rng.choice(list("ABCDEF"), row_count))


def make_weighted_sample(row_count):
    """Return every failure and a sample of the survivors, of a fleet of `row_count` lives."""
    lives = make_lives(row_count)
    probability = np.where(lives["failed"], 1, SURVIVOR_SAMPLING_RATE)
    return lives.assign(weight=1 / probability)[np.random.default_rng(1).random(row_count) < probability]


def make_inspections(row_count):
    lives = make_lives(row_count)
    found_age = np.ceil(lives["hours"] / INSPECTION_INTERVAL) * INSPECTION_INTERVAL
    return lives.assign(hours=found_age, last_sound=(found_age - INSPECTION_INTERVAL).where(lives["failed"]))


def make_running_pumps(unit_count):
    return make_pump_log(unit_count, 3, 1)[0]


def make_long_format(log):
    return log.melt(["pump", "hours", "failed"], PUMP_SENSORS, "sensor", "reading")


def make_filter_log(unit_count):
    """Return a log without failures, whose pressure rises at each unit's own rate."""
    rng, hours = np.random.default_rng(1), np.arange(100)
    pressure = 100 * np.exp(rng.lognormal(-4, 0.2, (unit_count, 1)) * hours)
    unit, hour = np.indices(pressure.shape).reshape(2, -1)
    log = pd.DataFrame({"filter": unit, "hours": hour, "pressure": rng.normal(pressure, 5).ravel()})
    return log[hour < rng.integers(40, len(hours), unit_count)[unit]]


def make_predictions(row_count, is_censored=False):
    true_rul, error, follow_up = (
        np.random.default_rng(1).uniform([0, -30, 0], [300, 30, 600], (row_count, 3)).T
    )
    table = pd.DataFrame({"left": true_rul, "guess": abs(true_rul + error)})
    if not is_censored:
        return table
    return table.assign(left=np.minimum(true_rul, follow_up), failed=(true_rul <= follow_up).astype(int))


TABLES = {
    "lives-300.csv": partial(make_lives, 300),
    "lives-200000.csv": partial(make_lives, 200_000),
    "lives-20000.csv": partial(make_lives, 20_000),
    "lives-50000x50.csv": partial(make_lives, 50_000, 50),
    "causes.csv": partial(make_competing_risks, 2000),
    "weighted.csv": partial(make_weighted_sample, 700),
    "inspections.csv": partial(make_inspections, 500),
    "pumps-5000.csv": partial(make_running_pumps, 5000),
    "long-training.csv": lambda: make_long_format(make_pump_log(100, 1, 0.3)[0]),
    "long-5000.csv": lambda: make_long_format(make_running_pumps(5000)),
    "filters-50.csv": partial(make_filter_log, 50),
    "filters-5000.csv": partial(make_filter_log, 5000),
    "rul-1000.csv": partial(make_predictions, 1000),
    "rul-500000.csv": partial(make_predictions, 500_000),
    "censored-20000.csv": partial(make_predictions, 20_000, True),
    "censored-500000.csv": partial(make_predictions, 500_000, True),
}


def require_data_file(dataset, name):
    if (path := find_data_file(dataset, [name], None)) is None:
        raise MissingDataError(f"{dataset}/{name} is not in $HARNESS_DATA or the cache")
    return path.resolve()


def write_azure_fleet(path):
    (path.parent / "data").symlink_to(require_data_file("azure", "PdM_telemetry.csv").parent)
    shutil.copy(Path(__file__).parents[1] / "examples/azure/fleet.toml", path)


def write_script_claim(path):
    path.write_text(SCRIPT_CLAIM)
    path.with_name("analysis.py").write_text("total = sum(range(100))\n")


def write_peer_forest(path):
    """Pickle scikit-survival's forest, with the size of the one that the case "tune" saved."""
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    lives, trees = make_lives(300), load_model("models/tune").trees
    tree_count = len(trees.members)
    leaf_count = (len(trees.nodes.feature) // tree_count + 1) // 2
    forest = RandomSurvivalForest(tree_count, max_leaf_nodes=max(leaf_count, 2), random_state=1)
    path.write_bytes(
        pickle.dumps(forest.fit(lives.filter(regex="^x"), Surv.from_dataframe("failed", "hours", lives)))
    )


FILE_WRITERS = {
    "study.toml": lambda path: path.write_text(SMALL_STUDY),
    "script/claims.toml": write_script_claim,
    "plant/fleet.toml": lambda path: write_fleet(path.parent, 10, 180),
    "azure/fleet.toml": write_azure_fleet,
    "backblaze.csv.gz": lambda path: path.symlink_to(require_data_file("backblaze", "hds.csv.gz")),
    "peer-forest.pickle": write_peer_forest,
}


def write_inputs(text):
    """Write, in the working directory, each input that `text` names and that does not exist yet."""
    for name in TABLES | FILE_WRITERS:
        if name in text and not (path := Path(name)).exists():
            path.parent.mkdir(exist_ok=True)
            if name in TABLES:
                TABLES[name]().to_csv(path, index=False, float_format="%.7g")
            else:
                FILE_WRITERS[name](path)
