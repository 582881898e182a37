"""A proposed command gives the right answer. Without proof, the choices are listed and nothing is proposed."""

import itertools
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import CASES_DIRECTORY
from sksurv.datasets import load_gbsg2

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.schema import TableSchema
from harness.studies.dataset_config import DatasetConfig

FLEET = pd.read_csv(CASES_DIRECTORY / "fleet.csv")
LIVES = {"time": "hours", "event": "failed"}
LOG = LIVES | {"unit": "pump"}
# For each file that gets a proposal: the options that a user would try, the proposal, and the true lives and failures.
PROPOSALS = {
    "drives": ({"time": "date", "event": "failure"}, {"unit": "serial_number"}, 150, 108),
    "entry": ({"time": "age", "event": "broke"}, {"entry": "entry_age"}, 500, 202),
    "flag_suspended": ({"time": "hours", "event": "suspended"}, {"event_value": ["0"]}, 300, 131),
    "fleet_dates": ({"time": "removed", "event": "failed"}, {"start": "installed"}, 120, 78),
    "fleet_serialdates": ({"time": "removed", "event": "failed"}, {"start": "installed"}, 120, 78),
    "grouped": ({"time": "months", "event": "state"}, {"event_value": ["f"], "count": "quantity"}, 1341, 54),
    "log": (LIVES, {"unit": "pump"}, 30, 30),
    "log_4dups_appended": (LOG, {"layout": "log"}, 30, 30),
    "log_capped_rul": (LIVES, {"unit": "pump"}, 30, 30),
    "log_turbine": (LIVES, {"unit": "turbine"}, 30, 30),
    "log_yyyymmdd": ({"time": "date", "event": "failed"}, {"unit": "pump"}, 30, 30),
    "startstop": (
        {"time": "stop", "event": "failed"},
        {"unit": "pump", "entry": "start", "layout": "intervals"},
        300,
        121,
    ),
}
TIME_COLUMNS = {
    "hours",
    "age",
    "months",
    "years",
    "stop",
    "gap",
    "meter",
    "date",
    "removed",
    "found",
    "failed_on",
}
EVENT_COLUMNS = {"failed", "failure", "broke", "state", "suspended", "censoring", "returns"}
UNIT_COLUMNS = {"pump", "machine", "turbine", "serial_number"}


def get_ambiguity_error(source, options):
    with pytest.raises(AmbiguousSchemaError) as raised:
        load_fleet(source, TableSchema.from_mapping(options))
    return raised.value


@pytest.mark.parametrize("name", PROPOSALS)
def test_proposed_command_gives_the_true_fleet(name):
    options, expected, life_count, failure_count = PROPOSALS[name]
    ambiguity_error = get_ambiguity_error(CASES_DIRECTORY / f"{name}.csv", options)
    assert ambiguity_error.proposed_options == expected
    command = shlex.split(ambiguity_error.format_message(["harness", "tune"]).splitlines()[-1])
    added = {
        flag[2:].replace("-", "_"): value for flag, value in itertools.batched(command[2:], 2, strict=True)
    }
    fleet = load_fleet(CASES_DIRECTORY / f"{name}.csv", TableSchema.from_mapping(options | added))
    assert (fleet.episode_count, fleet.failure_count) == (life_count, failure_count)


def list_first_attempts(path):
    """Yield each choice of time and event column that the file's header suggests, with and without the unit."""
    header = set(path.read_text(errors="replace").partition("\n")[0].split(","))
    for time, event in itertools.product(header & TIME_COLUMNS, header & EVENT_COLUMNS or [None]):
        for unit in (None, *header & UNIT_COLUMNS):
            yield {"time": time, "event": event, "unit": unit}


@pytest.mark.slow
def test_every_case_file_gets_a_right_proposal_or_none():
    proposal_count = 0
    for path in sorted(CASES_DIRECTORY.glob("*.csv")):
        for options in list_first_attempts(path):
            try:
                load_fleet(path, TableSchema.from_mapping(options))
            except InputError as error:
                if isinstance(error, AmbiguousSchemaError) and error.proposed_options:
                    fleet = load_fleet(path, TableSchema.from_mapping(options | error.proposed_options))
                    assert (fleet.episode_count, fleet.failure_count) == count_true_outcomes(path), (
                        path.name,
                        options,
                    )
                    proposal_count += 1
    assert proposal_count >= len(PROPOSALS)


def count_true_outcomes(path):
    """A file that is not in PROPOSALS has one life for each pump, or else for each row."""
    if path.stem in PROPOSALS:
        return PROPOSALS[path.stem][2:]
    table = pd.read_csv(path)
    lives = table.groupby("pump")["failed"].max() if "pump" in table else table["failed"]
    assert path.stem not in ("log_reset", "spells_allfailed_sorted")
    return len(lives), lives.sum()


@pytest.mark.parametrize(
    ("name", "options", "consequences"),
    [
        ("spells", {"time": "gap", "event": "failed", "unit": "machine"}, ["321 lives", "81 lives"]),
        (
            "repairs_meter",
            {"time": "meter", "event": "failed", "unit": "machine"},
            ["life 921", "life 375.5"],
        ),
        ("workorders", {"time": "failed_on"}, ["169 rows still running", "--start installed"]),
    ],
)
def test_unproven_file_lists_the_consequences(name, options, consequences):
    ambiguity_error = get_ambiguity_error(CASES_DIRECTORY / f"{name}.csv", options)
    assert not ambiguity_error.proposed_options
    assert all(consequence in ambiguity_error.format_message() for consequence in consequences)


def test_cens_is_not_assumed_to_mean_censored():
    features, outcome = load_gbsg2()
    table = features.assign(time=outcome["time"], cens=outcome["cens"].astype(int))
    ambiguity_error = get_ambiguity_error(table, {"time": "time", "event": "cens"})
    assert not ambiguity_error.proposed_options
    assert (
        '--event-value 1, if "1" means failed: 299 rows failed, 387 running'
        in ambiguity_error.format_message()
    )
    assert (
        '--event-value 0, if "0" means failed: 387 rows failed, 299 running'
        in ambiguity_error.format_message()
    )


@pytest.mark.parametrize(
    ("labels", "declared", "expected"),
    [
        (["Failed", "In service"], {}, {"event_value": ["failed"]}),
        (["out of service", "running"], {}, {"event_value": ["out of service"]}),
        (["exact", "right censored"], {}, {"event_value": ["exact"]}),
        (["seal", "ok", "suspended"], {"event_value": "seal"}, {"running_value": ["ok", "suspended"]}),
        (["not running", "up"], {}, {}),
        (["1", "2"], {}, {}),
        (["a", "b"], {}, {}),
        (["failed", "sold", "running"], {}, {}),
        (["seal", "bearing", "running"], {"event_value": "seal"}, {}),
    ],
)
def test_event_values_are_proposed_only_if_their_wording_decides(labels, declared, expected):
    table = FLEET.assign(failed=np.resize(labels, len(FLEET)))
    assert get_ambiguity_error(table, LIVES | declared).proposed_options == expected


def test_log_with_several_failures_a_unit_is_not_proposed_as_repairs():
    log = pd.read_csv(CASES_DIRECTORY / "log.csv")
    log["pump"] = pd.factorize(log["pump"])[0] // 3
    log["hours"] = 24 * (log.groupby("pump").cumcount() + 1)
    assert not get_ambiguity_error(log, LOG).proposed_options


def test_an_earlier_date_is_not_assumed_to_be_the_start():
    table = pd.read_csv(CASES_DIRECTORY / "fleet_dates.csv").rename(columns={"installed": "last_service"})
    ambiguity_error = get_ambiguity_error(table, {"time": "removed", "event": "failed"})
    assert not ambiguity_error.proposed_options
    assert "--start last_service, if each unit was new then" in ambiguity_error.format_message()


@pytest.mark.parametrize(("name", "role"), [("quantity", "count"), ("start_temperature", "entry")])
def test_a_name_alone_proves_no_role(name, role):
    ambiguity_error = get_ambiguity_error(FLEET.assign(**{name: np.resize([2, 3, 5], len(FLEET))}), LIVES)
    assert not ambiguity_error.proposed_options
    assert f"--{role} {name}" in ambiguity_error.format_message()


def test_independent_questions_come_in_one_message():
    table = FLEET.astype({"temp": str}).assign(
        failed=FLEET["failed"] + 1, quantity=np.resize([2, 3], len(FLEET))
    )
    table.loc[5, "temp"] = "ERR"
    message = get_ambiguity_error(table, LIVES).format_message()
    assert all(text in message for text in ("--event-value 2", "--count quantity", "--missing-value ERR"))


def test_study_file_gets_the_proposal_as_settings():
    with pytest.raises(
        InputError, match=r'add to the data set:\n  event_value = \["f"\]\n  count = "quantity"$'
    ):
        DatasetConfig(file=str(CASES_DIRECTORY / "grouped.csv"), time="months", event="state").load_dataset(
            None
        )
