"""Sending users' own code to worker processes."""

import pickle
from functools import cached_property
from typing import Any

import cloudpickle


class Pickled[Value]:
    """A value that is unpickled on first use.

    It is pickled by value, since a worker cannot import a script's or a notebook's code. Only a worker that
    uses the value imports the libraries that it needs, so the fork server stays free of their threads.
    """

    def __init__(self, value: Value) -> None:
        self._content = cloudpickle.dumps(value)

    @cached_property
    def value(self) -> Value:
        """A copy of the original value."""
        return pickle.loads(self._content)

    def __getstate__(self) -> dict[str, Any]:
        return {"_content": self._content}
