"""`harness reproduce unifpe`: the study's models on the authors' splits, beside their stored scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from harness.claims.verdicts import DIFFERS
from harness.datasets import public
from harness.datasets.download import find_data_file
from harness.datasets.registry import get_public_dataset
from harness.forest.hyperparameters import validate_integer
from harness.models.registry import select_benchmark_models
from harness.models.unifpe_models import UNIFPE_MODELS
from harness.papers.unifpe.comparison import (
    COMPARED_METRICS,
    EXACT_DATASETS,
    compare_exact_scores,
    compare_models,
)
from harness.papers.unifpe.final_fits import FitPlan, run_final_fits
from harness.papers.unifpe.models import LONG_MODELS, apply_stored_settings
from harness.papers.unifpe.splits import load_paper_split
from harness.report.benchmark_result import BenchmarkResult
from harness.report.sections import (
    PRIORITY_BACKGROUND,
    PRIORITY_SUMMARY,
    Section,
    build_table_section,
    drop_empty_sections,
)
from harness.report.writer import write_report
from harness.runs.initialization import RunOptions
from harness.runs.outputs import OutputWriter
from harness.runs.progress import Progress
from harness.runs.run import validate_budget
from harness.search.benchmark_run import MAX_STEP_COUNT

MAX_SEED_COUNT = 100
CONVENTIONS = [
    "The authors' conventions: their splits and stored hyperparameters, predictions not clipped, tau 10, thresholds "
    'chosen by MAE, and a time grid for each kind of model. Only a model marked "(leak)" sees later rows.',
    "Scores are means over seeds. A model is reproduced if each of the authors' four scores is within 0.1% of ours "
    "(Elastic Net: 1e-6), or within 10% and inside the 99.8% prediction interval of our seeds. "
    "A larger gap inside that interval is inconclusive.",
]
LONG_FORM_REASON = "it needs --long, or its name with --model."
SCANIA_SKIPPED = "not run. --subset scania runs it, and downloads its 1.2 GB if they are absent."


@dataclass(frozen=True)
class UnifpeResult:
    """The result of `reproduce_unifpe`.

    Attributes
    ----------
    rows : DataFrame
        One row per `dataset` and `model`: the means of `ibs`, `mbs`, `mape` and `mdape` over its `seeds`, each also
        with the suffixes `_sd` and `_authors`, the `verdict`, and the `differing` metrics.
    exact : DataFrame
        The scores that must match: `dataset`, `model`, `metric`, `expected`, `found`, `tolerance` and `verdict`.
    inputs : dict of str to str
        For each data set, whether the data and the split are the authors'.
    rankings : dict of str to BenchmarkResult
        For each data set, the first seed's fits, as `benchmark` returns them.
    folder : Path
        The output directory.
    fits : DataFrame
        Every score of each `dataset`, `model` and `seed`.
    """

    rows: pd.DataFrame
    exact: pd.DataFrame
    inputs: dict[str, str]
    rankings: dict[str, BenchmarkResult]
    folder: Path
    fits: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether every exact comparison is within its tolerance."""
        return DIFFERS not in set(self.exact["verdict"])

    def build_sections(self) -> list[Section]:
        """Build the sections of the report."""
        notes = [*CONVENTIONS, *(f"{name}: {description}" for name, description in self.inputs.items())]
        exact_formats = dict.fromkeys(["dataset", "model", "metric"], "s")
        exact_formats |= {"expected": ".6f", "found": ".6f", "tolerance": ".0e", "verdict": "s"}
        return [
            Section("What was run", notes=notes, priority=PRIORITY_BACKGROUND),
            *drop_empty_sections(build_table_section("Exact checks", self.exact, exact_formats)),
            *map(self._build_dataset_section, self.rankings),
        ]

    def _build_dataset_section(self, name: str) -> Section:
        ranking, rows = self.rankings[name], self.rows[self.rows["dataset"] == name]
        cells = {
            metric: list(map(_format_score_pair, rows[metric], rows[f"{metric}_authors"], strict=True))
            for metric in COMPARED_METRICS
        }
        notes = [
            *(f"{row.model} differs in: {row.differing}." for row in rows.itertuples() if row.differing),
            *ranking.findings,
            *ranking.deviations,
            *(
                f"Not run: {', '.join(models)}. Reason: {reason}"
                for reason, models in ranking.not_run.groupby("reason")["model"]
            ),
            f"The paper's figures for this data set are in {ranking.folder}.",
        ]
        formats = dict.fromkeys(["model", *cells, "verdict"], "s")
        return build_table_section(
            f"{name}: ours/theirs", rows.assign(**cells), formats, notes, priority=PRIORITY_SUMMARY
        )

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {
            "rows": self.rows,
            "exact": self.exact,
            "inputs": self.inputs,
            "not_run": {name: ranking.not_run for name, ranking in self.rankings.items()},
            "passed": self.passed,
            "folder": self.folder,
        }


def _format_score_pair(score: float, published_score: float) -> str:
    """Format both scores without leading zeros, so that the table fits 80 columns."""
    return "/".join(f"{value:.3f}".removeprefix("0") for value in (score, published_score) if pd.notna(value))


def reproduce_unifpe(
    subsets: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    steps: int = 1,
    budget: float | None = None,
    seed: int = 1,
    out: Path | str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data_dir: Path | str | None = None,
    progress: Progress | None = None,
    seeds: int = 3,
    long: bool = False,
) -> UnifpeResult:
    """Run the UniFPE study's models under its conventions, and compare their scores with the authors'.

    Parameters
    ----------
    subsets : sequence of {"hnei", "azure", "scania"}, optional
        The data sets. By default HNEI and Azure, and with `long` also SCANIA if its 1.2 GB are on this machine.
    models : sequence of str, optional
        The model names. By default the study's, without the networks, ROCKET and TabPFN unless `long` is true.
    steps : int, default 1
        With 1, each model has the authors' stored settings. With more, a search of that many steps starts there.
    budget : float, optional
        The time limit per data set, in seconds. By default there is none. Repeating the call resumes.
    seed : int, default 1
        The first seed of the models' random draws.
    out : path, optional
        The output directory. By default, runs/unifpe-SEED.
    jobs : int, optional
        The number of worker processes. By default, one per core.
    scheduler : str, optional
        A Dask scheduler's address.
    data_dir : path, optional
        A directory to search for the data before downloading it.
    progress : Progress, optional
        A receiver of progress updates.
    seeds : int, default 3
        The number of fits of each model that makes random draws. Their spread decides its verdict.
    long : bool, default False
        Whether to include the models that need a GPU or hours of CPU time.

    Returns
    -------
    UnifpeResult
        With `rows` (both sets of scores, and the verdicts), `exact` (the comparisons that must match), `inputs`
        (each data set's provenance), `rankings` (each data set's benchmark result), `fits` (each seed's scores),
        `folder` (the output directory) and `passed`.

    Raises
    ------
    HarnessError
        If an argument is invalid, or the data is unavailable.

    Examples
    --------
    >>> import harness
    >>> harness.reproduce_unifpe(["hnei"], ["ElasticNet"]).passed
    True
    """
    plan = FitPlan(
        validate_integer("seed", seed, 1),
        validate_integer("seeds", seeds, 1, MAX_SEED_COUNT),
        validate_integer("steps", steps, 1, MAX_STEP_COUNT),
        budget,
    )
    if budget is not None:
        validate_budget(budget)
    skipped = {} if models or long else dict.fromkeys(LONG_MODELS, LONG_FORM_REASON)
    candidates = [
        model for model in select_benchmark_models(models or UNIFPE_MODELS) if model.name not in skipped
    ]
    names = [get_public_dataset(name, "unifpe").name for name in subsets or EXACT_DATASETS]
    if long and not subsets and find_data_file("scania", [public.SCANIA_READOUTS], data_dir):
        names.append("SCANIA")
    inputs = dict.fromkeys(names, "the authors' own data and split.")
    if "SCANIA" in names:
        inputs["SCANIA"] = "the authors' data and split, though how they built their table is not published."
    elif not subsets:
        inputs["SCANIA"] = SCANIA_SKIPPED
    output_directory = Path(out or f"runs/unifpe-{seed}")
    options = RunOptions(out=output_directory, jobs=jobs, scheduler=scheduler, progress=progress)
    rankings, tables = {}, []
    for name in dict.fromkeys(names):
        configured = [apply_stored_settings(model, name) for model in candidates]
        rankings[name], table = run_final_fits(
            load_paper_split(name, data_dir), configured, skipped, plan, options
        )
        tables.append(table.assign(dataset=name))
    fits = pd.concat(tables, ignore_index=True)
    result = UnifpeResult(
        compare_models(fits), compare_exact_scores(fits), inputs, rankings, output_directory, fits
    )
    frames = {"unifpe": result.rows, "exact": result.exact, "fits": fits}
    write_report(
        OutputWriter(output_directory, "unifpe"),
        "unifpe",
        "The UniFPE study",
        result.build_sections(),
        frames,
    )
    return result
