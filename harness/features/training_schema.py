"""What a model stores about its training table, so that new tables are read and validated in the same way."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from harness.fleet.fleet import ExclusionReason, Fleet, JoinSchema
from harness.fleet.schema import Layout, TableSchema, TimeUnit
from harness.fleet.sensor_profiles import LogProfile
from harness.fleet.validation import learn_fleet_profile
from harness.utils.archive_keys import name_fields

# The stored key of each field, in the order of the fields.
STORED_KEYS = ("layout", "columns", "name_columns", "time_unit", "first_seen", "failure_dates", "event_labels",
               "measurement_units", "log_profile", "join")  # fmt: skip


class TrainingSchema(NamedTuple):
    """The training table's layout and column options, and the statistics that validate a new table."""

    layout: Layout
    columns: TableSchema
    name_columns: tuple[str, ...]  # they name units, and are copied into predictions
    time_unit: TimeUnit | None = None
    first_observed: Mapping[str, float] = {}
    failure_dates: Mapping[str, float] = {}  # of a dated log's failed units, on the scale of `first_observed`
    event_labels: tuple[str, ...] = ()
    measurement_units: Mapping[str, str] = {}
    log_profile: LogProfile | None = None
    join: JoinSchema | None = None

    @staticmethod
    def from_fleet(fleet: Fleet) -> TrainingSchema:
        """Return the schema of the table that `fleet` was read from."""
        names = [name for name, reason in fleet.excluded_columns.items() if reason is ExclusionReason.NAME]
        name_columns = (fleet.columns.unit,) if fleet.columns.unit else tuple(names)
        schema = TrainingSchema(
            fleet.layout,
            fleet.columns,
            name_columns,
            fleet.time_unit,
            fleet.first_observed,
            event_labels=fleet.event_labels,
            measurement_units=fleet.measurement_units,
            join=fleet.join,
        )
        if fleet.layout != "log":
            return schema
        episodes = zip(
            fleet.first_observed.items(), fleet.episodes.end.tolist(), fleet.episodes.failed, strict=False
        )
        return schema._replace(
            failure_dates={
                name: first_date + end for (name, first_date), end, has_failed in episodes if has_failed
            },
            log_profile=learn_fleet_profile(fleet),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which is valid JSON."""
        profile = self.log_profile and self.log_profile.model_dump()
        return name_fields(self, STORED_KEYS) | {
            "columns": self.columns.specified_options,
            "log_profile": profile,
            "join": self.join and self.join.model_dump(),
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> TrainingSchema:
        """Validate and rebuild what `to_dict` returned."""
        return TypeAdapter(TrainingSchema).validate_python(
            [({"join": None} | dict(stored))[key] for key in STORED_KEYS]
        )
