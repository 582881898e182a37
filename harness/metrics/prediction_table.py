"""Reading what `evaluate` needs from a table of predictions, and from its validation table."""

from typing import NamedTuple

import numpy as np

from harness.exceptions import InputError
from harness.fleet.parsing import read_units
from harness.fleet.schema import TableSchema
from harness.fleet.scored_outcomes import ScoredOutcomes, read_scored_outcomes
from harness.io.cells import read_finite_numbers
from harness.io.curve_columns import read_curves
from harness.io.reading import Source, is_spreadsheet, read_table
from harness.io.table import Table
from harness.metrics.mappings import tune_threshold
from harness.metrics.remaining_life import compute_censoring_weights, group_rows_by_entity
from harness.metrics.residual_mapping import MIN_FAILURES_PER_BIN, ResidualMapping

MAX_ENTITIES = 50_000


def read_predicted_rul(table: Table, rul: str, cap: float | None) -> np.ndarray:
    """Read the column `rul`, limited to `cap`. Raises InputError if a cell is not a finite number."""
    return read_finite_numbers(table, table.resolve_column(rul), "Every row needs a prediction.").clip(
        max=cap or np.inf
    )


def read_entities(table: Table, entity: str) -> list[np.ndarray]:
    """Return the row indices of each value of the column `entity`. Raises InputError if their count is unusable."""
    entities = group_rows_by_entity(read_units(table, table.resolve_column(entity))[1])
    if not 2 <= len(entities) <= MAX_ENTITIES:
        raise InputError(
            f'Intervals need from 2 to {MAX_ENTITIES:,} entities, but column "{entity}" has {len(entities):,}. '
            "Omit --entity."
        )
    return entities


def count_observable_times(table: Table, outcomes: ScoredOutcomes, times: np.ndarray) -> int:
    """Count the `times` before the end of follow-up, after which the Brier score cannot be estimated."""
    time_count = int(
        np.isfinite(compute_censoring_weights(outcomes.time, outcomes.event, times).survivor_weights).sum()
    )
    if time_count < 2:
        raise InputError(
            f"{table.name}: follow-up ends at {outcomes.time.max():g}, which leaves {time_count} time(s) to score; "
            "at least two are needed."
        )
    return time_count


class ValidationSource(NamedTuple):
    """A table of validation predictions, with the options that `evaluate` reads it by."""

    source: Source
    truth: str
    columns: TableSchema
    sheet: str | None
    cap: float | None

    def tune_threshold(self, metric: str) -> float:
        """Tune the curves' threshold by `metric` on the failed rows, weighted for censoring."""
        table, outcomes = self._read_outcomes()
        survival, times = read_curves(table, [self.truth, self.columns.event], outcomes.time, self.cap)
        weights = compute_censoring_weights(outcomes.time, outcomes.event, times)
        return tune_threshold(survival, times, outcomes.time, metric, weights.event_weights)

    def fit_residual_mapping(self, rul: str) -> ResidualMapping:
        """Fit the mapping on the residuals of the column `rul`. Raises InputError if too few rows failed."""
        table, outcomes = self._read_outcomes(rul)
        failure_count = len(table) if outcomes.event is None else int(outcomes.event.sum())
        if failure_count < MIN_FAILURES_PER_BIN:
            raise InputError(
                f"{table.name} has {failure_count} failed row(s), but --validation with --rul needs at least "
                f"{MIN_FAILURES_PER_BIN} to estimate a 90% interval."
            )
        predicted = read_predicted_rul(table, rul, self.cap)
        return ResidualMapping.fit(outcomes.time, predicted, outcomes.event, self.cap or np.inf)

    def _read_outcomes(self, *other_columns: str) -> tuple[Table, ScoredOutcomes]:
        expected = [name for name in (self.truth, self.columns.event, *other_columns) if name]
        table = read_table(self.source, expected, self.sheet if is_spreadsheet(self.source) else None)
        return table, read_scored_outcomes(table, self.truth, self.columns, self.cap, [*other_columns])
