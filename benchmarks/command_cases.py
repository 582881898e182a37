"""The cases of commands.py. `models/NAME` in a command line is the output of the case NAME."""

from typing import NamedTuple


class Case(NamedTuple):
    """One row of the table."""

    task: str
    command_line: str
    python_call: str | None = None  # the same job, as an attribute of `harness`
    peer_script: str | None = None  # the same job with scikit-survival, as a whole program
    is_cold: bool = False  # whether it starts with no compiled kernels


LIVES = "--time hours --event failed"
MANY_HORIZONS = " ".join(f"--horizon {hours}" for hours in range(10, 1001, 10))
BACKBLAZE = "--layout intervals --unit serial_number --entry tstart --time tstop --event fails " + " ".join(
    f"--drop {column}"
    for column in ("n_fails", "n_records", "min_date", "max_date", "min_hours", "max_hours")
)
PEER_PREDICT = """import pickle, pandas
forest = pickle.load(open("peer-forest.pickle", "rb"))
print(forest.predict_survival_function(pandas.read_csv("{}").filter(regex="^x"), return_array=True))
"""
PEER_EVALUATE = """import pandas, sksurv.metrics
table = pandas.read_csv("censored-20000.csv")
print(sksurv.metrics.concordance_index_censored(table["failed"] == 1, table["left"], -table["guess"]))
"""


def build_predict_cases(name, task, model, data, peer_script=None):
    """Return the cases of `predict` with one horizon and with 100."""
    command_line, call = f"predict models/{model} {data}", f"predict('models/{model}', '{data}', {{}})"
    return {
        name: Case(f"`predict`, {task}", f"{command_line} --horizon 500", call.format([500]), peer_script),
        f"{name}-horizons": Case("The same, with 100 horizons", f"{command_line} {MANY_HORIZONS}"),
    }


DEFAULT_CASES = {
    "help": Case("`--help`", "--help"),
    "tune-cold": Case(
        "`tune`, 300 lives, on first use: it compiles", f"tune lives-300.csv {LIVES}", is_cold=True
    ),
    "tune": Case(
        "`tune`, 300 lives",
        f"tune lives-300.csv {LIVES} --out output",
        "tune('lives-300.csv', 'hours', 'failed')",
    ),
    "tune-weights": Case("`tune --weight`, about 500 lives", f"tune weighted.csv {LIVES} --weight weight"),
    "tune-inspections": Case(
        "`tune --time-lower`, 500 lives", f"tune inspections.csv {LIVES} --time-lower last_sound"
    ),
    **build_predict_cases(
        "predict", "300 lives", "tune", "lives-300.csv", PEER_PREDICT.format("lives-300.csv")
    ),
    **build_predict_cases("predict-large", "200,000 lives", "tune", "lives-200000.csv"),
    "work-list": Case(
        "`predict --out`, a work list page of 20,000 lives",
        "predict models/tune lives-20000.csv --out output",
    ),
    "workbook": Case("The same, as a workbook", "predict models/tune lives-20000.csv --out output/list.xlsx"),
    "tune-log": Case("`tune example:pumps`, a sensor log", "tune example:pumps --out output"),
    **build_predict_cases("predict-log", "a log of 40 pumps", "tune-log", "example:pumps-today"),
    **build_predict_cases("predict-large-log", "a log of 5,000 pumps", "tune-log", "pumps-5000.csv"),
    "tune-threshold": Case(
        "`tune --upper-threshold`, 50 units, with a budget of 10 s",
        "tune filters-50.csv --unit filter --time hours --upper-threshold pressure=600 --budget 10 --out output",
    ),
    "predict-threshold": Case(
        "`predict` with that model, 5,000 units", "predict models/tune-threshold filters-5000.csv"
    ),
    "backtest": Case(
        "`backtest`, a fleet file of 10 machines at 60 dates, with a budget of 10 s",
        "backtest plant/fleet.toml --from 2020-04-30 --every 1d --horizon 7d --budget 10",
    ),
    "tune-azure": Case(
        "`tune`, Azure's five tables of 876,100 readings, with a budget of 20 s",
        "tune azure/fleet.toml --horizon 24 --budget 20 --out output",
    ),
    "predict-azure": Case(
        "`predict --as-of` on those tables", "predict models/tune-azure azure/fleet.toml --as-of 2015-10-01"
    ),
    "tune-backblaze": Case(
        "`tune`, Backblaze's 644,569 rows, with a budget of 30 s",
        f"tune backblaze.csv.gz {BACKBLAZE} --budget 30 --out output",
    ),
    "predict-backblaze": Case("`predict` on those rows", "predict models/tune-backblaze backblaze.csv.gz"),
    "evaluate": Case(
        "`evaluate`, 1,000 rows",
        "evaluate rul-1000.csv --truth left --rul guess",
        "evaluate('rul-1000.csv', 'left', 'guess')",
    ),
    "evaluate-large": Case("`evaluate`, 500,000 rows", "evaluate rul-500000.csv --truth left --rul guess"),
    "evaluate-censored": Case(
        "`evaluate --event`, 20,000 rows",
        "evaluate censored-20000.csv --truth left --rul guess --event failed",
        "evaluate('censored-20000.csv', 'left', 'guess', event='failed')",
        PEER_EVALUATE,
    ),
    "evaluate-censored-large": Case(
        "`evaluate --event`, 500,000 rows",
        "evaluate censored-500000.csv --truth left --rul guess --event failed",
    ),
    "script-claim": Case("`check`, a claim about a one-line script", "check script/claims.toml"),
}
LONG_CASES = {
    "doctor": Case("`doctor`", "doctor", "doctor()"),
    "tune-causes": Case(
        "`tune`, 2,000 lives with competing risks", f"tune causes.csv {LIVES} --running-value running"
    ),
    "tune-large": Case("`tune`, 50,000 lives of 50 features", f"tune lives-50000x50.csv {LIVES}"),
    "tune-long-format": Case(
        "`tune --tag --value`, 100 pumps, with a budget of 10 s",
        f"tune long-training.csv {LIVES} --unit pump --tag sensor --value reading --budget 10 --out output",
    ),
    "predict-long-format": Case(
        "`predict` with that model, 5,000 pumps", "predict models/tune-long-format long-5000.csv"
    ),
    "backtest-azure": Case(
        "`backtest`, Azure's tables at 122 dates, with a budget of 60 s",
        "backtest azure/fleet.toml --from 2015-09-01 --every 1d --horizon 24 --budget 60",
    ),
    "grid": Case(
        "`grid`, a sweep of 200 configurations", "grid study.toml --out output", "grid('study.toml')"
    ),
    "tunability": Case(
        "`tunability` of that run", "tunability models/grid", "tunability_tables('models/grid')"
    ),
    "compare": Case("`compare`", "compare"),
    "check": Case("`check`, the two papers' claims", "check"),
    "benchmark": Case(
        "`benchmark`, two models on FD001", "benchmark FD001 --model RSF --model XGBoost --steps 2"
    ),
    "table2": Case("`reproduce table2`", "reproduce table2"),
    "figure1": Case("`reproduce figure1 --engine fast`", "reproduce figure1 --engine fast"),
    "unifpe": Case(
        "`reproduce unifpe`, one model on HNEI", "reproduce unifpe --subset hnei --model ElasticNet"
    ),
    "table3": Case("`reproduce table3`, on first use", "reproduce table3", is_cold=True),
    "paired": Case("`grid paired`, 1,320,000 configurations", "grid paired"),
}
