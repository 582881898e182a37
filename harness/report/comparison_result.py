"""The result of `harness compare`, and its report sections."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.io.frames import get_frame_attributes
from harness.report import plots
from harness.report.sections import (
    PRIORITY_BACKGROUND,
    PRIORITY_SUMMARY,
    Plot,
    Section,
    build_table_section,
    drop_empty_sections,
)
from harness.studies.comparison_tables import ENGINE_MISMATCH, USE_UNO_NOTE


@dataclass(frozen=True)
class ComparisonResult:
    """The result of `compare`.

    Attributes
    ----------
    scores : DataFrame
        One row per `model`: each metric's mean and standard deviation (`_sd`) over the seeds, and the median
        CPU `seconds` to fit and predict.
    differences : DataFrame
        One row per pair of `models` and `metric`: the mean `difference`, its standard error `seed_noise`, and a
        `verdict`.
    mapping : DataFrame
        Each randomForestSRC setting and its scikit-survival counterpart, missing if there is none.
    metrics : DataFrame
        One set of predictions scored by each `library`, with the `difference` from harness's `value` and the
        `convention` that explains it.
    outputs : DataFrame
        The largest relative `difference` between R and the fast engine in each out-of-bag `output` and
        explanation. Empty without R, or with entry ages.
    curves : DataFrame
        Each model's out-of-fold survival curve for a low-risk, a typical and a high-risk unit.
    notes : list of str
        The data, the protocol, and why any library was not run.
    folder : Path
        The run directory.
    """

    scores: pd.DataFrame
    differences: pd.DataFrame
    mapping: pd.DataFrame
    metrics: pd.DataFrame
    outputs: pd.DataFrame
    curves: pd.DataFrame
    notes: list[str]
    folder: Path

    @property
    def passed(self) -> bool:
        """Whether no result differs between the engines. Also true without R; see `confirmed_by_r`."""
        return ENGINE_MISMATCH not in {*self.differences["verdict"], *self.outputs["verdict"]}

    @property
    def confirmed_by_r(self) -> bool:
        """Whether randomForestSRC was run and the fast engine's results agree with it."""
        return self.passed and "rfsrc" in set(self.scores["model"])

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The result's tables, by field name."""
        return get_frame_attributes(self)

    def build_sections(self) -> list[Section]:
        """Build the sections of the terminal output and the report."""
        score_formats = {"model": "s"} | dict.fromkeys(self.scores.columns[1:-1], ".4f") | {"seconds": ".3f"}
        matched_note = (
            "Matched: both try every cut and grow on all the training rows. What still differs: scikit-survival "
            "cuts midway between two values where R cuts at the lower, and draws again after a constant feature. "
            "Each library's own curve is scored: ranger's is exp(-cumulative hazard), and the others' Kaplan-Meier."
        )
        difference_formats = {
            "models": "s",
            "metric": "s",
            "difference": "+z.4f",
            "seed_noise": ".4f",
            "verdict": "s",
        }
        noise_note = "Seed noise is the standard error of the difference from the forests' seeds alone."
        metric_formats = {
            "metric": "s",
            "library": "s",
            "value": ".6f",
            "difference": "+z.1g",
            "convention": "s",
        }
        pooled_note = "The fast engine's out-of-fold predictions, pooled, and scored at the same times."
        curve_plot = Plot(
            "curves", partial(plots.plot_survival_curves, self.curves), "Out-of-fold survival curves"
        )
        return [
            Section(
                "What was run",
                notes=[note for note in self.notes if note != USE_UNO_NOTE],
                priority=PRIORITY_BACKGROUND,
            ),
            build_table_section(
                "Settings",
                self.mapping.fillna("NO COUNTERPART"),
                dict.fromkeys(self.mapping, "s"),
                priority=PRIORITY_BACKGROUND,
            ),
            build_table_section(
                "Scores, and CPU seconds to fit and predict",
                self.scores,
                score_formats,
                [matched_note],
                curve_plot,
            ),
            build_table_section(
                "Differences", self.differences, difference_formats, [noise_note], priority=PRIORITY_SUMMARY
            ),
            *drop_empty_sections(
                build_table_section(
                    "R's other outputs, on all the rows",
                    self.outputs,
                    {"output": "s", "difference": ".0e", "verdict": "s"},
                    [USE_UNO_NOTE],
                )
            ),
            build_table_section(
                "The metrics, library by library", self.metrics, metric_formats, [pooled_note]
            ),
        ]

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        frames = {name: frame for name, frame in self.frames.items() if name != "curves"}
        return frames | {
            "notes": self.notes,
            "passed": self.passed,
            "confirmed_by_r": self.confirmed_by_r,
            "folder": self.folder,
        }
