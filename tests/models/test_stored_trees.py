"""Stored trees predict what scikit-learn's do, and reject arrays that would be read out of bounds."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor

from harness.models.forecasting.stored_trees import StoredTrees

FEATURES = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def forest():
    return ExtraTreesRegressor(5, min_samples_leaf=3, random_state=0).fit(
        FEATURES[:200], FEATURES[:200, 1] ** 2
    )


def test_predictions_equal_scikit_learns_after_storage(forest):
    trees = StoredTrees.from_arrays(StoredTrees.from_sklearn(forest.estimators_).to_arrays(), 4)
    np.testing.assert_array_equal(trees.find_leaves(FEATURES) - trees.roots, forest.apply(FEATURES))
    np.testing.assert_allclose(trees.sum_leaf_values(FEATURES) / 5, forest.predict(FEATURES), rtol=1e-6)


def test_contributions_sum_to_the_prediction_and_find_the_informative_feature(forest):
    trees = StoredTrees.from_sklearn(forest.estimators_)
    contributions = trees.compute_contributions(FEATURES)
    np.testing.assert_allclose(
        contributions.sum(axis=1) + trees.value[trees.roots].sum(), trees.sum_leaf_values(FEATURES), atol=1e-4
    )
    assert abs(contributions).mean(axis=0).argmax() == 1


@pytest.mark.parametrize(("name", "value"), [("roots", -1), ("feature", 4), ("left", 0), ("right", 10**6)])
def test_invalid_indices_are_rejected(forest, name, value):
    arrays = StoredTrees.from_sklearn(forest.estimators_).to_arrays()
    arrays[name][0] = value
    with pytest.raises(ValueError, match=f"damaged: {name}"):
        StoredTrees.from_arrays(arrays, 4)
