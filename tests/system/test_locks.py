"""The lock files agree with the requirements, with each other and with the environment that ./run builds."""

import json
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from conftest import skip_or_fail
from helpers import REPOSITORY_ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

LOCKS_DIRECTORY = REPOSITORY_ROOT / "locks"
PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
RENV_LOCK = json.loads((REPOSITORY_ROOT / "renv.lock").read_text())
SPEC_FILES = {"base": ["environment.yml"], "models": ["environment.yml", "environment-models.yml"]}


def read_lock(name):
    return [line for line in (LOCKS_DIRECTORY / f"{name}.txt").read_text().splitlines() if line[0] != "#"]


def read_pypi_versions(variant, only_this_platform=False):
    versions = {}
    for pin in map(Requirement, read_lock(f"pypi-{variant}")):
        (specifier,) = pin.specifier
        assert specifier.operator == "==", pin
        if not only_this_platform or not pin.marker or pin.marker.evaluate():
            versions[pin.name] = specifier.version
    return versions


def read_conda_versions(variant):
    pins = [re.fullmatch(r"(\S+) ==(\S+) \S+", line) for line in read_lock(f"conda-{variant}-linux-64")]
    return dict(pin.groups() for pin in pins)


def read_specs(variant):
    """Return the variant's conda-forge requirements, and its extras in pyproject.toml."""
    conda_specs, extras = [], []
    for name in SPEC_FILES[variant]:
        *specs, pip_section = yaml.safe_load((REPOSITORY_ROOT / name).read_text())["dependencies"]
        conda_specs += specs
        extras += re.fullmatch(r"--editable=\.\[(.*)\]", *pip_section["pip"])[1].split(",")
    return conda_specs, extras


def list_unsatisfied(requirements, versions):
    return [
        str(requirement)
        for requirement in map(Requirement, requirements)
        if (name := canonicalize_name(requirement.name)) not in versions
        or versions[name] not in requirement.specifier
    ]


@pytest.mark.parametrize("variant", SPEC_FILES)
def test_locks_satisfy_the_requirements(variant):
    conda_specs, extras = read_specs(variant)
    conda_versions, project = read_conda_versions(variant), PYPROJECT["project"]
    requirements = project["dependencies"] + [
        requirement for extra in extras for requirement in project["optional-dependencies"][extra]
    ]
    versions = read_pypi_versions(variant) | {"torch": conda_versions.get("pytorch", "0")}
    assert list_unsatisfied(requirements, versions) == [], "Run ./run --lock."
    # conda's "name=1.2" is "name==1.2.*" in Python's syntax.
    conda_requirements = [re.sub(r"(?<![<>])=(.*)", r"==\1.*", spec) for spec in conda_specs]
    conda_versions = {name: version.replace("_", ".") for name, version in conda_versions.items()}
    assert list_unsatisfied(conda_requirements, conda_versions) == [], "Run ./run --lock."
    assert conda_versions["python"].startswith((REPOSITORY_ROOT / ".python-version").read_text().strip())


def test_tools_lock_satisfies_the_requirements():
    requirements = PYPROJECT["build-system"]["requires"] + PYPROJECT["dependency-groups"]["tools"]
    assert list_unsatisfied(requirements, read_pypi_versions("tools")) == [], "Run ./run --lock."


def test_package_has_one_version_in_every_lock():
    base, models, tools = map(read_pypi_versions, ("base", "models", "tools"))
    assert base.items() <= models.items()
    assert (models | tools) == (tools | models)
    assert read_conda_versions("base").items() <= read_conda_versions("models").items()


def test_renv_lock_has_every_r_package_of_the_conda_lock():
    packages = RENV_LOCK["Packages"]
    versions = {
        f"r-{name.lower()}": package["Version"].replace("-", "_") for name, package in packages.items()
    }
    assert versions | {"r-base": RENV_LOCK["R"]["Version"]} == {
        name: version for name, version in read_conda_versions("base").items() if name.startswith("r-")
    }


def test_locks_contain_no_address():
    files = [*LOCKS_DIRECTORY.iterdir(), REPOSITORY_ROOT / "renv.lock"]
    assert [file.name for file in files if "://" in file.read_text()] == []


def test_environment_has_the_locked_pypi_versions():
    stamp = Path(sys.prefix, "built-from")
    if not stamp.exists() or stamp.read_text() not in SPEC_FILES:
        skip_or_fail("./run did not build this environment from the locks.")
    expected = read_pypi_versions(stamp.read_text(), only_this_platform=True)
    assert {name: metadata.version(name) for name in expected} == expected


def test_renv_lock_is_complete_and_matches_installed_versions(evaluate_r):
    packages = RENV_LOCK["Packages"]
    assert evaluate_r(f"getRversion() == '{RENV_LOCK['R']['Version']}'") == 1
    # Only x86 Linux is sure to have every package at its locked version.
    for name in packages if sys.platform == "linux" else ("pec", "randomForestSRC", "survival"):
        assert evaluate_r(f"packageVersion('{name}') == '{packages[name]['Version']}'") == 1, name
    required_names = {name for package in packages.values() for name in package["Requirements"]}
    for name in required_names - {"R", *packages}:
        assert evaluate_r(f"packageDescription('{name}')$Priority == 'base'") == 1, name


def test_release_has_one_version():
    version = PYPROJECT["project"]["version"]
    assert yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_text())["version"] == version
    assert set(re.findall(r"harness[@/]v([\d.]+)", (REPOSITORY_ROOT / "docs/claims.md").read_text())) == {
        version
    }
