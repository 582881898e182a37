"""No option is ignored, and no message names an option that its command lacks."""

import re
from pathlib import Path

import pandas as pd
import pytest
import typer
from helpers import CASES_DIRECTORY
from typer.testing import CliRunner

from harness import compare
from harness.cli.main import app
from harness.commands.benchmark import load_log
from harness.exceptions import InputError

OUTCOME_OPTIONS, RUL_OPTIONS = "--time hours --event failed", "--truth left --rul predicted"
EXPECTED_ERRORS = {
    "benchmark FD001 --keep sensor_1": "--keep does not apply",
    "benchmark hnei --machine x": "--machine does not apply",
    "benchmark FD001 --drop sensor_99": "Unknown column",
    "benchmark {}/log.csv --unit pump --time hours --event-value 1": "needs an --event",
    "compare FD001 --time cycle": "--time does not apply",
    "tune example:veteran --sheet a": "Only a workbook",
    f"tune {{}}/fleet.csv {OUTCOME_OPTIONS} --keep id --drop ID": "cannot be in --keep",
    f"tune {{}}/fleet.csv {OUTCOME_OPTIONS} --drop hours": "has a role",
    f"evaluate {{}}/pred.csv {RUL_OPTIONS} --sheet a": "Only a workbook",
    "evaluate {}/curves_R_exponent.csv --truth left --curves --tune-by mape": "needs --validation",
    "tunability {}/../stored/format1/run --maximize brier": "describes a table of scores",
    "tunability book.xlsx": "--sheet",
    "grid nested --search none --nested 2": "does not go with",
    "grid events.toml": "`event_value`",
    "grid units.toml": "`unit`",
}


@pytest.mark.parametrize("command_line", EXPECTED_ERRORS)
def test_error_names_only_options_of_its_command(cmapss_datasets, command_line):
    with pd.ExcelWriter("book.xlsx") as workbook:
        for sheet in "ab":
            pd.DataFrame({"depth": [1, 2], "cindex": [0.6, 0.7]}).to_excel(
                workbook, sheet_name=sheet, index=False
            )
    for name, file, event in (("events", "fleet", "site"), ("units", "log", "failed")):
        Path(f"{name}.toml").write_text(
            f'[data.a]\nfile = "{CASES_DIRECTORY / file}.csv"\ntime = "hours"\nevent = "{event}"'
        )
    arguments = command_line.format(CASES_DIRECTORY).split()
    error = CliRunner().invoke(app, arguments).exception
    assert isinstance(error, InputError)
    assert EXPECTED_ERRORS[command_line] in error.format_message()
    valid_flags = {
        flag for option in typer.main.get_command(app).commands[arguments[0]].params for flag in option.opts
    }
    assert set(re.findall(r"--[a-z][a-z-]*", error.format_message())) <= valid_flags


@pytest.mark.slow
def test_public_datasets_accept_drop(cmapss_datasets):
    assert set(load_log("FD001").observations.features) - set(
        load_log("FD001", drop=["Sensor_2"]).observations.features
    ) == {"sensor_2"}
    assert "15 features" in compare("FD001", ntree=2, seeds=2, drop=["sensor_2"]).notes[0]
