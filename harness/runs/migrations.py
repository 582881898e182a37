"""All that differs in run directories of earlier formats. docs/formats.md describes them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness.exceptions import InputError
from harness.runs.tasks import Task, TaskType, hash_key

# In the settings of every run whose scores use a forest's survival curves.
KAPLAN_MEIER_CURVE = {"curve": "Kaplan-Meier"}


def get_scored_curve(settings: Mapping[str, Any]) -> str:
    """Return the name of the curve that a run's `horizon` scores use. Format 1 did not store it."""
    return settings.get("curve", "exp(-cumulative hazard)")


def check_resumable(directory: Path, format_version: int, settings: dict[str, Any]) -> None:
    """Raise InputError if resuming with `settings` would mix scores of different curves."""
    if format_version == 1 and KAPLAN_MEIER_CURVE.items() <= settings.items():
        raise InputError(
            f"{directory} holds a run of harness 0.1.0, whose scores use exp(-cumulative hazard). "
            "It stays readable, but Kaplan-Meier scores cannot be mixed into it. Choose another --out."
        )


def get_backup_directory_name(manifest: Mapping[str, Any]) -> str | None:
    """Return the subdirectory that a resumed run's old reports move to. Format 1 did not record its files."""
    return "format1" if manifest["format"] == 1 else None


def supports_screened_race(format_version: int) -> bool:
    """Return whether a race may screen folds. In formats 1 and 2 it is successive halving, and resumes as that."""
    return format_version > 2


def compute_task_key(task: Task, format_version: int) -> str:
    """Return the key of `task` in a run of that format.

    Formats 1 and 2 hashed the function's name and the repr of its arguments. Such a run keeps those keys for
    all that it stores, so no result is ever present under two keys.
    """
    if format_version > 2 or task.function.task_type not in _FORMAT_2_KEYS:
        return task.key
    function_name, *formatters = _FORMAT_2_KEYS[task.function.task_type]
    arguments = [format_value(value) for format_value, value in zip(formatters, task.arguments, strict=True)]
    return hash_key(function_name + _format_tuple(arguments))


def _format_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _format_configuration(configuration: Any) -> str:
    if isinstance(configuration, dict):
        return repr(dict(configuration))
    return f"Hyperparameters({', '.join(f'{name}={value!r}' for name, value in configuration.given.items())})"


def _format_trials(trials: Any) -> str:
    return _format_tuple(
        [
            f"Trial(configuration={_format_configuration(configuration)}, trees={trees!r}, fold_seed={seed!r})"
            for configuration, trees, seed in trials
        ]
    )


def _format_space(space: Any) -> str:
    return f"Space(values={space.values!r})"


def _format_search_config(config: Any) -> str:
    space, folds, metric, ntree, engine = config
    return f"Recipe(space={_format_space(space)}, {folds=}, {metric=}, {ntree=}, {engine=})"


# The function's name in format 2, then a formatter for each argument. Any other task is computed again.
_FORMAT_2_KEYS: dict[TaskType, tuple[str, *tuple[Callable[[Any], str], ...]]] = {
    TaskType("study.trials", 1): ("score_trials", repr, repr, repr, _format_trials),
    TaskType("study.sweep", 1): ("sweep_rows", repr, repr, repr, _format_space, repr),
    TaskType("nested.outer_fold", 1): (
        "outer_fold_rows", repr, repr, _format_space, _format_configuration, repr, repr, repr,
    ),
    TaskType("tune.search_fold", 1): ("search_row", repr, _format_space, repr, repr),
    TaskType("tune.search_out_of_bag", 1): ("search_rows", _format_search_config, repr),
    TaskType("tune.outer_fold", 1): ("assess_fold", _format_search_config, repr, repr, repr),
}  # fmt: skip
