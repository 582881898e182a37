"""A small network from history features to the distribution of the remaining life.

It first projects the sensors onto a few health indices, with the same loadings for every history feature. That
leaves few weights for each sensor, so a hundred episodes suffice. The output is a mixture of logistic
distributions of the log remaining life, whose censored likelihood is exact.
"""

from typing import NamedTuple

import numpy as np

from harness.features.history import CONTEXT_FEATURE_COUNT, SENSOR_FEATURE_COUNT, HistoryFeatures
from harness.models.forecasting.log_odds import compute_logistic

COMPONENT_COUNT = 2
MIN_SCALE = 0.01  # keeps the likelihood finite when lifetimes are equal
INTEGRATION_STEP_COUNT = 8


class NetworkWeights(NamedTuple):
    """The parameters of a network with two hidden SiLU layers."""

    loadings: np.ndarray  # (n_columns, n_health_indices)
    first_weights: np.ndarray
    first_bias: np.ndarray
    second_weights: np.ndarray
    second_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray


def get_weight_shapes(column_count: int, latent_count: int, hidden_width: int) -> list[tuple[int, ...]]:
    """Return the shape of each field of `NetworkWeights`."""
    input_count, output_count = (
        SENSOR_FEATURE_COUNT * latent_count + CONTEXT_FEATURE_COUNT,
        3 * COMPONENT_COUNT,
    )
    return [
        (column_count, latent_count),
        (input_count, hidden_width),
        (hidden_width,),
        (hidden_width, hidden_width),
        (hidden_width,),
        (hidden_width, output_count),
        (output_count,),
    ]


class Mixture(NamedTuple):
    """A logistic mixture for each row. Each array has shape (COMPONENT_COUNT, n_rows)."""

    weight: np.ndarray
    location: np.ndarray
    scale: np.ndarray

    def compute_log_odds(self, log_times: np.ndarray) -> np.ndarray:
        """Return the log odds of failure by `log_times`, whose shape is (n_times,) or (n_rows, n_times)."""
        z_score = (log_times.astype(np.float32) - self.location[..., None]) / self.scale[..., None]
        odds = np.exp(z_score.clip(-30, 30))
        survival = self.weight[..., None] / (1 + odds)
        return np.log((survival * odds).sum(axis=0) / survival.sum(axis=0))

    def compute_loss_gradient(self, log_time: np.ndarray, failed: np.ndarray) -> np.ndarray:
        """Return the gradient of the negative log likelihood with respect to the network's outputs."""
        z_score = (log_time - self.location) / self.scale
        log_survival = -np.maximum(z_score, 0) - np.log1p(np.exp(-np.abs(z_score)))
        log_likelihood = log_survival + failed * (z_score + log_survival - np.log(self.scale))
        # The floor avoids subnormal numbers, on which every later product is many times slower.
        responsibility = self.weight * np.exp(np.maximum(log_likelihood - log_likelihood.max(axis=0), -20))
        responsibility /= responsibility.sum(axis=0)
        z_score_gradient = responsibility * (compute_logistic(z_score) * (1 + failed) - failed)
        log_scale_gradient = (responsibility * failed - z_score_gradient * z_score) * (
            1 - MIN_SCALE / self.scale
        )
        return np.concatenate(
            [self.weight - responsibility, -z_score_gradient / self.scale, log_scale_gradient]
        ).T


class ForwardPass(NamedTuple):
    """A forward pass, with what the backward pass needs."""

    mixture: Mixture
    inputs: list[np.ndarray]  # of each layer
    activation_derivatives: list[np.ndarray]  # of each hidden layer's activation


def run_forward_pass(network: NetworkWeights, histories: HistoryFeatures) -> ForwardPass:
    """Return each row's mixture, with the intermediate values."""
    row_count, _, column_count = histories.sensor_features.shape
    health_indices = (histories.sensor_features.reshape(-1, column_count) @ network.loadings).reshape(
        row_count, -1
    )
    inputs = [np.concatenate([health_indices, histories.context], axis=1)]
    derivatives = []
    for weights, bias in (
        (network.first_weights, network.first_bias),
        (network.second_weights, network.second_bias),
    ):
        preactivation = inputs[-1] @ weights + bias
        gate = compute_logistic(preactivation)
        inputs.append(preactivation * gate)
        derivatives.append(gate + inputs[-1] * (1 - gate))
    outputs = np.ascontiguousarray((inputs[-1] @ network.output_weights + network.output_bias).T)
    mixture_weight, location, log_scale = outputs.reshape(3, COMPONENT_COUNT, row_count)
    mixture_weight = np.exp(mixture_weight.clip(-15, 15))
    mixture = Mixture(
        mixture_weight / mixture_weight.sum(axis=0), location, MIN_SCALE + np.exp(log_scale.clip(-15, 5))
    )
    return ForwardPass(mixture, inputs, derivatives)


def run_backward_pass(
    network: NetworkWeights,
    histories: HistoryFeatures,
    forward_pass: ForwardPass,
    output_gradient: np.ndarray,
) -> NetworkWeights:
    """Return the gradient with respect to each weight, summed over the rows."""
    second_gradient, first_gradient, latent_gradient = _backpropagate(network, forward_pass, output_gradient)
    return NetworkWeights(
        histories.sensor_features.reshape(len(latent_gradient), -1).T @ latent_gradient,
        forward_pass.inputs[0].T @ first_gradient,
        first_gradient.sum(axis=0),
        forward_pass.inputs[1].T @ second_gradient,
        second_gradient.sum(axis=0),
        forward_pass.inputs[2].T @ output_gradient,
        output_gradient.sum(axis=0),
    )


def compute_contributions(network: NetworkWeights, histories: HistoryFeatures) -> np.ndarray:
    """Return how much each sensor feature lowers the expected log remaining life.

    These are integrated gradients (Sundararajan, Taly and Yan, 2017) from a sensor that is constant at its mean,
    so they sum to the total change. The shape is that of `histories.sensor_features`.
    """
    latent_gradient_sum = np.zeros(
        (len(histories.sensor_features) * SENSOR_FEATURE_COUNT, network.loadings.shape[1]), np.float32
    )
    for step in range(INTEGRATION_STEP_COUNT):
        interpolated = network._replace(loadings=network.loadings * ((step + 0.5) / INTEGRATION_STEP_COUNT))
        forward_pass = run_forward_pass(interpolated, histories)
        mixture_weight, location, _ = forward_pass.mixture
        logit_gradient = mixture_weight * (location - (mixture_weight * location).sum(axis=0))
        latent_gradient_sum -= _backpropagate(
            network,
            forward_pass,
            np.concatenate([logit_gradient, mixture_weight, np.zeros_like(mixture_weight)]).T,
        )[2]
    feature_gradient = (latent_gradient_sum @ network.loadings.T).reshape(histories.sensor_features.shape)
    return feature_gradient * histories.sensor_features / INTEGRATION_STEP_COUNT


def _backpropagate(
    network: NetworkWeights, forward_pass: ForwardPass, output_gradient: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the gradients at the second and first layers' preactivations, and at the health indices."""
    second_gradient = (output_gradient @ network.output_weights.T) * forward_pass.activation_derivatives[1]
    first_gradient = (second_gradient @ network.second_weights.T) * forward_pass.activation_derivatives[0]
    latent_gradient = (first_gradient @ network.first_weights[:-CONTEXT_FEATURE_COUNT].T).reshape(
        -1, network.loadings.shape[1]
    )
    return second_gradient, first_gradient, latent_gradient
