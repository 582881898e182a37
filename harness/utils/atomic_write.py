"""Atomic file writes: a path holds either its previous content or all of the new content."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_SUFFIX = ".harness-unfinished"


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file under a temporary name, and then rename them all, in order.

    A rename needs no free space, so a full disk leaves every destination unchanged.

    Parameters
    ----------
    contents : mapping of Path to bytes
        The new content of each destination. Its directory must exist.

    Raises
    ------
    OSError
        If a file cannot be written. `filename` is its destination, and no temporary file remains.
    """
    temporary_paths = {path: path.with_name(path.name + TEMPORARY_SUFFIX) for path in contents}
    try:
        for path, temporary_path in temporary_paths.items():
            with _attribute_errors_to(path), temporary_path.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, temporary_path in temporary_paths.items():
            with _attribute_errors_to(path):
                temporary_path.replace(path)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace one file atomically.

    Parameters
    ----------
    path : Path
        The destination. Its directory must exist.
    content : bytes
        The new content.

    Raises
    ------
    OSError
        If the file cannot be written. `path` is then unchanged.
    """
    write_files_atomically({path: content})


@contextmanager
def _attribute_errors_to(path: Path) -> Iterator[None]:
    """Set `filename` on an OSError, since ENOSPC has none and other errors name the temporary file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise
