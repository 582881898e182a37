import numpy as np

from harness.metrics.forecasts import HeldOutObservations, compute_alarm_table
from harness.survival.prediction import SurvivalPrediction


def test_failure_without_a_reading_within_the_horizon_is_not_counted_as_missed():
    """Episode 0 is caught, episode 1 is missed, and the sample skips the end of episode 2."""
    held_out = HeldOutObservations(
        np.repeat([0, 1, 2], 2), np.array([50, 8, 50, 8, 90, 40.0]), np.ones(6, bool)
    )
    curves = SurvivalPrediction.from_survival(np.array([10.0]), np.array([[1], [0], [1], [1], [1], [1.0]]))
    table = compute_alarm_table(10, held_out, curves)
    assert table[["false_alarms", "caught", "warning"]].drop_duplicates().to_numpy().tolist() == [[0, 0.5, 8]]
