"""Retraining into one directory, the review of a model, the check on later failures, and workbooks."""

import hashlib
import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from growing_fleets import LIVES_COLUMNS, LOG_COLUMNS, SINGLE_CONFIGURATION, make_lives_until, make_log_until
from helpers import REPOSITORY_ROOT, snapshot_directory

from harness import load_model, predict, tune
from harness.exceptions import InputError
from harness.prediction import monitoring
from harness.report import writer
from harness.report.workbook import format_workbook
from harness.runs.run import Run

OPTIONS = LIVES_COLUMNS | {"model": "cox", "horizons": [60], "jobs": 1}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return tune(make_lives_until(300), **OPTIONS, out=tmp_path_factory.mktemp("first"))


@pytest.fixture
def run_directory(first):
    return shutil.copytree(first.folder, Path("run"))


def test_horizons_are_stored_and_rows_name_their_model(first):
    rows = predict(first.folder, make_lives_until(300), age="days").rows
    assert list(rows.filter(like="fail_within")) == ["fail_within_60"]
    digest = hashlib.sha256((first.folder / "model.npz").read_bytes()).hexdigest()
    assert set(rows["model_id"]) == {first.model.id} == {digest[:12]}


def test_model_of_an_earlier_format_is_identified_by_its_file():
    path = REPOSITORY_ROOT / "tests/stored/format1/model.npz"
    assert load_model(path).id == hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def test_report_says_whether_the_model_is_fit(first):
    assert first.review.fitness["fit"].tolist() == [True]
    assert (first.folder / "report.md").read_text().startswith("## Is it fit to act on?\n\nAt 60 days: yes")
    uninformative = tune(make_lives_until(300, signal=0), **OPTIONS | {"horizons": [0.1, 60, 5000]})
    fitness = uninformative.review.fitness
    assert not fitness["fit"].any()
    assert fitness["verdict"].str.extract(r": (no|not shown)\.")[0].tolist() == [
        "not shown",
        "no",
        "not shown",
    ]


@pytest.mark.slow
def test_retraining_keeps_the_earlier_model_and_compares_on_new_failures(first, run_directory):
    (run_directory / "notes.txt").write_text("mine")
    lives = make_lives_until(400, late_speed=4)
    second = tune(lives, **OPTIONS, out=run_directory)
    assert load_model(run_directory).id == second.model.id != first.model.id
    assert load_model(second.review.previous).id == first.model.id
    for name in ("model.npz", "report.html"):
        assert (second.review.previous / name).read_bytes() == (first.folder / name).read_bytes()
    assert (run_directory / "notes.txt").read_text() == "mine"
    comparison = second.review.comparison.iloc[0]
    assert 10 < comparison["failures"] <= second.events - first.events
    assert "the new model is better" in second.review.comparison_notes[1]
    # No task of the first run is reused, and running the command again archives nothing.
    assert tune(lives, **OPTIONS, out="fresh").model.id == second.model.id
    assert tune(lives, **OPTIONS, out=run_directory).review.comparison_notes == second.review.comparison_notes
    assert list((run_directory / "previous").iterdir()) == [second.review.previous]


@pytest.mark.parametrize(
    ("owner", "name"), [(Run, "compute_tasks"), (Path, "unlink"), (writer, "format_tables")]
)
def test_interrupted_retraining_loses_nothing(first, run_directory, monkeypatch, owner, name):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, interrupt)
        with pytest.raises(KeyboardInterrupt):
            tune(make_lives_until(310, 100), **OPTIONS, out=run_directory)
    assert load_model(run_directory).id == first.model.id
    result = tune(make_lives_until(320, 20), **OPTIONS, out=run_directory)
    assert [load_model(path).id for path in (run_directory / "previous").iterdir()] == [first.model.id]
    assert load_model(run_directory).id == result.model.id != first.model.id


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ({"days": "hours"}, {"time": "hours"}, "its time= is 'days', not 'hours'"),
        ({"load": "depth", "noise": "width"}, {}, "only 0 of its model's 2 feature columns"),
        ({}, {"seed": 2}, "its seed is 1, not 2"),
    ],
)
def test_unrelated_run_is_refused(run_directory, names, options, message):
    before = snapshot_directory()
    with pytest.raises(InputError, match=f"holds another run: {message}"):
        tune(
            make_lives_until(310 if names else 300).rename(columns=names),
            **OPTIONS | options,
            out=run_directory,
        )
    assert snapshot_directory() == before


@pytest.mark.parametrize(("late_speed", "advice"), [(1, None), (3, "too low"), (0.2, "too high")])
def test_failures_since_training_are_checked(first, late_speed, advice):
    lives = make_lives_until(400, late_speed=late_speed).sample(frac=1, random_state=0)
    result = predict(first.model, lives, age="days", out="list")
    check = result.since_training
    assert check.observed + check.uncounted == lives["failed"].sum() - first.events
    assert check.is_as_expected == (advice is None)
    page = Path("list/predictions.html").read_text()
    assert ('role="alert"' in page) == (advice is not None)
    assert advice is None or advice in page


def test_check_on_a_sample_of_lives_counts_every_failure(first, monkeypatch):
    lives = make_lives_until(400)
    expected = predict(first.model, lives, age="days").since_training
    monkeypatch.setattr(monitoring, "STRATUM_SAMPLE_SIZE", expected.observed // 2)
    actual = predict(first.model, lives, age="days").since_training
    assert (actual.observed, actual.uncounted) == (expected.observed, expected.uncounted)
    assert actual.expected != expected.expected
    assert actual.low < expected.expected < actual.high
    assert (actual.high - actual.low) / actual.expected > (expected.high - expected.low) / expected.expected


def test_no_check_without_new_running_time_or_without_failures(first):
    assert predict(first.model, make_lives_until(300), age="days").since_training is None
    assert predict(first.model, make_lives_until(400).query("failed == 0"), age="days").since_training is None


@pytest.mark.slow
def test_forest_on_lives_without_names_is_checked_and_compared():
    options = LIVES_COLUMNS | {"model": "forest", "space": SINGLE_CONFIGURATION, "jobs": 1, "out": "run"}
    earlier, later = (make_lives_until(day).drop(columns="serial") for day in (300, 400))
    tune(earlier, **options)
    check = predict("run", later, age="days").since_training
    assert check.observed + check.uncounted == later["failed"].sum() - earlier["failed"].sum()
    assert check.is_as_expected
    assert tune(later, **options).review.comparison["failures"].iloc[0] > 10


@pytest.mark.slow
def test_forecaster_on_a_dated_log_is_checked_and_retrained():
    options = LOG_COLUMNS | {"horizons": ["2w"], "budget": 2, "jobs": 1, "out": "run"}
    first = tune(make_log_until(200), **options)
    log = make_log_until(280)
    result = predict("run", log)
    assert result.since_training.observed == log["failed"].sum() - first.events
    assert result.since_training.expected == pytest.approx(result.since_training.observed, rel=0.2)
    assert set(result.rows["as_of"]) == set(result.rows["last_reading"]) == {log["date"].max()}
    changed_log = make_log_until(280, late_speed=4)
    check = predict("run", changed_log).since_training
    assert check.observed > check.high
    comparison = tune(changed_log, **options).review.comparison
    assert comparison["horizon"].tolist() == [14]
    assert 10 < comparison["failures"].iloc[0] <= check.observed


def test_workbook_has_the_ranked_rows_and_replaces_only_itself(first):
    lives = make_lives_until(300)
    result = predict(first.model, lives, age="days", out="lists/today.xlsx")
    sheets = pd.read_excel("lists/today.xlsx", sheet_name=None, engine="openpyxl")
    assert list(sheets) == ["Work list", "Expected failures", "Notes"]
    expected = result.rows.sort_values("rank", ignore_index=True)[
        ["serial", "rank", "fail_within_60", "model_id"]
    ]
    actual = sheets["Work list"][list(expected)]
    pd.testing.assert_frame_equal(actual.astype({"model_id": str}), expected, check_dtype=False)
    predict(replace(first.model, horizons=(30,)), lives, age="days", out="lists")
    predict(first.model, lives[:50], age="days", out="lists/today.xlsx")
    assert Path("lists/predictions.csv").exists()
    for name in ("mine.xlsx", "today.xlsx"):
        Path("lists", name).write_text("edited")
        with pytest.raises(InputError, match="cannot be replaced"):
            predict(first.model, lives, age="days", out=f"lists/{name}")
        assert Path("lists", name).read_text() == "edited"


def test_workbook_keeps_text_as_text_and_dates_as_dates():
    texts = ["=1+1", "{=A1}", "@x", "007", "http://localhost/", "<r>x</r>", "2024-01-01"]
    frame = pd.DataFrame(
        {"=name": texts, "date": datetime(2024, 3, 1, 6, 30), "id": 2**60 + 1, "gap": float("nan")}
    )
    Path("book.xlsx").write_bytes(format_workbook({"Sheet": frame}))
    rows = list(openpyxl.load_workbook("book.xlsx").active.iter_rows())
    assert [(row[0].value, row[0].data_type, row[0].hyperlink) for row in rows] == [
        (text, "s", None) for text in ["=name", *texts]
    ]
    assert [cell.value for cell in rows[1][1:]] == [datetime(2024, 3, 1, 6, 30), str(2**60 + 1), None]
