"""`harness check`: verification of published values, by default those of the two reproduced papers."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.claims import recording
from harness.claims.computation import ComputedClaims, ComputedValue
from harness.claims.schema import Claim
from harness.claims.script_recording import record_script
from harness.claims.verification import CheckResult, validate_junit_path, verify_claims
from harness.datasets.registry import find_public_dataset, list_public_datasets
from harness.exceptions import InputError, SetupError, make_unknown_name_error
from harness.forest.engines.r_status import get_r_status
from harness.forest.engines.registry import validate_engine
from harness.papers.tunability import cells
from harness.papers.unifpe.comparison import EXACT_DATASETS
from harness.papers.unifpe.reproduction import reproduce_unifpe
from harness.runs.initialization import RunOptions
from harness.utils.paths import get_resource_path

BUILTIN_DATASETS = (*(dataset.name for dataset in list_public_datasets("cmapss")), *EXACT_DATASETS)
BUILTIN_CLAIM_FILES = ("data/claims/table3.toml", "data/claims/unifpe.toml")
EXPLANATIONS = {
    "default": "The default column, against the paper's.",
    "best": "The winners that a race recorded, refitted, against the paper's best column.",
    "unifpe": "Elastic Net and Cox's model on HNEI and Azure, against the UniFPE authors' stored scores.",
    "cell": cells.EXPLANATION,
}


def check(
    claims: Path | str | Sequence[str] | None = None,
    engine: str | None = None,
    subsets: Sequence[str] | None = None,
    junit: Path | str | None = None,
    **options: Any,
) -> CheckResult:
    """Recompute published values and compare them with their claims.

    Parameters
    ----------
    claims : path or sequence of str, optional
        A claims file. By default, the claims of the tunability and UniFPE studies. A list is taken as `subsets`.
    engine : {"rfsrc", "fast"}, optional
        With "rfsrc", R must confirm the forests' scores, and with "fast" R is not used. By default R confirms a
        file's claims if it is installed, and is required for the built-in claims.
    subsets : sequence of str, optional
        The data sets whose claims are checked. By default, all.
    junit : path, optional
        Where to write a JUnit XML report.
    **options
        `jobs` (the number of worker processes; by default one per core), `data_dir` (a directory of data sets)
        and `progress` (a receiver of progress updates).

    Returns
    -------
    result
        With `rows` (one per comparison, with its verdict), `engine`, `notes` and `passed`. A value outside its
        tolerance makes `passed` false, and does not raise.

    Raises
    ------
    HarnessError
        If a claim or subset is invalid, R is required but unavailable, or `junit` is an unrelated existing file.

    Examples
    --------
    >>> import harness
    >>> harness.check(subsets=["FD003"], engine="fast").passed
    True
    """
    claims_path = Path(claims) if isinstance(claims, str | Path) else None
    subsets = list(subsets or (claims if isinstance(claims, list | tuple) else ()))
    validate_engine(engine or ("fast" if claims_path else "rfsrc"))
    if junit:
        validate_junit_path(Path(junit))
    for name in () if claims_path else subsets:
        if name.upper() not in map(str.upper, BUILTIN_DATASETS):
            raise make_unknown_name_error("subset", name, BUILTIN_DATASETS)
    r_unavailable_reason = (
        'The engine "fast" was asked for.' if engine == "fast" else get_r_status().error_message
    )
    rows: list[dict[str, Any]] = []
    notes: list[str] = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_options = RunOptions(out=temporary_directory, **options)
        for path in [claims_path] if claims_path else map(get_resource_path, BUILTIN_CLAIM_FILES):
            file_rows, file_notes = verify_claims(
                path,
                subsets,
                not r_unavailable_reason,
                run_options,
                {"unifpe": _compute_unifpe_claims},
                require_r=engine == "rfsrc",
            )
            rows += file_rows
            notes += file_notes
        cmapss_subsets = [name for name in subsets if find_public_dataset(name, "cmapss")]
        if not claims_path and (cmapss_subsets or not subsets):
            rows += cells.check_cells(
                cmapss_subsets, replace(run_options, out=Path(temporary_directory, "cells"))
            )
    if not rows:
        raise InputError(f"{claims_path} has no claim about {' or '.join(subsets)}.")
    categories = {row["check"] for row in rows if not claims_path}
    notes = [
        f"{category}: {text}" for category, text in EXPLANATIONS.items() if category in categories
    ] + notes
    result = CheckResult.from_rows(
        rows, [*notes, f"R has not confirmed this. {r_unavailable_reason}"] if r_unavailable_reason else notes
    )
    if junit:
        result.write_junit(Path(junit))
    return result


def record_claims(run: Path | str, claims: Path | str = "claims.toml", **options: Any) -> int:
    """Write a claims file with one claim per value of a finished run of `grid`, or record a script.

    Parameters
    ----------
    run : path
        The run's output directory, or an R or Python script that claims name.
    claims : path, default "claims.toml"
        The file to create. For a script, the existing file, to which its hashes and versions are added.
    **options
        `jobs`, `data_dir` and `progress`, as for `check`.

    Returns
    -------
    int
        The number of claims written, or about the script.

    Raises
    ------
    HarnessError
        If the run is unfinished or was given Python objects, or if `claims` exists. For a script, if no
        claim names it or one does not hold.

    Examples
    --------
    >>> import harness
    >>> count = harness.record_claims(harness.grid("study.toml").folder, "claims.toml")
    """
    if Path(run).is_file():
        return record_script(Path(run), Path(claims), RunOptions(**options))
    return recording.write_claims_from_run(Path(run), Path(claims), RunOptions(**options))


def _compute_unifpe_claims(claims: Sequence[Claim], options: RunOptions) -> ComputedClaims:
    """Compute claims about models with the authors' settings and splits."""
    if any(
        not isinstance(claim.of, dict) or claim.dataset not in EXACT_DATASETS or claim.tolerance == "seeds"
        for claim in claims
    ):
        raise InputError(
            'A claim about unifpe has dataset = "HNEI" or "Azure", of = { model = NAME }, and no seeds.'
        )
    run_arguments: dict[str, Any] = {
        name: getattr(options, name) for name in ("out", "jobs", "data_dir", "progress")
    }
    scores = {}
    for dataset in dict.fromkeys(str(claim.dataset) for claim in claims):
        models = [claim.of.get("model", "") for claim in claims if claim.dataset == dataset]
        ranking = reproduce_unifpe([dataset], models, seeds=1, **run_arguments).rankings[dataset]
        if len(failed_models := ranking.not_run):
            raise SetupError(
                f"{failed_models['model'][0]} could not be checked: {failed_models['reason'][0]}"
            )
        scores[dataset] = ranking.models.set_index(ranking.models["model"].str.lower()).select_dtypes(
            "number"
        )
    values = []
    for claim in claims:
        dataset = str(claim.dataset)
        if claim.metric not in scores[dataset]:
            raise make_unknown_name_error("metric", claim.metric, scores[dataset])
        values.append(ComputedValue(dataset, scores[dataset].loc[claim.of["model"].lower(), claim.metric]))
    return ComputedClaims(values)
