"""Splitting a log by unit, and scoring forecasts at the readings of held-out units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.metrics.outcomes import Outcomes
from harness.metrics.registry import METRICS
from harness.metrics.scorers import HorizonScorer
from harness.model_selection.confidence_intervals import compute_margin
from harness.model_selection.splitters import GroupKFold
from harness.survival.kaplan_meier import compute_log_survival_decrements, fit_kaplan_meier
from harness.survival.prediction import SurvivalPrediction
from harness.survival.split import Split

FOLD_COUNT = 5
BRIER = "brier"
MIN_ROWS_PER_EPISODE = 20  # so that a sampled episode still shows when its alarm is raised
HORIZON_COUNT = 24
# A horizon is scored for a row only if a unit of that age stays uncensored until then with this probability.
MIN_CENSORING_SURVIVAL = 0.05


class BrierSkillScore(NamedTuple):
    """The fraction by which a model lowers the age baseline's Brier score, with a 95% interval over units."""

    estimate: float
    low: float
    high: float


NO_SKILL = BrierSkillScore(0.0, 0.0, 0.0)


class ValidationResult(NamedTuple):
    """Held-out forecasts at the validation rows, which are at risk and in the log's order."""

    rows: np.ndarray  # of the log; empty if it has a single unit
    episode: np.ndarray
    age: np.ndarray
    remaining_time: np.ndarray  # until the episode's end
    failed: np.ndarray
    weight: np.ndarray  # the inverse of the episode's sampling probability: 1, unless the log is large
    times: np.ndarray
    curves: np.ndarray  # (n_rows, n_times), from the selected candidate
    age_curves: np.ndarray  # from the age baseline
    scores: dict[str, dict[str, float]]  # by candidate and then by metric; NaN if there are no rows
    selected_candidate: str
    skill_score: BrierSkillScore  # of the selected candidate, so NO_SKILL for the age baseline
    weights: dict[str, float]  # of each candidate that the final model uses
    # Censored episodes whose outcomes above were drawn from a forecast, because of preventive replacement.
    completed_episodes: np.ndarray = np.empty(0, np.int64)


def split_episodes(episodes: Episodes, seed: int) -> list[Split]:
    """Return splits of episode indices that keep each unit in one fold, stratified by failure."""
    splits = GroupKFold(FOLD_COUNT).split_outcomes(episodes.failed, episodes.unit, seed)
    return [split._replace(train=np.sort(split.train)) for split in splits]


def sample_validation_rows(
    telemetry: TelemetryMatrix,
    episodes: Episodes,
    at_risk_rows: np.ndarray,
    max_row_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows of each episode, and their weights. A large fleet's episodes are subsampled."""
    row_count, episode_count = len(at_risk_rows), len(episodes.end)
    if row_count <= max_row_count:
        return at_risk_rows, np.ones(row_count)
    max_stride = row_count // (MIN_ROWS_PER_EPISODE * episode_count)
    stride = max(1, min(-(-row_count // max_row_count), max_stride))
    offsets = rng.integers(stride, size=episode_count)[telemetry.episode[at_risk_rows]]
    rows = at_risk_rows[(at_risk_rows + offsets) % stride == 0]
    # Failed episodes are the most informative, so they get half of the rows, or all that censored ones leave.
    counts_by_status = np.bincount(episodes.failed[telemetry.episode[rows]], minlength=2)
    quotas = np.maximum(max_row_count / 2, max_row_count - counts_by_status[::-1])
    probability = np.minimum(quotas / np.maximum(counts_by_status, 1), 1)[episodes.failed.astype(np.int64)]
    rows = rows[(rng.random(episode_count) < probability)[telemetry.episode[rows]]]
    return rows, 1 / probability[telemetry.episode[rows]]


def resample_to_equal_weights(episode: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a mask of validation rows that undoes the oversampling of failed episodes in a large fleet."""
    uniform_draws = np.random.RandomState(1).random(episode.max(initial=0) + 1)[episode]
    return uniform_draws < weight / weight.max(initial=1)


class LandmarkBrierScorer:
    """The Brier score at `horizons`, with censoring weights conditional on each row's age.

    The horizons and weights come from all episodes' outcomes. They define the metric, and never reach a model.

    Attributes
    ----------
    horizons : ndarray of shape (n_horizons,)
        By default, quantiles of the remaining time.
    survived, weights : ndarray of shape (n_rows, n_horizons)
        Whether each row's unit outlived each horizon, and that outcome's weight. The weights sum to at most 1.
    """

    def __init__(
        self,
        telemetry: TelemetryMatrix,
        episodes: Episodes,
        rows: np.ndarray,
        weight: np.ndarray,
        horizons: np.ndarray | None = None,
    ) -> None:
        episode, age = telemetry.episode[rows], telemetry.age[rows, None]
        end, failed = episodes.end[episode, None], episodes.failed[episode, None]
        self._unit = np.unique(episodes.unit[episode], return_inverse=True)[1]
        levels = (np.arange(HORIZON_COUNT) + 0.5) / HORIZON_COUNT
        self.horizons = np.quantile(end - age, levels) if horizons is None else horizons
        horizon_age = age + self.horizons
        self.survived = np.where(failed, end > horizon_age, end >= horizon_age)
        log_uncensored_now = _compute_log_censoring_survival(episodes, age, "right")
        uncensored_at_horizon, uncensored_at_outcome = (
            np.exp(_compute_log_censoring_survival(episodes, ages, "left") - log_uncensored_now)
            for ages in (horizon_age, np.minimum(horizon_age, end))
        )
        is_scored = (uncensored_at_horizon >= MIN_CENSORING_SURVIVAL) & (self.survived | failed)
        self.weights = weight[:, None] * is_scored / np.maximum(uncensored_at_outcome, MIN_CENSORING_SURVIVAL)
        self.weights /= max(self.weights.sum(), 1)

    def compute_losses(self, survival: np.ndarray, mask: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return each unit's term of the score, from the survival at `horizons` of the rows in `mask`."""
        squared_errors = (survival - self.survived[mask]) ** 2
        return np.bincount(self._unit[mask], (self.weights[mask] * squared_errors).sum(axis=1))


@dataclass(frozen=True)
class FoldScorer:
    """Scores one fold's validation rows: their Brier score, and `metric` if that is another."""

    times: np.ndarray
    brier_scorer: LandmarkBrierScorer
    fold_mask: np.ndarray  # over all validation rows
    metric: str = BRIER
    metric_mask: np.ndarray | None = None  # over the fold's rows: those that `outcomes` describes
    outcomes: Outcomes | None = None

    def score(self, prediction: SurvivalPrediction) -> dict[str, float]:
        """Score curves at `times`. The mean of the folds' Brier scores is the score of all rows."""
        survival = prediction.values[:, self.times.searchsorted(self.brier_scorer.horizons)]
        scores = {BRIER: FOLD_COUNT * float(self.brier_scorer.compute_losses(survival, self.fold_mask).sum())}
        if self.outcomes is not None:
            metric_times = self.outcomes.weights.times
            survival = prediction.values[self.metric_mask][:, self.times.searchsorted(metric_times)]
            curves = SurvivalPrediction.from_survival(metric_times, np.asfortranarray(survival, np.float64))
            scores[self.metric] = METRICS[self.metric].function(self.outcomes, curves)
        return scores


def build_fold_scorers(
    brier_scorer: LandmarkBrierScorer,
    fold_masks: Sequence[np.ndarray],
    episode: np.ndarray,
    remaining_time: np.ndarray,
    failed: np.ndarray,
    weight: np.ndarray,
    metric: str,
) -> list[FoldScorer]:
    """Return each fold's scorer. For a `metric` other than Brier, each validation row is one test sample."""
    if metric == BRIER:
        return [FoldScorer(np.unique(brier_scorer.horizons), brier_scorer, mask) for mask in fold_masks]
    is_sampled = resample_to_equal_weights(episode, weight)
    horizon_scorer = HorizonScorer(remaining_time[is_sampled], failed[is_sampled].astype(int))
    times = np.union1d(brier_scorer.horizons, horizon_scorer.times)
    scorers = []
    for mask in fold_masks:
        is_test = mask[is_sampled]
        outcomes = horizon_scorer.get_outcomes(np.flatnonzero(~is_test), np.flatnonzero(is_test))
        scorers.append(FoldScorer(times, brier_scorer, mask, metric, is_sampled[mask], outcomes))
    return scorers


def compute_skill_score(baseline_losses: np.ndarray, losses: np.ndarray) -> BrierSkillScore:
    """Compute the skill score from each unit's losses. The interval is the delta method's for a ratio of sums."""
    if baseline_losses.sum() <= 0 or len(losses) < 2:
        return NO_SKILL
    ratio = losses.sum() / baseline_losses.sum()
    residuals = losses - ratio * baseline_losses
    standard_error = residuals.std(ddof=1) * np.sqrt(len(losses)) / baseline_losses.sum()
    margin = compute_margin(standard_error, len(losses) - 1)
    return BrierSkillScore(float(1 - ratio), float(1 - ratio - margin), float(min(1 - ratio + margin, 1)))


def _compute_log_censoring_survival(
    episodes: Episodes, ages: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """Return the log probability of no censoring before `ages` ("left"), or up to and at them ("right")."""
    episodes = episodes.select_rows(episodes.end > episodes.entry)
    censoring = fit_kaplan_meier(episodes.end, ~episodes.failed, episodes.entry, censored_first=True)
    log_survival = -np.append(0, compute_log_survival_decrements(censoring.hazard).cumsum())
    return log_survival[censoring.times.searchsorted(ages, side)]
