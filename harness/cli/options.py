"""The options that commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

Json = Annotated[bool, Option("--json", help="Print the result as JSON, alone on stdout.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The run folder. Default: one under runs/, named after the settings."),
]
Seed = Annotated[int | None, Option(help="Decides all folds and forests. Default: the study's.")]
Jobs = Annotated[int | None, Option(help="Worker processes. Default: one a core.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Compute on this Dask scheduler's workers, such as tcp://HOST:8786."),
]
Engine = Annotated[
    Literal["fast", "rfsrc"], Option(help="fast: R's twin in Numba. rfsrc: randomForestSRC itself.")
]
DataDir = Annotated[
    Path | None, Option(metavar="DIR", help="Look for data here, before $HARNESS_DATA and the cache.")
]
Subsets = Annotated[
    list[str] | None,
    Option("--subset", metavar="NAME", help="Only this data set, such as FD001. Repeatable."),
]
ReferenceEngine = Annotated[
    Literal["fast", "rfsrc"] | None, Option(help="Default: rfsrc (randomForestSRC) wherever R is installed.")
]

Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
AsOf = Annotated[
    str | None,
    Option(
        metavar="DATE", help="Ignore all that is dated later. Units that had not failed by then are running."
    ),
]


def _make_column_option(help_text: str) -> Any:
    return Annotated[str | None, Option(metavar="COL", help=help_text)]


def _make_repeatable_option(metavar: str, help_text: str) -> Any:
    return Annotated[list[str] | None, Option(metavar=metavar, help=f"{help_text} Repeatable.")]


# What the columns of a user's table mean, under the names of `TableSchema`.
COLUMN_OPTIONS = {
    "layout": Annotated[
        Literal["lives", "log", "intervals", "repairs"] | None,
        Option(help="What a row is: a life, a reading, a stretch of a life, or a failure at a total age."),
    ],
    "time": _make_column_option("An age, a duration or a date."),
    "event": _make_column_option("Whether it failed: 1/0, true/false or yes/no."),
    "event_value": _make_repeatable_option("VALUE", "What means failed, if something else."),
    "running_value": _make_repeatable_option(
        "VALUE", "What means still running. Any other value is a competing cause."
    ),
    "unit": _make_column_option("Names the unit, where each has several rows."),
    "machine": _make_column_option("Units with the same value stay in one fold."),
    "start": _make_column_option("The date or meter reading at which the age was 0."),
    "as_of": AsOf,
    "time_unit": Annotated[
        Literal["hours", "days"] | None,
        Option(help="What dates and durations are counted in. Default: hours."),
    ],
    "entry": _make_column_option("The age at which observation began."),
    "remaining": _make_column_option("In a log: the time left, in place of --time."),
    "count": _make_column_option("How many units the row stands for."),
    "weight": _make_column_option("A sampling weight: how many units of the fleet the row represents."),
    "time_lower": _make_column_option(
        "For a failure found at an inspection: the last age known to be sound. 0: never inspected before."
    ),
    "tag": _make_column_option("In a long-format log: names the sensor of each row."),
    "value": _make_column_option("In a long-format log: the reading of the sensor that --tag names."),
    "upper_threshold": _make_repeatable_option("COL=V", "A unit has failed once this reading rises past V."),
    "lower_threshold": _make_repeatable_option("COL=V", "A unit has failed once this reading falls past V."),
    "condition": _make_repeatable_option(
        "COL", "In a log: an operating condition, whose effect is taken out of the readings."
    ),
    "landmark": Annotated[
        float | None, Option(metavar="TIME", help="In a log: forecast from the readings at this time.")
    ],
    "drop": _make_repeatable_option("COL", "Not a feature."),
    "keep": _make_repeatable_option("COL", "A feature, though it looks like an ID, a leak or a role."),
    "categorical": _make_repeatable_option("COL", "Its numbers are labels."),
    "missing_value": _make_repeatable_option("VALUE", "A code, such as -9999, that means a missing value."),
    "sheet": Sheet,
}


def add_column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `**columns` in the signature of `command` by the column options, after its first argument."""
    first_parameter, *other_parameters, _ = inspect.signature(command).parameters.values()
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    column_parameters = [
        inspect.Parameter(name, keyword_only, default=None, annotation=annotation)
        for name, annotation in COLUMN_OPTIONS.items()
    ]
    untyped_command: Any = command
    untyped_command.__signature__ = inspect.Signature(
        [
            first_parameter,
            *column_parameters,
            *(parameter.replace(kind=keyword_only) for parameter in other_parameters),
        ]
    )
    command.__annotations__ |= COLUMN_OPTIONS
    return command
