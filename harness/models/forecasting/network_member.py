"""An ensemble of networks, as a member of the forecaster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.features.history import HistoryFeatures
from harness.models.forecasting.log_odds import convert_to_survival
from harness.models.forecasting.member import MemberInputs, TrainingSet
from harness.models.forecasting.network import (
    NetworkWeights,
    compute_contributions,
    get_weight_shapes,
    run_forward_pass,
)
from harness.models.forecasting.optimization import NetworkConfig, TrainingSamples, fit_network
from harness.utils.archive_keys import name_fields
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

# The stored keys, in the order of the fields of `NetworkWeights`.
NETWORK_KEYS = ("loadings", "first", "first_bias", "second", "second_bias", "output", "output_bias")
MAX_ENSEMBLE_SIZE = 8
STEP_SECONDS, STEP_SECONDS_PER_COLUMN = 5e-4, 8e-6  # the estimated CPU time of one optimizer step


def estimate_step_seconds(column_count: int) -> float:
    """Return the CPU time of one optimizer step on a log with `column_count` encoded columns."""
    return STEP_SECONDS + STEP_SECONDS_PER_COLUMN * column_count


@dataclass(frozen=True)
class NetworkEnsemble:
    """Networks whose log odds of failure are averaged. See `Member` for the methods.

    Unlike a mean of probabilities, that is no wider than one network's, so one calibration suits any ensemble size.
    """

    networks: Sequence[NetworkWeights]

    kind: ClassVar[str] = "networks"

    def predict_survival(self, inputs: MemberInputs, times: np.ndarray) -> np.ndarray:
        """Return survival of shape (n_samples, n_times)."""
        log_times = inputs.scaler.compute_log_time(times)
        log_odds = np.zeros((len(inputs.rows), len(times)))
        for network in self.networks:
            log_odds += run_forward_pass(network, inputs.histories).mixture.compute_log_odds(log_times)
        return convert_to_survival(log_odds / len(self.networks), times)

    def explain(self, inputs: MemberInputs) -> np.ndarray:
        """Return the sensors' integrated gradients, and the effect of the age with every sensor at its mean."""
        sensor_features, context = inputs.histories
        no_sensors = np.zeros_like(sensor_features)
        effects = np.zeros((len(context), sensor_features.shape[2] + 1))
        for network in self.networks:
            effects[:, :-1] += compute_contributions(network, inputs.histories).sum(axis=1)
            effects[:, -1] += _compute_mean_log_life(network, no_sensors[:1], np.zeros_like(context[:1]))
            effects[:, -1] -= _compute_mean_log_life(network, no_sensors, context)
        return effects / len(self.networks)

    def ablate_sensors(self) -> NetworkEnsemble:
        """Return the ensemble with every sensor constant at its mean, which is a smooth model of age alone."""
        return NetworkEnsemble(
            [network._replace(loadings=np.zeros_like(network.loadings)) for network in self.networks]
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return each kind of weight, stacked over the networks."""
        return name_fields(map(np.array, zip(*self.networks, strict=True)), NETWORK_KEYS)

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> NetworkEnsemble:
        """Validate and rebuild what `to_arrays` returned."""
        loadings = get_validated_array(arrays, "loadings", None, column_count, None)
        if not loadings.size:
            raise make_corrupt_model_error("loadings", "is empty")
        hidden_width = get_validated_array(arrays, "first_bias", None, None).shape[1]
        expected_shapes = get_weight_shapes(column_count, loadings.shape[2], hidden_width)
        stacked_weights = [
            get_validated_array(arrays, name, len(loadings), *shape).astype(np.float32)
            for name, shape in zip(NETWORK_KEYS, expected_shapes, strict=True)
        ]
        return NetworkEnsemble([NetworkWeights(*weights) for weights in zip(*stacked_weights, strict=True)])


@dataclass(frozen=True)
class NetworkLearner:
    """A `MemberLearner` that fits as many networks of `config` as its time allows, and at least one."""

    name: str
    config: NetworkConfig

    def fit(self, data: TrainingSet, seconds: float, seed: int) -> NetworkEnsemble:
        """Fit each network from its own random initialization."""
        samples = TrainingSamples(
            data.inputs.histories,
            data.inputs.scaler.compute_log_time(data.remaining_time),
            data.failed.astype(np.float32),
        )
        step_seconds = estimate_step_seconds(data.inputs.telemetry.values.shape[1])
        network_count = np.clip(int(seconds / step_seconds / self.config.step_count), 1, MAX_ENSEMBLE_SIZE)
        rng = np.random.default_rng(seed)
        return NetworkEnsemble([fit_network(samples, self.config, rng) for _ in range(network_count)])


def _compute_mean_log_life(
    network: NetworkWeights, sensor_features: np.ndarray, context: np.ndarray
) -> np.ndarray:
    mixture = run_forward_pass(network, HistoryFeatures(sensor_features, context)).mixture
    return (mixture.weight * mixture.location).sum(axis=0)
