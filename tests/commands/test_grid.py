"""Studies end to end: workers, the run store, resumption, and verification in R."""

import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import run_harness, write_study

from harness import grid
from harness.exceptions import InputError
from harness.runs.manifest import read_manifest
from harness.runs.progress import Progress
from harness.runs.store import RunStore
from harness.studies.study import Study

LARGE_SPACE = """
ntree = [100, 500]
mtry = [2, 4, 8]
nodesize = [3, 9]
nodedepth = [4, 8]
nsplit = {from = 2, to = 21}
"""


def read_grid_scores(directory):
    return pd.read_parquet(Path(directory, "grid.parquet"))


@pytest.fixture(scope="module")
def single_worker_directory(cmapss_datasets, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_worker")
    grid(write_study(directory / "study.toml", "race", space=LARGE_SPACE), jobs=1, out=directory / "run")
    return directory


@pytest.mark.slow
def test_scores_are_independent_of_worker_count(single_worker_directory):
    grid(single_worker_directory / "study.toml", jobs=2, out="run")
    pd.testing.assert_frame_equal(
        read_grid_scores("run"), read_grid_scores(single_worker_directory / "run"), check_exact=True
    )


@pytest.mark.parametrize("search", ["exhaustive", "race"])
@pytest.mark.slow
def test_engines_give_same_scores_and_best_configurations(rfsrc_engine, cmapss_datasets, search):
    rules = 'splitrule = ["logrank", "logrankscore", "bs.gradient"]'
    study = write_study(search=search, space=f"ntree = [10, 60]\nnodesize = [5, 15]\n{rules}")
    fast_result, r_result = grid(study), grid(study, engine="rfsrc")
    assert fast_result.folder != r_result.folder
    pd.testing.assert_frame_equal(fast_result.scores, r_result.scores, rtol=0, atol=1e-12)
    pd.testing.assert_frame_equal(fast_result.rows, r_result.rows, rtol=0, atol=1e-12)


@pytest.mark.slow
def test_command_fails_when_score_differs_from_r(rfsrc_engine, cmapss_datasets):
    columns = Study.from_file("table3").columns
    best_configuration = columns.decode_configuration(grid(write_study(), out="run").rows.iloc[0])
    for part_path in Path("run/scores").iterdir():
        rows = pd.read_parquet(part_path)
        if set(rows["role"]) == {"grid"}:
            rows.loc[
                [columns.decode_configuration(row) == best_configuration for row in rows.to_dict("records")],
                "cindex",
            ] += 1e-6
            rows.to_parquet(part_path)
    assert "R disagrees" in run_harness("grid", "study.toml", "--out", "run", status=1).stdout


@pytest.mark.parametrize(("protocol", "fold_seed_count"), [("paired", 2), ("fresh", 16)])
def test_protocol_determines_fold_seed_count(cmapss_datasets, protocol, fold_seed_count):
    result = grid(write_study(scoring=f'protocol = "{protocol}"\nrepeats = 2'), out="run")
    rows = pd.concat(map(pd.read_parquet, Path("run/scores").iterdir())).query("role == 'grid'")
    assert (len(rows), rows["fold_seed"].nunique(), len(result.scores)) == (16, fold_seed_count, 8)


@pytest.mark.slow
def test_exhaustive_search_reports_estimated_cost_first(cmapss_datasets):
    messages = []

    class RecordingProgress(Progress):
        def begin(self, stage, total, already_done):
            messages.append(stage)

        report_message = messages.append

    space = "ntree = [2, 3]\nmtry = {from = 1, to = 40}\nnsplit = {from = 1, to = 5}"
    result = grid(write_study(space=space), progress=RecordingProgress())
    assert "240 configurations will take about" in messages[messages.index("Every configuration") - 1]
    assert len(result.scores) == 240


def test_store_rejects_locked_mismatched_or_foreign_directory(tmp_path):
    store = RunStore(tmp_path / "run", "test", {"study": {"seed": 1}}, {"R": "4"})
    with pytest.raises(InputError, match="Another command is writing"):
        RunStore(tmp_path / "run", "test", {"study": {"seed": 1}}, {})
    store.close()
    with pytest.raises(InputError, match="its seed is 1, not 2"):
        RunStore(tmp_path / "run", "test", {"study": {"seed": 2}}, {})
    with pytest.raises(InputError, match="not a run's"):
        RunStore(tmp_path, "test", {}, {})
    assert read_manifest(tmp_path / "run")["versions"][0]["R"] == "4"
    (tmp_path / "run/manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        read_manifest(tmp_path / "run")


@pytest.mark.slow
def test_manifest_without_versions_opens(cmapss_datasets):
    original_result = grid(write_study(), out="run")
    manifest = json.loads(Path("run/manifest.json").read_text())
    del manifest["versions"]
    Path("run/manifest.json").write_text(json.dumps(manifest))
    pd.testing.assert_frame_equal(grid("study.toml", out="run").rows, original_result.rows)
    assert read_manifest(Path("run"))["versions"]
    Path("run/manifest.json").write_text(json.dumps(manifest | {"settings": 3}))
    assert "no readable manifest" in run_harness("tunability", "run", status=2).stderr
