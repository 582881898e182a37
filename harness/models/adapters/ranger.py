"""The R package ranger as a learner, with its own risk score and survival curve."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from harness.forest.hyperparameters import resolve_count
from harness.models.forest_schema import ForestSchema
from harness.models.schema import HyperparameterSchema
from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction, evaluate_steps

# None leaves the choice to ranger.
DEFAULTS = {
    "num.trees": 500,
    "mtry": None,
    "min.node.size": 3,
    "min.bucket": 3,
    "max.depth": None,
    "replace": True,
    "sample.fraction": None,
    "splitrule": "logrank",
    "num.random.splits": 1,
    "alpha": 0.5,
    "minprop": 0.1,
    "respect.unordered.factors": None,
}


@dataclass(frozen=True)
class RangerLearner(Learner):
    """ranger with those `arguments`, of which `mtry` may also be a fraction of the features."""

    arguments: Mapping[str, Any]

    tags = LearnerTags(factors=True, delayed_entry=False)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> _FittedRanger:
        from harness.forest.engines.r_session import call_r

        arguments = {name: value for name, value in self.arguments.items() if value is not None} | {
            "seed": seed
        }
        if "mtry" in arguments:
            arguments["mtry"] = min(resolve_count(arguments["mtry"], data.feature_count), data.feature_count)
        train = data.select_samples(train_indices)
        forest = call_r(
            "grow_ranger",
            train.features,
            data.level_counts,
            train.time,
            train.event,
            arguments,
            script="ranger.R",
        )
        return _FittedRanger(forest, data.level_counts)


class _FittedRanger(NamedTuple):
    forest: Any
    level_counts: np.ndarray

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        from harness.forest.engines.r_session import call_r, call_r_numeric

        row_count = len(inputs.features)
        output = call_r(
            "predict_ranger", self.forest, inputs.features, row_count, self.level_counts, script="ranger.R"
        )
        event_times, hazard, survival = (
            call_r_numeric("get_component", output, name)
            for name in ("unique.death.times", "chf", "survival")
        )
        curves = evaluate_steps(event_times, survival.reshape(-1, row_count).T, times)
        return SurvivalPrediction(times, curves, hazard.reshape(-1, row_count).sum(axis=0))


def build_ranger(**arguments: Any) -> RangerLearner:
    """Build the learner from keyword arguments, as the registry does."""
    return RangerLearner(arguments)


class RangerSchema(HyperparameterSchema):
    """ranger's arguments and defaults."""

    @override
    def get_defaults(self, build: Callable[..., Any]) -> Mapping[str, Any]:
        return DEFAULTS

    @override
    def validate_value(self, name: str, value: Any) -> Any:
        return ForestSchema().validate_value(name, value) if name == "mtry" else value
