"""Recording of claims from a finished run, and detection of later changes to its inputs."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from harness.claims.schema import CLAIM_QUANTITIES, Fingerprint
from harness.claims.script_files import compute_file_hash
from harness.exceptions import InputError
from harness.metrics.registry import get_metric_label
from harness.model_selection.problem import Problem
from harness.models.registry import FOREST, REGISTRY
from harness.runs.initialization import RunOptions, describe_dataset
from harness.runs.manifest import Location, find_difference, read_manifest
from harness.runs.versions import RECORDED_PACKAGES
from harness.studies.dataset_config import PATH_FIELDS
from harness.studies.execution import run_study
from harness.studies.provenance import load_study_source, map_paths
from harness.studies.runner import open_study
from harness.studies.study import Study
from harness.studies.user_code import is_code_reference
from harness.utils.atomic_write import write_atomically

DECIMAL_PLACES = 4
MAX_LISTED_CHANGES = 30
HEADER = "# `harness check` recomputes these. Keep those that you publish, each written as it is printed.\n\n"


def build_study_fingerprint(study: Study, problems: Mapping[str, Problem]) -> Fingerprint:
    """Build the fingerprint of a study's data, settings and software versions."""
    data = {
        name: "{rows} rows, {events} failures, {features} features, SHA-256 {sha256:.16}".format(
            **describe_dataset(problem.data)
        )
        for name, problem in problems.items()
    }
    return Fingerprint(
        data=data,
        settings=dict(_flatten_settings(study.model_dump())),
        versions=study.software.get_versions(),
    )


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield dotted names and values, omitting unset settings and file locations."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        elif value not in (None, []) and name not in (*PATH_FIELDS, "name"):
            yield prefix + name, str(_map_leaves(value, _hash_code_reference))


def _map_leaves(value: Any, transform: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(item, transform) for key, item in value.items()}
    return (
        [_map_leaves(item, transform) for item in value]
        if isinstance(value, list | tuple)
        else transform(value)
    )


def _hash_code_reference(value: Any) -> Any:
    if not is_code_reference(value):
        return value
    file, _, name = value.rpartition(":")
    return f"{name}, {compute_file_hash(Path(file))}"


def describe_changes(recorded: Fingerprint, current: Fingerprint) -> list[str]:
    """Return one line per difference, for at most `MAX_LISTED_CHANGES` of each kind.

    Data sets that are not in `current` are omitted, and so are the versions that either fingerprint cannot have:
    those that an earlier release did not record, and all of them if a script failed.
    """
    skipped_prefixes = tuple(f"data.{name}." for name in recorded.data.keys() - current.data.keys())
    lines = []
    for section in Fingerprint.model_fields:
        old, new = getattr(recorded, section), getattr(current, section)
        names = list(new if section == "data" else dict.fromkeys([*old, *new]))
        if section == "versions":
            names = [name for name in names if new and (name in old or name not in RECORDED_PACKAGES)]
        changes = [
            f"{name} was {old.get(name, 'absent')}, and is {new.get(name, 'absent')}."
            for name in names
            if old.get(name) != new.get(name)
            and not (section == "settings" and name.startswith(skipped_prefixes))
        ]
        if len(changes) > MAX_LISTED_CHANGES:
            changes[MAX_LISTED_CHANGES:] = [f"{len(changes) - MAX_LISTED_CHANGES:,} more differ."]
        lines += [f"{section.capitalize()}: {change}" for change in changes]
    return lines


def write_claims_from_run(run_directory: Path, path: Path, options: RunOptions) -> int:
    """Write one claim per value of a finished run, without refitting.

    Parameters
    ----------
    run_directory : Path
        The output directory of `grid`.
    path : Path
        The claims file to create. If the study's file has changed or is missing, a copy is written next to it.
    options : RunOptions
        Execution options.

    Returns
    -------
    int
        The number of claims.

    Raises
    ------
    InputError
        If the run is unfinished or was given Python objects, or if an output file exists.
    """
    settings = read_manifest(run_directory)["settings"]
    if "study" not in settings or not any(run_directory.glob("*.html")):
        raise InputError(
            f"{run_directory} is not a finished run of `harness grid`. Run a study first, or resume it."
        )
    settings["study"] = map_paths(
        settings["study"], lambda file, suffix: f"{(run_directory / file).resolve()}{suffix}"
    )
    study_copy_path = path.with_name(f"{path.stem}-study.toml")
    study, study_name, overrides = _load_original_study(run_directory, settings, path.parent) or (
        None,
        study_copy_path.name,
        {},
    )
    files = {}
    if study is None:
        if "own_code" in settings and not all(map(is_code_reference, _list_user_code(settings["study"]))):
            raise InputError(
                f"{run_directory} was given Python objects. Name them in its study as FILE.py:NAME, and run it again."
            )
        study_settings = _convert_for_toml(settings["study"], path.parent)
        study, files[study_copy_path] = (
            Study.from_toml_settings(study_settings, study_copy_path),
            tomli_w.dumps(study_settings),
        )
    for file in (path, *files):
        if os.path.lexists(file):
            raise InputError(f"{file} exists, and recording replaces nothing. Move it, or name another file.")
    with open_study("check", study, replace(options, engine=settings["engine"], out=run_directory)) as runner:
        result, recording = run_study(runner, with_r=False), build_study_fingerprint(study, runner.problems)
    quantities = CLAIM_QUANTITIES[: 1 if study.search == "none" else 4 if study.scoring.nested else 3]
    claims = [
        {"name": f"{dataset}, {quantity.replace('_', ' ')} {get_metric_label(metric)}", "study": study_name}
        | ({"options": overrides} if overrides else {})
        | {
            "dataset": dataset,
            "metric": metric,
            "of": quantity,
            "published": f"{result.get_value(dataset, metric, quantity):.{DECIMAL_PLACES}f}",
        }
        for dataset, metric in zip(result.rows["dataset"], result.rows["metric"], strict=True)
        for quantity in quantities
    ]
    recording = recording.model_copy(update={"versions": read_manifest(run_directory)["versions"][0]})
    files[path] = (
        HEADER
        + format_claims(claims)
        + "\n"
        + tomli_w.dumps({"recorded": {study_name: recording.model_dump(exclude_defaults=True)}})
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        write_atomically(file, text.encode())
    return len(claims)


def format_claims(claims: list[dict[str, Any]]) -> str:
    """Format `claims` as TOML: one `[[claim]]` block each, with nested tables inline."""

    def format_entry(name: str, value: Any) -> str:
        if isinstance(value, dict):
            return f"{name} = {{ {', '.join(format_entry(*item) for item in value.items())} }}"
        return tomli_w.dumps({name: value}).strip()

    return "\n".join(
        "[[claim]]\n" + "".join(format_entry(*item) + "\n" for item in claim.items()) for claim in claims
    )


def _load_original_study(
    run_directory: Path, settings: dict[str, Any], base_directory: Path
) -> tuple[Study, str, dict[str, Any]] | None:
    """Return the run's study, its relative path and its overrides, or None if its file has changed."""
    if not (source := load_study_source(run_directory)):
        return None
    file, overrides = source
    try:
        study = Study.from_file(file, **overrides).apply_overrides(list(settings["data"]))
    except InputError, OSError:
        return None
    if find_difference(settings["study"], map_paths(study.model_dump(), Location)):
        return None
    return study, _make_relative(file, base_directory), overrides


def _list_user_code(study: dict[str, Any]) -> list[str]:
    metrics = study["scoring"]["metrics"]
    functions = [metric["function"] for metric in metrics if isinstance(metric, dict)]
    return functions + [
        learner for learner in [study.get("learner", FOREST.name)] if learner.lower() not in REGISTRY
    ]


def _make_relative(name: Any, base_directory: Path) -> Any:
    return (
        os.path.relpath(name, base_directory.resolve())
        if isinstance(name, str) and os.path.isabs(name)
        else name
    )


def _convert_for_toml(study: dict[str, Any], base_directory: Path) -> dict[str, Any]:
    """Convert study settings for TOML, omitting unset ones. A hyperparameter's None is written as "none"."""
    converted = {}
    for name, value in study.items():
        if value in (None, [], {}):
            continue
        if name in ("default", "space"):
            converted[name] = _map_leaves(value, lambda item: "none" if item is None else item)
        elif name == "data":
            converted[name] = {
                key: _convert_for_toml(dataset, base_directory) for key, dataset in value.items()
            }
        else:
            converted[name] = _map_leaves(value, lambda item: _make_relative(item, base_directory))
    return converted
