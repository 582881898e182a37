"""The survival metrics as public functions of arrays.

They validate their arguments, and call the code that scores studies.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harness.exceptions import InputError
from harness.metrics import rfsrc
from harness.metrics.arguments import (
    build_weighted_outcomes,
    parse_numbers,
    parse_outcomes,
    parse_survival,
    parse_times,
)
from harness.metrics.brier import compute_time_average
from harness.metrics.outcomes import (
    average_aucs,
    compute_aucs,
    compute_brier_scores,
    harrell_concordance_score,
    uno_concordance_score,
)
from harness.survival.prediction import SurvivalPrediction
from harness.survival.targets import parse_targets


def concordance_score(y_true: Any, risk: ArrayLike, *, cause: int | None = None) -> float:
    """Compute Harrell's C-index: the fraction of comparable pairs whose risks are ordered correctly.

    The pair (i, j) is comparable if i has an event and T_i < T_j, or if j is censored at T_i. It scores 1 if
    ``risk[i] > risk[j]``, and 1/2 if the risks are within 1e-8. These are scikit-survival's tie rules. A sample
    with a competing event counts as later than all others (Wolbers et al., 2009).

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    risk : array-like of shape (n_samples,)
        Higher means an earlier predicted event.
    cause : int, default=None
        The status code to score. Required with competing risks.

    Returns
    -------
    float
        Higher is better. NaN if no pair is comparable.

    Raises
    ------
    InputError
        If an argument is invalid.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> harness.concordance_score(y, [4, 3, 1, 2])
    0.75
    """
    parsed = parse_outcomes(y_true, None, cause)
    outcomes = build_weighted_outcomes(parsed, np.zeros(1))
    return harrell_concordance_score(outcomes, _parse_risk(risk, len(parsed.time)))


def ipcw_concordance_score(
    y_true: Any,
    risk: ArrayLike,
    *,
    y_train: Any = None,
    horizon: float | None = None,
    cause: int | None = None,
) -> float:
    """Compute Uno's C-index: `concordance_score`, weighted for censoring.

    The pair :math:`(i, j)` has weight :math:`1 / G(T_i^-)^2`. :math:`G` is the Kaplan-Meier estimate of remaining
    uncensored, in which events precede censoring at a tied time, and :math:`G(T^-)` is its value just before
    :math:`T`. scikit-survival uses :math:`G(T)`, which differs only where an event and a censoring share a time.

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    risk : array-like of shape (n_samples,)
        Higher means an earlier predicted event.
    y_train : structured array or DataFrame, default=None
        The outcomes from which G is estimated. None means `y_true`.
    horizon : float, default=None
        Only pairs with T_i <= `horizon` count. None means all.
    cause : int, default=None
        The status code to score. Required with competing risks.

    Returns
    -------
    float
        Higher is better. NaN if no pair is comparable.

    Raises
    ------
    InputError
        If an argument is invalid, or if G is 0 where a weight is needed.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> round(harness.ipcw_concordance_score(y, [4, 3, 1, 2]), 3)
    0.571
    """
    parsed = parse_outcomes(y_true, y_train, cause)
    last_time = parsed.time.max() if horizon is None else parse_numbers("horizon", horizon, ())
    outcomes = build_weighted_outcomes(parsed, np.atleast_1d(last_time))
    return uno_concordance_score(outcomes, _parse_risk(risk, len(parsed.time)))


def brier_score(
    y_true: Any, survival: ArrayLike, times: ArrayLike, *, y_train: Any = None, cause: int | None = None
) -> np.ndarray:
    r"""Compute the Brier score at each time (Graf et al., 1999): the mean over samples of a weighted squared error.

    At time :math:`t`, a sample with :math:`T > t` contributes :math:`(1 - S(t))^2 / G(t)`. One with an event at
    :math:`T \le t` contributes :math:`S(t)^2 / G(T^-)`, or :math:`(1 - S(t))^2 / G(T^-)` if the event is a competing
    one. One censored at :math:`T \le t` contributes 0. `ipcw_concordance_score` defines :math:`G`.

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    survival : array-like of shape (n_samples, n_times)
        The predicted survival probabilities at `times`. With `cause`, 1 minus its cumulative incidence.
    times : array-like of shape (n_times,)
        The strictly increasing evaluation times.
    y_train : structured array or DataFrame, default=None
        The outcomes from which G is estimated. None means `y_true`.
    cause : int, default=None
        The status code to score. Required with competing risks.

    Returns
    -------
    ndarray of shape (n_times,)
        Lower is better.

    Raises
    ------
    InputError
        If an argument is invalid, or if G is 0 where a weight is needed.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> harness.brier_score(y, [[0.5, 0.25], [1, 0.5], [1, 0.5], [1, 1]], [1, 3]).round(3).tolist()
    [0.062, 0.109]
    """
    parsed, grid = parse_outcomes(y_true, y_train, cause), parse_times(times)
    prediction = SurvivalPrediction.from_survival(grid, parse_survival(survival, len(parsed.time), len(grid)))
    return compute_brier_scores(build_weighted_outcomes(parsed, grid, weighs_survivors=True), prediction)


def integrated_brier_score(
    y_true: Any, survival: ArrayLike, times: ArrayLike, *, y_train: Any = None, cause: int | None = None
) -> float:
    """Compute the trapezoidal integral of `brier_score` over `times`, divided by their range.

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    survival : array-like of shape (n_samples, n_times)
        The predicted survival probabilities at `times`. With `cause`, 1 minus its cumulative incidence.
    times : array-like of shape (n_times,)
        The strictly increasing evaluation times.
    y_train : structured array or DataFrame, default=None
        The outcomes from which G is estimated. None means `y_true`.
    cause : int, default=None
        The status code to score. Required with competing risks.

    Returns
    -------
    float
        Lower is better. With one time, it is the Brier score at that time.

    Raises
    ------
    InputError
        If an argument is invalid, or if G is 0 where a weight is needed.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> round(harness.integrated_brier_score(y, [[0.5, 0.25], [1, 0.5], [1, 0.5], [1, 1]], [1, 3]), 3)
    0.086
    """
    scores = brier_score(y_true, survival, times, y_train=y_train, cause=cause)
    return compute_time_average(parse_times(times), scores)


def cumulative_dynamic_auc_score(
    y_true: Any,
    risk: ArrayLike,
    times: ArrayLike,
    *,
    y_train: Any = None,
    cause: int | None = None,
    average: bool = True,
) -> float | np.ndarray:
    r"""Compute the cumulative/dynamic AUC (Uno et al., 2007).

    At time :math:`t`, the cases have an event at :math:`T \le t` and weight :math:`1 / G(T^-)`, and the controls have
    :math:`T > t`. A competing event up to :math:`t` is neither. The AUC is the weighted fraction of (case, control)
    pairs in which the case has the higher risk; risks within 1e-8 score 1/2. `ipcw_concordance_score` defines
    :math:`G`.

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    risk : array-like of shape (n_samples,) or (n_samples, n_times)
        Higher means an earlier predicted event. For survival curves S, pass 1 - S.
    times : array-like of shape (n_times,)
        The strictly increasing evaluation times.
    y_train : structured array or DataFrame, default=None
        The outcomes from which G is estimated. None means `y_true`.
    cause : int, default=None
        The status code to score. Required with competing risks.
    average : bool, default=True
        Whether to return the mean over `times`, each weighted by its cases since the previous time.

    Returns
    -------
    float, or ndarray of shape (n_times,)
        Higher is better. A time with no case or no control has NaN, and is excluded from the mean.

    Raises
    ------
    InputError
        If an argument is invalid, or if G is 0 where a weight is needed.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> harness.cumulative_dynamic_auc_score(y, [4, 3, 1, 2], [1, 3], average=False).tolist()
    [1.0, 0.4]
    """
    parsed, grid = parse_outcomes(y_true, y_train, cause), parse_times(times)
    shape = len(parsed.time), len(grid)
    risks = parse_numbers("risk", risk, shape[:1], shape).reshape(shape[0], -1)
    aucs, time_weights = compute_aucs(build_weighted_outcomes(parsed, grid), np.broadcast_to(risks, shape))
    return average_aucs(aucs, time_weights) if average else aucs


def rfsrc_error_score(
    y_true: Any, risk: ArrayLike, *, y_train: Any = None, cause: int | None = None, use_uno: bool = False
) -> float:
    """Compute randomForestSRC's error rate, ``$err.rate``: 1 minus the C-index under R's tie rules.

    Times within 1e-9 are tied, as are risks. Beyond the pairs of `concordance_score`, two events at the same time
    are comparable: they score 1 if their risks are tied, and otherwise 1/2.

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    risk : array-like of shape (n_samples,)
        Higher means an earlier predicted event.
    y_train : structured array or DataFrame, default=None
        The outcomes from which G is estimated. None means `y_true`.
    cause : int, default=None
        The status code to score. Required with competing risks.
    use_uno : bool, default=False
        R's ``use.uno``, whose default is TRUE, as in version 3.10.0: pairs have weight 1 / G(T_i-)^2, the largest
        weights are trimmed, and G counts every status other than 1 as censored. If False, pairs have equal
        weights, and samples with a competing event are excluded.

    Returns
    -------
    float
        Lower is better. NaN if no pair is comparable.

    Raises
    ------
    InputError
        If an argument is invalid.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> harness.rfsrc_error_score(y, [4, 3, 1, 2])
    0.25
    """
    outcomes = parse_outcomes(y_true, y_train, cause)
    return rfsrc.score_error_rate(outcomes, _parse_risk(risk, len(outcomes.time)), use_uno)


def crps_score(
    y_true: Any, survival: ArrayLike, times: ArrayLike, *, y_train: Any = None, standardize: bool = False
) -> float:
    """Compute randomForestSRC's continuous ranked probability score: the trapezoidal integral of `brier_score`.

    With a forest's `unique_times_` and training outcomes, it is ``get.brier.survival(predict(fit, test))$crps``
    in version 3.10.0.

    Parameters
    ----------
    y_true : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
        The event indicators or status codes, and the times T, as for `SurvivalForest.fit`.
    survival : array-like of shape (n_samples, n_times)
        The predicted survival probabilities at `times`.
    times : array-like of shape (n_times,)
        The strictly increasing evaluation times.
    y_train : structured array or DataFrame, default=None
        The outcomes from which G is estimated. None means `y_true`.
    standardize : bool, default=False
        Whether to divide by the last time, as in R's ``$crps.std``. `integrated_brier_score` divides by the range.

    Returns
    -------
    float
        Lower is better. Unless standardized, it is in units of time.

    Raises
    ------
    InputError
        If an argument is invalid, if there are competing risks, or if G is 0 where a weight is needed.

    Examples
    --------
    >>> import pandas as pd
    >>> import harness
    >>> y = pd.DataFrame({"event": [True, False, True, True], "time": [1, 2, 3, 4]})
    >>> round(harness.crps_score(y, [[0.5, 0.25], [1, 0.5], [1, 0.5], [1, 1]], [1, 3]), 3)
    0.172
    """
    if len(codes := np.setdiff1d(parse_targets(y_true, name="y_true")[1], 0)) > 1:
        raise InputError(
            f"The CRPS is undefined with competing risks, got the status codes {codes.tolist()}."
        )
    return rfsrc.compute_crps(
        parse_times(times), brier_score(y_true, survival, times, y_train=y_train), standardize
    )


def _parse_risk(risk: ArrayLike, sample_count: int) -> SurvivalPrediction:
    return SurvivalPrediction(
        np.empty(0), np.empty((sample_count, 0)), parse_numbers("risk", risk, (sample_count,))
    )
