"""The engine that calls randomForestSRC. Importing this module starts R."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from harness.exceptions import InputError, SetupError, make_unknown_name_error
from harness.forest.engines.fast import sampling
from harness.forest.engines.fast.streams import SAMPLING_STREAM, generate_tree_seeds
from harness.forest.engines.r_probe import probe_r
from harness.forest.engines.r_session import call_r, call_r_character, call_r_numeric
from harness.forest.engines.r_trees import convert_r_forest
from harness.forest.hyperparameters import HYPERPARAMETER_NAMES, Hyperparameters, resolve_count
from harness.forest.timeline import Timeline
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind, SurvivalPrediction, evaluate_steps


@dataclass(frozen=True)
class RForest:
    """A forest that is stored in R, and whose predictions R computes."""

    fitted: Any
    times: np.ndarray
    data: SurvivalDataset
    train_indices: np.ndarray
    arguments: Mapping[str, Any]

    @staticmethod
    def from_arguments(
        data: SurvivalDataset, train_indices: np.ndarray, arguments: Mapping[str, Any]
    ) -> RForest:
        """Call `rfsrc` with `arguments`, which include `rng_version`, on the `train_indices` of `data`."""
        rfsrc_arguments = dict(arguments)
        rng_version = rfsrc_arguments.pop("rng_version")
        if error_message := probe_r().find_error([rng_version]):
            raise SetupError(error_message)
        training_arrays = (
            data.features[train_indices],
            data.level_counts,
            data.time[train_indices],
            data.status[train_indices],
        )
        fitted = call_r("grow_forest", *training_arrays, rfsrc_arguments, rng_version)
        return RForest(
            fitted, call_r_numeric("get_component", fitted, "time.interest"), data, train_indices, arguments
        )

    def refit(self, **extra_arguments: Any) -> RForest:
        """Regrow the same trees with `extra_arguments`, which request further outputs."""
        return RForest.from_arguments(self.data, self.train_indices, {**self.arguments, **extra_arguments})

    def to_trees(self) -> Trees:
        """Convert the forest to `Trees`, regrowing it if R did not record the leaf membership."""
        fitted = self.fitted if self.arguments.get("membership") else self.refit(membership=True).fitted
        return convert_r_forest(fitted, fitted, self.data, self.train_indices, self._columns)

    @property
    def _columns(self) -> np.ndarray:
        """The data column of each of R's features. R drops a feature that is missing in every row."""
        return np.array([int(name[1:]) - 1 for name in call_r_character("get_feature_names", self.fitted)])

    def predict(
        self, features: np.ndarray, times: np.ndarray, curve: CurveKind = CurveKind.SURVIVAL, threads: int = 1
    ) -> SurvivalPrediction:
        """Return R's predictions of `curve` at the ascending `times`. `threads` is ignored."""
        test_arguments = features, len(features), self.data.level_counts, self.arguments["seed"]
        return self._read_prediction(
            call_r("predict_forest", self.fitted, *test_arguments), "", len(features), times, curve
        )

    def predict_out_of_bag(
        self, data: SurvivalDataset, times: np.ndarray, curve: CurveKind = CurveKind.SURVIVAL
    ) -> SurvivalPrediction:
        """Return R's out-of-bag predictions of `curve` for the training rows, at the ascending `times`."""
        return self._read_prediction(self.fitted, ".oob", len(self.train_indices), times, curve)

    def _read_prediction(
        self, output: Any, suffix: str, row_count: int, times: np.ndarray, curve: CurveKind
    ) -> SurvivalPrediction:
        cause_count = len(self.data.causes.names)
        survival_name = "survival" if cause_count == 1 else "cif"
        name = "chf" if curve is CurveKind.HAZARD else survival_name
        risks, curves = (
            call_r_numeric("get_component", output, component + suffix) for component in ("predicted", name)
        )
        if not len(curves):
            raise InputError(f"With these r_options, R gives no ${name}{suffix}.")
        curves = (1 - curves if name == "cif" else curves).reshape(cause_count, -1, row_count)
        return SurvivalPrediction.from_causes(
            [
                SurvivalPrediction(
                    times,
                    np.where(
                        np.isnan(risk),
                        np.nan,
                        evaluate_steps(self.times, cause_curves.T, times, curve.initial_value).T,
                    ).T,
                    risk,
                    curve,
                )
                for risk, cause_curves in zip(risks.reshape(cause_count, row_count), curves, strict=True)
            ]
        )

    def compute_importance(self, method: str, block_size: int) -> np.ndarray:
        """Return R's variable importance by `method`, of shape (n_features, n_causes)."""
        # Harrell's error is the same in every version. Uno's is absent from 3.4.1, and misaligned by row in 3.6.0.
        importance_arguments: dict[str, Any] = {
            "importance": method,
            "block.size": block_size,
            "perf.type": "default",
            "use.uno": False,
        }
        fitted = self.refit(**importance_arguments).fitted
        importances = np.zeros((self.data.feature_count, len(self.data.causes.names)))
        importances[self._columns] = (
            call_r_numeric("get_component", fitted, "importance").reshape(importances.shape[1], -1).T
        )
        return importances


def grow_forest(
    data: SurvivalDataset,
    train_indices: np.ndarray,
    params: Hyperparameters,
    seed: int,
    threads: int = 1,
    **r_options: Any,
) -> RForest | Trees:
    """Implement `Engine.grow_forest`. R always uses one thread, and `r_options` are passed to `rfsrc` unchanged."""
    forest = RForest.from_arguments(
        data, train_indices, _build_arguments(data, train_indices, params, seed, r_options)
    )
    # R only has outputs for the causes in the training rows, so it cannot index the others.
    return forest if _find_observed_causes(data, train_indices).all() else forest.to_trees()


def grow_tree_arrays(
    data: SurvivalDataset,
    train_indices: np.ndarray,
    params: Hyperparameters,
    seed: int,
    threads: int = 1,
    **r_options: Any,
) -> Trees:
    """Grow the same forest in R, and convert it to `Trees`."""
    # R's curves are unused here, and it computes them much faster on two times.
    arguments = _build_arguments(data, train_indices, params, seed, r_options) | {
        "membership": True,
        "ntime": 2,
    }
    return (
        RForest.from_arguments(data, train_indices, arguments)
        .to_trees()
        ._replace(timeline=Timeline.from_data(data, train_indices, params.ntime))
    )


def _find_observed_causes(data: SurvivalDataset, train_indices: np.ndarray) -> np.ndarray:
    return np.bincount(data.status[train_indices], minlength=len(data.causes.names) + 1)[1:] > 0


def _build_arguments(
    data: SurvivalDataset,
    train_indices: np.ndarray,
    params: Hyperparameters,
    seed: int,
    r_options: Mapping[str, Any],
) -> dict[str, Any]:
    params.check_compatibility(data)
    for name in r_options:
        if name in (*HYPERPARAMETER_NAMES, "seed"):
            raise InputError(f"{name} is a parameter of its own, so it cannot be passed in r_options.")
        if name not in _get_argument_names():
            raise make_unknown_name_error("argument of rfsrc", name, _get_argument_names())
    arguments = params._asdict() | {"seed": -seed, "perf.type": "none"}  # the error rate affects no tree
    arguments |= {
        "samptype": "swr" if params.with_replacement else "swor",
        "sampsize": params.resolve_sample_size(len(train_indices)),
    }
    arguments |= {
        "mtry": params.resolve_mtry(data.feature_count),
        "nodesize": resolve_count(params.nodesize, len(train_indices)),
    }
    if isinstance(params.ntime, tuple):
        arguments["ntime"] = sorted(params.ntime)
    is_observed = _find_observed_causes(data, train_indices)
    arguments["cause"] = (
        params.resolve_cause_weights(is_observed)[is_observed] if is_observed.sum() > 1 else None
    )
    if is_observed.sum() == 1 and params.splitrule == "logrankCR":
        arguments["splitrule"] = "logrank"
    if arguments.pop("case_wt"):
        arguments |= _build_weight_arguments(data.weights[str(params.case_wt)][train_indices], params, seed)
    return {name: value for name, value in arguments.items() if value is not None} | dict(r_options)


def _build_weight_arguments(weights: np.ndarray, params: Hyperparameters, seed: int) -> dict[str, Any]:
    """Return the arguments with which R samples by `weights`: none, `case.wt`, or explicit in-bag counts."""
    row_count = len(weights)
    draw_samples = sampling.make_sampler(np.arange(row_count, dtype=np.int32), weights, params)
    if sampling.are_weights_uniform(weights, params):
        return {}
    if not sampling.needs_custom_sampling(weights, params):
        return {"case.wt": weights}
    samples = np.empty((params.ntree, params.resolve_sample_size(row_count)), np.int32)
    in_bag_counts = np.zeros((params.ntree, row_count))
    draw_samples(generate_tree_seeds(seed, params.ntree, params.rng_version)[SAMPLING_STREAM], samples)
    np.put_along_axis(in_bag_counts, samples, 1, axis=1)
    return {"bootstrap": "by.user", "samp": in_bag_counts.T}


@cache
def _get_argument_names() -> list[str]:
    return call_r_character("list_argument_names")
