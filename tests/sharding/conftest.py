"""Several runs in one launch, since starting ranks takes seconds."""

import json

import numpy as np
import pytest

from tests.train.programs import train_each

WORDS = "to be or not that is the question whether tis nobler in mind".split()  # noqa: SIM905
# Sizes that three ranks cannot share evenly, and a batch that leaves a rank with one sample.
LLAMA = """
model: {name: llama, layers: 2, heads: 2, kv_heads: 1, width: 16, hidden: 22, tied: true}
data: {path: text.txt, length: 8, tokenizer: characters, val: 0.03}
optimizer: {name: adamw, lr: 3e-3, eps: 1e-4, clip_norm: 0.5, average: 0.9}
train: {batch_size: 4, steps: 20, eval_every: 10 steps}
"""
DIGITS = ("digits.yaml", "model.widths=[8]", "train.steps=20", "train.eval_every=1")


def write_llama(folder):
    (folder / "llama.yaml").write_text(LLAMA)
    (folder / "text.txt").write_text(" ".join(np.random.default_rng(0).choice(WORDS, 800)))


def state_of(run, rank=0):
    return dict(np.load(run / f"rank-{rank}.npz"))


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def bits_of(run):
    return {name: value.tobytes() for name, value in state_of(run).items()}


def worst_error(run, wanted_run):
    """The largest difference of any variable, as a share of that variable's largest value."""
    found, wanted = state_of(run), state_of(wanted_run)
    assert found.keys() == wanted.keys()
    sizes = {name: np.abs(value).max() for name, value in wanted.items()}
    return max(np.abs(found[name] - wanted[name]).max() / sizes[name] for name in wanted)


def on(device, runs):
    common = [f"device={device}", "comm.share_gpus=true", "precision=fp32"]
    return {name: [config, *common, *rest] for name, (config, *rest) in runs.items()}


@pytest.fixture
def train_all(run_ranks, device, tmp_path):
    """Trains runs, which are given as their names and settings, on a number of ranks."""
    write_llama(tmp_path)
    return lambda ranks, runs: run_ranks(ranks, train_each.__file__, json.dumps(on(device, runs)))


@pytest.fixture
def train_here(device, tmp_path, monkeypatch):
    """Trains such runs in this process."""
    write_llama(tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda runs: train_each.main(on(device, runs))
