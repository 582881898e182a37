"""The baseline forecast, which depends only on a unit's age."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.survival.kaplan_meier import fit_kaplan_meier
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

AGE_BASELINE_NAME = "age alone"
AGE_BASELINE_KEYS = ("ages", "hazard", "late_rate")  # stored, in the order of the fields


class AgeBaseline(NamedTuple):
    """A cumulative hazard that is linear between `ages`, and has the slope `tail_hazard_rate` after the last."""

    ages: np.ndarray
    cumulative_hazard: np.ndarray
    tail_hazard_rate: np.ndarray

    def predict_survival(self, age: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the probability of surviving `times` beyond each `age`, of shape (n_ages, n_times)."""
        return np.exp(
            self._compute_cumulative_hazard(age[:, None])
            - self._compute_cumulative_hazard(age[:, None] + times)
        )

    def _compute_cumulative_hazard(self, age: np.ndarray) -> np.ndarray:
        return np.interp(age, self.ages, self.cumulative_hazard) + self.tail_hazard_rate * (
            age - self.ages[-1]
        ).clip(0)

    @staticmethod
    def from_arrays(arrays: Arrays) -> AgeBaseline:
        """Validate and rebuild a stored baseline."""
        ages = get_validated_array(arrays, "ages", None)
        hazard = get_validated_array(arrays, "hazard", len(ages))
        tail_hazard_rate = get_validated_array(arrays, "late_rate")
        if not len(ages) or (np.diff(ages) < 0).any() or (np.diff(hazard) < 0).any() or tail_hazard_rate < 0:
            raise make_corrupt_model_error("hazard", "must be non-decreasing in age")
        return AgeBaseline(ages, hazard, tail_hazard_rate)


def fit_age_baseline(episodes: Episodes) -> AgeBaseline:
    """Fit a smoothed Kaplan-Meier estimate with delayed entry, which is stable for few episodes.

    The unit to be forecast is added to every risk set, so the last survivor's failure does not bring survival to 0.
    Each hazard increment is spread linearly towards the adjacent failure ages. Where failures are tied, as at
    scheduled inspections, it is spread over a shorter interval that ends at the failure age.
    """
    episodes = episodes.select_rows(episodes.end > episodes.entry)
    ages, failure_counts, at_risk_counts, _ = fit_kaplan_meier(episodes.end, episodes.failed, episodes.entry)
    if not len(ages):
        return AgeBaseline(np.array([episodes.end.max(initial=0.0)]), np.zeros(1), np.array(0.0))
    weighted = fit_kaplan_meier(episodes.end, episodes.failed, episodes.entry, sample_weight=episodes.weight)
    hazard_increments = -np.log1p(-weighted.hazard * at_risk_counts / (at_risk_counts + 1))
    gaps = np.diff(ages) if len(ages) > 1 else ages - episodes.entry.min()
    gap_before = np.append(min(gaps[0], ages[0] - episodes.entry.min()), gaps)[: len(ages)]
    gap_after = np.append(gaps, gaps[-1])[-len(ages) :] * (failure_counts == 1)
    knots = np.column_stack(
        [ages - gap_before / (2 * failure_counts), ages + gap_after / (2 * failure_counts)]
    ).ravel()
    knots = np.maximum.accumulate(np.append(knots, episodes.end.max()))
    hazard = np.repeat(np.append(0, np.cumsum(hazard_increments)), 2)[1:]
    # Beyond the oldest episode, the hazard rate over the last three failure ages is extrapolated.
    tail_start = 2 * max(len(ages) - 3, 0)
    return AgeBaseline(
        knots, hazard, np.array((hazard[-1] - hazard[tail_start]) / (knots[-1] - knots[tail_start]))
    )


class StratifiedAgeBaseline(NamedTuple):
    """An age baseline for each stratum, such as a component, and a pooled one for rows in no known stratum.

    Attributes
    ----------
    pooled : AgeBaseline
    column_indices : ndarray of int, of shape (n_stratum_columns,)
        The encoded columns whose values define the strata. May be empty.
    keys : ndarray of shape (n_strata, n_stratum_columns)
        Those values in each stratum.
    strata : sequence of AgeBaseline
    """

    pooled: AgeBaseline
    column_indices: np.ndarray
    keys: np.ndarray
    strata: Sequence[AgeBaseline]

    def predict_survival(self, values: np.ndarray, age: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return survival of shape (n_rows, n_times), for encoded `values` of shape (n_rows, n_columns)."""
        survival = self.pooled.predict_survival(age, times)
        for key, baseline in zip(self.keys, self.strata, strict=True):
            is_in_stratum = (values[:, self.column_indices] == key).all(axis=1)
            survival[is_in_stratum] = baseline.predict_survival(age[is_in_stratum], times)
        return survival

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the baselines under their stored keys."""
        arrays = {"stratum_columns": self.column_indices, "stratum_keys": self.keys}
        for index, baseline in enumerate(self.strata):
            arrays |= add_prefix(f"stratum{index}", name_fields(baseline, AGE_BASELINE_KEYS))
        return arrays | name_fields(self.pooled, AGE_BASELINE_KEYS)

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> StratifiedAgeBaseline:
        """Validate and rebuild what `to_arrays` returned."""
        column_indices = get_validated_array(arrays, "stratum_columns", None).astype(np.int64)
        if not np.isin(column_indices, range(column_count)).all():
            raise make_corrupt_model_error("stratum_columns", f"must be indices below {column_count}")
        keys = get_validated_array(arrays, "stratum_keys", None, len(column_indices))
        strata = [
            AgeBaseline.from_arrays(select_prefix(f"stratum{index}", arrays)) for index in range(len(keys))
        ]
        return StratifiedAgeBaseline(AgeBaseline.from_arrays(arrays), column_indices, keys, strata)


def fit_stratified_age_baseline(
    telemetry: TelemetryMatrix, episodes: Episodes, episode_indices: np.ndarray, column_indices: Sequence[int]
) -> StratifiedAgeBaseline:
    """Fit on the episodes at `episode_indices`, in the strata that their first rows have in `column_indices`.

    A stratum without a failure takes the pooled baseline, because its own would forecast no failure ever.
    """
    episodes, columns = episodes.select_rows(episode_indices), np.array(column_indices, np.int64)
    values = telemetry.values[np.ix_(telemetry.episode.searchsorted(episode_indices), columns)]
    is_keyed = episodes.failed & np.isfinite(values).all(axis=1)
    keys = np.unique(values[is_keyed], axis=0) if len(columns) else np.empty((0, 0))
    strata = [fit_age_baseline(episodes.select_rows((values == key).all(axis=1))) for key in keys]
    return StratifiedAgeBaseline(fit_age_baseline(episodes), columns, keys, strata)
