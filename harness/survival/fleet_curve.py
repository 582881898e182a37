"""The survival curve of a whole dataset, and each sample's share of its hazard, however the lives were sampled."""

import numpy as np

from harness.survival.dataset import AnyDataset
from harness.survival.kaplan_meier import KaplanMeier, compute_log_survival_decrements, fit_kaplan_meier
from harness.survival.turnbull import Turnbull, fit_turnbull

MAX_BAND_COUNT = 8
EVENTS_PER_BAND = 25


def fit_fleet_curve(data: AnyDataset, smooth: bool = False) -> KaplanMeier:
    """Return the weighted Kaplan-Meier curve or, with interval censoring, Turnbull's.

    Parameters
    ----------
    data : SurvivalDataset
    smooth : bool, default False
        Whether to smooth Turnbull's curve. Irregular inspections put its mass in a few narrow intervals, between
        which a unit would have no risk at all.
    """
    if data.time_lower is None:
        return fit_kaplan_meier(data.time, data.event, data.entry, sample_weight=data.sample_weight)
    estimate = fit_turnbull(data.time_lower, data.time, data.event, data.sample_weight)
    return estimate.build_step_curve(_select_bandwidth(estimate, data, data.time_lower) if smooth else 0.0)


def _select_bandwidth(estimate: Turnbull, data: AnyDataset, time_lower: np.ndarray) -> float:
    """Apply Silverman's rule to log failure time, up to half the median width of a failure's interval."""
    curve, is_failure = estimate.build_step_curve(), data.event & (data.time > 0)
    is_positive = curve.times > 0
    if not is_positive.any():
        return 0.0
    quartiles = np.quantile(
        np.log(curve.times[is_positive]),
        [0.25, 0.75],
        weights=curve.event_counts[is_positive],
        method="inverted_cdf",
    )
    median_width = np.median(1 - time_lower[is_failure] / data.time[is_failure])
    return float(min(0.9 * np.ptp(quartiles) / 1.34 * is_failure.sum() ** -0.2, median_width / 2))


def list_step_times(data: AnyDataset) -> np.ndarray:
    """Return the ascending times at which a curve that is fitted on `data` can change."""
    if data.time_lower is None:
        return np.unique(data.time[data.event])
    return np.union1d(fit_fleet_curve(data).times, fit_fleet_curve(data, smooth=True).times)


def find_band_ends(event_mass: np.ndarray, event_count: float, min_band_count: int = 1) -> np.ndarray:
    """Divide ascending times into bands of similar `event_mass`, and return each band's exclusive end index.

    The number of bands grows with `event_count`, the number of failures that were observed.
    """
    band_count = int(np.clip(event_count // EVENTS_PER_BAND, min_band_count, MAX_BAND_COUNT))
    cumulative = event_mass.cumsum()
    inner_ends = cumulative.searchsorted(cumulative[-1] * np.arange(1, band_count) / band_count) + 1
    return np.union1d(inner_ends, [len(event_mass)]).astype(int)


def compute_events_and_exposure(data: AnyDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's observed events, and those expected under the fleet's curve, of shape (n_samples,)."""
    curve = fit_fleet_curve(data)
    if data.time_lower is not None:
        hazards = split_interval_hazards(data, curve.times, curve.hazard, np.array([len(curve.times)]))
        events, exposure = compute_poisson_equivalents(*hazards)
        return events[:, 0], exposure[:, 0]
    cumulative = np.append(0, curve.hazard.cumsum())
    at_entry = 0 if data.entry is None else cumulative[curve.times.searchsorted(data.entry, "right")]
    return data.event * 1.0, cumulative[curve.times.searchsorted(data.time, "right")] - at_entry


def split_interval_hazards(
    data: AnyDataset, times: np.ndarray, hazard: np.ndarray, band_ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Divide the fleet's -log survival among age bands, for each interval-censored sample.

    Parameters
    ----------
    data : SurvivalDataset
        With `time_lower`.
    times, hazard : ndarray of shape (n_times,)
        The fleet's discrete hazard.
    band_ends : ndarray of shape (n_bands,)
        Each band's exclusive end index in `times`.

    Returns
    -------
    survived : ndarray of shape (n_samples, n_bands)
        The part that the sample is known to have survived.
    failing : ndarray of shape (n_samples, n_bands)
        The part within which it failed, or 0.
    """
    assert data.time_lower is not None
    is_exact = data.event & (data.time_lower == data.time)
    start = np.where(is_exact, times.searchsorted(data.time), times.searchsorted(data.time_lower, "right"))
    cumulative, band_starts = (
        np.append(0, compute_log_survival_decrements(hazard).cumsum()),
        np.append(0, band_ends[:-1]),
    )
    at_start, at_stop = (
        cumulative[index[:, None].clip(band_starts, band_ends)]
        for index in (start, times.searchsorted(data.time, "right"))
    )
    return at_start - cumulative[band_starts], at_stop - at_start


def compute_poisson_equivalents(survived: np.ndarray, failing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the events and exposures, of shape (n_samples, n_bands), that stand for `split_interval_hazards`.

    At a hazard ratio r, a failure within a cumulative hazard d has the log-likelihood log(1 - exp(-r d)). The
    Poisson log-likelihood `events * log(r) - exposure * r` has the same first two derivatives at r = 1. A narrow
    interval is thus one event at its middle, and one that covers nearly all ages is no evidence. Imputing an age
    would instead pull every hazard ratio towards 1.
    """
    width = np.maximum(failing.sum(axis=1, keepdims=True), 1e-300)
    score = width * np.exp(-width) / -np.expm1(-width)
    events = score * width / -np.expm1(-width)
    return events * (failing / width), survived + (events - score) * (failing / width)
