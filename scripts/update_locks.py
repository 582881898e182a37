"""Resolve environment.yml and pyproject.toml to the exact versions in locks/ and renv.lock.

`./run --lock` runs this with rattler, uv and PyYAML. The locks hold names, versions and builds but no addresses, so
they work with any mirror. No file is written until everything has been resolved.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import tomllib
from email import message_from_bytes
from email.message import Message
from pathlib import Path

import rattler
import yaml
from rattler.exceptions import SolverError
from rattler.package import BuildString

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
LOCKS_DIRECTORY = REPOSITORY_ROOT / "locks"
HEADER = "# Written by `./run --lock`. Do not edit."
SPEC_FILES = {"base": ["environment.yml"], "models": ["environment.yml", "environment-models.yml"]}
# The oldest systems on which a lock must install, as conda's virtual packages.
LINUX_VERSIONS = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
MACOS_VERSIONS = {"__unix": "0", "__osx": "13.0"}
SYSTEM_VERSIONS = {
    "linux-64": LINUX_VERSIONS,
    "linux-aarch64": LINUX_VERSIONS,
    "osx-64": MACOS_VERSIONS,
    "osx-arm64": MACOS_VERSIONS,
}
TESTED_PLATFORM = "linux-64"
# PyPI has no wheels of these for Intel Macs, which take them from conda-forge.
INTEL_MAC_CONDA_PACKAGES = ("llvmlite", "numba")
NOT_INTEL_MAC_MARKER = "sys_platform != 'darwin' or platform_machine != 'x86_64'"


def read_requirements(variant: str) -> tuple[list[str], list[str]]:
    """Return the direct conda-forge requirements and pip requirements of `variant`."""
    conda_specs, pip_requirements = [], []
    for name in SPEC_FILES[variant]:
        *specs, pip_section = yaml.safe_load((REPOSITORY_ROOT / name).read_text())["dependencies"]
        conda_specs += specs
        pip_requirements += pip_section["pip"]
    return conda_specs, pip_requirements


def read_pyproject() -> dict:
    """Return the parsed pyproject.toml."""
    return tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())


def resolve_pypi(requirements: list[str], constraints: list[str]) -> list[str]:
    """Return a pin for each package that `requirements` need on any platform, with environment markers."""
    with tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "compile",
            "-",
            "--quiet",
            "--system-certs",
            "--refresh",
        ]
        command += ["--universal", "--no-header", "--no-annotate", "--python-version", read_python_version()]
        command += ["--no-emit-package", read_pyproject()["project"]["name"]]
        # PyTorch and its dependencies come from conda-forge, which has a build without CUDA.
        for option, lines in {"constraints": constraints, "excludes": ["torch"]}.items():
            Path(directory, option).write_text("\n".join(lines))
            command.append(f"--{option}={directory}/{option}")
        output = subprocess.check_output(
            command, input="\n".join(requirements), text=True, cwd=REPOSITORY_ROOT
        )
    return [
        f"{pin} ; {NOT_INTEL_MAC_MARKER}" if pin.partition("==")[0] in INTEL_MAC_CONDA_PACKAGES else pin
        for pin in output.splitlines()
    ]


def read_python_version() -> str:
    """Return the environment's Python version, such as "3.14"."""
    return (REPOSITORY_ROOT / ".python-version").read_text().strip()


def select_conda_specs(variant: str, platform: str) -> list[str]:
    """Return the direct conda-forge requirements of `variant` on `platform`."""
    specs, _ = read_requirements(variant)
    if platform in ("linux-aarch64", "osx-arm64"):  # conda-forge builds randomForestSRC only for x86
        specs = [spec for spec in specs if not spec.startswith(("r-", "rpy2"))]
    if platform.startswith("linux"):
        # Compilers for ecos, and on ARM for scikit-survival itself. macOS has them wherever it has git.
        specs += ["gcc", "gxx"]
    if platform == "osx-64":
        dependencies = read_pyproject()["project"]["dependencies"]
        specs += [
            dependency for dependency in dependencies if dependency.startswith(INTEL_MAC_CONDA_PACKAGES)
        ]
    return specs


async def solve_conda(specs: list[str], platform: str) -> list[rattler.RepoDataRecord]:
    """Return the latest conda-forge packages that satisfy `specs` on `platform`."""
    virtual_packages = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), BuildString("0"))
        for name, version in SYSTEM_VERSIONS[platform].items()
    ]
    platforms = [platform, "noarch"]
    return await rattler.solve(["conda-forge"], specs, platforms=platforms, virtual_packages=virtual_packages)


async def resolve_conda(variant: str, platform: str) -> list[str]:
    """Return a pin, "name ==version build", for each conda-forge package of `variant` on `platform`."""
    records = await solve_conda(select_conda_specs(variant, platform), platform)
    return sorted(f"{record.name.normalized} =={record.version} {record.build}" for record in records)


async def resolve_untested_platform(variant: str, platform: str, tested_pins: list[str]) -> list[str]:
    """Return the lines of the lock for a platform whose packages a mirror of conda-forge may lack.

    If it lacks any, these are the direct requirements, with the R packages at their versions in `tested_pins`.
    """
    try:
        return await resolve_conda(variant, platform)
    except SolverError as error:
        print(f"Not pinned: {variant} on {platform}. {str(error).splitlines()[0]}", file=sys.stderr)
    r_pins = {pin.split()[0]: pin.rpartition(" ")[0] for pin in tested_pins if pin.startswith("r-")}
    specs = [r_pins.get(spec, spec) for spec in select_conda_specs(variant, platform)]
    return [
        "# Direct requirements only: the mirror that was used lacks some of this platform's packages.",
        *specs,
    ]


async def read_r_descriptions(specs: list[str]) -> dict[str, Message]:
    """Return the DESCRIPTION file of each R package in the environment of `specs`, by the package's name in R."""
    records = await solve_conda(specs, TESTED_PLATFORM)
    r_records = [record for record in records if record.name.normalized.startswith("r-")]
    with tempfile.TemporaryDirectory() as prefix:
        await rattler.install(r_records, prefix, execute_link_scripts=False, show_progress=False)
        files = Path(prefix).glob("lib/R/library/*/DESCRIPTION")
        return {file.parent.name: message_from_bytes(file.read_bytes()) for file in files}


def list_r_requirements(description: Message) -> list[str]:
    """Return the names of the packages that an R package needs in order to be built and loaded."""
    fields = ",".join(description.get(field, "") for field in ("Depends", "Imports", "LinkingTo"))
    return sorted(set(re.findall(r"[\w.]+", re.sub(r"\([^)]*\)", "", fields))))


async def build_renv_lock(conda_pins: list[str]) -> dict:
    """Return renv's lock of the environment's R packages and of all that they need."""
    descriptions = await read_r_descriptions([pin for pin in conda_pins if pin.startswith("r-")])
    packages = {
        name: {
            "Package": name,
            "Version": description["Version"],
            "Source": "Repository",
            "Repository": "CRAN",
            "Requirements": list_r_requirements(description),
        }
        for name, description in sorted(descriptions.items())
        if description["Priority"] != "base" and name != "translations"  # parts of R itself
    }
    required_names = {name for package in packages.values() for name in package["Requirements"]}
    if missing_names := required_names - {"R", *descriptions}:
        sys.exit(f"renv.lock would lack {', '.join(sorted(missing_names))}. Add them to environment.yml.")
    return {"R": {"Version": descriptions["base"]["Version"], "Repositories": []}, "Packages": packages}


async def update_locks() -> None:
    """Resolve every lock, then write them all."""
    pyproject = read_pyproject()
    # The largest set is resolved first, so that a package has one version in all three.
    model_pins = resolve_pypi(read_requirements("models")[1], [])
    tools = [*pyproject["build-system"]["requires"], *pyproject["dependency-groups"]["tools"]]
    locks = {
        "pypi-models": model_pins,
        "pypi-base": resolve_pypi(read_requirements("base")[1], model_pins),
        "pypi-tools": resolve_pypi(tools, model_pins),
    }
    for variant in SPEC_FILES:
        tested_pins = locks[f"conda-{variant}-{TESTED_PLATFORM}"] = await resolve_conda(
            variant, TESTED_PLATFORM
        )
        for platform in sorted(SYSTEM_VERSIONS.keys() - {TESTED_PLATFORM}):
            locks[f"conda-{variant}-{platform}"] = await resolve_untested_platform(
                variant, platform, tested_pins
            )
    renv_lock = await build_renv_lock(locks[f"conda-base-{TESTED_PLATFORM}"])
    for name, lines in locks.items():
        (LOCKS_DIRECTORY / f"{name}.txt").write_text("\n".join([HEADER, *lines, ""]))
    (REPOSITORY_ROOT / "renv.lock").write_text(json.dumps(renv_lock, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(update_locks())
