"""A reader that goes away costs no work, and causes no traceback."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import BIN

TRAIN = "train", "digits.yaml", "model=mlp", "train.steps=2", "device=cpu", "out=run"


@pytest.fixture
def unread(tmp_path):
    """Runs a command whose output, and unless it is asked for its errors too, nobody reads."""

    def unread(*arguments, stderr=subprocess.STDOUT):
        source, inlet = os.pipe()
        os.close(source)
        with os.fdopen(inlet) as pipe:
            return subprocess.run(
                [sys.executable, "-m", "distnet", *arguments],
                cwd=tmp_path,
                env={**os.environ, "PATH": os.pathsep.join([str(BIN), os.environ["PATH"]])},
                stdout=pipe,
                stderr=stderr,
                timeout=240,
                check=False,
            )

    return unread


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_run_finishes(unread, tmp_path, workers):
    assert unread(*TRAIN, "--workers", workers).returncode == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["state"] == "finished"
    if workers == "1":
        np.save(tmp_path / "x.npy", np.zeros((2000, 8, 8, 1), np.uint8))
        result = unread("predict", "run", "x.npy", stderr=subprocess.PIPE)
        assert (result.returncode, result.stderr) == (0, b"")


def test_a_command_that_only_prints_ends_quietly_and_a_refusal_keeps_its_code(unread):
    result = unread("--help", stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")
    assert unread("nothing").returncode == 2


def test_output_that_is_lost_on_a_full_disk_is_a_failure():
    command = f"'{sys.executable}' -m distnet --version > /dev/full"
    result = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr == "Cannot write to standard output: No space left on device.\n"
