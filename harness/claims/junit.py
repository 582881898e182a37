"""The JUnit report of `check`, in the schema of Jenkins's xUnit plugin (junit-10.xsd)."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from harness.claims.verdicts import DIFFERS
from harness.utils.atomic_write import write_atomically

JUNIT_PREFIX = b'<testsuite name="harness check"'
INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def is_junit_report(path: Path) -> bool:
    """Return whether `write_junit_report` wrote the existing file at `path`."""
    with path.open("rb") as file:
        return file.read(len(JUNIT_PREFIX)) == JUNIT_PREFIX


def write_junit_report(rows: pd.DataFrame, path: Path) -> None:
    """Write a test case for each row: a failure if its value differs, and an error if it has no value.

    Parameters
    ----------
    rows : DataFrame
        `CheckResult.rows`. Comparisons with R are listed only if they fail.
    path : Path
        The file to write.
    """
    suite = ElementTree.Element("testsuite", name="harness check")
    for row in rows[(rows["verdict"] == DIFFERS) | (rows["check"] != "twin")].itertuples():
        name = f"{row.dataset} {row.metric} {row.case}" if row.check in ("twin", "cell") else row.case
        case = ElementTree.SubElement(suite, "testcase", classname=row.check, name=name)
        if pd.isna(row.found):
            message = f"expected {row.expected:.6g}, but no value was computed"
            ElementTree.SubElement(case, "error", message=message).text = row.why
        elif row.verdict == DIFFERS:
            message = f"expected {row.expected:.6g} within {row.tolerance:.2g}, found {row.found:.6g}"
            ElementTree.SubElement(case, "failure", message=message).text = row.why
    for attribute, pattern in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
        suite.set(attribute, str(len(suite.findall(pattern))))
    ElementTree.indent(suite)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, INVALID_XML_CHARACTERS.sub(" ", ElementTree.tostring(suite, "unicode")).encode())
