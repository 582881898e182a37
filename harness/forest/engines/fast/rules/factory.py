"""Selecting the split rule that the hyperparameters name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from harness.forest.engines.fast.rules import (
    brier_gradient,
    competing_risks,
    logrank,
    logrankscore,
    random_split,
)
from harness.forest.engines.fast.workspace import UNLIMITED
from harness.forest.hyperparameters import Hyperparameters
from harness.survival.dataset import SurvivalDataset


class SplitRule(NamedTuple):
    """A split rule, and how the search for a split treats it. `GrowthConfig` copies all fields but the first."""

    allocate_state: Callable[[], Any]  # returns one thread's buffers, whose type selects the code to compile
    mtry: int
    nsplit: int  # UNLIMITED if the user's nsplit is 0
    sort_threshold: int  # above this many cuts, sorting the members once is faster than one pass per 16 cuts
    uses_draw_order: bool = False  # the rule sorts for every feature, starting from the order of drawing
    always_draws: bool = False  # a candidate is drawn even if only one cut or subset is possible


def make_split_rule(params: Hyperparameters, data: SurvivalDataset, rows: np.ndarray) -> SplitRule:
    """Make the split rule for `params.splitrule` and the number of causes in `data`.

    Parameters
    ----------
    params : Hyperparameters
        Already validated against `data`.
    data : SurvivalDataset
    rows : ndarray of int, shape (n_train,)
        Indices of the training rows.

    Returns
    -------
    SplitRule
    """
    sample_size, mtry, nsplit = (
        params.resolve_sample_size(len(rows)),
        params.resolve_mtry(data.feature_count),
        params.nsplit or UNLIMITED,
    )
    if params.splitrule == "random":
        return SplitRule(random_split.allocate_state, 1, 1, UNLIMITED, always_draws=True)
    may_sort = min(nsplit, int(data.ranked.level_count.max()) - 1) > logrank.SORT_THRESHOLD
    if data.causes.is_multiple:
        weights = params.resolve_cause_weights(
            np.bincount(data.status[rows], minlength=len(data.causes.names) + 1)[1:] > 0
        )
        allocate_state = partial(
            competing_risks.allocate_state, sample_size, weights, params.splitrule == "logrankCR", may_sort
        )
        return SplitRule(allocate_state, mtry, nsplit, logrank.SORT_THRESHOLD)
    if params.splitrule == "logrank":
        return SplitRule(
            partial(logrank.allocate_state, sample_size, may_sort), mtry, nsplit, logrank.SORT_THRESHOLD
        )
    if params.splitrule == "bs.gradient":
        return SplitRule(
            partial(brier_gradient.allocate_state, sample_size), mtry, nsplit, brier_gradient.SORT_THRESHOLD
        )
    return SplitRule(
        partial(logrankscore.allocate_state, sample_size, len(data)), mtry, nsplit, 0, uses_draw_order=True
    )
