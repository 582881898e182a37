"""A whole model in one module, which test_registry.py adds to the registry."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import PoissonRegressor

from harness.survival.learner import Learner
from harness.survival.prediction import SurvivalPrediction


@dataclass(frozen=True)
class WeibullLearner(Learner):
    """Proportional hazards with a Weibull baseline of a given shape, fitted as a Poisson regression."""

    shape: float = 1.0

    def fit(self, data, train_indices, seed):
        train = data.select_samples(train_indices)
        scale = train.time.mean()
        exposure = (train.time / scale) ** self.shape + 1e-9
        regression = PoissonRegressor(alpha=1e-3).fit(train.features, train.event / exposure, exposure)
        return FittedWeibull(regression.coef_, regression.intercept_, scale, self.shape)


class FittedWeibull(NamedTuple):
    coefficients: np.ndarray
    intercept: float
    scale: float
    shape: float

    @staticmethod
    def from_arrays(arrays):
        return FittedWeibull(**arrays)

    def to_arrays(self):
        return self._asdict()

    def predict(self, inputs, times):
        risk = inputs.features @ self.coefficients + self.intercept
        hazard = np.exp(risk)[:, None] * (times / self.scale) ** self.shape
        return SurvivalPrediction(times, np.exp(-hazard), risk)
