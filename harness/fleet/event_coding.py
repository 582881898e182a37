"""Questions about which values of the event column mean failure."""

import re
from collections.abc import Collection

import pandas as pd

from harness.fleet.ambiguity import SchemaAmbiguity, SchemaResolution
from harness.io.table import tokenize_name

TRUE_LABELS, FALSE_LABELS = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f"}
MAX_LISTED_VALUES = 12
# Whole phrases that can only mean "has not failed".
_RUNNING_PHRASE = re.compile(
    r"(is |was |has |still )*(susp(ended|ension)?|alive|living|surviv(ed|or|ing)|running|working|operating|operational"
    r"|active|healthy|intact|unfailed|ok|okay|good|normal|none|in service|not failed|no failure)( flag)?"
)
# As a value this means running. As a column's name it does not say which way 1 points: in GBSG2, cens = 1 is a death.
_CENSORED_PHRASE = re.compile(r"(right )?cens(or(ed)?)?")
# A word in a column's name that makes "1 means failed" doubtful.
_RUNNING_WORD = re.compile(rf"cens.*|.*censored|cnsr|susp.*|service|not|{_RUNNING_PHRASE.pattern}")
_FAILURE_PHRASE = re.compile(r"fail(ed|ure)?|broke(n)?|breakdown|dead|died|death")


def _matches(pattern: re.Pattern[str], text: str) -> bool:
    return bool(pattern.fullmatch(" ".join(tokenize_name(text))))


def is_failure_flag(column: str, values: Collection[str]) -> bool:
    """Return whether the column is Boolean, and nothing in its name suggests that true means running."""
    is_boolean = set(values) <= TRUE_LABELS | FALSE_LABELS
    return is_boolean and not any(map(_RUNNING_WORD.fullmatch, tokenize_name(column)))


def format_value_counts(counts: pd.Series) -> str:
    """Return the most frequent values, each with its row count."""
    return ", ".join(f'"{value}" ({count:,})' for value, count in counts.head(MAX_LISTED_VALUES).items())


def _find_running_values(values: Collection[str]) -> list[str]:
    """Return the labels whose own wording says that the unit has not failed."""
    if set(values) in ({"f", "s"}, {"f", "c"}):  # failure, and suspension or censored
        return sorted(set(values) - {"f"})
    return sorted(
        value for value in values if _matches(_RUNNING_PHRASE, value) or _matches(_CENSORED_PHRASE, value)
    )


def build_event_value_ambiguity(column: str, counts: pd.Series) -> SchemaAmbiguity:
    """Build the ambiguity for an event column none of whose values is declared.

    Parameters
    ----------
    column : str
    counts : pandas.Series
        The row count of each label, in descending order.
    """
    text = (
        f'Column "{column}" holds {format_value_counts(counts)}. Say which mean failed with --event-value, '
        "or which mean still running with --running-value."
    )
    values = sorted(counts.index)
    running = _find_running_values(values)
    if set(values) <= TRUE_LABELS | FALSE_LABELS and _matches(_RUNNING_PHRASE, column):
        running = [value for value in values if value in TRUE_LABELS]
    others = [value for value in values if value not in running]
    if running and others and (len(others) == 1 or all(_matches(_FAILURE_PHRASE, value) for value in others)):
        return SchemaAmbiguity(
            text, {"event_value": others} | ({"running_value": running} if len(running) > 1 else {})
        )
    if len(values) <= 2:
        choices = [
            SchemaResolution(
                {"event_value": [value]}, f'if "{value}" means failed: {_format_outcomes(counts, [value])}'
            )
            for value in values
        ]
        return SchemaAmbiguity(text, choices=choices, provisional_options={"event_value": [counts.index[-1]]})
    running = running or [value for value in values if value == "0"]
    candidates = [running] if running else [[value] for value in counts.index[:MAX_LISTED_VALUES]]
    choices = [
        SchemaResolution(
            {"running_value": candidate},
            f"if every other value is a cause of failure: {len(values) - len(candidate):,} causes, "
            + _format_outcomes(counts, [value for value in values if value not in candidate]),
        )
        for candidate in candidates
    ]
    if all(value.isdecimal() for value in values):
        total = sum(int(value) * count for value, count in counts.items())
        choices.append(
            SchemaResolution(
                {},
                f"If the values are numbers of failures ({total:,} in all), no option reads this table. Write one "
                "row for the failures at each age and one for each group of survivors, with a column for --count.",
            )
        )
    return SchemaAmbiguity(text, choices=choices, provisional_options={"running_value": candidates[0]})


def build_running_value_ambiguity(
    column: str, counts: pd.Series, undeclared: Collection[str]
) -> SchemaAmbiguity:
    """Build the ambiguity for the several `undeclared` labels that remain once the failures are declared."""
    text = (
        f'Column "{column}" holds {format_value_counts(counts)}. Say which of the rest mean still running with '
        "--running-value. Any other is a competing cause."
    )
    remaining = counts[counts.index.isin(list(undeclared))]
    running = _find_running_values(undeclared)
    if len(running) == len(undeclared):
        return SchemaAmbiguity(text, {"running_value": running})
    candidates = [running] if running else [[value] for value in remaining.index[:MAX_LISTED_VALUES]]
    choices = [
        SchemaResolution(
            {"running_value": candidate},
            f"if the rest end a life in another way: {remaining[candidate].sum():,} rows running, "
            f"{remaining.drop(candidate).sum():,} with a competing cause",
        )
        for candidate in candidates
    ]
    if len(undeclared) <= MAX_LISTED_VALUES:
        consequence = f"if none of them ends a life: {remaining.sum():,} rows running"
        choices.append(SchemaResolution({"running_value": sorted(undeclared)}, consequence))
    return SchemaAmbiguity(text, choices=choices, provisional_options=choices[0].options)


def _format_outcomes(counts: pd.Series, failure_values: list[str]) -> str:
    failure_count = counts[failure_values].sum()
    return f"{failure_count:,} rows failed, {counts.sum() - failure_count:,} running"
