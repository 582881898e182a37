"""Each library on one thread. `run_*` fits, and returns cumulative hazards of shape (n_samples, n_times)."""

import numpy as np
from comprisk import CompetingRiskForest
from rftvc import SurvivalForestTV, make_survival_y
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv
from tasks import Task

from harness import Hyperparameters, SurvivalForest
from harness.forest.engines import r_session, rfsrc
from harness.forest.parameter_mapping import build_sksurv_arguments


def fit_harness(task: Task, configuration: Hyperparameters):
    forest = SurvivalForest(**configuration.given, n_jobs=1)
    return forest.fit(task.training_frame, np.rec.fromarrays([task.data.status, task.data.time]))


def run_harness(task: Task, configuration: Hyperparameters):
    forest = fit_harness(task, configuration)
    return np.atleast_3d(forest.predict_cumulative_hazard_function(task.test_frame, True))[..., 0]


def run_rfsrc(task: Task, configuration: Hyperparameters, save_memory=False):
    data, test_features = task.data, task.test_data.features
    r_options = {"use.uno": False, "save.memory": save_memory}
    forest = rfsrc.grow_forest(data, np.arange(len(data)), configuration, 1, **r_options)
    assert isinstance(forest, rfsrc.RForest), "Every cause must occur in the training data."
    predicted = r_session.call_r(
        "predict_forest", forest.fitted, test_features, len(test_features), data.level_counts, -1
    )
    return (
        r_session.call_r_numeric("get_component", predicted, "chf")
        .reshape(len(data.causes.names), -1, len(test_features))[0]
        .T
    )


def run_rfsrc_saving_memory(task: Task, configuration: Hyperparameters):
    return run_rfsrc(task, configuration, save_memory=True)


def run_ranger(task: Task, configuration: Hyperparameters):
    data, test_features = task.data, task.test_data.features
    settings = (
        configuration.ntree,
        configuration.resolve_mtry(data.feature_count),
        configuration.nodesize,
        configuration.ntime,
    )
    hazards = r_session.call_r_numeric(
        "predict_ranger_hazard",
        data.features,
        data.time,
        data.event,
        test_features,
        *settings,
        script="peers.R",
    )
    return hazards.reshape(-1, len(test_features)).T


def run_scikit_survival(task: Task, configuration: Hyperparameters):
    data = task.data
    forest = RandomSurvivalForest(
        **build_sksurv_arguments(configuration, data.feature_count, len(data)),
        max_samples=0.632,
        n_jobs=1,
        random_state=1,
    )
    forest.fit(data.features, Surv.from_arrays(data.event, data.time))
    return forest.predict_cumulative_hazard_function(task.test_data.features, return_array=True)


def run_comprisk(task: Task, configuration: Hyperparameters):
    data = task.data
    forest = CompetingRiskForest(
        configuration.ntree,
        max_depth=None,
        min_samples_split=2 * configuration.nodesize,
        min_samples_leaf=1,
        max_features=configuration.resolve_mtry(data.feature_count),
        nsplit=configuration.nsplit,
        time_grid=configuration.ntime,
        random_state=1,
        n_jobs=1,
    )
    return forest.fit(data.features, data.time, data.status).predict_chf(task.test_data.features)[:, 0]


def run_rftvc(task: Task, configuration: Hyperparameters):
    """rftvc has no nsplit, and tries every bin. It keeps `nodesize` rows in each leaf, so its trees are smaller."""
    data = task.data
    forest = SurvivalForestTV(
        configuration.ntree,
        max_features=configuration.resolve_mtry(data.feature_count),
        min_ids_leaf=configuration.nodesize,
        ntime=configuration.ntime,
        n_jobs=1,
        random_state=1,
    )
    forest.fit(data.features, make_survival_y(data.time + 1, data.event))  # it refuses a time of 0
    return forest.predict_cumulative_hazard(task.test_data.features)


def compute_harness_importance(task: Task, configuration: Hyperparameters):
    """Grow the forest with R's default split rule, which depends on the number of causes."""
    configuration = configuration._replace(
        splitrule="logrankCR" if task.data.causes.is_multiple else "logrank"
    )
    return fit_harness(task, configuration).importance("permute").ravel("F")


def compute_rfsrc_importance(task: Task, configuration: Hyperparameters):
    """Grow R's forest with its defaults, and only the tree count of `configuration`."""
    data = task.data
    arguments = {"ntree": configuration.ntree, "seed": -1, "use.uno": False, "importance": "permute"}
    forest = r_session.call_r(
        "grow_forest", data.features, data.level_counts, data.time, data.status, arguments
    )
    return r_session.call_r_numeric("get_component", forest, "importance")
