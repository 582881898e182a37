from datetime import timedelta

import pytest

from harness.exceptions import InputError
from harness.utils.durations import convert_duration


@pytest.mark.parametrize(
    ("duration", "time_unit", "expected"),
    [
        ("14d", "hours", 336),
        ("18h", "days", 0.75),
        (" 2 Weeks ", "days", 14),
        ("1y", "days", 365.25),
        ("1d 12h", "days", 1.5),
        (timedelta(days=2), "hours", 48),
        ("1e2", None, 100),
        (7, "days", 7),
    ],
)
def test_duration_is_converted_to_time_unit(duration, time_unit, expected):
    assert convert_duration(duration, time_unit, "--horizon") == expected


@pytest.mark.parametrize("duration", ["", "soon", "3m", "0d", "-1", "inf", float("nan"), None, timedelta(0)])
def test_invalid_duration_is_rejected(duration):
    with pytest.raises(InputError, match="must be finite and > 0"):
        convert_duration(duration, "hours", "--horizon")


def test_duration_with_unit_requires_known_time_unit():
    with pytest.raises(InputError, match="unknown unit"):
        convert_duration("14d", None, "--horizon")
