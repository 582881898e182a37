"""Calls to the R functions in r/. This is the only module that imports rpy2, and importing it starts R."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from rpy2 import rinterface
from rpy2.rinterface_lib.openrlib import rlock

from harness.exceptions import InputError, RError, RWarning
from harness.utils.paths import get_resource_path

with warnings.catch_warnings():
    # Off the main thread rpy2 warns that it cannot install its SIGINT handler, which is not needed.
    warnings.filterwarnings("ignore", "R is not initialized by the main thread")
    rinterface.initr(interactive=False)


@cache
def _load_script(script: str) -> Any:
    """Return an R environment in which forest.R and `script` have been sourced."""
    environment = rinterface.baseenv["new.env"](parent=rinterface.globalenv)
    for file_name in dict.fromkeys(("forest.R", script)):
        rinterface.baseenv["sys.source"](str(get_resource_path("r") / file_name), envir=environment)
    return environment


def _convert_to_r(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        flat = np.ascontiguousarray(value, np.float64).ravel()
        return rinterface.FloatSexpVector.from_memoryview(memoryview(flat))
    if isinstance(value, Mapping):
        return rinterface.baseenv["list"](**{name: _convert_option(item) for name, item in value.items()})
    return rinterface.NULL if value is None else value


def _convert_option(value: Any) -> Any:
    """Convert `value` to its natural R type: 2-D arrays become matrices, and strings a character vector."""
    if value is None or isinstance(value, rinterface.Sexp):
        return _convert_to_r(value)
    array = np.asarray(value)
    if array.dtype.kind in "Ub":
        vector_type = rinterface.StrSexpVector if array.dtype.kind == "U" else rinterface.BoolSexpVector
        return vector_type(array.ravel().tolist())
    if array.dtype.kind not in "iuf":
        raise InputError(
            f"An R argument must be a number, a string, a boolean or a list of them, got {value!r}."
        )
    return (
        rinterface.baseenv["matrix"](_convert_to_r(array.T), len(array))
        if array.ndim == 2
        else _convert_to_r(array)
    )


def call_r(function_name: str, *args: Any, script: str = "forest.R", **kwargs: Any) -> Any:
    """Call an R function, and return its rpy2 value.

    Parameters
    ----------
    function_name : str
        A function that is visible from `script`.
    *args, **kwargs
        Its arguments. Arrays are passed as flat double vectors, mappings as lists, and None as NULL.
    script : str
        The file in r/ to source after forest.R.

    Raises
    ------
    RError
        If R signals an error. R's warnings are issued as `RWarning`.
    """
    with rlock:  # R has one interpreter, and this is the lock that all users of rpy2 share
        value, warning_messages, error_messages = _load_script(script)["call_with_conditions"](
            function_name,
            *map(_convert_to_r, args),
            **{name: _convert_to_r(value) for name, value in kwargs.items()},
        )
        for message in dict.fromkeys(warning_messages):
            warnings.warn(f"R warns: {message.strip()}", RWarning, stacklevel=2)
        if len(error_messages):
            raise RError(f"R stopped: {error_messages[0].strip()}")
        return value


def call_r_numeric(function_name: str, *args: Any, **kwargs: Any) -> np.ndarray:
    """Call an R function that returns doubles, and return them as a flat array with NaN for NA."""
    with rlock:
        value = call_r(function_name, *args, **kwargs)
        doubles = np.array(value.memoryview()) if len(value) else np.empty(0)
    doubles[np.isnan(doubles)] = np.nan  # arithmetic on R's NA would raise warnings
    return doubles


def call_r_character(function_name: str, *args: Any, **kwargs: Any) -> list[str]:
    """Call an R function that returns a character vector, and return its strings."""
    with rlock:
        return list(call_r(function_name, *args, **kwargs))
