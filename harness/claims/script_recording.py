"""Recording of a script's hashes and versions in the claims file that names it."""

import re
import tomllib
from pathlib import Path

import tomli_w

from harness.claims.schema import ClaimsFile, Fingerprint
from harness.claims.scripts import compute_script_claims
from harness.claims.verification import CheckResult, build_rows
from harness.exceptions import InputError
from harness.runs.initialization import RunOptions
from harness.utils.atomic_write import write_atomically


def record_script(script_path: Path, claims_path: Path, options: RunOptions) -> int:
    """Check the claims about a script and, if they hold, store its fingerprint in their file.

    Parameters
    ----------
    script_path : Path
        The script.
    claims_path : Path
        An existing claims file. Only the script's `[recorded]` tables are added or replaced.
    options : RunOptions
        Execution options.

    Returns
    -------
    int
        The number of claims about the script.

    Raises
    ------
    InputError
        If no claim names the script, or one does not hold. The file is then unchanged.
    """
    all_claims = ClaimsFile.from_file(claims_path).claim if claims_path.is_file() else []
    claims = [
        claim
        for claim in all_claims
        if claim.script and (claims_path.parent / claim.script).resolve() == script_path.resolve()
    ]
    if not claims:
        raise InputError(
            f"No claim in {claims_path} names {script_path}. Write a [[claim]] with `name`, `script`, `expression` "
            "and `published` first."
        )
    values, fingerprint = compute_script_claims(claims, claims_path, options)
    for claim, value in zip(claims, values, strict=True):
        result = CheckResult.from_rows(build_rows(claim, value, ""), [])
        if not result.passed:
            reason = (
                value.error or f"It is published as {claim.published}, and is {result.rows['found'][0]:.6g}."
            )
            raise InputError(
                f'Nothing was recorded, because the claim "{claim.name}" does not hold. {reason}'
            )
    assert fingerprint
    write_atomically(
        claims_path.resolve(), _replace_recording(claims_path, claims[0].source, fingerprint).encode()
    )
    return len(claims)


def _replace_recording(claims_path: Path, source: str, fingerprint: Fingerprint) -> str:
    """Return the file's text with `fingerprint` as the recording of `source`. All other text is preserved."""
    text, recording = (
        claims_path.read_bytes().decode("utf-8-sig"),
        fingerprint.model_dump(exclude_defaults=True),
    )
    new_tables = tomli_w.dumps({"recorded": {source: recording}})
    header = re.escape(new_tables.partition(".files]")[0])
    # A table ends at the first line that is blank, a comment or another header.
    remainder = re.sub(rf"(?m)^{header}\.\w+\].*\n?(?:[^\s#\[].*\n?)*(?:\r?\n)*", "", text)
    new_text, expected = f"{remainder.rstrip()}\n\n{new_tables}", tomllib.loads(text)
    expected.setdefault("recorded", {})[source] = recording
    try:
        if tomllib.loads(new_text) == expected:
            return new_text
    except tomllib.TOMLDecodeError:
        pass
    raise InputError(
        f"The recording of {source} in {claims_path} was reformatted. Delete it, and record again."
    )
