"""Fitting one network, by Adam on the censored likelihood."""

from typing import NamedTuple

import numpy as np

from harness.features.history import LEVEL_FEATURE_COUNT, SENSOR_FEATURE_COUNT, HistoryFeatures
from harness.models.forecasting.network import (
    COMPONENT_COUNT,
    NetworkWeights,
    get_weight_shapes,
    run_backward_pass,
    run_forward_pass,
)

BATCH_SIZE = 256
HIDDEN_WIDTH = 48
LEARNING_RATE = 0.01
WARM_UP_STEPS = 50
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 5.0


class NetworkConfig(NamedTuple):
    """The hyperparameters of one network."""

    latent_count: int  # the number of health indices
    step_count: int
    # Of Gaussian noise on the inputs. Without it, a network memorizes the training episodes.
    noise_std: float
    # A group lasso penalty, which shrinks all loadings of an uninformative sensor to zero together.
    sparsity_penalty: float


class TrainingSamples(NamedTuple):
    """Scaled history features, with each sample's right-censored remaining time."""

    histories: HistoryFeatures
    log_time: np.ndarray  # of the remaining time, in units of the time scale
    failed: np.ndarray


def fit_network(samples: TrainingSamples, config: NetworkConfig, rng: np.random.Generator) -> NetworkWeights:
    """Fit a network on all `samples`."""
    column_count = samples.histories.sensor_features.shape[2]
    initial = _initialize_network(column_count, config.latent_count, samples.log_time.mean(), rng)
    # One flat array lets each update be a few operations. The network's arrays are views of it.
    weights = _flatten_weights(initial)
    segments = np.split(weights, np.cumsum([array.size for array in initial])[:-1])
    network = NetworkWeights(
        *(segment.reshape(array.shape) for segment, array in zip(segments, initial, strict=True))
    )
    decay = _flatten_weights(
        NetworkWeights(*(np.full(array.shape, WEIGHT_DECAY if array.ndim == 2 else 0) for array in initial))
    )
    momentum, second_moment = np.zeros_like(weights), np.zeros_like(weights)
    # Drawing fresh noise would cost more than the rest of a step, so each step takes a slice of this.
    noise = config.noise_std * rng.standard_normal(
        2 * BATCH_SIZE * SENSOR_FEATURE_COUNT * column_count, dtype=np.float32
    )
    for step in range(1, config.step_count + 1):
        batch = rng.integers(len(samples.failed), size=BATCH_SIZE)
        histories = samples.histories.select_rows(batch)
        _add_noise(histories.sensor_features, noise, rng)
        forward_pass = run_forward_pass(network, histories)
        output_gradient = (
            forward_pass.mixture.compute_loss_gradient(samples.log_time[batch], samples.failed[batch])
            / BATCH_SIZE
        )
        gradients = run_backward_pass(network, histories, forward_pass, output_gradient)
        loading_norms = np.linalg.norm(network.loadings, axis=1, keepdims=True)
        gradients.loadings[:] += config.sparsity_penalty * network.loadings / (loading_norms + 1e-3)
        gradient = _flatten_weights(gradients)
        gradient /= max(1.0, np.linalg.norm(gradient) / MAX_GRADIENT_NORM)
        momentum += 0.1 * (gradient - momentum)
        second_moment += 0.01 * (gradient**2 - second_moment)
        learning_rate = LEARNING_RATE * min(step / WARM_UP_STEPS, 1) * (1 - step / config.step_count)
        weights -= learning_rate * (
            momentum / np.sqrt(second_moment / (1 - 0.99**step) + 1e-16) + decay * weights
        )
    return network


def _initialize_network(
    column_count: int, latent_count: int, mean_log_time: float, rng: np.random.Generator
) -> NetworkWeights:
    network = NetworkWeights(
        *(np.zeros(shape) for shape in get_weight_shapes(column_count, latent_count, HIDDEN_WIDTH))
    )
    for weights, gain in (
        (network.loadings, 0.5),
        (network.first_weights, 1),
        (network.second_weights, 1),
        (network.output_weights, 0.1),
    ):
        weights[:] = gain * rng.standard_normal(weights.shape) / np.sqrt(len(weights))
    _, location, log_scale = network.output_bias.reshape(3, COMPONENT_COUNT)
    location[:] = mean_log_time + np.linspace(-0.3, 0.3, COMPONENT_COUNT)
    log_scale[:] = -0.5
    return network


def _flatten_weights(network: NetworkWeights) -> np.ndarray:
    return np.concatenate([array.ravel() for array in network], dtype=np.float32)


def _add_noise(sensor_features: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> None:
    row_count, _, column_count = sensor_features.shape
    feature_noise_start, offset_noise_start = rng.integers(len(noise) - sensor_features.size, size=2)
    sensor_features += noise[feature_noise_start : feature_noise_start + sensor_features.size].reshape(
        sensor_features.shape
    )
    # A sensor's offset shifts all its level features equally, and no trend feature.
    sensor_features[:, :LEVEL_FEATURE_COUNT] += noise[
        offset_noise_start : offset_noise_start + row_count * column_count
    ].reshape(row_count, 1, column_count)
