"""./run, with its installer replaced by a stub that only creates directories."""

import fcntl
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT

BASE_LOCK, MODELS_LOCK = "locks/pypi-base.txt", "locks/pypi-models.txt"


def set_platform(monkeypatch, system, machine):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)


class StubCheckout:
    def __init__(self, monkeypatch):
        for name in ("run", "pyproject.toml"):
            shutil.copy(REPOSITORY_ROOT / name, ".")
        shutil.copytree(REPOSITORY_ROOT / "locks", "locks")
        set_platform(monkeypatch, "Linux", "x86_64")
        self.script = runpy.run_path("run")["main"].__globals__
        self.script["run_step"], self.installs, self.failure = self.run_step, [], None
        monkeypatch.setattr(subprocess, "run", lambda *_: None)
        monkeypatch.setattr(os, "execvpe", self.record_prefix)
        monkeypatch.setattr(os, "set_inheritable", self.record_lock)

    def run_step(self, description, prefix, *command):
        if self.script["INSTALL_SCRIPT"] in command:
            self.installs.append(command[4:])
            (prefix / "lib/python3.14").mkdir(parents=True)
        if self.failure and Path(self.failure[0]).resolve() in command:
            raise self.failure[1]

    def record_lock(self, lock, _):
        self.lock = lock

    def record_prefix(self, _program, _command, variables):
        self.prefix = Path(variables["R_HOME"]).parents[1]

    def run(self, *options, has_exited=True):
        self.script["main"]([*options, "true"])
        if has_exited:
            os.close(self.lock)
        return self.prefix


@pytest.fixture
def checkout(monkeypatch):
    monkeypatch.delenv("HARNESS_ENV", raising=False)
    return StubCheckout(monkeypatch)


def replace_in_file(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def test_only_dependency_changes_trigger_rebuild(checkout):
    first_prefix = checkout.run()
    replace_in_file("pyproject.toml", "line-length = 110", "line-length = 100")
    assert (checkout.run(), len(checkout.installs)) == (first_prefix, 1)
    replace_in_file("pyproject.toml", "numpy>=2", "numpy>=2.1")
    assert checkout.run() == Path(".env/current").resolve() != first_prefix
    assert not first_prefix.exists()


def test_interrupted_build_is_discarded_and_previous_build_kept(checkout):
    first_prefix = checkout.run()
    replace_in_file(BASE_LOCK, "numpy==", "numpy==1!")
    checkout.failure = BASE_LOCK, KeyboardInterrupt
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            checkout.run()
    replace_in_file(BASE_LOCK, "numpy==1!", "numpy==")
    assert (checkout.run(), len(checkout.installs)) == (first_prefix, 3)
    assert list(Path(".env/builds").resolve().iterdir()) == [first_prefix]


def test_build_in_use_is_not_removed(checkout):
    first_prefix, usage_lock = checkout.run(has_exited=False), checkout.lock
    assert checkout.run("--models") != first_prefix
    assert (first_prefix / "lib").exists()
    os.close(usage_lock)
    checkout.run()
    assert not first_prefix.exists()


def test_rebuild_keeps_models_unless_their_installation_fails(checkout):
    base_prefix, model_failure = checkout.run(), (MODELS_LOCK, checkout.script["BuildError"])
    checkout.failure = model_failure
    with pytest.raises(model_failure[1]):
        checkout.run("--models")
    assert (checkout.run(), len(checkout.installs)) == (base_prefix, 2)
    checkout.failure = None
    assert checkout.run("--models") == checkout.run() != base_prefix
    for failure in (None, model_failure):
        checkout.failure = failure
        for variant in ("base", "models"):
            replace_in_file(f"locks/conda-{variant}-linux-64.txt", "r-base ==", "r-base ==1")
        assert ("models" in (checkout.run() / "built-from").read_text()) == (failure is None)


def run_before_lock(monkeypatch, operation, other_command):
    """Run `other_command` just before the first flock `operation`, as if a concurrent process had won the race."""
    flock = fcntl.flock

    def flock_after_other_command(file, requested_operation):
        if requested_operation == operation:
            monkeypatch.setattr(fcntl, "flock", flock)
            other_command()
        flock(file, requested_operation)

    monkeypatch.setattr(fcntl, "flock", flock_after_other_command)


@pytest.mark.parametrize("operation", [fcntl.LOCK_EX, fcntl.LOCK_SH], ids=["build lock", "usage lock"])
def test_plain_run_uses_a_concurrent_models_build(checkout, monkeypatch, operation):
    run_before_lock(monkeypatch, operation, lambda: checkout.run("--models"))
    prefix = checkout.run()
    assert "models" in (prefix / "built-from").read_text()
    assert list(Path(".env/builds").resolve().iterdir()) == [prefix]
    assert len(checkout.installs) == (1 if operation == fcntl.LOCK_EX else 2)


@pytest.mark.parametrize("options", [[], ["--models"]], ids=["base", "models"])
@pytest.mark.parametrize(
    ("system", "machine", "has_r", "extra_packages"),
    [
        ("Linux", "x86_64", True, {"gcc", "gxx"}),
        ("Darwin", "x86_64", True, {"numba"}),
        ("Linux", "aarch64", False, {"gcc", "gxx"}),
        ("Darwin", "arm64", False, set()),
    ],
)
def test_requested_packages_match_platform(
    checkout, monkeypatch, capsys, system, machine, has_r, extra_packages, options
):
    set_platform(monkeypatch, system, machine)
    checkout.run(*options)
    names = {re.match(r"[\w.-]+", spec)[0] for spec in checkout.installs[0]}
    assert {name in names for name in ("r-base", "r-randomforestsrc", "r-pec", "rpy2")} == {has_r}
    assert ("R will not confirm" in capsys.readouterr().err) != has_r
    assert names & {"gcc", "gxx", "numba"} == extra_packages
    assert ("pytorch-cpu" in names) == bool(options)


def test_unsupported_platform_exits_with_remedy(checkout, monkeypatch, capsys):
    set_platform(monkeypatch, "Linux", "ppc64le")
    with pytest.raises(SystemExit, match="2"):
        checkout.run()
    assert "Linux on ppc64le is not supported. Use `pip install .`" in capsys.readouterr().err
