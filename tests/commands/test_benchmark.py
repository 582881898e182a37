import ctypes
import importlib.util
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import skip_or_fail
from helpers import run_harness_json
from sklearn.linear_model import Ridge

from harness import Candidate, benchmark
from harness.datasets.download import find_data_file
from harness.datasets.logs import load_log
from harness.exceptions import InputError
from harness.features.samples import apply_encoding, fit_encoding
from harness.model_selection.holdout import split_by_machine
from harness.models.adapters import regressors
from harness.models.registry import FORECASTER, RUL_BASELINES
from harness.models.unifpe_models import UNIFPE_MODELS


def make_degradation_log(unit_count=15):
    """Return a log with one sensor that rises towards failure, and one of pure noise."""
    rng, rows = np.random.default_rng(0), []
    for unit, lifetime in enumerate(rng.integers(25, 70, unit_count)):
        rows += [
            (unit, cycle, np.exp((cycle - lifetime) / 25) + rng.normal(0, 0.02), rng.normal())
            for cycle in range(lifetime)
        ]
    return pd.DataFrame(rows, columns=["unit", "cycle", "wear", "noise"])


LOG = make_degradation_log()
FAST_SETTINGS = {"epochs": 12, "members": 2, "iterations": 150, "n_estimators": 100}


@pytest.mark.parametrize(
    "model",
    [candidate for candidate in [*RUL_BASELINES, FORECASTER, *UNIFPE_MODELS] if candidate.name != "TabPFN"],
    ids=lambda candidate: candidate.name,
)
@pytest.mark.slow
def test_model_learns_without_using_future_observations(model):
    if model.unavailable_reason:
        skip_or_fail(model.unavailable_reason)
    train, _, test = split_by_machine(load_log(LOG, unit="unit", time="cycle"), 1).parts
    settings = {name: FAST_SETTINGS.get(name, value) for name, value in model.start.items()}
    fitted = model.build_learner(settings, 1).fit(
        apply_encoding(train, fit_encoding(train, factors=False)), np.arange(len(train)), 1
    )

    def predict(samples):
        prediction = fitted.predict(
            apply_encoding(samples, fit_encoding(train, factors=False)).get_inputs(), np.arange(70.0)
        )
        return prediction.survival if prediction.rul is None else prediction.rul

    is_past = test.age < 15
    features = test.features.copy()
    features.loc[~is_past, ["wear", "noise"]] = 0.9
    before, after = predict(test), predict(replace(test, features=features, time=test.time + 50))
    np.testing.assert_array_equal(before[is_past], after[is_past])
    truncated_prediction = predict(test.select_samples(np.flatnonzero(is_past)))
    np.testing.assert_allclose(truncated_prediction, before[is_past], rtol=1e-4, atol=1e-4)
    if model.family != "baseline":
        assert not np.array_equal(before[~is_past], after[~is_past])
        assert np.corrcoef(before.reshape(len(test), -1).sum(axis=1), test.time)[0, 1] > 0.5


@pytest.mark.slow
def test_custom_models_are_ranked_failures_reported_and_runs_resumed():
    def raise_key_error():
        raise KeyError("no such weights")

    custom_models = [
        Candidate("Ridge", "rul", Ridge, {"alpha": (0.001, 100.0, "log")}),
        Candidate("Broken", "rul", raise_key_error, {}),
        Candidate("Absent", "rul", Ridge, needs=("not_a_module",), remedy="Install it."),
    ]
    first = benchmark(LOG, [*custom_models, "rsf"], steps=3, unit="unit", time="cycle", out="run")
    assert set(first.models["model"]) == {"Clock", "Mean", "Ridge", "RSF"}
    assert set(first.models["model"][-2:]) == {"Clock", "Mean"}
    scores = first.models.set_index("model")
    assert scores.loc["Mean", "residual_ibs"] < scores.loc["Mean", "ibs"]
    assert scores.loc["Mean", "residual_coverage"] > scores.loc["Mean", "sigmoid_coverage"]
    reasons = first.not_run.set_index("model")["reason"]
    assert "no such weights" in reasons["Broken"]
    assert "Install it." in reasons["Absent"]
    assert len({tuple(row["times"]) for row in first.best_rows.values()}) == 1
    losses = first.steps.groupby("model")["loss"].min()
    assert first.models.set_index("model")["loss"].to_dict() == losses.to_dict()
    plot_names = {path.stem for path in first.folder.glob("*.png")}
    assert plot_names >= {"label_distribution", "ranking", "entity_curves_1", "mdape_by_life"}
    resumed = benchmark(LOG, [*custom_models, "rsf"], steps=4, unit="unit", time="cycle", out="run")
    # The stored times show that the first three steps were not run again.
    pd.testing.assert_frame_equal(resumed.steps.groupby("model").head(3).reset_index(drop=True), first.steps)


@pytest.mark.slow
def test_hnei_scores_match_published_values():
    if not find_data_file("hnei", ["HNEI_a_features.csv"], None):
        skip_or_fail("HNEI is not here. `harness check --subset HNEI` downloads it.")
    actual = {row["case"]: row["found"] for row in run_harness_json("check", "--subset", "HNEI")["rows"]}
    expected_elastic_net = {
        "mae": 113.371092,
        "mape": 1.057351,
        "mdape": 0.152308,
        "ibs": 0.082709,
        "mbs": 0.129618,
    }
    expected_elastic_net |= {"hard_ibs": 0.090852, "hard_mbs": 0.146875}
    expected_cox = {"threshold": 0.472, "mae": 120.093, "mape": 1.06088, "ibs": 0.087468, "mbs": 0.115853}
    assert {name: actual[f"HNEI, ElasticNet {name}"] for name in expected_elastic_net} == pytest.approx(
        expected_elastic_net, abs=1e-6
    )
    assert {name: actual[f"HNEI, CoxPH {name}"] for name in expected_cox} == pytest.approx(
        expected_cox, rel=1e-3
    )


SCRIPT = """
import sys, harness, mine

class Scaled:
    def fit(self, X, y):
        self.model = mine.build().fit(X, y)
    def predict(self, X):
        return self.model.predict(X) * {factor}

print(*(harness.Candidate("Mine", "rul", build).fingerprint for build in (mine.build, Scaled)))
"""


@pytest.mark.slow
def test_model_fingerprint_changes_with_its_code():
    def compute_fingerprints(alpha=1, factor=1):
        Path("settings.py").write_text(f"ALPHA = {alpha}")
        Path("mine.py").write_text(
            "def build():\n    import settings, sklearn.linear_model as m\n    return m.Ridge(settings.ALPHA)"
        )
        return subprocess.check_output([sys.executable, "-c", SCRIPT.format(factor=factor)]).split()

    first = compute_fingerprints()
    assert compute_fingerprints() == first
    assert not set(compute_fingerprints(alpha=2)) & set(first)
    assert [
        current == before for current, before in zip(compute_fingerprints(factor=2), first, strict=True)
    ] == [True, False]


@pytest.mark.slow
def test_only_edited_model_is_refitted_when_steps_increase():
    def run_benchmark(build, steps):
        timed_model = Candidate(
            "Timed", "rul", lambda seconds, alpha: Ridge(alpha), {"alpha": (0.1, 9.0)}, extras=("seconds",)
        )
        custom_model = Candidate("Mine", "rul", build, family="linear")
        return benchmark(LOG, [custom_model, timed_model], steps, unit="unit", time="cycle", out="run")

    first, second = run_benchmark(lambda: Ridge(0.01), 1), run_benchmark(lambda: Ridge(1e4), 2)
    before, after = (result.steps.drop_duplicates("model").set_index("model") for result in (first, second))
    assert after["loss"]["Mine"] > before["loss"]["Mine"]
    assert after["fit_seconds"]["Timed"] == before["fit_seconds"]["Timed"]


@pytest.mark.parametrize(
    "invalid_arguments", [{"kind": "linear"}, {"build": Ridge()}, {"space": {"alpha": (0, 1, "log")}}]
)
def test_invalid_candidate_error_names_candidate(invalid_arguments):
    with pytest.raises(InputError, match="Mine"):
        Candidate(**{"name": "Mine", "kind": "rul", "build": Ridge} | invalid_arguments)


@pytest.mark.parametrize(
    ("init_status", "device_count", "uses_gpu"), [(0, 2, True), (0, 0, False), (100, 1, False)]
)
def test_catboost_uses_memory_fraction_of_available_gpu_only(
    monkeypatch, init_status, device_count, uses_gpu
):
    def get_device_count(count_pointer):
        count_pointer.contents.value = device_count

    if importlib.util.find_spec("catboost") is None:
        skip_or_fail("catboost is not installed.")
    driver = SimpleNamespace(cuInit=lambda _: init_status, cuDeviceGetCount=get_device_count)
    monkeypatch.setattr(regressors, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: driver}))
    settings = regressors.build_catboost(1)[-1].get_params()
    assert (settings.get("task_type"), settings.get("gpu_ram_part")) == (
        ("GPU", 0.3) if uses_gpu else (None, None)
    )
