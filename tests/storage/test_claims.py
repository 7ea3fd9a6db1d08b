"""Who may write to a remote folder, when a job is started again."""

import errno
import fcntl

import pytest

from distnet.comm.discovery import Attempt
from distnet.errors import Failed, Refused
from distnet.runs.storage import lease
from distnet.runs.storage.folder_server import keep_folders, kept_folder
from distnet.runs.storage.lock import Lock, is_locked
from distnet.runs.storage.object_store import ObjectStore
from distnet.runs.storage.remote import KEEPER_VARIABLE


def test_a_restart_takes_over_at_once_and_the_earlier_rank_writes_no_more(tmp_path, monkeypatch):
    def claimed(restarts):
        for name, value in Attempt("job", restarts).as_variables().items():
            monkeypatch.setenv(name, value)
        bucket = ObjectStore(f"local://{tmp_path}/run")
        bucket.claim()
        return bucket

    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)
    monkeypatch.setattr(lease, "WATCH_SECONDS", 3600)
    earlier, later = claimed(0), claimed(1)
    later.write("logs/file", b"later")
    with pytest.raises(Failed, match="taken over"):
        earlier.write("logs/file", b"earlier")
    later.release()
    assert (later.names(""), later.read("logs/file")) == ([], b"later")


def test_a_lease_that_nobody_renews_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)
    monkeypatch.setattr(lease, "WATCH_SECONDS", 0.1)
    dead, second = ObjectStore(f"local://{tmp_path}"), ObjectStore(f"local://{tmp_path}")
    dead.claim()
    second.claim()
    with pytest.raises(Failed, match="taken over"):
        dead.remove("file")


@pytest.mark.parametrize("whole_reads", [0, 1])
def test_a_lease_that_is_read_while_it_is_rewritten_is_not_taken(
    tmp_path, monkeypatch, whole_reads
):
    """Some file systems empty a file before they fill it."""
    monkeypatch.setattr(lease, "RENEW_SECONDS", 3600)
    monkeypatch.setattr(lease, "POLL_SECONDS", 0)
    living, second = ObjectStore(f"local://{tmp_path}"), ObjectStore(f"local://{tmp_path}")
    living.claim()
    whole = living.read(lease.NAME)
    contents = iter([*[whole] * whole_reads, b""])
    monkeypatch.setattr(second, "read", lambda _: next(contents, whole))
    with pytest.raises(Refused, match="Another job"):
        second.claim()
    living.release()


def test_a_lease_that_stays_cut_short_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "WATCH_SECONDS", 0.1)
    (tmp_path / lease.NAME).write_bytes(b'{"hol')
    bucket = ObjectStore(f"local://{tmp_path}")
    bucket.claim()
    bucket.release()
    assert bucket.names("") == []


def test_a_lock_that_could_not_be_taken_is_not_held(tmp_path, monkeypatch):
    def broken(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(fcntl, "flock", broken)
    lock = Lock(tmp_path)
    with pytest.raises(OSError, match="Input/output"):
        lock.acquire()
    assert not lock.is_held


def test_a_launcher_holds_the_lock_for_its_latest_rank_and_against_other_jobs(tmp_path):
    def rank_of(keeper):
        return kept_folder(keeper[KEEPER_VARIABLE], "run")

    keeper = keep_folders("127.0.0.1", tmp_path.joinpath)
    earlier, later = rank_of(keeper), rank_of(keeper)
    earlier.claim()
    later.claim()
    with pytest.raises(Failed, match="taken over"):
        earlier.write("file", b"earlier")
    with pytest.raises(Refused, match="Another job"):
        rank_of(keep_folders("127.0.0.1", tmp_path.joinpath)).claim()
    later.write("file", b"later")
    later.release()
    assert ((tmp_path / "run/file").read_bytes(), is_locked(tmp_path / "run")) == (b"later", False)
