"""The cost of `harness tune`, and the selected model's scores on a held-out 30% of a real data set.

./run python benchmarks/tuning.py [gbsg2 whas500 veteran flchain]    against other tuners
./run python benchmarks/tuning.py --held-out [--against CHECKOUT]    against R's defaults, on 12 SurvSet data sets
./run python benchmarks/tuning.py --cpu [--against CHECKOUT]         the command's CPU time, with one worker

The scikit-survival random search gets the time that harness took, on as many cores.
randomForestSRC::tune has no time setting: it runs to its end on one core.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from generated import convert_to_frame, make_dataset
from sklearn.model_selection import ParameterSampler, cross_val_score, train_test_split
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv
from tabulate import tabulate

import harness
from harness.datasets import bundled
from harness.datasets.loading import load_fleet
from harness.features.samples import build_episode_samples, encode_dataset
from harness.fleet.schema import TableSchema
from harness.forest.engines import r_session
from harness.forest.engines.fast import engine as fast
from harness.forest.trees import Trees
from harness.metrics.scorers import HorizonScorer
from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.models.adapters.scikit_survival import ScikitSurvivalLearner
from harness.report.tuning_result import TuningResult
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import SurvivalPrediction, evaluate_steps

PROJECT_ROOT = Path(__file__).resolve().parents[1]
# These are not in configs/survset.toml, and must not be used to develop `tune`.
HELD_OUT_DATASETS = "burn cost dataDIVAT3 e1684 grace Melanoma ova phpl04K8a rhc stagec UnempDur whas500"
MAX_ROW_COUNT = 1000


def run_random_search(data: SurvivalDataset, train, seconds):
    features, outcome = data.features[train], Surv.from_arrays(data.event, data.time)[train]
    space = {
        "min_samples_leaf": [3, 5, 10, 20, 40, 80],
        "max_features": np.linspace(0.1, 1, 10),
        "max_depth": [3, 6, None],
    }
    deadline = time.perf_counter() + seconds
    trials = []
    for settings in itertools.takewhile(
        lambda _: time.perf_counter() < deadline, ParameterSampler(space, 180, random_state=1)
    ):
        forest = RandomSurvivalForest(100, low_memory=True, n_jobs=-1, random_state=1, **settings)
        trials.append((cross_val_score(forest, features, outcome, cv=3).mean(), settings))
    best = {"n_jobs": -1} | max(trials, key=lambda trial: trial[0])[1]
    return ScikitSurvivalLearner("RandomSurvivalForest", best).fit(data, train, 1), len(trials)


def tune_with_r(data: SurvivalDataset, train) -> Trees:
    training = data.features[train], data.level_counts, data.time[train], data.event[train]
    nodesize, mtry = map(int, r_session.call_r_numeric("tune_forest", *training, script="peers.R"))
    # The fast engine grows the same forest as R.
    return fast.grow_forest(data, train, harness.Hyperparameters(mtry=mtry, nodesize=nodesize), 1)


def measure_call[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> tuple[T, float]:
    start_time = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start_time


def split_train_test(frame):
    rows = np.arange(len(frame))
    return map(np.sort, train_test_split(rows, test_size=0.3, stratify=frame["event"], random_state=1))


def compare_tuners(name):
    frame = bundled.load_example(name)
    train, test = split_train_test(frame)
    with tempfile.TemporaryDirectory() as directory:
        tuning, seconds = measure_call(
            harness.tune, frame.iloc[train], "time", "event", model="forest", out=directory
        )
    assert isinstance(tuning, TuningResult)
    samples = build_episode_samples(load_fleet(frame, TableSchema(time="time", event="event")))
    data, one_hot_data = encode_dataset(samples, train), encode_dataset(samples, train, factors=False)
    scorer = HorizonScorer(data.time, data.event)
    outcomes = scorer.get_outcomes(train, test)
    (search_model, trial_count), search_seconds = measure_call(
        run_random_search, one_hot_data, train, seconds
    )
    forests = {
        "harness tune": (tuning.model.trees, seconds),
        "R's defaults": measure_call(fast.grow_forest, data, train, harness.Hyperparameters(), 1),
        "randomForestSRC::tune": measure_call(tune_with_r, data, train),
    }
    predicted = {
        label: (forest.predict(data.features[test], scorer.times), elapsed_seconds)
        for label, (forest, elapsed_seconds) in forests.items()
    }
    predicted[f"scikit-survival, {trial_count} tried"] = (
        search_model.predict(one_hot_data.get_inputs(test), scorer.times),
        search_seconds,
    )
    rows = [
        [name, label, *scorer.score(outcomes, prediction).values(), elapsed_seconds]
        for label, (prediction, elapsed_seconds) in predicted.items()
    ]
    print(tabulate(rows, ["data", "tuner", "C-index", "Brier", "seconds"], "pipe", floatfmt=".4f"))
    # The held-out gain is itself an estimate: the bootstrap gives its standard error.
    tuned, default = (forests[label][0].predict(data.features, scorer.times) for label in list(forests)[:2])
    gains = []
    for indices in [test, *np.random.default_rng(1).choice(test, (200, len(test)))]:
        pair = (
            SurvivalPrediction(prediction.times, prediction.survival[indices], prediction.risk[indices])
            for prediction in (tuned, default)
        )
        scores = [
            [*scorer.score(scorer.get_outcomes(train, indices), prediction).values()] for prediction in pair
        ]
        gains.append(np.subtract(scores[0], scores[1]) * [1, -1])
    print(f"Chosen: {tuning.best}")
    for metric, held_out, error in zip(tuning.gain, gains[0], np.std(gains[1:], axis=0), strict=True):
        estimate, low, high = tuning.gain[metric].values()
        coverage = "inside" if low <= held_out <= high else "OUTSIDE"
        print(f"{metric}: estimate {estimate:+.4f} ({low:+.4f}, {high:+.4f})", end="; ")
        print(f"held out {held_out:+.4f} (se {error:.4f}), {coverage}")


def run_command(checkout, *arguments):
    """Run the harness of `checkout`, and return the CPU seconds of all its processes."""
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "harness", *map(str, arguments)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds


def run_tune(checkout, frame, directory, *extra_options):
    frame.to_csv(directory / "train.csv", index=False)
    options = ["--time", "time", "--event", "event", "--jobs", 1, "--out", directory / "run", *extra_options]
    return run_command(checkout, "tune", directory / "train.csv", *options)


def measure_cpu_seconds(checkout, frame):
    """Measure `tune`, after a small warm-up run has compiled the kernels that these columns need."""
    with tempfile.TemporaryDirectory() as warm_up_directory, tempfile.TemporaryDirectory() as directory:
        (space := Path(warm_up_directory) / "space.toml").write_text("ntree = 5\nmtry = 1\nnodesize = 15")
        run_tune(checkout, frame.sample(200, random_state=1), Path(warm_up_directory), "--space", space)
        return run_tune(checkout, frame, Path(directory))


def compare_cpu(checkouts):
    frames = {name: bundled.load_example(name) for name in ("gbsg2", "flchain")}
    frames["500 x 20"] = convert_to_frame(make_dataset(500, 20)).rename(
        columns={"hours": "time", "failed": "event"}
    )
    rows = [
        [name, *(measure_cpu_seconds(checkout, frame) for checkout in checkouts.values())]
        for name, frame in frames.items()
    ]
    print(tabulate(rows, ["CPU seconds", *checkouts], "pipe", floatfmt=".1f"))


class HeldOutSplit:
    """One train-test split of a SurvSet data set, and the scorer that all models share."""

    def __init__(self, name):
        frame = bundled.load_example(bundled.SURVSET_PREFIX + name).drop(columns="pid")
        self.frame = frame.sample(min(len(frame), MAX_ROW_COUNT), random_state=1).sort_index()
        self.train, self.test = split_train_test(self.frame)
        # Every checkout reads a CSV file, in which labels such as 1, 2 and "missing" have to be declared.
        numeric = frame.select_dtypes("category").astype(str).apply(pd.to_numeric, errors="coerce").notna()
        self.categorical_columns = [name for name in numeric if 0 < numeric[name].sum() < frame[name].count()]
        self.scorer = HorizonScorer(self.frame["time"].to_numpy(float), self.frame["event"].to_numpy(int))

    def compute_brier_score(self, survival: np.ndarray) -> float:
        """Score `survival`, of shape (n_test_samples, n_times), at the scorer's times."""
        outcomes = self.scorer.get_outcomes(self.train, self.test)
        return self.scorer.score(outcomes, SurvivalPrediction.from_survival(self.scorer.times, survival))[
            "brier"
        ]

    def score_defaults(self):
        with tempfile.TemporaryDirectory() as directory:
            self.frame.to_csv(file := Path(directory) / "all.csv", index=False)
            samples = build_episode_samples(
                load_fleet(
                    file, TableSchema(time="time", event="event", categorical=self.categorical_columns)
                )
            )
        data = encode_dataset(samples, self.train)
        forest = fast.grow_forest(data, self.train, harness.Hyperparameters(), 1)
        return self.compute_brier_score(forest.predict(data.features[self.test], self.scorer.times).survival)

    def score_tuned(self, checkout):
        """Return the tuned model's Brier score, and the CPU seconds of tuning."""
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            categorical_options = [f"--categorical={label}" for label in self.categorical_columns]
            seconds = run_tune(checkout, self.frame.iloc[self.train], directory, *categorical_options)
            self.frame.iloc[self.test].drop(columns=["time", "event"]).to_csv(
                directory / "new.csv", index=False
            )
            run_command(
                checkout,
                "predict",
                directory / "run",
                directory / "new.csv",
                "--curves",
                "--out",
                directory / "new",
            )
            curves = pd.read_csv(directory / "new" / "curves.csv")
        curves = curves.pivot(index="row", columns="time", values="survival")
        return self.compute_brier_score(
            evaluate_steps(curves.columns.to_numpy(), curves.to_numpy(), self.scorer.times)
        ), seconds


def compare_held_out(checkouts):
    table = {}
    for name in HELD_OUT_DATASETS.split():
        held_out = HeldOutSplit(name)
        table[name] = {"R's defaults": held_out.score_defaults()}
        for label, checkout in checkouts.items():
            table[name][label], table[name][f"{label}, CPU s"] = held_out.score_tuned(checkout)
    scores = pd.DataFrame(table).T
    print(scores.to_markdown(floatfmt=".4f"))
    for first, second in itertools.combinations([*checkouts, "R's defaults"], 2):
        mean, low, high = compute_mean_interval((scores[first] - scores[second]).to_numpy())
        print(f"Brier score, {first} minus {second}: {mean:+.4f} (95% interval {low:+.4f} to {high:+.4f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("examples", nargs="*", default=["gbsg2", "whas500", "veteran", "flchain"])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="a directory with another version")
    arguments = parser.parse_args()
    checkouts = {"this code": PROJECT_ROOT} | (
        {"the other": arguments.against.resolve()} if arguments.against else {}
    )
    if arguments.cpu:
        compare_cpu(checkouts)
    elif arguments.held_out:
        compare_held_out(checkouts)
    else:
        for example in arguments.examples:
            compare_tuners(example)
