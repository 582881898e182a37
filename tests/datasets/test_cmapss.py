import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from harness.datasets import cmapss
from harness.exceptions import InputError, SetupError

LIFETIMES = [3, 5, 6]
LOG_TEXT = "".join(
    f"{unit} {cycle} {f'{unit * 100 + cycle} ' * 24} \n"
    for unit, lifetime in enumerate(LIFETIMES, 1)
    for cycle in range(1, lifetime + 1)
)


def parse_log(text, name="train_FD001.txt"):
    Path(name).write_text(text)
    return cmapss.read_log(Path(name))


def summarize_dataset(data):
    return data.features[:, 0].tolist(), data.time.tolist(), data.event.tolist()


def test_datasets_have_paper_shapes(cmapss_datasets):
    shapes = [(len(data), data.event.sum(), data.feature_count) for data in cmapss_datasets.values()]
    assert shapes == [(100, 83, 16), (260, 216, 24), (100, 63, 16), (249, 145, 24)]
    assert cmapss_datasets["FD002"].names[3:6] == ("sensor_1", "sensor_10", "sensor_11")


def test_censoring_and_landmark_select_expected_rows():
    build_dataset = partial(cmapss.build_engine_dataset, parse_log(LOG_TEXT))
    assert summarize_dataset(build_dataset(censor_at=5)) == ([103, 205, 305], [3, 5, 5], [True, True, False])
    assert summarize_dataset(build_dataset(landmark=3)) == ([203, 303], [2, 3], [True, True])


def test_engines_in_test_file_are_censored():
    assert not cmapss.build_engine_dataset(parse_log(LOG_TEXT, "test_FD001.txt")).event.any()


@pytest.mark.parametrize(
    "text", ["", "unit cycle\n" + LOG_TEXT, LOG_TEXT[:-30], LOG_TEXT.replace("203", "nan")]
)
def test_malformed_file_raises(text):
    with pytest.raises(InputError, match="26 numbers a line"):
        parse_log(text)


@pytest.fixture
def serve_archives(tmp_path, monkeypatch):
    """An empty data cache, and a loopback server with a synthetic archive."""
    server_directory = tmp_path / "served"
    server_directory.mkdir()
    with zipfile.ZipFile(server_directory / "good.zip", "w") as archive:
        archive.writestr("train_FD001.txt", LOG_TEXT)
    (server_directory / "bad.zip").write_text("not the archive")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=server_directory)
    )
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.delenv("HARNESS_DATA", raising=False)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))

    def set_archive_urls(*names):
        metadata = {
            "archive": "CMAPSSData.zip",
            "sha256": hashlib.sha256((server_directory / "good.zip").read_bytes()).hexdigest(),
            "addresses": [f"http://127.0.0.1:{server.server_port}/{name}" for name in names],
            "rows": {"FD001": sum(LIFETIMES)},
        }
        monkeypatch.setattr(cmapss, "get_source_metadata", lambda _: metadata)

    yield set_archive_urls
    server.shutdown()


def test_download_falls_back_to_mirror_and_is_cached(serve_archives):
    serve_archives("missing.zip", "bad.zip", "good.zip")
    np.testing.assert_equal(cmapss.load_training_log("FD001"), parse_log(LOG_TEXT))
    serve_archives()
    assert len(cmapss.load_training_log("FD001").unit) == sum(LIFETIMES)


def test_failed_download_reports_manual_path(serve_archives, tmp_path):
    serve_archives("missing.zip", "bad.zip")
    with pytest.raises(SetupError, match="wrong checksum") as raised:
        cmapss.load_training_log("FD001")
    archive_path = tmp_path / "cache/data/cmapss/CMAPSSData.zip"
    assert f"save it as {archive_path}" in str(raised.value)
    assert not list(archive_path.parent.iterdir())
    (tmp_path / "served/good.zip").rename(archive_path)
    assert len(cmapss.load_training_log("FD001").unit) == sum(LIFETIMES)


def test_truncated_file_raises(serve_archives, tmp_path):
    serve_archives()
    Path("train_FD001.txt").write_text("".join(LOG_TEXT.splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="14 rows and this one 13"):
        cmapss.load_training_log("FD001", tmp_path)
