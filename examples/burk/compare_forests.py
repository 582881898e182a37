"""Print the nested scores of forest.toml beside the tuned forests of Burk and others. Run fetch_data.py first."""

from pathlib import Path

import pandas as pd

from harness.model_selection.confidence_intervals import compute_margin, compute_standard_error
from harness.runs.initialization import RunOptions
from harness.studies.runner import open_study
from harness.studies.study import Study
from harness.studies.sweep import run_nested_searches

DIRECTORY = Path(__file__).parent
PUBLISHED_METRICS = {"cindex": "harrell_c", "brier": "isbs"}


def compare_scores(outer_scores, published, fold_count):
    """Return the mean scores of one data set and metric, and our paired difference from their randomForestSRC."""
    scores = outer_scores.set_index(outer_scores["fold"] + 1)[["default", "tuned"]].join(published)
    differences = (scores["tuned"] - scores["RFSRC"]).to_numpy()
    margin = compute_margin(compute_standard_error(differences, fold_count), len(differences) - 1)
    return {**scores.mean(), "tuned - RFSRC": differences.mean(), "95% margin": margin}


if __name__ == "__main__":
    # `harness grid forest.toml` runs the same searches, and also a sweep of each whole data set and R's audit.
    with open_study("grid", Study.from_file(DIRECTORY / "forest.toml"), RunOptions(jobs=1)) as runner:
        nested_scores = run_nested_searches(runner)
    published_scores = pd.read_csv(DIRECTORY / "data/scores.csv").query(
        "learner_id in ['CPH', 'RAN', 'RFSRC']"
    )
    rows = {}
    for (metric, dataset), outer_scores in nested_scores.groupby(["metric", "dataset"]):
        column = PUBLISHED_METRICS[metric]
        is_selected = (published_scores["task_id"] == dataset) & published_scores[
            "tune_measure"
        ].str.contains(column)
        published = published_scores[is_selected].pivot(
            index="iteration", columns="learner_id", values=column
        )
        rows[metric, dataset] = compare_scores(
            outer_scores, published, runner.problems[dataset].interval_fold_count
        )
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4f}".format))
