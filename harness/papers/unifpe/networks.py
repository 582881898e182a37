"""The networks as the UniFPE authors trained them, including their faults. Only the reproduction uses these."""

import time
from collections.abc import Callable
from typing import Any, Self, override

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from harness.models.deep.networks import REGRESSION_LOSSES, DeepHit, build_sktime_network
from harness.models.deep.training import AdamStep, TorchEstimator, draw_batches

KERAS_BATCH_NORM_EPSILON, KERAS_BATCH_NORM_MOMENTUM = 1e-3, 0.01


class _FixedEpochEstimator(TorchEstimator):
    """Trains on all rows at a constant learning rate until the last epoch or the timeout, with no validation."""

    @override
    def _run_epochs(self, compute_loss: Callable[[Tensor], Tensor], entity: np.ndarray) -> None:
        rng, indices = np.random.RandomState(self.seed), np.arange(len(entity))
        batch_size = min(self.batch_size, len(indices))
        step = AdamStep(self.network, compute_loss, batch_size, clip_gradient=False)
        deadline = time.monotonic() + self.timeout
        for rows in (rows for _ in range(self.epochs) for rows in draw_batches(indices, batch_size, rng)):
            step.run(rows, self.learning_rate)
            if time.monotonic() >= deadline:
                break
        self.epochs_done = step.step_count / (len(indices) // batch_size)
        self.network.eval()


class _SwapAxes(nn.Module):
    def forward(self, windows: Tensor) -> Tensor:
        return windows.transpose(1, 2)


def _apply_keras_defaults(network: nn.Module, architecture: str) -> None:
    """Set the initial weights and the batch normalisation of sktime's Keras version of `architecture`."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.eps, layer.momentum = KERAS_BATCH_NORM_EPSILON, KERAS_BATCH_NORM_MOMENTUM
        # sktime's LSTM-FCN already has the He initialisation of its Keras version.
        elif isinstance(layer, nn.Linear if architecture == "LSTMFCN" else (nn.Linear, nn.Conv1d)):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class AuthorsWindowRegressor(_FixedEpochEstimator):
    """`WindowRegressor` as the authors ran it: on unscaled labels, and with the windows' axes swapped.

    The convolutions therefore run along the features, and each time of the window is a channel.
    """

    def fit(self, windows: Any, label: np.ndarray, entity: np.ndarray) -> Self:
        """Fit on `windows` of shape (n_samples, n_times, n_features)."""
        params = dict(self.architecture_params)
        loss_function, architecture = REGRESSION_LOSSES[params.pop("loss", "mse")], params["architecture"]
        _, window_length, feature_count = windows.shape
        torch.manual_seed(self.seed)
        network = build_sktime_network(
            feature_count, window_length, activation="Sigmoid" if architecture == "CNN" else "ReLU", **params
        )
        _apply_keras_defaults(network, architecture)
        network = nn.Sequential(_SwapAxes(), network, nn.ReLU() if architecture == "FCN" else nn.Identity())
        return self._train(
            network, windows, [label], lambda output, y: loss_function(output.ravel(), y), entity
        )

    def predict(self, windows: np.ndarray) -> np.ndarray:
        """Return the remaining life for each window."""
        return self._compute_outputs(windows).cpu().numpy().ravel()


class AuthorsDeepHit(_FixedEpochEstimator, DeepHit):
    """`DeepHit` as the authors ran it: on standardised features, with as many equal bins as distinct training times.

    The bins are then labelled with those times, which is correct only if they are equally spaced, as on Azure.
    """

    @override
    def fit(self, features: np.ndarray, outcome: np.ndarray, entity: np.ndarray) -> Self:
        self.scaler = StandardScaler()
        super().fit(self.scaler.fit_transform(features), outcome, entity)
        self.unique_times_ = np.unique(outcome["time"])
        return self

    @override
    def _count_bins(self, times: np.ndarray) -> int:
        return len(np.unique(times))

    @override
    def predict_survival_function(self, features: np.ndarray, return_array: bool = True) -> np.ndarray:
        return super().predict_survival_function(self.scaler.transform(features))
