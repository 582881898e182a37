"""The forecaster's peers on a log: age alone, and scikit-learn's untuned boosting and extra trees."""

from itertools import pairwise

import numpy as np
import pandas as pd
from real_logs import ROLE_COLUMNS, LogSplit
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

# As fractions of the median number of rows of a training unit.
HALF_LIVES, EARLY_FRACTION = (0.002, 0.02, 0.08, 0.25), 0.05
# Consecutive rows are nearly equal, so the trees are fitted on a random sample.
MAX_TRAINING_ROWS = 5000
REGRESSORS = {"boosting": HistGradientBoostingRegressor, "extra trees": ExtraTreesRegressor}


def compute_peer_features(frame: pd.DataFrame, train: pd.DataFrame) -> np.ndarray:
    """Return each row's age, early means, exponentially weighted means and their differences."""
    training_sensors = pd.get_dummies(train.drop(columns=ROLE_COLUMNS), dtype=float)
    sensors = pd.get_dummies(frame[train.columns.drop(ROLE_COLUMNS)], dtype=float)
    sensors = sensors.reindex(columns=training_sensors.columns, fill_value=0)
    sensors = sensors.groupby(frame["unit"]).ffill().fillna(training_sensors.median())
    typical_length, groups = train.groupby("unit").size().median(), sensors.groupby(frame["unit"])
    is_early = groups.cumcount() < max(EARLY_FRACTION * typical_length, 1)
    early = sensors.where(is_early, axis=0).groupby(frame["unit"]).expanding().mean()
    means = [groups.ewm(halflife=fraction * typical_length).mean() for fraction in HALF_LIVES]
    early, *means = (values.droplevel(0).loc[frame.index].to_numpy() for values in (early, *means))
    differences = [fast - slow for fast, slow in pairwise(means)]
    return np.column_stack([frame["age"], early, *means, *differences, means[0] - early])


def predict_age_alone(split: LogSplit) -> np.ndarray:
    """Return the Kaplan-Meier median remaining life, with the curve ending at the longest observed life."""
    lives = split.train.frame.groupby("unit")[["age", "failed"]].last()
    curve = stats.ecdf(stats.CensoredData.right_censored(lives["age"], lives["failed"] == 0)).sf
    ages = split.histories.groupby("unit")["age"].last().to_numpy()
    indices = np.searchsorted(-curve.probabilities, -curve.evaluate(ages) / 2)
    return np.maximum(curve.quantiles[np.minimum(indices, len(curve.quantiles) - 1)] - ages, 0)


def predict_peers(split: LogSplit, seed: int) -> dict[str, np.ndarray]:
    """Return each peer's remaining life for each test history. The trees learn from failed units alone."""
    train = split.train.frame
    units = train.groupby("unit")
    remaining = (units["age"].transform("last") - train["age"]).to_numpy()
    rows = np.flatnonzero((units["failed"].transform("max") == 1) & (remaining > 0))
    rows = np.random.default_rng(seed).permutation(rows)[:MAX_TRAINING_ROWS]
    features = compute_peer_features(train, train)[rows]
    is_last = ~split.histories["unit"].duplicated(keep="last").to_numpy()
    test_features = compute_peer_features(split.histories, train)[is_last]
    return {"age alone": predict_age_alone(split)} | {
        name: np.exp(
            regressor(random_state=seed).fit(features, np.log(remaining[rows])).predict(test_features)
        )
        for name, regressor in REGRESSORS.items()
    }
