"""The event files hold the metrics, and tell TensorBoard what a resumed run replaces."""

import errno
import math
import struct
import sys

import pytest

import distnet as dn
from distnet.runs.logs import logger
from distnet.runs.trackers.tensorboard import TensorBoard

tensorboardX = pytest.importorskip("tensorboardX")


def events(folder):
    """A record is a length, its checksum, that many bytes, and their checksum."""
    for path in sorted(folder.glob("*tfevents*")):
        content = path.read_bytes()
        while content:
            [length] = struct.unpack_from("<Q", content)
            yield tensorboardX.proto.event_pb2.Event.FromString(content[12 : 12 + length])
            content = content[16 + length :]


def scalars(folder):
    """As TensorBoard has them: every start but the first purges from its step on."""
    found, has_started = [], False
    for event in events(folder):
        if event.session_log.status == event.session_log.START:
            found = [scalar for scalar in found if scalar[0] < event.step or not has_started]
            has_started = True
        found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return found


def test_finite_numbers_can_be_read_as_soon_as_they_are_given(tmp_path):
    board = TensorBoard(tmp_path / "events", 0)
    board.log({"step": 10, "loss": 0.5, "loss_scale": 1024, "lr": math.nan})
    board.log({"step": 10, "val_loss": 0.25, "val_auroc": None})
    expected = [(10, "train/loss", 0.5), (10, "train/loss_scale", 1024), (10, "val/loss", 0.25)]
    assert scalars(tmp_path / "events") == expected
    board.end("finished")


def test_a_resumed_run_replaces_the_steps_after_its_checkpoint(tmp_path):
    for first_step, steps, loss in ((0, [1, 2, 3, 4], 1), (2, [3], 2)):
        board = TensorBoard(tmp_path, first_step)
        for step in steps:
            board.log({"step": step, "loss": loss})
        board.end("finished")
    assert [(step, loss) for step, _, loss in scalars(tmp_path)] == [(1, 1), (2, 1), (3, 2)]


def test_a_full_disk_ends_the_events_with_one_warning(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    board, warnings = TensorBoard(tmp_path, 0), []
    monkeypatch.setattr(tensorboardX.RecordWriter, "write", fail)
    monkeypatch.setattr(logger, "warning", warnings.append)
    for step in (1, 2):
        board.log({"step": step, "loss": 1})
    board.end("finished")
    assert ["No space left" in warning for warning in warnings] == [True]


def test_without_the_library_the_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(dn.Refused, match=r"distnet\[tensorboard\]"):
        TensorBoard(tmp_path, 0)
