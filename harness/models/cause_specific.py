"""Competing risks for a learner that knows only one kind of failure."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, override

import numpy as np

from harness.survival.dataset import Causes, ModelInputs, SurvivalDataset
from harness.survival.learner import FittedModel, Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.sampling import sample_evenly
from harness.utils.stored_arrays import Arrays, get_validated_array

MAX_TIME_COUNT = 200
EPSILON = 1e-300


def iter_single_causes(data: SurvivalDataset) -> Iterator[SurvivalDataset]:
    """Yield `data` once for each cause, with the other causes as censoring."""
    for code in range(1, len(data.causes.names) + 1):
        yield replace(data, event=data.status == code, cause=None, causes=Causes())


@dataclass(frozen=True)
class CauseSpecificLearner(Learner):
    """Fits `learner` to each cause-specific hazard, with the other causes as censoring."""

    learner: Learner

    @property
    @override
    def tags(self) -> LearnerTags:
        return self.learner.tags._replace(competing_risks=True)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> FittedModel:
        if not data.causes.is_multiple:
            return self.learner.fit(data, train_indices, seed)
        models = []
        for single_cause in iter_single_causes(data):
            has_failures = single_cause.event[train_indices].any()
            # A copy, since an estimator is fitted in place.
            models.append(
                copy.deepcopy(self.learner).fit(single_cause, train_indices, seed) if has_failures else None
            )
        event_times = np.unique(data.follow_up_time[train_indices][data.event[train_indices]])
        return CauseSpecificModel(models, sample_evenly(event_times, MAX_TIME_COUNT))


class CauseSpecificModel(NamedTuple):
    """One model for each cause, combined so that the cumulative incidences sum to at most 1."""

    models: list[Any]  # None for a cause with no training failure
    times: np.ndarray  # the grid on which the hazards are combined

    @staticmethod
    def is_stored_in(arrays: Arrays) -> bool:
        """Return whether `to_arrays` wrote these arrays."""
        return "cause_times" in arrays

    @staticmethod
    def from_arrays(
        arrays: Arrays, load: Callable[[Arrays], FittedModel], cause_count: int
    ) -> CauseSpecificModel:
        """Rebuild each cause's model by `load`."""
        by_cause = [select_prefix(f"cause{code}", arrays) for code in range(1, cause_count + 1)]
        models = [load(stored) if stored else None for stored in by_cause]
        return CauseSpecificModel(models, get_validated_array(arrays, "cause_times", None))

    def to_arrays(self) -> dict[str, Any]:
        """Return each cause's model, as arrays."""
        arrays = {"cause_times": self.times}
        for code, model in enumerate(self.models, 1):
            arrays |= {} if model is None else add_prefix(f"cause{code}", model.to_arrays())
        return arrays

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Divide each decrement of the overall survival among the causes, in proportion to their hazards."""
        grid = np.union1d(self.times, times)
        survival = np.ones((len(self.models), len(grid) + 1, len(inputs.features)))
        for index, model in enumerate(self.models):
            if model is not None:
                survival[index, 1:] = model.predict(inputs, grid).survival.T
        hazards = -np.diff(np.log(np.maximum(survival, EPSILON)), axis=1)
        decrements = -np.diff(survival.prod(axis=0), axis=0)
        incidence = (decrements * hazards / np.maximum(hazards.sum(axis=0), EPSILON)).cumsum(axis=1)
        time_lost = np.diff(self.times) @ incidence[:, grid.searchsorted(self.times[:-1])]
        curves = 1 - incidence[:, grid.searchsorted(times)]
        return SurvivalPrediction.from_causes(
            [
                SurvivalPrediction(times, values.T, risk)
                for values, risk in zip(curves, time_lost, strict=True)
            ]
        )
