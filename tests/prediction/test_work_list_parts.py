"""Ranks, failure counts and the wording of reasons, against independent calculations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY_ROOT
from scipy.special import expit, logit
from scipy.stats import nbinom

from harness import load_model
from harness.features.history import TelemetryMatrix
from harness.fleet.schema import TableSchema
from harness.prediction.failure_counts import estimate_failure_count
from harness.prediction.histories import HistoryDescriber
from harness.prediction.monitoring import INTERVAL_LEVELS, _compute_count_interval
from harness.prediction.ranking import rank_descending
from harness.prediction.wording import format_length, format_number, get_time_label


@pytest.mark.parametrize("seed", range(10))
def test_ranks_equal_a_stable_sort_by_all_keys(seed):
    rng = np.random.default_rng(seed)
    keys = rng.choice([0.0, 0.5, 1.0, np.nan], (rng.integers(0, 80), 5))
    order = pd.DataFrame(keys).sort_values(list(range(5)), ascending=False, kind="stable").index
    np.testing.assert_array_equal(rank_descending(keys)[order], np.arange(1, len(keys) + 1))


@pytest.mark.parametrize(
    ("probability", "counts", "training_count"),
    [
        ([0.05], [1], 1000),
        ([0.02, 0.3, 0.9], [40, 10, 3], 200),
        ([0.0, 1.0], [50, 7], 100),
        ([0.5, 0.999], [1000, 5000], 10_000),
        ([0.01, 0.2], [90_000, 10_000], 500),
    ],
)
def test_failure_interval_equals_a_simulation(probability, counts, training_count):
    probability, counts, rng = np.array(probability), np.array(counts), np.random.default_rng(0)
    variance = max(counts @ (probability * (1 - probability)), 1e-12)
    shifts = rng.normal(0, min(1, np.sqrt(counts.sum() / (training_count * variance))), (100_000, 1))
    draws = rng.binomial(counts, expit(logit(probability) + shifts)).sum(axis=1)
    _, *interval = estimate_failure_count(probability, counts, training_count)
    expected = np.quantile(draws, [0.1, 0.9], method="inverted_cdf")
    np.testing.assert_allclose(interval, expected, atol=0.05 * np.ptp(expected))


@pytest.mark.parametrize("mean", [0.01, 3, 80, 20_000])
@pytest.mark.parametrize("relative_variance", [0.011, 1.01])
def test_monitoring_interval_equals_scipy(mean, relative_variance):
    expected = nbinom.ppf(INTERVAL_LEVELS, 1 / relative_variance, 1 / (1 + mean * relative_variance))
    np.testing.assert_array_equal(_compute_count_interval(mean, relative_variance), expected)


def test_numbers_and_lengths_are_readable():
    assert [format_number(value) for value in (61.34, 0.93412, 12345.6, 0.0, -40.0, 1e20)] == [
        *("61.3", "0.934", "12,346", "0", "-40", "1e+20")
    ]
    assert format_number(1589.3142, resolution=0.5) == "1,589.31"
    assert [format_length(hours, "hours") for hours in (1, 5, 2881)] == ["1 hour", "5 hours", "120 days"]
    assert [format_length(hours, "hours", exact=True) for hours in (336, 500)] == ["14 days", "500 hours"]


@pytest.fixture(scope="module")
def model():
    return load_model(REPOSITORY_ROOT / "tests/stored/format4/forecaster.npz")


@pytest.mark.parametrize(
    ("column", "label"), [("run_hours", "hours"), ("Cycle", "cycles"), ("startup", 'units of "startup"')]
)
def test_time_label_comes_from_the_column_without_a_declared_unit(model, column, label):
    assert get_time_label(model.template._replace(columns=TableSchema(time=column), time_unit=None)) == label


def describe_histories(model, histories, typical=40):
    """Return the reasons and trends of hourly `histories` of the model's first column, in hours and mm/s."""
    name, column_count = model.encoding.names[0], len(model.encoding.names)
    schema = model.template._replace(time_unit="hours", measurement_units={name: "mm/s"})
    normalizer = model.fitted.normalizer._replace(
        mean=np.full(column_count, typical), condition_indices=np.array([])
    )
    preprocessor = model.fitted.preprocessor._replace(normalizer=normalizer)
    model = replace(model, template=schema, fitted=replace(model.fitted, preprocessor=preprocessor))
    lengths = np.array(list(map(len, histories)))
    telemetry = TelemetryMatrix(
        np.repeat(np.arange(len(lengths)), lengths),
        np.concatenate([np.arange(length, dtype=float) for length in lengths]),
        np.tile(np.concatenate(histories)[:, None], column_count),
    )
    describer, units = (
        HistoryDescriber(model, telemetry, lengths - 1.0, pd.DataFrame()),
        np.arange(len(lengths)),
    )
    attributions = np.tile(np.eye(column_count + 1)[0], (len(lengths), 1))
    reasons = [text.replace(name, "x") for text in describer.list_reasons(units, attributions)]
    return reasons, list(map(describer.find_trend, units, attributions, strict=True))


def test_reasons_state_what_the_readings_did(model):
    histories = [
        np.append(np.full(500, 40.0), np.full(60, 61.0)),
        np.array([55.0, 55.0, 55.0, 20.0]),
        np.append(np.full(99, 55.0), np.nan),
        np.array([30.0]),
        np.full(5, np.nan),
    ]
    reasons, trends = describe_histories(model, histories)
    assert reasons == [
        "x rising: 61 mm/s, up from 40 mm/s in the last 3 days",
        "x low: 20 mm/s (typical 40 mm/s)",
        "x high: 55 mm/s (typical 40 mm/s)",
        "x low: 30 mm/s (typical 40 mm/s)",
        "",
    ]
    assert [trend is not None for trend in trends] == [True, False, False, False, False]
    assert trends[0].change_age == 559 - 72


def test_noise_is_rarely_called_a_trend_and_a_drift_usually_is(model):
    noise = np.random.default_rng(0).normal(50, 2, (200, 100))
    assert sum("in the last" in text for text in describe_histories(model, list(noise))[0]) <= 4
    drifting = noise + np.linspace(0, 10, 100)
    assert sum("x rising" in text for text in describe_histories(model, list(drifting))[0]) >= 190


def test_counts_are_worded_as_events(model):
    first, *others = model.encoding.column_encoders
    counts = first._replace(fill_value=0.0, training_range=(0.0, 1.0))
    model = replace(model, encoding=model.encoding._replace(column_encoders=(counts, *others)))
    histories = [np.eye(20)[14], np.zeros(10), np.eye(3)[2]]
    reasons, trends = describe_histories(model, histories, typical=0.01)
    assert reasons == ["x 5 hours ago", "", "x just now"]
    assert trends == [None] * 3
