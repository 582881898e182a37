"""Held-out units never reach their split's fit, and `metric` selects among the forecaster's candidates."""

import json

import numpy as np
import pandas as pd
import pytest
from degradation import make_degradation_fleet

from harness import tune
from harness.datasets.loading import load_fleet
from harness.datasets.synthetic import make_pump_log
from harness.fleet.schema import TableSchema
from harness.metrics.registry import METRICS
from harness.models.forecasting.cross_validation import CrossValidation, EncodedLog
from harness.models.forecasting.network_member import NetworkLearner
from harness.models.forecasting.schedule import ScheduledLearner, TrainingSchedule
from harness.models.forecasting.selection import StackSelector, average_scores
from harness.models.forecasting.validation import split_episodes
from harness.search.forecaster_tuning import ForecasterJob, _train_forecaster
from harness.search.tuners import TuningRequest

PUMP_COLUMNS = {"unit": "pump", "time": "hours", "event": "failed"}
SEED = 1


def fit_fold_models(fleet):
    """Run `tune`'s training task, and return the arrays of each split's model."""
    fold_arrays, fit_fold = [], CrossValidation.fit_fold

    def record_fold(*arguments):
        members = fit_fold(*arguments)
        fold_arrays.append(members["balanced networks"].to_arrays())
        return members

    job = ForecasterJob(fleet, TuningRequest("brier", SEED, "fast", budget=1, deadline=0))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(CrossValidation, "fit_fold", record_fold)
        _train_forecaster(job.context, 1, SEED, 0.1, "brier", [])
    return fold_arrays


def test_held_out_readings_do_not_influence_their_splits_fit():
    fleet = load_fleet(make_pump_log(15, 1, 0)[0], TableSchema(**PUMP_COLUMNS))
    features, episode = fleet.observations.features.select_dtypes("number"), fleet.observations.episode
    site = np.array(["north", "south", "west"])[episode % 3]
    is_held_out = np.isin(episode, split_episodes(fleet.episodes, SEED)[0].test)
    perturbed = features.copy()
    perturbed.loc[is_held_out] = 3 * features[is_held_out] + 10
    expected = fit_fold_models(fleet.replace_features(features.assign(site=pd.Categorical(site))))
    actual = fit_fold_models(
        fleet.replace_features(perturbed.assign(site=pd.Categorical(np.where(is_held_out, "east", site))))
    )
    for name, array in expected[0].items():
        np.testing.assert_array_equal(actual[0][name], array, err_msg=name)
    # The next split trains on the perturbed units, so its fit must differ.
    assert not np.array_equal(actual[1]["loadings"], expected[1]["loadings"])


@pytest.fixture(scope="module")
def schedule_and_fleet():
    """Return a schedule of one trained and one nearly untrained network, and a fleet to fit them on."""
    telemetry, episodes = make_degradation_fleet(30, 14, noise_std=0.05)
    schedule = TrainingSchedule.from_budget(0.1, episodes, *telemetry.values.shape)
    (trained,) = schedule.networks
    untrained = NetworkLearner("untrained", trained.learner.config._replace(step_count=1))
    networks = [ScheduledLearner(untrained, 0, 0), trained]
    return schedule._replace(networks=networks), EncodedLog(telemetry), episodes


def cross_validate(schedule, log, episodes, metric="brier", horizons=()):
    folds = CrossValidation(log, episodes, schedule, np.array(horizons), metric, SEED)
    for fold_index in range(len(folds.splits)):
        folds.fit_fold(fold_index, lambda _: log)
    return folds


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_selected_network_is_the_best_by_the_metric(schedule_and_fleet, metric):
    names = list(schedule_and_fleet[0].candidates)
    selector = StackSelector(cross_validate(*schedule_and_fleet, metric), names, metric)
    scores = pd.Series({name: average_scores(selector.fold_scores[name])[metric] for name in names})
    assert scores.nunique() == 2
    assert selector.select().names == [(METRICS[metric].direction * scores).idxmax()]


def test_a_folds_weights_ignore_its_own_forecasts_and_have_a_knot_at_each_horizon(schedule_and_fleet):
    folds, names = cross_validate(*schedule_and_fleet, horizons=[50.0]), schedule_and_fleet[0].candidates
    expected = [StackSelector(folds, names, "brier").select(index).stack for index in (0, 1)]
    folds.log_odds["balanced networks"][folds.fold_masks[0]] += 2
    actual = [StackSelector(folds, names, "brier").select(index).stack for index in (0, 1)]
    np.testing.assert_equal(actual[0], expected[0])
    assert not np.array_equal(actual[1].shift, expected[1].shift)
    assert 50 in expected[0].knots
    assert folds.brier_scorer.horizons.tolist() == [50]


def test_metric_is_recorded_in_the_run_and_the_report():
    result = tune(make_pump_log(15, 1, 0)[0], metric="cindex", budget=0.2, jobs=1, **PUMP_COLUMNS)
    settings = json.loads((result.folder / "manifest.json").read_text())["settings"]
    assert settings["forecaster"]["metric"] == result.metric == "cindex"
    assert list(result.candidates) == ["candidate", "brier", "cindex", "weight"]
    assert "compared by C-index" in (result.folder / "report.html").read_text()
