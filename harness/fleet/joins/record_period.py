"""The period that the failure records cover. Time outside it would count as time without a failure."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.fleet.ambiguity import SchemaAmbiguity, SchemaResolution
from harness.fleet.causes import CENSORED
from harness.fleet.joins.tables import FleetTables
from harness.fleet.joins.timeline import Timeline
from harness.io.times import TimeKind

# The first failures predate the records if they are at most this fraction, and this many times sparser.
MAX_LEAD_IN_FRACTION, LEAD_IN_GAP_RATIO = 0.05, 10
# A period in which this many failures are missing was not recorded. None occurs with probability e**-7.
MIN_MISSING_FAILURE_COUNT = 7
# Readings and failures cover different periods if the difference is this many failures, and this fraction of all.
MIN_MISMATCH_COUNT, MIN_MISMATCH_FRACTION = 14, 0.2


def infer_records_start(lives: pd.DataFrame) -> float | None:
    """Return the time at which failures began to be recorded, if the lives show that earlier ones are missing.

    Starting observation late loses data but adds no bias, whereas counting unrecorded years as years without a
    failure makes every unit look durable.

    Parameters
    ----------
    lives : DataFrame
        From `build_lives`, with every unit observed from its start.
    """
    lives = lives[lives["has_origin"]]
    if not (lives["cause"] != CENSORED).any():
        return None
    first_time, missing_count = _estimate_missing_lead_in(lives)
    return first_time if missing_count > MIN_MISSING_FAILURE_COUNT else None


def detect_period_mismatch(
    tables: FleetTables, timeline: Timeline, lives: pd.DataFrame
) -> Iterator[SchemaAmbiguity]:
    """Yield an ambiguity for each end at which dated readings and failures seem to cover different periods.

    Parameters
    ----------
    tables : FleetTables
        An end that `records_start`, `entry`, `as_of` or `last_seen` declares is not checked.
    timeline : Timeline
    lives : DataFrame
        From `build_lives`, with at least one failure.
    """
    failures, register = tables.config.failures, tables.config.attributes
    if not timeline.readings or tables.kind is not TimeKind.DATE or not failures or failures.at:
        return
    failure_times = lives["end"][lives["cause"] != CENSORED]
    min_count = max(MIN_MISMATCH_COUNT, MIN_MISMATCH_FRACTION * len(failure_times))
    first_reading, last_reading = timeline.readings.age.min(), timeline.readings.age.max()

    def build_choice(setting: str, time: float, condition: str) -> SchemaResolution:
        return SchemaResolution({}, f'{condition}, set {setting} = "{tables.format_time(time)}".')

    if tables.records_start is None and not (register and register.entry):
        first_failure, missing_count = _estimate_missing_lead_in(lives)
        if missing_count > min_count:
            yield SchemaAmbiguity(
                f"The readings begin on {tables.format_time(first_reading)}, but the failures only on "
                f"{tables.format_time(first_failure)}. About {missing_count:,.0f} were to be expected in between. "
                "Declare at the top of the fleet file when failures began to be recorded.",
                choices=[
                    build_choice("records_start", first_failure, "If earlier failures are not listed"),
                    build_choice("records_start", first_reading, "If none occurred"),
                ],
            )
    if tables.as_of is not None or (register and register.last_seen):
        return
    last_failure = failure_times.max()
    if (missing_count := _estimate_failure_count(lives, -np.inf, last_failure)) > min_count:
        yield SchemaAmbiguity(
            f"The failures end on {tables.format_time(last_failure)}, but the readings only on "
            f"{tables.format_time(last_reading)}. About {missing_count:,.0f} failures were to be expected in between.",
            choices=[
                SchemaResolution({"as_of": tables.format_time(last_failure)}, "if later ones are not listed"),
                SchemaResolution({"as_of": tables.format_time(last_reading)}, "if none occurred"),
            ],
        )
    # A failure may follow its unit's last reading by about one interval.
    steps = np.diff(timeline.readings.age)[np.diff(timeline.readings.episode) == 0]
    if (late_count := (failure_times > last_reading + steps.max(initial=0)).sum()) > min_count:
        yield SchemaAmbiguity(
            f"{late_count:,} failures are later than the fleet's last reading, on {tables.format_time(last_reading)}. "
            "Units are known to run only until their last records, so every failure probability would be too high.",
            choices=[
                SchemaResolution({"as_of": tables.format_time(last_reading)}, "to ignore the later failures"),
                SchemaResolution(
                    {},
                    "To use them, name the date until which each unit ran, with last_seen in [attributes].",
                ),
            ],
        )


def _estimate_missing_lead_in(lives: pd.DataFrame) -> tuple[float, float]:
    """Return the time of the first regular failure, and how many failures are clearly missing before it."""
    times = np.sort(lives["end"][lives["cause"] != CENSORED])
    lead_in_limit = int(MAX_LEAD_IN_FRACTION * len(times))
    regular_gap = (times[3 * lead_in_limit] - times[lead_in_limit]) / max(2 * lead_in_limit, 1)
    long_gaps = np.flatnonzero(np.diff(times[: lead_in_limit + 1]) > LEAD_IN_GAP_RATIO * 3 * regular_gap)
    lead_in_count = long_gaps[-1] + 1 if len(long_gaps) else 0
    first_time = float(times[lead_in_count])
    return first_time, _estimate_failure_count(lives, first_time, np.inf) - 3 * lead_in_count


def _estimate_failure_count(lives: pd.DataFrame, start: float, stop: float) -> float:
    """Return the failures expected outside the period (`start`, `stop`], by the Nelson-Aalen hazard within it."""
    origin, entry, end = (lives[name].to_numpy() for name in ("origin", "entry", "end"))
    entry_ages, end_ages = (time.clip(start, stop).clip(entry, end) - origin for time in (entry, end))
    is_inside = (end > start) & (entry < stop)
    failure_ages = np.sort(end_ages[(lives["cause"] != CENSORED).to_numpy() & is_inside & (end <= stop)])
    entered_count, ended_count = (
        np.sort(ages[is_inside]).searchsorted(failure_ages) for ages in (entry_ages, end_ages)
    )
    hazard = np.append(0, np.cumsum(1 / np.maximum(entered_count - ended_count, 1)))

    def sum_hazard(ages: np.ndarray) -> float:
        return float(hazard[failure_ages.searchsorted(ages, "right")].sum())

    return (
        sum_hazard(end - origin) - sum_hazard(end_ages) + sum_hazard(entry_ages) - sum_hazard(entry - origin)
    )
