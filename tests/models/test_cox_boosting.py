"""Gradient-boosted Cox regression, against scikit-survival's."""

import numpy as np
from sksurv.ensemble import GradientBoostingSurvivalAnalysis
from sksurv.util import Surv

from harness.models.cox_boosting import CoxBoostingLearner
from harness.survival.dataset import SurvivalDataset


def test_predictions_match_scikit_survival_with_tied_times():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(400, 4))
    time = np.ceil(rng.exponential(10 * np.exp(features[:, 0] * features[:, 1] / 2)))
    data = SurvivalDataset(features, time, rng.random(400) < 0.7)
    settings = {"n_estimators": 15, "learning_rate": 0.5, "min_samples_leaf": 15, "min_samples_split": 30}
    reference = GradientBoostingSurvivalAnalysis(**settings, random_state=1)
    reference.fit(features, Surv.from_arrays(data.event, time))
    model = CoxBoostingLearner(**settings).fit(data, np.arange(400), 1)
    actual = model.predict(data.get_inputs(), reference.unique_times_)
    np.testing.assert_allclose(actual.risk, reference.predict(features), atol=1e-9)
    np.testing.assert_allclose(
        actual.survival, reference.predict_survival_function(features, True), atol=1e-9
    )
