"""The program that runs a claim's Python script as `__main__`, and then evaluates the claims' expressions.

It imports nothing from harness, so that the script starts in a clean interpreter. `script_runner` documents its files.
"""

import hashlib
import os
import pickle
import random
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any


def _execute_script(script_path: Path) -> dict[str, Any]:
    """Run the script and return its globals, which `runpy` would discard if it called `sys.exit(0)`."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script_path)
    sys.argv = [str(script_path)]
    sys.path.insert(0, str(script_path.parent))
    try:
        exec(compile(script_path.read_bytes(), script_path, "exec"), vars(module))
    except SystemExit as exit_request:
        if exit_request.code not in (None, 0):
            raise
    return vars(module)


def _evaluate_expression(expression: str, namespace: dict[str, Any]) -> float:
    """Return the value of `expression`, which must be a number or an array or Series of one number."""
    value = eval(expression.strip(), dict(namespace))
    number = value.item() if getattr(value, "size", None) == 1 and hasattr(value, "item") else value
    if hasattr(number, "__len__") or not hasattr(number, "__float__"):
        shape = f" of shape {value.shape}" if hasattr(value, "shape") else ""
        raise TypeError(f"expected one number, got {type(value).__name__}{shape}")
    return float(number)


def _run_driver() -> None:
    exchange_directory = Path(os.environ.pop("HARNESS_EXCHANGE_DIRECTORY"))
    generators: list[Any] = []
    if seed := os.environ.pop("HARNESS_SCRIPT_SEED"):
        import numpy as np

        random.seed(int(seed))
        np.random.seed(int(seed))  # the script's draws come from the global generator
        generators = [random.getstate, np.random.get_state]
    namespace = _execute_script(Path(sys.argv[1]))
    digests = [hashlib.sha256(pickle.dumps(get_state())).hexdigest() for get_state in generators]
    (exchange_directory / "rng_states").write_text("\n".join(digests))
    for path in sorted(exchange_directory.glob("*.expression")):
        try:
            path.with_suffix(".value").write_text(
                repr(_evaluate_expression(path.read_text("utf-8"), namespace))
            )
        except Exception as error:
            path.with_suffix(".error").write_text(
                traceback.format_exception_only(error)[-1], "utf-8", "replace"
            )
    module_names = {name.partition(".")[0] for name in list(sys.modules)}
    (exchange_directory / "software").write_text("\n".join(sorted(module_names)), "utf-8")


if __name__ == "__main__":
    _run_driver()
