"""Put six data sets of Burk and others' survival benchmark, their splits and their scores in data/ beside this file.

The files are those of github.com/slds-lmu/paper_2023_survival_benchmark (GPL-3). The commit fixes their content.
"""

import shutil
from pathlib import Path

from harness.datasets.download import download_file, find_data_file

SOURCE = "burk-benchmark"
URL_PREFIX = (
    "https://raw.githubusercontent.com/slds-lmu/paper_2023_survival_benchmark/"
    "9d73e2805a19043caf6462a0edd32eb974ff25a4/"
)
DATASETS = ("cost", "gbsg", "lung", "uis", "veteran", "whas")
REMOTE_PATHS = {
    **{f"{name}.csv": f"datasets/{name}.csv" for name in DATASETS},
    **{f"{name}_splits.csv": f"resamplings/repeated_cv/{name}.csv" for name in DATASETS},
    "scores.csv": "results/production/scores.csv",
}


def fetch_files():
    """Return each file's path, after downloading those that are neither in $HARNESS_DATA nor in the cache."""
    return [
        find_data_file(SOURCE, [name], None) or download_file(SOURCE, name, [URL_PREFIX + remote_path], None)
        for name, remote_path in REMOTE_PATHS.items()
    ]


if __name__ == "__main__":
    data_directory = Path(__file__).with_name("data")
    data_directory.mkdir(exist_ok=True)
    for path in fetch_files():
        shutil.copyfile(path, data_directory / path.name)
