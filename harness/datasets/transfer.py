"""Resumable download of one URL to a file, with retries."""

import contextlib
import hashlib
import logging
import time
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path

import requests
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from harness.utils.paths import DISTRIBUTION_NAME

# Seconds before each retry. An attempt that extends the file restarts the sequence.
RETRY_DELAYS = (1.0, 2.0, 4.0)
MAX_ATTEMPTS = 100
# If Retry-After asks for more, the download fails, so that the next URL is tried.
MAX_RETRY_AFTER_SECONDS = 300
READ_TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 16
RETRYABLE_STATUS_CODES = {408, 416, 429, 500, 502, 503, 504}


class TransferError(Exception):
    """A download attempt failed. `retryable` is whether another could succeed, after `min_delay` seconds."""

    def __init__(self, reason: str, retryable: bool, min_delay: float = 0) -> None:
        super().__init__(reason)
        self.retryable, self.min_delay = retryable, min_delay


def transfer_file(url: str, partial_path: Path, sha256: str | None) -> None:
    """Download `url` to `partial_path`, resuming from its current size. A failure keeps the bytes received."""
    delays, max_size = iter(RETRY_DELAYS), _get_file_size(partial_path)
    for attempt in range(1, MAX_ATTEMPTS + 1):
        try:
            return _attempt_transfer(url, partial_path, sha256)
        except TransferError as failure:
            if _get_file_size(partial_path) > max_size:
                delays, max_size = iter(RETRY_DELAYS), _get_file_size(partial_path)
            if not failure.retryable or attempt == MAX_ATTEMPTS or (delay := next(delays, None)) is None:
                raise
            delay = max(delay, failure.min_delay)
            logging.getLogger("harness").warning("%s. Retrying in %g s.", failure, delay)
            time.sleep(delay)


def _get_file_size(partial_path: Path) -> int:
    return partial_path.stat().st_size if partial_path.exists() else 0


def _attempt_transfer(url: str, partial_path: Path, sha256: str | None) -> None:
    offset = _get_file_size(partial_path)
    # Zenodo rejects the default User-Agent of requests. Ranges count encoded bytes, so compression is disabled.
    headers = {
        "User-Agent": f"{DISTRIBUTION_NAME}/{version(DISTRIBUTION_NAME)}",
        "Accept-Encoding": "identity",
    }
    headers |= {"Range": f"bytes={offset}-"} if offset else {}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=READ_TIMEOUT_SECONDS) as response:
            if response.status_code in (HTTPStatus.OK, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                partial_path.unlink(missing_ok=True)
                offset = 0
            if not response.ok:
                raise _build_status_error(response)
            _append_response(response, partial_path, offset)
    except requests.RequestException as error:
        raise TransferError(
            type(error).__name__, not isinstance(error, requests.exceptions.SSLError)
        ) from None
    with partial_path.open("rb") as file:
        checksum_matches = sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest())
    if checksum_matches:
        return
    # Without a length, a closed connection looks like the end of the file. If it was, resuming gets HTTP 416.
    if "Content-Length" not in response.headers and _get_file_size(partial_path) > offset:
        raise TransferError("wrong checksum, or a truncated response", retryable=True)
    partial_path.unlink()
    raise TransferError("wrong checksum", retryable=offset > 0)


def _build_status_error(response: requests.Response) -> TransferError:
    reason, delay = f"HTTP {response.status_code}", 0.0
    with contextlib.suppress(InvalidHeader):
        delay = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    if delay > MAX_RETRY_AFTER_SECONDS:
        return TransferError(f"{reason}; the server asks to retry after {delay:,.0f} s", retryable=False)
    return TransferError(reason, response.status_code in RETRYABLE_STATUS_CODES, delay)


def _append_response(response: requests.Response, partial_path: Path, offset: int) -> None:
    content_length, console = response.headers.get("Content-Length", ""), Console(stderr=True)
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    with (
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
        partial_path.open("ab") as file,
    ):
        task = progress.add_task(
            "", total=offset + int(content_length) if content_length.isdigit() else None, completed=offset
        )
        for chunk in response.iter_content(CHUNK_BYTES):
            progress.advance(task, file.write(chunk))
