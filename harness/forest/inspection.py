"""The methods of `SurvivalForest` that explain a fitted forest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from harness.exceptions import InputError, make_unknown_name_error
from harness.forest.base import BaseSurvivalForest
from harness.forest.engines.registry import load_engine
from harness.forest.explanations import depth, error_curve, importance, proximity, shap, subsampling
from harness.forest.explanations.partial import compute_partial_dependence
from harness.forest.hyperparameters import Hyperparameters, validate_integer, warn_if_unsplittable
from harness.forest.leaves import compute_leaf_membership, compute_leaf_risks, mark_in_bag_rows
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.utils.parallel import map_in_threads


class InspectionMixin(BaseSurvivalForest):
    """Importance, minimal depth, partial dependence, SHAP values, leaves, proximity and the error curve."""

    def importance(self, method: str = "permute", block_size: int = 10) -> np.ndarray:
        """Compute the increase in out-of-bag error when each feature is perturbed.

        The result is that of R's ``rfsrc(importance = method, use.uno = use_uno)``.

        Parameters
        ----------
        method : {"permute", "anti", "random"}, default="permute"
            Permute the feature's values, reverse its splits, or take a random branch at its splits.
        block_size : int, default=10
            The number of trees in each ensemble whose error is measured. The increases are averaged over blocks.

        Returns
        -------
        ndarray of shape (n_features,) or (n_features, n_causes)

        Raises
        ------
        InputError
            If an argument is invalid, if `seed` is None, or if the forest was grown with R's imputation and is
            imported, is loaded or has ``use_uno=True``.
        """
        if method not in importance.IMPORTANCE_METHODS:
            raise make_unknown_name_error("method", method, importance.IMPORTANCE_METHODS)
        block_size, forest = validate_integer("block_size", block_size, 1), self._get_forest()
        if not isinstance(forest, Trees) and not self._validate_use_uno():
            return self._squeeze_cause_axis(forest.compute_importance(method, block_size))
        data, seed = self._get_complete_training_data(), self._get_importance_seed()
        return self._squeeze_cause_axis(
            self._compute_importance(self._get_trees(), data, seed, method, block_size, self._count_threads())
        )

    def compute_importance_intervals(
        self,
        method: str = "permute",
        block_size: int = 10,
        *,
        subsample_count: int = 100,
        subsample_fraction: float | None = None,
        alpha: float = 0.05,
        seed: int = 1,
    ) -> pd.DataFrame:
        """Compute confidence intervals for `importance`, by growing a forest on each of many subsamples.

        The result is that of R's ``set.seed(seed); extract.subsample(subsample(fit))``, for a `fit` that was grown
        with ``importance = method, block.size = block_size``.

        Parameters
        ----------
        method : {"permute", "anti", "random"}, default="permute"
            As for `importance`.
        block_size : int, default=10
            As for `importance`.
        subsample_count : int, default=100
            The number of subsamples, R's ``B``.
        subsample_fraction : float, default=None
            The fraction of the rows of each status in a subsample, R's ``subratio``. None means
            ``exp(-1) * min(1, sqrt(1000 / n_samples))``.
        alpha : float, default=0.05
            1 minus the confidence level.
        seed : int, default=1
            Determines the subsamples and their forests.

        Returns
        -------
        DataFrame
            A row for each `interval` ("normal", "jackknife" and "nonparametric"), `feature` and, with competing
            risks, `cause`. The values are `importance`, the limits `lower` and `upper`, and the one-sided
            `p_value` for an importance of 0.

        Raises
        ------
        InputError
            If an argument is invalid, if a subsample would lack a cause, or if the forest was grown with unequal
            `sample_weight` or with `r_options` that change its trees.
        """
        data, alpha = self._get_complete_training_data(), subsampling.validate_fraction("alpha", alpha)
        status, trees = self._get_training_status(), self._get_trees()
        fraction = subsampling.resolve_subsample_fraction(subsample_fraction, status)
        subsample_count = validate_integer("subsample_count", subsample_count, 2)
        subsamples = [
            *subsampling.draw_subsamples(status, fraction, subsample_count, validate_integer("seed", seed, 0))
        ]
        estimate, subsample_size = self.importance(method, block_size), len(subsamples[0][0])
        params = subsampling.adapt_hyperparameters(
            self._get_growth_parameters(trees), trees, len(data), subsample_size
        )
        warn_if_unsplittable(params, subsample_size)

        def compute_replicate(subsample: tuple[np.ndarray, int]) -> np.ndarray:
            subset, forest_seed = data.select_samples(subsample[0]), subsample[1]
            subset_trees = _grow_trees(subset, params, forest_seed)
            return self._compute_importance(subset_trees, subset, forest_seed, method, block_size).ravel()

        replicates = np.array(map_in_threads(compute_replicate, subsamples, self._count_threads()))
        table = subsampling.compute_intervals(estimate.ravel(), replicates, fraction, alpha)
        feature_indices, cause_indices = np.divmod(table.index.to_numpy(), len(self.causes_))
        table.insert(1, "feature", np.array(self.encoding_.names)[feature_indices])
        if len(self.causes_) > 1:
            table.insert(2, "cause", self.causes_[cause_indices])
        return table.reset_index(drop=True)

    def compute_error_curve(self, block_size: int = 1) -> pd.DataFrame:
        """Compute the out-of-bag error against the number of trees, R's ``$err.rate``.

        As in R, the error of k trees is that of the last k. The error of all trees is `oob_error_`.

        Parameters
        ----------
        block_size : int, default=1
            The error is computed at each multiple of this number of trees, and for all trees.

        Returns
        -------
        DataFrame
            The columns `ntree`, `error` and, with competing risks, `cause`.

        Raises
        ------
        InputError
            If `block_size` is invalid, or if R imputed the training data.
        """
        data, block_size = self._get_complete_training_data(), validate_integer("block_size", block_size, 1)
        errors = error_curve.compute_error_curve(
            self._get_trees(), data, self._build_error_rates(data), block_size
        )
        table = pd.concat(
            pd.DataFrame({"ntree": list(errors), "cause": cause, "error": cause_errors})
            for cause, cause_errors in zip(self.causes_, np.transpose([*errors.values()]), strict=True)
        ).reset_index(drop=True)
        return table if len(self.causes_) > 1 else table.drop(columns="cause")

    @property
    def feature_importances_(self) -> np.ndarray:
        """`importance()`, averaged over the causes with the weights of `cause`. Shape (n_features,)."""
        return self.importance().reshape(self.n_features_in_, -1) @ self._get_cause_weights()

    def minimal_depth(self) -> np.ndarray:
        """Compute each feature's mean depth of first use, R's ``max.subtree(forest)$order[, 1]``.

        Returns
        -------
        ndarray of shape (n_features,)
            A lower depth indicates a more important feature.
        """
        return depth.compute_minimal_depth(self._get_trees())

    def minimal_depth_threshold(self) -> float:
        """Compute the expected minimal depth of an uninformative feature, R's ``max.subtree(forest)$threshold``.

        Returns
        -------
        float
            R's ``$topvars`` are the features whose minimal depth is at most this.
        """
        return depth.compute_depth_threshold(self._get_trees())

    def select_top_features(self) -> list[str]:
        """Select the features whose minimal depth is at most the threshold, R's ``max.subtree(forest)$topvars``.

        Returns
        -------
        list of str
            Their names, by ascending minimal depth as in R's ``var.select``; ``max.subtree`` has them in column
            order. The columns of an array are named "0", "1" and so on.
        """
        trees = self._get_trees()
        depths, threshold = depth.compute_minimal_depth(trees), depth.compute_depth_threshold(trees)
        return [
            self.encoding_.names[index]
            for index in depths.argsort(kind="stable")
            if depths[index] <= threshold
        ]

    def partial_dependence(
        self, feature: str | int, values: Sequence[Any] | None = None, times: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Compute the training rows' mean out-of-bag prediction with one feature fixed, as R's ``partial``.

        Parameters
        ----------
        feature : str or int
            The feature's name or column index.
        values : sequence, default=None
            The values to fix it at. None means a factor's levels, or 25 of the training values.
        times : sequence of float, default=None
            Times at which the curves are also evaluated.

        Returns
        -------
        DataFrame
            The mean `risk`, with a row for each value and cause. With `times`, there is also a row for each time,
            and the columns `chf` and either `survival` or `cif`.

        Raises
        ------
        InputError
            If `feature` is unknown, or if R imputed the training data.
        """
        data = self._get_complete_training_data()
        return compute_partial_dependence(self._get_trees(), data, self.encoding_, feature, values, times)

    def shap_values(self, X: Any) -> np.ndarray:
        """Compute exact TreeSHAP values of the risk score.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_causes)
            A row's values sum to its `predict` minus `expected_value_`.

        Raises
        ------
        InputError
            If X has missing values that R would impute.
        """
        trees, features = self._get_trees(), _reject_missing_values(self._encode_input(X))
        values_by_cause = [
            shap.compute_shap_values(trees, risks, features, self._count_threads())
            for risks in compute_leaf_risks(trees).T
        ]
        return self._squeeze_cause_axis(np.stack(values_by_cause, axis=-1))

    @property
    def expected_value_(self) -> np.ndarray:
        """The base value of `shap_values`: a float, or shape (n_causes,)."""
        trees = self._get_trees()
        values_by_cause = [shap.compute_expected_value(trees, risks) for risks in compute_leaf_risks(trees).T]
        return self._squeeze_cause_axis(np.array(values_by_cause))

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, R's ``$membership``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows to route through the trees.

        Returns
        -------
        ndarray of int, shape (n_samples, ntree)
            R's leaf numbers, which start at 1 in each tree.

        Raises
        ------
        InputError
            If X has missing values that R would impute.
        """
        return compute_leaf_membership(self._get_trees(), _reject_missing_values(self._encode_input(X)))

    def compute_proximity(self, X: Any = None, rows: str | None = None) -> np.ndarray:
        """Compute the fraction of trees in which each pair of rows reaches the same leaf, R's ``$proximity``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features), default=None
            At most 20,000 rows. None means the training rows, with the same limit.
        rows : {"inbag", "oob", "all"}, default=None
            The training rows that each tree counts: those in its sample, the others, or all. None means R's
            default, which is "inbag", or "all" with `X`.

        Returns
        -------
        ndarray of shape (n_samples, n_samples)
            NaN for a pair that no tree counts.

        Raises
        ------
        InputError
            If there are too many rows, if `rows` is invalid, or if R would impute missing values.
        """
        allowed_rows = proximity.ROW_SUBSETS if X is None else ("all",)
        rows = allowed_rows[0] if rows is None else rows
        if rows not in allowed_rows:
            raise InputError(
                f"rows must be one of {allowed_rows}{'' if X is None else ' with X'}, got {rows!r}."
            )
        features = (
            self._get_complete_training_data().features
            if X is None
            else _reject_missing_values(self._encode_input(X))
        )
        proximity.check_proximity_size(len(features))
        trees = self._get_trees()
        if rows == "all":
            is_counted = np.ones((len(features), len(trees.members)), bool)
        else:
            is_counted = mark_in_bag_rows(trees.members, self.training_) == (rows == "inbag")
        return proximity.compute_proximity(trees, features, is_counted)

    def _compute_importance(
        self, trees: Trees, data: SurvivalDataset, seed: int, method: str, block_size: int, threads: int = 1
    ) -> np.ndarray:
        return importance.compute_importance(
            trees, data, seed, method, block_size, threads, self.rng_version_, self._build_error_rates(data)
        )

    def _get_growth_parameters(self, trees: Trees) -> Hyperparameters:
        """Return the hyperparameters, after checking that they alone regrow `trees`."""
        data, params = self.training_, self._build_hyperparameters(self.training_)
        if any(np.ptp(weights) for weights in data.weights.values()):
            raise InputError("Subsampling requires a forest that was grown without unequal sample_weight.")
        regrown = _grow_trees(data, params, self._get_importance_seed(), self._count_threads())
        if not np.array_equal(regrown.nodes.member_count, trees.nodes.member_count):
            raise InputError(
                "Subsampling requires parameters that regrow this forest, and the estimator's do not: it was grown "
                "with sample_weight, with r_options, or with other parameters."
            )
        return params

    def _get_importance_seed(self) -> int:
        if self.seed_ is None and self.seed is None:
            raise InputError(
                "seed is None, so R's importance cannot be reproduced: the forest was grown with a random number "
                "generator that harness lacks. For an estimate from other random "
                "draws, call set_params(seed=1) first."
            )
        return self.seed_ or validate_integer("seed", self.seed, 1)

    def _get_complete_training_data(self) -> SurvivalDataset:
        check_is_fitted(self, "forest_")
        _reject_missing_values(self.training_.features)
        return self.training_


def _grow_trees(data: SurvivalDataset, params: Hyperparameters, seed: int, threads: int = 1) -> Trees:
    return load_engine("fast").grow_tree_arrays(data, np.arange(len(data)), params, seed, threads)


def _reject_missing_values(features: np.ndarray) -> np.ndarray:
    """Return `features`, unless they have missing values, which remain only under R's imputation."""
    if np.isnan(features).any():
        raise InputError(
            'With na.action = "na.impute", R imputes missing values separately in each tree, so only R can explain '
            "rows that have them."
        )
    return features
