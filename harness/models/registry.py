"""Every model, by name. To add one, write its module and add one entry here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from harness.exceptions import InputError, make_unknown_name_error
from harness.models.adapters.ranger import RangerSchema, build_ranger
from harness.models.adapters.regressors import build_mean_regressor
from harness.models.adapters.scikit_survival import ScikitSurvivalSchema, build_ensemble
from harness.models.baselines import ElapsedTimeRegressor, FittedKaplanMeier, KaplanMeierLearner
from harness.models.candidate import Candidate
from harness.models.cox import CoxLearner, CoxSchema, FittedCox
from harness.models.forest import build_forest
from harness.models.forest_schema import ForestSchema
from harness.models.unifpe_models import UNIFPE_MODELS
from harness.survival.learner import Learner


def _build_forecaster(with_censored: bool = True) -> Learner:
    """Build the learner. Its training code is imported here, since `predict` loads this registry too."""
    from harness.models.forecasting.training import ForecasterLearner

    return ForecasterLearner(with_censored)


FOREST = Candidate(
    "forest",
    "survival",
    build_forest,
    family="survival",
    extras=("engine", "curve"),
    scaled=False,
    schema=ForestSchema(),
    r_packages=("randomForestSRC",),
    tuner="sweep",
)
# The forest, weighed against ridge Cox. It has the forest's hyperparameters, and only `tune` trains it.
BLEND = replace(FOREST, name="blend", tuner="blend")
FORECASTER = Candidate(
    "Forecaster",
    "survival",
    _build_forecaster,
    {"with_censored": [True, False]},
    family="forecaster",
    scaled=False,
    tuner="forecaster",
)
COX = Candidate(
    "cox",
    "survival",
    CoxLearner,
    family="survival",
    scaled=False,
    schema=CoxSchema(),
    load=FittedCox.from_arrays,
)
KAPLAN_MEIER = Candidate(
    "Kaplan-Meier",
    "survival",
    KaplanMeierLearner,
    family="baseline",
    scaled=False,
    load=FittedKaplanMeier.from_arrays,
)
# `benchmark` always runs these.
RUL_BASELINES = [
    Candidate("Clock", "rul", ElapsedTimeRegressor, family="baseline", elapsed_only=True),
    Candidate("Mean", "rul", build_mean_regressor, family="baseline", elapsed_only=True),
]

_MODELS = [
    FOREST,
    FORECASTER,
    COX,
    KAPLAN_MEIER,
    Candidate(
        "ranger",
        "survival",
        build_ranger,
        family="survival",
        scaled=False,
        schema=RangerSchema(),
        r_packages=("ranger",),
    ),
    *(
        Candidate(
            name,
            "survival",
            partial(build_ensemble, estimator_name),
            family="survival",
            scaled=False,
            schema=ScikitSurvivalSchema(),
        )
        for name, estimator_name in [
            ("sksurv-forest", "RandomSurvivalForest"),
            ("sksurv-boosting", "GradientBoostingSurvivalAnalysis"),
        ]
    ),
    *RUL_BASELINES,
    *UNIFPE_MODELS,
]
REGISTRY = {model.name.lower(): model for model in _MODELS}


def get_model(name: str) -> Candidate:
    """Return the registered model of that name, in any letter case, or `BLEND`."""
    if name.lower() == BLEND.name:
        return BLEND
    if name.lower() not in REGISTRY:
        raise make_unknown_name_error("model", name, [model.name for model in REGISTRY.values()])
    return REGISTRY[name.lower()]


def get_trainable_model(name: str) -> Candidate:
    """Return the registered model of that name, if `tune` can save it."""
    trainable = {key: model for key, model in REGISTRY.items() if model.load or model.tuner != "grid"}
    trainable[BLEND.name] = BLEND
    if name.lower() in trainable:
        return trainable[name.lower()]
    names = ["auto", *trainable]
    if name.lower() in REGISTRY:
        raise InputError(
            f"--model {name} cannot be saved, so it runs only in `grid` and `benchmark`. "
            f"Choose from: {', '.join(names)}."
        )
    raise make_unknown_name_error("model", name, names)


def select_benchmark_models(requested: Sequence[str | Candidate] | None) -> list[Candidate]:
    """Return the baselines, then the requested models: by default the forecaster and the UniFPE study's."""
    selected = {model.name.lower(): model for model in RUL_BASELINES}
    for entry in requested or [FORECASTER, *UNIFPE_MODELS]:
        model = get_model(entry) if isinstance(entry, str) else entry
        if model is BLEND:
            raise InputError(f'The model "{BLEND.name}" is for a table of lives, and runs only in `tune`.')
        if selected.setdefault(model.name.lower(), model) != model:
            raise InputError(f'Two different models are named "{model.name}". Rename one.')
    return list(selected.values())
