"""Ambiguities in a table that only its user can resolve.

An ambiguity carries either proven options, for which the file itself is the evidence, or a list of choices with
the consequence of each. A command is proposed only if every ambiguity has proven options.
"""

import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from harness.exceptions import InputError, translate_flags
from harness.fleet.schema import format_flag

# Column options by their names in `TableSchema`. A repeatable option has a list of values.
type ColumnOptions = Mapping[str, Any]
NO_OPTIONS: ColumnOptions = {}


class SchemaResolution(NamedTuple):
    """One possible resolution of an ambiguity."""

    options: ColumnOptions  # empty if the resolution is to change the file
    consequence: str  # when the choice is right, and what it gives


class SchemaAmbiguity(NamedTuple):
    """An ambiguity in a table, or a defect that stops it from being read."""

    description: str
    proven_options: ColumnOptions = NO_OPTIONS  # empty unless the file proves the resolution
    choices: Sequence[SchemaResolution] = ()
    # Without proven options, reading continues with these to find the other ambiguities. Never proposed.
    provisional_options: ColumnOptions = NO_OPTIONS


def list_option_values(options: ColumnOptions) -> list[tuple[str, str]]:
    """Return a (name, value) pair for each value of each option."""
    return [
        (name, value)
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
    ]


def format_options(options: ColumnOptions) -> str:
    """Return the options as shell-quoted command-line arguments."""
    return shlex.join(
        word for name, value in list_option_values(options) for word in (format_flag(name), value)
    )


def _format_keyword_arguments(options: ColumnOptions) -> str:
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in options.items())


def build_feature_choices(column: str) -> list[SchemaResolution]:
    """Return the two choices for a column that has no role."""
    return [
        SchemaResolution(
            {"keep": [column]}, "if it was known when the forecast would be made: it is a feature"
        ),
        SchemaResolution({"drop": [column]}, "otherwise: it is ignored"),
    ]


def raise_ambiguities(source: str, ambiguities: Iterable[SchemaAmbiguity | None]) -> None:
    """Raise an `AmbiguousSchemaError` for the table called `source`, unless all `ambiguities` are None."""
    if detected := [ambiguity for ambiguity in ambiguities if ambiguity]:
        raise AmbiguousSchemaError(source, detected)


class AmbiguousSchemaError(InputError):
    """A table cannot be read until these ambiguities are resolved.

    Parameters
    ----------
    source : str
        The table's name.
    ambiguities : sequence of SchemaAmbiguity
    """

    def __init__(self, source: str, ambiguities: Sequence[SchemaAmbiguity]) -> None:
        super().__init__(source, list(ambiguities))
        self.source = source
        self.ambiguities = list(ambiguities)

    @property
    def proposed_options(self) -> dict[str, Any]:
        """The options to add. Empty unless every ambiguity has proven options."""
        if not all(ambiguity.proven_options for ambiguity in self.ambiguities):
            return {}
        merged: dict[str, Any] = {}
        for ambiguity in self.ambiguities:
            for name, value in ambiguity.proven_options.items():
                merged[name] = merged.get(name, []) + value if isinstance(value, list) else value
        return merged

    def format_questions(self, formatter: Callable[[ColumnOptions], str] = format_options) -> str:
        """Return the numbered ambiguities, with their options rendered by `formatter`."""
        lines = [f"{self.source} needs more to be declared:"]
        for number, ambiguity in enumerate(self.ambiguities, 1):
            lines.append(f"{number}. {ambiguity.description}")
            if ambiguity.proven_options:
                lines.append(f"   The file implies {formatter(ambiguity.proven_options)}.")
                continue
            for options, consequence in ambiguity.choices:
                lines.append(
                    f"   - {formatter(options)}, {consequence}" if options else f"   - {consequence}"
                )
        return "\n".join(lines)

    def format_message(self, command: Sequence[str] = ()) -> str:
        """Return the ambiguities and, if there is a proposal, `command` with its options appended."""
        if not self.proposed_options:
            return self.format_questions()
        proposal = f"{shlex.join(command)} {format_options(self.proposed_options)}".strip()
        return f"{self.format_questions()}\nTo read it that way, {'run' if command else 'add'}:\n  {proposal}"

    def __str__(self) -> str:
        message = translate_flags(self.format_questions(_format_keyword_arguments))
        if not self.proposed_options:
            return message
        return f"{message}\nTo read it that way, add:\n  {_format_keyword_arguments(self.proposed_options)}"
