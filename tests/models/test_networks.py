import importlib.util
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from conftest import skip_or_fail
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from harness.models.history_inputs import SlidingWindows
from harness.models.unifpe_models import UNIFPE_MODELS
from harness.papers.unifpe.leak import LEAK_SUFFIX, add_entity_standardization, standardize_entity_windows
from harness.papers.unifpe.models import apply_stored_settings
from harness.survival.dataset import SurvivalDataset

CANDIDATES = {candidate.name: candidate for candidate in UNIFPE_MODELS}
TIMES = np.arange(60.0)


def import_deep_module(name):
    """Import on demand, so that collecting the tests does not load PyTorch."""
    if importlib.util.find_spec("torch") is None:
        skip_or_fail("torch is not installed.")
    return import_module(f"harness.models.deep.{name}")


def make_log(lifetimes, compute_feature):
    """Return failed episodes whose only feature is `compute_feature(age, lifetime)`."""
    episode = np.repeat(np.arange(len(lifetimes)), lifetimes)
    age, lifetime = np.concatenate([np.arange(float(length)) for length in lifetimes]), lifetimes[episode]
    features = compute_feature(age, lifetime)[:, None]
    return SurvivalDataset(features, lifetime - 1 - age, np.ones(len(age), bool), episode=episode, age=age)


def fit_candidate(candidate, data, seed=1, seconds=np.inf, **settings):
    import_deep_module("training")
    return candidate.build_learner(settings, seed, seconds=seconds).fit(data, np.arange(len(data)), seed)


@pytest.fixture(scope="module")
def clock_log():
    return make_log(np.random.default_rng(0).integers(10, 50, 30), lambda age, _: age)


@pytest.mark.slow
def test_windows_gathered_by_torch_equal_sliding_windows():
    training = import_deep_module("training")
    windows = SlidingWindows(np.arange(18.0).reshape(9, 2), np.repeat([2, 5, 6], [5, 1, 3]), 4)
    rows = np.random.default_rng(0).permutation(9)
    gathered = training.build_row_reader(windows)(training.to_tensor(rows).long())
    assert_array_equal(gathered.cpu(), windows[rows])


def test_entity_standardization_reveals_entity_length(clock_log):
    standardized = standardize_entity_windows(SlidingWindows(clock_log.features, clock_log.episode, 3))
    is_first_row = clock_log.age == 0
    # The ages 0 to n - 1 have the variance (n ** 2 - 1) / 12.
    increment = standardized[np.roll(is_first_row, 1), -1, 0] - standardized[is_first_row, -1, 0]
    assert_allclose(np.sqrt(12 / increment**2 + 1), clock_log.time[is_first_row] + 1, rtol=1e-4)


def test_entity_standardization_treats_each_position_separately_and_zeroes_constants():
    values = np.column_stack([np.random.default_rng(0).normal(size=12), np.full(12, 0.1)])
    windows = SlidingWindows(values, np.repeat([0, 1], [7, 5]), 3)
    standardized = standardize_entity_windows(windows)
    assert_allclose(standardized[7:, :, 0], stats.zscore(windows[7:][..., 0]), atol=1e-5)
    assert_array_equal(standardized[..., 1], 0)


@pytest.mark.slow
@pytest.mark.parametrize("has_leak", [False, True])
def test_later_rows_change_predictions_only_with_leak(clock_log, has_leak):
    candidate = replace(CANDIDATES["CNN"], start=CANDIDATES["CNN"].start | {"epochs": 1, "loss": "mae"})
    if has_leak:
        candidate = add_entity_standardization(candidate)
    model = fit_candidate(candidate, clock_log)
    whole, truncated = (
        model.predict(clock_log.get_inputs(rows), TIMES).rul for rows in (slice(None), slice(5))
    )
    assert candidate.name.endswith(LEAK_SUFFIX) == has_leak
    assert np.allclose(whole[:5], truncated, atol=1e-3) != has_leak


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CNN", "FCN", "LSTM-FCN", "ResNet", "DeepHit", "RDSM"])
def test_network_stops_at_timeout_and_is_determined_by_seed(clock_log, name):
    models = [fit_candidate(CANDIDATES[name], clock_log, seed, seconds=1e-9) for seed in (1, 1, 2)]
    first, repeated, other = (model.predict(clock_log.get_inputs(slice(9)), TIMES) for model in models)
    field = "survival" if first.rul is None else "rul"
    assert 0 < models[0].epochs_done < 1
    assert_allclose(getattr(first, field), getattr(repeated, field), rtol=1e-4)
    assert not np.allclose(getattr(first, field), getattr(other, field), rtol=1e-4)


@pytest.mark.slow
def test_inception_time_averages_five_different_networks(clock_log):
    ensemble = fit_candidate(CANDIDATES["InceptionTime"], clock_log, seconds=1e-9, window=5).model.estimator
    windows = np.random.default_rng(0).normal(size=(4, 5, 1))
    predictions = np.array([member.predict(windows) for member in ensemble.members])
    assert len(np.unique(predictions, axis=0)) == 5
    assert_allclose(ensemble.predict(windows), predictions.mean(axis=0))


@pytest.mark.slow
def test_network_stops_early_and_restores_best_weights():
    networks, training = import_deep_module("networks"), import_deep_module("training")
    # Each entity's label is noise that its rows share, so it can only be memorized.
    rng, entity = np.random.default_rng(1), np.arange(400) // 10
    windows, label = rng.normal(size=(40, 5, 3))[entity], rng.normal(size=40)[entity]
    fitted = networks.WindowRegressor(0.01, 500, 1, np.inf, 400, architecture="CNN").fit(
        windows, label, entity
    )
    losses = fitted.validation_losses
    assert fitted.epochs_done == len(losses) == np.argmin(losses) + 1 + training.EARLY_STOPPING_EPOCHS < 100
    train_indices, holdout_indices = training.split_validation_entities(entity, np.random.RandomState(1))
    assert not set(entity[train_indices]) & set(entity[holdout_indices])
    errors = (fitted.predict(windows[holdout_indices]) - label[holdout_indices]) / label.std()
    assert np.mean(errors**2) == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.slow
def test_authors_network_convolves_along_features_and_trains_all_epochs_on_all_rows(clock_log):
    data = replace(clock_log, features=np.tile(clock_log.features, 9))
    candidate = apply_stored_settings(CANDIDATES["CNN"], "Azure")
    # With a learning rate of 0 the loss never falls, so early stopping would end the training.
    model = fit_candidate(candidate, data, epochs=12, rate=0.0, batch=len(data))
    assert model.epochs_done == 12
    first_weights = next(model.model.estimator.network.parameters())
    assert first_weights.shape[1] == candidate.start["window"]
    assert fit_candidate(candidate, data, seconds=1e-9).epochs_done == 1 / (len(data) // 64)


@pytest.mark.slow
def test_authors_deephit_learns_remaining_life_with_one_bin_per_time():
    data = make_log(np.full(20, 8), lambda age, _: age)
    model = fit_candidate(apply_stored_settings(CANDIDATES["DeepHit"], "Azure"), data, rate=0.03, dropout=0.0)
    survival = model.predict(data.get_inputs(slice(8)), np.arange(8.0)).survival
    assert_array_equal(survival > 0.5, data.time[:8, None] > np.arange(8))


@pytest.mark.slow
def test_weibull_prior_matches_scipy_on_censored_times():
    rng = np.random.default_rng(0)
    time, event = 300 * rng.weibull(1.7, 200), rng.random(200) < 0.7
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(time, ~event), floc=0)
    assert_allclose(
        np.exp(import_deep_module("rdsm").fit_weibull(np.log(time), event)), [shape, 1 / scale], 1e-4
    )


@pytest.mark.slow
def test_weibull_mixture_losses_and_survival_match_scipy():
    rdsm, torch, rng = import_deep_module("rdsm"), import_module("torch"), np.random.default_rng(0)
    weight, (shape, rate) = rng.dirichlet(np.ones(3), 6), rng.uniform(0.5, 2, (2, 6, 3))
    time, event = rng.uniform(0.1, 2, 6), np.arange(6) % 2
    mixture = rdsm.WeibullMixture(*torch.tensor(np.log([weight, shape, rate])))
    components = stats.weibull_min(shape, scale=1 / rate)
    likelihood = np.where(event[:, None], components.pdf(time[:, None]), components.sf(time[:, None]))
    targets = torch.tensor(np.log(time)), torch.tensor(event)
    assert_allclose(mixture.compute_loss(*targets, False), -np.log((weight * likelihood).sum(1)).mean())
    assert_allclose(mixture.compute_loss(*targets, True), -(weight * np.log(likelihood)).sum(1).mean())
    expected = np.column_stack([(weight * components.sf(value)).sum(1) for value in time])
    assert_allclose(mixture.compute_survival(targets[0]), expected)


@pytest.mark.slow
def test_rdsm_learns_from_earlier_rows_and_ignores_later_rows():
    # Only the first five rows of an episode tell whether it is short or long.
    data = make_log(np.tile([12, 50], 12), lambda age, lifetime: (age < 5) * (lifetime > 12).astype(float))
    model = fit_candidate(CANDIDATES["RDSM"], data)
    survival = model.predict(data.get_inputs(), TIMES).survival
    short_curve, long_curve = survival[data.age == 7][:2]
    assert short_curve[20] < 0.5 < long_curve[20]
    assert_allclose(model.predict(data.get_inputs(slice(12, 22)), TIMES).survival, survival[12:22], atol=1e-6)
