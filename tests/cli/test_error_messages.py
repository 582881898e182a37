"""An error names Python arguments to Python callers, and flags on the command line."""

import pickle
import re

import pandas as pd
import pytest
from helpers import CASES_DIRECTORY

from harness.datasets.loading import load_fleet
from harness.exceptions import InputError, SetupError
from harness.fleet.schema import TableSchema


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Omit --missing-value.", "Omit missing_value=."),
        ("--layout log needs --unit, a column.", 'layout="log" needs unit=, a column.'),
        ("--engine applies only to --model forest.", 'engine= applies only to model="forest".'),
        ('Pass --running-value "--x".', 'Pass running_value="--x".'),
        ("Give --rul COLUMN or --subset.", "Give rul=COLUMN or subsets=."),
        ('Column "a --time": "5" pipe" needs --drop.', 'Column "a --time": "5" pipe" needs drop=.'),
        ("The unit's '--x' isn't --keep.", "The unit's '--x' isn't keep=."),
        ("Run `harness check --record RUN` on a--b, /c/--d or --e.csv.", None),
    ],
)
@pytest.mark.parametrize("error_type", [InputError, SetupError])
def test_flags_are_translated_for_python_only(message, expected, error_type):
    error = pickle.loads(pickle.dumps(error_type(message)))  # as from a worker process
    assert error.format_message(["harness"]) == message
    assert str(error) == (expected or message)


@pytest.mark.parametrize(
    ("options", "flag"),
    [({}, "--time"), ({"time": "absent", "event": "failed"}, ""), ({"drop": "--x", "keep": "--x"}, "--keep")],
)
def test_column_named_like_a_flag_is_not_translated(options, flag):
    with pytest.raises(InputError, match='"--x"') as raised:
        load_fleet(pd.DataFrame({"--x": [1, 2], "failed": [1, 0]}), TableSchema.from_mapping(options))
    assert flag in raised.value.format_message()
    assert set(re.findall(r"--\w+", str(raised.value))) == {"--x"}


def test_proposal_is_keyword_arguments_in_python_and_a_command_in_the_shell():
    with pytest.raises(InputError) as raised:
        load_fleet(CASES_DIRECTORY / "grouped.csv", TableSchema(time="months", event="state"))
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error).endswith('add:\n  event_value=["f"], count="quantity"')
    assert " --" not in str(error)
    assert error.format_message(["harness", "tune"]).endswith("harness tune --event-value f --count quantity")
