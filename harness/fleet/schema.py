"""The column options. The same names serve the command line, studies and Python."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from harness.exceptions import InputError
from harness.io.table import Table, normalize_name
from harness.utils.settings import Settings

Layout = Literal["lives", "log", "intervals", "repairs"]
TimeUnit = Literal["hours", "days"]
ROLES = ("time", "remaining", "event", "unit", "machine", "start", "entry", "count", "weight", "time_lower",
         "tag", "value")  # fmt: skip
# The options that list feature columns.
FEATURE_OPTIONS = ("condition", "drop", "keep", "categorical")
# The options that say how lives were sampled and observed. Whatever cannot apply them must refuse them.
SAMPLING_OPTIONS = ("weight", "time_lower")
# In place of a column, this value of `time_lower` means that no unit was inspected before its `time`.
NEVER_INSPECTED = "0"
# The options that only some layouts accept.
LAYOUTS_BY_OPTION: dict[str, tuple[Layout, ...]] = {
    "entry": ("lives", "intervals"),
    "count": ("lives",),
    "weight": ("lives", "intervals", "repairs"),
    "time_lower": ("lives",),
    "remaining": ("log",),
    "landmark": ("log",),
    "condition": ("log",),
    "upper_threshold": ("log",),
    "lower_threshold": ("log",),
}


def _convert_to_strings(value: Any) -> list[str]:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return list(map(str, value if is_collection else [] if value is None else [value]))


class Threshold(NamedTuple):
    """A unit has failed once the reading in `column` reaches `value`: upwards if `is_upper`, else downwards."""

    column: str
    value: float
    is_upper: bool

    @property
    def option(self) -> str:
        """The name of the option that declares it."""
        return "upper_threshold" if self.is_upper else "lower_threshold"

    @property
    def flag(self) -> str:
        """The command-line flag that declares it."""
        return format_flag(self.option)

    def describe_condition(self) -> str:
        """Return the condition of failure, such as '"pressure" at or above 600'."""
        return f'"{self.column}" at or {"above" if self.is_upper else "below"} {self.value:.10g}'


def _convert_to_assignments(value: Any) -> list[str]:
    """Convert a mapping of columns to values into strings "COL=V"."""
    if isinstance(value, Mapping):
        return [f"{column}={limit}" for column, limit in value.items()]
    return _convert_to_strings(value)


def _parse_threshold(assignment: str, option: str) -> Threshold:
    column, _, text = assignment.rpartition("=")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not column.strip() or not math.isfinite(value):
        raise InputError(f'{format_flag(option)} must be COL=V with a finite number V, got "{assignment}".')
    return Threshold(column.strip(), value, option == "upper_threshold")


OptionalString = Annotated[str | None, BeforeValidator(lambda value: value if value is None else str(value))]
StringList = Annotated[list[str], BeforeValidator(_convert_to_strings)]
_AssignmentList = Annotated[list[str], BeforeValidator(_convert_to_assignments)]
_ZERO_TO_STRING = BeforeValidator(lambda value: NEVER_INSPECTED if value == 0 else value)
_TO_LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_TO_FLOAT = BeforeValidator(lambda value: float(value) if isinstance(value, Real) else value)


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return f"--{name.replace('_', '-')}"


class TableSchema(Settings):
    """The column options, which docs/fleets.md defines. Columns with no role are candidate features."""

    layout: Annotated[Layout | None, _TO_LOWER_CASE] = None
    time: OptionalString = None
    remaining: OptionalString = None
    event: OptionalString = None
    event_value: StringList = Field(default=[])
    running_value: StringList = Field(default=[])
    unit: OptionalString = None
    machine: OptionalString = None
    start: OptionalString = None
    entry: OptionalString = None
    count: OptionalString = None
    weight: OptionalString = None
    time_lower: Annotated[OptionalString, _ZERO_TO_STRING] = None
    tag: OptionalString = None
    value: OptionalString = None
    upper_threshold: _AssignmentList = Field(default=[])
    lower_threshold: _AssignmentList = Field(default=[])
    as_of: OptionalString = None
    time_unit: Annotated[TimeUnit | None, _TO_LOWER_CASE] = None
    landmark: Annotated[float | None, Field(ge=0, allow_inf_nan=False), _TO_FLOAT] = None
    condition: StringList = Field(default=[])
    drop: StringList = Field(default=[])
    keep: StringList = Field(default=[])
    categorical: StringList = Field(default=[])
    missing_value: StringList = Field(default=[])
    sheet: OptionalString = None

    @model_validator(mode="after")
    def _reject_conflicts(self) -> Self:
        feature_names = map(normalize_name, [*self.keep, *self.categorical, *self.condition])
        if conflicts := set(map(normalize_name, self.drop)) & set(feature_names):
            raise InputError(
                f'"{min(conflicts)}" is in --drop, so it cannot be in --keep, --categorical or --condition.'
            )
        if conflicts := set(map(normalize_name, self.event_value)) & set(
            map(normalize_name, self.running_value)
        ):
            raise InputError(f'"{min(conflicts)}" cannot be both an --event-value and a --running-value.')
        limits = [(normalize_name(column), is_upper) for column, _, is_upper in self.thresholds]
        if repeated := [limit for limit in limits if limits.count(limit) > 1]:
            column, is_upper = repeated[0]
            flag = format_flag("upper_threshold" if is_upper else "lower_threshold")
            raise InputError(f'{flag} names "{column}" more than once; expected one value for each column.')
        return self

    @property
    def thresholds(self) -> list[Threshold]:
        """The parsed `upper_threshold` and `lower_threshold`, with columns as the user spelled them."""
        return [
            _parse_threshold(assignment, option)
            for option in ("upper_threshold", "lower_threshold")
            for assignment in getattr(self, option)
        ]

    @property
    def specified_options(self) -> dict[str, Any]:
        """The options that are set, by name."""
        return {
            name: value
            for name in TableSchema.model_fields
            if (value := getattr(self, name)) not in (None, [])
        }

    @property
    def roles(self) -> dict[str, str]:
        """The column of each declared role."""
        return {
            role: column
            for role, column in self.specified_options.items()
            if role in ROLES and (role, column) != ("time_lower", NEVER_INSPECTED)
        }

    @property
    def label_columns(self) -> list[str]:
        """The columns whose numbers are labels."""
        return [name for name in (self.unit, self.machine, *self.categorical) if name]

    def list_undeclared(self, names: Iterable[str]) -> list[str]:
        """Return those of the column `names` that no option mentions."""
        declared_names = {*self.roles.values(), *self.keep, *self.drop, *self.condition, *self.categorical}
        declared_names |= {threshold.column for threshold in self.thresholds}
        return [name for name in names if name not in declared_names]

    def merge_options(self, options: Mapping[str, Any]) -> Self:
        """Return a copy with `options` set. A list extends the existing one."""
        updates = {
            name: getattr(self, name) + value if isinstance(value, list) else value
            for name, value in options.items()
        }
        return self.model_copy(update=updates)

    def keep_columns(self, names: Iterable[str | None]) -> Self:
        """Return a copy that exempts `names` from screening, for columns such as weights and folds."""
        return self.merge_options({"keep": [name for name in names if name]})

    def resolve_column_names(self, table: Table) -> Self:
        """Return a copy with each column name as `table` spells it.

        Raises
        ------
        InputError
            If a column is absent or has conflicting uses.
        """
        resolved: dict[str, Any] = {role: table.resolve_column(name) for role, name in self.roles.items()}
        role_columns = list(resolved.values())
        if duplicate_roles := [role for role, column in resolved.items() if role_columns.count(column) > 1]:
            raise InputError(f"{' and '.join(map(format_flag, duplicate_roles))} must be different columns.")
        # --keep also says that a time is not a date, and a unit's name is a label anyway.
        allowed_overlaps = {
            "keep": [resolved.get("time")],
            "categorical": [resolved.get("unit"), resolved.get("machine")],
        }
        for name in FEATURE_OPTIONS:
            resolved[name] = list(map(table.resolve_column, getattr(self, name)))
            if conflicts := set(resolved[name]) & set(role_columns) - set(allowed_overlaps.get(name, ())):
                raise InputError(
                    f'"{min(conflicts)}" has a role, so it cannot be passed to {format_flag(name)}.'
                )
        resolved |= {"upper_threshold": [], "lower_threshold": []}
        for threshold in self.thresholds:
            column = table.resolve_column(threshold.column)
            if column in {*role_columns, *resolved["condition"], *resolved["drop"], *resolved["categorical"]}:
                raise InputError(
                    f'"{column}" has a role or is in --condition, --drop or --categorical; {threshold.flag} '
                    "expects a sensor's column."
                )
            resolved[threshold.option].append(f"{column}={threshold.value!r}")
        return self.model_copy(update=resolved)

    def reject_sampling_options(self, subject: str) -> None:
        """Raise an `InputError` if one of `SAMPLING_OPTIONS` is set, which `subject` does not support."""
        for name in filter(self.specified_options.__contains__, SAMPLING_OPTIONS):
            raise InputError(
                f"{format_flag(name)} is not supported by {subject}. `tune`, `predict` and `grid` support it for "
                "a table of lives."
            )

    def validate_allowed_options(self, allowed_names: Sequence[str], subject: str) -> None:
        """Raise an `InputError` if an option outside `allowed_names` is set for the data set `subject`."""
        for name in self.specified_options:
            if name not in allowed_names:
                raise InputError(f"{format_flag(name)} does not apply to {subject}. Omit it.")
