"""--weight and --time-lower, from the file to the forecast."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY, SMALL_SPACE
from numpy.testing import assert_allclose, assert_array_equal

from harness import compare, grid, predict, tune
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.features.samples import build_episode_samples
from harness.fleet.schema import TableSchema
from harness.studies.study import Study

SAMPLED, INSPECTED, INSPECTED_ONCE = (
    pd.read_csv(CASES_DIRECTORY / f"{name}.csv") for name in ("sampled", "inspected", "inspected_once")
)
WEIGHTED = {"time": "hours", "event": "failed", "weight": "sampling_weight"}
BOUNDED = {"time": "found", "event": "failed", "time_lower": "last_ok"}
ONCE = {"time": "hours", "event": "censoring", "count": "count"}
NEW_UNITS = pd.DataFrame({"load": np.linspace(0.05, 0.95, 19)})
SPACE = SMALL_SPACE | {"ntree": 50, "nodesize": 100}


def read_samples(frame, **options):
    return build_episode_samples(load_fleet(frame, TableSchema.from_mapping(options)))


def write_study(options, top_level="", scoring=""):
    columns = "\n".join(f'{name} = "{value}"' for name, value in options.items())
    Path("study.toml").write_text(
        f'search = "none"\n{top_level}\n[scoring]\n{scoring}\n[data.lives]\nfile = "lives.csv"\n{columns}'
    )
    return "study.toml"


# The truths are those of the distributions that generated the files. Each tolerance is about two standard errors.
@pytest.mark.parametrize(
    ("frame", "options", "horizon", "truth", "tolerance"),
    [(SAMPLED, WEIGHTED, 1000, 0.053, 0.008), (INSPECTED, BOUNDED, 500, 0.22, 0.04)],
    ids=["sampled", "inspected"],
)
@pytest.mark.parametrize(
    "model",
    [
        "kaplan-meier",
        pytest.param("auto", marks=pytest.mark.slow),
        pytest.param("cox", marks=pytest.mark.slow),
    ],
)
def test_forecast_is_that_of_the_fleet(frame, options, horizon, truth, tolerance, model):
    result = tune(frame, **options, model=model, space=SPACE if model == "auto" else None, jobs=1)
    probability = predict(result.folder, NEW_UNITS, [horizon]).rows[f"fail_within_{horizon}"]
    assert_allclose(probability.mean(), truth, atol=tolerance)
    assert_allclose(result.models["cindex"], 0.5, atol=0.06)  # the load has no effect
    assert result.calibration["units"].sum() == len(frame)


def test_single_inspections_give_the_observed_fractions():
    result = tune(INSPECTED_ONCE, **ONCE, event_value="Left", time_lower=0, jobs=1)
    rows = predict(result.folder, NEW_UNITS[:1], [700, 800]).rows
    assert_allclose(rows["fail_within_800"], 68 / 150, atol=1e-5)
    assert_allclose(rows["fail_within_700"], (47 + 68) / 300, atol=0.006)


def test_expected_failures_count_the_units_that_a_weighted_row_represents():
    model = tune(SAMPLED.drop(columns="load"), **WEIGHTED, jobs=1).model
    forecast = predict(model, NEW_UNITS[:2].assign(sampling_weight=[10.5, 89.5]), [1000])
    assert_allclose(forecast.fleet["expected"], 100 * forecast.rows["fail_within_1000"].mean())


@pytest.mark.parametrize(
    ("frame", "options", "proposal"),
    [
        (SAMPLED, WEIGHTED | {"weight": None}, 'weight="sampling_weight"'),
        (INSPECTED, BOUNDED | {"time_lower": None}, 'time_lower="last_ok"'),
        (INSPECTED_ONCE, ONCE, 'event_value=["left"], time_lower="0"'),
    ],
)
def test_ambiguity_offers_the_option(frame, options, proposal):
    with pytest.raises(InputError) as error:
        read_samples(frame, **options)
    assert proposal in str(error.value)


def test_dated_inspections_equal_their_ages():
    lives = INSPECTED[:200].round({"last_ok": 0, "found": 0})
    installed = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(200) * 3, "D")
    dates = {name: installed + pd.to_timedelta(lives[name], "D") for name in ("last_ok", "found")}
    dates["last_ok"] = dates["last_ok"].where(lives["last_ok"] > 0)
    dated = read_samples(
        lives.assign(installed=installed, **dates), **BOUNDED, start="installed", time_unit="days"
    )
    expected = read_samples(lives, **BOUNDED)
    assert_array_equal([dated.time_lower, dated.time], [expected.time_lower, expected.time])


def test_each_option_changes_the_digest():
    digests = [
        read_samples(INSPECTED.assign(w=weight), **BOUNDED | options).compute_digest()
        for weight, options in [
            (1, {}),
            (1, {"weight": "w"}),
            (2, {"weight": "w"}),
            (1, {"time_lower": 0, "drop": "last_ok"}),
        ]
    ]
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (SAMPLED.assign(sampling_weight=0), WEIGHTED, "is not > 0"),
        (SAMPLED.assign(sampling_weight=None), WEIGHTED, "needs its weight"),
        (SAMPLED.assign(pump=SAMPLED.index), WEIGHTED | {"unit": "pump", "layout": "log"}, "weight= is for"),
        (INSPECTED.assign(last_ok=1e6), BOUNDED, "is after the row's"),
        (INSPECTED.assign(last_ok=-1), BOUNDED, "before age 0"),
        (INSPECTED.assign(since=0), BOUNDED | {"entry": "since"}, "cannot be combined with entry"),
        (INSPECTED.assign(pump=INSPECTED.index // 2), BOUNDED | {"unit": "pump"}, "one row for each life"),
        (
            INSPECTED.assign(failed=INSPECTED["failed"] * (1 + INSPECTED.index % 2)),
            BOUNDED | {"event_value": 1, "running_value": 0},
            "competing causes",
        ),
        (
            INSPECTED_ONCE.replace({"censoring": {"Left": "Interval"}}),
            ONCE | {"event_value": "Interval", "time_lower": 0},
            "censoring types",
        ),
    ],
)
def test_invalid_design_is_rejected(frame, options, message):
    with pytest.raises(InputError, match=message):
        read_samples(frame, **options)


@pytest.mark.parametrize(
    ("frame", "options", "name"), [(SAMPLED, WEIGHTED, "weight"), (INSPECTED, BOUNDED, "time_lower")]
)
def test_whatever_cannot_apply_an_option_refuses_it_by_name(frame, options, name):
    frame.to_csv("lives.csv", index=False)
    calls = [
        lambda: compare(frame, **options),
        lambda: grid(write_study(options, 'learner = "sksurv-forest"'), jobs=1),
        lambda: grid(write_study(options, scoring='metrics = "mlr3"')),
        lambda: grid(write_study(options, scoring='metrics = ["crps"]')),
        lambda: grid(write_study(options, scoring="out_of_bag = true")),
    ]
    for call in calls:
        with pytest.raises(InputError, match=name):
            call()


def test_study_scores_a_weighted_test_file():
    SAMPLED[::2].to_csv("lives.csv", index=False)
    (test := SAMPLED[1::2]).to_csv("test.csv", index=False)
    study = write_study(WEIGHTED, 'learner = "kaplan-meier"', 'test_file = "test.csv"\nhorizon = 1000')
    data = Study.from_file(study).build_problems(None)["lives"].data
    assert_array_equal(data.sample_weight[data.splits[0].test], test["sampling_weight"])
    # The integrated Brier score of a rare failure is below its probability, which is 7% and not the sample's 48%.
    assert grid(study, jobs=1).scores["brier"].between(0.01, 0.07).all()
