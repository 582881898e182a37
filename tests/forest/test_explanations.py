"""SHAP values against brute force, and partial dependence against live randomForestSRC."""

import itertools
import math

import numpy as np
import pytest
from helpers import make_survival_data, to_structured_outcome
from r_reference import assert_matches_r, fit_in_r, make_random_case

from harness import SurvivalForest
from harness.forest.leaves import compute_leaf_risks

pytestmark = pytest.mark.filterwarnings("ignore:No tree can split", "ignore:.*never saw")


def compute_brute_force_shapley(forest, row):
    nodes, risks, feature_count = forest.forest_.nodes, compute_leaf_risks(forest.forest_), len(row)

    def compute_expectation(node, coalition):
        if (feature := nodes.feature[node]) < 0:
            return risks[node]
        children = node + 1, node + nodes.right_child_offset[node]
        if feature not in coalition:
            return (
                sum(nodes.member_count[child] * compute_expectation(child, coalition) for child in children)
                / nodes.member_count[node]
            )
        if nodes.bitset_offset[node] < 0:
            return compute_expectation(children[int(row[feature] > nodes.threshold[node])], coalition)
        word, bit = divmod(int(row[feature]), 32)
        return compute_expectation(
            children[1 - (int(nodes.bitset_words[nodes.bitset_offset[node] + word]) >> bit & 1)], coalition
        )

    coalitions = [
        frozenset(features)
        for size in range(feature_count + 1)
        for features in itertools.combinations(range(feature_count), size)
    ]
    payoffs = {
        coalition: np.mean([compute_expectation(root, coalition) for root in nodes.root_offsets[:-1]], axis=0)
        for coalition in coalitions
    }
    return [
        sum(
            (payoffs[coalition | {k}] - payoffs[coalition])
            / (feature_count * math.comb(feature_count - 1, len(coalition)))
            for coalition in coalitions
            if k not in coalition
        )
        for k in range(feature_count)
    ]


@pytest.mark.parametrize("case_index", range(10))
def test_shap_values_match_brute_force(case_index):
    case = make_random_case(case_index, True, case_index % 2 == 1, case_index % 3 == 0)
    columns = [*case.X.select_dtypes("category"), *case.X.select_dtypes("number")][:5]
    case = case._replace(X=case.X[columns], X_test=case.X_test[columns][:3])
    forest = case.fit_forest(ntree=3, mtry=2, nodedepth=None)
    actual = forest.shap_values(case.X_test)
    expected = [compute_brute_force_shapley(forest, row) for row in forest._encode_input(case.X_test)]
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), atol=1e-10)


def test_shap_values_of_deep_trees_sum_to_the_prediction():
    data = make_survival_data(700, 30)
    forest = SurvivalForest(6, nodesize=1, n_jobs=2).fit(data.features, to_structured_outcome(data))
    actual = forest.shap_values(data.features[:150])
    np.testing.assert_allclose(
        actual.sum(axis=1) + forest.expected_value_, forest.predict(data.features[:150]), atol=1e-9
    )
    assert abs(actual).mean(axis=0).argmax() == forest.feature_importances_.argmax() == 0


@pytest.mark.parametrize(
    ("has_competing_risks", "partial_type", "column"),
    [(False, "surv", "survival"), (False, "chf", "chf"), (True, "cif", "cif")],
)
def test_partial_dependence_curves_of_a_factor_match_r(evaluate_r, has_competing_risks, partial_type, column):
    case = make_random_case(3, True, has_competing_risks, False)
    case = case._replace(settings=case.settings | {"ntree": 60})
    fit_in_r(evaluate_r, case)
    forest, levels = case.fit_forest(), list(case.X["f0"].cat.categories)
    codes, times = np.unique(case.X["f0"].cat.codes)[:2], forest.unique_times_[[0, -1]] + 1e-7
    expected = evaluate_r(
        f"randomForestSRC::partial(fit, partial.type = '{partial_type}', partial.xvar = 'f0',"
        "partial.values = codes + 1, partial.time = times)$survOutput", codes=codes, times=times,
    )  # fmt: skip
    actual = forest.partial_dependence("f0", [levels[code] for code in codes], times)
    assert_matches_r(actual[column], expected.reshape(-1, len(case.X)).mean(axis=1))
