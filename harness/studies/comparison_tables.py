"""The result tables of `harness compare`."""

import numpy as np
import pandas as pd

from harness.model_selection.confidence_intervals import compute_margin
from harness.model_selection.problem import Problem
from harness.studies.r_verification import AGREEMENT_TOLERANCE

# The verdict when the fast engine and randomForestSRC disagree.
ENGINE_MISMATCH = "TWINS DIFFER"
MODEL_PAIRS = [
    ("fast", "rfsrc"),
    ("ranger", "fast"),
    ("sksurv", "fast"),
    ("sksurv, matched", "rfsrc, matched"),
]
CONVENTION_NOTES = {
    ("cindex", "harness, mlr3"): "A failure and a unit censored at the same time are not a comparable pair.",
    ("cindex", "scikit-survival"): "The same rules.",
    ("cindex", "R survival"): "Only exactly equal risks tie; in harness, those within 1e-8.",
    (
        "brier",
        "harness, mlr3",
    ): "A failure is weighted at its time, not just before, and counts as at risk of censoring then.",
    ("brier", "scikit-survival"): "A failure is weighted at its time, not just before.",
    ("brier", "R pec, trapezoid"): "The same rules: pec's curve, integrated by the trapezoidal rule.",
    ("brier", "R pec"): "It integrates steps, not trapezoids.",
}


USE_UNO_NOTE = (
    "R's error and importance were computed with use.uno = FALSE, which is Harrell's C. From randomForestSRC 3.5.0 its "
    "default is use.uno = TRUE, so a plain rfsrc() call prints other figures for the same trees."
)


def summarize_scores(model_scores: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Return each model's mean and standard deviation of `metrics` over the seeds, and median CPU time."""
    aggregations = {
        f"{metric}{suffix}": (metric, aggregation)
        for metric in metrics
        for suffix, aggregation in (("", "mean"), ("_sd", "std"))
    }
    return model_scores.groupby("model", sort=False, as_index=False).agg(
        **aggregations, seconds=("seconds", "median")
    )


def compute_model_differences(model_scores: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Compare each available pair in `MODEL_PAIRS`, by a two-sided t-test at the 5% level."""
    rows = []
    scores_by_model = dict(iter(model_scores.groupby("model")))
    for pair in (pair for pair in MODEL_PAIRS if set(pair) <= set(scores_by_model)):
        for metric in metrics:
            first_scores, second_scores = (scores_by_model[name][metric].to_numpy() for name in pair)
            difference = (first_scores - second_scores).mean()
            standard_error = np.sqrt(
                (first_scores.var(ddof=1) + second_scores.var(ddof=1)) / len(first_scores)
            )
            if np.abs(first_scores - second_scores).max() <= AGREEMENT_TOLERANCE:
                verdict = "identical"
            elif pair == MODEL_PAIRS[0]:
                verdict = ENGINE_MISMATCH
            elif abs(difference) > compute_margin(standard_error, 2 * len(first_scores) - 2):
                verdict = "beyond noise"
            else:
                verdict = "within noise"
            rows.append(
                (" - ".join(pair).replace(", matched -", " -"), metric, difference, standard_error, verdict)
            )
    return pd.DataFrame(rows, columns=["models", "metric", "difference", "seed_noise", "verdict"])


def annotate_metric_differences(metrics: pd.DataFrame) -> pd.DataFrame:
    """Add each library's `difference` from harness's value, and the `convention` that explains it."""
    metrics = metrics.sort_values("metric", ascending=False, kind="stable", ignore_index=True)
    return metrics.assign(
        difference=metrics["value"] - metrics.groupby("metric")["value"].transform("first"),
        convention=[
            CONVENTION_NOTES.get(key, "") for key in zip(metrics["metric"], metrics["library"], strict=True)
        ],
    )


def select_example_curves(model_scores: pd.DataFrame, problem: Problem) -> pd.DataFrame:
    """Return each model's out-of-fold curve, from the first seed, for units at three risk quantiles."""
    times = problem.outcomes.weights.times
    first_seed_rows = model_scores[model_scores["draw"] == 0]
    curves = {row.model: np.reshape(row.survival, (len(times), -1)) for row in first_seed_rows.itertuples()}
    risk_order = np.argsort(-curves["fast"].sum(axis=0))
    quantile_levels = {"A low-risk unit": 0.1, "A typical unit": 0.5, "A high-risk unit": 0.9}
    return pd.concat(
        pd.DataFrame(
            {
                "unit": unit,
                "model": model,
                "time": times,
                "survival": survival[:, risk_order[int(quantile_level * len(risk_order))]],
            }
        )
        for unit, quantile_level in quantile_levels.items()
        for model, survival in curves.items()
    )
