import numpy as np
import pytest
from helpers import make_survival_data, to_structured_outcome
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv.metrics import concordance_index_censored, integrated_brier_score

from harness.exceptions import InputError
from harness.metrics.brier import fit_censoring_distribution
from harness.metrics.concordance import concordance_index
from harness.metrics.outcomes import mean_brier_score
from harness.metrics.scorers import HorizonScorer, Mlr3Scorer
from harness.survival.prediction import SurvivalPrediction

sample_lists = st.lists(
    st.tuples(st.integers(0, 6), st.booleans(), st.integers(0, 4)), min_size=2, max_size=40
)
deterministic_settings = settings(deadline=None, derandomize=True)


def unzip_samples(rows):
    time, event, risk = zip(*rows, strict=True)
    return np.array(time, float), np.array(event), np.array(risk, float)


@deterministic_settings
@given(sample_lists)
def test_strict_cindex_matches_pairwise_count(rows):
    time, event, risk = unzip_samples(rows)
    comparable = event[:, None] & (time[:, None] < time)
    pair_scores = (np.sign(risk[:, None] - risk) + 1) / 2
    expected = pair_scores[comparable].mean() if comparable.any() else np.nan
    np.testing.assert_allclose(concordance_index(time, event, risk, False), expected)


@deterministic_settings
@given(sample_lists)
def test_default_cindex_matches_sksurv(rows):
    time, event, risk = unzip_samples([*rows, (0, True, 2), (7, False, 2)])
    risk += np.linspace(0, 1e-12, len(risk))
    expected = concordance_index_censored(event, time, risk)[0]
    assert concordance_index(time, event, risk, True) == pytest.approx(expected)


@deterministic_settings
@given(sample_lists)
def test_censoring_distribution_matches_r(evaluate_r, rows):
    time, event, _ = unzip_samples(rows)
    times = np.unique(time)
    for events_first, r_code in (
        (False, "survival::survfit(survival::Surv(time, 1 - event) ~ 1)$surv"),
        (True, "survival::survfit(survival::Surv(time - event / 2 + 1, 1 - event) ~ 1) |>"
               "summary(times = sort(unique(time)) + 1, extend = TRUE) |> getElement('surv')"),
    ):  # fmt: skip
        actual = fit_censoring_distribution(time, event, events_first).evaluate_at(times)
        np.testing.assert_allclose(actual, evaluate_r(r_code, time=time, event=event), atol=1e-12)


def predict_exponential(data, rows, times):
    rate = np.exp(data.features[rows, 0]) / 100
    return SurvivalPrediction(times, np.exp(-np.outer(rate, times)), rate)


def test_horizon_brier_matches_sksurv_without_ties():
    data = make_survival_data(200)
    all_indices = np.arange(200)
    scorer = HorizonScorer(data.time, data.event)
    outcomes = scorer.get_outcomes(all_indices, all_indices)
    prediction = predict_exponential(data, all_indices, outcomes.weights.times)
    y = to_structured_outcome(data)
    expected = integrated_brier_score(y, y, prediction.survival, outcomes.weights.times)
    assert scorer.score(outcomes, prediction)["brier"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("time_scale", [1 / 8766, 3600])
def test_scores_are_invariant_to_time_scale(time_scale):
    data = make_survival_data()
    test_indices = np.arange(30)
    original, rescaled = (
        HorizonScorer(data.time * k, data.event).get_outcomes(test_indices, test_indices)
        for k in (1, time_scale)
    )
    prediction = predict_exponential(data, test_indices, original.weights.times)
    score = HorizonScorer(data.time, data.event).score
    assert score(original, prediction) == pytest.approx(score(rescaled, prediction))


def test_only_mlr3_brier_diverges_when_censoring_survival_reaches_zero():
    time = np.array([1.0, 2, 3, 4, 5, 6, 9, 9, 2.5, 8, 9])
    event = np.array([1, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1], bool)
    train_indices, test_indices = np.arange(8), np.arange(8, 11)

    def score_constant_prediction(scorer_class):
        outcomes = scorer_class(time, event).get_outcomes(train_indices, test_indices)
        return mean_brier_score(
            outcomes,
            SurvivalPrediction.from_survival(
                outcomes.weights.times, np.full((3, len(outcomes.weights.times)), 0.5)
            ),
        )

    brier_at_last_time = (0.25 + 0.25 + 0.25 / 0.001) / 3
    assert score_constant_prediction(Mlr3Scorer) == pytest.approx(
        (5.5 * 0.25 + (0.25 + brier_at_last_time) / 2) / 6.5
    )
    assert score_constant_prediction(HorizonScorer) == pytest.approx(0.25)


def test_fold_without_comparable_pair_raises_input_error():
    data = make_survival_data()
    censored = np.flatnonzero(~data.event)
    outcomes = HorizonScorer(data.time, data.event).get_outcomes(censored, censored)
    with pytest.raises(InputError, match="has no C-index"):
        HorizonScorer(data.time, data.event).score(
            outcomes, predict_exponential(data, censored, outcomes.weights.times)
        )
