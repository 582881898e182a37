"""The neural networks, in PyTorch: sktime's five for remaining life, and DeepHit for survival."""

from importlib import import_module
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.deep.training import TorchEstimator
from harness.utils.seeds import derive_seed

REGRESSION_LOSSES = {"mse": nn.functional.mse_loss, "mae": nn.functional.l1_loss}


class WindowRegressor(TorchEstimator):
    """Regresses the remaining life on a window of readings, with one of sktime's architectures.

    Its hyperparameters are `architecture`, `loss` ("mse", the default, or "mae") and the CNN's `pool_size`.
    """

    def fit(self, windows: Any, label: np.ndarray, entity: np.ndarray) -> Self:
        """Fit on `windows` of shape (n_samples, n_times, n_features), validating on whole entities."""
        self.label_mean = label.mean()
        self.label_std = label.std() or 1.0
        params = dict(self.architecture_params)
        loss_function = REGRESSION_LOSSES[params.pop("loss", "mse")]
        torch.manual_seed(self.seed)
        return self._train(
            build_sktime_network(*windows.shape[1:], **params),
            windows,
            [(label - self.label_mean) / self.label_std],
            lambda output, y: loss_function(output.ravel(), y),
            entity,
        )

    def predict(self, windows: np.ndarray) -> np.ndarray:
        """Return the remaining life for each window."""
        return self._compute_outputs(windows).cpu().numpy().ravel() * self.label_std + self.label_mean


class WindowEnsemble:
    """The mean of independently trained `WindowRegressor`s, as in InceptionTime (Ismail Fawaz et al., 2020).

    Parameters
    ----------
    members : int
        The number of networks.
    seed : int
        The first network's seed, from which the others' are derived.
    seconds : float
        The training timeout, which the networks share equally.
    **params
        Passed to each `WindowRegressor`.
    """

    takes_entities = True

    def __init__(self, members: int, seed: int, seconds: float, **params: Any) -> None:
        seeds = [seed, *(derive_seed(seed, "member", index) for index in range(1, members))]
        self.members = [WindowRegressor(seed=seed, seconds=seconds / members, **params) for seed in seeds]

    def fit(self, windows: Any, label: np.ndarray, entity: np.ndarray) -> Self:
        """Fit each network as `WindowRegressor.fit` does."""
        self.epochs_done = np.mean(
            [member.fit(windows, label, entity).epochs_done for member in self.members]
        )
        return self

    def predict(self, windows: np.ndarray) -> np.ndarray:
        """Return the networks' mean remaining life for each window."""
        return np.mean([member.predict(windows) for member in self.members], axis=0)


def build_sktime_network(
    window_length: int, feature_count: int, architecture: str, pool_size: int = 2, activation: str = "ReLU"
) -> nn.Module:
    """Build a network for inputs of shape (n_samples, n_times, n_features).

    sktime's regressors have no timeout, so only its networks are used.

    Parameters
    ----------
    window_length, feature_count : int
        n_times and n_features.
    architecture : {"CNN", "FCN", "LSTMFCN", "ResNet", "InceptionTime"}
    pool_size : int, default 2
        The CNN's pooling size. sktime's default of 3 would reduce a window of 5 rows to length 0.
    activation : str, default "ReLU"
        The name in `torch.nn` of the hidden layers' activation.

    Returns
    -------
    Module
    """
    build = getattr(import_module(f"sktime.networks.{architecture.lower()}"), f"{architecture}NetworkTorch")
    hidden_activation = getattr(nn, activation)()
    # sktime's FCN takes its activation only by name.
    common_params = {
        "num_classes": 1,
        "activation_hidden": activation if architecture == "FCN" else hidden_activation,
    }
    if architecture == "CNN":
        return build((feature_count, window_length), padding="same", avg_pool_size=pool_size, **common_params)
    if architecture != "InceptionTime":
        return build(feature_count, **common_params)
    network = build(feature_count, init_weights="xavier_uniform", **common_params)
    # The original has a ReLU after each residual sum. sktime's PyTorch port applies the output activation there.
    for shortcut in network.shortcut_layers:
        shortcut.activation = hidden_activation
    return network


class DeepHit(TorchEstimator):
    """A distribution over equal time bins, trained on likelihood and ranking losses (Lee et al., 2018)."""

    BIN_COUNT = 200
    LIKELIHOOD_WEIGHT = 0.2
    SIGMA = 0.1

    def fit(self, features: np.ndarray, outcome: np.ndarray, entity: np.ndarray) -> Self:
        """Fit on `features` and an `outcome` with the fields `time` and `event`, validating on whole entities."""
        # Bin k ends at unique_times_[k]. The last output covers all later times.
        self.unique_times_ = np.linspace(0, outcome["time"].max(), self._count_bins(outcome["time"]))
        width = self.architecture_params["width"]
        torch.manual_seed(self.seed)
        layers = (
            nn.Linear(features.shape[1], width),
            nn.ReLU(),
            nn.BatchNorm1d(width) if self.architecture_params.get("batch_norm", True) else nn.Identity(),
            nn.Dropout(self.architecture_params["dropout"]),
        )
        network = nn.Sequential(*layers, nn.Linear(width, len(self.unique_times_) + 1), nn.Softmax(dim=1))
        return self._train(
            network,
            features,
            [self.unique_times_.searchsorted(outcome["time"]), outcome["event"]],
            self._compute_loss,
            entity,
        )

    def _count_bins(self, times: np.ndarray) -> int:
        return self.BIN_COUNT

    def _compute_loss(self, mass: Tensor, bins: Tensor, event: Tensor) -> Tensor:
        bin_index = bins.long()
        cdf = mass.cumsum(1).index_select(1, bin_index)  # [j, i]: row j's CDF at row i's time
        likelihood = torch.where(event > 0, mass.gather(1, bin_index[:, None])[:, 0], 1 - cdf.diagonal())
        is_comparable = (bins[:, None] > bins) * event
        ranking_loss = (is_comparable * torch.exp((cdf - cdf.diagonal()) / self.SIGMA)).mean()
        return (
            -self.LIKELIHOOD_WEIGHT * likelihood.clamp(min=1e-7).log().mean()
            + (1 - self.LIKELIHOOD_WEIGHT) * ranking_loss
        )

    def predict_survival_function(self, features: np.ndarray, return_array: bool = True) -> np.ndarray:
        """Return survival probabilities of shape (n_samples, len(unique_times_))."""
        return (1 - self._compute_outputs(features).cumsum(1)[:, :-1]).clamp(0, 1).cpu().numpy()
