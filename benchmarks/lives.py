"""The held-out scores of `harness tune`'s default model against R's default forest, on 46 real tables of lives.

./run python benchmarks/lives.py [TABLE ...]

The tables are all that configs/survset.toml and benchmarks/tuning.py list, each cut to 1,000 random rows. Each is
scored by five-fold cross-validation, and the interval is over tables. R's forest is grown by its twin, the fast
engine. `tune`'s nested cross-validation takes most of its time and does not change its model, so it is skipped,
after a check on the first table that the predictions equal those of `harness.tune` itself.
"""

import argparse
import tempfile
import tomllib

import numpy as np
import pandas as pd
from tuning import HELD_OUT_DATASETS, MAX_ROW_COUNT, PROJECT_ROOT

import harness
from harness.datasets import bundled
from harness.datasets.loading import load_fleet
from harness.features.samples import apply_encoding, build_episode_samples
from harness.fleet.schema import TableSchema
from harness.metrics.registry import METRICS
from harness.model_selection.confidence_intervals import compute_mean_interval
from harness.model_selection.problem import Problem
from harness.models.forest import ForestLearner
from harness.models.registry import BLEND
from harness.models.ridge_cox import RidgeCoxLearner
from harness.search.budget import list_budgets
from harness.search.selection import TuningContext, run_search, select_configuration
from harness.search.tuners import BlendTuner
from harness.search.tuning_problem import build_tuning_problem
from harness.utils.pickling import Pickled

SEED = 1
DEFAULT_FOREST, TUNED_FOREST, AUTO = "R's default", "--model forest", "--model auto"


def list_tables():
    study = tomllib.loads((PROJECT_ROOT / "configs/survset.toml").read_text())
    return sorted({*study["data"], *HELD_OUT_DATASETS.split()}, key=str.lower)


def fit_default_model(fleet, data):
    """Return the final fit of `harness.tune` with default settings, on the samples `data` of `fleet`."""
    tuner, problem = BlendTuner(BLEND, data, {}), build_tuning_problem(data, SEED, METRICS["brier"])
    context = TuningContext(problem, Pickled(BLEND), tuner.default)
    config = tuner.build_search_config(list_budgets(tuner.space, problem)[0], "brier", "fast")
    best = select_configuration(config, run_search(config, context, SEED), context)
    return tuner.refit(fleet, best, SEED, 1, problem.select_metric("brier"))


def score_table(name, checks_command):
    frame = bundled.load_example(bundled.SURVSET_PREFIX + name).drop(columns="pid")
    frame = frame.sample(min(len(frame), MAX_ROW_COUNT), random_state=SEED).sort_index()
    # Every model gets every column.
    options = {"time": "time", "event": "event", "keep": list(frame.columns.drop(["time", "event"]))}
    fleet = load_fleet(frame, TableSchema(**options))
    problem, rows = Problem.from_data(build_episode_samples(fleet)), []
    for split in problem.split(SEED):
        fit = fit_default_model(fleet, problem.data.select_samples(split.train))
        data, scorer = apply_encoding(problem.data, fit.encoding), problem.scorer.prepare(split)
        models = {
            DEFAULT_FOREST: ForestLearner(harness.Hyperparameters()).fit(data, split.train, SEED),
            TUNED_FOREST: getattr(fit.model, "forest", fit.model),
            "ridge Cox": RidgeCoxLearner().fit(data, split.train, SEED),
            AUTO: fit.model,
        }
        inputs = data.get_inputs(split.test)
        predictions = {label: model.predict(inputs, scorer.times) for label, model in models.items()}
        if checks_command and not rows:
            with tempfile.TemporaryDirectory() as directory:
                tuned = harness.tune(frame.iloc[split.train], **options, out=directory).model.fitted
            np.testing.assert_allclose(
                tuned.predict(inputs, scorer.times).survival, predictions[AUTO].survival
            )
        rows += [
            {"table": name, "model": label, "cox_weight": getattr(fit.model, "cox_weight", 0)}
            | scorer.score(prediction)
            for label, prediction in predictions.items()
        ]
    return pd.DataFrame(rows)


def print_gains(scores):
    for metric in ("brier", "cindex"):
        means = scores.pivot_table(metric, "table", "model") * METRICS[metric].direction
        for model, reference in [
            (AUTO, DEFAULT_FOREST),
            (TUNED_FOREST, DEFAULT_FOREST),
            (AUTO, TUNED_FOREST),
        ]:
            gains = (means[model] - means[reference]).to_numpy()
            mean, low, high = compute_mean_interval(gains)
            print(
                f"{METRICS[metric].label} gain of {model} over {reference}: {mean:+.4f} (95% interval {low:+.4f} to "
                f"{high:+.4f}), median {np.median(gains):+.4f}, better on {(gains > 0).sum()} of {len(gains)}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list_tables())
    tables = []
    for table_name in parser.parse_args().tables:
        tables.append(table := score_table(table_name, checks_command=not tables))
        briers = table.groupby("model", sort=False)["brier"].mean()
        listing = ", ".join(f"{label} {brier:.4f}" for label, brier in briers.items())
        print(f"{table_name}: {listing}; Cox's weight {table['cox_weight'].mean():.2f}", flush=True)
    scores = pd.concat(tables)
    print_gains(scores)
    if (held_out := scores[scores["table"].isin(HELD_OUT_DATASETS.split())])["table"].nunique() > 1:
        print("On the tables that did not shape the search space:")
        print_gains(held_out)
