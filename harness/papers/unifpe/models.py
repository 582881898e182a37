"""The UniFPE study's models at the hyperparameters that the authors stored for each data set."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from harness.models.candidate import Candidate

WINDOW_NETWORKS = ("CNN", "FCN", "LSTM-FCN", "ResNet", "InceptionTime")
# The networks that the authors train for all their epochs, without validation.
FIXED_EPOCH_MODELS = (*WINDOW_NETWORKS, "DeepHit")
# Each of these takes from many minutes to hours on a CPU, so it runs only with `long` or by name.
LONG_MODELS = (*FIXED_EPOCH_MODELS, "RDSM", "ROCKET", "TabPFN")
# One fit gives their scores for every seed.
DETERMINISTIC_MODELS = ("Clock", "Mean", "ElasticNet", "CoxPH", "XGBoost")
# The models that depend on scaling, and that the authors fitted on unscaled features.
UNSCALED_MODELS = {"HNEI": (), "Azure": ("CoxPH", "RDSM"), "SCANIA": ("CoxPH", "RDSM", "ElasticNet")}

_FULL_DEPTH_FOREST = {"n_estimators": 100, "max_depth": None, "min_samples_leaf": 1, "min_samples_split": 5}
_XGBOOST = {"n_estimators": 1000, "learning_rate": 0.02}
# scikit-survival's forest draws a bootstrap sample, and tries every threshold of floor(sqrt(n_features)) features.
_SKSURV_FOREST = {"samptype": "swr", "nsplit": 0}
_BOOSTING = {"learning_rate": 0.5, "min_samples_leaf": 1, "min_samples_split": 10}
# Their ResNet ignores its stored learning rate, and trains at Keras's default.
_RESNET_RATE = 1e-3

# From github.com/agiannoul/TITEUF (Apache-2.0). A setting that is absent keeps the model's initial value.
STORED_SETTINGS: Mapping[str, Mapping[str, Mapping[str, Any]]] = {
    "Azure": {
        "ElasticNet": {"alpha": 0.001, "l1_ratio": 0.8},
        "XGBoost": _XGBOOST | {"max_depth": 6, "min_child_weight": 7},
        "RandomForest": _FULL_DEPTH_FOREST | {"max_features": "log2"},
        "CatBoost": {"window": 10, "iterations": 800, "learning_rate": 0.05},
        "CNN": {"window": 10, "epochs": 80, "batch": 64, "rate": 1e-4, "loss": "mae", "pool_size": 3},
        "FCN": {"window": 10, "epochs": 50, "batch": 64, "rate": 1e-3},
        "LSTM-FCN": {"window": 20, "epochs": 100, "batch": 64, "rate": 1e-3},
        "ResNet": {"window": 20, "epochs": 100, "batch": 128, "rate": _RESNET_RATE},
        "InceptionTime": {"window": 20, "epochs": 100, "batch": 64, "rate": 1e-3},
        "CoxPH": {"ties": "efron"},
        "RSF": _SKSURV_FOREST | {"ntree": 20, "nodesize": 15, "mtry": 3},
        # The row fraction is from their script's search space: their stored runs do not record it.
        "GradientBoosting": {
            "n_estimators": 30, "learning_rate": 0.5, "min_samples_leaf": 20, "min_samples_split": 30,
            "subsample": 0.5, "max_features": "sqrt", "row_fraction": 0.1,
        },
        "DeepHit": {"width": 32, "dropout": 0.1, "epochs": 200, "batch": 256, "rate": 1e-3},
        "RDSM": {"components": 1, "layers": 2, "width": 30, "cell": "GRU", "epochs": 50, "batch": 256, "rate": 1e-2},
    },
    "HNEI": {
        "ElasticNet": {"alpha": 0.001, "l1_ratio": 0.8},
        "XGBoost": _XGBOOST | {"max_depth": 4, "min_child_weight": 10},
        "RandomForest": _FULL_DEPTH_FOREST | {"max_features": "sqrt"},
        "CatBoost": {"window": 10, "iterations": 1500, "learning_rate": 0.05},
        "TabPFN": {"rows": 250},
        "CNN": {"window": 20, "epochs": 150, "batch": 64, "rate": 0.05, "loss": "mae", "pool_size": 2},
        "FCN": {"window": 10, "epochs": 100, "batch": 64, "rate": 0.05},
        "LSTM-FCN": {"window": 20, "epochs": 100, "batch": 64, "rate": 1.5e-3},
        "ResNet": {"window": 20, "epochs": 50, "batch": 64, "rate": _RESNET_RATE},
        "InceptionTime": {"window": 5, "epochs": 150, "batch": 64, "rate": 1e-3},
        "CoxPH": {"ties": "efron"},
        "RSF": _SKSURV_FOREST | {"ntree": 30, "nodesize": 10, "mtry": 2},
        "GradientBoosting": _BOOSTING | {"n_estimators": 50},
        "DeepHit": {"width": 64, "dropout": 0.1, "epochs": 300, "batch": 256, "rate": 1e-2, "batch_norm": False},
        "RDSM": {"components": 1, "layers": 2, "width": 40, "cell": "GRU", "epochs": 100, "batch": 256, "rate": 1e-2},
    },
    "SCANIA": {
        "ElasticNet": {"alpha": 0.01, "l1_ratio": 0.5},
        "XGBoost": _XGBOOST | {"max_depth": 4, "min_child_weight": 10},
        "RandomForest": _FULL_DEPTH_FOREST | {"max_features": "sqrt"},
        "CatBoost": {"window": 10, "iterations": 800, "learning_rate": 0.05},
        "TabPFN": {"rows": 700},
        "CNN": {"window": 10, "epochs": 60, "batch": 64, "rate": 1e-4, "loss": "mae", "pool_size": 3},
        "FCN": {"window": 10, "epochs": 30, "batch": 64, "rate": 5e-5},
        "LSTM-FCN": {"window": 20, "epochs": 100, "batch": 128, "rate": 1e-4},
        "ResNet": {"window": 20, "epochs": 50, "batch": 128, "rate": _RESNET_RATE},
        "InceptionTime": {"window": 20, "epochs": 50, "batch": 64, "rate": 1e-4},
        "CoxPH": {"ties": "breslow"},
        "RSF": _SKSURV_FOREST | {"ntree": 10, "nodesize": 5},
        "GradientBoosting": _BOOSTING | {"n_estimators": 30},
        "DeepHit": {"width": 32, "dropout": 0.1, "epochs": 200, "batch": 512, "rate": 1e-3},
        "RDSM": {"components": 1, "layers": 5, "width": 100, "cell": "GRU", "epochs": 50, "batch": 128, "rate": 1e-2},
    },
}  # fmt: skip


def _build_authors_network(name: str, **params: Any) -> Any:
    networks = import_module("harness.papers.unifpe.networks")
    if name == "DeepHit":
        return networks.AuthorsDeepHit(**params)
    return networks.AuthorsWindowRegressor(architecture=name.replace("-", ""), **params)


def apply_stored_settings(model: Candidate, dataset: str) -> Candidate:
    """Return `model` with the authors' hyperparameters, scaling and training procedure for `dataset`."""
    if model.name in FIXED_EPOCH_MODELS:
        model = replace(model, build=partial(_build_authors_network, model.name), start={})
    return replace(
        model,
        start={**model.start, **STORED_SETTINGS[dataset].get(model.name, {})},
        scaled=model.scaled and model.name not in UNSCALED_MODELS[dataset],
    )
