"""A run that stays non-finite says at which step, and in which layer it goes wrong first."""

from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn

pytestmark = pytest.mark.forks

# From step 6 on, `middle` goes wrong for one sample near the end of the batch.
FAULTY_MODEL = """
import distnet as dn
from distnet import functions as F, nn

class Faulty(nn.Module):
    def __init__(self, direction):
        self.direction = direction

    def __call__(self, x):
        context = dn.context()
        if context.step is None:
            return x
        offset = 0 if context.offset is None else context.offset
        samples = F.arange(len(x)) + context.placement.first + offset
        size = F.where((samples == 100) & (context.step >= 5), 3e38, 0.0).reshape(-1, 1)
        x = x.astype(dn.DType.float32)
        if self.direction == "forward":
            return x + size * size
        return x + (x - F.stop_gradient(x)) * size * size

class Net(nn.Module):
    def __init__(self, direction="forward"):
        self.first = nn.Linear(64, 16)
        self.middle = Faulty(direction)
        self.last = nn.Linear(16, 10)

    def __call__(self, x):
        return self.last(self.middle(self.first(F.flatten(x))))
"""


@pytest.mark.parametrize(
    ("ranks", "overrides", "direction"),
    [
        (1, "precision=fp32", "forward"),
        (2, "precision=fp32 model.direction=backward train.micro_batch=16", "backward"),
        (2, "precision=fp32 train.exact=true", "forward"),
        (1, "precision=fp16 train.loss_scale.initial=1", "forward"),
    ],
)
def test_the_step_and_the_layer_are_named(run_ranks, device, tmp_path, ranks, overrides, direction):
    (tmp_path / "net.py").write_text(FAULTY_MODEL)
    command = ("train", "digits.yaml", "model=net.py:Net", "comm.share_gpus=true")
    result = run_ranks(
        ranks, "-m", "distnet", *command, f"device={device}", *overrides.split(), code=1
    )
    assert result.stderr.count("Training diverged: from step 6 on") == 1
    assert f"come from layer middle, in the {direction} pass" in result.stderr
    assert ("loss scale at its floor of 1" in result.stderr) == ("fp16" in overrides)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_matrix_that_is_not_positive_definite_is_named(train, device, precision):
    class Factor(nn.Module):
        def __call__(self, x):
            return F.potrf(-(x.reshape(-1, 10, 1, 1) ** 2) - 1).reshape(-1, 10)

    model = nn.Sequential(F.flatten, nn.Linear(64, 10), Factor())
    with pytest.raises(dn.Failed, match=r"failed in layer 2.*not positive definite"):
        train(f"device={device}", f"precision={precision}", model=model)


@pytest.mark.parametrize("override", ["train.micro_batch=50", "train.exact=true"])
def test_a_token_outside_its_embedding_ends_the_run_and_saves_nothing(train, device, override):
    def tokens(x):
        return (x.reshape(len(x), -1)[:, 0] * 0 + 7).astype("int32")

    model = nn.Sequential(tokens, nn.Embedding(5, 10))
    before = model.state()
    with pytest.raises(dn.Failed, match=r"layer 1.*Token 7 is outside an embedding of 5"):
        train(f"device={device}", override, "train.steps=3", model=model)
    np.testing.assert_equal(model.state(), before)
    assert not list(Path("run/checkpoints").glob("*.h5"))
