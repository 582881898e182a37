"""The Random Survival Forest as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from harness.exceptions import InputError
from harness.fleet.causes import find_cause_codes
from harness.forest.arguments import parse_sample_weight, parse_training_features
from harness.forest.base import NO_TIMES
from harness.forest.engines.registry import load_engine, validate_engine
from harness.forest.hyperparameters import (
    DEFAULT_RNG_VERSION,
    validate_integer,
    warn_if_unsplittable,
)
from harness.forest.inspection import InspectionMixin
from harness.forest.r_options import validate_r_options
from harness.forest.serialization import SerializationMixin
from harness.forest.step_functions import build_step_functions
from harness.io.frames import convert_to_pandas
from harness.metrics.rfsrc import compute_crps
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind
from harness.survival.targets import parse_targets


class SurvivalForest(InspectionMixin, SerializationMixin):
    """A Random Survival Forest with randomForestSRC's hyperparameters, semantics and random numbers.

    A DataFrame's categorical and non-numeric text columns are factors, and its columns are matched by name.
    Missing and infinite values are replaced by the training median or the most frequent level. With competing
    risks, results have an additional last axis, in the order of `causes_`.

    Parameters
    ----------
    ntree : int, default=500
        The number of trees.
    mtry : int or float, default=None
        The number of candidate features at each node, at most n_features. A float in (0, 1] is a fraction of the
        features, so 1 is one feature and 1.0 is all. None means ceil(sqrt(n_features)).
    nodesize : int or float, default=15
        A node is split only if it has at least ``2 * nodesize`` rows; a leaf can be smaller. A float in (0, 1] is a
        fraction of n_samples.
    nodedepth : int, default=None
        The maximum depth, where the root has depth 0. None means no limit.
    nsplit : int, default=10
        The number of random thresholds, or subsets of levels, tried for each candidate feature. 0 means all
        thresholds.
    splitrule : {"logrank", "bs.gradient", "logrankscore", "random", "logrankCR"}, default=None
        The split criterion. None means "logrank", or "logrankCR" with competing risks, which also allow "logrank"
        and "random".
    seed : int, default=1
        The random seed, from 1 to 2**31 - 1. It corresponds to R's ``seed = -seed``.
    engine : {"fast", "rfsrc"}, default="fast"
        Numba or R. Both grow the same trees.
    n_jobs : int, default=None
        The number of threads on the fast engine. None means 1, -1 one for each core, and -2 one fewer.
        Results do not depend on it.
    oob_score : bool, default=False
        Whether to predict each training row from the trees whose sample excludes it.
    ntime : int or sequence of float, default=0
        The number of event times at which curves are evaluated, or the times themselves. 0 means all event times;
        R's default is 150.
    samptype : {"swor", "swr"}, default=None
        Sampling without or with replacement. None means "swor", or "swr" with `sample_weight`.
    sampsize : int or float, default=None
        The size of each tree's sample. A float in (0, 1] is a fraction of n_samples. None means 0.632, or 1.0
        with "swr".
    cause : int or sequence of float, default=None
        The cause that the split criterion targets, as a 1-based index into `causes_`, or a weight for each cause.
        None means equal weights.
    r_options : mapping of str to object, default=None
        Further arguments of R's ``rfsrc``, for ``engine="rfsrc"``. One that cannot take effect is refused.
    rng_version : {"3.2.3", "3.10.0"}, default="3.2.3"
        How the trees' seeds are derived from `seed`, as R's ``rfsrc.RNGversion``. "3.10.0" is the default of
        randomForestSRC from that version on, and "3.2.3" is the only protocol of earlier ones.
    use_uno : bool, default=False
        Whether error rates and importance weight pairs by Uno's censoring weights, as randomForestSRC 3.10.0 does
        by default. It changes no tree and no prediction.

    Attributes
    ----------
    unique_times_ : ndarray of shape (n_times,)
        The event times at which curves are evaluated.
    causes_ : ndarray of shape (n_causes,)
        The positive status codes in `y`, in ascending order.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a DataFrame with string column names.
    feature_importances_ : ndarray of shape (n_features,)
        Permutation importance. It is computed on each access.
    expected_value_ : float or ndarray of shape (n_causes,)
        The base value of `shap_values`.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_causes)
        The out-of-bag risk scores; NaN for a row that is in every tree's sample. Every `oob_` attribute requires
        ``oob_score=True``.
    oob_score_ : float
        Their C-index, as `score` computes it.
    oob_error_ : float or ndarray of shape (n_causes,)
        R's out-of-bag error rate, as `use_uno` selects.
    oob_crps_, oob_standardized_crps_ : float
        The CRPS and the standardized CRPS that R prints, for one cause. They are computed on each access.
    oob_survival_function_, oob_cumulative_hazard_function_, oob_cumulative_incidence_function_ : ndarray
        The out-of-bag curves, shaped like the arrays of the corresponding `predict_` methods. They are computed on
        each access.

    References
    ----------
    Ishwaran, Kogalur, Blackstone and Lauer (2008). Random survival forests. Annals of Applied Statistics 2(3).

    Examples
    --------
    >>> from sksurv.datasets import load_gbsg2
    >>> from harness import SurvivalForest
    >>> X, y = load_gbsg2()
    >>> forest = SurvivalForest(ntree=50, oob_score=True).fit(X, y)
    >>> forest.predict(X[:5]).shape
    (5,)
    >>> forest.predict_survival_function(X[:5], return_array=True).shape
    (5, 270)
    """

    def __init__(
        self,
        ntree: int = 500,
        mtry: float | None = None,
        nodesize: float = 15,
        nodedepth: int | None = None,
        nsplit: int = 10,
        splitrule: str | None = None,
        seed: int | None = 1,
        engine: str = "fast",
        n_jobs: int | None = None,
        oob_score: bool = False,
        ntime: int | Sequence[float] = 0,
        samptype: str | None = None,
        sampsize: float | None = None,
        cause: int | Sequence[float] | None = None,
        r_options: Mapping[str, Any] | None = None,
        rng_version: str = DEFAULT_RNG_VERSION,
        use_uno: bool = False,
    ) -> None:
        self.ntree = ntree
        self.mtry = mtry
        self.nodesize = nodesize
        self.nodedepth = nodedepth
        self.nsplit = nsplit
        self.splitrule = splitrule
        self.seed = seed
        self.engine = engine
        self.n_jobs = n_jobs
        self.oob_score = oob_score
        self.ntime = ntime
        self.samptype = samptype
        self.sampsize = sampsize
        self.cause = cause
        self.r_options = r_options
        self.rng_version = rng_version
        self.use_uno = use_uno

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest.

        Parameters
        ----------
        X : array-like, or pandas or Polars DataFrame, of shape (n_samples, n_features)
            The training features.
        y : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
            An event indicator and a time. For competing risks, a status replaces the indicator: 0 for censored, and
            a positive integer for each cause. The two fields are identified by name or by a boolean dtype, and are
            otherwise in the order (event, time).
        sample_weight : array-like of shape (n_samples,), default=None
            R's ``case.wt``. It sets sampling probabilities, and is not a frequency weight.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data is invalid. It is a subclass of ValueError.
        SetupError
            If ``engine="rfsrc"`` and R is unavailable.

        Warns
        -----
        UserWarning
            If missing values are replaced, or if `nodesize` is too large for any tree to split.
        """
        seed = validate_integer("seed", self.seed, 1)
        validate_engine(self.engine)
        if self._validate_use_uno() and isinstance(self.r_options, Mapping) and "use.uno" in self.r_options:
            raise InputError("r_options['use.uno'] cannot take effect with use_uno=True. Remove it.")
        columns, self.encoding_ = parse_training_features(self, convert_to_pandas(X))
        features = self._encode_columns(columns)
        time, status = parse_targets(y, len(features))
        weights = (
            {} if sample_weight is None else {"sample_weight": parse_sample_weight(sample_weight, len(time))}
        )
        data = SurvivalDataset.from_status(
            features, time, status, find_cause_codes(status), levels=self.encoding_.levels, weights=weights
        )
        params = self._build_hyperparameters(data)
        if self.r_options is not None:
            has_missing_values = bool(np.isnan(self.encoding_.transform_without_imputation(columns)).any())
            validate_r_options(self.r_options, params, features.shape, has_missing_values)
        warn_if_unsplittable(params, len(data))
        forest = load_engine(self.engine).grow_forest(
            data, np.arange(len(data)), params, seed, self._count_threads(), **self.r_options or {}
        )
        return self._set_forest(forest, data, seed, params.rng_version)

    def predict(self, X: Any) -> np.ndarray:
        """Predict risk scores, R's mortality.

        The score is the cumulative hazard summed over `unique_times_`. With competing risks, it is the area under
        each cause's cumulative incidence function, which is the expected time lost to that cause.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_causes)
            A higher score means an earlier failure.

        Raises
        ------
        ValueError
            If X does not have the training features.
        """
        features = self._encode_input(X)
        return self.forest_.predict(features, NO_TIMES, CurveKind.HAZARD, self._count_threads()).cause_risks

    def score(self, X: Any, y: Any) -> float:
        """Compute Harrell's C-index of `predict`, with scikit-survival's handling of ties.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The test features.
        y : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
            The test outcomes, as for `fit`.

        Returns
        -------
        float
            With competing risks, the mean of the cause-specific indices, weighted as `cause` specifies.

        Raises
        ------
        InputError
            If `y` is invalid, or has a status that is not in `causes_`.
        """
        risks = self.predict(X)
        return self._compute_concordance(*parse_targets(y, len(risks)), risks)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Predict cumulative hazard functions, R's ``$chf``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows to predict.
        return_array : bool, default=False
            Whether to return the values at `unique_times_` instead of step functions.

        Returns
        -------
        ndarray
            Step functions of shape (n_samples,), or values of shape (n_samples, n_times). With competing risks,
            either has a last axis of n_causes.

        Raises
        ------
        InputError
            If the result would exceed 10**9 values.
        """
        curves = self._predict_curves(X, CurveKind.HAZARD).cause_values
        return curves if return_array else build_step_functions(self.unique_times_, curves, initial_value=0)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Predict all-cause survival functions, R's ``$survival``: the mean of the leaves' Kaplan-Meier curves.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows to predict.
        return_array : bool, default=False
            Whether to return the values at `unique_times_` instead of step functions.

        Returns
        -------
        ndarray
            Step functions of shape (n_samples,), or values of shape (n_samples, n_times).

        Raises
        ------
        InputError
            If the result would exceed 10**9 values.
        """
        curves = self._predict_curves(X, CurveKind.SURVIVAL).values
        return curves if return_array else build_step_functions(self.unique_times_, curves, initial_value=1)

    def predict_cumulative_incidence_function(self, X: Any, return_array: bool = True) -> np.ndarray:
        """Predict each cause's cumulative incidence function, R's ``$cif``. With survival, they sum to 1.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows to predict.
        return_array : bool, default=True
            Whether to return the values at `unique_times_` instead of step functions.

        Returns
        -------
        ndarray
            Values of shape (n_samples, n_times, n_causes), or step functions of shape (n_samples, n_causes). The
            last axis is present even with one cause.

        Raises
        ------
        InputError
            If the result would exceed 10**9 values.
        """
        curves = 1 - np.atleast_3d(self._predict_curves(X, CurveKind.SURVIVAL).cause_values)
        return curves if return_array else build_step_functions(self.unique_times_, curves, initial_value=0)

    @property
    def oob_cumulative_hazard_function_(self) -> np.ndarray:
        """R's ``$chf.oob``, of shape (n_samples, n_times) or (n_samples, n_times, n_causes)."""
        return self._predict_oob_curves(CurveKind.HAZARD).cause_values

    @property
    def oob_survival_function_(self) -> np.ndarray:
        """R's ``$survival.oob``, of shape (n_samples, n_times)."""
        return self._predict_oob_curves(CurveKind.SURVIVAL).values

    @property
    def oob_cumulative_incidence_function_(self) -> np.ndarray:
        """R's ``$cif.oob``, of shape (n_samples, n_times, n_causes)."""
        return 1 - np.atleast_3d(self._predict_oob_curves(CurveKind.SURVIVAL).cause_values)

    @property
    def oob_crps_(self) -> float:
        """R's ``get.brier.survival(fit)$crps``: the out-of-bag Brier score, integrated over `unique_times_`."""
        brier_scores = self._compute_oob_brier_curve()
        return compute_crps(self.unique_times_, brier_scores)

    @property
    def oob_standardized_crps_(self) -> float:
        """R's ``$crps.std``: `oob_crps_`, divided by the last of `unique_times_`."""
        brier_scores = self._compute_oob_brier_curve()
        return compute_crps(self.unique_times_, brier_scores, standardize=True)
