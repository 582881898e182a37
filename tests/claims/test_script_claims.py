"""Claims about R and Python scripts."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import tomli_w
from helpers import is_process_alive, snapshot_directory, wait_until

from harness import check, record_claims
from harness.claims import script_files
from harness.exceptions import InputError, SetupError

SCRIPTS = {
    "analysis.py": "import sys\nvalues = [float(line) for line in open('data.txt')]\n"
    "result = sum(values) / len(values)\nopen('data.txt', 'w').close()\nsys.exit(0)\n",
    "analysis.R": "rm(list = ls(all.names = TRUE))\nvalues <- scan('data.txt')\n"
    "result <- sum(values) / length(values)\nunlink('data.txt')\nquit()\n",
}
CLAIMS_PATH = Path("paper/claims.toml")


@pytest.fixture(params=["analysis.py", pytest.param("analysis.R", marks=pytest.mark.slow)])
def script_name(request):
    if request.param.endswith(".R"):
        request.getfixturevalue("rfsrc_engine")
    return request.param


def write_claims(script_name, code, *claims):
    """Write a script, its data and its claims. Each of `claims` overrides the keys of a default claim."""
    script_path = Path("paper", script_name)
    script_path.parent.mkdir(parents=True, exist_ok=True)
    script_path.write_text(code)
    Path("paper/data.txt").write_text("1\n2\n4\n")
    default = {"name": "mean", "script": script_name, "expression": "result", "published": "2.33"}
    CLAIMS_PATH.write_text(
        "# A comment\n" + tomli_w.dumps({"claim": [default | keys for keys in claims or [{}]]})
    )


def run_check(**options):
    return check(CLAIMS_PATH, "fast", jobs=1, **options)


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def is_pid_alive(pid):
    try:
        return is_process_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def test_claim_fails_and_names_changed_script_data_or_figure(script_name):
    write_claims(script_name, SCRIPTS[script_name])
    assert record_claims(f"paper/{script_name}", CLAIMS_PATH) == 1
    snapshot = snapshot_directory("paper")
    assert run_check(junit="paper/report.xml").passed
    assert snapshot.items() <= snapshot_directory("paper").items()
    for file_name, old, new, expected_reason in [
        (script_name, "sum(values)", "max(values)", f"Files: {script_name} was SHA-256"),
        ("data.txt", "4", "5", "Files: data.txt was SHA-256"),
        ("claims.toml", "2.33", "2.34", "are as recorded, so look at the claim"),
    ]:
        replace_in_file(Path("paper", file_name), old, new)
        result = run_check()
        assert not result.passed
        (reason,) = result.rows["why"][0].splitlines()
        assert expected_reason in reason
        replace_in_file(Path("paper", file_name), new, old)


def test_script_runs_once_and_each_expression_fails_separately(script_name):
    log_path = Path("runs.log").resolve()
    code = {
        "analysis.py": f"print(1, file=open('{log_path}', 'a'))\nNaN = float('nan')\n",
        "analysis.R": f"cat('1\\n', file = '{log_path}', append = TRUE)\n",
    }[script_name]
    expressions = ["undefined", "values", "NaN", "'2.33'", "result"]
    write_claims(script_name, code + SCRIPTS[script_name], *({"expression": text} for text in expressions))
    rows = run_check().rows
    assert log_path.read_text() == "1\n"
    assert rows["verdict"].tolist() == ["DIFFERS"] * 4 + ["reproduced"]
    assert rows["found"][4] == 7 / 3
    for reason, expected in zip(
        rows["why"], ["undefined", "one number", "finite", "one number"], strict=False
    ):
        assert expected in reason


def test_failing_script_reports_its_error_and_missing_file(script_name):
    write_claims(script_name, SCRIPTS[script_name])
    record_claims(f"paper/{script_name}", CLAIMS_PATH)
    Path("paper/data.txt").unlink()
    reason = run_check().rows["why"][0]
    assert "exited with status 1" in reason
    assert "No such file" in reason
    assert reason.endswith("and is absent.")
    assert "Versions" not in reason
    with pytest.raises(InputError, match="Nothing was recorded"):
        record_claims(f"paper/{script_name}", CLAIMS_PATH)


def test_recording_again_replaces_only_the_changed_version(script_name):
    imports, packages = {
        "analysis.py": ("import tabulate\n", ["tabulate", "scipy", "llvmlite", "Python"]),
        "analysis.R": ("jsonlite::toJSON(1)\n", ["jsonlite", "R"]),
    }[script_name]
    write_claims(script_name, imports + SCRIPTS[script_name])
    record_claims(f"paper/{script_name}", CLAIMS_PATH)
    recorded_text = CLAIMS_PATH.read_text()
    assert recorded_text.startswith("# A comment")
    for package in packages:
        replace_in_file(CLAIMS_PATH, f'\n{package} = "', f'\n{package} = "0.0.')
    replace_in_file(CLAIMS_PATH, "2.33", "9.99")
    reason = run_check().rows["why"][0]
    assert all(f"Versions: {package} was 0.0." in reason for package in packages)
    replace_in_file(CLAIMS_PATH, "9.99", "2.33")
    record_claims(f"paper/{script_name}", CLAIMS_PATH)
    assert CLAIMS_PATH.read_text() == recorded_text


def make_hung_script(pid_path):
    """Return a script that never ends, with one child in its process group and one in a new session."""
    return (
        "import os, subprocess, time\n"
        "pids = [subprocess.Popen(['sleep', '300'], start_new_session=flag).pid for flag in (False, True)]\n"
        f"open('{pid_path}', 'w').write(' '.join(map(str, [os.getpid(), *pids])))\n"
        "time.sleep(300)\n"
    )


def test_timeout_stops_hung_script_and_its_children():
    pid_path = Path("pids.txt").resolve()
    write_claims("analysis.py", make_hung_script(pid_path), {"timeout": 3})
    assert "stopped at its timeout of 3 seconds" in run_check().rows["why"][0]
    wait_until(lambda: not any(map(is_pid_alive, map(int, pid_path.read_text().split()))))


def test_timeout_stops_hung_r_script(rfsrc_engine):
    write_claims("analysis.R", "repeat Sys.sleep(1)\n", {"timeout": 0.5})
    assert "stopped at its timeout" in run_check().rows["why"][0]


@pytest.mark.slow
def test_script_stops_when_check_is_killed():
    pid_path = Path("pids.txt").resolve()
    write_claims("analysis.py", make_hung_script(pid_path).replace("(False, True)", "[False]"))
    with subprocess.Popen(
        [sys.executable, "-m", "harness", "check", CLAIMS_PATH, "--engine", "fast"]
    ) as process:
        wait_until(lambda: pid_path.exists() and pid_path.read_text())
        process.kill()
    wait_until(lambda: not any(map(is_pid_alive, map(int, pid_path.read_text().split()))))


RANDOM_SCRIPTS = {
    "analysis.py": "import numpy as np\nresult = np.random.normal(5, 0.1)\n",
    "analysis.R": "result <- rnorm(1, 5, 0.1)\n",
}
SEED_KEYS = {"tolerance": "seeds", "seeds": 20}


@pytest.mark.slow
def test_unseeded_script_is_compared_with_its_distribution(script_name):
    claims = [SEED_KEYS | {"published": published} for published in ("5.1", "5.9")]
    write_claims(script_name, RANDOM_SCRIPTS[script_name], *claims, {"expression": "2.33"})
    rows = run_check().rows
    assert rows["verdict"].tolist() == ["reproduced", "DIFFERS", "reproduced"]
    assert rows["false_alarm"][0] == 2 / 21


def test_seed_tolerance_rejects_script_that_sets_seed(script_name):
    seeding = {"analysis.py": "import numpy\nnumpy.random.seed(1)\n", "analysis.R": "set.seed(1)\n"}
    write_claims(script_name, seeding[script_name] + RANDOM_SCRIPTS[script_name], SEED_KEYS)
    with pytest.raises(InputError, match="sets its own seed, so it cannot"):
        run_check()


@pytest.mark.slow
def test_seed_tolerance_rejects_script_with_own_generator():
    write_claims("analysis.py", "import random\nresult = random.Random(1).random()\n", SEED_KEYS)
    with pytest.raises(InputError, match="with each of 10 seeds"):
        run_check()


def test_directory_setting_copies_data_outside_script_directory():
    code = SCRIPTS["analysis.py"].replace("data.txt", "../data.txt")
    write_claims("code/analysis.py", code, {"directory": "."})
    assert run_check().passed
    write_claims("code/analysis.py", SCRIPTS["analysis.py"], {"directory": ".", "working_directory": "."})
    assert run_check().passed


def test_copy_replaces_links_and_omits_environments(monkeypatch):
    write_claims("analysis.py", SCRIPTS["analysis.py"])
    Path("paper/data.txt").rename("linked.txt")
    Path("paper/data.txt").symlink_to("../linked.txt")
    Path("paper/cycle").symlink_to(".")
    Path("paper/dangling").symlink_to("absent")
    Path("paper/env").mkdir()
    Path("paper/env/pyvenv.cfg").write_text("#" * 2000)
    monkeypatch.setattr(script_files, "MAX_COPY_BYTES", 1000)
    assert run_check().passed
    assert Path("linked.txt").read_text() == "1\n2\n4\n"
    Path("paper/env/pyvenv.cfg").rename("paper/env/large.txt")
    with pytest.raises(InputError, match="exceeds the limit of 1,000 bytes"):
        run_check()


def test_junit_report_satisfies_jenkins_schema():
    """The allowed and required attributes are those of the xUnit plugin's junit-10.xsd."""
    claims = [{"name": "<&\x1b\uffff"}, {"published": "1.0"}, {"expression": "1 / 0"}]
    write_claims("analysis.py", SCRIPTS["analysis.py"], *claims)
    run_check(junit="report.xml")
    suite = ElementTree.parse("report.xml").getroot()
    assert (suite.tag, suite.attrib) == (
        "testsuite",
        {"name": "harness check", "tests": "3", "failures": "1", "errors": "1"},
    )
    assert [(case.tag, set(case.attrib)) for case in suite] == [("testcase", {"name", "classname"})] * 3
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["error"]]
    assert all(
        set(child.attrib) <= {"type", "message"} and not len(child) for case in suite for child in case
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"study": "study.toml"}, "either `study` or `script`"),
        ({"expression": " "}, "requires `expression`"),
        ({"metric": "cindex"}, "`metric` is for a study"),
        ({"script": "analysis.jl"}, "must end in .R or .py"),
        ({"script": "absent.py"}, "there is no script"),
        ({"timeout": 0}, "greater than 0"),
        ({"directory": "other"}, "must contain"),
        ({"working_directory": ".."}, "not among the directories"),
    ],
)
def test_invalid_script_claim_raises_input_error(keys, message):
    write_claims("analysis.py", "", keys)
    with pytest.raises(InputError, match=message):
        run_check()


def test_missing_rscript_raises_setup_error(monkeypatch):
    write_claims("analysis.R", "")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(SetupError, match="Rscript is not on the PATH"):
        run_check()
