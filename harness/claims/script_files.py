"""The files that are copied for a claim's script, and their hashes."""

import hashlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.exceptions import InputError

MAX_COPY_BYTES = 10**9
MAX_COPY_FILE_COUNT = 20_000
EXCLUDED_DIRECTORY_NAMES = {".git", ".hg", ".svn", ".Rproj.user", "__pycache__", "node_modules"}
# A directory that holds one of these is a virtual environment, a conda environment or a tool's cache.
EXCLUDED_DIRECTORY_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def compute_file_hash(path: Path) -> str:
    """Return the abbreviated SHA-256 of the file at `path`, as a fingerprint stores it."""
    with path.open("rb") as file:
        return f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest():.16}"


def list_copied_paths(directory: Path, excluded_directories: Collection[Path] = ()) -> list[Path]:
    """List the subdirectories and regular files to copy, following symbolic links.

    Parameters
    ----------
    directory : Path
        The directory to copy.
    excluded_directories : collection of Path, optional
        Resolved paths to omit, besides version control data, environments and caches.

    Returns
    -------
    list of Path
        Relative to `directory`. A directory precedes its content.

    Raises
    ------
    InputError
        If there are more than `MAX_COPY_FILE_COUNT` entries or `MAX_COPY_BYTES` bytes.
    """
    paths, byte_count = [], 0
    for path in _iter_paths(directory, {directory.resolve(), *excluded_directories}):
        paths.append(path.relative_to(directory))
        byte_count += path.stat().st_size if path.is_file() else 0
        if byte_count > MAX_COPY_BYTES or len(paths) > MAX_COPY_FILE_COUNT:
            raise InputError(
                f"A script runs in a copy of {directory}, which exceeds the limit of {MAX_COPY_BYTES:,} bytes "
                f"or {MAX_COPY_FILE_COUNT:,} files at {paths[-1]}. Give the script and its data their own directory."
            )
    return paths


def _iter_paths(directory: Path, excluded_directories: set[Path]) -> Iterator[Path]:
    """Walk `directory`. Its ancestors are among `excluded_directories`, so a cycle of links ends."""
    for path in sorted(directory.iterdir()):
        if path.is_file():
            yield path
        elif (
            path.is_dir()
            and path.name not in EXCLUDED_DIRECTORY_NAMES
            and path.resolve() not in excluded_directories
            and not any((path / marker).exists() for marker in EXCLUDED_DIRECTORY_MARKERS)
        ):
            yield path
            yield from _iter_paths(path, excluded_directories | {path.resolve()})


def copy_paths(paths: Sequence[Path], source_directory: Path, target_directory: Path) -> None:
    """Copy the result of `list_copied_paths`. A link becomes a copy, so a write never reaches its target."""
    target_directory.mkdir()
    for path in paths:
        if (source_directory / path).is_dir():
            (target_directory / path).mkdir()
        else:
            shutil.copy2(source_directory / path, target_directory / path)
