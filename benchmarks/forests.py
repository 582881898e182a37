"""The measurements of one forest that performance.py tabulates. Each `measure_*_row` returns one table row.

Every measurement runs in a forked process on one thread, and is in CPU seconds.
"""

import ctypes
import math
import multiprocessing
import resource
import signal
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers
import psutil
from tasks import load_task

from harness.forest.hyperparameters import Hyperparameters
from harness.metrics.concordance import compute_wolbers_times, concordance_index

TREE_COUNT = 500
DEFAULTS = Hyperparameters(TREE_COUNT, ntime=150)  # R's
BINNED_PEERS = {"rftvc": peers.run_rftvc, "comprisk": peers.run_comprisk}
# save.memory changes no prediction, but can change the time severalfold either way.
RFSRC_RUNNERS = peers.run_rfsrc, peers.run_rfsrc_saving_memory
EXACT_PEERS = [
    *(("randomForestSRC", runner) for runner in RFSRC_RUNNERS),
    ("ranger", peers.run_ranger),
    ("scikit-survival", peers.run_scikit_survival),
]
# From this many rows, one tree of an exact peer takes longer than the whole benchmark allows.
MAX_EXACT_PEER_ROW_COUNT = 500_000
# A call is repeated, and a forest is enlarged, until it takes this long.
MIN_MEASUREMENT_SECONDS = 0.3
# An exact peer is stopped this long after twice its fixed cost.
TIMEOUT_SECONDS = 6
# Rows times mtry times trees, of the forests whose C-index is compared.
CINDEX_WORK = 2_000_000
HANG_TIMEOUT_SECONDS = 600


class Timing(NamedTuple):
    seconds: float
    is_lower_bound: bool = False
    cindex: float = math.nan


def call_in_subprocess(function, cpu_timeout=0.0):
    """Return `function()` from a forked process, or None once it has used `cpu_timeout` seconds, if not 0."""

    def send_result():
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, cpu_timeout)
        sender.send(function())

    receiver, sender = multiprocessing.Pipe(False)
    process = multiprocessing.get_context("fork").Process(target=send_result)
    process.start()
    sender.close()
    try:
        if not receiver.poll(HANG_TIMEOUT_SECONDS):
            raise TimeoutError(f"The measurement did not end within {HANG_TIMEOUT_SECONDS} s.")
        return receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode == -signal.SIGPROF:
            return None
        raise ChildProcessError(f"The measurement ended with exit code {process.exitcode}.") from None
    finally:
        process.kill()
        process.join()


def get_cpu_seconds():
    """Return the process's CPU time. While a CPU timer runs, `time.process_time` advances only at clock ticks."""
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def measure_min_seconds(function):
    """Return the minimum CPU seconds of repeated calls, and the last result."""
    durations = []
    while sum(durations) < MIN_MEASUREMENT_SECONDS:
        start_time = get_cpu_seconds()
        result = function()
        durations.append(get_cpu_seconds() - start_time)
    return min(durations), result


def measure_call(runner, task, params, cpu_timeout):
    """Return the timing of one forest and its C-index for the first cause, or None after `cpu_timeout`."""

    def measure():
        seconds, hazards = measure_min_seconds(partial(runner, task, params))
        test_data = task.test_data
        ranked_time = compute_wolbers_times(test_data.time, test_data.status > 1)
        return Timing(
            seconds, cindex=concordance_index(ranked_time, test_data.status == 1, hazards.sum(axis=1), True)
        )

    return call_in_subprocess(measure, cpu_timeout)


def measure_forest(runner, task, params, first_tree_count=1, may_stop=False):
    """Estimate the time of `params.ntree` trees, as a fixed cost plus a cost per tree.

    The fixed cost is the time of one tree that cannot split. The forest is enlarged from `first_tree_count` trees
    until its trees outweigh the noise in that. The C-index is that of the first forest.
    """
    stump = measure_call(
        runner, task, params._replace(ntree=1, nodesize=len(task.data)), may_stop * TIMEOUT_SECONDS
    )
    if stump is None:
        return Timing(TIMEOUT_SECONDS, is_lower_bound=True)
    fixed_seconds, tree_count, estimate = stump.seconds, first_tree_count, None
    timeout, min_seconds = 2 * fixed_seconds + TIMEOUT_SECONDS, max(MIN_MEASUREMENT_SECONDS, fixed_seconds)
    while timing := measure_call(runner, task, params._replace(ntree=tree_count), may_stop * timeout):
        tree_seconds = timing.seconds - fixed_seconds
        seconds = fixed_seconds + tree_seconds * params.ntree / tree_count
        estimate = (estimate or timing)._replace(seconds=seconds)
        if tree_count == params.ntree or tree_seconds >= min_seconds:
            return estimate
        growth_factor = 1.5 * min_seconds / max(tree_seconds, fixed_seconds / 5)
        tree_count = min(params.ntree, math.ceil(tree_count * growth_factor))
    return Timing(fixed_seconds + (timeout - fixed_seconds) * params.ntree / tree_count, is_lower_bound=True)


@cache
def warm_up(runner, kind="light", params=DEFAULTS):
    """Compile or load what `runner` needs in this process, so that no fork is timed doing it."""
    for name in ("100x6", "1200x6"):
        runner(load_task(name, kind), params._replace(ntree=2))
    task = load_task("100x6", kind)
    concordance_index(task.test_data.time, task.test_data.event, task.test_data.time, True)


def format_number(value):
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_speedup(peer, harness_timing):
    if peer.is_lower_bound and peer.seconds <= TIMEOUT_SECONDS:
        return "timed out"
    return "over " * peer.is_lower_bound + format_number(peer.seconds / harness_timing.seconds)


def describe_data(name, kind, data):
    simulated = {"light": "Simulated, continuous", "heavy": "Simulated, discrete"}.get(kind, "Simulated")
    label = simulated if name[0].isdigit() else name
    return {"Data": label, "Training rows": f"{len(data):,}", "Features": str(data.feature_count)}


def measure_peer_row(name, kind):
    """Compare the default forest with every peer."""
    for runner in (peers.run_harness, peers.run_comprisk, *(runner for _, runner in EXACT_PEERS)):
        warm_up(runner)  # not rftvc, which compiles nothing, and whose threads would not survive a fork
    task = load_task(name, kind)
    work_per_tree = len(task.data) * DEFAULTS.resolve_mtry(task.data.feature_count)
    tree_count = int(np.clip(CINDEX_WORK // work_per_tree, 2, DEFAULTS.ntree))
    harness_timing = measure_forest(peers.run_harness, task, DEFAULTS, tree_count)
    row = describe_data(name, kind, task.data) | {
        "Seconds in harness": format_number(harness_timing.seconds),
        "Trees": str(tree_count),
        "C-index of harness": f"{harness_timing.cindex:.3f}",
    }
    for library, runner in BINNED_PEERS.items():
        peer = measure_forest(runner, task, DEFAULTS, tree_count)
        row[f"Times faster than {library}"] = format_speedup(peer, harness_timing)
        row[f"C-index of {library}"] = f"{peer.cindex:.3f}"
    speedup = "not run"
    if len(task.data) <= MAX_EXACT_PEER_ROW_COUNT:
        peer, library = min(
            (measure_forest(runner, task, DEFAULTS, may_stop=True), library)
            for library, runner in EXACT_PEERS
        )
        speedup = format_speedup(peer, harness_timing) + f" ({library})" * (not peer.is_lower_bound)
    return row | {"Times faster than the fastest exact library": speedup}


def format_rfsrc_row(job, name, kind, data, harness_timing, peer):
    return {
        "Job": job,
        **describe_data(name, kind, data),
        "Seconds in harness": format_number(harness_timing.seconds),
        "Times faster than randomForestSRC": format_speedup(peer, harness_timing),
    }


def measure_option_row(job, name, kind, overrides):
    """Compare a forest with randomForestSRC's, after asserting that they agree on small data of its kind."""
    params, small_kind = DEFAULTS._replace(**overrides), "light" if kind == "real" else kind
    warm_up(peers.run_harness, small_kind, params)
    arguments = load_task("100x6", small_kind), params._replace(ntree=5)
    for runner in RFSRC_RUNNERS:
        np.testing.assert_allclose(peers.run_harness(*arguments), runner(*arguments), atol=1e-10)
    task = load_task(name, kind)
    peer = min(measure_forest(runner, task, params, may_stop=True) for runner in RFSRC_RUNNERS)
    return format_rfsrc_row(job, name, kind, task.data, measure_forest(peers.run_harness, task, params), peer)


def measure_importance_row(name, kind):
    """Compare fitting and permutation importance with randomForestSRC, after asserting that they agree."""
    task, runners = load_task(name, kind), (peers.compute_harness_importance, peers.compute_rfsrc_importance)
    np.testing.assert_allclose(*(runner(task, DEFAULTS._replace(ntree=20)) for runner in runners), atol=1e-10)
    harness_timing, peer = (
        Timing(measure_min_seconds(partial(runner, task, DEFAULTS))[0]) for runner in runners
    )
    return format_rfsrc_row("Permutation importance", name, kind, task.data, harness_timing, peer)


def measure_memory_row(name, kind, tree_count):
    """Measure the peak memory that fitting and predicting add to a process that holds the data."""

    def measure_megabytes():
        ctypes.CDLL(None).malloc_trim(0)  # otherwise reuse of freed pages would hide a small forest's memory
        peers.run_harness(small_task, DEFAULTS._replace(ntree=2))  # a fork maps the libraries' pages again
        initial_bytes = psutil.Process().memory_info().rss
        Path("/proc/self/clear_refs").write_text("5")  # reset the peak resident size
        peers.run_harness(task, DEFAULTS._replace(ntree=tree_count))
        peak_bytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        return (peak_bytes - initial_bytes) / 2**20

    warm_up(peers.run_harness)
    small_task, task = load_task("100x6", "light"), load_task(name, kind)
    megabytes = format_number(call_in_subprocess(measure_megabytes))
    return describe_data(name, kind, task.data) | {
        "Trees": str(tree_count),
        "Peak added memory (MB)": megabytes,
    }
