"""The problem on which `tune` searches: as many folds as the data can score."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from harness.exceptions import InputError
from harness.metrics.outcomes import horizon_brier_score
from harness.metrics.registry import METRICS, Metric
from harness.metrics.scorers import DEFAULT_METRICS
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.search.budget import BUDGETS
from harness.search.nested import derive_outer_seeds
from harness.search.selection import derive_search_seed
from harness.survival.dataset import AnyDataset
from harness.utils.seeds import derive_seed

MAX_FOLD_COUNT = 5
MIN_FAILURE_COUNT = 10
# With more units than this on each side of the median failure, every fold has a comparable pair.
AMPLE_UNIT_COUNT = 200


def build_tuning_problem(
    data: AnyDataset, seed: int, metric: Metric, horizons: Sequence[float] = ()
) -> Problem | None:
    """Return the problem with the most folds at which every split of a full search can be scored, or None.

    Parameters
    ----------
    data : SurvivalDataset
    seed : int
        Determines the folds.
    metric : Metric
        Scored besides the default metrics.
    horizons : sequence of float, optional
        The metric "brier" is then the mean of the Brier scores at those of them that `data` can score.
    """
    group = np.arange(len(data)) if data.group is None else data.group
    failed = np.isin(data.status, data.causes.target_codes)
    if not data.feature_count or len(np.unique(group[failed])) < MIN_FAILURE_COUNT:
        return None
    median = np.median(data.follow_up_time[failed])
    sides = failed & (data.follow_up_time <= median), data.follow_up_time > median
    is_ample = min(len(np.unique(group[side])) for side in sides) > AMPLE_UNIT_COUNT
    metrics = list(dict.fromkeys([*DEFAULT_METRICS, metric]))
    if horizons := select_scorable_horizons(data, horizons):
        metrics = _set_brier_horizons(metrics, horizons)
    for fold_count in range(MAX_FOLD_COUNT, 1, -1):
        with contextlib.suppress(InputError):  # no time at which to score
            problem = Problem.from_data(
                data, EvaluationConfig(fold_count, metrics=metrics, horizons=tuple(horizons))
            )
            if is_ample or all(_can_score(*draw) for draw in _list_cross_validations(problem, seed)):
                return problem
    return None


def select_scorable_horizons(data: AnyDataset, horizons: Sequence[float]) -> tuple[float, ...]:
    """Return the `horizons` by which `MIN_FAILURE_COUNT` samples are known to have failed, and as many to run on."""
    failed = np.isin(data.status, data.causes.target_codes)
    sound_until = data.follow_up_time if data.time_lower is None else data.time_lower
    return tuple(
        horizon
        for horizon in sorted(horizons)
        if min((failed & (data.follow_up_time <= horizon)).sum(), (sound_until > horizon).sum())
        >= MIN_FAILURE_COUNT
    )


def _set_brier_horizons(metrics: list[Metric], horizons: Sequence[float]) -> list[Metric]:
    """Return `metrics` with "brier" computed at `horizons` and, if there are several, a metric for each."""
    brier = METRICS["brier"]
    by_horizon = [
        brier._replace(
            name=f"brier_at_{horizon:.10g}", function=partial(horizon_brier_score, horizons=[horizon])
        )
        for horizon in horizons
        if len(horizons) > 1
    ]
    mean = brier._replace(function=partial(horizon_brier_score, horizons=horizons))
    return [mean if metric is brier else metric for metric in metrics] + by_horizon


def _list_cross_validations(problem: Problem, seed: int) -> Iterator[tuple[Problem, int]]:
    """Yield each problem and fold seed that the largest budget uses."""
    repeats = range(math.ceil(BUDGETS[0].search_fold_count / problem.fold_count))
    yield from ((problem, derive_search_seed(seed, repeat)) for repeat in repeats)
    for outer_seed in derive_outer_seeds(seed, BUDGETS[0].outer_repeat_count):
        yield problem, outer_seed
        for index, split in enumerate(problem.split(outer_seed)):
            inner = problem.select_samples(split.train)
            yield from (
                (inner, derive_search_seed(derive_seed(outer_seed, index), repeat)) for repeat in repeats
            )


def _can_score(problem: Problem, seed: int) -> bool:
    return all(
        problem.scorer.get_outcomes(split.train, split.test).has_comparable_pairs
        for split in problem.split(seed)
    )
