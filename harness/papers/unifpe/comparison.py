"""The verdicts on reproduced UniFPE scores, against those that the authors stored."""

import numpy as np
import pandas as pd

from harness.claims.seeds import compute_prediction_interval
from harness.claims.verdicts import DIFFERS, REPRODUCED
from harness.papers.unifpe.leak import LEAK_SUFFIX
from harness.papers.unifpe.models import (
    DETERMINISTIC_MODELS,
    FIXED_EPOCH_MODELS,
    STORED_SETTINGS,
    WINDOW_NETWORKS,
)
from harness.utils.paths import get_resource_path

COMPARED_METRICS = ["ibs", "mbs", "mape", "mdape"]
# SCANIA is absent because the authors did not publish how they built its table.
EXACT_DATASETS = ("HNEI", "Azure")
EXACT_METRICS = {
    "ElasticNet": ["mae", "mape", "mdape", "ibs", "mbs", "hard_ibs", "hard_mbs"],
    "CoxPH": ["threshold", "mae", "mape", "ibs", "mbs"],
}
# Elastic Net is exact. Cox's model and XGBoost depend on their solver's tolerance and precision.
ELASTIC_NET_TOLERANCE, RELATIVE_TOLERANCE = 1e-6, 1e-3
# With two seeds the prediction interval is 390 standard deviations either way, which excludes nothing.
MIN_SEED_COUNT = 3
# With three it is still 26, so a larger relative gap than this is no match, even inside the interval.
MAX_RELATIVE_GAP = 0.1
INCONCLUSIVE, TIMED_OUT = "inconclusive", "timed out"
UNPUBLISHED, OTHER_SETTINGS, CAUSAL, FEW_SEEDS = (
    "unpublished",
    "other settings",
    "causal",
    "few seeds",
)


def load_published_scores() -> pd.DataFrame:
    """Load the authors' test scores, indexed by `dataset` and `model`."""
    return pd.read_csv(get_resource_path("data/unifpe.csv"), comment="#", index_col=["dataset", "model"])


def compute_tolerance(model: str, expected: float) -> float:
    """Return how far a deterministic `model`'s score may be from the authors' `expected` one."""
    return ELASTIC_NET_TOLERANCE if model == "ElasticNet" else RELATIVE_TOLERANCE * expected


def list_exact_scores() -> pd.DataFrame:
    """Return the scores that must match: `dataset`, `model`, `metric`, `expected` and `tolerance`."""
    published = load_published_scores()
    rows = [
        (dataset, model, metric, expected, compute_tolerance(model, expected))
        for dataset in EXACT_DATASETS
        for model, metrics in EXACT_METRICS.items()
        for metric, expected in published.loc[(dataset, model), metrics].items()
    ]
    return pd.DataFrame(rows, columns=["dataset", "model", "metric", "expected", "tolerance"])


def compare_exact_scores(fits: pd.DataFrame) -> pd.DataFrame:
    """Add `found` and `verdict` to the rows of `list_exact_scores` that `fits` has at the authors' settings."""
    eligible = fits[[_has_stored_settings(fit) for fit in fits.to_dict("records")]]
    scores = eligible.set_index(["dataset", "model"]).select_dtypes("number").rename_axis(columns="metric")
    table = list_exact_scores().merge(scores.stack().rename("found").reset_index())
    is_close = (table["found"] - table["expected"]).abs() <= table["tolerance"]
    columns = ["model", "metric", "expected", "found", "tolerance", "verdict", "dataset"]
    return table.assign(verdict=np.where(is_close, REPRODUCED, DIFFERS))[columns]


def compare_models(fits: pd.DataFrame) -> pd.DataFrame:
    """Compare each model's scores with the authors'.

    Parameters
    ----------
    fits : DataFrame
        One row per `dataset`, `model` and seed, with its `settings`, `epochs_done` and `COMPARED_METRICS`.

    Returns
    -------
    DataFrame
        One row per `dataset` and `model`, best IBS first. Each metric has its mean over the `seeds`, `METRIC_sd`
        and `METRIC_authors`. `verdict` is for all metrics, and `differing` names those that do not match.
    """
    published_scores, rows = load_published_scores(), []
    for (dataset, model), model_fits in fits.groupby(["dataset", "model"], sort=False):
        scores = model_fits[COMPARED_METRICS]
        key = dataset, model.removesuffix(LEAK_SUFFIX)
        published = published_scores.reindex([key]).iloc[0][COMPARED_METRICS]
        differing = []
        if published.isna().any():
            verdict = UNPUBLISHED
        elif not _has_stored_settings(model_fits.iloc[0].to_dict()):
            verdict = OTHER_SETTINGS
        elif any(map(_has_timed_out, model_fits.to_dict("records"))):
            verdict = TIMED_OUT
        elif model in WINDOW_NETWORKS:
            verdict = CAUSAL
        elif len(scores) < MIN_SEED_COUNT and model not in DETERMINISTIC_MODELS:
            verdict = FEW_SEEDS
        else:
            differing = [
                metric
                for metric in scores
                if not _is_consistent(model, scores[metric].to_numpy(), published[metric])
            ]
            is_close = np.allclose(scores.mean(), published.to_numpy(float), rtol=MAX_RELATIVE_GAP, atol=0)
            verdict = DIFFERS if differing else REPRODUCED if is_close else INCONCLUSIVE
        summary = pd.concat([scores.mean(), published.add_suffix("_authors"), scores.std().add_suffix("_sd")])
        rows.append(
            {"model": model, "dataset": dataset, **summary}
            | {"seeds": len(scores), "verdict": verdict, "differing": " ".join(differing)}
        )
    return pd.DataFrame(rows).sort_values(["dataset", "ibs"], kind="stable", ignore_index=True)


def _has_stored_settings(fit: dict) -> bool:
    stored = STORED_SETTINGS[fit["dataset"]].get(fit["model"].removesuffix(LEAK_SUFFIX), {})
    return stored.items() <= fit["settings"].items()


def _has_timed_out(fit: dict) -> bool:
    has_fixed_epochs = fit["model"].removesuffix(LEAK_SUFFIX) in FIXED_EPOCH_MODELS
    return has_fixed_epochs and fit["epochs_done"] < fit["settings"]["epochs"]


def _is_consistent(model: str, scores: np.ndarray, expected: float) -> bool:
    """Return whether `expected` is within the tolerance of `scores`, or is plausible as one more seed's score."""
    if abs(scores.mean() - expected) <= compute_tolerance(model, expected):
        return True
    if len(scores) == 1:
        return False
    interval = compute_prediction_interval(scores)
    return interval.low <= expected <= interval.high
