"""The UniFPE authors' splits, and the verdicts on reproduced scores. `harness check` holds the exact scores."""

import random

import numpy as np
import pandas as pd
import pytest
from conftest import skip_or_fail

from harness import reproduce_unifpe
from harness.datasets import public
from harness.datasets.download import find_data_file
from harness.papers.unifpe.comparison import (
    COMPARED_METRICS,
    compare_exact_scores,
    compare_models,
    load_published_scores,
)
from harness.papers.unifpe.models import STORED_SETTINGS
from harness.papers.unifpe.splits import load_paper_split

VEHICLE_IDS = np.arange(60) * 7 + 3
REPAIRED_IDS = VEHICLE_IDS[::3]


@pytest.fixture
def scania_directory(tmp_path):
    """Write SCANIA's three files, with five readouts per vehicle. `vehicle` identifies each row's owner."""
    rng = np.random.default_rng(1)
    readouts = pd.DataFrame(
        {"vehicle_id": VEHICLE_IDS.repeat(5), "time_step": np.tile(np.arange(5) * 10.2, 60)}
    )
    readouts = readouts.assign(
        vehicle=readouts["vehicle_id"], wear=readouts["time_step"] + rng.normal(size=300)
    )
    readouts.loc[[0, 15], "wear"] = np.nan  # the first readouts of the first two repaired vehicles
    readouts.to_csv(tmp_path / public.SCANIA_READOUTS, index=False)
    vehicles = pd.DataFrame({"vehicle_id": VEHICLE_IDS})
    vehicles.assign(
        length_of_study_time_step=rng.uniform(45, 60, 60),
        in_study_repair=1 * np.isin(VEHICLE_IDS, REPAIRED_IDS),
    ).to_csv(tmp_path / "train_tte.csv", index=False)
    vehicles.assign(Spec_0=rng.choice(["Cat0", "Cat1"], 60)).to_csv(
        tmp_path / "train_specifications.csv", index=False
    )
    return tmp_path


def test_scania_split_follows_authors_procedure(scania_directory):
    repaired, censored = REPAIRED_IDS.tolist(), np.setdiff1d(VEHICLE_IDS, REPAIRED_IDS).tolist()
    for vehicles in (repaired, censored):
        random.Random(42).shuffle(vehicles)
    sampled = pd.Series(np.repeat(sorted(censored[:24]), 5)).sample(12, random_state=42)
    expected = [set(repaired[:12]), set(repaired[12:16]), set(repaired[16:])]
    split = load_paper_split("SCANIA", scania_directory)
    rul, survival = split.holdouts["rul"], split.holdouts["survival"]
    assert [set(part.features["vehicle"]) for part in rul.parts] == expected
    assert [set(part.features["vehicle"]) for part in survival.parts] == [
        expected[0] | set(sampled),
        *expected[1:],
    ]
    assert set(rul.data.features["vehicle"].iloc[split.get_final_indices("rul")]) == set(repaired[:16])
    np.testing.assert_array_equal(split.get_final_indices("survival"), survival.train)
    assert list(rul.data.features) == ["vehicle", "wear", "Spec_0_Cat0", "Spec_0_Cat1"]
    # The first readout has nothing to be filled from. The next vehicle's is filled from the previous vehicle's last.
    wear = rul.data.features["wear"]
    assert (len(wear), wear.iloc[4]) == (99, wear.iloc[3])
    np.testing.assert_array_equal(rul.data.time, rul.data.time.round(1))


@pytest.mark.slow
def test_scania_files_give_comparison_and_search_changes_settings(scania_directory):
    arguments = {
        "subsets": ["scania"],
        "models": ["ElasticNet", "GradientBoosting"],
        "data_dir": scania_directory,
    }
    result = reproduce_unifpe(**arguments, seeds=2, jobs=1)
    rows = result.rows.set_index("model")
    assert rows.loc["ElasticNet", ["ibs_authors", "seeds", "verdict"]].tolist() == [0.08907, 1, "DIFFERS"]
    assert rows.loc["GradientBoosting", "seeds"] == 2
    assert result.passed
    plot_names = {path.stem for path in result.rankings["SCANIA"].folder.glob("*.png")}
    assert plot_names >= {"ranking", "entity_curves_1", "mdape_by_life"}
    searched = reproduce_unifpe(**arguments, seeds=1, steps=4, jobs=1)
    assert "other settings" in set(searched.rows["verdict"])


@pytest.mark.slow
def test_azure_split_has_authors_sizes():
    if not find_data_file("azure", [public.AZURE_TELEMETRY], None):
        skip_or_fail("Azure is not here. `harness check --subset Azure` downloads it.")
    holdouts = load_paper_split("Azure").holdouts
    assert [len(set(part.episode)) for part in holdouts["rul"].parts] == [431, 144, 144]
    assert len(holdouts["rul"].test) == 56_822
    rul_entities, survival_entities = (
        set(test.features["volt"][test.time == 0])
        for *_, test in (holdout.parts for holdout in holdouts.values())
    )
    assert len(rul_entities & survival_entities) == 41


def make_fits(model, factors, **settings):
    """Return one Azure fit per factor, whose scores are that multiple of the authors'."""
    stored_name = model.removesuffix(" (leak)")
    published = load_published_scores().loc[("Azure", stored_name)]
    description = {
        "dataset": "Azure",
        "model": model,
        "epochs_done": STORED_SETTINGS["Azure"][stored_name].get("epochs", np.nan),
        "settings": STORED_SETTINGS["Azure"][stored_name] | settings,
    }
    return pd.DataFrame(description | dict(published * factor) for factor in factors)


@pytest.mark.parametrize(
    ("model", "factors", "settings", "expected"),
    [
        ("XGBoost", [1.0009], {}, "reproduced"),
        ("XGBoost", [1.0011], {}, "DIFFERS"),
        ("ElasticNet", [1.0001], {}, "DIFFERS"),
        ("RSF", [1.02, 1.05, 1.08], {}, "reproduced"),
        ("RSF", [1.049, 1.05, 1.051], {}, "DIFFERS"),
        ("RSF", [2, 3, 4], {}, "inconclusive"),
        ("RSF", [1, 1.1], {}, "few seeds"),
        ("RSF", [1, 1], {"ntree": 5}, "other settings"),
        ("CNN", [1, 1], {}, "causal"),
        ("CNN (leak)", [0.99, 1.02, 1.03], {}, "reproduced"),
    ],
)
def test_verdict_depends_on_tolerance_or_seed_spread(model, factors, settings, expected):
    (row,) = compare_models(make_fits(model, factors, **settings)).to_dict("records")
    assert row["verdict"] == expected
    assert row["differing"].split() == (COMPARED_METRICS if expected == "DIFFERS" else [])


@pytest.mark.parametrize(("model", "expected"), [("CNN (leak)", "timed out"), ("RDSM", "reproduced")])
def test_missing_epochs_prevent_verdict_unless_authors_stop_early(model, expected):
    fits = make_fits(model, [0.99, 1.02, 1.03])
    fits.loc[1, "epochs_done"] -= 1
    assert compare_models(fits)["verdict"].tolist() == [expected]


def test_exact_comparison_needs_authors_settings():
    assert compare_exact_scores(make_fits("CoxPH", [1.0009]))["verdict"].tolist() == ["reproduced"] * 5
    assert compare_exact_scores(make_fits("CoxPH", [1.0011]))["verdict"].tolist() == ["DIFFERS"] * 5
    assert compare_exact_scores(make_fits("CoxPH", [1], ties="breslow")).empty
