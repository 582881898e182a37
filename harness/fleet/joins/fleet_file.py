"""The settings of a fleet file: a TOML file that names a plant's tables and their columns."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from harness.exceptions import InputError, make_unknown_name_error
from harness.fleet.schema import OptionalString, StringList, TableSchema
from harness.utils.settings import read_toml

LAST_READING = "last reading"
# The options of a table that do not concern the other tables, and that the top level cannot set.
_TABLE_OPTIONS = {"file", "where", "component", "type", "name", "end", "last_seen", "at", "terminal"}


def _validate_timezone(name: str | None) -> str | None:
    if name is not None and name not in available_timezones():
        raise make_unknown_name_error("timezone", name, sorted(available_timezones()))
    return name


_Timezone = Annotated[str | None, AfterValidator(_validate_timezone)]


class TableConfig(TableSchema):
    """One table: its files, a row filter, and the column options that differ from the top level's."""

    file: StringList = Field(default=[])
    where: dict[str, StringList] = Field(default={})
    timezone: _Timezone = None


class AttributesConfig(TableConfig):
    """The asset register, with a row for each unit."""

    end: OptionalString = None
    last_seen: OptionalString = None


class OrdersConfig(TableConfig):
    """Work orders, each of which ends a life and starts the next."""

    component: OptionalString = None


class FailuresConfig(OrdersConfig):
    """The work orders that record failures."""

    at: Literal["last reading"] | None = None
    terminal: bool = False


class EventsConfig(TableConfig):
    """Alarms or error codes."""

    type: OptionalString = None
    name: OptionalString = None


class FleetFile(TableSchema):
    """A fleet file, which docs/fleet-files.md defines. Its own column options are its tables' defaults."""

    readings: TableConfig | None = None
    attributes: AttributesConfig | None = None
    failures: FailuresConfig | None = None
    replacements: OrdersConfig | None = None
    events: Annotated[
        list[EventsConfig], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
    ] = Field(default=[])
    # For each component that only some units have: the attribute values of those units.
    components: dict[str, dict[str, StringList]] = Field(default={})
    records_start: OptionalString = None
    timezone: _Timezone = None

    @model_validator(mode="before")
    @classmethod
    def _reject_table_options(cls, values: Any) -> Any:
        if misplaced := _TABLE_OPTIONS & set(values):
            raise InputError(f'"{min(misplaced)}" belongs below a table\'s header, such as [failures].')
        return values

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        if not (self.readings or self.attributes or self.failures):
            raise InputError("a fleet file needs [readings], [attributes] or [failures], and has none.")
        if any(self.components.values()) and not (self.attributes and self.failures):
            raise InputError("[components] needs [attributes] and [failures].")
        for section, table in self.iter_tables():
            if isinstance(table, FailuresConfig) and table.at:
                if table.file or not self.readings:
                    raise InputError(f'[failures] at = "{LAST_READING}" needs [readings], and takes no file.')
            elif not table.file:
                raise InputError(f'[{section}] needs a file, such as file = "{section}.csv".')
        return self

    def iter_tables(self) -> Iterator[tuple[str, TableConfig]]:
        """Yield the section name and the settings of each table."""
        for section in ("readings", "attributes", "failures", "replacements"):
            if table := getattr(self, section):
                yield section, table
        for table in self.events:
            yield "events", table

    @property
    def needs_time_join(self) -> bool:
        """Whether it has work orders or events. Otherwise its tables are joined by unit alone, into one table."""
        return bool(self.failures or self.replacements or self.events)


def is_fleet_file(source: object) -> bool:
    """Return whether the data source `source` is the path of a TOML file."""
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".toml"


def read_fleet_file(path: Path, overrides: TableSchema | None = None) -> FleetFile:
    """Read and validate a fleet file.

    Parameters
    ----------
    path : Path
    overrides : TableSchema, optional
        Options that replace the top level's or, if they are lists, extend them.

    Returns
    -------
    FleetFile

    Raises
    ------
    InputError
        If the file is absent or invalid.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    config = FleetFile.from_mapping(read_toml(path), path)
    return config.merge_options(overrides.specified_options) if overrides else config


def expand_paths(fleet_path: Path, table: TableConfig) -> list[Path]:
    """Return the existing files that `table.file` names or matches, relative to the fleet file's directory."""
    directory, paths = fleet_path.parent, []
    for pattern in table.file:
        if (directory / pattern).is_file():
            paths.append(directory / pattern)
        else:
            matches = (directory / name for name in glob.glob(pattern, root_dir=directory, recursive=True))
            paths += sorted(path for path in matches if path.is_file() and not path.name.startswith("~$"))
    return list(dict.fromkeys(paths))


def list_table_paths(source: object) -> list[Path]:
    """Return the files that `source` names, if it is a valid fleet file, and otherwise none."""
    if not is_fleet_file(source):
        return []
    path = Path(str(source))
    try:
        config = read_fleet_file(path)
    except InputError:  # a study or a search space is a TOML file too
        return []
    return [table_path for _, table in config.iter_tables() for table_path in expand_paths(path, table)]
