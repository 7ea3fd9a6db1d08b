"""Opening the data may take any time, but ends with a message once it gets nowhere."""

import os
import threading
import time

import numpy as np
import pytest

import distnet as dn

CONFIG = {"model": "mlp", "train": {"batch_size": 4, "steps": 1}, "comm": {"timeout": "0.5s"}}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    dn.comm.lifetime.set_timeout(300)


class Samples:
    def __init__(self, wait):
        self.wait = wait

    def __len__(self):
        return 20

    def __getitem__(self, row):
        self.wait(row)
        return np.full(3, row % 2, np.float32), row % 2


def test_a_sample_that_never_comes_is_named():
    released = threading.Event()

    def poll(row):
        while row == 5 and not released.wait(0.01):
            pass

    with pytest.raises(dn.Failed, match=r"Reading data\[5\] has got nowhere for 0.5 s"):
        dn.train(CONFIG, data=Samples(poll))
    released.set()


def test_a_file_that_never_opens_ends_the_job():
    os.mkfifo("table.csv")
    with pytest.raises(dn.Failed, match="has got nowhere"):
        dn.train({**CONFIG, "data": {"path": "table.csv"}})
    os.close(os.open("table.csv", os.O_WRONLY | os.O_NONBLOCK))


def test_slow_reads_that_go_on_are_waited_for():
    unread = set(range(20))

    def slow_at_first(row):
        time.sleep(0.05 * (row in unread))
        unread.discard(row)

    assert dn.train(CONFIG, data=Samples(slow_at_first)).summary["state"] == "finished"
