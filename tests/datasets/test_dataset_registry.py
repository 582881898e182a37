from pathlib import Path

import pandas as pd
import pytest

from harness.datasets.registry import find_public_dataset, get_public_dataset
from harness.exceptions import InputError


@pytest.mark.parametrize(("source", "expected"), [("fd002", "FD002"), ("hnei", "HNEI"), ("AZURE", "Azure")])
def test_lookup_ignores_case(source, expected):
    assert get_public_dataset(source).name == expected


@pytest.mark.parametrize(
    "source", [Path("FD001"), "FD001.csv", "example:pumps", pd.DataFrame({"FD001": [1]})]
)
def test_other_sources_are_not_public_datasets(source):
    assert find_public_dataset(source) is None


def test_name_outside_collection_raises_with_valid_names():
    with pytest.raises(InputError, match="SCANIA"):
        get_public_dataset("FD001", "unifpe")


def test_loader_returns_fleet_with_canonical_name(cmapss_datasets):
    fleet = get_public_dataset("fd003").load(None)
    assert (fleet.name, fleet.failure_count) == ("FD003", 100)
