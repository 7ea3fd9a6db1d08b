"""The transformers' configs describe the same work as their PyTorch peer, and can be timed."""

import sys

import pytest

from benchmarks import harness
from benchmarks.transformer_workloads import TRANSFORMERS, settings_for, sizes_of
from distnet.config import load_config
from distnet.tools.inspection import check

torch = pytest.importorskip("torch")
pytest.importorskip("tokenizers")

from benchmarks import transformer_networks, transformer_peer  # noqa: E402


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_config_has_the_sizes_and_optimizer_of_the_peer(name):
    config = load_config(harness.config_of(name))
    resized = load_config(harness.config_of(name), sizes_of(name).overrides())
    for section in ("model", "data"):
        assert getattr(config, section).as_section() == getattr(resized, section).as_section()
    assert config.train.batch_size == sizes_of(name).batch_size

    optimizer = config.optimizer.as_section()
    optimizer["betas"] = tuple(optimizer["betas"])
    expected = {"name": "adamw", "clip_norm": transformer_peer.CLIP_NORM} | transformer_peer.ADAMW
    assert optimizer.items() >= expected.items()


@pytest.mark.parametrize("name", ["gpt2", "llama", "vit"])
def test_both_sides_have_as_many_parameters(name, tmp_path):
    config, *overrides = settings_for(name, tmp_path, small=True)
    model = transformer_networks.network(sizes_of(name, small=True))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    assert check(config, [*overrides, "device=cpu"]).parameters == parameters


def test_a_round_gives_a_ratio():
    options = "--device", "cpu", "--small", "--rounds", 1, "--eager-only"
    output = harness.run(sys.executable, "-m", "benchmarks.language", *options)
    assert "tokens/s" in output
    assert "times PyTorch's best" in output
