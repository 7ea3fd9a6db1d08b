"""Small runs for the tests of resuming and stopping."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import distnet as dn
from benchmarks.kills import descendants
from tests import forks
from tests.conftest import BIN

# An epoch is 11 steps. Dropout, augmentation, momentum and batch norm all have a part in it.
SMALL = (
    "digits.yaml",
    "model.widths=[8]",
    "schedule=constant",
    "device=cpu",
    "train.steps=12",
    "train.eval_every=1",
    "checkpoint.every=4",
    "out=run",
)
PATIENCE_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Trains the small run in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *overrides, **options: dn.train(SMALL[0], [*SMALL[1:], *overrides], **options)


@pytest.fixture
def start(tmp_path, request):
    """Starts ``distnet train`` on the small run, and gives its process.

    Under the mark ``forks`` that is a client of ``tests/forks``, which must not be signalled.
    """
    may_fork = request.node.get_closest_marker("forks")
    started = []

    def start(*arguments, launcher=()):
        ranks = forks.SERVERS if launcher else 1
        python = forks.python(os.environ, ranks) if may_fork else [sys.executable]
        process = subprocess.Popen(
            [*launcher, *python, "-m", "distnet", "train", *SMALL, *arguments],
            cwd=tmp_path,
            env={**os.environ, "PATH": os.pathsep.join([str(BIN), os.environ["PATH"]])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            for pid in [*descendants(process.pid), process.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.communicate()
