"""Small editions of CIFAR and MNIST, fetched from a local server and read."""

import gzip
import hashlib
import io
import itertools
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from distnet.data.cifar import Batch, Edition, load_edition
from distnet.data.download import Download, data_home, fetch
from distnet.data.mnist import FILES as MNIST_FILES
from distnet.data.mnist import Edition as MnistEdition
from distnet.data.mnist import load_edition as load_mnist
from distnet.errors import Refused

PLANES = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
COARSE_AND_FINE = np.array([[9, 1], [9, 0], [8, 0], [8, 1]], np.uint8)
RECORDS = np.hstack([COARSE_AND_FINE, PLANES.reshape(4, -1)])
FILES = {
    "a.bin": RECORDS[:2].tobytes(),
    "b.bin": RECORDS[2:3].tobytes(),
    "test.bin": RECORDS[3:].tobytes(),
    "names.txt": b"cat\ndog\n\n",
}


def sha1(content):
    return hashlib.sha1(content).hexdigest()


def make_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in {**FILES, "../unwanted": b"x"}.items():
            entry = tarfile.TarInfo(f"tiny-bin/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


ARCHIVE = make_archive()
CUT = 2**17
LARGE = np.random.default_rng(1).bytes(3 * CUT + 5)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        content = self.server.files.get(self.path, self.server.content)
        fault = self.server.faults.pop(0) if self.server.faults else None
        wanted = self.headers.get("Range", "bytes=0-") if self.server.has_ranges else "bytes=0-"
        start = int(wanted.removeprefix("bytes=").removesuffix("-"))
        self.server.starts.append(start)
        status = 416 if start and start >= len(content) else 206 if start else self.server.status
        self.send_response(fault if isinstance(fault, int) else status)
        self.send_header("Content-Length", str(len(content[start:])))
        self.end_headers()
        self.wfile.write(content[start : start + CUT] if fault == "cut" else content[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.content, server.files = 0, 200, ARCHIVE, {}
        server.faults, server.starts, server.has_ranges = [], [], True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTNET_DATA", str(tmp_path))
    return tmp_path / "tiny"


@pytest.fixture
def edition(server, home):
    def batch(name, records):
        return Batch(name, records, sha1(FILES[name]))

    return Edition(
        name="tiny",
        url=f"http://127.0.0.1:{server.server_port}/tiny.tar.gz",
        sha1=sha1(ARCHIVE),
        folder="tiny-bin",
        train=(batch("a.bin", 2), batch("b.bin", 1)),
        val=(batch("test.bin", 1),),
        names_file="names.txt",
        classes=2,
        label_bytes=2,
    )


def test_records_become_images_with_channels_last_and_fine_labels(edition, home):
    data = load_edition(edition)
    np.testing.assert_array_equal(data.train.inputs, PLANES[:3].transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(data.val.inputs, PLANES[3:].transpose(0, 2, 3, 1))
    assert (list(data.train.labels), list(data.val.labels)) == ([1, 0, 0], [1])
    assert data.class_names == ("cat", "dog")
    assert not (home / "unwanted").exists()


def test_eight_processes_that_start_together_download_once(edition, server):
    program = (
        "from distnet.data.cifar import *; print(flush=True); input(); "
        f"print(len(load_edition({edition!r}).train))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    processes = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write("go\n")
    assert [process.communicate(timeout=120)[0] for process in processes] == ["3\n"] * 8
    assert server.requests == 1


@pytest.mark.parametrize(
    ("status", "content", "reason"), [(200, b"other", "wrong checksum"), (404, b"", "404")]
)
def test_a_bad_download_is_refused_and_the_next_run_tries_again(
    edition, server, home, status, content, reason
):
    server.status, server.content = status, content
    with pytest.raises(Refused, match=reason):
        load_edition(edition)
    assert not (home / "tiny.tar.gz").exists()
    server.status, server.content = 200, ARCHIVE
    assert len(load_edition(edition).train) == 3


def test_offline_the_message_says_which_file_to_put_where(edition, server, home):
    server.shutdown()
    server.server_close()
    with pytest.raises(Refused) as caught:
        load_edition(edition)
    archive = home / "tiny.tar.gz"
    assert f"Get {edition.url} another way, put it at {archive}" in str(caught.value)

    archive.write_bytes(ARCHIVE[:-1])
    with pytest.raises(Refused, match="damaged or incomplete"):
        load_edition(edition)
    archive.write_bytes(ARCHIVE)
    assert len(load_edition(edition).train) == 3


@pytest.fixture
def large(server):
    server.content = LARGE
    return Download(f"http://127.0.0.1:{server.server_port}/large.bin", f"sha1:{sha1(LARGE)}")


@pytest.mark.parametrize(
    ("has_ranges", "starts"), [(True, [0, 0, CUT, CUT, 2 * CUT]), (False, [0] * 5)]
)
def test_a_download_outlasts_errors_and_goes_on_where_it_broke(
    large, server, home, has_ranges, starts
):
    server.faults, server.has_ranges = [503, "cut", 502, "cut"], has_ranges
    fetch(large, home)
    assert ((home / "large.bin").read_bytes(), server.starts) == (LARGE, starts)


def test_the_next_job_goes_on_with_a_download_that_was_given_up(large, server, home):
    server.faults = ["cut", *[503] * 20]
    with pytest.raises(Refused, match="503"):
        fetch(large, home)
    server.faults, server.starts = [], []
    fetch(large, home)
    assert ((home / "large.bin").read_bytes(), server.starts) == (LARGE, [CUT])


@pytest.mark.parametrize("left", [b"wrong", LARGE, LARGE + b"more"], ids=len)
def test_whatever_an_earlier_job_left_the_download_ends_right(large, home, left):
    home.mkdir()
    (home / "large.bin.unfinished").write_bytes(left)
    fetch(large, home)
    assert (home / "large.bin").read_bytes() == LARGE


def test_a_slow_download_shows_its_progress(large, home, monkeypatch, capsys):
    monkeypatch.setattr("time.monotonic", itertools.count(step=10).__next__)
    fetch(large, home)
    assert "large.bin: 0.3 of 0.4 MB at 0.01 MB/s, 0:00:21 left" in capsys.readouterr().err


def test_a_complete_folder_is_only_read(edition, server, home):
    (home / "tiny-bin").mkdir(parents=True)
    for name, content in FILES.items():
        (home / "tiny-bin" / name).write_bytes(content)
    load_edition(replace(edition, sha1="unused"))
    assert server.requests == 0
    assert [path.name for path in home.iterdir()] == ["tiny-bin"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        pytest.param("a.bin", FILES["a.bin"][:100], "it has 100 bytes", id="cut short"),
        pytest.param("a.bin", FILES["a.bin"][::-1], "its checksum is wrong", id="changed"),
        pytest.param("names.txt", b"cat", "it names 1 classes", id="names"),
    ],
)
def test_a_damaged_file_is_named_and_deleting_it_mends_it(edition, home, name, content, reason):
    load_edition(edition)
    path = home / "tiny-bin" / name
    path.write_bytes(content)
    with pytest.raises(Refused, match=f"{path} is damaged: {reason}"):
        load_edition(edition)
    path.unlink()
    assert len(load_edition(edition).train) == 3


def test_a_folder_that_cannot_be_made_is_refused(edition, home):
    home.write_text("a file is in the way")
    with pytest.raises(Refused, match="Set DISTNET_DATA"):
        load_edition(edition)


def test_without_the_variable_data_goes_to_the_users_cache(monkeypatch):
    monkeypatch.setenv("DISTNET_DATA", "")
    assert data_home().is_absolute()
    assert data_home().name == "distnet"


def test_after_distnet_fetch_a_job_needs_no_server(edition, server, home, run_ranks):
    program = (
        "from distnet.data.cifar import *; import distnet.cli, distnet.data; "
        f"distnet.data.SOURCES['tiny'] = lambda: load_edition({edition!r}); distnet.cli.main()"
    )
    config = "digits.yaml", "data={name: tiny}", "device=cpu"
    assert f"It is in {home}" in run_ranks(1, "-c", program, "fetch", *config).stdout
    server.status = 503
    small = "train.steps=1", "train.batch_size=2", "train.norm_group=1"
    run_ranks(2, "-c", program, "train", *config, *small)
    assert server.requests == 1


def test_mnists_files_are_fetched_once_checked_and_read(server, home):
    images, labels = PLANES[:, 0, :28, :28], np.array([1, 0, 0, 1], np.uint8)
    files = {}
    for name, array in zip(MNIST_FILES, (images, labels, images[:1], labels[:1]), strict=True):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        files[f"/{name}"] = gzip.compress(header + array.tobytes())
    server.files = files
    sums = tuple(hashlib.md5(content).hexdigest() for content in files.values())
    edition = MnistEdition("tiny", f"http://127.0.0.1:{server.server_port}", sums, ("a", "b"))
    for _ in range(2):
        data = load_mnist(edition)
        np.testing.assert_array_equal(data.train.inputs, images[..., None])
        assert (data.train.labels.tolist(), len(data.val), server.requests) == ([1, 0, 0, 1], 1, 4)
    (home / MNIST_FILES[1]).write_bytes(b"other")
    with pytest.raises(Refused, match=f"{MNIST_FILES[1]} is damaged"):
        load_mnist(edition)
