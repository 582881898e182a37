"""The opening of a training report: whether the model is fit to act on, and how it compares with the earlier one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.report.sections import PRIORITY_SUMMARY, Section


@dataclass(frozen=True)
class TrainingReview:
    """What held-out units say about a new model. docs/work-list.md defines the tables' columns.

    Attributes
    ----------
    model_id : str
    fitness : DataFrame
        For each `horizon`: whether the model is `fit` to act on, the `verdict`, and its scores against age alone.
    previous : Path or None
        After retraining, the directory of the earlier model, which `predict` takes.
    comparison : DataFrame
        For each `horizon`: the scores against the earlier model, on data that neither was fitted on.
    comparison_notes : list of str
        What they show, or why there are none.
    """

    model_id: str = ""
    fitness: pd.DataFrame = field(default_factory=pd.DataFrame)
    previous: Path | None = None
    comparison: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparison_notes: list[str] = field(default_factory=list)

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The tables, by name."""
        return {"fitness": self.fitness, "comparison": self.comparison}

    def summary(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return dict(vars(self))

    def build_sections(self) -> list[Section]:
        """Return the sections with which the report opens."""
        notes_by_title = {
            "Is it fit to act on?": list(self.fitness.get("verdict", [])),
            "Compared with the earlier model": self.comparison_notes,
        }
        return [
            Section(title, notes=notes, priority=PRIORITY_SUMMARY)
            for title, notes in notes_by_title.items()
            if notes
        ]
