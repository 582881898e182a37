"""Logs whose rows do not mean what they seem to: one sensor a row, hidden replacements, a false countdown."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.fleet.ambiguity import ColumnOptions, SchemaAmbiguity, SchemaResolution
from harness.fleet.fleet import Fleet, mark_group_ends, mark_group_starts
from harness.fleet.layouts import RoleColumns
from harness.io.cells import has_fractions, read_numbers
from harness.io.table import tokenize_name

SAMPLE_SIZE = 5_000
MIN_ROW_COUNT = 20
_TAG_WORDS = {
    "tag",
    "tagname",
    "sensor",
    "signal",
    "channel",
    "variable",
    "metric",
    "parameter",
    "measurement",
}
# The largest value of a calendar field, such as the hour or the day of the year.
MAX_CALENDAR_VALUE = 366


def detect_long_format(rows: RoleColumns) -> SchemaAmbiguity | None:
    """Detect a log in which one column names the sensor, and another holds the readings of all sensors."""
    columns = rows.columns
    if not columns.unit or columns.layout not in (None, "log") or len(rows.unit) < 4 * (rows.unit.max() + 1):
        return None
    # Whole units, since a file may list all the rows of one sensor before those of the next.
    unit_count = np.searchsorted(np.bincount(rows.unit).cumsum(), SAMPLE_SIZE) + 1
    indices = np.flatnonzero(rows.unit < unit_count)
    indices = indices[np.lexsort((rows.time[indices], rows.unit[indices]))][:SAMPLE_SIZE]
    if len(indices) < MIN_ROW_COUNT:
        return None
    sample = replace(rows.table, cells=rows.table.cells.iloc[indices])
    is_same_unit = np.diff(rows.unit[indices]) == 0
    is_same_time = is_same_unit & (np.diff(rows.time[indices]) == 0)
    is_time_shared = is_same_time.mean() > 0.2
    candidates = columns.list_undeclared(sample.cells)
    tag_like_names = [name for name in candidates if _TAG_WORDS & set(tokenize_name(name))]
    if not (is_time_shared or tag_like_names):
        return None
    numbers = pd.DataFrame({name: read_numbers(sample, name).values for name in candidates})
    sensor_columns = numbers.loc[:, numbers.nunique() >= 10]
    for name in candidates if is_time_shared else tag_like_names:
        codes, tags = pd.factorize(sample.cells[name], use_na_sentinel=False)
        if not 2 <= len(tags) <= len(indices) / 4 or has_fractions(numbers[name].to_numpy()):
            continue
        is_text = numbers[name].isna().all()
        values, is_switch = sensor_columns.drop(columns=name, errors="ignore"), np.diff(codes) != 0
        if is_time_shared:
            # One numeric column, or one that the tag decides, tells sensors from shifts or repeated measurements.
            is_long = is_switch[is_same_time].mean() > 0.9 and (
                name in tag_like_names
                or (is_text and (values.shape[1] == 1 or _is_any_separated(values, codes)))
            )
        else:
            is_long = is_switch[is_same_unit].mean() > 0.2 and values.shape[1] == 1
        if is_long and values.shape[1]:
            examples = ", ".join(f'"{tag}"' for tag in tags[:3])
            text = (
                f'Column "{name}" looks as if it names the sensor of each row ({examples}). Without --tag and '
                "--value, the readings of different sensors would be mixed and averaged."
            )
            options = {"tag": name, "value": str(values.nunique().idxmax())}
            if name in tag_like_names and values.shape[1] == 1:
                return SchemaAmbiguity(text, options)
            choices = [
                SchemaResolution(options, f"if so: {len(tags):,} or more sensors"),
                SchemaResolution(
                    {}, "If all rows measure the same quantities, pass the column to --keep or --drop."
                ),
            ]
            return SchemaAmbiguity(text, choices=choices)
    return None


def _is_any_separated(values: pd.DataFrame, codes: np.ndarray) -> bool:
    """Return whether the groups explain most of the rank variance of one of at most three columns."""
    ranks = values.rank()
    return values.shape[1] <= 3 and bool(
        (ranks.groupby(codes).transform("mean").var() > ranks.var() / 2).any()
    )


def detect_meter_restarts(fleet: Fleet) -> Iterator[SchemaAmbiguity]:
    """Yield an ambiguity for each column of a log that counts up like an age, and restarts within a life."""
    episode, features = fleet.observations.episode, fleet.observations.features
    is_same_life = np.diff(episode) == 0
    for name in fleet.columns.list_undeclared(features.select_dtypes("number")):
        values = features[name].to_numpy()
        steps = np.diff(values[:SAMPLE_SIZE])[is_same_life[: SAMPLE_SIZE - 1]]
        steps = steps[np.isfinite(steps)]
        if len(steps) < MIN_ROW_COUNT or np.mean(steps < 0) > 0.15 or np.mean(steps > 0) < 0.5:
            continue
        is_known = values >= 0
        values, known_episode = values[is_known], episode[is_known]
        is_drop = (np.diff(values) < 0) & (np.diff(known_episode) == 0)
        # A dropout to 0 recovers at the next reading, and a restart does not.
        before, after = values[:-2], np.maximum(values[1:-1], values[2:])
        is_restart = is_drop[:-1] & (after < before / 2) & (known_episode[2:] == known_episode[:-2])
        peaks = before[is_restart]
        if not len(peaks) or len(peaks) < is_drop.sum() / 2 or _is_calendar_field(name, peaks):
            continue
        unit_count = len(np.unique(known_episode[:-2][is_restart]))
        yield _build_restart_ambiguity(
            name, len(peaks), unit_count, len(fleet.episodes.end), {"keep": [name]}
        )


def build_time_restart_ambiguity(rows: RoleColumns, continued_time: np.ndarray) -> SchemaAmbiguity:
    """Build the ambiguity for a log whose --time restarts. `continued_time` counts on across the restarts."""
    offsets = pd.Series((continued_time - rows.time).round(6))
    restart_counts = offsets.groupby(rows.unit).nunique() - 1
    return _build_restart_ambiguity(
        str(rows.columns.time),
        restart_counts.sum(),
        int((restart_counts > 0).sum()),
        len(restart_counts),
        {"layout": "log"},
    )


def _build_restart_ambiguity(
    column: str, restart_count: int, unit_count: int, episode_count: int, same_unit_options: ColumnOptions
) -> SchemaAmbiguity:
    text = (
        f'Column "{column}" counts up like a meter, and restarts {restart_count:,} time(s) in {unit_count:,} '
        "unit(s) with no failure recorded."
    )
    choices = [
        SchemaResolution(
            {},
            "If a restart is a replacement, give each life a name of its own for --unit, and pass the present "
            f"names to --machine: {episode_count + restart_count:,} lives.",
        ),
        SchemaResolution(
            same_unit_options,
            f"if only the meter restarts, and the same unit runs on: {episode_count:,} lives",
        ),
    ]
    return SchemaAmbiguity(text, choices=choices, provisional_options=same_unit_options)


def _is_calendar_field(column: str, peaks: np.ndarray) -> bool:
    is_periodic = len(peaks) > 1 and peaks.std() < 0.1 * peaks.mean()
    is_named = bool({"hour", "day", "week", "month", "weekday", "doy"} & set(tokenize_name(column)))
    return bool(peaks.max() <= MAX_CALENDAR_VALUE and (is_periodic or is_named))


def detect_false_countdown(rows: RoleColumns) -> SchemaAmbiguity | None:
    """Detect a --remaining column that is not the time left until each life's end."""
    if rows.remaining_time is None:
        return None
    order = np.lexsort((rows.time, rows.unit)) if rows.columns.time else rows.unit.argsort(kind="stable")
    unit, time, remaining = rows.unit[order], rows.time[order], rows.remaining_time[order]
    steps = np.diff(remaining)[np.diff(unit) == 0]
    if not len(steps):
        return None
    prefix = f'Column "{rows.columns.remaining}" is given as --remaining, but'
    if rows.columns.time:
        problem = _compare_with_time(unit, time, remaining, steps)
        remedy = (
            "Correct the column or, if each unit's last row is the end of its life, use --event in its place."
        )
    else:
        is_grouped = np.count_nonzero(np.diff(rows.unit)) == rows.unit.max()
        problem = _check_row_order(unit, remaining, steps, is_grouped) or _check_scale(unit, remaining)
        remedy = "Name the column with each reading's age or date with --time."
    return SchemaAmbiguity(f"{prefix} {problem}. {remedy}") if problem else None


def _compare_with_time(
    unit: np.ndarray, time: np.ndarray, remaining: np.ndarray, steps: np.ndarray
) -> str | None:
    if np.mean(steps > 0) > 0.05 or not (steps < 0).any():
        return f"it does not count down: it falls in only {np.mean(steps < 0):.0%} of the steps in --time"
    # Only the last value enters a life's length, so the scale is irrelevant where that is about 0.
    if remaining[mark_group_ends(unit)].max() <= -1.5 * np.median(steps[steps < 0]):
        return None
    is_uncapped = (remaining < remaining[mark_group_starts(unit)][unit])[:-1] & (np.diff(unit) == 0)
    decrease, elapsed = -np.diff(remaining)[is_uncapped].sum(), np.diff(time)[is_uncapped].sum()
    if elapsed > 0 and not 0.8 < decrease / elapsed < 1.25:
        return f"it falls by {decrease / elapsed:.3g} for each unit of --time, where 1 is expected"
    return None


def _check_row_order(
    unit: np.ndarray, remaining: np.ndarray, steps: np.ndarray, is_grouped: bool
) -> str | None:
    """Rows may be shuffled, so only an order that is clearly chronological is evidence."""
    if len(steps) < MIN_ROW_COUNT:
        return None
    if np.mean(steps > 0) > 0.95:
        return "it counts up from each row of a unit to the next, as an age does"
    if is_grouped and np.mean(steps > 0) > 0.2:
        gaps = np.diff(remaining[np.lexsort((remaining, unit))])[np.diff(unit) == 0]
        if np.median(gaps) == 0 or np.isclose(gaps, np.median(gaps), rtol=1e-3).mean() < 0.5:
            return f"it does not count down: it rises in {np.mean(steps > 0):.0%} of the steps between a unit's rows"
    return None


def _check_scale(unit: np.ndarray, remaining: np.ndarray) -> str | None:
    """Detect a fraction of life. It falls faster in a short life, whereas a time falls at one rate in all."""
    by_unit = pd.Series(remaining).groupby(unit).agg(["max", "min", "size"])
    by_unit = by_unit[by_unit["max"] > by_unit["min"]]
    if len(by_unit) < 3 or remaining.max() > 100:
        return None
    scale = 1 if remaining.max() <= 1 else 100
    log_rate_std = np.log((by_unit["max"] - by_unit["min"]) / (by_unit["size"] - 1)).std()
    starts_at_scale = (
        by_unit["max"].median() >= 0.8 * scale and np.log(by_unit["max"]).std() <= log_rate_std / 2
    )
    if starts_at_scale or (scale == 1 and log_rate_std > 0.1):
        kind = "fraction" if scale == 1 else "percentage"
        return f"it looks like a {kind} of each life, which does not say how long the life was"
    return None
