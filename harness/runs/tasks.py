"""Units of work, and the keys under which their results are stored."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple, TypeVar

from harness.forest.hyperparameters import Hyperparameters

_Function = TypeVar("_Function", bound=Callable[..., Any])


class TaskType(NamedTuple):
    """The stored identity of a task function, which does not depend on any name in the code."""

    name: str
    version: int


def task(name: str, version: int) -> Callable[[_Function], _Function]:
    """Declare a function that workers run and whose results are stored.

    Parameters
    ----------
    name : str
        Part of every key. It must never change.
    version : int
        Part of every key. Increment it when the same arguments come to give another result.
    """

    def declare(function: Any) -> Any:
        function.task_type = TaskType(name, version)
        return function

    return declare


class Task(NamedTuple):
    """A call of `function(shared, *arguments)`, whose result depends on nothing else."""

    function: Any  # decorated with `task`
    arguments: tuple[Any, ...]  # values that `encode_argument` accepts
    cost: float = 1.0  # relative, for the progress bar

    @property
    def key(self) -> str:
        """A hash of the task's name, version and arguments, as canonical JSON."""
        content = [*self.function.task_type, *map(encode_argument, self.arguments)]
        return hash_key(json.dumps(content, sort_keys=True, separators=(",", ":")))


def hash_key(text: str) -> str:
    """Return the key that stands for `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@singledispatch
def encode_argument(argument: Any) -> Any:
    """Return a task argument as a JSON value. Register any type that is not one already."""
    return argument


@encode_argument.register(tuple)
@encode_argument.register(list)
def _encode_sequence(argument: tuple[Any, ...] | list[Any]) -> list[Any]:
    """Encode by position, so that a named tuple's class and field names are no part of a key."""
    return list(map(encode_argument, argument))


@encode_argument.register
def _encode_hyperparameters(argument: Hyperparameters) -> dict[str, Any]:
    """Omit the optional hyperparameters that are unset, so that adding one changes no key."""
    return argument.given


def to_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Transpose rows that have the same keys to the dict of columns that a task returns."""
    return {name: [row[name] for row in rows] for name in rows[0]}
