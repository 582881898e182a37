"""Random edge cases, and randomForestSRC's results for them, computed without any harness code."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from helpers import make_edge_case_data

from harness import SurvivalForest


class ReferenceCase(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    settings: dict
    weights: np.ndarray | None

    def fit_forest(self, **overrides):
        return SurvivalForest(**self.settings | overrides).fit(self.X, self.y, self.weights)


def make_outcomes(status, time):
    return np.rec.fromarrays([np.asarray(status), np.asarray(time, float)], names="status,time").view(
        np.ndarray
    )


def _make_factor(rng, row_count):
    """Make a factor whose levels are not in alphabetical order, and may occur only in the test rows."""
    level_count = rng.choice([1, 2, 3, 4, 5, 7, 12, 31, 33, 70])
    levels = [f"l{k}" for k in rng.permutation(level_count)]
    level_probabilities = rng.dirichlet(np.full(level_count, rng.choice([0.3, 5])))
    return pd.Categorical(
        rng.choice(levels, row_count, p=level_probabilities), levels, ordered=rng.random() < 0.15
    )


def _draw_sampling_params(rng, row_count):
    settings = {
        "samptype": rng.choice(["swor", "swr"]).item(),
        "sampsize": [None, int(rng.integers(2, row_count)), row_count + 7, float(rng.uniform(0.3, 0.8))][
            rng.integers(4)
        ],
    }
    weight_kind = rng.choice(["none", "equal", "whole", "real", "tied reals"])
    if weight_kind == "none":
        return settings, None
    if "real" in weight_kind:  # without replacement, R's draws are not proportional to real weights
        weights = (
            rng.random(row_count) if weight_kind == "real" else rng.choice([0, 0.1, 0.5, 2.5], row_count)
        )
        return settings | {"samptype": "swr"}, np.append(weights[1:], 0.7)
    weights = (
        np.full(row_count, 2.0)
        if weight_kind == "equal"
        else np.append(rng.integers(1, 6, row_count - 1), 0.0)
    )
    if settings["samptype"] == "swor" and weight_kind == "whole":
        settings["sampsize"] = int(rng.integers(2, row_count - 1))
    return settings, weights


def make_random_case(case_index, has_factors, has_causes, has_sampling_arguments):
    """Make a seeded case, optionally with factors, competing risks, and sampling and `ntime` arguments."""
    rng = np.random.default_rng([case_index, has_factors, has_causes, has_sampling_arguments])
    row_count = int(rng.choice([12, 30, 60, 120, 260]))
    data = make_edge_case_data(rng, row_count + 15)
    frame = pd.DataFrame(data.features).add_prefix("x")
    for k in range(rng.integers(1, 4) if has_factors else 0):
        frame.insert(rng.integers(frame.shape[1] + 1), f"f{k}", _make_factor(rng, len(frame)))
    status = data.event[:row_count].astype(int)
    status[:2] = 1
    rules = ["logrank", "logrank", "logrankscore", "bs.gradient"]
    settings = {}
    if has_causes:
        status *= rng.choice([1, 2, 5, 7][: rng.integers(2, 5)], row_count)
        status[:2] = 1, 2
        cause_count = len(set(status) - {0})
        rules = ["logrankCR", "logrankCR", "logrank"]
        weights = [0.0, *rng.random(cause_count - 1).tolist()][:: rng.choice([1, -1])]
        settings["cause"] = [
            None,
            int(rng.integers(1, cause_count + 1)),
            weights,
            rng.random(cause_count).tolist(),
        ][rng.integers(4)]
    weights = None
    if has_sampling_arguments:
        sampling, weights = _draw_sampling_params(rng, row_count)
        grid = np.sort(rng.uniform(0, data.time.max() * 1.1, 4)).tolist()
        settings |= sampling | {"ntime": [0, 2, 3, 7, 150, grid][rng.integers(6)]}
        rules.append("random")
    settings |= {
        "ntree": int(rng.integers(1, 25)),
        "mtry": [None, 1, int(rng.integers(1, frame.shape[1] + 1))][rng.integers(3)],
        "nodesize": int(rng.choice([1, 2, 3, 5])),
        "nodedepth": [None, None, None, 1, 3, 5][rng.integers(6)],
        "nsplit": int(rng.choice([0, 0, 1, 3, 7, 10, 17, 110])),
        "splitrule": rng.choice(rules).item(),
        "seed": int(rng.integers(1, 2**31)),
    }
    return ReferenceCase(
        frame[:row_count], make_outcomes(status, data.time[:row_count]), frame[row_count:], settings, weights
    )


def _format_r_value(value):
    if isinstance(value, list | np.ndarray):
        return f"c({', '.join(map(_format_r_value, value))})"
    return f'"{value}"' if isinstance(value, str) else float(value).hex()


def _format_r_frame(frame):
    def format_column(values):
        if values.dtype != "category":
            return _format_r_value(values.to_numpy())
        levels = _format_r_value(list(values.cat.categories))
        return (
            f"factor({_format_r_value(list(values))}, {levels}, ordered = {str(values.cat.ordered).upper()})"
        )

    return f"data.frame({', '.join(f'{name} = {format_column(values)}' for name, values in frame.items())})"


def fit_in_r(r, case, extra_arguments=""):
    """Fit the case in R, storing the forest as `fit` and its test predictions as `new`."""
    params = {"ntime": 0} | {name: value for name, value in case.settings.items() if value is not None}
    params["seed"] = -params["seed"]
    arguments = {name: _format_r_value(value) for name, value in params.items()}
    if isinstance(params.get("sampsize"), float):
        arguments["sampsize"] = f"function(n) n * {arguments['sampsize']}"
    if case.weights is not None:
        arguments["case.wt"] = _format_r_value(case.weights)
    argument_text = ", ".join(f"{name} = {value}" for name, value in arguments.items())
    r(
        f"d <- {_format_r_frame(case.X.assign(time=case.y['time'], status=case.y['status']))}\n"
        f"fit <- randomForestSRC::rfsrc(Surv(time, status) ~ ., d, use.uno = FALSE,"
        f"experimental = c(FALSE, FALSE, TRUE), {argument_text}{extra_arguments})\n"
        f"new <- predict(fit, {_format_r_frame(case.X_test)}, membership = TRUE); 0"
    )


def assert_matches_r(actual, expected, label=""):
    """Compare with an R array, which arrives flattened in column-major order."""
    np.testing.assert_allclose(np.ravel(actual, "F"), expected, rtol=1e-10, atol=1e-10, err_msg=label)
