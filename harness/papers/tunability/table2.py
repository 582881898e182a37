"""Table II of the tunability study: the four C-MAPSS subsets."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.claims.verdicts import DIFFERS, REPRODUCED
from harness.datasets import cmapss
from harness.report.sections import Section, build_table_section
from harness.report.writer import write_report
from harness.runs.outputs import OutputWriter
from harness.studies.study import Study
from harness.utils.paths import get_resource_path


class Table2Result(NamedTuple):
    """The result of `reproduce_table2`.

    Attributes
    ----------
    rows : DataFrame
        One row per `subset`: the counted `engines` and `conditions`, `published_engines`, `published_conditions`,
        `misprint` (whether the published count is one), `fault_modes` and `verdict`.
    folder : Path
        The output directory.
    """

    rows: pd.DataFrame
    folder: Path

    @property
    def passed(self) -> bool:
        """Whether every count matches the paper's."""
        return DIFFERS not in set(self.rows["verdict"])

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""
        display_rows = self.rows.assign(
            published=[
                f"{row.published_engines}{'*' if row.misprint else ''}, {row.published_conditions}"
                for row in self.rows.itertuples()
            ]
        )
        styles = {
            "subset": "s",
            "engines": ",",
            "conditions": ",",
            "published": "s",
            "fault_modes": "s",
            "verdict": "s",
        }
        notes = [
            "Engines and operating conditions are counted in NASA's files. Fault modes are as documented."
        ]
        if self.rows["misprint"].any():
            notes.append("* A misprint, of the number that is compared.")
        return [build_table_section("Table II: the C-MAPSS subsets", display_rows, styles, notes)]

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {"rows": self.rows, "passed": self.passed, "folder": self.folder}


def reproduce_table2(
    out: Path | str | None = None, data_dir: Path | str | None = None, subsets: list[str] | None = None
) -> Table2Result:
    """Count the engines and operating conditions of C-MAPSS, and compare them with Table II.

    Parameters
    ----------
    out : path, optional
        The output directory. By default, runs/table2.
    data_dir : path, optional
        A directory to search for the data before downloading it.
    subsets : list of str, optional
        The C-MAPSS subsets. By default, all four.

    Returns
    -------
    result
        With `rows` (one per subset, with its verdict), `folder` (the output directory) and `passed`.

    Raises
    ------
    HarnessError
        If a subset is unknown, or its data is unavailable.

    Examples
    --------
    >>> import harness
    >>> harness.reproduce_table2().rows["engines"].tolist()
    [100, 260, 100, 249]
    """
    rows = []
    requested_subsets = (
        Study.from_file(get_resource_path("configs/table3.toml")).apply_overrides(subsets).data
    )
    for subset, paper in tomllib.loads(get_resource_path("data/table2.toml").read_text()).items():
        if subset not in requested_subsets:
            continue
        log = cmapss.load_training_log(subset, data_dir)
        # The first setting is the altitude in thousands of feet, which identifies the operating condition.
        actual_counts = len(np.unique(log.unit)), len(np.unique(log.readings[:, 0].round()))
        matches = actual_counts == (paper.get("corrected", paper["engines"]), paper["conditions"])
        published = paper["engines"], paper["conditions"], "corrected" in paper, paper["fault_modes"]
        rows.append((subset, *actual_counts, *published, REPRODUCED if matches else DIFFERS))
    columns = ["subset", "engines", "conditions", "published_engines", "published_conditions", "misprint"]
    table = Table2Result(
        pd.DataFrame(rows, columns=[*columns, "fault_modes", "verdict"]), Path(out or "runs/table2")
    )
    write_report(
        OutputWriter(table.folder, "table2"),
        "table2",
        "The tunability study: Table II",
        table.build_sections(),
        {"table2": table.rows},
    )
    return table
