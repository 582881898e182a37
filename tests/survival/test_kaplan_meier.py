import numpy as np
import pandas as pd
import pytest

from harness.datasets.loading import load_fleet
from harness.features.samples import apply_encoding, build_episode_samples, fit_encoding
from harness.fleet.schema import TableSchema
from harness.models.forest import fit_single_leaf
from harness.survival.dataset import ModelInputs
from harness.survival.kaplan_meier import estimate_cumulative_incidence, fit_kaplan_meier


@pytest.mark.parametrize("seed", range(24))
def test_kaplan_meier_matches_r_survfit(evaluate_r, seed):
    rng = np.random.default_rng(seed)
    row_count = 80
    time = rng.integers(1, 30, row_count) if seed % 2 else rng.uniform(0, 30, row_count)
    entry = np.floor(time * rng.random(row_count)) * (seed % 4 > 0)
    table = pd.DataFrame(
        {
            "e": entry,
            "t": time,
            "s": rng.random(row_count) < 0.6,
            "n": rng.integers(1, 2 + seed % 3 * 4, row_count),
        }
    )
    examples = build_episode_samples(
        load_fleet(table, TableSchema(time="t", event="s", entry="e", count="n"))
    )
    curve = fit_kaplan_meier(examples.time, examples.event, examples.entry)
    times = np.unique(time)
    survival, low, high = evaluate_r(
        "library(survival); fit <- survfit(Surv(e, t, s) ~ 1, weights = n, robust = FALSE, conf.type = 'log-log');"
        "c(fit$surv, fit$lower, fit$upper)",
        **table,
    ).reshape(3, -1)
    np.testing.assert_allclose(curve.evaluate_at(times), survival, rtol=0, atol=1e-10)
    if examples.entry is None:
        has_interval = ~np.isnan(low)
        confidence_limits = (
            1 - estimate_cumulative_incidence(examples.time, examples.event, examples.event, times)[1:]
        )
        np.testing.assert_allclose(
            confidence_limits[:, has_interval], [high[has_interval], low[has_interval]], rtol=0, atol=1e-10
        )
    single_leaf_prediction = fit_single_leaf(
        apply_encoding(examples, fit_encoding(examples, factors=False))
    ).predict(ModelInputs(np.empty((1, 0))), times)
    np.testing.assert_allclose(single_leaf_prediction.survival[0], survival, rtol=0, atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_cumulative_incidence_and_interval_match_r_survfit(evaluate_r, seed):
    rng = np.random.default_rng(seed)
    time, status = rng.integers(1, 15 + 500 * (seed % 2), 90).astype(float), rng.integers(0, 3, 90)
    r_code = (
        "fit <- survival::survfit(survival::Surv(t, factor(s)) ~ 1); c(fit$pstate[, 2], fit$std.err[, 2])"
    )
    expected, standard_error = evaluate_r(r_code, t=time, s=status).reshape(2, -1)
    actual, _, high = estimate_cumulative_incidence(time, status > 0, status == 1, np.unique(time))
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    has_interval = expected > 0
    event_free = 1 - expected[has_interval]
    np.testing.assert_allclose(
        1 - high[has_interval],
        event_free ** np.exp(-1.959964 * standard_error[has_interval] / (event_free * np.log(event_free))),
        atol=1e-6,
    )
