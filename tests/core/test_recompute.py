"""Recomputation changes memory and work, and nothing else."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.comm.programs import load_program
from distnet.core.context import current_device
from distnet.core.jit import plan_step
from distnet.formats.safetensors import load_model


class Block(nn.Module):
    def __init__(self):
        self.norm, self.batch_norm = nn.LayerNorm(32), nn.BatchNorm(512)
        self.up, self.down = nn.Linear(32, 512), nn.Linear(512, 32)

    def __call__(self, x):
        hidden = F.dropout(F.gelu(self.batch_norm(self.up(self.norm(x)))), 0.3)
        # A term of the loss that leaves the block by a side door.
        self.penalty = (hidden[:4] ** 2).mean()
        return x + self.down(hidden)


def one_step(wrap, uses_penalty=False):
    """The loss and the model's variables after a step of SGD, and that step's plan."""
    blocks, loss = nn.Sequential(*(Block() for _ in range(8))), dn.Variable(0.0)
    blocks.reseed(0)
    inputs = dn.tensor(np.random.default_rng(0).standard_normal((256, 32), np.float32))

    def loss_of():
        x = inputs
        for block in blocks.layers:
            x = wrap(block)(x)
        return (x**2).mean() + (blocks[3].penalty if uses_penalty else 0)

    def step():
        value, gradients = dn.value_and_grad(loss_of, blocks.parameters())()
        dn.optim.SGD(blocks.parameters(), lr=1).update(gradients)
        loss.assign(value)

    with dn.using(step=dn.tensor(5)):
        program = load_program(current_device(), plan_step(step))
    program.run()
    return {"loss": loss.numpy(), **blocks.state()}, program.plan


@pytest.mark.parametrize("uses_penalty", [False, True])
def test_a_step_is_the_same_in_less_memory(device, uses_penalty):
    wanted, plain = one_step(lambda block: block, uses_penalty)
    found, plan = one_step(dn.recompute, uses_penalty)
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, 1e-4, 1e-5, err_msg=name)
    if device == "cpu":
        assert plan.arena_bytes < 0.5 * plain.arena_bytes
    flops, plain_flops = (sum(launch.flops for launch in x.launches) for x in (plan, plain))
    assert 1.1 < flops / plain_flops < 1.34


def test_nested_calls_with_several_results_give_the_plain_gradient():
    def inner(x, y):
        return {"sum": F.sin(x) + y, "same": y, "count": F.arange(2)}

    def outer(x, wrap):
        parts = wrap(inner)(x, x * x)
        return (parts["sum"] * F.exp(parts["same"])).sum()

    x = dn.tensor(np.linspace(-1, 1, 40, dtype=np.float32))
    _, wanted = dn.value_and_grad(lambda x: outer(x, lambda f: f))(x)
    _, found = dn.jit(dn.value_and_grad(lambda x: dn.recompute(outer)(x, dn.recompute)))(x)
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-5)


def test_a_config_names_the_layers_to_recompute(tmp_path):
    (tmp_path / "text.txt").write_text("to be or not to be " * 100)
    config = {
        "model": {"name": "gpt2", "layers": 2, "heads": 2, "width": 32, "dropout": 0.1},
        "data": {"path": str(tmp_path / "text.txt"), "length": 24, "val": 0},
        "train": {"steps": 3, "batch_size": 4},
        "device": "cpu",
    }
    plain = dn.train(config, [f"out={tmp_path / 'plain'}"])
    again = dn.train(config, [f"out={tmp_path / 'again'}", "train.recompute=h.*"])
    wanted, found = (load_model(run.out / "model.safetensors")[0] for run in (plain, again))
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, 1e-4, 1e-6, err_msg=name)
    with pytest.raises(dn.Refused, match=r"train.recompute: blocks.\* matches no layer"):
        dn.train(config, [f"out={tmp_path / 'none'}", "train.recompute=blocks.*"])
