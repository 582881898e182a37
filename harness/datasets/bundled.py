"""Data sets that need no download: those of scikit-survival and SurvSet, and synthetic logs."""

import warnings
from importlib.util import find_spec
from typing import TypeGuard

import pandas as pd

from harness.datasets.synthetic import make_pump_log
from harness.exceptions import SetupError, make_unknown_name_error
from harness.utils.dependencies import require_scikit_survival

EXAMPLE_PREFIX, SURVSET_PREFIX = "example:", "survset:"
_LOADERS = {
    "gbsg2": "load_gbsg2",
    "whas500": "load_whas500",
    "veteran": "load_veterans_lung_cancer",
    "flchain": "load_flchain",
}
# The unit count, the seed and the fraction of units still running.
_SYNTHETIC_LOGS = {"pumps": (120, 1, 0.25), "pumps-today": (40, 2, 1.0)}


def is_example(source: object) -> TypeGuard[str]:
    """Return whether `source` is a string that starts with "example:" or "survset:"."""
    return isinstance(source, str) and source.startswith((EXAMPLE_PREFIX, SURVSET_PREFIX))


def load_example(name: str) -> pd.DataFrame:
    """Load the example `name`, such as "example:veteran" or "survset:colon".

    Raises
    ------
    InputError
        If there is no such example.
    SetupError
        If it needs SurvSet or scikit-survival, and that is not installed.
    """
    if name.startswith(SURVSET_PREFIX):
        return _load_survset(name.removeprefix(SURVSET_PREFIX))
    if _normalize_name(name) in _SYNTHETIC_LOGS:
        return make_pump_log(*_SYNTHETIC_LOGS[_normalize_name(name)])[0]
    loader = _LOADERS.get(_normalize_name(name))
    if loader is None:
        raise make_unknown_name_error(
            "example", name, [EXAMPLE_PREFIX + example_name for example_name in (*_SYNTHETIC_LOGS, *_LOADERS)]
        )
    require_scikit_survival(f'The data set "{name}"')
    from sksurv import datasets

    features, outcome = getattr(datasets, loader)()
    event, time = outcome.dtype.names
    return features.assign(time=outcome[time], event=outcome[event])


def _load_survset(name: str) -> pd.DataFrame:
    if not find_spec("SurvSet"):
        raise SetupError("SurvSet is not installed. Install the extra 'survset'.")
    from SurvSet.data import SurvLoader

    with warnings.catch_warnings(action="ignore"):  # its pickles are from an older NumPy
        loader = SurvLoader()
        # Exclude the data sets with time-dependent covariates.
        valid_names = loader.df_ds.query("not is_td")["ds"].tolist()
        if name not in valid_names:
            raise make_unknown_name_error("data set of SurvSet", name, valid_names)
        return loader.load_dataset(name)["df"]


def get_example_columns(name: str) -> dict[str, str]:
    """Return the example's column name for each role, such as "time" and "event"."""
    if _normalize_name(name) in _SYNTHETIC_LOGS:
        return {"unit": "pump", "time": "hours", "event": "failed"}
    return {"time": "time", "event": "event"}


def _normalize_name(name: str) -> str:
    return name.removeprefix(EXAMPLE_PREFIX).lower()
