"""Streamed samples train as resident ones do, and a bad one loses no work."""

import json
import threading
import time

import numpy as np
import pytest
from PIL import Image

import distnet as dn
from benchmarks.kills import outcome_of
from distnet.data.reading import Readers
from distnet.training import usage
from distnet.training.experiment import prepare

pytestmark = pytest.mark.forks

STREAMED = "data.memory=1"
COMMAND = "-m", "distnet", "train", "digits.yaml", "model.widths=[8]", "device=cpu"
PHOTOS = "data.path=photos", "train.batch_size=16", "train.steps=9"


def weights(result):
    return (result.out / "model.safetensors").read_bytes()


@pytest.mark.parametrize("more", [(), ("train.micro_batch=48",), ("data.balance=true",)])
def test_streaming_changes_no_bit(train, device, more):
    settings = f"device={device}", "engine.deterministic=true", "train.steps=25", *more
    resident, streamed = train(*settings), train(*settings, STREAMED, "out=streamed")
    assert weights(resident) == weights(streamed)
    assert resident.summary["val_auroc"] == streamed.summary["val_auroc"]


def test_only_what_fits_is_resident():
    assert prepare("digits.yaml", ["data.memory=130kB"]).data.is_resident
    assert not prepare("digits.yaml", ["data.memory=110kB"]).data.is_resident


RECORDING = """
import json, distnet as dn
digits, seen = dn.data.SOURCES["digits"](), []

class Recording:
    def __len__(self):
        return len(digits.train)
    def __getitem__(self, row):
        seen.append(int(row))
        return digits.train.inputs[row], digits.train.labels[row]

def note(line):
    assert dn.comm.world().rank == 0

settings = ["model.widths=[8]", "device=cpu", "train.steps=4", "train.eval_every=null"]
data = Recording(), list(zip(digits.val.inputs, digits.val.labels))
dn.train("digits.yaml", [*settings, "out=resident"], data=data, callbacks=[note])

from distnet.training.trainer import Trainer
read_data = Trainer.read_data
Trainer.read_data = lambda *arguments: (seen.clear(), read_data(*arguments))
dn.train("digits.yaml", [*settings, "out=streamed", "data.memory=1"], data=data)
open(f"seen-{dn.comm.world().rank}.json", "w").write(json.dumps(seen))
"""


def test_each_rank_reads_only_its_own_samples(run_ranks, tmp_path):
    run_ranks(2, "-c", RECORDING)
    batches = [dn.data.Sampler(1433, 128).indices(step) for step in range(8)]
    for rank in range(2):
        seen = set(json.loads((tmp_path / f"seen-{rank}.json").read_text()))
        own = np.array(batches)[:, 64 * rank :][:, :64]
        assert set(own[:4].ravel()) <= seen <= set(own.ravel())
    models = [(tmp_path / x / "model.safetensors").read_bytes() for x in ("resident", "streamed")]
    assert models[0] == models[1]


class Faulty:
    """The digits, of which one can turn into NaN once training has begun."""

    def __init__(self, part, pause=0.0):
        self.part, self.pause, self.bad_row, self.has_begun = part, pause, None, False

    def __len__(self):
        return len(self.part)

    def __getitem__(self, row):
        if self.has_begun:
            time.sleep(self.pause)
        scale = np.nan if self.has_begun and row == self.bad_row else 1
        return self.part.inputs[row] * np.float32(scale), self.part.labels[row]

    def begin(self, line):
        self.has_begun = True


@pytest.mark.parametrize(("part", "saved_step"), [(0, 9), (1, 11)])
def test_a_sample_that_goes_bad_stops_the_run_with_all_work_saved(train, part, saved_step):
    digits = dn.data.SOURCES["digits"]()
    data = Faulty(digits.train), Faulty(digits.val)
    settings = STREAMED, "train.log_every=1"
    undisturbed = train(*settings, "out=undisturbed", data=data)

    data[part].bad_row = row = dn.data.Sampler(1433, 128).indices(9)[5] if part == 0 else 300
    with pytest.raises(dn.Failed, match=rf"(?s)\b{row}\b.*Step {saved_step} is saved"):
        train(*settings, data=data, callbacks=[data[part].begin])
    data[part].bad_row = None
    assert outcome_of(train(*settings, data=data).out) == outcome_of(undisturbed.out)


@pytest.fixture
def photos(tmp_path):
    """Digits as a folder of images. This gives one that the eighth step needs."""
    digits = dn.data.SOURCES["digits"]().train
    for row in range(200):
        folder = tmp_path / "photos" / str(digits.labels[row])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.inputs[row, ..., 0] * 15).save(folder / f"{row}.png")
    experiment = prepare("digits.yaml", [f"data.path={tmp_path / 'photos'}", *PHOTOS[1:]])
    row = experiment.data.sampler.indices(7)[-1]
    return tmp_path / experiment.data.dataset.train.inputs.place(row)


def test_a_broken_image_ends_all_ranks_with_its_name(photos, run_ranks, tmp_path):
    photos.write_bytes(photos.read_bytes()[:-30])
    refused = run_ranks(2, *COMMAND, *PHOTOS, "out=resident", code=2)
    assert refused.stderr.count(photos.name) == 1
    assert not (tmp_path / "resident").exists()
    assert (
        photos.name in run_ranks(1, "-m", "distnet", "check", "digits.yaml", *PHOTOS, code=2).stderr
    )


BREAKING = """
import pathlib, sys, distnet as dn
photo = pathlib.Path(sys.argv[1])
dn.train("digits.yaml", sys.argv[2:], callbacks=[lambda line: photo.write_text("")])
"""


def test_an_image_that_breaks_later_ends_all_ranks_after_a_save(photos, run_ranks, tmp_path):
    settings = *COMMAND[4:], *PHOTOS, STREAMED, "train.log_every=1", "out=run"
    failed = run_ranks(2, "-c", BREAKING, photos, *settings, code=1)
    assert failed.stderr.count(photos.name) == 1 and "Traceback" not in failed.stderr
    assert (tmp_path / "run/checkpoints/step-00000007.h5").exists()


def test_a_read_that_hangs_is_given_up():
    released, readers = threading.Event(), Readers(2, timeout=0.2)
    with pytest.raises(dn.Refused, match="No sample has been read"):
        readers.run([released.wait, lambda: None])
    released.set()
    readers.close()


def test_waiting_for_data_is_reported(train, monkeypatch):
    monkeypatch.setattr(usage, "SETTLING_SECONDS", 0.5)
    slow = Faulty(dn.data.SOURCES["digits"]().train, pause=0.003)
    settings = STREAMED, "data.workers=1", "train.log_every=1", "train.eval_every=null"
    result = train(*settings, data=slow, callbacks=[slow.begin])
    assert "The device waits for data" in (result.out / "logs/rank-0.log").read_text()
    assert result.summary["seconds_per_rank"][0]["data"] > 1
