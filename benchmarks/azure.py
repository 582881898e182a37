"""A back-test on Azure's five hourly tables, beside a boosted classifier for each horizon.

    ./run python benchmarks/azure.py [--development] [--out DIRECTORY]

Both train on the records to 31 August 2015, and forecast each later day at noon. The failures fall at 06:00, so
an alarm within 24 hours gives 18 hours' warning. With --development, they train to 15 June and the records end
with August.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from real_logs import require_file
from sklearn.ensemble import HistGradientBoostingClassifier

import harness
from harness.datasets.loading import load_fleet
from harness.fleet.schema import TableSchema

FLEET_FILE = Path(__file__).parents[1] / "examples/azure/fleet.toml"
SENSORS = ["volt", "rotate", "pressure", "vibration"]
HORIZONS = (24, 168, 336)  # hours
ALARM_THRESHOLD, MIN_WARNING_HOURS = 0.5, 18
MODEL_COLUMNS = {"forecaster": "probability", "boosted classifier": "classifier", "age alone": "age_alone"}
KEYS = ["unit", "component", "date"]


def copy_fleet_file(directory: Path) -> Path:
    """Put the example's fleet file in `directory`, with the data beside it."""
    (directory / "data").symlink_to(require_file("azure", "PdM_telemetry.csv").parent)
    return Path(shutil.copy(FLEET_FILE, directory))


def build_classifier_rows(fleet_path: Path, as_of: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each running component's features at every noon, and its keys and outcome."""
    fleet = load_fleet(fleet_path, TableSchema(as_of=as_of))
    observations, episodes = fleet.observations, fleet.episodes
    time_to_end = episodes.end[observations.episode] - observations.age
    rows = np.flatnonzero((pd.DatetimeIndex(observations.timestamp).hour == 12) & (time_to_end > 0))
    episode = observations.episode[rows]
    windowed = observations.features[SENSORS].join(observations.features.filter(like=" count"))
    sums, counts = (
        np.pad(values.cumsum(), ((1, 0), (0, 0))) for values in (windowed.fillna(0), windowed.notna())
    )
    features = [
        observations.features.iloc[rows].reset_index(drop=True).assign(life_age=observations.age[rows])
    ]
    for nearest, farthest in ((0, 3), (0, 24), (24, 48)):  # hours before the row
        stop, start = (
            np.maximum(rows + 1 - lag, observations.episode.searchsorted(episode))
            for lag in (nearest, farthest)
        )
        means = (sums[stop] - sums[start]) / np.where(
            counts[stop] > counts[start], counts[stop] - counts[start], np.nan
        )
        features.append(pd.DataFrame(means, columns=windowed.columns).add_suffix(f" {nearest}-{farthest}"))
    outcomes = {
        "unit": np.asarray(fleet.unit_names, str)[episode],
        "component": np.asarray(fleet.component_names, str)[episode],
        "date": observations.timestamp[rows],
        "time_to_end": time_to_end[rows],
        "failed": episodes.failed[episode],
    }
    return pd.concat(features, axis=1), pd.DataFrame(outcomes)


def predict_with_classifiers(fleet_path: Path, first_date: str, as_of: str | None) -> pd.DataFrame:
    """Fit a classifier for each horizon on the outcomes known at `first_date`, and forecast from then on."""
    features, outcomes = build_classifier_rows(fleet_path, as_of)
    hours_before = (pd.Timestamp(first_date) - outcomes["date"]) / pd.Timedelta("1h")
    forecasts = []
    for horizon in HORIZONS:
        has_failed = outcomes["failed"] & (outcomes["time_to_end"] <= horizon)
        is_known = (hours_before >= horizon) & (has_failed | (outcomes["time_to_end"] >= horizon))
        # Without a penalty, the classifier diverges on failures as rare as these.
        classifier = HistGradientBoostingClassifier(l2_regularization=1, random_state=0)
        classifier.fit(features[is_known], has_failed[is_known])
        probability = classifier.predict_proba(features[hours_before <= 0])[:, 1]
        forecasts.append(
            outcomes.loc[hours_before <= 0, KEYS].assign(horizon=horizon, classifier=probability)
        )
    return pd.concat(forecasts)


def compute_brier_scores(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Return each model's Brier score by horizon, with the back-test's censoring weights."""
    scored = forecasts[forecasts["scored"]]
    errors = scored[list(MODEL_COLUMNS.values())].sub(scored["outcome"] == "failed", axis=0) ** 2
    sums = errors.mul(scored["weight"], axis=0).groupby(scored["horizon"]).sum(skipna=False)
    return sums.div(scored.groupby("horizon")["weight"].sum(), axis=0).set_axis(list(MODEL_COLUMNS), axis=1)


def compute_alarm_scores(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Score the alarms at the shortest horizon. Any alarm that no failure follows is false, even if censored."""
    rows = forecasts[forecasts["horizon"] == HORIZONS[0]]
    rows = rows[rows["date"] <= rows["date"][rows["scored"]].max()]
    has_failed, tables = rows["outcome"] == "failed", {}
    for model, column in list(MODEL_COLUMNS.items())[:2]:
        is_alarm = rows[column] >= ALARM_THRESHOLD
        is_caught = is_alarm & has_failed & (rows["time_to_end"] >= MIN_WARNING_HOURS)
        counts = pd.DataFrame({"failures": has_failed, "alarms": is_alarm, "caught": is_caught})
        tables[model] = counts.groupby(rows["component"]).sum()
    table = pd.concat(tables, names=["model"])
    return table.assign(
        precision=table["caught"] / table["alarms"], recall=table["caught"] / table["failures"]
    )


def run_benchmark(is_development: bool, output_directory: Path | None) -> None:
    first_date, as_of = (
        ("2015-06-15 12:00", "2015-08-31 12:00") if is_development else ("2015-08-31 12:00", None)
    )
    with tempfile.TemporaryDirectory() as directory:
        fleet_path = copy_fleet_file(Path(directory))
        classifier_forecasts = predict_with_classifiers(fleet_path, first_date, as_of)
        out = output_directory or Path(directory, "run")
        result = harness.backtest(fleet_path, first_date, "1d", HORIZONS, out=out, jobs=1, as_of=as_of)
    forecasts = result.forecasts.astype({"unit": str, "component": str}).merge(
        classifier_forecasts, "left", [*KEYS, "horizon"], validate="one_to_one"
    )
    print(*result.notes, sep="\n")
    print("\nBrier score\n", compute_brier_scores(forecasts).to_markdown(floatfmt=".5f"), sep="\n")
    print(f"\nAlarms at a probability of {ALARM_THRESHOLD} within {HORIZONS[0]} hours\n")
    print(compute_alarm_scores(forecasts).reset_index().to_markdown(index=False, floatfmt=".3f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--development", action="store_true", help="use only the records to the end of August"
    )
    parser.add_argument("--out", type=Path, help="a directory that keeps the back-test's report and model")
    arguments = parser.parse_args()
    run_benchmark(arguments.development, arguments.out)
