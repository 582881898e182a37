"""The time and memory of whole commands, on small and large inputs, as Markdown tables.

    ./run python benchmarks/commands.py [--long] [--baseline CHECKOUT] [NAME ...]

Each command runs in a new process, into a new directory. A run that compiled kernels is repeated, unless the case
is about compiling or has a budget. Progress goes to standard error. The exit status is 1 if a case failed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from command_cases import DEFAULT_CASES, LONG_CASES
from command_inputs import MissingDataError, write_inputs
from tabulate import tabulate

from harness.utils.paths import get_cache_directory

CASES = DEFAULT_CASES | LONG_CASES
# A short command is repeated until it has run for this long, and its fastest run is reported.
MIN_MEASUREMENT_SECONDS = 2.0
# A child inherits its parent's peak memory, so it is started from this small process.
LAUNCHER_SCRIPT = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", sum(usage[:2]), usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(bool(status))
"""
TWO_CALLS_SCRIPT = """import harness, shutil, time
for _ in range(2):
    shutil.rmtree("runs", ignore_errors=True)
    start_time = time.perf_counter()
    harness.{}
print(time.perf_counter() - start_time)
"""
COMMAND_CAPTION = (
    "Each command from start to exit. CPU seconds include the worker processes, and peak memory is that of the "
    "largest process. The Python column times the same job as a second call in one interpreter."
)
PEER_CAPTION = (
    "The same files in a scikit-survival script. For `predict` it loads a forest of the same size and computes the "
    "survival curves, and for `evaluate` it computes the C-index alone."
)
BASELINE_CAPTION = "The same commands in the baseline checkout, each with a model that it trained."


class Measurement(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float
    output_tokens: list[str]


def run_python(arguments, environment):
    """Run the interpreter once, and measure it. Raise CalledProcessError if it fails."""
    for directory in ("runs", "output"):
        shutil.rmtree(directory, ignore_errors=True)
    start_time = time.perf_counter()
    *output_tokens, cpu_seconds, peak_megabytes = subprocess.run(
        [sys.executable, "-Sc", LAUNCHER_SCRIPT, sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    ).stdout.split()
    return Measurement(
        float(cpu_seconds), time.perf_counter() - start_time, float(peak_megabytes), output_tokens
    )


def count_compiled_kernels():
    return sum(1 for _ in (get_cache_directory() / "kernels").rglob("*.nbc"))


def measure_warm(arguments, environment):
    """Return the run with the least CPU time. The first is discarded if it compiled a kernel."""
    kernel_count = count_compiled_kernels()
    runs = [run_python(arguments, environment)]
    if count_compiled_kernels() > kernel_count:
        runs.clear()
    while sum(run.wall_seconds for run in runs) < MIN_MEASUREMENT_SECONDS:
        runs.append(run_python(arguments, environment))
    return min(runs)


def measure_command(name, environment):
    """Measure the command of the case `name`, and keep its output directory as models/NAME."""
    case = CASES[name]
    write_inputs(case.command_line)
    arguments = ["-m", "harness", *case.command_line.split()]
    if case.is_cold:
        with tempfile.TemporaryDirectory() as empty_cache:
            measurement = run_python(arguments, environment | {"HARNESS_CACHE": empty_cache})
    elif "--budget" in arguments:  # the budget determines its time, with or without compiling
        measurement = run_python(arguments, environment)
    else:
        measurement = measure_warm(arguments, environment)
    if Path("output").exists():
        shutil.move("output", Path("models", name))
    return measurement


def measure_case(name):
    """Return the command's measurement, the Python call's seconds and the peer's CPU seconds, or None for either."""
    case, measurement = CASES[name], measure_command(name, {})
    python_seconds = peer_seconds = None
    if case.python_call:
        script = TWO_CALLS_SCRIPT.format(case.python_call)
        python_seconds = float(run_python(["-c", script], {}).output_tokens[-1])
    if case.peer_script:
        write_inputs(case.peer_script)
        peer_seconds = measure_warm(["-c", case.peer_script], {}).cpu_seconds
    return measurement, python_seconds, peer_seconds


def measure_baseline(name, checkout):
    """Return the CPU seconds of the case in another checkout, or None if it fails there."""
    python_path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    with chdir("baseline"):
        try:
            return measure_command(name, {"PYTHONPATH": python_path}).cpu_seconds
        except subprocess.CalledProcessError:
            return None


def list_prerequisites(name):
    """Return the cases whose output the case `name` reads."""
    return re.findall(r"models/(\S+)", CASES[name].command_line)


def print_table(caption, headings, rows):
    def format_value(value):
        return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}"

    if rows:
        cells = [
            [task, *("" if value is None else format_value(value) for value in values)]
            for task, *values in rows
        ]
        alignment = ["left", *["right"] * (len(headings) - 1)]
        print(
            caption,
            tabulate(cells, headings, "pipe", disable_numparse=True, colalign=alignment),
            "",
            sep="\n\n",
        )


def run_cases(names, baseline):
    """Measure the cases in the working directory, and print the tables. Return whether none failed."""
    rows, peer_rows, baseline_rows, omissions, has_failed = [], [], [], {}, False
    for name in names:
        if omitted := omissions.keys() & list_prerequisites(name):
            omissions[name] = f"it needs the case {omitted.pop()}"
            continue
        try:
            (cpu_seconds, wall_seconds, megabytes, _), python_seconds, peer_seconds = measure_case(name)
        except MissingDataError as error:
            omissions[name] = str(error)
            continue
        except subprocess.CalledProcessError as error:
            print(f"{name} failed:", error.stderr, error.stdout, sep="\n", file=sys.stderr)
            omissions[name], has_failed = "it failed", True
            continue
        task = CASES[name].task
        rows.append([task, wall_seconds, cpu_seconds, megabytes, python_seconds])
        print(f"{name}: {wall_seconds:.1f} s, {cpu_seconds:.1f} CPU s, {megabytes:.0f} MB", file=sys.stderr)
        if peer_seconds:
            peer_rows.append([task, cpu_seconds, peer_seconds, peer_seconds / cpu_seconds])
        if baseline and (baseline_seconds := measure_baseline(name, baseline)):
            baseline_rows.append([task, cpu_seconds, baseline_seconds, baseline_seconds / cpu_seconds])
    headings = ["Task", "Elapsed seconds", "CPU seconds", "Peak memory (MB)", "Seconds in Python"]
    print_table(COMMAND_CAPTION, headings, rows)
    for caption, other, comparison_rows in [
        (PEER_CAPTION, "scikit-survival", peer_rows),
        (BASELINE_CAPTION, "baseline", baseline_rows),
    ]:
        headings = ["Task", "CPU seconds, harness", f"CPU seconds, {other}", "Times faster"]
        print_table(caption, headings, comparison_rows)
    for name, reason in omissions.items():
        print(f"The case {name} was not measured: {reason}.")
    return not has_failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", choices=CASES, metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--long", action="store_true", help="add the slow cases, which need ./run --models")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="compare with this checkout")
    options = parser.parse_args()
    requested_names = options.names or (CASES if options.long else DEFAULT_CASES)
    names = dict.fromkeys(
        name for requested in requested_names for name in [*list_prerequisites(requested), requested]
    )
    baseline = options.baseline and options.baseline.resolve()
    # A cold case has an empty cache, but must not download its data again.
    data_directory = os.environ.get("HARNESS_DATA") or get_cache_directory() / "data"
    os.environ["HARNESS_DATA"] = str(Path(data_directory).resolve())
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for models_directory in ("models", "baseline/models"):
            Path(models_directory).mkdir(parents=True)
        return 0 if run_cases(names, baseline) else 1


if __name__ == "__main__":
    sys.exit(main())
