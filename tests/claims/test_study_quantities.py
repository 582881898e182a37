"""Claims about nested scores and importances, and about studies with given splits or R's options."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w
from helpers import make_pump_table
from numpy.testing import assert_allclose

from harness import check, grid, record_claims
from harness.claims import computation
from harness.exceptions import InputError, SetupError

DATASET = {"file": "pumps.csv", "time": "hours", "event": "failed"}
STUDY = {"seed": 7, "search": "none", "default": {"ntree": 20, "nodesize": 5}, "data": {"pumps": DATASET}}
IMPORTANCE = {"metric": "importance", "feature": "vibration"}


def write_study(**settings):
    make_pump_table(80).drop(columns=["serial", "installed"]).to_csv("pumps.csv", index=False)
    Path("study.toml").write_text(tomli_w.dumps(STUDY | settings))


def check_claims(*claims, engine="fast"):
    default = {"name": "mine", "study": "study.toml", "metric": "cindex", "published": "0.5"}
    Path("claims.toml").write_text(tomli_w.dumps({"claim": [default | keys for keys in claims]}))
    return check("claims.toml", engine, jobs=1).rows


@pytest.mark.slow
def test_nested_claims_give_outer_fold_means():
    write_study(
        learner="cox",
        search="exhaustive",
        default={},
        space={"ridge": [0.1, 1000]},
        scoring={"nested": 1, "folds": 2},
    )
    rows = check_claims({"of": "nested_score"}, {"of": "nested_default"}, {"of": "nested_gain"})
    expected = grid("study.toml", jobs=1).corrected.set_index("metric").loc["cindex"]
    assert_allclose(rows["found"], expected[["tuned", "default", "estimate"]].astype(float))


@pytest.mark.slow
def test_importance_claims_match_direct_r_call(evaluate_r):
    write_study()
    expected = evaluate_r(
        f"d <- read.csv('{Path.cwd()}/pumps.csv'); d$site <- factor(tolower(d$site)); d$failed <- +(d$failed == 'yes');"
        "grow <- function(...) randomForestSRC::rfsrc(Surv(hours, failed) ~ load + site + vibration, d, ntree = 20,"
        "ntime = 0, use.uno = FALSE, ...)$importance;"
        "c(grow(nodesize = 5, seed = -7, importance = 'permute', block.size = 10)[c('vibration', 'site')],"
        "grow(nodesize = 9, seed = -3, importance = 'anti', block.size = 1)['vibration'])"
    )
    other_forest = {"of": {"nodesize": 9}, "fold_seed": 3, "importance": {"method": "anti", "block_size": 1}}
    rows = check_claims(
        IMPORTANCE, IMPORTANCE | {"feature": "site"}, IMPORTANCE | other_forest, engine="rfsrc"
    )
    twin_rows = rows[rows["check"] == "twin"]
    assert_allclose(twin_rows["found"], expected, atol=1e-9)
    assert_allclose(rows["found"].drop(twin_rows.index), expected, atol=1e-9)


@pytest.mark.slow
def test_importance_claim_depends_on_rng_version_uno_and_seeds():
    write_study()
    rows = check_claims(
        IMPORTANCE,
        IMPORTANCE | {"of": {"rng_version": "3.10.0"}},
        IMPORTANCE | {"importance": {"use_uno": True}},
        IMPORTANCE | {"tolerance": "seeds", "seeds": 20},
    )
    assert rows["found"].nunique() == 4
    assert abs(rows["found"][0] - rows["found"][3]) < rows["tolerance"][3]


def test_unsupported_rng_version_is_note_unless_r_is_required(rfsrc_engine, monkeypatch):
    monkeypatch.setattr(computation, "find_r_error", lambda study: "It lacks that version.")
    write_study()
    with pytest.raises(SetupError, match="It lacks that version"):
        check_claims(IMPORTANCE, engine="rfsrc")
    result = check("claims.toml", jobs=1)
    assert result.engine == "fast"
    assert result.notes == ["R has not confirmed study.toml. It lacks that version."]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metric": "importance"}, "requires `feature`"),
        ({"feature": "load"}, 'requires metric = "importance"'),
        (IMPORTANCE | {"of": "best"}, "For an importance"),
        (IMPORTANCE | {"feature": "vibraton"}, "Did you mean 'vibration'"),
        (IMPORTANCE | {"importance": {"cause": "seal"}}, "Unknown importance.cause"),
        ({"of": "nested_score"}, "no search that gives"),
    ],
)
def test_invalid_quantity_raises_input_error(keys, message):
    write_study()
    with pytest.raises(InputError, match=message):
        check_claims(keys)


@pytest.mark.slow
def test_recording_with_test_file_and_r_options_is_relocatable(rfsrc_engine):
    write_study(scoring={"test_file": "test.csv"}, r_options={"na.action": "na.impute"})
    make_pump_table(40, 1).drop(columns=["serial", "installed"]).to_csv("test.csv", index=False)
    table = make_pump_table(80).drop(columns=["serial", "installed"])
    table.assign(load=table["load"].mask(np.arange(80) % 9 == 0)).to_csv("pumps.csv", index=False)
    record_claims(grid("study.toml", jobs=1).folder, "recorded.toml", jobs=1)
    assert str(Path.cwd()) not in Path("recorded.toml").read_text()
    result = check("recorded.toml", jobs=1)
    assert result.passed
    assert "twin" not in set(result.rows["check"])
    assert np.isfinite(check_claims(IMPORTANCE)["found"][0])
