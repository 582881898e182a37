import numpy as np
import pytest
from degradation import make_degradation_fleet
from scipy import stats

from harness.features import history
from harness.features.history import TelemetryMatrix
from harness.features.regimes import infer_regime_normalizer
from harness.fleet.fleet import Episodes
from harness.models.forecasting import network
from harness.models.forecasting.age_baseline import fit_age_baseline


def test_age_baseline_handles_delayed_entry_and_censoring():
    rng = np.random.default_rng(0)
    failure_age, entry = rng.weibull(2, 400_000), rng.uniform(0, 1.5, 400_000)
    episodes = Episodes.from_arrays(
        np.arange(400_000), entry, np.minimum(failure_age, entry + 0.5), failure_age < entry + 0.5
    )
    horizons = np.array([0.2, 0.5, 1])
    survival = fit_age_baseline(episodes.select_rows(failure_age > entry)).predict_survival(
        np.array([0.4]), horizons
    )
    np.testing.assert_allclose(survival[0], np.exp(0.4**2 - (0.4 + horizons) ** 2), atol=0.006)


def test_age_baseline_extrapolates_a_finite_positive_hazard():
    episodes = Episodes.from_arrays(np.arange(3), np.zeros(3), np.array([8.0, 9, 10]), np.ones(3))
    assert 0.1 < fit_age_baseline(episodes).predict_survival(np.array([50.0]), np.array([1.0])) < 0.9


def test_sensor_features_equal_weighted_means_and_slopes():
    telemetry, _ = make_degradation_fleet(1, missing_fraction=0.3)
    telemetry = telemetry._replace(values=telemetry.values.astype(np.float32))
    sensor_features = history.compute_history_features(
        telemetry, np.array([3, 0, 3]), np.array([20, 9, 12]), 1000.0
    ).sensor_features[0, :, 0]
    observed_rows = 3 + np.flatnonzero(np.isfinite(telemetry.values[3:21, 0]))
    age, value = (telemetry.age[observed_rows] - telemetry.age[3]) / 1000, telemetry.values[observed_rows, 0]
    weights = [
        0.5 ** (((telemetry.age[20] - telemetry.age[3]) / 1000 - age) / half_life)
        for half_life in history.HALF_LIVES
    ]
    means = [
        np.average(value, weights=weight)
        for weight in [*weights, 0.5 ** (age / history.INITIAL_LEVEL_HALF_LIFE)]
    ]
    covariances = [
        np.cov(age, value, aweights=weight, ddof=0) * weight.sum()
        for weight in weights[history.FIRST_SLOPE_INDEX :]
    ]
    slopes = [covariance[0, 1] / (covariance[0, 0] + history.SLOPE_RIDGE) for covariance in covariances]
    np.testing.assert_allclose(sensor_features, [means[2], means[-1], *-np.diff(means), *slopes], atol=1e-5)


def test_truncated_histories_start_within_the_episode():
    telemetry, _ = make_degradation_fleet(20)
    rows = np.arange(len(telemetry.age))
    starts = history.sample_truncated_starts(telemetry, rows, np.random.default_rng(0))
    np.testing.assert_array_equal(starts, starts.clip(telemetry.find_episode_starts(rows), rows))


def make_random_network(rng):
    network_weights = network.NetworkWeights(
        *(rng.normal(0, 0.2, shape) for shape in network.get_weight_shapes(4, 2, 5))
    )
    sensor_features, context = (
        rng.normal(size=(6, history.SENSOR_FEATURE_COUNT, 4)),
        rng.normal(size=(6, history.CONTEXT_FEATURE_COUNT)),
    )
    return network_weights, history.HistoryFeatures(sensor_features, context)


def test_gradients_are_those_of_the_censored_likelihood():
    rng = np.random.default_rng(0)
    (network_weights, histories), log_time, failed = (
        make_random_network(rng),
        rng.normal(size=6),
        np.arange(6) % 2,
    )

    def compute_loss(network_weights):
        mixture_weight, location, scale = network.run_forward_pass(network_weights, histories).mixture
        distribution = stats.logistic(location, scale)
        return -np.log(
            (mixture_weight * np.where(failed, distribution.pdf(log_time), distribution.sf(log_time))).sum(
                axis=0
            )
        ).sum()

    forward_pass = network.run_forward_pass(network_weights, histories)
    gradients = network.run_backward_pass(
        network_weights, histories, forward_pass, forward_pass.mixture.compute_loss_gradient(log_time, failed)
    )
    for name, gradient in gradients._asdict().items():
        perturbation = 1e-7 * rng.normal(size=gradient.shape)
        change = compute_loss(
            network_weights._replace(**{name: getattr(network_weights, name) + perturbation})
        ) - compute_loss(network_weights)
        assert change == pytest.approx((gradient * perturbation).sum(), rel=1e-3)


def test_contributions_sum_to_the_change_in_expected_log_time():
    network_weights, histories = make_random_network(np.random.default_rng(0))
    reference, actual = (
        network.run_forward_pass(network_weights, histories._replace(sensor_features=sensor_features)).mixture
        for sensor_features in (0 * histories.sensor_features, histories.sensor_features)
    )
    change = (reference.weight * reference.location - actual.weight * actual.location).sum(axis=0)
    np.testing.assert_allclose(
        network.compute_contributions(network_weights, histories).sum(axis=(1, 2)), change, atol=1e-4
    )


def test_regimes_are_inferred_and_their_effect_is_removed():
    telemetry, reference = make_degradation_fleet(regime_count=4)[0], make_degradation_fleet()[0]
    telemetry = telemetry._replace(
        values=np.column_stack([telemetry.values, telemetry.episode % 2])
    )  # constant within each episode
    normalizer = infer_regime_normalizer(telemetry, [])
    assert (normalizer.condition_indices.tolist(), len(normalizer.centroids)) == ([4], 4)
    assert (normalizer.remove_condition_effects(telemetry.values)[:, 0] - reference.values[:, 0]).std() < 0.03


def test_stepped_wear_and_categories_are_not_regimes():
    telemetry, _ = make_degradation_fleet(noise_std=0.02)
    random_flag = np.random.default_rng(0).random(len(telemetry.age)) < 0.5
    values = np.column_stack(
        [
            telemetry.values,
            np.round(3 * telemetry.values[:, 0]),
            random_flag,
            ~random_flag,
            telemetry.episode % 2,
        ]
    )
    assert not len(
        infer_regime_normalizer(
            TelemetryMatrix(telemetry.episode, telemetry.age, values), []
        ).condition_indices
    )


def test_effect_of_a_declared_continuous_condition_is_removed():
    telemetry, _ = make_degradation_fleet()
    load = np.random.default_rng(1).uniform(0, 3, len(telemetry.age))
    values = np.column_stack([telemetry.values + load[:, None] ** 2, load])
    normalizer = infer_regime_normalizer(telemetry._replace(values=values), [4])
    assert (normalizer.remove_condition_effects(values)[:, 0] - telemetry.values[:, 0]).std() < 0.06
