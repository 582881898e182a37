import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.model_selection.splitters import GroupKFold
from harness.utils.seeds import derive_seed

R_FOLDS_SCRIPT = """
RNGkind("Mersenne-Twister"); set.seed(seed)
folds <- rep_len(1:k, n)[sample.int(n)]
RNGkind("L'Ecuyer-CMRG"); state <- .Random.seed; seeds <- c()
for (fold in 1:k) {
  assign(".Random.seed", parallel::nextRNGSubStream(state), globalenv())
  seeds <- c(seeds, round(runif(1, 1, 1e6)))
  state <- parallel::nextRNGStream(state)
}
RNGkind("Mersenne-Twister")
c(folds, seeds)
"""


def get_fold_labels(folds, row_count):
    fold_labels = np.zeros(row_count, int)
    for fold_number, fold in enumerate(folds, 1):
        fold_labels[fold.test] = fold_number
    return fold_labels


@pytest.mark.parametrize("seed", [0, 1, 123, 987654321, 2**31 - 1])
@pytest.mark.parametrize(("row_count", "fold_count"), [(10, 2), (100, 5), (257, 10), (70_000, 3)])
def test_folds_and_seeds_match_r(evaluate_r, seed, row_count, fold_count):
    folds = GroupKFold(fold_count, stratified=False).split_outcomes(np.ones(row_count, bool), None, seed)
    actual = [*get_fold_labels(folds, row_count), *(fold.seed for fold in folds)]
    np.testing.assert_array_equal(actual, evaluate_r(R_FOLDS_SCRIPT, seed=seed, n=row_count, k=fold_count))


def test_paper_folds_are_reproduced_without_r():
    folds = GroupKFold(5, stratified=False).split_outcomes(np.ones(249, bool), None, 123)
    assert get_fold_labels(folds, 249)[:10].tolist() == [4, 2, 4, 4, 5, 5, 5, 3, 3, 4]
    assert [fold.seed for fold in folds] == [469638, 490830, 315194, 751178, 161583]


@settings(deadline=None, derandomize=True)
@given(st.lists(st.booleans(), min_size=10), st.integers(2, 10), st.integers(0, 2**31 - 1))
def test_stratified_folds_balance_rows_and_events(event, fold_count, seed):
    event = np.array(event)
    folds = GroupKFold(fold_count, stratified=True).split_outcomes(event, None, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(event)))
    assert all(sorted([*fold.train, *fold.test]) == list(range(len(event))) for fold in folds)
    assert np.ptp([len(fold.test) for fold in folds]) <= 1
    assert np.ptp([event[fold.test].sum() for fold in folds]) <= 1


def test_derived_seeds_depend_on_every_label():
    assert len({derive_seed(1, 23), derive_seed(12, 3), derive_seed(1, 24), derive_seed(23, 1)}) == 4
