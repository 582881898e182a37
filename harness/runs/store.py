"""A run on disk: its manifest, and a Parquet part for each finished task."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from harness.exceptions import InputError
from harness.runs.manifest import (
    MANIFEST_FILE_NAME,
    create_manifest,
    find_difference,
    read_manifest,
    serialize_settings,
)
from harness.runs.migrations import check_resumable, compute_task_key
from harness.runs.outputs import OutputWriter
from harness.runs.tasks import Task
from harness.utils.atomic_write import TEMPORARY_SUFFIX, write_atomically

LOCK = ".lock"


def read_part(path: Path) -> pa.Table | None:
    """Read one task's result, or return None if it is absent or damaged."""
    try:
        return pq.ParquetFile(pa.py_buffer(path.read_bytes()), page_checksum_verification=True).read()
    except FileNotFoundError:
        return None
    except pa.ArrowException, OSError:
        logging.getLogger("harness").warning("%s is damaged. Resuming the run computes it again.", path)
        return None


def read_rows(directory: Path, table: str) -> pd.DataFrame:
    """Read every row that the run in `directory` stores under `table`, in no particular order."""
    parts = map(read_part, sorted((directory / table).glob("*.parquet")))
    return concatenate_parts([part for part in parts if part is not None])


def concatenate_parts(parts: list[pa.Table]) -> pd.DataFrame:
    """Return the rows of all parts, with the union of their columns."""
    return pa.concat_tables(parts, promote_options="permissive").to_pandas() if parts else pd.DataFrame()


class SupersedingPolicy(Protocol):
    """Lets a new run take over a directory that holds a run with other settings."""

    def can_supersede(
        self, directory: Path, stored_settings: dict[str, Any], settings: dict[str, Any]
    ) -> bool:
        """Return whether the run with `settings` may take over `directory`. This must not write."""

    def supersede(self, directory: Path) -> None:
        """Preserve the stored run's outputs and delete its task results. The directory is locked."""


class RunStore:
    """The one writer of a run directory. It creates the run, or resumes one that has the same settings.

    Parameters
    ----------
    directory : Path
        Empty, absent, or holding this run.
    command : str
        The command whose outputs are recorded.
    settings : dict
        All that determines the results, as JSON values and `Location`s.
    versions : dict of str to str
        The software in use, which the manifest records.
    inputs : iterable
        Any paths among these are never overwritten.
    policy : SupersedingPolicy, optional
        Without one, a run with other settings is always refused.

    Raises
    ------
    InputError
        If the directory holds other files or another run, or another process is writing to it.
    """

    def __init__(
        self,
        directory: Path,
        command: str,
        settings: dict[str, Any],
        versions: dict[str, str],
        inputs: Iterable[object] = (),
        policy: SupersedingPolicy | None = None,
    ) -> None:
        self.directory, self._policy = directory, policy
        directory.mkdir(parents=True, exist_ok=True)
        self._open_manifest(settings)  # before the lock, which would leave a file in a foreign directory
        self._lock = FileLock(directory / LOCK, timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another command is writing to {directory}. Wait, or choose another --out."
            ) from None
        try:
            if (stored := self._open_manifest(settings)) is None:
                assert policy
                policy.supersede(directory)
                stored = create_manifest()
            manifest = stored | {"settings": serialize_settings(settings, directory)}
            if versions not in stored["versions"]:
                manifest["versions"] = [*stored["versions"], versions]
            if manifest != stored:
                write_atomically(directory / MANIFEST_FILE_NAME, json.dumps(manifest, indent=2).encode())
            self.format_version = stored["format"]
            self.outputs = OutputWriter(directory, command, inputs, manifest)
        except BaseException:
            self.close()
            raise

    def _open_manifest(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """Return the stored manifest, a new one if the directory is empty, or None if its run is to be superseded."""
        file_names = {path.name for path in self.directory.iterdir()} - {
            MANIFEST_FILE_NAME + TEMPORARY_SUFFIX
        }
        if LOCK in file_names and not (self.directory / LOCK).stat().st_size:
            file_names.remove(LOCK)
        if not file_names:
            return create_manifest()
        if MANIFEST_FILE_NAME not in file_names:
            raise InputError(
                f"{self.directory} holds files that are not a run's. Choose a new or empty --out."
            )
        manifest = read_manifest(self.directory)
        check_resumable(self.directory, manifest["format"], settings)
        if difference := find_difference(manifest["settings"], settings):
            if self._policy and self._policy.can_supersede(self.directory, manifest["settings"], settings):
                return None
            raise InputError(f"{self.directory} holds another run: {difference}. Choose another --out.")
        return manifest

    def close(self) -> None:
        """Release the directory's lock."""
        self._lock.release()

    def compute_key(self, task: Task) -> str:
        """Return the key under which this run stores the result of `task`."""
        return compute_task_key(task, self.format_version)

    def load_part(self, table: str, key: str) -> pa.Table | None:
        """Return the stored part, or None if it is absent or damaged."""
        return read_part(self.directory / table / f"{key}.parquet")

    def save_part(self, table: str, key: str, part: pa.Table) -> None:
        """Store a part atomically, with page checksums."""
        content = pa.BufferOutputStream()
        pq.write_table(part, content, compression="zstd", write_page_checksum=True)
        (self.directory / table).mkdir(exist_ok=True)
        write_atomically(self.directory / table / f"{key}.parquet", content.getvalue().to_pybytes())
