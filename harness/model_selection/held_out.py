"""Forecasts for units that the model was not fitted on, in one form for every kind of model."""

from typing import NamedTuple

import numpy as np

from harness.survival.prediction import SurvivalPrediction


class HeldOutForecasts(NamedTuple):
    """Out-of-fold forecasts for a fleet. The outcomes are those of the fleet's episodes.

    Attributes
    ----------
    episode : ndarray of int, of shape (n_forecasts,)
        An index into `Fleet.episodes`.
    age : ndarray of shape (n_forecasts,)
        The episode's age at time 0 of the curve, which it is known to have reached.
    weight : ndarray of shape (n_forecasts,)
        The forecast's weight in a score, including any count or sampling weight.
    prediction : SurvivalPrediction
        The curves of the model that is saved, for the causes of interest.
    baseline : SurvivalPrediction
        The curves from age alone.
    """

    episode: np.ndarray
    age: np.ndarray
    weight: np.ndarray
    prediction: SurvivalPrediction
    baseline: SurvivalPrediction
