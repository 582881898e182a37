"""Local lookup and download of a data set's files."""

import hashlib
import logging
import os
import tomllib
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.exceptions import InputError, SetupError
from harness.utils.paths import get_cache_directory, get_resource_path


def get_source_metadata(dataset: str) -> dict[str, Any]:
    """Return the URLs, checksums and sizes of `dataset`."""
    return tomllib.loads(get_resource_path("data/sources.toml").read_text())[dataset]


def get_data_directories(data_dir: Path | str | None) -> list[Path]:
    """Return the directories to search, in order. The last is the cache, which receives downloads."""
    if data_dir is not None and not Path(data_dir).is_dir():
        raise InputError(f"The data directory {data_dir} does not exist.")
    candidates = (data_dir, os.environ.get("HARNESS_DATA"), get_cache_directory() / "data")
    return [Path(directory) for directory in candidates if directory]


def find_data_file(dataset: str, file_names: list[str], data_dir: Path | str | None) -> Path | None:
    """Return the first of `file_names` found in a data directory or its subdirectory `dataset`, or None."""
    search_paths = (
        search_path
        for directory in get_data_directories(data_dir)
        for search_path in (directory / dataset, directory)
    )
    return next(
        (
            search_path / file_name
            for search_path in search_paths
            for file_name in file_names
            if (search_path / file_name).is_file()
        ),
        None,
    )


def download_file(dataset: str, file_name: str, urls: list[str], sha256: str | None) -> Path:
    """Download a file into the cache from the first of `urls` whose content matches `sha256`.

    Raises
    ------
    SetupError
        If every URL fails. The message says where to save the file manually.
    """
    from harness.datasets.transfer import TransferError, transfer_file

    directory = get_data_directories(None)[-1] / dataset
    partial_directory = get_cache_directory() / "downloading"
    failures = []
    for required_directory in (directory, partial_directory):
        required_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(partial_directory / f"{dataset}.lock"):
        for url in urls:
            if (directory / file_name).exists():  # another process has downloaded it
                return directory / file_name
            logging.getLogger("harness").warning("Downloading %s", url)
            partial_path = partial_directory / hashlib.sha256(url.encode()).hexdigest()[:16]
            try:
                transfer_file(url, partial_path, sha256)
                return partial_path.replace(directory / file_name)
            except TransferError as failure:
                failures.append(f"  {url} ({failure})")
    raise SetupError(
        "\n".join([f"{file_name} is not on this machine, and could not be downloaded from:", *failures])
        + f"\nGet it another way and save it as {directory / file_name}, or name its directory with --data-dir."
    )


def fetch_data_file(dataset: str, file_name: str, data_dir: Path | str | None) -> Path:
    """Return the path of one file of a data set that is published as separate files, downloading it if absent."""
    metadata = get_source_metadata(dataset)
    return find_data_file(dataset, [file_name], data_dir) or download_file(
        dataset, file_name, [metadata["prefix"] + file_name], metadata["sha256"][file_name]
    )
