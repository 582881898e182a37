"""The modules that `predict` loads, which determine its start-up time."""

import subprocess
import sys

from helpers import REPOSITORY_ROOT

UNUSED_MODULES = {
    *("jinja2", "joblib", "matplotlib", "python_calamine", "scipy.special", "tabulate"),
    *(
        "harness.fleet.joins.tables",
        "harness.models.forecasting.model",
        "harness.models.forecasting.training",
    ),
}


def test_predict_on_one_table_of_lives_loads_no_unused_module():
    script = f"""
import sys, harness.cli.output, harness.commands.predict
harness.load_model({str(REPOSITORY_ROOT / "tests/stored/format1/model.npz")!r})
print({UNUSED_MODULES!r} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
