"""A local copy of a file at a URL is whole, and is all that its folder holds."""

import os

import pytest
from fsspec.implementations.local import LocalFileSystem

from distnet.errors import Refused
from distnet.runs.storage.copies import local_copy


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTNET_DATA", str(tmp_path / "data"))
    (tmp_path / "weights").write_bytes(b"first")
    return tmp_path / "weights"


def test_a_copy_that_does_not_reach_the_disk_is_not_kept(source, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(Refused, match=r"Cannot download .*No space"):
        local_copy(f"local://{source}")
    assert not list(tmp_path.glob("data/weights/*/*-weights*"))


def test_a_download_removes_what_a_killed_one_has_left(source):
    first = local_copy(f"local://{source}")
    left = first.with_name(f".{first.name}.distnet-1.part")
    left.write_bytes(b"fir")
    source.write_bytes(b"the second")
    assert local_copy(f"local://{source}").read_bytes() == b"the second"
    assert not left.exists()


def test_a_download_that_breaks_is_tried_again(source, monkeypatch, capsys):
    get_file, faults = LocalFileSystem.get_file, [ConnectionResetError("reset")] * 2

    def flaky(*arguments, **options):
        if faults:
            raise faults.pop()
        get_file(*arguments, **options)

    monkeypatch.setattr(LocalFileSystem, "get_file", flaky)
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert local_copy(f"local://{source}").read_bytes() == b"first"
    assert capsys.readouterr().err.count("Trying again") == 2
