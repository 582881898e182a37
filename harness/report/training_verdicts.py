"""The verdicts on a new model, from its held-out scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.backtesting.held_out_scores import SCORE_COLUMNS, TOP_FRACTION, HeldOutScorer
from harness.exceptions import InputError
from harness.fleet.fleet import Fleet
from harness.model_selection.held_out import HeldOutForecasts
from harness.models.persistence import Model, load_model
from harness.prediction.past_forecasts import find_seen_ages
from harness.prediction.wording import format_length, get_time_label
from harness.report.training_review import TrainingReview

# With fewer held-out failures within a horizon, no verdict is given.
MIN_FAILURE_COUNT = 10
# A model is miscalibrated if the observed failures differ significantly from the predicted, and by over this factor.
MAX_CALIBRATION_RATIO = 1.5
# A smaller gain in Brier score over age alone changes no decision, even if it is significant.
MIN_SKILL = 0.01


def review_training(
    model: Model,
    fleet: Fleet,
    held_out: HeldOutForecasts | None,
    horizons: Sequence[float],
    previous: Path | None,
) -> TrainingReview:
    """Judge a new model by its held-out forecasts.

    Parameters
    ----------
    model : Model
    fleet : Fleet
        What it was trained on.
    held_out : HeldOutForecasts or None
        None if no unit was held out.
    horizons : sequence of float
    previous : Path or None
        The directory of the model that it replaces.

    Returns
    -------
    TrainingReview
    """
    time_label = get_time_label(model.template)
    if fleet.columns.time_lower or held_out is None:
        reason = "no unit was held out to test the model"
        if fleet.columns.time_lower:
            reason = "failures that are found at inspections cannot be placed within a horizon"
        scorer, scores = None, pd.DataFrame({"horizon": horizons}).reindex(columns=SCORE_COLUMNS)
        verdicts = [(False, f"not shown, since {reason}.")] * len(horizons)
    else:
        scorer = HeldOutScorer(model, fleet, held_out)
        scores = scorer.score_against_age(horizons)
        verdicts = list(map(_judge_fitness, scores.itertuples()))
    fitness = scores.rename(columns={"reference_brier": "age_alone_brier"}).assign(
        fit=[is_fit for is_fit, _ in verdicts],
        verdict=[
            f"At {format_length(horizon, time_label, exact=True)}: {text}"
            for horizon, (_, text) in zip(horizons, verdicts, strict=True)
        ],
    )
    if previous is None:
        return TrainingReview(model.id, fitness)
    return TrainingReview(
        model.id, fitness, previous, *_compare_models(model, fleet, scorer, horizons, previous)
    )


def _judge_fitness(scores: Any) -> tuple[bool, str]:
    """Return whether one horizon's `scores` show a model that is fit to act on, and the verdict."""
    if scores.failures < MIN_FAILURE_COUNT:
        return False, (
            f"not shown. Only {scores.failures} held-out failure(s) could test it at this horizon, and "
            f"{MIN_FAILURE_COUNT} are needed. Do not act on single units' chances."
        )
    calibration = f"It predicted {scores.predicted:.1%} to fail, and {scores.observed:.1%} did."
    skill = f"{_describe_skill(scores)} than from age alone {_describe_interval(scores)}"
    is_miscalibrated = not scores.ratio_low <= 1 <= scores.ratio_high and not (
        scores.predicted / MAX_CALIBRATION_RATIO
        <= scores.observed
        <= scores.predicted * MAX_CALIBRATION_RATIO
    )
    if not (scores.skill_low > 0 and scores.skill >= MIN_SKILL):
        advice = (
            ""
            if is_miscalibrated
            else " Use it for the number of failures to expect, and choose units by age."
        )
        return False, (
            f"no. It is not shown to pick out failing units better than age alone: on {scores.failures:,} held-out "
            f"failures, its Brier score is {skill}. {calibration}{advice}"
        )
    evidence = (
        f"On {scores.failures:,} held-out failures, its Brier score is {skill}. {calibration} Among its "
        f"highest {TOP_FRACTION:.0%} of forecasts, {scores.caught * scores.observed / TOP_FRACTION:.0%} failed."
    )
    if is_miscalibrated:
        direction = "low" if scores.observed > scores.predicted else "high"
        return False, f"no, its chances are too {direction}. Use only its ranks. {evidence}"
    return True, f"yes, it is fit to act on. {evidence}"


def _describe_skill(scores: Any) -> str:
    return f"{abs(scores.skill):.0%} {'worse' if scores.skill < 0 else 'better'}"


def _describe_interval(scores: Any) -> str:
    return f"(95% interval {scores.skill_low:+z.0%} to {scores.skill_high:+z.0%})"


def _compare_models(
    model: Model, fleet: Fleet, scorer: HeldOutScorer | None, horizons: Sequence[float], previous: Path
) -> tuple[pd.DataFrame, list[str]]:
    """Return the scores against the model in `previous`, and the notes on them."""
    try:
        earlier = load_model(previous)
    except InputError as error:
        return pd.DataFrame(), [f"The earlier model cannot be compared: {error}"]
    notes = [
        f"Model {model.id} ({_describe_size(model)}) replaces model {earlier.id} ({_describe_size(earlier)}), "
        f"which is kept in {previous}"
    ]
    missing = [
        encoder.column
        for encoder in earlier.encoding.column_encoders
        if encoder.column not in fleet.observations.features
        or (encoder.fill_value is None) == (fleet.observations.features[encoder.column].dtype == np.float64)
    ]
    if missing:
        obstacle = (
            f'the earlier model needs the column "{missing[0]}", which is now unused or of another type'
        )
    elif scorer is None:
        obstacle = "the new model has no held-out forecasts to score"
    elif (seen_age := find_seen_ages(earlier, fleet)) is None:
        obstacle = "it is unknown which of these lives the earlier model was trained on"
    elif (scores := scorer.score_against_model(earlier, seen_age, horizons)).empty:
        obstacle = "no held-out forecast is later than the earlier model's training data"
    else:
        notes += [
            f"At {format_length(row.horizon, get_time_label(model.template), exact=True)}: {_judge_comparison(row)}"
            for row in scores.itertuples()
        ]
        notes.append(
            "Both are scored only on the running time after the earlier model's training data, and the new model "
            "only on units that were held out of its fit."
        )
        return scores.rename(columns={"reference_brier": "earlier_brier"}), notes
    return pd.DataFrame(), [*notes, f"They cannot be compared fairly, since {obstacle}."]


def _describe_size(model: Model) -> str:
    return f"{model.lives:,} lives" + (f", {model.record.failure_count:,} failures" if model.record else "")


def _judge_comparison(scores: Any) -> str:
    if not scores.failures:
        return "cannot tell which is better, since no new failure tests them."
    evidence = (
        f"On {scores.failures:,} new failure(s), the Brier score is {scores.brier:.4f} against the earlier model's "
        f"{scores.reference_brier:.4f}"
    )
    if scores.failures < MIN_FAILURE_COUNT:
        return f"too few new failures to tell which is better. {evidence}."
    verdict = "no difference is shown"
    if scores.skill_low > 0 or scores.skill_high < 0:
        verdict = f"the new model is {'better' if scores.skill > 0 else 'worse'}"
    return f"{verdict}. {evidence}: {_describe_skill(scores)} {_describe_interval(scores)}."
