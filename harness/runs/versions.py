"""The versions of the software that determines a result."""

import platform
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from typing import NamedTuple

from harness.forest.engines.r_status import get_r_status
from harness.utils.dependencies import has_scikit_survival
from harness.utils.paths import DISTRIBUTION_NAME

RECORDED_PACKAGES = (
    "llvmlite",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "scikit-survival",
    "scipy",
)


def get_installed_versions() -> dict[str, str]:
    """Return the versions of Python, harness and those of `RECORDED_PACKAGES` that are installed."""
    return {"Python": platform.python_version(), "harness": metadata.version(DISTRIBUTION_NAME)} | {
        name: metadata.version(name)
        for name in RECORDED_PACKAGES
        if name != "scikit-survival" or has_scikit_survival()
    }


# It scans every installed distribution.
_get_distributions_by_module = cache(metadata.packages_distributions)


def get_distribution_versions(module_names: Iterable[str]) -> dict[str, str]:
    """Return the version of each installed distribution that provides one of the top-level `module_names`."""
    distributions = _get_distributions_by_module()
    names = {name for module in module_names for name in distributions.get(module, ())} - {DISTRIBUTION_NAME}
    return {name: metadata.version(name) for name in sorted(names)}


class SoftwareRequirements(NamedTuple):
    """The software that a run uses in addition to `RECORDED_PACKAGES`."""

    r: bool = False
    modules: tuple[str, ...] = ()
    ranger: bool = False

    def get_versions(self) -> dict[str, str]:
        """Return the versions installed on this machine, omitting what is not installed."""
        distributions = _get_distributions_by_module() if self.modules else {}
        module_versions = {
            name: metadata.version(distributions[name][0]) for name in self.modules if name in distributions
        }
        r_versions = get_r_status().versions if self.r else {}
        return (
            get_installed_versions()
            | module_versions
            | {name: r_versions[name] for name in r_versions if self.ranger or name != "ranger"}
        )
