"""The UniFPE study's models, with its search spaces."""

from functools import partial
from importlib import import_module
from typing import Any

from harness.models.adapters import regressors
from harness.models.candidate import Candidate
from harness.models.cox import CoxLearner
from harness.models.cox_boosting import CoxBoostingLearner
from harness.models.forest import build_forest

# The run-time arguments that a candidate's builder receives.
SEED_ARGUMENTS = ("seed",)
TIMED_ARGUMENTS = ("seed", "seconds")


def _build_network(name: str, **params: Any) -> Any:
    return getattr(import_module("harness.models.deep.networks"), name)(**params)


def _build_rdsm(**params: Any) -> Any:
    return import_module("harness.models.deep.rdsm").RdsmLearner(**params)


def _describe_requirements(extra: str, *modules: str) -> dict[str, Any]:
    return {"needs": modules, "remedy": f"Use `./run --models`, or install the extra '{extra}'."}


def _make_window_candidate(name: str, estimator_name: str = "WindowRegressor", **start: Any) -> Candidate:
    return Candidate(
        name,
        "rul",
        partial(_build_network, estimator_name, architecture=name.replace("-", "")),
        {"window": [5, 10, 20], "epochs": (20, 150), "batch": [64, 128], "rate": (1e-5, 1e-2, "log")},
        {"window": 10, "epochs": 20, "batch": 64, "rate": 2e-3} | start,
        "series",
        TIMED_ARGUMENTS,
        **_describe_requirements("deep", "torch", "sktime"),
    )


# In ascending order of cost, so that a short budget still ranks most of them.
UNIFPE_MODELS = [
    Candidate(
        "ElasticNet", "rul", regressors.build_elastic_net,
        {"alpha": (1e-4, 0.1, "log"), "l1_ratio": (0.1, 0.8)},
        {"alpha": 0.001, "l1_ratio": 0.8},
        "tabular",
    ),
    Candidate("CoxPH", "survival", CoxLearner, {"ties": ["efron", "breslow"]}, {"ties": "efron"},
              "survival"),
    Candidate(
        "RSF", "survival", build_forest,
        {"ntree": (10, 50), "nodesize": (5, 15)},
        {"ntree": 50, "nodesize": 15},
        "survival",
    ),
    Candidate(
        "GradientBoosting", "survival", CoxBoostingLearner,
        {"n_estimators": (20, 50), "learning_rate": (0.1, 0.8), "min_samples_leaf": (1, 30),
         "min_samples_split": (10, 30)},
        {"n_estimators": 30, "learning_rate": 0.5, "min_samples_leaf": 20, "min_samples_split": 30},
        "survival",
    ),
    Candidate(
        "XGBoost", "rul", regressors.build_xgboost,
        {"n_estimators": (100, 1000), "learning_rate": (0.001, 0.02, "log"),
         "max_depth": (4, 6), "min_child_weight": (7, 15)},
        {"n_estimators": 500, "learning_rate": 0.02, "max_depth": 5, "min_child_weight": 10},
        "tabular", SEED_ARGUMENTS, **_describe_requirements("models", "xgboost"),
    ),
    Candidate(
        "RandomForest", "rul", regressors.build_random_forest,
        {"n_estimators": (100, 500), "max_depth": [5, 10, None], "min_samples_leaf": (1, 10),
         "min_samples_split": (2, 10), "max_features": ["sqrt", "log2"]},
        {"n_estimators": 100, "max_depth": 10, "min_samples_leaf": 5, "min_samples_split": 5, "max_features": "sqrt"},
        "tabular", SEED_ARGUMENTS,
    ),
    Candidate(
        "CatBoost", "rul", regressors.build_catboost,
        {"window": [10], "iterations": (800, 1500), "learning_rate": (0.05, 0.1)},
        {"window": 10, "iterations": 800, "learning_rate": 0.05},
        "tabular", SEED_ARGUMENTS, needs=("catboost",),
        remedy="Use `./run --models`, or install the extra 'models' on Python 3.14.",
    ),
    Candidate(
        "TabPFN", "rul", regressors.build_tabpfn, {"rows": (800, 1000)}, {"rows": 1000}, "tabular",
        SEED_ARGUMENTS, ("tabpfn",),
        "Install the extra 'tabpfn'. It fetches its weights from huggingface.co, or reads $TABPFN_MODEL_CACHE_DIR.",
    ),
    Candidate(
        "ROCKET", "rul", regressors.build_rocket,
        {"window": [12, 16, 20], "alpha": (1.0, 1e5, "log")},
        {"window": 12, "alpha": 1000.0},
        "series", SEED_ARGUMENTS, **_describe_requirements("deep", "sktime"),
    ),
    *map(_make_window_candidate, ["CNN", "FCN", "LSTM-FCN", "ResNet"]),
    _make_window_candidate("InceptionTime", "WindowEnsemble", members=5),
    Candidate(
        "DeepHit", "survival", partial(_build_network, "DeepHit"),
        {"width": (32, 128), "dropout": (0.0, 0.1), "rate": (1e-4, 1e-2, "log"), "epochs": (100, 300)},
        {"width": 64, "dropout": 0.05, "rate": 3e-3, "epochs": 100},
        "survival", TIMED_ARGUMENTS, **_describe_requirements("deep", "torch"),
    ),
    Candidate(
        "RDSM", "survival", _build_rdsm,
        {"components": [1, 3, 5], "layers": (1, 2), "width": (30, 50), "cell": ["GRU", "LSTM"],
         "rate": (1e-4, 1e-1, "log"), "epochs": (30, 100), "batch": [16, 128, 256]},
        {"components": 3, "layers": 1, "width": 40, "cell": "GRU", "rate": 1e-2, "epochs": 100, "batch": 16},
        "survival", ("seconds",), **_describe_requirements("deep", "torch"),
    ),
]  # fmt: skip
# How these implementations differ from the published models of the same name.
IMPLEMENTATION_DIFFERENCES = {
    "CoxPH": f"CoxPH has a ridge penalty of {CoxLearner.ridge:g}, as in the UniFPE study.",
    "ROCKET": f"ROCKET is fitted on a random sample of at most {regressors.ROCKET_MAX_ROW_COUNT:,} rows.",
}
