import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from harness.metrics.forecasts import HeldOutObservations, interval_coverage_score
from harness.prediction.failure_counts import estimate_failure_count
from harness.survival.prediction import SurvivalPrediction


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(0, 10**6), st.booleans())
def test_areas_and_quantiles_against_a_fine_grid(seed, linear):
    random, fine = np.random.default_rng(seed), np.linspace(0, 12, 24_001)
    times = np.append(0, np.sort(random.choice(np.arange(1, 100) / 10, 6, replace=False)))
    values = np.column_stack([np.ones(3), random.uniform(0.5, 1, (3, 6)).cumprod(axis=1)])
    curves = SurvivalPrediction.from_survival(times, values, linear)
    drawn = np.array(
        [
            np.interp(fine, times, row) if linear else row[times.searchsorted(fine, "right") - 1]
            for row in values
        ]
    )
    np.testing.assert_allclose(curves.evaluate_at(fine), drawn, atol=1e-12)
    np.testing.assert_allclose(
        curves.compute_restricted_mean(fine[[5000, -1]]).T,
        [drawn[:, :5000].sum(1) / 2000, drawn.sum(1) / 2000],
        atol=2e-3,
    )
    expected = [fine[row <= 0.3][0] if row[-1] <= 0.3 else np.nan for row in drawn]
    np.testing.assert_allclose(curves.compute_quantile(0.7), expected, atol=1e-3)


def test_a_count_from_a_perfectly_known_model_is_binomial():
    actual = estimate_failure_count(np.array([0.2]), np.array([300]), 10**9)
    assert actual == pytest.approx((60, *stats.binom.ppf([0.1, 0.9], 300, 0.2)), abs=1)
    assert estimate_failure_count(np.array([0.2]), np.array([300]), 100)[2] > actual[2] + 5


def test_coverage_allows_for_censoring():
    random, times = np.random.default_rng(0), np.linspace(0, 10, 200)
    life, stop = random.exponential(size=(2, 20_000))
    held_out = HeldOutObservations(np.arange(20_000), np.minimum(life, stop), life <= stop)
    right, too_sure = (
        SurvivalPrediction.from_survival(times, np.tile(np.exp(-(times**shape)), (20_000, 1)), linear=True)
        for shape in (1, 3)
    )
    assert interval_coverage_score(held_out, right) == pytest.approx(0.8, abs=0.02)
    assert interval_coverage_score(held_out, too_sure) < 0.45
