"""Predicted curves as step functions with the interface of scikit-survival's, which need not be installed."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False)
class StepFunction:
    """The function `a * y[i] + b` for `x[i] <= time < x[i + 1]`. Before `x[0]`, `initial_value` replaces `y[i]`."""

    x: np.ndarray
    y: np.ndarray
    initial_value: float
    a: float = 1.0
    b: float = 0.0

    domain = (0.0, np.inf)

    def __call__(self, time: Any) -> Any:
        """Evaluate the function at `time`, a scalar or an array."""
        values = np.append(self.initial_value, self.y)[self.x.searchsorted(time, "right")]
        return self.a * values + self.b

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StepFunction) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )


def build_step_functions(times: np.ndarray, curves: np.ndarray, initial_value: float) -> np.ndarray:
    """Convert `curves` of shape (n_samples, n_times, ...) to an object array of shape (n_samples, ...)."""
    curves = np.moveaxis(curves, 1, -1)
    functions = [StepFunction(times, curve, initial_value) for curve in curves.reshape(-1, len(times))]
    return np.array(functions, object).reshape(curves.shape[:-1])
