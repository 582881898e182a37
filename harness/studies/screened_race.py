"""The race for a large space under the `fresh` protocol, where similar configurations differ mostly by their folds.

1. A sweep ranks the groups of configurations that share a split rule, nodesize and mtry.
2. For each of the best groups, a pilot forest predicts every configuration's scores on its own folds.
3. In several rounds, the configurations that are most likely to beat the best score are fitted at full size.

Only step 3 gives scores, so the best score found is no better than the exhaustive search's.
"""

from dataclasses import replace
from typing import Any

import pandas as pd

from harness.forest.hyperparameters import Hyperparameters
from harness.runs.migrations import supports_screened_race
from harness.runs.tasks import Task, task
from harness.search.expected_improvement import CandidateSelector
from harness.search.fold_surrogate import fit_surrogate, predict_scores, supports_surrogate
from harness.search.space import SearchSpace
from harness.studies.runner import StudyRunner
from harness.studies.successive_halving import GROUPING_HYPERPARAMETERS, SCREENING_TREE_COUNT, select_groups
from harness.studies.tasks import StudyContext, score_sweep
from harness.utils.seeds import derive_seed

SUPPORTED_HYPERPARAMETERS = ["ntree", "nodedepth", "nsplit", *GROUPING_HYPERPARAMETERS]
# In a smaller group, fitting every configuration with a few trees costs little more than a pilot forest.
MIN_GROUP_SIZE = 200
SWEEP_REPEAT_COUNT = 6
# Shared folds compare the groups more precisely than successive halving does, so its margin of 1 can be narrower.
GROUP_MARGIN = 0.75
# A data set's pilot forests share this many trees times samples, within limits on the size of each.
PILOT_COST = 40_000_000
MIN_PILOT_TREE_COUNT, MAX_PILOT_TREE_COUNT = 6000, 20_000
ROUND_COUNT = 5
# A round's cost on each data set: its samples, times a count of configurations of the space's mean `ntree`.
ROUND_COST = 2200
# A round has too little work to occupy many workers with tasks of the default size.
RELATIVE_TASK_SIZE = 0.1


def can_screen(runner: StudyRunner) -> bool:
    """Return whether `run_screened_race` applies to every data set of the study."""
    scoring = runner.study.scoring
    return (
        supports_screened_race(runner.run.store.format_version)
        and (scoring.protocol, scoring.repeats) == ("fresh", 1)
        and not runner.study.r_options
        and all(map(supports_surrogate, runner.problems.values()))
        and all(
            set(space.values) <= set(SUPPORTED_HYPERPARAMETERS)
            and next(iter(space.partition_by(GROUPING_HYPERPARAMETERS).values())).size >= MIN_GROUP_SIZE
            for space in runner.spaces.values()
        )
    )


def run_screened_race(runner: StudyRunner) -> pd.DataFrame:
    """Run the three steps, and return the scores of step 3."""
    stage_count = 2 + ROUND_COUNT
    groups = _rank_groups(runner, f"Race 1/{stage_count}: ranking groups")
    predictions = _screen_folds(runner, f"Race 2/{stage_count}: screening folds", groups)
    candidates = {dataset: [member for group in groups[dataset] for member in group] for dataset in groups}
    selectors = {
        dataset: CandidateSelector(
            pd.DataFrame(candidates[dataset])[SUPPORTED_HYPERPARAMETERS],
            predictions[predictions["dataset"] == dataset],
            problem.metric_directions,
        )
        for dataset, problem in runner.problems.items()
    }
    runner, scores = replace(runner, relative_task_size=RELATIVE_TASK_SIZE), []
    for stage in range(3, stage_count + 1):
        batches = {
            dataset: selectors[dataset].select_batch(ROUND_COST / len(problem.data))
            for dataset, problem in runner.problems.items()
        }
        selected = {
            dataset: [candidates[dataset][index] for index in batches[dataset]] for dataset in batches
        }
        if not any(selected.values()):
            break
        scores.append(runner.score_configurations(f"Race {stage}/{stage_count}: all trees", selected))
        for dataset, selector in selectors.items():
            selector.record_scores(batches[dataset], scores[-1][scores[-1]["dataset"] == dataset])
    return pd.concat(scores, ignore_index=True)


@task("race.screening", version=1)
def predict_group_scores(
    context: StudyContext, dataset: str, pilot: Hyperparameters, seed: int, fold_seeds: tuple[int, ...]
) -> dict[str, Any]:
    """Grow a group's pilot forest, and return a row of the table `screening` for each of `fold_seeds`."""
    problem = context.problems[dataset]
    scores = predict_scores(problem, fit_surrogate(problem, pilot, seed), fold_seeds)
    identifiers = {"dataset": [dataset] * len(fold_seeds), "fold_seed": list(fold_seeds)}
    return identifiers | dict(zip(problem.metrics, scores.T, strict=True))


def _rank_groups(runner: StudyRunner, stage: str) -> dict[str, list[SearchSpace]]:
    """Sweep one configuration of each group on shared folds, and return each data set's best groups."""
    spaces = runner.spaces
    tasks = [
        Task(
            score_sweep,
            (
                dataset,
                "group",
                "fast",
                _fix_middle_values(space, SCREENING_TREE_COUNT),
                derive_seed(runner.study.seed, "groups", dataset, repeat),
            ),
            len(runner.problems[dataset].data),
        )
        for dataset, space in spaces.items()
        for repeat in range(SWEEP_REPEAT_COUNT)
    ]
    scores = runner.columns.cast_columns(runner.run.compute_tasks(stage, "groups", tasks)).round(12)
    return {
        dataset: [
            space.fix_values(**dict(zip(GROUPING_HYPERPARAMETERS, key, strict=True)))
            for key in select_groups(runner, dataset, scores[scores["dataset"] == dataset], GROUP_MARGIN)
        ]
        for dataset, space in spaces.items()
    }


def _screen_folds(runner: StudyRunner, stage: str, groups: dict[str, list[SearchSpace]]) -> pd.DataFrame:
    """Return the predicted scores of every member of `groups`, in order."""
    tasks = []
    for dataset, problem in runner.problems.items():
        tree_count = PILOT_COST // (len(problem.data) * len(groups[dataset]))
        tree_count = min(max(tree_count, MIN_PILOT_TREE_COUNT), MAX_PILOT_TREE_COUNT)
        for index, group in enumerate(groups[dataset]):
            pilot = _fix_middle_values(group, tree_count)[0]
            seed = derive_seed(runner.study.seed, "pilot", dataset, index)
            fold_seeds = tuple(runner.study.get_fold_seeds(dataset, member)[0] for member in group)
            cost = tree_count * len(problem.data)
            tasks.append(Task(predict_group_scores, (dataset, pilot, seed, fold_seeds), cost))
    return runner.run.compute_tasks(stage, "screening", tasks)


def _fix_middle_values(space: SearchSpace, tree_count: int) -> SearchSpace:
    """Return the space with one representative configuration, of `tree_count` trees, for each group."""
    middle_values = {
        name: values[len(values) // 2]
        for name, values in space.values.items()
        if name not in GROUPING_HYPERPARAMETERS
    }
    return space.fix_values(**middle_values | {"ntree": tree_count})
