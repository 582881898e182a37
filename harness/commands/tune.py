"""`harness tune`: train a model on a user's data, and measure it on held-out units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError, make_unknown_name_error
from harness.features.samples import assign_column_roles, build_episode_samples
from harness.fleet.fleet import Fleet
from harness.fleet.schema import TableSchema
from harness.forest.engines.r_status import require_r
from harness.forest.hyperparameters import DEFAULT_RNG_VERSION, validate_integer
from harness.io.reading import Source
from harness.metrics.registry import METRICS
from harness.model_selection.held_out import HeldOutForecasts
from harness.models.candidate import Candidate
from harness.models.persistence import MODEL_FILE, Model
from harness.models.registry import BLEND, FORECASTER, FOREST, get_trainable_model
from harness.models.training_record import TrainingRecord, compute_life_keys
from harness.prediction.horizons import compute_default_horizon, convert_horizons
from harness.prediction.wording import describe_model
from harness.report.forecaster_result import ForecasterResult
from harness.report.training_verdicts import review_training
from harness.report.tuning_result import TuningResult
from harness.report.tuning_summary import summarize_tuning
from harness.report.writer import write_report
from harness.runs.initialization import RunOptions, describe_dataset, get_default_scoring_settings, open_run
from harness.runs.manifest import read_manifest
from harness.runs.progress import Progress
from harness.runs.retraining import Retraining, list_archives
from harness.runs.run import Run, validate_budget
from harness.runs.versions import SoftwareRequirements
from harness.search.default_spaces import load_space
from harness.search.forecaster_tuning import ForecasterJob
from harness.search.held_out_curves import build_held_out_forecasts
from harness.search.selection import TuningContext
from harness.search.tuners import TUNERS, TuningRequest
from harness.search.tuning import run_tuning
from harness.search.tuning_problem import build_tuning_problem
from harness.utils.durations import Duration
from harness.utils.pickling import Pickled

# Reserved from the budget for writing the report: seconds, and seconds for each cell of the table.
REPORT_SECONDS, REPORT_SECONDS_PER_CELL = 3.0, 2e-6


def tune(
    data: Source,
    time: str | None = None,
    event: str | None = None,
    *,
    model: str = "auto",
    horizons: Sequence[Duration] = (),
    budget: float = 300,
    space: Mapping[str, Any] | Path | str | None = None,
    metric: str = "brier",
    seed: int = 1,
    engine: str = "fast",
    rng_version: str | None = None,
    out: Path | str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **columns: Any,
) -> TuningResult | ForecasterResult:
    """Train a model within a time budget, and save it with a report.

    Parameters
    ----------
    data : path, DataFrame or str
        A table, or an example such as "example:veteran".
    time, event : str, optional
        The columns of ages and of outcomes. Examples and C-MAPSS files need neither.
    model : str, default "auto"
        "blend", "forest", "forecaster", "cox", "kaplan-meier", or another registered model that can be saved. "auto" is
        the forecaster for a log, unless `landmark`, `space`, `engine` or `rng_version` is given, and otherwise
        "blend": the forest, ridge Cox or a weighted mean of their curves, as held-out units decide.
    horizons : sequence of float, str or timedelta, optional
        The lengths of time for which the model is selected and reported on, and the default of `predict`. Each is
        a number in the data's time unit, or a duration such as "14d".
    budget : float, default 300
        The most seconds that it may take, apart from compiling on first use.
    space : mapping, path or None
        Hyperparameter values, or a TOML file of them, which replace those of the default space.
    metric : {"brier", "cindex", "uno", "auc", "calibration"}, default "brier"
        What a configuration is selected by.
    seed : int, default 1
        Determines all folds and fits.
    engine : {"fast", "rfsrc"}, default "fast"
        What grows the forests of the search.
    rng_version : {"3.2.3", "3.10.0"}, optional
        The forests' seed protocol, as for `SurvivalForest`. The default is "3.2.3".
    out : path, optional
        The run directory. By default it is under runs/, and named after the settings. If it holds a model of
        the same fleet from other data, that model is kept under previous/ and replaced.
    jobs : int, optional
        The number of worker processes. By default there is one for each core.
    scheduler : str, optional
        The address of a Dask scheduler whose workers compute the tasks.
    progress : Progress, optional
        Receives progress messages.
    **columns
        The other column options, such as `unit`, `layout` and `event_value`. docs/fleets.md lists them.

    Returns
    -------
    TuningResult or ForecasterResult
        The second for the forecaster. Both have the `model`, and the `folder` that `predict` takes.

    Raises
    ------
    HarnessError
        If the table or an option is invalid or ambiguous, or `out` holds an unrelated run.

    Examples
    --------
    >>> result = harness.tune("example:veteran")  # doctest: +SKIP
    >>> result.best, result.gain["brier"]  # doctest: +SKIP
    """
    started = monotonic()
    if metric not in METRICS:
        raise make_unknown_name_error("metric", metric, METRICS)
    validate_budget(budget)
    validate_integer("seed", seed, 1)
    is_automatic = model.lower() == "auto"
    entry = BLEND if is_automatic else get_trainable_model(model)
    forest_flag = "--engine" if engine != "fast" else "--rng-version" if rng_version is not None else None
    if forest_flag and not entry.schema.has_r_reference:
        raise InputError(f"{forest_flag} applies to the forest, not to --model {entry.name}. Leave it out.")
    if space is not None and entry.tuner not in TUNERS:
        raise InputError(f"--model {entry.name} has no hyperparameters for --space. Leave it out.")
    overrides = load_space(space or {}, entry)
    if entry.schema.has_r_reference:
        overrides = _set_rng_version(overrides, rng_version, engine)
    weights = entry.schema.list_weight_columns(overrides)
    fleet = load_fleet(
        data, TableSchema.from_mapping({"time": time, "event": event} | columns).keep_columns(weights)
    )
    if (
        is_automatic
        and fleet.layout == "log"
        and (fleet.columns.landmark, space, forest_flag) == (None, None, None)
    ):
        entry = FORECASTER
    horizon_values = convert_horizons(horizons, fleet.time_unit)
    options = RunOptions(engine, out, jobs, scheduler, progress=progress, policy=Retraining(fleet))
    request = TuningRequest(metric, seed, engine, budget, started + budget, horizon_values)
    if entry.tuner in TUNERS:
        return _tune_on_lives(entry, fleet, overrides, request, options, [data, space])
    return _train_forecaster(fleet, request, options, [data])


def _set_rng_version(
    overrides: dict[str, list[Any]], rng_version: str | None, engine: str
) -> dict[str, list[Any]]:
    """Return the forest's `overrides` with `rng_version` in them, and check that `engine` implements it."""
    if "rng_version" in overrides:
        raise InputError(
            "rng_version only changes the random draws, so --space cannot list it. Use --rng-version."
        )
    rng_version = FOREST.schema.validate_value(
        "rng_version", DEFAULT_RNG_VERSION if rng_version is None else rng_version
    )
    if engine == "rfsrc":
        require_r(rng_versions=[rng_version])
    # The default is omitted, since the space determines the name of the run directory.
    return overrides if rng_version == DEFAULT_RNG_VERSION else overrides | {"rng_version": [rng_version]}


def _describe_horizons(request: TuningRequest) -> dict[str, Any]:
    """Return the run setting for the horizons. It is absent without any, as in runs of earlier releases."""
    return {"horizons": request.horizons} if request.horizons else {}


def _complete_model(model: Model, fleet: Fleet, request: TuningRequest) -> Model:
    """Return `model` with its horizons, and the record of where its training data ends."""
    record = TrainingRecord.from_lives(fleet.episodes, compute_life_keys(fleet, model.encoding))
    return replace(model, horizons=request.horizons, record=record)


def _tune_on_lives(
    entry: Candidate,
    fleet: Fleet,
    overrides: Mapping[str, list[Any]],
    request: TuningRequest,
    options: RunOptions,
    inputs: list[object],
) -> TuningResult:
    data = assign_column_roles(build_episode_samples(fleet), entry.schema.list_weight_columns(overrides))
    tuner = TUNERS[entry.tuner](entry, data, overrides)
    compilation_started = monotonic()
    tuner.warm_up()
    reserved = REPORT_SECONDS + REPORT_SECONDS_PER_CELL * len(data) * data.feature_count
    request = request._replace(deadline=request.deadline + (monotonic() - compilation_started) - reserved)
    problem = build_tuning_problem(data, request.seed, METRICS[request.metric], request.horizons)
    context = None if problem is None else TuningContext(problem, Pickled(tuner.model), tuner.default)
    search_settings = {"metric": request.metric, "seed": request.seed, "landmark": fleet.columns.landmark}
    settings = {
        "tune": tuner.describe_settings() | search_settings,
        "engine": request.engine,
        "data": describe_dataset(data),
    }
    settings |= get_default_scoring_settings(problem.metrics if problem else ()) | _describe_horizons(request)
    # A blend has its forest's settings, so that either resumes the other's search, but not its default directory.
    name = f"tune-{request.budget:g}s" + "-blend" * (entry is BLEND)
    software = SoftwareRequirements(r=request.engine == "rfsrc")
    with open_run("tune", name, settings, context, software, options, inputs, tuner.warm_up) as run:
        outcome = run_tuning(run, tuner, fleet, data, context, request)
        outcome = outcome._replace(model=_complete_model(outcome.model, fleet, request))
        result = summarize_tuning(outcome, tuner, fleet, data, run.store.directory)
        held_out, horizon = build_held_out_forecasts(outcome, fleet), compute_default_horizon(data)
        return _review_and_save(run, result, fleet, held_out, horizon, outcome.tables)


def _train_forecaster(
    fleet: Fleet, request: TuningRequest, options: RunOptions, inputs: list[object]
) -> ForecasterResult:
    job = ForecasterJob(fleet, request)
    with open_run(
        "tune",
        f"forecaster-{request.budget:g}s",
        job.settings | _describe_horizons(request),
        job.context,
        SoftwareRequirements(),
        options,
        inputs,
    ) as run:
        outcome = job.train(run)
        outcome = outcome._replace(model=_complete_model(outcome.model, fleet, request))
        result = ForecasterResult.from_outcome(outcome, fleet, run.store.directory)
        return _review_and_save(run, result, fleet, outcome.held_out, outcome.horizon, {})


def _review_and_save[Result: (TuningResult, ForecasterResult)](
    run: Run,
    result: Result,
    fleet: Fleet,
    held_out: HeldOutForecasts | None,
    default_horizon: float,
    tables: Mapping[str, pd.DataFrame],
) -> Result:
    """Add the review to `result`, and write the model, the report and `tables` as one batch."""
    model, archives = result.model, list_archives(run.store.directory)
    previous = archives[-1] if archives else None
    review = review_training(model, fleet, held_out, model.horizons or [default_horizon], previous)
    result = replace(result, review=review)
    write_report(
        run.store.outputs,
        "report",
        f"A {'forecaster for' if model.fitted.uses_history else 'model of'} {fleet.name}",
        result.build_report_sections(),
        {**result.frames, **review.frames, **tables},
        {MODEL_FILE: model.to_bytes()},
        f"Run of {read_manifest(run.store.directory)['created'][:10]}. {describe_model(model)}",
    )
    return result
