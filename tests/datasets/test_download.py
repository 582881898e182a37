"""Downloads from a loopback server that injects a configured sequence of faults."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.datasets import transfer
from harness.datasets.download import download_file
from harness.exceptions import SetupError

CONTENT = random.Random(1).randbytes(20 * transfer.CHUNK_BYTES)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class FaultInjectingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, offset = self.server, int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requested_offsets.append(offset)
        fault = server.faults.pop(0) if server.faults else "none"
        if "python-requests" in self.headers["User-Agent"]:
            fault = 403
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault.startswith("retry after "):
            self.send_response(429)
            self.send_header("Retry-After", fault.removeprefix("retry after "))
            return self.end_headers()
        if offset >= len(CONTENT):
            return self.send_error(416)
        offset = 0 if "no ranges" in fault else offset
        body = bytes(len(CONTENT)) if "corrupt" in fault else CONTENT[offset:]
        self.send_response(206 if offset else 200)
        if "no length" not in fault:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: 2 * transfer.CHUNK_BYTES] if "disconnect" in fault else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    monkeypatch.setattr(transfer, "RETRY_DELAYS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield http_server
        http_server.shutdown()


def download_with_faults(server, *faults):
    server.faults, server.requested_offsets = list(faults), []
    return download_file("set", "file", [f"http://127.0.0.1:{server.server_port}/file"], SHA256).read_bytes()


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        ([], [0]),
        ([503, 429, 500], [0, 0, 0, 0]),
        (["disconnect"] * 6, [0, 2, 4, 6, 8, 10, 12]),
        (["disconnect", "no ranges"], [0, 2]),
        (["disconnect", 416], [0, 2, 0]),
        (["corrupt, disconnect"], [0, 2, 0]),
        (["no length, disconnect"] * 5, [0, 2, 4, 6, 8, 10]),
        (["no length, corrupt"], [0, 20, 0]),
    ],
)
def test_retry_resumes_from_offset(server, faults, expected_offsets):
    assert download_with_faults(server, *faults) == CONTENT
    assert server.requested_offsets == [
        chunk_count * transfer.CHUNK_BYTES for chunk_count in expected_offsets
    ]


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ([404], "HTTP 404"),
        ([503] * 4, "HTTP 503"),
        (["corrupt"], "wrong checksum"),
        (["retry after 3600"], "retry after 3,600 s"),
        (["no ranges, disconnect"] * 4, "ChunkedEncodingError"),
    ],
)
def test_failed_download_reports_reason(server, faults, reason):
    with pytest.raises(SetupError, match=reason):
        download_with_faults(server, *faults)
    assert len(server.requested_offsets) == len(faults)


@pytest.mark.parametrize(
    ("header", "expected_delay"), [("17", 17), ("Fri, 31 Dec 1999 23:59:59 GMT", 0), ("soon", 0)]
)
def test_retry_waits_as_long_as_the_server_asks(server, monkeypatch, header, expected_delay):
    monkeypatch.setattr(transfer.time, "sleep", (delays := []).append)
    assert download_with_faults(server, f"retry after {header}") == CONTENT
    assert delays == [expected_delay]


def test_later_download_resumes_partial_file(server, capsys, monkeypatch):
    with pytest.raises(SetupError, match="HTTP 403"):
        download_with_faults(server, "disconnect", 403)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as in a terminal
    monkeypatch.setenv("TERM", "xterm")
    assert download_with_faults(server) == CONTENT
    assert server.requested_offsets == [2 * transfer.CHUNK_BYTES]
    assert "1.3/1.3 MB" in capsys.readouterr().err
