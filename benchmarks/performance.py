"""Measure everything on docs/performance.md in one run, and write the page's tables.

    ./run pip install --no-deps comprisk==0.8.0 rftvc==0.3.0    # comprisk asks for an older Numba, and works with ours
    ./run python benchmarks/performance.py

It needs Linux and an otherwise idle machine. Each result is saved, and the page rewritten, as soon as it is measured.
The exit status is 1 if a measurement failed.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
import traceback
import warnings
from importlib.metadata import version
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each measurement is forked, which is safe from one thread

import forests
import psutil
from tabulate import tabulate

from harness.utils.atomic_write import write_atomically

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
PAGE = REPOSITORY_ROOT / "docs" / "performance.md"
PEER_CASES = [
    *((name, "real") for name in ("FD001", "FD002", "flchain", "support2", "hdfail")),
    *(
        (shape, ties)
        for shape in ("1000x50", "10000x20", "100000x20", "1000000x20")
        for ties in ("light", "heavy")
    ),
]
OPTION_CASES = [
    *(
        (job, name, "real", overrides)
        for job, overrides in [
            ("Every cut, `nsplit=0`", {"nsplit": 0}),
            ("Split rule `logrankscore`", {"splitrule": "logrankscore"}),
            ("Split rule `bs.gradient`", {"splitrule": "bs.gradient"}),
        ]
        for name in ("FD002", "flchain")
    ),
    *(("Factors", name, "factors", {}) for name in ("veteran", "support2")),
    *(("Competing risks", name, "causes", {"splitrule": "logrankCR"}) for name in ("follic", "10000x20")),
]
IMPORTANCE_CASES = [("veteran", "factors"), ("colon", "factors"), ("follic", "causes")]
MEMORY_CASES = [("10000x20", "light", 500), ("100000x20", "light", 50), ("1000000x20", "light", 10)]
DATA_COLUMNS = ["Data", "Training rows", "Features"]
PEER_TABLE_COLUMNS = {
    "speed": [
        *DATA_COLUMNS,
        "Seconds in harness",
        *(f"Times faster than {peer}" for peer in (*forests.BINNED_PEERS, "the fastest exact library")),
    ],
    "accuracy": [
        *DATA_COLUMNS,
        "Trees",
        *(f"C-index of {name}" for name in ("harness", *forests.BINNED_PEERS)),
    ],
}


def describe_machine():
    cpu_info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu_info)
    instructions = (
        "AVX-512" if "avx512f" in cpu_info else "AVX2 but not AVX-512" if "avx2" in cpu_info else "no AVX2"
    )
    r_script = 'for (name in c("randomForestSRC", "ranger")) cat(name, paste0(packageVersion(name), "\\n"))'
    versions = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in ("numba", "rftvc", "comprisk", "scikit-survival")),
        *subprocess.check_output(["Rscript", "-e", r_script], text=True).splitlines(),
    ]
    return (
        f"- Machine: {model[1] if model else platform.machine()}, with {instructions}, "
        f"{os.process_cpu_count()} logical cores and {psutil.virtual_memory().total / 2**30:.0f} GB of memory, "
        f"under Linux.\n- Versions: {', '.join(versions)}."
    )


def measure_commands(*arguments):
    """Return the Markdown that commands.py prints, which names any case that failed."""
    command = [sys.executable, Path(__file__).with_name("commands.py"), *arguments]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if "|" not in process.stdout:
        raise ChildProcessError(f"commands.py printed no table, and exited with status {process.returncode}.")
    return process.stdout.strip()


def list_measurements(is_quick):
    """Return (section, function, arguments) for each measurement, in the order of the page's rows."""
    measurements = [("machine", describe_machine, ())]
    for section, function, cases in [
        ("peers", forests.measure_peer_row, PEER_CASES),
        ("options", forests.measure_option_row, OPTION_CASES),
        ("options", forests.measure_importance_row, IMPORTANCE_CASES),
        ("memory", forests.measure_memory_row, MEMORY_CASES),
    ]:
        measurements += [(section, function, case) for case in (cases[:1] if is_quick else cases)]
    return [*measurements, ("commands", measure_commands, ("help",) if is_quick else ())]


def format_table(rows, columns=None):
    columns = columns or list(rows[0])
    alignment = ["left" if column in ("Job", "Data") else "right" for column in columns]
    cells = [[row[column] for column in columns] for row in rows]
    return tabulate(cells, columns, "pipe", disable_numparse=True, colalign=alignment)


def write_page(path, measurements, results):
    """Replace the text between each ``<!-- NAME -->`` and ``<!-- end -->`` of the page with that of `results`."""
    blocks = {}
    for section in dict.fromkeys(section for section, *_ in measurements):
        keys = [make_key(*measurement) for measurement in measurements if measurement[0] == section]
        values = [results[key] for key in keys if key in results]
        if values and section == "peers":
            blocks |= {name: format_table(values, columns) for name, columns in PEER_TABLE_COLUMNS.items()}
        elif values:
            blocks[section] = values[0] if isinstance(values[0], str) else format_table(values)

    def replace_block(match):
        return f"<!-- {match[1]} -->\n\n{blocks.get(match[1], 'Not measured.')}\n\n<!-- end -->"

    text = re.sub(r"<!-- (\w+) -->.*?<!-- end -->", replace_block, PAGE.read_text(), flags=re.DOTALL)
    write_atomically(path, text.encode())


def make_key(section, function, arguments):
    return " ".join(map(str, (section, *arguments)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "filters", nargs="*", metavar="WORD", help="measure only the keys that have one of these words"
    )
    parser.add_argument(
        "--resume", action="store_true", help="keep the saved results, and measure what is missing"
    )
    parser.add_argument(
        "--quick", action="store_true", help="try one small case of each kind, and keep the page"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("runs/performance"), help="the directory for the results"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "No tree can split")
    options.out.mkdir(parents=True, exist_ok=True)
    results_path = options.out / "results.json"
    # A partial run must not replace the page's tables.
    page = options.out / PAGE.name if options.quick or options.filters else PAGE
    results = json.loads(results_path.read_text()) if options.resume else {}
    measurements, failed_keys = list_measurements(options.quick), []
    for section, function, arguments in measurements:
        key, start_time = make_key(section, function, arguments), time.perf_counter()
        if key in results or (options.filters and set(options.filters).isdisjoint(key.split())):
            continue
        try:
            results[key] = function(*arguments)
        except Exception:
            traceback.print_exc()
            failed_keys.append(key)
            continue
        print(f"{key} ({time.perf_counter() - start_time:.0f} s): {results[key]}", flush=True)
        write_atomically(results_path, json.dumps(results, indent=1).encode())
        write_page(page, measurements, results)
    write_page(page, measurements, results)
    print(f"Wrote {page}.", *(f"Failed: {key}" for key in failed_keys), sep="\n")
    return bool(failed_keys)


if __name__ == "__main__":
    sys.exit(main())
