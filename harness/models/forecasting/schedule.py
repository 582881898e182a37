"""Which members to fit within a time budget. Costs are fixed estimates, so no result depends on the clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.features.conditions import MAX_SAMPLED_ROWS
from harness.fleet.fleet import Episodes
from harness.fleet.schema import Threshold
from harness.models.forecasting.forest_member import LIFE_TREES, RATIO_TREES
from harness.models.forecasting.hazard_training import BoostedHazardLearner
from harness.models.forecasting.member import Member, MemberLearner, TrainingSet
from harness.models.forecasting.network_member import NetworkLearner, estimate_step_seconds
from harness.models.forecasting.optimization import BATCH_SIZE, NetworkConfig
from harness.models.forecasting.threshold_member import ThresholdLearner
from harness.models.forecasting.validation import FOLD_COUNT

# The step counts are for a fleet of REFERENCE_EPISODE_COUNT episodes.
NETWORK_CONFIGS = {
    "cautious": NetworkConfig(latent_count=2, step_count=400, noise_std=0.5, sparsity_penalty=0.02),
    "balanced": NetworkConfig(latent_count=3, step_count=1200, noise_std=0.25, sparsity_penalty=0.003),
    "detailed": NetworkConfig(latent_count=6, step_count=1600, noise_std=0.08, sparsity_penalty=0.003),
}
REFERENCE_EPISODE_COUNT = 150
MIN_STEP_COUNT = 100
MIN_ENSEMBLE_SIZE = 3
# Fractions of the training time. The networks get the rest.
VALIDATION_FRACTION, REGIME_FRACTION, FOREST_FRACTION, MAX_PREPROCESSING_FRACTION = 0.05, 0.1, 0.1, 0.25
THRESHOLD_FRACTION, SOLE_THRESHOLD_FRACTION = 0.2, 0.5
# The boosted hazard's fraction rises with the log's rows, since it gains most from a large log.
HAZARD_FRACTIONS, HAZARD_ROW_COUNTS = (0.08, 0.42), (100_000, 1_000_000)
# With less training time, a member would not repay the import of its library.
MIN_SECONDS_FOR_FOREST, MIN_SECONDS_FOR_HAZARD = 1.5, 4.0
FINAL_TO_FOLD_RATIO = 2.0  # of the time for a tree member's fit
PREPROCESSING_SECONDS_PER_CELL = 4e-8  # of one fit's preprocessing, for each cell of the log
REGIME_SECONDS_PER_CELL, MIN_REGIME_ROWS = 5e-7, 5000  # of one fit of the operating regimes
VALIDATION_ROWS_PER_SECOND, MIN_VALIDATION_ROWS, MAX_VALIDATION_ROWS = 250, 1500, 30_000


class _ObservedOutcomeLearner(NamedTuple):
    """Fits `learner` on the observed `episodes`, even where censored lives were completed for the other members."""

    learner: MemberLearner
    episodes: Episodes

    @property
    def name(self) -> str:
        return self.learner.name

    def fit(self, data: TrainingSet, seconds: float, seed: int) -> Member | None:
        episodes, inputs = self.episodes, data.inputs
        remaining_time, failed = episodes.end[inputs.episode] - inputs.age, episodes.failed[inputs.episode]
        return self.learner.fit(
            data._replace(remaining_time=remaining_time, failed=failed, episodes=episodes), seconds, seed
        )


class ScheduledLearner(NamedTuple):
    """A candidate member, with the CPU time for its fit on each split and for its final fit."""

    learner: MemberLearner
    fold_seconds: float
    final_seconds: float

    @staticmethod
    def from_total(learner: MemberLearner, seconds: float) -> ScheduledLearner:
        """Divide `seconds` among all of the learner's fits."""
        fold_seconds = seconds / (FOLD_COUNT + FINAL_TO_FOLD_RATIO)
        return ScheduledLearner(learner, fold_seconds, FINAL_TO_FOLD_RATIO * fold_seconds)


class TrainingSchedule(NamedTuple):
    """The candidates to cross-validate, and the sizes of their data.

    Attributes
    ----------
    networks : list of ScheduledLearner
        Alternatives, of which the stack takes one. If there are none, `others` is one member that needs no stack.
    others : list of ScheduledLearner
    max_sample_count : int
        Of a `TrainingSet`.
    max_validation_row_count : int
    episode_fraction : float
        The fraction of the episodes whose readings the members are fitted on. It is below 1 only if preprocessing
        them all would not fit in the time.
    regime_stride : int
        The operating regimes are fitted on one in this many of those episodes.
    """

    networks: list[ScheduledLearner]
    others: list[ScheduledLearner]
    max_sample_count: int
    max_validation_row_count: int
    episode_fraction: float
    regime_stride: int

    @property
    def candidates(self) -> dict[str, ScheduledLearner]:
        """All candidates, by name."""
        return {candidate.learner.name: candidate for candidate in self.networks + self.others}

    @staticmethod
    def from_budget(
        seconds: float,
        episodes: Episodes,
        row_count: int,
        column_count: int,
        thresholds: Sequence[Threshold] = (),
    ) -> TrainingSchedule:
        """Divide `seconds` among the members. With `thresholds` and few failures, only that member is fitted."""
        full_seconds = (FOLD_COUNT + 1) * PREPROCESSING_SECONDS_PER_CELL * row_count * max(column_count, 1)
        # The floor keeps a small log whole under any budget.
        preprocessing_seconds = min(full_seconds, max(MAX_PREPROCESSING_FRACTION * seconds, 0.5))
        episode_fraction = preprocessing_seconds / full_seconds
        fractions: list[tuple[MemberLearner, float]] = []
        if thresholds:
            fractions.append(
                (_ObservedOutcomeLearner(ThresholdLearner(thresholds), episodes), THRESHOLD_FRACTION)
            )
        if seconds >= MIN_SECONDS_FOR_FOREST:
            fractions += [(LIFE_TREES, FOREST_FRACTION), (RATIO_TREES, FOREST_FRACTION)]
        if seconds >= MIN_SECONDS_FOR_HAZARD:
            fractions.append(
                (BoostedHazardLearner(), np.interp(row_count, HAZARD_ROW_COUNTS, HAZARD_FRACTIONS))
            )
        fitting_seconds = max(seconds - preprocessing_seconds, 0)
        network_fraction = (
            1 - VALIDATION_FRACTION - REGIME_FRACTION - sum(fraction for _, fraction in fractions)
        )
        networks, step_count = _schedule_networks(
            network_fraction * fitting_seconds, len(episodes.end), column_count
        )
        if thresholds and ThresholdLearner.is_sufficient_alone(episodes):
            networks, fractions = [], [(ThresholdLearner(thresholds), SOLE_THRESHOLD_FRACTION)]
        return TrainingSchedule(
            networks,
            [
                ScheduledLearner.from_total(learner, fraction * fitting_seconds)
                for learner, fraction in fractions
            ],
            BATCH_SIZE * step_count // 8,  # the optimizer would rarely draw each of more samples
            int(np.clip(VALIDATION_ROWS_PER_SECOND * seconds, MIN_VALIDATION_ROWS, MAX_VALIDATION_ROWS)),
            episode_fraction,
            _compute_regime_stride(seconds, episode_fraction * row_count, column_count),
        )


def _compute_regime_stride(seconds: float, row_count: float, column_count: int) -> int:
    """Return the stride with which all fits of the operating regimes take at most `REGIME_FRACTION` of the time."""
    row_seconds = (FOLD_COUNT + 1) * REGIME_SECONDS_PER_CELL * max(column_count, 1)
    max_row_count = max(REGIME_FRACTION * seconds / row_seconds, MIN_REGIME_ROWS)
    return 1 if max_row_count >= MAX_SAMPLED_ROWS else int(np.ceil(row_count / max_row_count))


def _schedule_networks(
    seconds: float, episode_count: int, column_count: int
) -> tuple[list[ScheduledLearner], int]:
    """Return the networks, and their steps on one split. A small budget fits one configuration, not three badly."""
    step_seconds = estimate_step_seconds(column_count)
    step_budget, configs = seconds / step_seconds, NETWORK_CONFIGS
    if step_budget < _count_required_steps(configs) / 2:
        configs = {"balanced": NETWORK_CONFIGS["balanced"]}
    size_factor = float(np.clip(np.sqrt(episode_count / REFERENCE_EPISODE_COUNT), 0.5, 4))
    factor = min(size_factor, step_budget / _count_required_steps(configs))
    configs = {
        name: config._replace(step_count=max(int(factor * config.step_count), MIN_STEP_COUNT))
        for name, config in configs.items()
    }
    split_step_count = sum(config.step_count for config in configs.values())
    final_step_count = step_budget - FOLD_COUNT * split_step_count
    return [
        ScheduledLearner(
            NetworkLearner(f"{name} networks", config),
            config.step_count * step_seconds,
            max(final_step_count, MIN_ENSEMBLE_SIZE * config.step_count + 1) * step_seconds,
        )
        for name, config in configs.items()
    ], split_step_count


def _count_required_steps(configs: dict[str, NetworkConfig]) -> int:
    """Return the steps of cross-validation and of the smallest ensemble of the costliest configuration."""
    step_counts = [config.step_count for config in configs.values()]
    return FOLD_COUNT * sum(step_counts) + MIN_ENSEMBLE_SIZE * max(step_counts)
