"""The events and exposure from which a forest's leaves estimate hazard ratios, where a leaf's own curve cannot do.

That is so with entry ages, sampling weights and interval censoring. `AgeBands` describes the method. Trees are grown
without the weights, which is the efficient use of a case-control sample, and the weights enter the leaves' totals.
"""

from dataclasses import replace

import numpy as np

from harness.forest.delayed_entry import AgeBands
from harness.survival.dataset import SurvivalDataset
from harness.survival.fleet_curve import (
    compute_poisson_equivalents,
    find_band_ends,
    fit_fleet_curve,
    split_interval_hazards,
)

# Keeps a band's events positive where no sample is evidence, as after the last inspection that any unit passed.
MIN_EVENTS = 1e-15


def needs_exposure(data: SurvivalDataset) -> bool:
    """Return whether a forest on `data` estimates hazard ratios from exposure."""
    return data.entry is not None or bool(data.sampling_flags)


def fit_age_bands(data: SurvivalDataset, train_indices: np.ndarray, smooth: bool = True) -> AgeBands:
    """Estimate the fleet's hazard and its bands from `train_indices`. `smooth` is as for `fit_fleet_curve`."""
    if not data.sampling_flags:
        return AgeBands.from_data(data, train_indices)
    train = data.select_samples(train_indices)
    curve = fit_fleet_curve(train, smooth)
    return AgeBands(
        curve.times, curve.hazard, find_band_ends(curve.event_counts, train.likelihood_weight @ train.event)
    )


def build_exposure_dataset(bands: AgeBands, data: SurvivalDataset) -> tuple[SurvivalDataset, np.ndarray]:
    """Return the samples on which trees are grown, and their table of events and exposure by position.

    Parameters
    ----------
    bands : AgeBands
    data : SurvivalDataset

    Returns
    -------
    growth_data : SurvivalDataset
        Right-censored and unweighted. Its time is the expected cumulative hazard of the fleet that a sample reached.
    table : ndarray of shape (n_samples, n_blocks * n_bands)
        As from `AgeBands.compute_exposure_table`, times the sampling weights.
    """
    weight = (
        np.ones(len(data)) if data.sample_weight is None else data.sample_weight / data.sample_weight.mean()
    )
    if data.time_lower is None:
        entry = np.full(len(data), -np.inf) if data.entry is None else data.entry
        growth_data, table = bands.build_exposure_dataset(replace(data, entry=entry, sample_weight=None))
        return growth_data, table * weight[growth_data.ranked.position.argsort(), None]
    events, exposure = compute_poisson_equivalents(*split_interval_hazards(data, *bands))
    # The expected martingale residual is `events - exposure`.
    time = (data.event + (exposure - events).sum(axis=1)).round(12).clip(0)
    growth_data = replace(data, time=time, sample_weight=None, time_lower=None)
    table = (np.hstack([events, exposure]) + MIN_EVENTS) * weight[:, None]
    return growth_data, table[growth_data.ranked.position.argsort()]
