"""Evidence that a table's rows are not one each for the units of a fleet."""

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import scipy
from pandas.util import hash_array, hash_pandas_object

from harness.fleet.ambiguity import SchemaAmbiguity, SchemaResolution
from harness.fleet.fleet import Fleet, mark_group_starts
from harness.fleet.layouts import RoleColumns
from harness.fleet.schema import LAYOUTS_BY_OPTION
from harness.io.table import tokenize_name
from harness.utils.sampling import sample_evenly

SAMPLE_SIZE = 20_000
SIGNIFICANCE_LEVEL = 1e-6
MIN_ROW_COUNT = 20
MIN_DUPLICATE_COUNT, MIN_DUPLICATE_FRACTION = 5, 0.02
# Columns are not independent, so duplicates must exceed the number expected by chance by this factor.
MIN_DUPLICATE_EXCESS = 5
# Units that would outlast the records if the table were complete. None does with probability e**-8.
MIN_EXPECTED_SURVIVORS = 8
HOURS_IN_AGE_UNITS = (1, 24, 24 * 7, 24 * 365.25 / 12, 24 * 365.25)
_WEIGHT = "(weights?|wts?|wgts?|w)"
_SAMPLING_WEIGHT_NAME = re.compile(
    rf"(.* )?((sampl\w*|samp|survey|svy|design|case|probability|prob|ip|expansion) ?{_WEIGHT}"
    rf"|{_WEIGHT} sampl\w*|ipw|pweight|(expansion|raising) factor|(sampling|inclusion) (prob\w*|fraction))( .*)?"
)
_WEIGHT_NAME = re.compile(rf"(.* )?{_WEIGHT}( .*)?")


def detect_sampling_weights(fleet: Fleet) -> Iterator[SchemaAmbiguity]:
    """Yield an ambiguity for each column that looks like sampling weights, by its name or its values."""
    if fleet.columns.weight:
        return
    episode, features = fleet.observations.episode, fleet.observations.features
    indices = sample_evenly(np.flatnonzero(mark_group_starts(episode)), SAMPLE_SIZE)
    failed = fleet.episodes.failed[episode[indices]]
    for name in fleet.columns.list_undeclared(features.select_dtypes("number")):
        values = features[name].to_numpy()[indices]
        if not (values > 0).all() or not np.ptp(values) or not _are_weights(name, values, failed):
            continue
        are_probabilities = values.max() <= 1 and values[failed].sum() > values.mean() * failed.sum()
        weights = 1 / values if are_probabilities else values
        text = (
            f'Column "{name}" looks like sampling weights. With them, {np.average(failed, weights=weights):.1%} of '
            f"the fleet failed; without them, {failed.mean():.1%}. Ignoring the weights would bias every "
            "probability."
        )
        if fleet.layout not in LAYOUTS_BY_OPTION["weight"]:
            remedy = SchemaResolution(
                {},
                f"If the units are a weighted sample, use the whole fleet or a simple random sample of it: "
                f"--weight does not apply to a {fleet.layout}.",
            )
        elif are_probabilities:
            remedy = SchemaResolution(
                {},
                "If it holds sampling probabilities, replace each by its inverse, and pass it to --weight.",
            )
        else:
            remedy = SchemaResolution({"weight": name}, "if each row represents that many units of the fleet")
        choices = [
            remedy,
            SchemaResolution({}, "If the column holds no sampling weights, pass it to --keep or --drop."),
        ]
        yield SchemaAmbiguity(text, choices=choices, provisional_options={"drop": [name]})


def _are_weights(column: str, values: np.ndarray, failed: np.ndarray) -> bool:
    phrase = " ".join(tokenize_name(column))
    is_constant_in_failures = len(np.unique(values[failed])) == 1
    if _SAMPLING_WEIGHT_NAME.fullmatch(phrase):
        return True
    if min(failed.sum(), (~failed).sum()) < 5:
        return False
    if _WEIGHT_NAME.fullmatch(phrase):
        # A physical weight does not have a few values that the outcome decides.
        is_survivor_heavier = np.mean(values[~failed] > np.quantile(values[failed], 0.9)) > 0.5
        is_discrete = len(np.unique(values)) <= len(values) / 10
        return bool(is_survivor_heavier and (is_discrete or is_constant_in_failures))
    # Every failure is kept, and survivors are subsampled. A status coded as 1 and 2 is not that.
    survivors = values[~failed]
    return bool((values[failed] == 1).all() and np.mean(survivors > 1) > 0.9 and (survivors != 2).any())


def detect_missing_survivors(
    fleet: Fleet, start: np.ndarray | None, as_of: float | None, dates: Mapping[str, np.ndarray]
) -> Iterator[SchemaAmbiguity]:
    """Yield an ambiguity if every life failed, and the dates show that longer lives had no time to be recorded.

    In a complete run-to-failure test, the length of a life does not depend on when it began.

    Parameters
    ----------
    fleet : Fleet
        In the lives layout.
    start : ndarray of shape (n_lives,) or None
        The value of --start, in the unit of the ages.
    as_of : float or None
        The end of the records, on the same clock.
    dates : mapping of str to ndarray of shape (n_lives,)
        The columns of dates that have no role.
    """
    episodes = fleet.episodes
    if not episodes.failed[episodes.frequency > 0].all():
        return
    if start is not None:
        survivor_count = _estimate_survivors(start, episodes.end, as_of)
        column = fleet.columns.start
        if_complete = "If every unit did fail, and the records end later, give their end with --as-of."
    else:
        # The unit of the ages is unknown. For a complete table, the estimate is near 1 in any unit.
        estimates = [
            (_estimate_survivors(dates[name] / hours, episodes.end), name)
            for name in fleet.columns.list_undeclared(dates)
            for hours in HOURS_IN_AGE_UNITS
        ]
        survivor_count, column = max(estimates, default=(0.0, None))
        if_complete = f'If every unit did fail, pass "{column}" to --drop.'
    if survivor_count < MIN_EXPECTED_SURVIVORS:
        return
    text = (
        f"All {fleet.episode_count:,} lives end in failure, but a complete "
        f'fleet that started at "{column}" would have units '
        "still running at the end of the records. Are the survivors missing?"
    )
    if_incomplete = (
        "If the table lists only failures, add the units that are still running: without them, every failure "
        "probability is too high."
    )
    yield SchemaAmbiguity(
        text, choices=[SchemaResolution({}, if_incomplete), SchemaResolution({}, if_complete)]
    )


def _estimate_survivors(start: np.ndarray, ages: np.ndarray, records_end: float | None = None) -> float:
    """Return how many units would outlast the records, if each drew its life from all the `ages`."""
    is_known = np.isfinite(start)
    start, ages = start[is_known], ages[is_known]
    follow_up = ((start + ages).max(initial=-np.inf) if records_end is None else records_end) - start
    # The tolerance keeps rounding from counting the lives that end exactly with the records.
    return float(
        (1 - np.searchsorted(np.sort(ages), follow_up * (1 + 1e-6), "right") / max(len(ages), 1)).sum()
    )


def detect_duplicate_rows(rows: RoleColumns, features: pd.DataFrame) -> Iterator[SchemaAmbiguity]:
    """Yield an ambiguity if more rows are identical than the resolution of their columns explains.

    Parameters
    ----------
    rows : RoleColumns
        One for each life.
    features : DataFrame of shape (n_rows, n_features)
        The usable features, in the order of `rows`. IDs are not among them, since a join may renumber rows.
    """
    if rows.columns.unit:
        features = features.set_axis(range(features.shape[1]), axis=1).assign(unit=rows.unit)
    if rows.frequency is not None or not features.shape[1]:
        return
    # Sampling by content keeps the copies of a row together.
    stride = math.ceil(len(features) / SAMPLE_SIZE)
    keys = hash_array(rows.time, categorize=False) + _hash_rows(features.iloc[:, :1])
    indices = np.flatnonzero(keys % np.uint64(stride) == 0)
    if len(indices) - len(pd.unique(keys[indices])) < MIN_DUPLICATE_COUNT:
        return
    outcomes = pd.DataFrame({"time": rows.time[indices], "cause": rows.cause[indices]})
    if rows.entry is not None:
        outcomes["entry"] = rows.entry[indices]
    hashes = pd.DataFrame({"features": _hash_rows(features.iloc[indices]), "outcome": _hash_rows(outcomes)})
    # The survivors of one batch share its features and its age, so they count only if features identify a row.
    distinct = hashes.drop_duplicates()
    is_identifying = distinct["features"].nunique() >= 0.98 * len(distinct)
    subsets = [hashes[rows.cause[indices] > 0], *([hashes] if is_identifying else [])]
    if not any(_has_excess_duplicates(subset, stride) for subset in subsets):
        return
    is_copy = hashes.duplicated().to_numpy()
    first_copy = is_copy.argmax()
    original = (hashes == hashes.iloc[first_copy]).all(axis=1).to_numpy().argmax()
    copy_number, original_number = rows.table.cells.index[indices[[first_copy, original]]]
    text = (
        f"{'About ' if stride > 1 else ''}{is_copy.sum() * stride:,} of the {len(features):,} rows duplicate another "
        f"in the time, the event and every feature (row {copy_number} repeats row {original_number}), far more than "
        "chance explains. Copies count twice, and inflate the scores when they fall into different folds."
    )
    choices = [
        SchemaResolution({}, "If they are copies, as from a join or a repeated export, remove them."),
        SchemaResolution(
            {},
            "If they are different units, give each row a name of its own, and pass that column to --unit.",
        ),
    ]
    yield SchemaAmbiguity(text, choices=choices)


def _hash_rows(frame: pd.DataFrame) -> np.ndarray:
    return hash_pandas_object(frame, index=False, categorize=False).to_numpy()


def _count_pairs(group_sizes: pd.Series) -> float:
    return float((group_sizes * (group_sizes - 1) / 2).sum())


def _has_excess_duplicates(hashes: pd.DataFrame, stride: int) -> bool:
    """Compare the duplicated rows with the number expected if features and outcomes coincide independently."""
    multiplicities = hashes.value_counts()
    distinct, duplicate_count = multiplicities.index.to_frame(index=False), int((multiplicities > 1).sum())
    if len(distinct) < MIN_ROW_COUNT or duplicate_count < max(
        MIN_DUPLICATE_COUNT, MIN_DUPLICATE_FRACTION * len(distinct)
    ):
        return False
    same_features, same_outcome = (
        _count_pairs(distinct[name].value_counts()) for name in ("features", "outcome")
    )
    # In a 2 x 2 table of pairs, independence gives the cell in which both agree from the other three.
    neither = math.comb(len(distinct), 2) - same_features - same_outcome
    expected = stride * (same_features + 1) * (same_outcome + 1) / max(neither, 1)
    return bool(
        duplicate_count > MIN_DUPLICATE_EXCESS * expected
        and scipy.special.pdtrc(duplicate_count - 1, expected) < SIGNIFICANCE_LEVEL
    )
