"""A command's output files. A command replaces and removes only files that it wrote, and never an input."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from harness.exceptions import InputError
from harness.fleet.joins.fleet_file import list_table_paths
from harness.runs.migrations import get_backup_directory_name
from harness.utils.atomic_write import write_files_atomically

RECORD_DIRECTORY = ".harness"
# By file name: the SHA-256 digests of the content that the command wrote. There are two during a replacement.
_RECORD_ADAPTER = TypeAdapter(dict[str, list[str]])


def _compute_digest(path: Path) -> str | None:
    """Return a regular file's SHA-256 digest, and None for anything else, which no command writes."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputWriter:
    """One command's output files in one directory. It owns a file while the content matches the recorded digest.

    Parameters
    ----------
    directory : Path or str
        The output directory, which is created on the first write.
    command : str
        The command's name. Each command has its own record of digests.
    inputs : iterable, default=()
        The command's inputs. Those that are paths of files are never replaced or removed, nor are
        the tables that a fleet file names.
    manifest : dict, default=None
        The run's manifest, if `directory` is a run directory.
    """

    def __init__(
        self,
        directory: Path | str,
        command: str,
        inputs: Iterable[object] = (),
        manifest: dict[str, Any] | None = None,
    ) -> None:
        self.directory, self.command, self.manifest = Path(directory), command, manifest
        self._input_paths = [
            Path(item) for item in inputs if isinstance(item, str | Path) and Path(item).is_file()
        ]
        self._input_paths += [table for path in self._input_paths for table in list_table_paths(path)]
        self._record_path = self.directory / RECORD_DIRECTORY / f"{command}.json"
        self._record = self._read_record()
        backup_name = manifest and not self._record_path.exists() and get_backup_directory_name(manifest)
        self._backup_directory = self.directory / backup_name if backup_name else None
        self._written_names: set[str] = set()

    @property
    def recorded_names(self) -> list[str]:
        """The names of the files that the command has written in the directory."""
        return list(self._record)

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write all of `files`, or none if one conflicts with an existing file or cannot be staged.

        Parameters
        ----------
        files : mapping of str to bytes
            The content, by file name.

        Raises
        ------
        InputError
            If a file exists with other content and this command does not own it.
        OSError
            If a file cannot be written, for example because the disk is full.
        """
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        existing = {
            name: _compute_digest(self.directory / name)
            for name in files
            if os.path.lexists(self.directory / name)
        }
        changed_names = [name for name in files if existing.get(name) != digests[name]]
        conflicts = [
            name for name in changed_names if name in existing and not self._is_owned(name, existing[name])
        ]
        backup_paths = {name: self._get_backup_path(name) for name in conflicts}
        self._record_path.parent.mkdir(parents=True, exist_ok=True)
        for name, backup_path in backup_paths.items():
            backup_path.parent.mkdir(exist_ok=True)
            (self.directory / name).rename(backup_path)
        # Both digests are recorded first, so that either version is recognized after a crash between the renames.
        self._write_with_record(
            {}, {name: [*self._record.get(name, []), digests[name]] for name in changed_names}
        )
        self._write_with_record(
            {self.directory / name: files[name] for name in changed_names},
            {name: [digests[name]] for name in changed_names},
        )
        self._written_names |= set(files)

    def remove_stale(self) -> None:
        """Remove the files that an earlier invocation of the command wrote and this one did not."""
        for name in self._record.keys() - self._written_names:
            if self._is_owned(name, _compute_digest(self.directory / name)):
                (self.directory / name).unlink()
            del self._record[name]
        self._write_with_record({}, {})

    def _is_input(self, name: str) -> bool:
        return (self.directory / name).exists() and any(
            map((self.directory / name).samefile, self._input_paths)
        )

    def _is_owned(self, name: str, digest: str | None) -> bool:
        return digest in self._record.get(name, []) and not self._is_input(name)

    def _get_backup_path(self, name: str) -> Path:
        """Return where a conflicting file moves to. Raise InputError unless the run predates the record."""
        if self._is_input(name):
            reason = "it is an input"
        elif name in self._record:
            reason = "it has been changed since harness wrote it"
        elif self._backup_directory and not os.path.lexists(self._backup_directory / name):
            return self._backup_directory / name
        else:
            reason = f"`{self.command}` has no record of writing it"
        raise InputError(
            f"{self.directory / name} already exists and cannot be replaced: {reason}. "
            "Move it, or choose another --out."
        )

    def _read_record(self) -> dict[str, list[str]]:
        try:
            record = _RECORD_ADAPTER.validate_json(self._record_path.read_bytes())
        except FileNotFoundError, ValidationError:
            return {}
        return {name: digests for name, digests in record.items() if Path(name).name == name}

    def _write_with_record(self, contents: dict[Path, bytes], record_updates: dict[str, list[str]]) -> None:
        """Write `contents` and the updated record as one batch."""
        record = self._record | record_updates
        write_files_atomically(contents | {self._record_path: json.dumps(record, indent=1).encode()})
        self._record = record
