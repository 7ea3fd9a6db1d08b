"""A run trains at smaller sizes first, in any number of jobs and on any number of ranks."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import distnet as dn
from distnet.data.augment import Batch, resized
from distnet.data.description import Description
from distnet.errors import Stopped
from distnet.training.experiment import prepare
from distnet.training.step import TrainingStep

pytestmark = pytest.mark.forks

GROWING = "data.progressive_resize=[{size: 4, until: 0.25}, {size: [6, 5], until: 0.5}]"
NET = """
import distnet as dn

class Net(dn.nn.Module):
    def __init__(self):
        self.conv, self.head = dn.nn.Conv2d(1, 4, 3), dn.nn.Linear(4, 10)
    def __call__(self, x):
        return self.head(self.conv(x).mean((1, 2)))

class Measuring(dn.Task):
    def loss(self, model, batch):
        losses = dn.functions.cross_entropy(model(batch.inputs), batch.labels)
        return dn.Loss(losses, metrics={"pixels": 0 * losses + batch.inputs[0].size})
"""
CONFIG = """
model: {name: "net.py:Net"}
task: {name: "net.py:Measuring"}
data: {name: digits, augment: [flip]}
schedule: constant
train: {steps: 8, batch_size: 64, log_every: 1, exact: true}
device: cpu
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "job.yaml").write_text(CONFIG)


def test_the_sizes_follow_the_config_through_a_stop_and_on_other_ranks(tmp_path, run_ranks):
    whole = dn.train("job.yaml", [GROWING, "out=whole"])
    lines = map(json.loads, (whole.out / "metrics.jsonl").read_text().splitlines())
    assert [line["pixels"] for line in lines if "loss" in line] == [16, 16, 30, 30, *[64] * 4]
    assert whole.summary["val_pixels"] == 64

    def stop(line):
        if line["step"] == 3:
            dn.comm.world().ask("stop")

    with pytest.raises(Stopped, match="at step 3"):
        dn.train("job.yaml", [GROWING, "out=parts"], callbacks=[stop])
    run_ranks(2, "-m", "distnet", "train", "job.yaml", GROWING, "out=parts")
    models = [load_file(tmp_path / out / "model.safetensors") for out in ("whole", "parts")]
    np.testing.assert_equal(*models)


def test_images_and_masks_are_resized_alike():
    masks = np.arange(2 * 9 * 6, dtype=np.int32).reshape(2, 9, 6)
    about = Description((9, 6, 1), (), np.zeros(1), np.ones(1), "mask")
    batch = Batch(dn.tensor(masks[..., None].astype(np.float32)), dn.tensor(masks), (), about)
    inputs, labels = resized(batch, (3, 2))
    np.testing.assert_array_equal(labels.numpy(), masks[:, 1::3, 1::3])
    np.testing.assert_allclose(inputs.numpy()[..., 0], masks[:, 1::3, 1::3], atol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([GROWING, "model=mlp"], "cannot train at the size 4"),
        (["data.progressive_resize=[{size: [4, 4, 4], until: 1}]"], "each of 2 spatial axes"),
        (["data.progressive_resize=[{size: 4, until: 3}]"], r"resize\.0\.until should be"),
        ([GROWING, "data.progressive_resize.1.until=0.1"], "above the one before"),
    ],
)
def test_sizes_that_cannot_work_are_refused_before_the_first_step(overrides, message):
    with pytest.raises(dn.Refused, match=message):
        TrainingStep(prepare("job.yaml", overrides))
