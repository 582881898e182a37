"""Pseudo-values, which let interval-censored samples be scored as if their failure ages were known.

Ages are divided into bands. Under Turnbull's estimate, sample i has the posterior probability q_ik of having failed
in band k. These are biased towards the fleet's distribution: a failure in band l has E[q_k] = M_kl, the mean of
q_k q_l divided by band l's probability. The pseudo-values y_i = M^-1 q_i undo that, so E[y_k | x] is the true
probability of band k given the features x, as long as inspections do not depend on the unit's state. They may lie
outside 0 to 1. A feature that only predicts the inspection ages has E[y | x] equal to the fleet's distribution, and
so earns nothing.
"""

from typing import NamedTuple

import numpy as np

from harness.metrics.concordance import RISK_TIE_TOLERANCE
from harness.survival.kaplan_meier import NORMAL_QUANTILE_975
from harness.survival.turnbull import Turnbull


class PseudoValues(NamedTuple):
    """The pseudo-values of some samples, and the fleet's distribution from which they were derived."""

    by_band: np.ndarray  # (n_samples, n_bands): they stand for the indicators of a failure in each band
    band_mass: np.ndarray  # (n_bands,): the fleet's probability of a failure in each band
    band_fractions: np.ndarray  # (n_bands, n_times): the probability of failure by each time, given the band

    @staticmethod
    def from_estimate(
        estimate: Turnbull,
        ranges: tuple[np.ndarray, np.ndarray],
        weight: np.ndarray,
        band_ends: np.ndarray,
        times: np.ndarray,
    ) -> PseudoValues:
        """Compute the pseudo-values of the samples that `estimate` was fitted on.

        Parameters
        ----------
        estimate : Turnbull
        ranges : pair of ndarray of shape (n_samples,)
            From `estimate.locate_samples`.
        weight : ndarray of shape (n_samples,)
            The sampling weights.
        band_ends : ndarray of shape (n_bands,)
            Each band's exclusive end index among the estimate's intervals.
        times : ndarray of shape (n_times,)
            The evaluation times.
        """
        cumulative, band_starts = estimate.cumulative_mass, np.append(0, band_ends[:-1])
        at_start, at_stop = (cumulative[index[:, None].clip(band_starts, band_ends)] for index in ranges)
        posterior = (at_stop - at_start) / (at_stop - at_start).sum(axis=1, keepdims=True)
        band_mass = cumulative[band_ends] - cumulative[band_starts]
        second_moments = (posterior.T * weight) @ posterior / weight.sum()
        fractions = (1 - estimate.evaluate_at(times) - cumulative[band_starts, None]) / band_mass[:, None]
        return PseudoValues(
            posterior @ np.linalg.pinv(second_moments, hermitian=True) * band_mass,
            band_mass,
            fractions.clip(0, 1),
        )

    @property
    def failed(self) -> np.ndarray:
        """What stands for the indicators of a failure by each time, of shape (n_samples, n_times)."""
        return self.by_band @ self.band_fractions

    def select_samples(self, indices: np.ndarray) -> PseudoValues:
        """Return the pseudo-values of the samples at `indices`."""
        return self._replace(by_band=self.by_band[indices])

    def compute_brier_scores(self, survival: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the Brier score at each time, written so that it is linear in `failed` and thus unbiased."""
        return np.average((1 - survival) ** 2 + self.failed * (2 * survival - 1), axis=0, weights=weight)

    def compute_concordance(self, risk: np.ndarray, weight: np.ndarray) -> float:
        """Estimate the probability that, of two units that fail in different bands, the earlier has the higher risk."""
        return _estimate_concordance(self.by_band, self.band_mass, risk, weight)

    def compute_aucs(self, risks: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the AUC and the weight of each time, for `risks` of shape (n_samples, n_times)."""
        incidence = self.band_mass @ self.band_fractions
        aucs = np.array(
            [
                _estimate_concordance(
                    np.column_stack([failed, 1 - failed]), np.array([mass, 1 - mass]), risk, weight
                )
                for failed, mass, risk in zip(self.failed.T, incidence, risks.T, strict=True)
            ]
        )
        return aucs, np.diff(incidence, prepend=0) * ~np.isnan(aucs)

    def estimate_incidence(self, weight: np.ndarray) -> np.ndarray:
        """Return the probability of failure by each time, and its 95% confidence limits, of shape (3, n_times)."""
        fractions = weight / weight.sum()
        mean = fractions @ self.failed
        margin = NORMAL_QUANTILE_975 * np.sqrt(fractions**2 @ (self.failed - mean) ** 2)
        return np.clip([mean, mean - margin, mean + margin], 0, 1)


def _estimate_concordance(
    by_class: np.ndarray, class_mass: np.ndarray, risk: np.ndarray, weight: np.ndarray
) -> float:
    """Estimate the concordance among ordered classes, or NaN if fewer than two have mass."""
    order = risk.argsort()
    risk, weighted = risk[order], by_class[order] * weight[order, None]
    cumulative = np.pad(weighted.cumsum(axis=0), ((1, 0), (0, 0)))
    lower = cumulative[risk.searchsorted(risk - RISK_TIE_TOLERANCE)]
    higher = cumulative[-1] - cumulative[risk.searchsorted(risk + RISK_TIE_TOLERANCE, "right")]
    # The denominator is the expected weight of the comparable pairs, since its estimate need not be positive.
    pair_weight = (weight.sum() ** 2 - weight @ weight) * (1 - class_mass @ class_mass) / 2
    if pair_weight <= 1e-12 * weight.sum() ** 2:
        return np.nan
    return float(np.clip(0.5 + np.triu(weighted.T @ (lower - higher), 1).sum() / (2 * pair_weight), 0, 1))
