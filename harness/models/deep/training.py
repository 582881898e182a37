"""PyTorch training with early stopping on the loss of held-out entities."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.history_inputs import SlidingWindows
from harness.survival.learner import FitFailedError

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MAX_GRADIENT_NORM = 5.0
VALIDATION_FRACTION = 0.15
MIN_ENTITY_COUNT = 4
MAX_VALIDATION_ROWS = 4096
# Counted in epochs without a new best validation loss. The learning rate decays twice before training stops.
PLATEAU_EPOCHS = 3
EARLY_STOPPING_EPOCHS = 9
LEARNING_RATE_DECAY = 0.3
VALIDATION_BATCH_SIZE = 512
# The steps that run before a CUDA graph is captured, in which cuDNN and Adam allocate their state.
WARMUP_STEP_COUNT = 3


def to_tensor(values: Any) -> Tensor:
    """Convert `values` to a float32 tensor on `DEVICE`."""
    return torch.as_tensor(np.ascontiguousarray(values, np.float32), device=DEVICE)


def build_row_reader(inputs: np.ndarray | SlidingWindows) -> Callable[[Tensor], Tensor]:
    """Copy `inputs` to `DEVICE` once, and return a function from row indices to their inputs.

    Sliding windows are gathered on the device for each batch, so only their rows are stored.
    """
    if not isinstance(inputs, SlidingWindows):
        return to_tensor(inputs).__getitem__
    values = to_tensor(inputs.values)
    first_row = torch.as_tensor(inputs.first_row, device=DEVICE)
    offsets = torch.arange(1 - inputs.shape[1], 1, device=DEVICE)
    return lambda rows: values[torch.maximum(rows[:, None] + offsets, first_row[rows, None])]


def split_validation_entities(
    entity: np.ndarray, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and validation row indices, keeping each entity on one side.

    With fewer than `MIN_ENTITY_COUNT` entities, the validation rows are sampled from the training rows.
    """
    entity_ids = rng.permutation(np.unique(entity))
    if len(entity_ids) < MIN_ENTITY_COUNT:
        return np.arange(len(entity)), rng.permutation(len(entity))[:MAX_VALIDATION_ROWS]
    is_validation = np.isin(entity, entity_ids[: math.ceil(VALIDATION_FRACTION * len(entity_ids))])
    return np.flatnonzero(~is_validation), rng.permutation(np.flatnonzero(is_validation))[
        :MAX_VALIDATION_ROWS
    ]


def draw_batches(indices: np.ndarray, batch_size: int, rng: np.random.RandomState) -> Tensor:
    """Shuffle `indices` into shape (n_batches, batch_size). The remainder, which differs in each call, is dropped."""
    shuffled = rng.permutation(indices)[: len(indices) // batch_size * batch_size]
    return torch.as_tensor(shuffled, device=DEVICE).view(-1, batch_size)


class AdamStep:
    """One Adam update on a batch of `batch_size` row indices.

    On a GPU a small batch takes far less time than launching its kernels from Python, so the update is captured
    as a CUDA graph and replayed. A graph reads fixed addresses, hence the tensors for the rows and the rate.

    Parameters
    ----------
    network : Module
    compute_loss : callable
        Maps a batch of row indices to the loss of `network`.
    batch_size : int
    clip_gradient : bool, default True
        Whether the gradient's norm is limited to `MAX_GRADIENT_NORM`.
    """

    def __init__(
        self,
        network: nn.Module,
        compute_loss: Callable[[Tensor], Tensor],
        batch_size: int,
        clip_gradient: bool = True,
    ) -> None:
        self.clip_gradient = clip_gradient
        self.parameters = list(network.parameters())
        self.compute_loss = compute_loss
        self.rows = torch.zeros(batch_size, dtype=torch.long, device=DEVICE)
        self.learning_rate = torch.zeros((), device=DEVICE)
        self.optimizer = torch.optim.Adam(
            self.parameters, self.learning_rate, fused=True, capturable=self.rows.is_cuda
        )
        self.step_count = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def run(self, rows: Tensor, learning_rate: float) -> None:
        """Update the parameters on the batch `rows`."""
        self.rows.copy_(rows)
        self.learning_rate.fill_(learning_rate)
        if self.rows.is_cuda and self.step_count == WARMUP_STEP_COUNT:
            self._capture_graph()
        if self.graph is None:
            self._update_parameters()
        else:
            self.graph.replay()
        self.step_count += 1

    def _capture_graph(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            self._update_parameters()

    def _update_parameters(self) -> None:
        self.optimizer.zero_grad()
        self.compute_loss(self.rows).backward()
        if self.clip_gradient:
            nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.step()


class TorchEstimator:
    """Base class of the networks: Adam with cosine annealing, keeping the weights of the best epoch.

    Parameters
    ----------
    rate : float
        The initial learning rate. It reaches 0 after `epochs` or `seconds`, whichever comes first.
    epochs : int
        The maximum epoch count.
    seed : int
        Seeds the initial weights, the validation split and the batch order.
    seconds : float
        The training timeout.
    batch : int
        The batch size.
    **architecture_params
        The subclass's hyperparameters.
    """

    takes_entities = True

    def __init__(
        self,
        rate: float,
        epochs: int,
        seed: int,
        seconds: float,
        batch: int = 128,
        **architecture_params: Any,
    ) -> None:
        self.learning_rate = rate
        self.epochs = epochs
        self.batch_size = batch
        self.seed = seed
        self.timeout = seconds
        self.architecture_params = architecture_params

    def _train(
        self,
        network: nn.Module,
        inputs: Any,
        targets: list[np.ndarray],
        loss_function: Callable[..., Tensor],
        entity: np.ndarray,
    ) -> Self:
        # CUDA graphs cannot be captured on the default stream. On a CPU a stream does nothing.
        backend = torch.get_device_module(DEVICE)
        with backend.stream(stream := backend.Stream()):
            self.network = network.to(DEVICE)
            read_inputs = build_row_reader(inputs)
            target_tensors = [to_tensor(target) for target in targets]

            def compute_loss(rows: Tensor) -> Tensor:
                return loss_function(network(read_inputs(rows)), *(target[rows] for target in target_tensors))

            self._run_epochs(compute_loss, entity)
        backend.current_stream().wait_stream(stream)
        return self

    def _run_epochs(self, compute_loss: Callable[[Tensor], Tensor], entity: np.ndarray) -> None:
        network = self.network
        self.validation_losses: list[float] = []
        rng = np.random.RandomState(self.seed)
        train_indices, validation_indices = split_validation_entities(entity, rng)
        batch_size = min(self.batch_size, len(train_indices))
        batch_count = len(train_indices) // batch_size
        step = AdamStep(network, compute_loss, batch_size)
        validation_rows = torch.as_tensor(validation_indices, device=DEVICE)
        start_time = time.monotonic()
        learning_rate = self.learning_rate
        stale_epoch_count = 0
        best_state = copy.deepcopy(network.state_dict())
        best_loss = math.inf
        progress = 0.0
        while stale_epoch_count < EARLY_STOPPING_EPOCHS and progress < 1:
            network.train()
            for rows in draw_batches(train_indices, batch_size, rng):
                step.run(rows, learning_rate * (1 + math.cos(math.pi * progress)) / 2)
                self.epochs_done = step.step_count / batch_count
                progress = max(self.epochs_done / self.epochs, (time.monotonic() - start_time) / self.timeout)
                if progress >= 1:
                    break
            network.eval()
            with torch.no_grad():
                loss_sum = sum(
                    compute_loss(rows) * len(rows) for rows in validation_rows.split(VALIDATION_BATCH_SIZE)
                )
            validation_loss = float(loss_sum) / len(validation_rows)
            self.validation_losses.append(validation_loss)
            if validation_loss < best_loss:
                best_state = copy.deepcopy(network.state_dict())
                best_loss = validation_loss
                stale_epoch_count = 0
            elif (stale_epoch_count := stale_epoch_count + 1) % PLATEAU_EPOCHS == 0:
                learning_rate *= LEARNING_RATE_DECAY
        if best_loss == math.inf:
            raise FitFailedError("the validation loss was not finite in any epoch")
        network.load_state_dict(best_state)

    @torch.no_grad()
    def _compute_outputs(self, inputs: np.ndarray) -> Tensor:
        return self.network(to_tensor(inputs))
