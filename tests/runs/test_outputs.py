"""No command changes a file that it did not write."""

import contextlib
import errno
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY, REPOSITORY_ROOT, SMALL_SPACE, snapshot_directory
from hypothesis import given, settings
from hypothesis import strategies as st

import harness
from harness.exceptions import InputError
from harness.runs.outputs import RECORD_DIRECTORY, OutputWriter

FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests/stored/format1"
FILE_NAMES = st.sampled_from(["a.csv", "b.csv", "c.html"])
WRITE_OPERATIONS = st.tuples(
    st.sampled_from(["user", "one", "other"]), st.sets(FILE_NAMES), st.sets(FILE_NAMES, max_size=1)
)


@settings(deadline=None, derandomize=True, max_examples=150)
@given(st.lists(WRITE_OPERATIONS, max_size=8))
def test_commands_change_only_owned_files_in_any_write_order(tmp_path_factory, operations):
    output_directory, expected_files = tmp_path_factory.mktemp("out"), {}
    for index, (author, names, inputs) in enumerate(operations):
        content = f"{author} {index}".encode()
        if author == "user":
            for name in names:
                (output_directory / name).write_bytes(content)
                expected_files[name] = content
            continue
        outputs = OutputWriter(output_directory, author, [output_directory / name for name in inputs])
        owned_names = {
            name for name, text in expected_files.items() if text.startswith(author.encode())
        } - inputs
        if names & expected_files.keys() - owned_names:
            with pytest.raises(InputError, match="cannot be replaced"):
                outputs.write_files(dict.fromkeys(names, content))
        else:
            outputs.write_files(dict.fromkeys(names, content))
            outputs.remove_stale()
            expected_files = {name: text for name, text in expected_files.items() if name not in owned_names}
            expected_files |= dict.fromkeys(names, content)
            for name in (
                inputs & expected_files.keys() - names
            ):  # an output that was once an input is the user's
                expected_files[name] = b"user"
                (output_directory / name).write_bytes(b"user")
        assert {
            path.name: path.read_bytes() for path in output_directory.iterdir() if path.is_file()
        } == expected_files


def write_veteran_study():
    Path("study.toml").write_text('[space]\nntree = [3, 5]\n[data.a]\nfile = "example:veteran"')
    return "study.toml"


COMMANDS = {
    "tune": lambda: harness.tune(
        CASES_DIRECTORY / "fleet.csv", "hours", "failed", space=SMALL_SPACE | {"ntree": 3}, out="out"
    ),
    "predict": lambda: harness.predict(
        FORMAT_1_DIRECTORY / "model.npz", FORMAT_1_DIRECTORY / "units.csv", curves=True, out="out"
    ),
    "evaluate": lambda: harness.evaluate(CASES_DIRECTORY / "pred.csv", "left", "predicted", out="out"),
    "tunability": lambda: harness.tunability_tables(FORMAT_1_DIRECTORY / "run", out="out"),
    "grid": lambda: harness.grid(write_veteran_study(), out="out"),
    "compare": lambda: harness.compare("example:veteran", seeds=2, ntree=2, out="out"),
    "benchmark": lambda: harness.benchmark(
        CASES_DIRECTORY / "log.csv", ["ElasticNet"], 1, unit="pump", time="hours", event="failed", out="out"
    ),
    "table2": lambda: harness.reproduce_table2("out"),
    "table3": lambda: harness.reproduce_table3(["FD001"], "none", out="out"),
    "figures": lambda: harness.reproduce_figures([1], ["FD001"], engine="fast", out="out"),
}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_command_preserves_files_modified_or_added_by_user(cmapss_datasets, name):
    COMMANDS[name]()
    rng = np.random.default_rng(list(name.encode()))
    written_paths = sorted(
        path
        for path in Path("out").glob("*.*")
        if path.name not in (RECORD_DIRECTORY, "manifest.json", ".lock")
    )
    user_paths = [*rng.choice(written_paths, 2), Path("out/notes.csv"), Path("out/failures.log")]
    for path in user_paths:
        path.write_text("user content")
    with pytest.raises(InputError, match="has been changed since"):
        COMMANDS[name]()
    assert {path.read_text() for path in user_paths} == {"user content"}
    for path in set(user_paths[:2]):
        path.unlink()
    COMMANDS[name]()
    assert all(path.exists() for path in written_paths)
    assert {path.read_text() for path in user_paths[2:]} == {"user content"}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("manifest", ["{}", '{"format": 1, "settings": {}}'])
def test_foreign_manifest_does_not_permit_overwriting(cmapss_datasets, name, manifest):
    Path("out").mkdir()
    files = "scores.csv model.csv predictions.csv report.html summary.csv table2.csv model.npz .lock"
    for file in files.split():
        Path("out", file).write_text("user content")
    Path("out/manifest.json").write_text(manifest)
    before = snapshot_directory("out")
    with contextlib.suppress(InputError):
        COMMANDS[name]()
    assert snapshot_directory("out") == before


def test_stale_outputs_are_removed():
    COMMANDS["predict"]()
    assert len(pd.read_csv("out/curves.csv"))
    harness.predict(FORMAT_1_DIRECTORY / "model.npz", FORMAT_1_DIRECTORY / "units.csv", out="out")
    assert not Path("out/curves.csv").exists()


@pytest.mark.parametrize("successful_write_count", range(4))
def test_full_disk_leaves_every_previous_file(monkeypatch, successful_write_count):
    def publish_version(version):
        outputs = OutputWriter("out", "test")
        outputs.write_files(dict.fromkeys(["a.csv", "b.html"], version))
        outputs.remove_stale()

    def read_files():
        return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}

    publish_version(b"old")
    with monkeypatch.context() as patch:
        results = [None] * successful_write_count + [OSError(errno.ENOSPC, "No space left on device")]
        patch.setattr("os.fsync", Mock(side_effect=results))
        with pytest.raises(OSError, match="No space left"):
            publish_version(b"new")
    assert read_files() == {"a.csv": b"old", "b.html": b"old"}
    publish_version(b"new")
    assert read_files() == {"a.csv": b"new", "b.html": b"new"}
