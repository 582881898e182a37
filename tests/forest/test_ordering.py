"""Each algorithm that lists a node's distinct keys, against NumPy."""

import numpy as np
import pytest
from numba import njit

from harness.compiled.pointers import get_pointer
from harness.forest.engines.fast.ordering import list_distinct_keys
from harness.forest.engines.fast.workspace import allocate_workspace


@njit
def list_workspace_keys(workspace, size, key_limit):
    return list_distinct_keys(get_pointer(workspace), get_pointer(workspace).keys, size, key_limit)


@pytest.mark.slow
def test_list_distinct_keys_matches_numpy_and_clears_its_flags():
    rng, workspace = np.random.default_rng(1), allocate_workspace(300_000, 2000, 1)
    for key_limit in (2, 32, 33, 1024, 1025, 40_000, 300_000):
        for size in (*range(1, 70), 127, 128, 129, 511, 512, 513, 2000):
            workspace.keys[:size] = rng.choice(rng.integers(key_limit, size=size), size)
            count = list_workspace_keys(workspace, size, key_limit)
            np.testing.assert_array_equal(workspace.distinct_keys[:count], np.unique(workspace.keys[:size]))
    assert not workspace.seen_flags.any()
    assert not workspace.seen_bits.any()
