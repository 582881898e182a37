"""The times at which randomForestSRC evaluates curves: its `time.interest`."""

import numpy as np


def build_time_grid(times: np.ndarray, ntime: int | tuple[float, ...]) -> np.ndarray:
    """Select the event `times` at which curves are evaluated, as R's `ntime` does.

    An integer selects that many, evenly spaced by index, and 0 selects all. A tuple selects the last event time at
    or before each of its values, or the first event time if there is none.
    """
    if isinstance(ntime, tuple):
        return times[np.unique((times.searchsorted(ntime, "right") - 1).clip(0))]
    if not 0 < ntime < len(times):
        return times
    # Counted from 1, as in R, since halves round to even.
    grid_indices = 1 + np.arange(ntime) * ((len(times) - 1) / max(ntime - 1, 1))
    return times[grid_indices.round().astype(int) - 1]
