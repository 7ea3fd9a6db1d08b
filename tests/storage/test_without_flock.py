"""File systems on which flock fails, as with 524 on Cray's DVS and ENOLCK on some NFS mounts."""

import errno
import fcntl
import hashlib
import os
import subprocess

import numpy as np
import pytest

from distnet.backends.cpu.toolchain import find_compiler
from distnet.data.download import Download, fetch
from distnet.errors import Failed, Refused
from distnet.runs.storage import lease
from distnet.runs.storage.lock import Lock, is_locked
from tests.data.test_download import LARGE, server  # noqa: F401

FAILING_FLOCK = "#include <errno.h>\nint flock(int file, int kind) { errno = 524; return -1; }"
COMMANDS = """
from distnet.cli import app
for command in [
    "pack samples.npz packed.h5",
    "train digits.yaml model=mlp data.path=packed.h5 train.steps=2 train.batch_size=16 out=run",
    "predict run samples.npz --out predictions.h5",
]:
    assert not app(command.split(), standalone_mode=False)
"""


@pytest.fixture(params=[524, errno.ENOLCK])
def no_flock(request, monkeypatch):
    def fail(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", fail)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.01)
    monkeypatch.setattr(lease, "POLL_SECONDS", 0.01)


def test_a_lease_keeps_a_second_job_out(no_flock, tmp_path):
    first, second = Lock(tmp_path), Lock(tmp_path)
    first.acquire()
    with pytest.raises(Refused, match="Another job"):
        second.acquire()
    assert is_locked(tmp_path)
    first.release()
    assert not is_locked(tmp_path)
    second.acquire()
    second.release()


def test_a_host_with_locks_respects_the_lease_of_one_without(no_flock, tmp_path, monkeypatch):
    first = Lock(tmp_path)
    first.acquire()
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    with pytest.raises(Refused, match="Another job"):
        Lock(tmp_path).acquire()
    first.release()


@pytest.mark.parametrize(
    ("mount", "is_leased"),
    [
        ("lustre mds:/a rw,localflock", True),
        ("nfs host:/a rw,nolock,local_lock=all", True),
        ("nfs4 host:/a rw,local_lock=none", False),
    ],
)
def test_a_lock_that_other_hosts_cannot_see_has_a_lease(tmp_path, monkeypatch, mount, is_leased):
    device = tmp_path.stat().st_dev
    (tmp_path / "mounts").write_text(f"9 1 {os.major(device)}:{os.minor(device)} / /a rw - {mount}")
    monkeypatch.setattr("distnet.locks.MOUNTS", tmp_path / "mounts")
    lock = Lock(tmp_path)
    lock.acquire()
    assert (tmp_path / lease.NAME).exists() == is_leased
    lock.release()


def test_a_frozen_job_loses_its_lease_and_leaves_its_successors(no_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)
    monkeypatch.setattr(lease, "WATCH_SECONDS", 0.05)
    frozen, successor = Lock(tmp_path), Lock(tmp_path)
    frozen.acquire()
    successor.acquire()
    with pytest.raises(Failed, match="taken over"):
        frozen.confirm()
    frozen.release()
    assert is_locked(tmp_path)
    successor.release()


def test_data_is_downloaded(no_flock, server, tmp_path):  # noqa: F811
    server.content, url = LARGE, f"http://127.0.0.1:{server.server_port}/large.bin"
    fetch(Download(url, f"sha1:{hashlib.sha1(LARGE).hexdigest()}"), tmp_path)
    assert (tmp_path / "large.bin").read_bytes() == LARGE


@pytest.mark.skipif(find_compiler() is None, reason="needs a C compiler")
def test_packing_compiling_training_and_predicting_work(tmp_path, run_ranks):
    """HDF5 calls the C library's flock, so that is the one which fails here."""
    library = tmp_path / "flock.so"
    command = f"{find_compiler()} -shared -fPIC -x c - -o flock.so"
    subprocess.run(command, shell=True, cwd=tmp_path, input=FAILING_FLOCK.encode(), check=True)
    x = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    np.savez(tmp_path / "samples.npz", x=x, y=np.arange(40) % 2)
    env = {"LD_PRELOAD": str(library), "DISTNET_CACHE": str(tmp_path / "cache")}
    run_ranks(1, "-c", COMMANDS, env=env)
    assert (tmp_path / "predictions.h5").exists()
    assert any(tmp_path.glob("cache/*/*"))
    assert not (tmp_path / "run" / lease.NAME).exists()
