"""`harness backtest`: train on the past, forecast at each later date, and score against what then happened."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.backtesting.evaluation import (
    OUTPUT_COLUMNS,
    build_forecast_rows,
    build_outcome_table,
    describe_coverage,
    summarize_outcomes,
)
from harness.backtesting.histories import Histories, has_calendar_ages
from harness.backtesting.schedule import describe_schedule, parse_first_date, plan_dates
from harness.commands.tune import tune
from harness.datasets.loading import load_fleet
from harness.datasets.prediction_data import load_prediction_data
from harness.exceptions import InputError
from harness.fleet.schema import TableSchema
from harness.io.reading import Source
from harness.prediction.horizons import convert_horizons
from harness.prediction.wording import get_time_label
from harness.report.backtest_result import BacktestResult
from harness.report.writer import write_report
from harness.runs.manifest import find_default_directory
from harness.runs.outputs import OutputWriter
from harness.runs.progress import Progress
from harness.utils.durations import Duration

MODELS_DIRECTORY = "models"


def backtest(
    data: Source,
    from_date: str | date,
    every: Duration,
    horizons: Sequence[Duration],
    *,
    retrain_every: Duration | None = None,
    model: str = "auto",
    budget: float = 300,
    seed: int = 1,
    out: Path | str | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **columns: Any,
) -> BacktestResult:
    """Train on the past, forecast at each later date, and score the forecasts beside age alone.

    Each model is that of `tune(as_of=...)`, and each forecast that of `predict(as_of=...)`.

    Parameters
    ----------
    data : path or DataFrame
        A fleet file, or a table with dates.
    from_date : str or date
        The first forecast date, which is `--from`. The first model is trained on the data up to and including it.
        A date without a time of day means its 00:00.
    every : str, timedelta or float
        The time between forecasts, such as "1d" or "1mo". A number is in the unit of the ages.
    horizons : sequence of str, timedelta or float
        The lengths of time within which failure is forecast, such as "14d".
    retrain_every : str, timedelta or float, optional
        The time between trainings. By default there is one training.
    model : str, default "auto"
        As for `tune`.
    budget : float, default 300
        The most seconds that each training may take.
    seed : int, default 1
        Determines all folds, fits and resamples.
    out : path, optional
        The directory for the report, the tables and the models. By default it is under runs/.
    jobs : int, optional
        The number of worker processes in training. By default there is one for each core.
    progress : Progress, optional
        Receives progress messages.
    **columns
        The column options of `tune`, such as `time`, `event` and `unit`. `as_of` is the end of the records.

    Returns
    -------
    BacktestResult

    Raises
    ------
    HarnessError
        If the data or an option is invalid or ambiguous, or the records end before any forecast can be scored.

    Examples
    --------
    >>> result = harness.backtest("fleet.toml", "2025-01-01", "1d", ["7d", "14d"])  # doctest: +SKIP
    >>> result.scores[["model", "horizon", "brier", "auc"]]  # doctest: +SKIP
    """
    first_date, schema, progress = (
        parse_first_date(from_date),
        TableSchema.from_mapping(columns),
        progress or Progress(),
    )
    # The whole data is read first, so that no error in it or in an option waits for a training.
    fleet = load_fleet(data, schema)
    if fleet.episodes.time_lower is not None:
        raise InputError(
            "`backtest` does not support --time-lower: a failure found at an inspection may have preceded the "
            "forecast. `tune` scores such data on held-out units."
        )
    is_calendar_age = has_calendar_ages(fleet)
    if not (horizon_values := convert_horizons(horizons, fleet.time_unit)):
        raise InputError("A back-test needs at least one --horizon.")
    histories = Histories(fleet, is_calendar_age)
    failure_dates = histories.end_dates[histories.is_target]
    date_groups = plan_dates(histories, first_date, every, retrain_every, horizon_values[0])
    name, notes = fleet.name, [fleet.describe_data()[0], describe_schedule(date_groups)]
    del fleet, histories  # a log can take gigabytes
    options = [name, str(from_date), str(every), horizon_values, str(retrain_every), model, budget, seed]
    directory = Path(
        out or find_default_directory("backtest", {"options": options, **schema.specified_options})
    )
    forecasts, trainings = [], []
    for dates in date_groups:
        as_of = pd.Timestamp(dates[0]).isoformat(" ").removesuffix(" 00:00:00")
        progress.report_message(f"Training as of {as_of}")
        trained = tune(
            data,
            model=model,
            horizons=horizon_values,
            budget=budget,
            seed=seed,
            out=directory / MODELS_DIRECTORY / as_of.replace(" ", "T").replace(":", ""),
            jobs=jobs,
            progress=progress,
            **columns | {"as_of": as_of},
        )
        progress.report_message(f"Forecasting at {len(dates):,} date(s)")
        source = load_prediction_data(data, trained.model.template, trained.model.encoding, schema.sheet)
        histories = Histories(source.read_histories(schema.as_of), is_calendar_age)
        forecasts.append(build_forecast_rows(trained.model, histories, dates, np.array(horizon_values)))
        trainings.append(
            (as_of, trained.model.name, trained.model.id, trained.lives, trained.events, str(trained.folder))
        )
    table = build_outcome_table(pd.concat(forecasts))
    time_label = get_time_label(trained.model.template)
    notes += describe_coverage(table, failure_dates, time_label)
    if not table["scored"].any():
        raise InputError(" ".join(["No forecast can be scored.", *notes[1:]]))
    result = BacktestResult(
        **summarize_outcomes(table, seed)._asdict(),
        forecasts=table.filter(OUTPUT_COLUMNS),
        trainings=pd.DataFrame(
            trainings, columns=["trained_as_of", "name", "id", "lives", "failures", "folder"]
        ),
        notes=notes,
        time_unit=time_label,
        folder=directory,
    )
    write_report(
        OutputWriter(directory, "backtest", [data]),
        "report",
        f"Back-test of {Path(name).name}",
        result.build_report_sections(),
        result.frames,
        caption=notes[1],
    )
    return result
