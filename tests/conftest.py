import copy
import gc
import os
from functools import cache

import pytest
from matplotlib.figure import Figure
from preloaded import start_fork_server

from harness.cli.main import GC_THRESHOLD
from harness.datasets import cmapss
from harness.datasets.download import find_data_file
from harness.forest.engines.r_status import get_r_status
from harness.forest.engines.registry import load_engine
from harness.report import writer
from harness.runs.pool import WorkerPool
from harness.studies.study import Study

# pytest-xdist already starts a process for each core, so further threads would only spin while they wait for one.
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def pytest_configure():
    os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, "1"))
    gc.set_threshold(GC_THRESHOLD)


def pytest_collection_modifyitems(items):
    """Start one process on tests that use no forest, so that it does not wait while another compiles the engine."""
    items.sort(key=lambda item: item.path.parent.name not in ("fleet", "io"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would traverse the imported modules and the collected tests


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def rfsrc_engine():
    if problem := get_r_status().error_message:
        skip_or_fail(problem)
    return load_engine("rfsrc")


@pytest.fixture(scope="session")
def evaluate_r(rfsrc_engine):
    """Evaluates R code, with the named arrays as variables, to an array of doubles."""
    import numpy as np
    from rpy2 import rinterface

    def evaluate(code, **variables):
        for name, values in variables.items():
            rinterface.globalenv[name] = rinterface.FloatSexpVector(np.ravel(values).astype(float).tolist())
        return np.array(list(rinterface.evalr(f"as.double({{ {code} }})")))

    return evaluate


@pytest.fixture(scope="session")
def cmapss_datasets():
    """The study's four data sets, by name."""
    if not all(cmapss.find_subset_file(subset, None) for subset in cmapss.SUBSETS):
        skip_or_fail("C-MAPSS is not here. `harness reproduce table3 --search none` downloads it.")
    return {name: problem.data for name, problem in Study.from_file("table3").build_problems(None).items()}


def _draw_without_rendering(plot, *_):
    plot.draw(Figure())
    return {f"{plot.name}.{suffix}": b"not rendered" for suffix in ("png", "svg", "pdf")}


@cache
def _parse_cmapss_log(file, _content_hash, read_log=cmapss.read_log):
    return read_log(file)


def _read_cached_cmapss_log(file):
    return copy.deepcopy(_parse_cmapss_log(file, hash(file.read_bytes())))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Avoid new interpreters, threads, figure rendering and repeated parsing, except in tests marked `unpatched`."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("unpatched"):
            for name in THREAD_COUNT_VARIABLES:
                patch.delenv(name)
        else:
            patch.setattr(WorkerPool, "_start_server", start_fork_server)
            patch.setattr(writer, "_render_plot", _draw_without_rendering)
            patch.setattr(cmapss, "read_log", _read_cached_cmapss_log)
        return (yield)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def published_score_files():
    names = ([f"{subset}_results.csv.gz", f"{subset}_all_results.csv"] for subset in cmapss.SUBSETS)
    files = [find_data_file("tunability-paper", alternative_names, None) for alternative_names in names]
    if not all(files):
        skip_or_fail("The authors' scores are not here. docs/tunability-study.md says where they are.")
    return files


@pytest.fixture(scope="session")
def load_r_dataset(evaluate_r):
    """The complete rows of one of randomForestSRC's data sets. R keeps them too, as `d`."""
    import pandas as pd
    from rpy2 import rinterface

    def load(name):
        evaluate_r(f"data({name}, package = 'randomForestSRC'); d <- na.omit({name}); 0")
        columns = {}
        for column in rinterface.evalr("names(d)"):
            values, levels = (
                evaluate_r(f"d${column}"),
                list(rinterface.evalr(f"as.character(levels(d${column}))")),
            )
            columns[column] = pd.Categorical.from_codes(values.astype(int) - 1, levels) if levels else values
        return pd.DataFrame(columns)

    return load
