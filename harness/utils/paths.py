"""Locations of the package's resource files and of the user's cache."""

import logging
import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
DISTRIBUTION_NAME = "rsf-harness"


def get_resource_path(relative_path: str) -> Path:
    """Return the path of a resource: inside the package when installed, beside it in a checkout.

    Parameters
    ----------
    relative_path : str
        A path that starts with r/, configs/ or data/.

    Returns
    -------
    Path
        The absolute path, which is not checked for existence.
    """
    installed_directory = PACKAGE_DIRECTORY / "shipped"
    return (installed_directory if installed_directory.is_dir() else PACKAGE_DIRECTORY.parent) / relative_path


def get_cache_directory() -> Path:
    """Return a writable directory for compiled kernels and downloads, creating it if necessary.

    Returns
    -------
    Path
        $HARNESS_CACHE or the platform's user cache. If that is not writable, a directory under the system's
        temporary directory that only this user can access.
    """
    # RuntimeError: the user has no home directory at all.
    with suppress(OSError, RuntimeError):
        directory = Path(os.environ.get("HARNESS_CACHE") or user_cache_path("harness").expanduser())
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK | os.X_OK):
            return directory
    return _create_fallback_cache(Path(tempfile.gettempdir()))


@cache
def _create_fallback_cache(parent: Path) -> Path:
    """Create or reuse a private directory. Cached kernels are executable code, so no other user may write to it."""
    directory = parent / f"harness-cache-{os.getuid()}"
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700)
    status = directory.lstat()
    is_private = status.st_uid == os.getuid() and stat.S_IMODE(status.st_mode) & 0o777 == 0o700
    if not (stat.S_ISDIR(status.st_mode) and is_private):
        directory = Path(tempfile.mkdtemp(prefix="harness-cache-", dir=parent))
    logging.getLogger("harness").warning(
        "The cache directory is not writable, so %s is used. Set HARNESS_CACHE to choose another.", directory
    )
    return directory
