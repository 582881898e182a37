"""Download the real data that the tests read into the cache, skipping files that are already available."""

import itertools
import runpy
import shutil
from pathlib import Path
from urllib.request import urlopen

from harness.datasets import cmapss, public
from harness.datasets.download import (
    download_file,
    fetch_data_file,
    find_data_file,
    get_data_directories,
    get_source_metadata,
)

CACHE_DIRECTORY = get_data_directories(None)[-1]
SCANIA_SAMPLE_FILE = "readouts_header_and_one_row.csv"

for subset in cmapss.SUBSETS:
    cmapss.load_training_log(subset)
    name = f"{subset}_all_results.csv"
    if not find_data_file("tunability-paper", [name, f"{subset}_results.csv.gz"], None):
        download_file(
            "tunability-paper", name, [get_source_metadata("tunability-paper")["prefix"] + name], None
        )

# The official test reads the archive's other files too.
if not find_data_file("cmapss", ["RUL_FD004.txt"], None):
    archive = find_data_file("cmapss", [get_source_metadata("cmapss")["archive"]], None)
    shutil.unpack_archive(archive, CACHE_DIRECTORY / "cmapss")

for dataset in ("hnei", "azure"):
    for name in get_source_metadata(dataset)["sha256"]:
        fetch_data_file(dataset, name, None)

if not find_data_file("scania", [SCANIA_SAMPLE_FILE], None):
    (CACHE_DIRECTORY / "scania").mkdir(parents=True, exist_ok=True)
    with urlopen(get_source_metadata("scania")["prefix"] + public.SCANIA_READOUTS) as readouts:
        (CACHE_DIRECTORY / "scania" / SCANIA_SAMPLE_FILE).write_bytes(b"".join(itertools.islice(readouts, 2)))

runpy.run_path(str(Path(__file__).parents[1] / "examples/burk/fetch_data.py"))["fetch_files"]()

if not find_data_file("randomForestSRC", ["peakVO2.csv"], None):
    script = runpy.run_path(str(Path(__file__).parents[1] / "examples/ggrandomforests/write_data.py"))
    script["export_peak_vo2"](CACHE_DIRECTORY / "randomForestSRC")
