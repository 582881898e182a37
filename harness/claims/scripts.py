"""Computation of the claims about one R or Python script."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from threading import Event

import numpy as np

from harness.claims.computation import ComputedClaims, ComputedValue
from harness.claims.junit import is_junit_report
from harness.claims.schema import DEFAULT_TIMEOUT_SECONDS, SEED_TOLERANCE, Claim, Fingerprint
from harness.claims.script_files import compute_file_hash, list_copied_paths
from harness.claims.script_runner import Script, ScriptRun
from harness.exceptions import InputError
from harness.runs.initialization import RunOptions
from harness.runs.progress import Progress
from harness.utils.parallel import resolve_job_count
from harness.utils.seeds import derive_seed

# A value that is equal in this many runs is taken not to depend on the seed.
CONSTANT_RUN_COUNT = 10


def compute_script_claims(claims: Sequence[Claim], claims_path: Path, options: RunOptions) -> ComputedClaims:
    """Run a script once for all its claims, and once for each seed that any of them needs.

    Parameters
    ----------
    claims : sequence of Claim
        They all name the same script.
    claims_path : Path
        The claims file, to which their paths are relative.
    options : RunOptions
        `jobs` is the number of seeds that run concurrently.

    Returns
    -------
    ComputedClaims
        A value has an `error` if the script or its expression failed. The fingerprint has no versions if the
        script failed.

    Raises
    ------
    InputError
        If a path is invalid, the directory is too large, or a claim needs other seeds and the script sets its own.
    SetupError
        If the script is in R and Rscript is not installed.
    """
    script = _locate_script(claims, claims_path.parent, options)
    fingerprint = Fingerprint(files=_hash_files(script, claims_path))
    values: dict[int, ComputedValue] = {}
    runs: list[ScriptRun] = []
    for is_reseeded in (False, True):
        group = {index: claim for index, claim in enumerate(claims) if bool(claim.seed_count) == is_reseeded}
        if group:
            group_runs = _run_script(script, list(group.values()), options)
            runs += group_runs
            for column, (index, claim) in enumerate(group.items()):
                values[index] = _collect_value(claim, [run.values[column] for run in group_runs])
    versions = next((script.get_versions(run) for run in runs if run.software), {})
    return ComputedClaims(
        [values[index] for index in range(len(claims))], fingerprint.model_copy(update={"versions": versions})
    )


def _locate_script(claims: Sequence[Claim], claims_directory: Path, options: RunOptions) -> Script:
    def resolve_setting(name: str, default: Path) -> Path:
        declared_paths = {
            Path(os.path.abspath(claims_directory / value))
            for claim in claims
            if (value := getattr(claim, name))
        }
        if len(declared_paths) > 1:
            raise InputError(f"The claims about {claims[0].script} must all have the same `{name}`.")
        return next(iter(declared_paths), default)

    path = resolve_setting("script", claims_directory)
    if not path.is_file():
        raise claims[0].make_error(f"there is no script {path}.")
    directory = resolve_setting("directory", path.parent)
    working_directory = resolve_setting("working_directory", path.parent)
    if not path.is_relative_to(directory):
        raise claims[0].make_error(f"`directory` must contain {path}, got {directory}.")
    copied_paths = list_copied_paths(directory, [Path(options.out).resolve()] if options.out else [])
    copied_directories = {
        directory,
        *(directory / item for item in copied_paths if (directory / item).is_dir()),
    }
    for required_directory in (path.parent, working_directory):
        if required_directory not in copied_directories:
            raise claims[0].make_error(
                f"{required_directory} is not among the directories that are copied from "
                f"{directory}. Check `directory` and `working_directory`."
            )
    timeout = max((claim.timeout for claim in claims if claim.timeout), default=DEFAULT_TIMEOUT_SECONDS)
    return Script(
        directory,
        copied_paths,
        path.relative_to(directory),
        working_directory.relative_to(directory),
        timeout,
    )


def _hash_files(script: Script, claims_path: Path) -> dict[str, str]:
    """Hash the script and then every other copied file, except those that `check` itself writes."""
    paths = {item.as_posix(): script.directory / item for item in (script.path, *script.copied_paths)}
    return {
        name.encode(errors="replace").decode(): compute_file_hash(path)
        for name, path in paths.items()
        if path.is_file() and not path.samefile(claims_path) and not is_junit_report(path)
    }


def _run_script(script: Script, claims: Sequence[Claim], options: RunOptions) -> list[ScriptRun]:
    """Run the script once, or once for each seed of `claims`. The first failure of the script ends the runs."""
    seeds: list[int | None] = [
        derive_seed("script claim", index) for index in range(max(claim.seed_count for claim in claims))
    ]
    seeds = seeds or [None]
    expressions = [str(claim.expression) for claim in claims]
    runs: list[ScriptRun] = []
    cancellation, progress = Event(), options.progress or Progress()
    executor = ThreadPoolExecutor(resolve_job_count(options.jobs))
    progress.begin(str(claims[0].script), len(seeds), 0)
    try:
        # Small first batches report a script that sets its seed without running it for every seed.
        for start, stop in pairwise([0, 2, CONSTANT_RUN_COUNT, None]):
            for run in executor.map(
                lambda seed: script.run(expressions, seed, cancellation), seeds[start:stop]
            ):
                runs.append(run)
                progress.advance(1)
                if all(isinstance(value, str) for value in run.values):
                    return runs
            _validate_seed_dependence(claims, runs)
        return runs
    finally:
        cancellation.set()
        executor.shutdown(cancel_futures=True)
        progress.end()


def _validate_seed_dependence(claims: Sequence[Claim], runs: Sequence[ScriptRun]) -> None:
    """Raise InputError if runs with different seeds show that the script overrides them."""
    advice = f'Omit tolerance = "{SEED_TOLERANCE}", or give a number.'
    if len(runs) > 1 and set(runs[0].rng_states) & set(runs[1].rng_states):
        raise claims[0].make_error(
            f"{claims[0].script}, or a package that it calls, sets its own seed, so it "
            f"cannot be run with other seeds. {advice}"
        )
    for column, claim in enumerate(claims if len(runs) >= CONSTANT_RUN_COUNT else ()):
        first_value, *other_values = {run.values[column] for run in runs}
        if not other_values and isinstance(first_value, float):
            raise claim.make_error(
                f"`{claim.expression}` is {first_value:g} with each of {len(runs)} seeds, so "
                f"{claim.script} sets its own seed or the value is not random. {advice}"
            )


def _collect_value(claim: Claim, values_by_run: Sequence[float | str]) -> ComputedValue:
    dataset, values = claim.dataset or str(claim.script), values_by_run[: claim.seed_count or 1]
    if error := next((value for value in values if isinstance(value, str)), None):
        return ComputedValue(dataset, np.nan, error=error)
    return ComputedValue(
        dataset, float(values[0]), seed_samples=np.array(values) if claim.seed_count else None
    )
