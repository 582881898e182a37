"""Comparison of claims with their computed values, and the report of the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.claims.computation import ComputedClaims, ComputedValue, compute_claims
from harness.claims.junit import is_junit_report, write_junit_report
from harness.claims.recording import describe_changes
from harness.claims.schema import Claim, ClaimsFile, Fingerprint
from harness.claims.scripts import compute_script_claims
from harness.claims.seeds import compute_prediction_interval
from harness.claims.verdicts import DIFFERS, REPRODUCED
from harness.exceptions import InputError
from harness.report.sections import Section, build_table_section, drop_empty_sections
from harness.runs.initialization import RunOptions
from harness.studies.r_verification import AGREEMENT_TOLERANCE

# A value exactly at its tolerance must not fail because of floating-point rounding.
FLOAT_TOLERANCE = 1e-12
COLUMNS = ["check", "dataset", "metric", "case", "expected", "found", "tolerance", "false_alarm", "why"]
# Computes the claims about something other than a study.
ClaimSource = Callable[[Sequence[Claim], RunOptions], ComputedClaims]


@dataclass(frozen=True)
class CheckResult:
    """The result of `check`.

    Attributes
    ----------
    rows : DataFrame
        One row per comparison: `check` (its category), `dataset`, `metric`, `case` (a claim's name), `expected`,
        `found`, `tolerance`, `verdict`, `false_alarm` (a bound on the false-positive rate, for a claim with
        unknown seeds) and `why` (the diagnosis of a failure).
    engine : {"rfsrc", "fast"}
        "rfsrc" if R's scores were compared with the fast engine's.
    notes : list of str
        Explanations of the categories, and caveats.
    """

    rows: pd.DataFrame
    engine: str
    notes: list[str]

    @staticmethod
    def from_rows(rows: list[dict[str, Any]], notes: list[str]) -> CheckResult:
        """Build the result, adding each row's verdict."""
        table = pd.DataFrame(rows, columns=COLUMNS).fillna({"why": ""})
        within_tolerance = (table["found"] - table["expected"]).abs() <= table["tolerance"] + FLOAT_TOLERANCE
        table.insert(COLUMNS.index("false_alarm"), "verdict", np.where(within_tolerance, REPRODUCED, DIFFERS))
        table["why"] = table["why"].where(~within_tolerance, "")
        return CheckResult(
            table, "rfsrc" if "twin" in set(table["check"]) else "fast", list(dict.fromkeys(notes))
        )

    @property
    def passed(self) -> bool:
        """Whether every value is within its tolerance."""
        return DIFFERS not in set(self.rows["verdict"])

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""
        rows = self.rows.assign(passed=self.rows["verdict"] == REPRODUCED)
        rows["closest_call"] = (rows["found"] - rows["expected"]).abs() / (
            rows["tolerance"] + FLOAT_TOLERANCE
        )
        counts = rows.groupby("check", sort=False, as_index=False).agg(
            figures=("passed", "size"), passed=("passed", "sum"), closest_call=("closest_call", "max")
        )
        notes = ["Closest call is the largest difference, as a fraction of its tolerance.", *self.notes]
        title = "The published numbers are reproduced" if self.passed else "FAILED: published numbers differ"
        styles = {"check": "s", "figures": ",", "passed": ",", "closest_call": ".0%"}
        failure_styles = dict.fromkeys(["check", "dataset", "metric", "case"], "s") | dict.fromkeys(
            ["expected", "found"], ".5f"
        )
        failed_rows = rows[~rows["passed"]]
        reasons = dict.fromkeys(line for reason in failed_rows["why"] for line in reason.splitlines())
        failure_section = build_table_section(
            "What differs", failed_rows, failure_styles | {"tolerance": ".1g"}, list(reasons)
        )
        return [build_table_section(title, counts, styles, notes), *drop_empty_sections(failure_section)]

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {"passed": self.passed, "engine": self.engine, "rows": self.rows, "notes": self.notes}

    def write_junit(self, path: Path) -> None:
        """Write a JUnit report with one test case per value. Comparisons with R are listed only if they fail."""
        write_junit_report(self.rows, path)


def validate_junit_path(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not a JUnit report written by `check`."""
    if path.exists() and not is_junit_report(path):
        raise InputError(
            f"{path} already exists and was not written by `check`. Move it, or name another file."
        )


def verify_claims(
    path: Path,
    subsets: Sequence[str],
    with_r: bool,
    options: RunOptions,
    sources: Mapping[str, ClaimSource],
    require_r: bool = False,
) -> tuple[list[dict[str, Any]], list[str]]:
    """Compute the claims of a file and build the rows and notes of their report.

    Parameters
    ----------
    path : Path
        The claims file.
    subsets : sequence of str
        The data sets whose claims are verified. If empty, all are.
    with_r : bool
        Whether R recomputes the forests' scores.
    options : RunOptions
        Execution options. Runs are stored under `options.out`.
    sources : mapping
        For each `study` name that is not a study file, the function that computes its claims.
    require_r : bool, default=False
        Whether it is an error, and not a note, that the installed R lacks a study's `rng_version`.

    Returns
    -------
    rows : list of dict
        One per comparison, without verdicts.
    notes : list of str
    """
    claims_file = ClaimsFile.from_file(path)
    requested_datasets = {name.lower() for name in subsets}
    claims_by_source: dict[tuple[str, str], list[Claim]] = {}
    for claim in claims_file.claim:
        if not requested_datasets or (claim.dataset or "").lower() in requested_datasets:
            claims_by_source.setdefault(
                (claim.source, repr(claim.script is None and claim.options)), []
            ).append(claim)
    rows, notes = [], []
    for index, ((source, _), claims) in enumerate(claims_by_source.items()):
        study_options = replace(options, out=Path(str(options.out), f"{path.stem}-{index}"))
        if claims[0].script:
            computed_values, fingerprint = compute_script_claims(claims, path, options)
        elif source in sources and not (path.parent / source).is_file():
            computed_values, fingerprint = sources[source](claims, study_options)
        else:
            computed_values, fingerprint = compute_claims(
                claims, path.parent, with_r, study_options, require_r
            )
        reason = _explain_failure(claims[0], path, claims_file.recorded.get(source), fingerprint)
        for claim, computed in zip(claims, computed_values, strict=True):
            rows += build_rows(claim, computed, reason)
            notes += _build_notes(claim, computed)
        if claims[0].script and fingerprint and fingerprint.versions:
            versions = ", ".join(f"{name} {version}" for name, version in fingerprint.versions.items())
            notes.append(f"{source} ran with {versions}.")
    return rows, notes


def _explain_failure(
    claim: Claim, claims_path: Path, recorded: Fingerprint | None, current: Fingerprint | None
) -> str:
    """Describe what has changed since the study or script of `claim` was recorded."""
    source = claim.source
    if not recorded or not current:
        command = (
            f"check {claims_path} --record {claims_path.parent / source}"
            if claim.script
            else "check --record"
        )
        return f"{source} has no recording, so what has changed is unknown. `{command}` writes one."
    if changes := describe_changes(recorded, current):
        return "\n".join(f"Since {source} was recorded. {change}" for change in changes)
    if not claim.script:
        return f"The data, settings and versions of {source} are as recorded, so look at the claim."
    if not current.versions:
        return f"The files of {source} are as recorded."
    return f"The files and versions of {source} are as recorded, so look at the claim, and at whether it sets a seed."


def build_rows(claim: Claim, computed: ComputedValue, reason: str) -> list[dict[str, Any]]:
    """Build the row of `claim`, with `reason` as the diagnosis of a failure, and its comparisons with R."""
    identifiers = {"dataset": computed.dataset, "case": claim.name}
    comparison = {
        "found": computed.actual,
        "tolerance": claim.rounding_tolerance
        if claim.tolerance is None or claim.seed_count
        else claim.tolerance,
    }
    if computed.seed_samples is not None:
        low, high, false_positive_rate = compute_prediction_interval(computed.seed_samples)
        comparison = {
            "found": (low + high) / 2,
            "tolerance": (high - low) / 2 + claim.rounding_tolerance,
            "false_alarm": false_positive_rate,
        }
    claim_row = (
        identifiers
        | comparison
        | {
            "check": claim.tolerance_kind,
            "metric": claim.metric or claim.expression,
            "expected": float(claim.published),
            "why": f"{computed.error}\n{reason}" if computed.error else reason,
        }
    )
    r_row = identifiers | {
        "check": "twin",
        "tolerance": AGREEMENT_TOLERANCE,
        "why": "R disagrees with the fast engine.",
    }
    return [
        claim_row,
        *(
            r_row | dict(zip(("metric", "expected", "found"), r_comparison, strict=True))
            for r_comparison in computed.r_comparisons
        ),
    ]


def _build_notes(claim: Claim, computed: ComputedValue) -> list[str]:
    notes = ["twin: randomForestSRC's scores against the fast engine's."] if computed.r_comparisons else []
    if computed.r_error:
        notes.append(f"R has not confirmed {claim.source}. {computed.r_error}")
    if computed.seed_samples is not None:
        interval = compute_prediction_interval(computed.seed_samples)
        notes.append(
            f'"{claim.name}": over {len(computed.seed_samples)} seeds the '
            f"figure is {computed.seed_samples.mean():.4f}, "
            f"with a standard deviation of {computed.seed_samples.std(ddof=1):.4f}. "
            f"Outside {interval.low:.4f} to {interval.high:.4f} it fails, "
            f"with a false-alarm rate of at most {interval.false_positive_rate:.1%}."
        )
    return notes
