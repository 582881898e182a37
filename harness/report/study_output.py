"""The outputs of `harness grid`: the report's sections, in order, and the score file."""

from harness.report import study as report
from harness.report.sections import PRIORITY_BACKGROUND, Section, drop_empty_sections
from harness.studies.execution import StudyResult


def build_study_sections(result: StudyResult, with_corrected: bool = True) -> list[Section]:
    """Build the sections that describe `result`, including the nested gain if `with_corrected`."""
    return [
        *([Section("What was read", notes=result.read, priority=PRIORITY_BACKGROUND)] if result.read else []),
        report.build_overview_section(result),
        report.build_tunability_section(result),
        *report.build_best_configuration_sections(result),
        *(drop_empty_sections(report.build_nested_gain_section(result.corrected)) if with_corrected else []),
        report.build_verification_section(result),
    ]


def serialize_scores(result: StudyResult) -> bytes:
    """Return the scores as Parquet.

    A column with both the count 1 and fractions is stored as text, so that 1 stays distinct from 1.0.
    """
    scores = report.restore_value_types(result.scores, result.study.columns)
    mixed_columns = [
        name
        for name in result.study.hyperparameter_names
        if scores[name].map(type).nunique() > 1 and scores[name].map(repr).eq("1").any()
    ]
    return result.scores.assign(**{name: scores[name].astype(str) for name in mixed_columns}).to_parquet()
