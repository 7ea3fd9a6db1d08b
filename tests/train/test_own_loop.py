"""`Checkpoints` saves and resumes a loop of one's own."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import distnet as dn
from benchmarks.harness import ROOT
from distnet import functions as F
from tests.conftest import BIN

pytestmark = pytest.mark.forks

INPUTS = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)


def trained(folder, steps, width=3):
    """The step at which it started, and the final state."""
    model = dn.nn.Sequential(dn.nn.Dropout(0.5), dn.nn.Linear(4, width))
    model.reseed(0)
    optimizer = dn.optim.AdamW(model.parameters(), dn.optim.cosine(10), lr=0.1)
    scaler = dn.LossScaler(initial=4, growth_interval=4)

    @dn.jit
    def step(inputs):
        def loss_of():
            return F.tanh(model(inputs)).sum()

        scaler.step(optimizer, dn.value_and_grad(loss_of, optimizer.parameters, scaler.scale)()[1])

    checkpoints = dn.Checkpoints(folder, model, optimizer, scaler, keep=2)
    with checkpoints, dn.using(step=optimizer.steps):
        first = checkpoints.resume()
        for number in range(first + 1, steps + 1):
            step(INPUTS)
            assert checkpoints.save(number).exists()
    return first, model.state() | {"scale": scaler.scale.numpy()}


def test_a_resumed_loop_ends_with_the_same_bits(device, tmp_path):
    wanted = trained(tmp_path / "undisturbed", 6)[1]
    assert trained(tmp_path / "resumed", 3)[0] == 0
    first, found = trained(tmp_path / "resumed", 6)
    assert (first, found["scale"]) == (3, 8)
    np.testing.assert_equal(found, wanted)
    assert sorted(path.stem[-1] for path in (tmp_path / "resumed").glob("*.h5")) == ["5", "6"]


def test_another_model_is_refused(tmp_path):
    trained(tmp_path, 1)
    with pytest.raises(dn.Refused, match=r"does not fit this model: 1\.weight had shape"):
        trained(tmp_path, 2, width=5)


def test_a_state_that_is_not_finite_is_not_saved(tmp_path):
    model = dn.nn.Linear(2, 2)
    with dn.Checkpoints(tmp_path, model, keep=1) as checkpoints:
        good = checkpoints.save(1)
        model.bias.assign(float("nan"))
        with pytest.raises(dn.Failed, match="bias is not finite at step 2"):
            checkpoints.save(2)
    assert set(tmp_path.iterdir()) == {good, tmp_path / ".lock"}


def test_the_example_stops_on_a_signal_and_ends_as_if_it_had_not(run_ranks, tmp_path):
    options = ("--data=digits", "--device=cpu", "--batch-size=8", "--steps=300")
    example = (ROOT / "examples/cifar10/loop.py", *options)
    command = [BIN / "mpirun", "-n", "2", sys.executable, *example, "--out=resumed"]
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as job:
        assert job.stderr.readline().startswith("step 50/")
        job.send_signal(signal.SIGUSR1)
        assert job.stderr.read().count("Stopped.") == 1
    assert job.returncode == 75
    assert "step 50/" not in run_ranks(2, *example, "--out=resumed").stderr
    run_ranks(2, *example, "--out=undisturbed")
    resumed, wanted = (tmp_path / out / "model.safetensors" for out in ("resumed", "undisturbed"))
    assert resumed.read_bytes() == wanted.read_bytes()
