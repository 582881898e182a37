"""`harness predict`: risk, failure probabilities and remaining life for running units."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from harness.datasets.prediction_data import load_prediction_data
from harness.io.reading import Source
from harness.models.persistence import Model, load_model
from harness.prediction.horizons import convert_horizons
from harness.prediction.work_list import build_work_list
from harness.report.prediction_result import PredictionResult
from harness.runs.outputs import OutputWriter
from harness.utils.durations import Duration


def predict(
    run: Model | Path | str,
    data: Source,
    horizons: Sequence[Duration] = (),
    age: str | None = None,
    curves: bool = False,
    sheet: str | None = None,
    out: Path | str | None = None,
    as_of: str | None = None,
    missing_value: Sequence[str | float] | str | float = (),
) -> PredictionResult:
    """Forecast each running unit, and rank the units by their failure probability.

    Parameters
    ----------
    run : Model, Path or str
        A model, or the directory that `tune` saved.
    data : Source
        The units, with the columns used in training.
    horizons : sequence of float, str or timedelta
        The lengths of time for which failure probabilities are given. The shortest decides the ranks. Each is a
        number in the model's time unit, or a duration such as "14d". The default is those that `tune` was given.
    age : str, optional
        The column with the age that each unit is known to have reached.
    curves : bool
        Whether to return survival curves.
    sheet : str, optional
        The sheet of a workbook.
    out : Path or str, optional
        The directory for the work list's page and CSV files, or the path of an .xlsx workbook.
    as_of : str, optional
        With dates, the day on which the units are known to be running.
    missing_value : str, float or a sequence of them
        Codes that mean missing, besides those declared in training.

    Returns
    -------
    PredictionResult
        The work list (`rows`), the expected failures (`fleet`), any `curves`, and the `notes`.
        From a DataFrame, `rows` has the index of each unit's last row.

    Raises
    ------
    InputError
        If the model, the table or an option is invalid.

    Examples
    --------
    >>> import harness
    >>> tuned = harness.tune("example:pumps", budget=20)
    >>> result = harness.predict(tuned.model, "example:pumps-today", horizons=[100])
    >>> most_urgent = result.rows.nsmallest(5, "rank")
    """
    model = run if isinstance(run, Model) else load_model(run)
    horizon_values = convert_horizons(horizons, model.template.time_unit) or model.horizons
    schema = model.template
    loaded = load_prediction_data(data, schema, model.encoding, sheet, missing_value)
    rows, expected_failures, curve_points, notes, trends, since_training = build_work_list(
        model, loaded, horizon_values, age, as_of and str(as_of), curves
    )
    if isinstance(data, pd.DataFrame):
        rows.index = data.index[rows["row"] - 1]
    result = PredictionResult(
        rows,
        expected_failures,
        curve_points,
        notes,
        None if out is None else Path(out),
        model,
        schema.time_unit,
        trends,
        since_training,
    )
    if out is not None:
        _write_outputs(result, Path(out), f"Work list for {Path(loaded.name).name}", data)
    return result


def _write_outputs(result: PredictionResult, path: Path, title: str, data: Source) -> None:
    if path.suffix.lower() == ".xlsx" and not path.is_dir():
        # A separate record, so that writing a directory's files never removes a workbook as stale.
        OutputWriter(path.parent, "predict-workbook", [data]).write_files(
            {path.name: result.format_workbook()}
        )
    else:
        outputs = OutputWriter(path, "predict", [data])
        outputs.write_files(result.format_files(title))
        outputs.remove_stale()
