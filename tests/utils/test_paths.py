"""The cache directory, with and without a writable home directory."""

import os
import stat
import tempfile
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, run_harness_json

from harness.utils.paths import get_cache_directory


@pytest.fixture
def fallback_directory(tmp_path, monkeypatch):
    """Make the home directory unwritable, even for root, and return the path of the fallback cache."""
    Path("file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("HARNESS_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / f"harness-cache-{os.getuid()}"


def test_writable_cache_directory_is_used(fallback_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    assert get_cache_directory() == tmp_path / "cache"
    assert not fallback_directory.exists()


def test_fallback_cache_is_private(fallback_directory):
    assert get_cache_directory() == fallback_directory
    assert stat.S_IMODE(fallback_directory.stat().st_mode) == 0o700


@pytest.mark.parametrize("kind", ["world-writable", "symlink"])
def test_existing_fallback_that_is_not_private_is_avoided(fallback_directory, kind):
    if kind == "symlink":
        fallback_directory.symlink_to(tempfile.mkdtemp())
    else:
        fallback_directory.mkdir()
        fallback_directory.chmod(0o777)
    assert get_cache_directory().resolve() != fallback_directory.resolve()
    assert stat.S_IMODE(get_cache_directory().stat().st_mode) == 0o700


@pytest.mark.slow
def test_predict_needs_no_writable_home(fallback_directory):
    stored = REPOSITORY_ROOT / "tests/stored/format1"
    assert (
        len(run_harness_json("predict", stored / "model.npz", stored / "units.csv", "--out", "out")["rows"])
        == 6
    )
    assert (fallback_directory / "kernels").is_dir()
