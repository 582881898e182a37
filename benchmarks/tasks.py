"""The data on which forests are timed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from generated import TIES, make_dataset

from harness.datasets import bundled
from harness.studies.study import Study
from harness.survival.dataset import SurvivalDataset

MAX_TEST_ROW_COUNT, LEVEL_COUNT = 1000, 8


class Task:
    """The training and test samples of one benchmark."""

    def __init__(self, data: SurvivalDataset, train, test):
        self.data, self.test_data = data.select_samples(train), data.select_samples(test[:MAX_TEST_ROW_COUNT])
        self.training_frame, self.test_frame = _convert_factors(self.data), _convert_factors(self.test_data)


def _convert_factors(data: SurvivalDataset):
    if not data.levels:
        return data.features
    dtypes = {
        index: pd.CategoricalDtype(np.arange(count + 1.0)) for index, count in enumerate(data.levels) if count
    }
    return pd.DataFrame(data.features).astype(dtypes)


def _make_synthetic_dataset(row_count, feature_count, kind):
    data = make_dataset(row_count, feature_count, kind if kind in TIES else "light")
    if kind == "causes":
        status = data.event * (
            1 + (data.features[:, 3] + np.random.default_rng(2).normal(size=row_count) > 0)
        )
        return SurvivalDataset.from_status(data.features, data.time, status, np.array([1, 2]))
    if kind == "factors":  # every other feature
        data.features[:, ::2] = np.floor((data.features[:, ::2].clip(-2, 1.999) + 2) * LEVEL_COUNT / 4)
        return replace(data, levels=(LEVEL_COUNT, 0) * (feature_count // 2))
    return data


def _load_survset_dataset(name, kind):
    frame = bundled.load_example(bundled.SURVSET_PREFIX + name).drop(columns="pid")
    status = frame.pop("event").to_numpy(int)
    time = frame.pop("time").to_numpy(float)
    numeric_columns = frame.select_dtypes("number").astype(float)
    categorical_columns = frame.drop(columns=numeric_columns.columns).astype(str).astype("category")
    encoded = (
        pd.get_dummies(categorical_columns)
        if kind == "real" and categorical_columns.size
        else categorical_columns.apply(lambda column: column.cat.codes)
    )
    features = np.ascontiguousarray(
        np.column_stack([numeric_columns.fillna(numeric_columns.median()), encoded]), float
    )
    levels = (
        (0,) * numeric_columns.shape[1] + tuple(categorical_columns.nunique())
        if kind != "real" and categorical_columns.size
        else ()
    )
    return SurvivalDataset.from_status(features, time, status, np.unique(status[status > 0]), levels=levels)


def load_task(name, kind) -> Task:
    """Load a C-MAPSS or SurvSet data set by `name`, or simulate one of the shape ROWSxFEATURES.

    Categories are one-hot encoded if `kind` is "real", and are factors if it is "factors" or "causes". Simulated
    data may also have "light" or "heavy" ties.
    """
    if name.startswith("FD"):
        problem = Study.from_file("table3").build_problems(None)[name]
        fold = problem.split(1)[0]
        return Task(problem.data, fold.train, fold.test)
    if name[0].isdigit():
        row_count, feature_count = map(int, name.split("x"))
        data = _make_synthetic_dataset(
            row_count + min(row_count // 4, MAX_TEST_ROW_COUNT), feature_count, kind
        )
        return Task(data, np.arange(row_count), np.arange(row_count, len(data)))
    data = _load_survset_dataset(name, kind)
    shuffled, test_count = (
        np.random.default_rng(1).permutation(len(data)),
        min(len(data) // 5, MAX_TEST_ROW_COUNT),
    )
    return Task(data, np.sort(shuffled[test_count:]), shuffled[:test_count])
