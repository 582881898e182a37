"""The manual's snippets, run in the order of each page. SLOW=1 adds those that take long."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import typer
from helpers import REPOSITORY_ROOT, make_pump_table
from r_reference import assert_matches_r

import harness
from harness.cli.main import app
from harness.datasets.loading import load_fleet
from harness.fleet.schema import TableSchema

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
SLOW_REASON = "It takes minutes or more. SLOW=1 runs it."
# A snippet that matches none of these patterns is run.
SKIP_REASONS = {
    "harness reproduce table3$": SLOW_REASON,
    "harness reproduce (figure1|unifpe)": SLOW_REASON,
    "harness grid (nested|survset)": SLOW_REASON,
    "harness (benchmark|compare) ": SLOW_REASON,
    "harness check$|sphinx-build": ".ci/run runs it.",
    "harness reproduce table3 --search exhaustive": "It takes hours.",
    "pytest|bash .ci/run": "It runs these tests.",
    "pip install": "scripts/try_install.sh installs.",
    "dask |harness grid paired --scheduler": "It never ends, or needs the others. test_cluster.py starts a cluster.",
    "import os\n\nfrom dask_jobqueue": "It needs SLURM.",
}


def extract_snippets(page):
    """Yield (language, code) for each code block of `page`, and for each line of a shell block."""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "yaml":  # a workflow, whose steps are commands
            assert len(code.splitlines()) <= 15
            language, code = "sh", "\n".join(re.findall(r"- run: (.*)", code))
        if language == "sh":
            yield from (("sh", re.sub(r"^\./run (--models )?| +#.*", "", line)) for line in code.splitlines())
        else:
            yield language, code


def get_skip_reason(code):
    reason = next((reason for pattern, reason in SKIP_REASONS.items() if re.match(pattern, code)), None)
    return None if reason == SLOW_REASON and os.environ.get("SLOW") else reason


def list_runnable_snippets(page):
    return [(language, code) for language, code in extract_snippets(page) if not get_skip_reason(code)]


SNIPPETS = sorted({snippet for page in PAGES for snippet in extract_snippets(page)})


def run_snippet(language, code):
    if language == "toml" or re.match(r"# \S+\.R\n", code):
        Path(code.split()[1] if code.startswith("#") else "my-study.toml").write_text(code)
        return ""
    command = {
        "sh": ["bash", "-c", code],
        "python": [sys.executable, "-c", code],
        "r": ["Rscript", "-e", code],
    }[language]
    completed_process = subprocess.run(command, capture_output=True, text=True)
    assert completed_process.returncode == 0, code + completed_process.stdout + completed_process.stderr
    return completed_process.stdout


@pytest.fixture
def _write_example_files(published_score_files):
    rng = np.random.default_rng(1)
    make_pump_table(150).to_csv("fleet.csv", index=False)
    make_pump_table(10, 5).drop(columns="failed").to_csv("running.csv", index=False)
    lifetimes = rng.integers(20, 40, 30)
    log = pd.DataFrame(
        [
            (unit_index, age, lifetime - age)
            for unit_index, lifetime in enumerate(lifetimes)
            for age in range(lifetime + 1)
        ]
    )
    log = log.set_axis(["unit", "hours", "left"], axis=1)
    predicted_rul = abs(log["left"] + rng.normal(0, 4, len(log)))
    log.assign(predicted=predicted_rul).to_csv("predictions.csv", index=False)
    for name in ("curves.csv", "validation-curves.csv"):
        log[["left"]].assign(
            **{f"S_{time}": np.exp(-time / (1 + predicted_rul)) for time in range(40)}
        ).to_csv(name, index=False)
    readings = {
        "pump": log["unit"],
        "hours": log["hours"],
        "failed": log["left"] == 0,
        "wear": -predicted_rul,
    }
    pd.DataFrame(readings).to_csv("log.csv", index=False)
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(log.groupby(log["unit"] // 3).cumcount(), "D")
    daily = pd.DataFrame(
        {"asset": "A" + (log["unit"] // 3).astype(str), "date": days, "wear": -predicted_rul}
    )
    daily.to_csv("daily.csv", index=False)
    daily[(log["left"] == 0) & (log["unit"] % 3 < 2)].assign(fault="seal").to_excel(
        "orders.xlsx", index=False
    )
    Path("scores.csv").write_text("depth,rate,loss\n6,0.1,0.5\n6,0.3,0.4\n3,0.1,0.45\n3,0.3,0.6\n")
    for file in published_score_files:
        # The names as published, unpacked.
        with (
            pa.input_stream(file) as compressed,
            open(f"{file.name[:5]}_all_results.csv", "wb") as decompressed,
        ):
            shutil.copyfileobj(compressed, decompressed)


@pytest.mark.usefixtures("_write_example_files", "rfsrc_engine", "cmapss_datasets")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_runnable_snippets(page)], ids=lambda page: page.stem
)
@pytest.mark.slow
def test_snippets_run(page):
    for language, code in list_runnable_snippets(page):
        run_snippet(language, code)
    if page.stem == "fleets":
        fleet = load_fleet("plant.toml", TableSchema())
        assert (fleet.episode_count, fleet.failure_count) == (30, 20)
    if page.stem == "claims":
        assert 'failures="0"' in Path("claims.xml").read_text()
        assert len(harness.check("theirs.toml", "fast").rows) == 1


@pytest.mark.parametrize(
    ("language", "code"), [snippet for snippet in SNIPPETS if get_skip_reason(snippet[1])]
)
def test_skipped_snippet_parses(language, code):
    if language == "python":
        compile(code, "snippet", "exec")
    elif code.startswith("harness "):
        command, arguments = typer.main.get_command(app), shlex.split(code)[1:]
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("harness", arguments)
    pytest.skip(f"{code.splitlines()[0]}: {get_skip_reason(code)}")


def test_every_skip_pattern_matches_a_snippet():
    assert [
        pattern for pattern in SKIP_REASONS if not any(re.match(pattern, code) for _, code in SNIPPETS)
    ] == []


@pytest.mark.slow
def test_r_to_python_table_expressions_agree(evaluate_r, tmp_path):
    page = REPOSITORY_ROOT / "docs/from-r.md"
    (_, r_code), (_, python_code), *_ = extract_snippets(page)
    evaluate_r(
        f"local({{ before <- setwd('{tmp_path}'); on.exit(setwd(before)); evalq({{ {r_code} }}, globalenv()) }}); 0"
    )
    exec(python_code, namespace := {})
    rows = re.findall(r"^\| `(.*?)`.*\| `((?:forest|served)\..*)` \|$", page.read_text(), re.MULTILINE)
    assert len(rows) == 16
    for r_expression, python_expression in rows:
        assert_matches_r(
            np.asarray(eval(python_expression, namespace)), evaluate_r(r_expression), python_expression
        )


def test_link_targets_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
                ], (
                    page,
                    anchor,
                )


def test_api_reference_lists_public_names_and_result_types():
    listed_names = re.findall(
        r"^   (?:~.*\.)?(\w+)$", (REPOSITORY_ROOT / "docs/api.rst").read_text(), re.MULTILINE
    )
    expected_names = set(harness.__all__)
    for function in filter(inspect.isfunction, (getattr(harness, name) for name in harness.__all__)):
        annotation = inspect.signature(function).return_annotation
        result_types = typing.get_args(annotation) or [annotation]
        expected_names |= {cls.__name__ for cls in result_types if cls.__module__.startswith("harness.")}
    assert expected_names - set(listed_names) == set()


def test_reference_page_lists_every_command():
    first_cells = re.findall(r"^\| `(\w+)", (REPOSITORY_ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    assert set(typer.main.get_command(app).commands) - set(first_cells) == set()
