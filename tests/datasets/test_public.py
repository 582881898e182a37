"""The UniFPE data sets, their labels and their splits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import skip_or_fail

from harness.datasets import public
from harness.datasets.download import find_data_file
from harness.datasets.logs import load_log
from harness.features.samples import build_observation_samples
from harness.model_selection.holdout import split_by_machine
from harness.models.history_inputs import SlidingWindows


def require_data_file(dataset, name):
    return find_data_file(dataset, [name], None) or skip_or_fail(f"{name} is not here.")


@pytest.fixture(scope="module")
def azure_fleet():
    require_data_file("azure", public.AZURE_TELEMETRY)
    return public.load_azure()


def test_azure_has_paper_episodes(azure_fleet):
    samples = build_observation_samples(azure_fleet)
    failed_episode_lengths = np.unique(samples.episode[samples.event], return_counts=True)[1]
    assert (len(samples), len(failed_episode_lengths), failed_episode_lengths.sum()) == (
        876_100,
        719,
        289_715,
    )
    assert (failed_episode_lengths == 360).sum() == 555
    # Machine 1 has errors 1, 3 and 5 on 3 and 4 January, and fails on the 5th at 06:00.
    error_counts = samples.select_samples(
        np.flatnonzero((samples.group == 0) & (samples.episode >= samples.episode[samples.event].min()))
    ).features.filter(like="error")
    assert [error_counts.iloc[hour].sum() for hour in (48, 49, 96, 97)] == [0, 1, 3, 0]


def test_split_keeps_machine_episodes_together(azure_fleet):
    train, validation, test = split = split_by_machine(azure_fleet, 1).parts
    machines = [set(part.group) for part in split]
    assert sum(map(len, machines)) == len(set.union(*machines))
    np.testing.assert_array_equal(validation.event, True)
    np.testing.assert_array_equal(test.event, True)
    failed_count, censored_count = (
        len(set(train.episode[train.event == outcome])) for outcome in (True, False)
    )
    assert censored_count == round(failed_count / 2)


def test_scania_loads_with_real_header(tmp_path):
    template_row = pd.read_csv(require_data_file("scania", "readouts_header_and_one_row.csv"))
    rows = pd.concat([template_row] * 4).assign(vehicle_id=[7, 7, 9, 9], time_step=[2.0, 5, 1, 4])
    rows.assign(**{"171_0": [1, np.nan, np.nan, 3]}).to_csv(public.SCANIA_READOUTS, index=False)
    Path("train_tte.csv").write_text(
        "vehicle_id,length_of_study_time_step,in_study_repair\n9,4.5,1\n7,10,0\n"
    )
    Path("train_specifications.csv").write_text("vehicle_id,Spec_0\n7,Cat0\n9,Cat1\n")
    samples = build_observation_samples(public.load_scania(tmp_path))
    assert (samples.time.tolist(), samples.event.tolist()) == ([8, 5, 3.5, 0.5], [False, False, True, True])
    np.testing.assert_array_equal(samples.features["171_0"], [1, 1, np.nan, 3])
    assert samples.features["Spec_0"].tolist() == ["Cat0", "Cat0", "Cat1", "Cat1"]
    assert samples.features.shape[1] == 106


def test_dated_log_drops_leaky_columns_and_duplicate_rows():
    lifetimes = np.repeat(np.arange(12, 24), np.arange(12, 24))
    day = np.concatenate([np.arange(lifetime) for lifetime in range(12, 24)])
    log = pd.DataFrame({"pump": lifetimes, "when": np.datetime64("2024-01-01") + day, "wear": np.sin(day)})
    log = log.assign(RUL=lifetimes - day, life=lifetimes / 7).sample(frac=1, random_state=0)
    samples = build_observation_samples(load_log(log, unit="pump", time="when"))
    np.testing.assert_array_equal(samples.time, 24 * (lifetimes - 1 - day))
    assert list(samples.features) == ["wear", "when since the first row"]
    assert (
        build_observation_samples(
            load_log(pd.concat([log, log[:1]]), unit="pump", time="when")
        ).compute_digest()
        == samples.compute_digest()
    )


def test_windows_contain_only_entity_history():
    windows = SlidingWindows(np.arange(5.0)[:, None], np.array([3, 3, 3, 8, 8]), 3)
    assert np.asarray(windows)[..., 0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [3, 3, 3], [3, 3, 4]]
