import numpy as np
import pytest
from degradation import make_degradation_fleet

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.models.forecasting.age_baseline import AGE_BASELINE_NAME
from harness.models.forecasting.cross_validation import EncodedLog
from harness.models.forecasting.model import Forecaster
from harness.models.forecasting.training import fit_forecaster
from harness.models.forecasting.validation import (
    FOLD_COUNT,
    LandmarkBrierScorer,
    sample_validation_rows,
    split_episodes,
)


def fit_small_forecaster(telemetry, episodes, condition_indices=(), seconds=0.1):
    return fit_forecaster(EncodedLog(telemetry, condition_indices), episodes, 1, seconds)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_uninformative_features_cost_little_and_claim_no_lead(seed):
    fleet = make_degradation_fleet(60, informative_count=0, seed=seed)
    skill_score = fit_small_forecaster(*fleet, seconds=1.5)[1].skill_score
    assert skill_score.low <= 0
    assert skill_score.estimate > -0.05


@pytest.mark.slow
def test_sensors_that_only_identify_the_unit_do_not_leak_its_lifetime():
    telemetry, episodes = make_degradation_fleet(20, informative_count=0)
    unit_signatures = np.random.default_rng(0).normal(size=(20, 4))[telemetry.episode]
    # Each unit has three identical episodes, so a split by episode would forecast them perfectly.
    episode = np.concatenate([telemetry.episode + 20 * copy for copy in range(3)])
    tripled = TelemetryMatrix(episode, np.tile(telemetry.age, 3), np.tile(unit_signatures, (3, 1)))
    tripled_episodes = episodes.select_rows(np.tile(np.arange(20), 3))
    assert fit_small_forecaster(tripled, tripled_episodes, seconds=1)[1].skill_score.low <= 0


@pytest.mark.slow
def test_results_are_reproducible_and_invariant_to_the_time_unit():
    telemetry, episodes = make_degradation_fleet(30, 14, noise_std=0.05)
    model, validation = fit_small_forecaster(telemetry, episodes)
    assert model.members
    np.testing.assert_array_equal(fit_small_forecaster(telemetry, episodes)[1].curves, validation.curves)
    for factor in (2.0**-20, 2.0**30):
        scaled = episodes._replace(end=episodes.end * factor, entry=episodes.entry * factor)
        rescaled_validation = fit_small_forecaster(telemetry._replace(age=telemetry.age * factor), scaled)[1]
        np.testing.assert_allclose(rescaled_validation.times, validation.times * factor)
        np.testing.assert_allclose(rescaled_validation.curves, validation.curves, atol=1e-5)


def iter_edge_case_fleets():
    telemetry, episodes = make_degradation_fleet(20, 10)
    first_rows = np.flatnonzero(np.diff(telemetry.episode, prepend=-1))
    for failure_count in range(3):
        yield telemetry, episodes._replace(cause=(np.arange(20) < failure_count).astype(int))
    yield telemetry._replace(values=telemetry.values[:, :0]), episodes
    yield telemetry._replace(values=telemetry.values * np.nan), episodes
    yield telemetry._replace(values=np.full_like(telemetry.values, 0.1)), episodes
    yield telemetry, episodes._replace(unit=np.zeros(20, int))
    yield telemetry, episodes._replace(end=np.full(20, 9000.0))
    yield TelemetryMatrix(telemetry.episode[first_rows], episodes.end, telemetry.values[first_rows]), episodes
    yield make_degradation_fleet(1)
    yield make_degradation_fleet(2)


@pytest.mark.parametrize(("telemetry", "episodes"), list(iter_edge_case_fleets()))
def test_insufficient_data_selects_age_baseline(telemetry, episodes):
    model, validation = fit_small_forecaster(telemetry, episodes)
    assert validation.selected_candidate == AGE_BASELINE_NAME
    assert np.isfinite(validation.curves).all()
    loaded = Forecaster.from_arrays(model.to_arrays(), telemetry.values.shape[1])
    curves, attributions = loaded.predict_curves(telemetry, np.array([0]), explain=True)
    assert np.isfinite(curves.values).all()
    assert not attributions[:, :-1].any()


@pytest.mark.parametrize(("unit_count", "rows_per_episode"), [(5, 14), (40, 0)])
def test_tiny_logs_train(unit_count, rows_per_episode):
    telemetry, episodes = make_degradation_fleet(unit_count, rows_per_episode)
    model, _ = fit_small_forecaster(telemetry, episodes, condition_indices=[3])
    assert np.isfinite(model.predict_curves(telemetry, np.arange(len(telemetry.age)))[0].values).all()


def test_splits_are_grouped_by_unit_and_stratified_by_failure():
    episodes = Episodes.from_arrays(np.arange(60) // 2, np.zeros(60), np.ones(60), np.arange(60) % 6 == 0)
    splits = split_episodes(episodes, 1)
    np.testing.assert_array_equal(np.sort(np.concatenate([split.test for split in splits])), np.arange(60))
    for split in splits:
        np.testing.assert_array_equal(
            np.intersect1d(episodes.unit[split.train], episodes.unit[split.test]), []
        )
    assert [episodes.failed[split.test].sum() for split in splits] == [10 / FOLD_COUNT] * FOLD_COUNT


def test_weights_correct_the_subsampling_of_a_large_fleet():
    episode = np.repeat(np.arange(5000), 50)
    telemetry = TelemetryMatrix(episode, np.tile(np.arange(50.0), 5000), np.empty((len(episode), 0)))
    episodes = Episodes.from_arrays(
        np.arange(5000), np.zeros(5000), np.full(5000, 50.0), np.arange(5000) < 500
    )
    rows, weight = sample_validation_rows(
        telemetry, episodes, np.arange(len(episode)), 30_000, np.random.default_rng(0)
    )
    assert len(rows) < 35_000
    assert np.average(episodes.failed[episode[rows]], weights=weight) == pytest.approx(0.1, abs=0.01)


def test_censoring_does_not_bias_the_score():
    rng = np.random.default_rng(0)
    failure_time, censoring_time = rng.exponential(1, 20_000), rng.exponential(1, 20_000)
    indices = np.arange(20_000)
    telemetry = TelemetryMatrix(indices, np.zeros(20_000), np.empty((20_000, 0)))
    scorer = LandmarkBrierScorer(
        telemetry,
        Episodes.from_arrays(
            indices, telemetry.age, np.minimum(failure_time, censoring_time), failure_time < censoring_time
        ),
        indices,
        np.ones(20_000),
    )
    true_survival = np.exp(-scorer.horizons)
    assert scorer.compute_losses(true_survival[None]).sum() == pytest.approx(
        np.mean(true_survival * (1 - true_survival)), rel=0.02
    )
