"""Reproduction of all tables and figures of the tunability study."""

from pathlib import Path
from typing import Any, NamedTuple

from harness.papers.tunability.figures import FiguresResult, reproduce_figures
from harness.papers.tunability.table2 import Table2Result, reproduce_table2
from harness.papers.tunability.table3 import Table3Result, reproduce_table3
from harness.report.sections import Section


class ReproductionResult(NamedTuple):
    """The result of `reproduce_all`.

    Attributes
    ----------
    table2, table3, figures
        The results of `reproduce_table2`, `reproduce_table3` and `reproduce_figures`.
    """

    table2: Table2Result
    table3: Table3Result
    figures: FiguresResult

    @property
    def passed(self) -> bool:
        """Whether every part passed."""
        return all(part.passed for part in self)

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""
        output_section = Section("Saved", notes=[str(part.folder) for part in self])
        return [*(section for part in self for section in part.build_sections()), output_section]

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {name: part.summary() for name, part in self._asdict().items()} | {"passed": self.passed}


def reproduce_all(
    subsets: list[str] | None = None,
    search: str = "race",
    seed: int | None = None,
    out: Path | str | None = None,
    **options: Any,
) -> ReproductionResult:
    """Reproduce both tables and all four figures of the tunability study.

    Parameters
    ----------
    subsets : list of str, optional
        The C-MAPSS subsets. By default, all four.
    search : {"race", "halving", "exhaustive", "none"}, default "race"
        How the best column of Table III is found.
    seed : int, optional
        By default, the paper's.
    out : path, optional
        The parent of each part's output directory. By default, runs/.
    **options
        `engine`, `jobs`, `scheduler`, `data_dir` and `progress`, as for `reproduce_table3`.

    Returns
    -------
    result
        With `table2`, `table3` and `figures` (each part's result), and `passed`.

    Raises
    ------
    HarnessError
        If an argument is invalid, or the data or the requested engine is unavailable.

    Examples
    --------
    >>> import harness
    >>> result = harness.reproduce_all(["FD001"], search="none", engine="fast")
    """

    def get_output_directory(name: str) -> Path | None:
        return Path(out, name) if out else None

    return ReproductionResult(
        reproduce_table2(get_output_directory("table2"), options.get("data_dir"), subsets),
        reproduce_table3(subsets, search, seed, out=get_output_directory("table3"), **options),
        reproduce_figures(subsets=subsets, seed=seed, out=get_output_directory("figures"), **options),
    )
