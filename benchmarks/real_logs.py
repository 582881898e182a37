"""Real degradation logs, and their splits into training units and test histories."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from harness.datasets.download import find_data_file
from harness.datasets.synthetic import make_pump_log

ROLE_COLUMNS = ["unit", "age", "failed"]
# Each failed test unit is forecast once between each two of these fractions of its life.
LIFE_FRACTION_EDGES = np.linspace(0.15, 1, 7)
FILTER_THRESHOLD = 600


@dataclass(frozen=True)
class Log:
    """A log, with the columns `ROLE_COLUMNS` and its sensors. No unit has rows after its failure."""

    frame: pd.DataFrame
    threshold_options: dict[str, Any] = field(default_factory=dict)


class LogSplit(NamedTuple):
    """A training log, and test histories numbered from 0 in `unit`, with the true remaining life of each."""

    train: Log
    histories: pd.DataFrame
    true_rul: np.ndarray


def require_file(dataset: str, name: str) -> Path:
    if (path := find_data_file(dataset, [name], None)) is None:
        raise FileNotFoundError(f"{dataset}/{name} is not in $HARNESS_DATA or the cache.")
    return path


def end_at_last_row(frame: pd.DataFrame) -> Log:
    return Log(frame.assign(failed=(~frame["unit"].duplicated(keep="last")).astype(int)))


def end_at_threshold(frame: pd.DataFrame, column: str, value: float, is_upper: bool) -> Log:
    failed = (frame[column] >= value if is_upper else frame[column] <= value).astype(int)
    is_kept = failed.groupby(frame["unit"]).cumsum() == failed
    option = "upper_threshold" if is_upper else "lower_threshold"
    return Log(frame.assign(failed=failed)[is_kept].reset_index(drop=True), {option: {column: value}})


def read_filters(part: str) -> pd.DataFrame:
    frame = pd.read_csv(require_file("filter-clogging", f"{part}_Data_CSV.csv"))
    # The first row of training run 28 has the time 157.2 in place of 0.1.
    is_stray = frame.groupby("Data_No")["Time"].diff(-1) > 0
    return frame[~is_stray].rename(columns={"Data_No": "unit", "Time": "age"})


def read_cells(name: str) -> pd.DataFrame:
    frame = pd.read_parquet(require_file("batteries", f"{name}.parquet"))
    sensors = frame.select_dtypes("float32").astype(float).round(7).replace(-np.inf, np.nan)
    return sensors.assign(unit=frame["cell"], age=frame["cycle"].astype(float))


def load_filters(threshold: float = FILTER_THRESHOLD) -> Log:
    return end_at_threshold(read_filters("Train"), "Differential_pressure", threshold, is_upper=True)


def load_hust_cells() -> Log:
    log = end_at_last_row(read_cells("hust"))
    return Log(log.frame.query("age % 4 == 1 or failed == 1").reset_index(drop=True))


def load_xjtu_cells() -> Log:
    return end_at_threshold(read_cells("xjtu"), "capacity", 1.62, is_upper=False)  # 81% of 2.0 Ah


def load_bearings() -> Log:
    names = pd.read_csv(require_file("xjtu-bearings", "meta.csv"))["bearing"]
    frames = [pd.read_csv(require_file("xjtu-bearings", f"{name}.csv")).assign(unit=name) for name in names]
    return end_at_last_row(pd.concat(frames, ignore_index=True).rename(columns={"file_idx": "age"}))


def load_lasers() -> Log:
    frame = pd.read_csv(require_file("gaas-laser", "gaaslaser.csv")).rename(columns={"hours": "age"})
    return end_at_threshold(frame, "increase", 10, is_upper=True)


def make_noise_log() -> Log:
    """Return generated lives with eight sensors of white noise, for which age alone is the best model."""
    frame = make_pump_log(120, 1, 0.25)[0].rename(columns={"pump": "unit", "hours": "age"})[ROLE_COLUMNS]
    noise = np.random.default_rng(1).normal(size=(8, len(frame)))
    return Log(frame.assign(**{f"noise_{index}": values for index, values in enumerate(noise)}))


# The geometric mean is over these.
MAIN_LOGS = ("filters", "hust", "xjtu", "bearings")
LOADERS: dict[str, Callable[[], Log]] = {
    "filters": load_filters,
    "hust": load_hust_cells,
    "xjtu": load_xjtu_cells,
    "bearings": load_bearings,
    "noise": make_noise_log,
    # Only five training runs reach 600 Pa, so a lower threshold gives development more failures to score.
    "filters-300": partial(load_filters, 300),
    "lasers": load_lasers,
}


def split_log(log: Log, seed: int) -> LogSplit:
    """Hold out a third of the units, stratified by failure, and cut each failed one at six random ages."""
    failed = log.frame.groupby("unit")["failed"].max()
    train_units, test_units = train_test_split(
        failed.index.to_numpy(), test_size=len(failed) // 3, random_state=seed, stratify=failed
    )
    rng = np.random.default_rng(seed)
    histories, true_rul = [], []
    for _, rows in log.frame[log.frame["unit"].isin(test_units[failed[test_units] == 1])].groupby("unit"):
        life = rows["age"].iloc[-1]
        for age in life * rng.uniform(LIFE_FRACTION_EDGES[:-1], LIFE_FRACTION_EDGES[1:]):
            history = rows[rows["age"] <= max(age, rows["age"].iloc[0])]
            histories.append(history.assign(unit=len(histories)))
            true_rul.append(life - history["age"].iloc[-1])
    train = replace(log, frame=log.frame[log.frame["unit"].isin(train_units)].reset_index(drop=True))
    return LogSplit(train, pd.concat(histories, ignore_index=True).drop(columns="failed"), np.array(true_rul))


def load_official_filter_split() -> LogSplit:
    """Return all 50 training runs and the publisher's 50 test runs. It is for reporting, not development."""
    test = read_filters("Test")
    test["unit"] = pd.factorize(test["unit"])[0]
    return LogSplit(load_filters(), test.drop(columns="RUL"), test.groupby("unit")["RUL"].last().to_numpy())
