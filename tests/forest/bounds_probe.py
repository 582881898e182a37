"""Print each pointer access that raises IndexError. test_bounds.py runs this with bounds checking enabled."""

import numba
import numpy as np

from harness.compiled.masks import gather_masked, make_prefix_mask, store_masked
from harness.compiled.pointers import get_pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT, get_lane_indices, load_vector


@numba.njit
def access_array(array, operation, offset):
    base = offset_pointer(get_pointer(array), offset)
    if operation == 0:
        base[15] = base[0]
    elif operation == 1:
        load_vector(base, LANE_COUNT)
    elif operation == 2:
        store_masked(make_prefix_mask(16), base, get_lane_indices())
    else:
        gather_masked(make_prefix_mask(2), base, get_lane_indices() + 14)


if __name__ == "__main__":
    for operation in range(4):
        for offset in (-15, 0, 4, 5):
            try:
                access_array(np.zeros(20, np.int32), operation, offset)
            except IndexError:
                print(operation, offset)
