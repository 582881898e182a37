"""Exhaustive grid search."""

from statistics import fmean

import pandas as pd

from harness.studies.runner import StudyRunner
from harness.utils.durations import format_duration
from harness.utils.seeds import derive_seed

TIMING_SAMPLE_SIZE = 40
TIMING_TREE_COUNT = 100
# A grid up to this size takes about as long to score as its cost would take to estimate.
MAX_UNTIMED_GRID_SIZE = 200


def run_exhaustive_search(runner: StudyRunner) -> pd.DataFrame:
    """Score every configuration with all its trees, after reporting a large grid's estimated cost."""
    configuration_count = sum(space.size for space in runner.spaces.values())
    if configuration_count > MAX_UNTIMED_GRID_SIZE and runner.study.learner_schema.is_tree_ensemble:
        seconds = estimate_cpu_seconds(runner)
        jobs = runner.run.executor.jobs
        runner.run.progress.report_message(
            f"{configuration_count:,} configurations will take about {format_duration(seconds)} of CPU time in all: "
            f"{format_duration(seconds / jobs)} on {jobs} worker(s). Ctrl-C stops; the same command resumes."
        )
    return runner.score_configurations("Every configuration", runner.spaces)


def estimate_cpu_seconds(runner: StudyRunner) -> float:
    """Estimate the grid's CPU time from the time per tree of a random sample of configurations."""
    seed = derive_seed(runner.study.seed, "timing")
    sample = {
        dataset: space.sample_configurations(TIMING_SAMPLE_SIZE, seed)
        for dataset, space in runner.spaces.items()
    }
    timings = runner.score_configurations("Estimating the cost", sample, TIMING_TREE_COUNT, role="timing")
    seconds_per_tree = (timings["seconds"] / timings["trees"]).groupby(timings["dataset"]).mean()
    return runner.study.scoring.repeats * sum(
        seconds_per_tree[dataset] * fmean(space.values["ntree"]) * space.size
        for dataset, space in runner.spaces.items()
    )
