"""The public survival metrics, against scikit-survival and against their definitions."""

import doctest

import numpy as np
import pytest
from helpers import make_survival_data, to_structured_outcome
from numpy.testing import assert_allclose
from r_reference import make_outcomes
from sksurv import metrics as sksurv_metrics

import harness
from harness.exceptions import InputError
from harness.metrics import concordance, survival
from harness.metrics.rfsrc import TRIMMED_WEIGHT, compute_uno_weights

DATA = make_survival_data(300)
Y_TRAIN = to_structured_outcome(DATA)[100:]
IS_TEST = (np.arange(300) < 100) & (DATA.time < DATA.time[100:].max())
Y, RISK = to_structured_outcome(DATA)[IS_TEST], DATA.features[IS_TEST, 0].round(1)
TIMES = np.quantile(DATA.time[IS_TEST], [0.2, 0.3, 0.5, 0.8])
SURVIVAL = np.exp(-((np.outer(np.exp(RISK / 2), TIMES) / 100) ** np.exp(DATA.features[IS_TEST, 1:2] / 3)))
TIED_TIME = np.ceil(DATA.time[IS_TEST] / 20)
TWO_CAUSES = DATA.event[IS_TEST] * np.resize([1, 4, 1], len(Y))


@pytest.mark.parametrize("y_train", [None, Y_TRAIN], ids=["y_true", "y_train"])
def test_weighted_metrics_match_sksurv(y_train):
    outcomes = Y if y_train is None else y_train, Y
    assert_allclose(
        harness.ipcw_concordance_score(Y, RISK, y_train=y_train, horizon=TIMES[-1]),
        sksurv_metrics.concordance_index_ipcw(*outcomes, RISK, TIMES[-1] + 1e-9)[0],
    )
    assert_allclose(
        harness.brier_score(Y, SURVIVAL, TIMES, y_train=y_train),
        sksurv_metrics.brier_score(*outcomes, SURVIVAL, TIMES)[1],
    )
    integrated_score = sksurv_metrics.integrated_brier_score(*outcomes, SURVIVAL, TIMES)
    assert_allclose(harness.integrated_brier_score(Y, SURVIVAL, TIMES, y_train=y_train), integrated_score)
    assert_allclose(
        harness.crps_score(Y, SURVIVAL, TIMES, y_train=y_train, standardize=True),
        integrated_score * np.ptp(TIMES) / TIMES[-1],
    )
    for risk in (RISK, 1 - SURVIVAL):
        aucs, mean_auc = sksurv_metrics.cumulative_dynamic_auc(*outcomes, risk, TIMES)
        assert_allclose(
            harness.cumulative_dynamic_auc_score(Y, risk, TIMES, y_train=y_train, average=False), aucs
        )
        if y_train is None:
            assert_allclose(harness.cumulative_dynamic_auc_score(Y, risk, TIMES), mean_auc)


def test_concordance_matches_sksurv_with_tied_times_and_risks():
    event = DATA.event[IS_TEST]
    assert_allclose(
        harness.concordance_score(make_outcomes(event, TIED_TIME), RISK),
        sksurv_metrics.concordance_index_censored(event, TIED_TIME, RISK)[0],
    )


def test_competing_event_counts_as_never_failing():
    status = np.where(TWO_CAUSES == 1, 1, 4)
    y, y_single_cause = (
        make_outcomes(status, TIED_TIME),
        make_outcomes(status == 1, np.where(status == 1, TIED_TIME, 99)),
    )
    assert_allclose(
        harness.concordance_score(y, RISK, cause=1), harness.concordance_score(y_single_cause, RISK)
    )
    assert_allclose(
        harness.brier_score(y, SURVIVAL, [1, 2, 3, 4], cause=1),
        harness.brier_score(y_single_cause, SURVIVAL, [1, 2, 3, 4]),
    )


@pytest.mark.parametrize("use_uno", [False, True])
@pytest.mark.parametrize("cause", [1, 4])
def test_rfsrc_error_matches_the_sum_over_pairs(cause, use_uno):
    status, time = TWO_CAUSES, TIED_TIME
    is_event, is_competing = status == cause, (status > 0) & (status != cause)
    weight = compute_uno_weights(time, time, status) if use_uno else 1.0 * ~is_competing
    order, risk_order = np.sign(time - time[:, None]), np.sign(RISK[:, None] - RISK)
    is_later = ((order > 0) | ((order == 0) & (status == 0))) & (weight > 0)
    ordered_weights = is_event[:, None] * (
        is_later * weight[:, None] + (is_competing & (order <= 0)) * np.sqrt(np.outer(weight, weight))
    )
    tied_weights = np.triu(np.outer(is_event, is_event) & (order == 0), 1) * np.add.outer(weight, weight) / 2
    score = (ordered_weights * (risk_order + 1) / 2 + tied_weights * np.where(risk_order, 0.5, 1)).sum()
    assert_allclose(
        harness.rfsrc_error_score(make_outcomes(status, time), RISK, cause=cause, use_uno=use_uno),
        1 - score / (ordered_weights + tied_weights).sum(),
    )


def test_uno_weight_that_would_dominate_is_trimmed():
    # 30 events with weight 1, then 98 of the 100 remaining samples are censored, and 2 events follow.
    time, status = np.arange(130.0), np.repeat([1, 0, 1], [30, 98, 2])
    assert_allclose(compute_uno_weights(time, time, status)[status == 1], [1] * 30 + [TRIMMED_WEIGHT] * 2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y_true": DATA.time}, "target y_true"),
        ({"y_train": make_outcomes([0, 0], [1, 2])}, r"y_train\['status'\] must have at least one event"),
        ({"y_train": make_outcomes([1, 0], [1, 2])}, "is 0 from time 2"),
        ({"y_true": make_outcomes(TWO_CAUSES, TIED_TIME)}, r"cause must be one of .*\[1, 4\], got None"),
        ({"survival": SURVIVAL.T}, rf"survival must have shape \({len(Y)}, 4\)"),
        ({"survival": SURVIVAL * np.nan}, "survival must be finite"),
        ({"survival": SURVIVAL * 100}, "probabilities from 0 to 1"),
        ({"survival": [len] * len(Y)}, "array of numbers"),
        ({"times": TIMES[::-1]}, "strictly increasing"),
        ({"times": []}, "non-empty"),
    ],
)
def test_invalid_argument_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        harness.brier_score(**{"y_true": Y, "survival": SURVIVAL, "times": TIMES} | overrides)


def test_docstring_examples_hold():
    assert doctest.testmod(survival).failed == 0


@pytest.mark.parametrize("sample_count", [1, 17, 300])
def test_scan_and_fenwick_tree_count_the_same_pairs(sample_count, monkeypatch):
    rng = np.random.default_rng(sample_count)
    time, status = rng.integers(1, 30, sample_count).astype(float), rng.integers(3, size=sample_count)
    risks = rng.integers(40, size=(5, sample_count)) + rng.normal(0, 1e-9, (5, sample_count))
    error_rate = concordance.RErrorRate(time, status, 1, rng.random(sample_count))
    scanned = error_rate.compute_error_rates(risks)
    monkeypatch.setattr(concordance, "MAX_SCANNED_SAMPLES", 0)
    np.testing.assert_array_equal(scanned, error_rate.compute_error_rates(risks))
