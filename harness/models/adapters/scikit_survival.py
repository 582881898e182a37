"""scikit-survival's ensembles as learners, with their own risk scores and survival curves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from harness.models.adapters.estimator import build_structured_outcome, predict_curves
from harness.models.schema import HyperparameterSchema
from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction
from harness.utils.dependencies import require_scikit_survival

# Parameters that are no hyperparameters: the seed is the split's, and the rest change no score.
IGNORED_PARAMETERS = {"random_state", "n_jobs", "verbose", "warm_start", "oob_score", "low_memory"}


@dataclass(frozen=True)
class ScikitSurvivalLearner(Learner):
    """The class `estimator_name` of `sksurv.ensemble`, with those parameters."""

    estimator_name: str
    parameters: Mapping[str, Any]

    tags = LearnerTags(delayed_entry=False)

    def build_estimator(self) -> Any:
        """Return an unfitted estimator."""
        require_scikit_survival(f"The learner {self.estimator_name}")
        from sksurv import ensemble

        return getattr(ensemble, self.estimator_name)(**self.parameters)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> _FittedEnsemble:
        estimator = self.build_estimator().set_params(random_state=seed)
        return _FittedEnsemble(
            estimator.fit(data.features[train_indices], build_structured_outcome(data, train_indices))
        )


class _FittedEnsemble(NamedTuple):
    estimator: Any

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        curves = predict_curves(self.estimator, inputs.features, times)
        return SurvivalPrediction(times, curves, self.estimator.predict(inputs.features))


def build_ensemble(estimator_name: str, /, **parameters: Any) -> ScikitSurvivalLearner:
    """Build the learner from keyword arguments, as the registry does."""
    return ScikitSurvivalLearner(estimator_name, parameters)


class ScikitSurvivalSchema(HyperparameterSchema):
    """The estimator's own parameters and defaults."""

    @override
    def get_defaults(self, build: Callable[..., Any]) -> Mapping[str, Any]:
        parameters = build().build_estimator().get_params()
        return {name: value for name, value in parameters.items() if name not in IGNORED_PARAMETERS}
