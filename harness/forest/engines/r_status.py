"""Detection of a usable R installation. It runs in a subprocess, since a broken R aborts its host process."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from typing import NamedTuple

from harness.exceptions import SetupError
from harness.forest.hyperparameters import DEFAULT_RNG_VERSION

_PROBE_SCRIPT = (
    "import json; from harness.forest.engines.r_probe import probe_r; print(json.dumps(probe_r()))"
)
_SETUP_HINT = "On an x86 processor, ./run builds an environment that has everything."
# By protocol, the releases of randomForestSRC that are known to implement it. Only error messages use this.
_KNOWN_RELEASES = {"3.2.3": "3.3 to 3.10.0", "3.10.0": "3.10.0"}


class RStatus(NamedTuple):
    """The installed R, and the forests that it reproduces.

    Attributes
    ----------
    versions : dict of str to str
        The versions of R and its packages. Empty if randomForestSRC cannot run.
    rng_versions : tuple of str
        The seed protocols under which it grew the expected probe forest.
    load_error : str or None
        Why randomForestSRC cannot run, and how to fix that.
    """

    versions: dict[str, str]
    rng_versions: tuple[str, ...] = ()
    load_error: str | None = None

    def find_error(self, rng_versions: Iterable[str]) -> str | None:
        """Return why R cannot grow the fast engine's forests under all of `rng_versions`, or None if it can."""
        missing = [rng_version for rng_version in rng_versions if rng_version not in self.rng_versions]
        if self.load_error or not missing:
            return self.load_error
        return (
            f"The installed randomForestSRC, {self.versions['randomForestSRC']}, does not grow the trees of "
            f'rng_version "{missing[0]}": its probe forest differs from the expected one. Install randomForestSRC '
            f'{_KNOWN_RELEASES[missing[0]]}, or use the engine "fast" without confirmation by R.'
        )

    @property
    def error_message(self) -> str | None:
        """The result of `find_error` for the default protocol."""
        return self.find_error([DEFAULT_RNG_VERSION])


@cache
def get_r_status() -> RStatus:
    """Probe R once, and return its status."""
    if importlib.util.find_spec("rpy2") is None:
        return RStatus({}, load_error=f"rpy2 is not installed. Install R, then the extra 'r'. {_SETUP_HINT}")
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE_SCRIPT], capture_output=True, text=True)
    if probe.returncode:
        return RStatus({}, load_error=f"{_describe_failure(probe)} {_SETUP_HINT}")
    versions, rng_versions, _ = json.loads(probe.stdout.splitlines()[-1])
    return RStatus(versions | {"rpy2": metadata.version("rpy2")}, tuple(rng_versions))


def _describe_failure(probe: subprocess.CompletedProcess[str]) -> str:
    if r_message := probe.stderr.partition("RError: ")[2]:
        cause = " ".join(r_message.split())
        return f'R starts but cannot run randomForestSRC ({cause}). Run install.packages("randomForestSRC").'
    r_home = os.environ.get("R_HOME")
    path_hint = f"R_HOME is {r_home}: set it to what `R RHOME` prints" if r_home else "Put R on the PATH"
    cause = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
    return f"R does not start ({cause}). {path_hint}."


def get_ranger_error() -> str | None:
    """Return the reason that ranger cannot be used, or None."""
    status = get_r_status()
    if status.load_error or "ranger" in status.versions:
        return status.load_error
    return f'The R package ranger is not installed. Run install.packages("ranger"). {_SETUP_HINT}'


def require_r(ranger: bool = False, rng_versions: Iterable[str] = ()) -> None:
    """Check that randomForestSRC can run.

    Parameters
    ----------
    ranger : bool, default=False
        Whether the package ranger is also required.
    rng_versions : iterable of str, default=()
        The seed protocols that it must reproduce.

    Raises
    ------
    SetupError
        If a requirement is not met.
    """
    if error_message := get_r_status().find_error(rng_versions) or (ranger and get_ranger_error()):
        raise SetupError(error_message)
