"""User-defined learners and metrics, referenced as FILE.py:NAME or passed as Python objects."""

import runpy
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness.exceptions import InputError, make_unknown_name_error
from harness.metrics.outcomes import Outcomes
from harness.metrics.registry import HIGHER_IS_BETTER, LOWER_IS_BETTER, METRICS, STUDY_METRICS, Metric
from harness.models.candidate import Candidate
from harness.models.registry import REGISTRY
from harness.survival.prediction import SurvivalPrediction
from harness.utils.pickling import Pickled


def is_code_reference(spec: Any) -> bool:
    """Return whether `spec` is a string of the form FILE.py:NAME."""
    return isinstance(spec, str) and spec.rpartition(":")[0].endswith(".py")


def resolve_reference_path(spec: Any, base_directory: Path) -> Any:
    """Return a learner or metric `spec` with its file paths resolved against `base_directory`."""
    if isinstance(spec, Mapping):
        return {key: resolve_reference_path(value, base_directory) for key, value in spec.items()}
    if not is_code_reference(spec):
        return spec
    file, _, name = spec.rpartition(":")
    return f"{(base_directory / file).resolve()}:{name}"


def load_reference(spec: Any) -> Any:
    """Return the object that a FILE.py:NAME reference names, or `spec` itself if it is not a reference.

    Raises
    ------
    InputError
        If the file raises an exception or does not define the name.
    """
    if not is_code_reference(spec):
        return spec
    file, _, name = spec.rpartition(":")
    namespace = _execute_file(file, Path(file).read_bytes())
    if name not in namespace:
        raise InputError(f"{file} does not define {name}.")
    return namespace[name]


@lru_cache(16)
def _execute_file(file: str, _source: bytes) -> dict[str, Any]:
    """Return the file's namespace. `_source` is part of the cache key, so an edited file runs again."""
    try:
        return runpy.run_path(file)
    except Exception as error:
        raise InputError(f"{file} cannot be run: {type(error).__name__}: {error}") from None


def resolve_learner(learner: Any) -> Candidate:
    """Return the model that a study's `learner` names: a registered one, FILE.py:NAME, or a Candidate itself."""
    model = load_reference(learner)
    if isinstance(learner, str) and not is_code_reference(learner):
        if learner.lower() not in REGISTRY:
            raise make_unknown_name_error(
                "learner",
                learner,
                [*(candidate.name for candidate in REGISTRY.values()), "FILE.py:CANDIDATE"],
            )
        model = REGISTRY[learner.lower()]
    if not isinstance(model, Candidate):
        raise InputError(f"learner must be a name or a harness.Candidate, got {learner!r}.")
    if model.unavailable_reason:
        raise InputError(f"{model.name} cannot run: {model.unavailable_reason}")
    return model


def resolve_metric(spec: Any) -> Metric:
    """Return the metric for a built-in name, or a mapping of `function`, `maximize` and optionally `name`."""
    if isinstance(spec, str) and not is_code_reference(spec):
        if spec not in STUDY_METRICS:
            raise make_unknown_name_error("metric", spec, STUDY_METRICS)
        return STUDY_METRICS[spec]
    keys = set(spec) if isinstance(spec, Mapping) else set()
    if keys - {"name"} != {"function", "maximize"} or not isinstance(spec["maximize"], bool):
        raise InputError(
            f'A custom metric must have the form {{ function = "FILE.py:NAME", maximize = true }}, got {spec!r}.'
        )
    if not callable(function := load_reference(spec["function"])):
        raise InputError(f"A metric's `function` must be callable, got {spec['function']!r}.")
    name = spec.get("name", getattr(function, "__name__", ""))
    if not str(name).isidentifier() or name.partition("_")[0] in METRICS:
        raise InputError(
            f"A metric's `name` must be an identifier that does not start with a built-in metric, got {name!r}."
        )
    direction = HIGHER_IS_BETTER if spec["maximize"] else LOWER_IS_BETTER
    return Metric(name, name, direction, _UserScoreFunction(function), requires_curves=False)


class _UserScoreFunction:
    def __init__(self, function: Any) -> None:
        self._function = Pickled(function)

    def __call__(self, outcomes: Outcomes, prediction: SurvivalPrediction) -> float:
        arguments = (
            outcomes.time,
            outcomes.event,
            prediction.risk,
            outcomes.weights.times,
            prediction.survival,
        )
        return float(self._function.value(*(array.copy() for array in arguments)))
