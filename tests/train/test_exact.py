"""Bit for bit: any number of ranks with train.exact, and a rerun with engine.deterministic."""

import json

import numpy as np
import pytest

import distnet as dn
from distnet.training.exact import LARGEST_SUM, ExactSums
from tests.train.programs import train_each

pytestmark = pytest.mark.forks

# ReLU, max pooling and AdamW each make one changed bit grow.
ROUGH_MODEL = """
import distnet as dn
from distnet import functions as F, nn

class Net(nn.Module):
    def __init__(self, shape, classes):
        self.first = nn.Conv2d(shape[-1], 8, 3, padding=1)
        self.norm = nn.BatchNorm(8)
        self.second = nn.Conv2d(8, 16, 3, padding=1)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(64, classes)

    def __call__(self, x):
        x = F.max_pool(F.relu(self.norm(self.first(x))), 2)
        return self.head(self.dropout(F.flatten(F.max_pool(F.relu(self.second(x)), 2))))
"""
ROUGH = ["digits.yaml", "model=net.py:Net", "optimizer={name: adamw, lr: 0.01}", "train.steps=200"]


@pytest.fixture
def trained(run_ranks, device, tmp_path):
    """Gives the bytes of each variable after a run on some ranks, and its summary."""
    (tmp_path / "net.py").write_text(ROUGH_MODEL)

    def run(name, ranks, *overrides):
        settings = [*ROUGH, f"device={device}", "comm.share_gpus=true", *overrides]
        run_ranks(ranks, train_each.__file__, json.dumps({name: settings}))
        state = np.load(tmp_path / name / "rank-0.npz")
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        return {key: value.tobytes() for key, value in state.items()}, summary

    return run


def test_exact_runs_end_with_the_same_bits_on_any_number_of_ranks(trained, run_ranks, device):
    alone, summary = trained("alone", 1, "train.exact=true")
    assert summary["val_accuracy"] > 0.9
    assert trained("four", 4, "train.exact=true")[0] == alone

    stopped = [*ROUGH, f"device={device}", "comm.share_gpus=true", "train.exact=true", "out=moved"]
    run_ranks(4, "-m", "distnet", "train", *stopped, "train.time_limit=0.001s", code=75)
    assert trained("moved", 3, "train.exact=true")[0] == alone


def test_the_default_model_trains_exactly_on_two_ranks_of_the_cpu(run_ranks):
    """Its kernels have short arrays on the stack, which GCC 12 has been seen to misalign."""
    settings = "device=cpu", "train.exact=true", "train.steps=3"
    assert "on 2 ranks" in run_ranks(2, "-m", "distnet", "train", "digits.yaml", *settings).stdout


def test_ordinary_runs_repeat_but_round_differently_on_other_ranks(trained):
    first, _ = trained("first", 2, "engine.deterministic=true")
    assert trained("second", 2, "engine.deterministic=true")[0] == first
    assert trained("alone", 1, "engine.deterministic=true")[0] != first


def test_an_exact_run_is_the_same_mathematics(device, tmp_path):
    settings = [f"device={device}", "precision=fp32", "train.steps=20"]
    exact, ordinary = (
        dn.train("digits.yaml", [*settings, f"train.exact={flag}", f"out={tmp_path / flag}"])
        for flag in ("true", "false")
    )
    for name, wanted in ordinary.model.state().items():
        np.testing.assert_allclose(exact.model.state()[name], wanted, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("term", [LARGEST_SUM / 2, -1e30, float("inf"), float("nan")])
def test_a_sum_out_of_range_is_an_overflow_and_never_a_wrong_value(device, term):
    sound, spoiled = dn.tensor([1.5, -(2.0**-30)]), dn.tensor([1.0, term])
    sums = ExactSums([sound, spoiled], terms=4)
    add = dn.jit(sums.add)
    for _ in range(4):
        add([sound, spoiled])
    totals = [total.numpy().tolist() for total in dn.jit(sums.totals)()]
    assert totals == [[6.0, -(2.0**-28)], [float("inf")] * 2]


def test_more_ranks_than_groups_are_refused(run_ranks):
    settings = ("device=cpu", "train.exact=true", "train.norm_group=batch")
    errors = run_ranks(2, "-m", "distnet", "train", "digits.yaml", *settings, code=2).stderr
    assert errors.count("needs a whole group for each of the 2 ranks, but a batch has 1") == 1
