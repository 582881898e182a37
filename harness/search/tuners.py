"""The parts of tuning that depend on the model: its space, the search's size, and its final fit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.features.encoding import FeatureEncoder
from harness.features.samples import apply_encoding, build_episode_samples, fit_encoding
from harness.fleet.fleet import Fleet
from harness.forest.hyperparameters import Hyperparameters, warn_if_unsplittable
from harness.model_selection.problem import Problem
from harness.models.blend import FittedBlend
from harness.models.candidate import Candidate
from harness.models.deployable import DeployableModel
from harness.models.forest import AnyForest, ForestLearner, fit_single_leaf
from harness.models.pipeline import FittedPipeline
from harness.models.ridge_cox import RidgeCoxLearner
from harness.models.schema import Configuration
from harness.runs.initialization import skip_warm_up
from harness.runs.run import Run
from harness.runs.tasks import Task
from harness.search.assessment import assess_blend_outer_fold, assess_outer_fold
from harness.search.blending import BlendMembers, select_blend
from harness.search.budget import (
    BUDGETS,
    CoreCounts,
    SearchBudget,
    count_affordable_trees,
    count_final_trees,
    estimate_seconds,
    limit_outer_repeats,
    list_budgets,
    measure_speed,
    select_budget,
)
from harness.search.default_spaces import build_forest_space, build_model_space
from harness.search.r_export import export_for_r
from harness.search.selection import SearchConfig, TuningContext
from harness.search.space import SearchSpace
from harness.search.warm_up import make_warm_up
from harness.survival.dataset import AnyDataset, RawDataset, SurvivalDataset
from harness.utils.archive_keys import name_fields
from harness.utils.durations import format_duration
from harness.utils.parallel import resolve_job_count

# The stored columns of a run's table `plan`: the fields of SearchBudget, or those of a skipped search.
BUDGET_KEYS = ("search_trees", "search_folds", "outer_repeats", "final_share")
SKIP_KEYS = ("trees", "reason")


class TuningRequest(NamedTuple):
    """The user's options for `tune`, and the `time.monotonic` at which its work must end."""

    metric: str
    seed: int
    engine: str
    budget: float
    deadline: float
    horizons: tuple[float, ...] = ()  # in the data's time unit; the model is selected and reported at these


class SearchPlan(NamedTuple):
    """A search, and the nested cross-validation around it."""

    config: SearchConfig
    outer_repeat_count: int
    is_reduced: bool = False  # to fit the budget
    deadline: float | None = None  # of the search itself, if its cost is unknown


class SkippedSearch(NamedTuple):
    """The configuration that is fitted in place of a search, and why."""

    configuration: Configuration
    reason: str


class FinalFit(NamedTuple):
    """A model fitted on all samples, and any further tables to save beside it."""

    model: DeployableModel
    encoding: FeatureEncoder
    tables: dict[str, pd.DataFrame]
    name: str  # for `get_model`


class Tuner(ABC):
    """Tunes `model` on `data`. The user's `overrides` replace values of the space.

    Attributes
    ----------
    model : Candidate
    space : SearchSpace
    default : Configuration
        What the selected configuration is compared with.
    full_size_default : Configuration
        The default, at the size of the space's final model.
    warm_up : callable
        Compiles what the workers need.
    assess_outer_fold : callable
        The task that repeats the selection inside one outer fold.
    """

    model: Candidate
    space: SearchSpace
    default: Configuration
    full_size_default: Configuration
    warm_up: Callable[[], None]
    assess_outer_fold = staticmethod(assess_outer_fold)

    @abstractmethod
    def __init__(self, model: Candidate, data: RawDataset, overrides: Mapping[str, list[Any]]) -> None: ...

    @abstractmethod
    def describe_settings(self) -> dict[str, Any]:
        """Return what identifies the model and its space in the run's manifest."""

    @abstractmethod
    def plan_search(
        self, run: Run, context: TuningContext, request: TuningRequest
    ) -> SearchPlan | SkippedSearch:
        """Return the search that fits the budget."""

    @abstractmethod
    def refit(
        self,
        fleet: Fleet,
        configuration: Configuration | None,
        seed: int,
        thread_count: int,
        problem: Problem | None,
    ) -> FinalFit:
        """Fit the configuration on all samples.

        It is None if the data has no feature. `problem` has the search's metric, or is None if there was no search.
        """


class ForestTuner(Tuner):
    """Sweeps the forest's space, at a size that follows from this machine's measured speed."""

    is_blended = False

    def __init__(self, model: Candidate, data: RawDataset, overrides: Mapping[str, list[Any]]) -> None:
        self.model, self._data = model, data
        self.space = build_forest_space(len(data), max(1, data.feature_count), overrides, data.causes)
        self.default = Hyperparameters.from_r_defaults(data.feature_count, len(data.causes.names))
        self.default = self.default._replace(rng_version=self.space[0].rng_version)
        self.full_size_default = self.default._replace(ntree=self.space.values["ntree"][0])
        for configuration in self.space.vary_one_at_a_time(self.default):
            configuration.check_compatibility(data)
        if data.feature_count:
            warn_if_unsplittable(self.default, len(data))
        self.warm_up = make_warm_up([self.default.splitrule, *self.space.values["splitrule"]], data)

    @override
    def describe_settings(self) -> dict[str, Any]:
        return {"space": self.space.values}

    @override
    def plan_search(
        self, run: Run, context: TuningContext, request: TuningRequest
    ) -> SearchPlan | SkippedSearch:
        # Stored for each budget, so that a resumed run repeats the choice whatever its speed.
        key = f"{request.budget:g}s"
        if (stored := run.store.load_part("plan", key)) is None:
            run.store.save_part(
                "plan", key, stored := pa.Table.from_pylist([self._select_search_size(run, context, request)])
            )
        (row,) = stored.to_pylist()
        if "reason" in row:
            return SkippedSearch(self.default._replace(ntree=row["trees"]), row["reason"])
        budget = SearchBudget._make(row[name] for name in BUDGET_KEYS)
        config = self.build_search_config(budget, request.metric, request.engine)
        return SearchPlan(
            config, budget.outer_repeat_count, budget != list_budgets(self.space, context.problem)[0]
        )

    def build_search_config(self, budget: SearchBudget, metric: str, engine: str) -> SearchConfig:
        """Return the search of that size."""
        tree_count = count_final_trees(self.space, budget)
        space = self.space.fix_values(ntree=min(tree_count, budget.search_tree_count))
        return SearchConfig(space, budget.search_fold_count, metric, tree_count, engine)

    def _select_search_size(self, run: Run, context: TuningContext, request: TuningRequest) -> dict[str, Any]:
        task = Task(measure_speed, (request.engine, self.space, request.seed))
        speed = run.compute_tasks("Measuring speed", "speed", [task]).iloc[0]
        cores = CoreCounts(run.executor.jobs, count_local_threads(run))
        available_seconds = request.deadline - monotonic()
        if selected := select_budget(
            self.space, speed, context.problem, cores, available_seconds, self.is_blended
        ):
            budget, seconds = selected
            run.progress.report_message(f"Tuning will take up to about {format_duration(seconds)}.")
            return name_fields(budget, BUDGET_KEYS)
        min_search_seconds = estimate_seconds(
            BUDGETS[-1], self.space, speed, context.problem, cores, self.is_blended
        )
        required_budget = math.ceil(request.budget - available_seconds + min_search_seconds)
        reason = (
            f"the smallest search needs a --budget of about {required_budget:,} s, "
            f"and this one was {request.budget:g} s."
        )
        return name_fields(
            (count_affordable_trees(self.space, speed, cores, available_seconds), reason), SKIP_KEYS
        )

    @override
    def refit(
        self,
        fleet: Fleet,
        configuration: Configuration | None,
        seed: int,
        thread_count: int,
        problem: Problem | None,
    ) -> FinalFit:
        encoding = fit_encoding(self._data)
        data = apply_encoding(self._data, encoding)
        if configuration is None:
            forest = fit_single_leaf(data)
        else:
            forest = ForestLearner(configuration, thread_count=thread_count).fit(
                data, np.arange(len(data)), seed
            )
        tables = export_for_r(forest.get_growth_data(data), encoding, configuration and configuration.case_wt)
        model = (
            forest
            if problem is None
            else self._select_model(forest, configuration, data, problem, seed, thread_count)
        )
        # Causes that were pooled for growing the trees each still get a probability.
        if fleet.all_causes != data.causes:
            model = model.assign_causes(_separate_pooled_causes(data, fleet))
        return FinalFit(model, encoding, tables, model.kind)

    def _select_model(
        self,
        forest: AnyForest,
        configuration: Configuration,
        data: SurvivalDataset,
        problem: Problem,
        seed: int,
        thread_count: int,
    ) -> AnyForest | FittedBlend:
        return forest


class BlendTuner(ForestTuner):
    """Tunes the forest as `ForestTuner` does, and then weighs it against ridge Cox. Without a search, it does not."""

    assess_outer_fold = staticmethod(assess_blend_outer_fold)
    is_blended = True

    @override
    def _select_model(
        self,
        forest: AnyForest,
        configuration: Configuration,
        data: SurvivalDataset,
        problem: Problem,
        seed: int,
        thread_count: int,
    ) -> AnyForest | FittedBlend:
        indices = np.arange(len(data))
        members = BlendMembers(
            forest, configuration, RidgeCoxLearner().fit(data, indices, seed), data, indices
        )
        blend = select_blend(members, problem, seed, thread_count)
        return blend if blend.cox_weight else forest


class GridTuner(Tuner):
    """Cross-validates a grid over any model's own space, until the budget ends."""

    def __init__(self, model: Candidate, data: RawDataset, overrides: Mapping[str, list[Any]]) -> None:
        self.space, self.default = build_model_space(model, overrides)
        self.full_size_default, self.warm_up, self._data = self.default, skip_warm_up, data
        # Numeric features are always scaled, so that no penalty depends on the units of a user's columns.
        tags = model.build_learner(self.default, 1).tags
        self.model = replace(model, scaled=not tags.factors)
        tags.validate_dataset(data)

    @override
    def describe_settings(self) -> dict[str, Any]:
        return {"model": self.model.name, "code": self.model.fingerprint, "space": self.space.values}

    @override
    def plan_search(self, run: Run, context: TuningContext, request: TuningRequest) -> SearchPlan:
        config = SearchConfig(self.space, context.problem.fold_count, request.metric, 0, request.engine)
        repeat_count = limit_outer_repeats(BUDGETS[0], context.problem).outer_repeat_count
        return SearchPlan(config, repeat_count, deadline=request.deadline)

    @override
    def refit(
        self,
        fleet: Fleet,
        configuration: Configuration | None,
        seed: int,
        thread_count: int,
        problem: Problem | None,
    ) -> FinalFit:
        learner = self.model.build_learner(configuration or {}, seed)
        raw_data, encoding = self._data, fit_encoding(self._data, learner.tags.factors)
        if fleet.all_causes != raw_data.causes:
            raw_data = _separate_pooled_causes(raw_data, fleet)
        data = apply_encoding(raw_data, encoding)
        return FinalFit(
            FittedPipeline.from_training(learner.fit(data, np.arange(len(data)), seed), data),
            encoding,
            {},
            self.model.name,
        )


def _separate_pooled_causes(data: AnyDataset, fleet: Fleet) -> AnyDataset:
    """Return `data`, the samples of `fleet`, with a separate code for each of the fleet's causes."""
    by_cause = build_episode_samples(fleet, by_cause=True)
    return replace(data, cause=by_cause.cause, causes=by_cause.causes)


def count_local_threads(run: Run) -> int:
    """Return the threads for the final fit, which runs on this machine even with a cluster."""
    return min(run.executor.jobs, resolve_job_count(None))


# By `Candidate.tuner`, for the models that learn from one row for each life.
TUNERS: dict[str, type[Tuner]] = {"sweep": ForestTuner, "blend": BlendTuner, "grid": GridTuner}
