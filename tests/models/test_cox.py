from dataclasses import replace

import numpy as np
import pytest
from helpers import load_survset, make_edge_case_data, make_survival_data

from harness.datasets.loading import load_fleet
from harness.features.samples import apply_encoding, build_episode_samples, fit_encoding
from harness.fleet.schema import TableSchema
from harness.metrics.concordance import concordance_index
from harness.model_selection.problem import Problem
from harness.models import cox
from harness.models.baselines import KaplanMeierLearner
from harness.models.cox import CoxLearner
from harness.search.assessment import BASELINES
from harness.search.nested import evaluate_outer_fold
from harness.survival.learner import FitFailedError


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("seed", range(10))
def test_coefficients_match_r_coxph(evaluate_r, seed, ties):
    rng = np.random.default_rng(seed)
    data = make_edge_case_data(rng, 150)
    entry = np.where(rng.random(150) < seed % 2 / 2, data.time * rng.random(150), 0) - 1e-3
    expected = evaluate_r(
        f"library(survival); x <- matrix(x, 150, byrow = TRUE); coef(coxph(Surv(entry, time, event) ~ "
        f"ridge(x, theta = {CoxLearner.ridge}, scale = FALSE), ties = '{ties}', "
        "control = coxph.control(eps = 1e-11, iter.max = 100, timefix = FALSE)))",
        x=data.features,
        entry=entry,
        time=data.time,
        event=data.event,
    )
    fitted = cox.CoxLearner(ties).fit(replace(data, entry=entry if seed % 2 else None), np.arange(150), 1)
    np.testing.assert_allclose(fitted.coefficients, expected, atol=1e-6)


def test_fit_converges_on_backblaze_data():
    examples = build_episode_samples(
        load_fleet(load_survset("hdfail"), TableSchema(time="time", event="event"))
    )
    data = apply_encoding(examples, fit_encoding(examples, factors=False))
    candidate = BASELINES[1]
    fitted = candidate.build_learner({}, 1).fit(data, np.arange(len(data)), 1)
    assert (
        concordance_index(data.time, data.event, fitted.predict(data.get_inputs(), np.empty(0)).risk, True)
        > 0.84
    )


def test_failed_fit_is_not_scored(monkeypatch):
    monkeypatch.setattr(cox, "MAX_ITERATIONS", 1)
    with pytest.raises(FitFailedError):
        cox.CoxLearner().fit(make_survival_data(), np.arange(100), 1)
    learners = {"Cox": cox.CoxLearner(), "Kaplan-Meier": KaplanMeierLearner()}
    problem = Problem.from_data(make_survival_data())
    assert list(evaluate_outer_fold(problem, problem.split(1)[0], lambda _: learners)) == ["Kaplan-Meier"]
