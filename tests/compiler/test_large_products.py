"""Chunks, joined dense layers and FP8 give what the plain products give."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.backends.cpu.target import CpuTarget
from distnet.backends.device import Settings
from distnet.comm.programs import load_program
from distnet.compiler.target import Target
from distnet.core.context import current_device
from distnet.core.jit import plan_step
from tests.variants import VARIANTS


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def run_planned(loss_of, parameters):
    """The loss and the gradients of one compiled step, and its plan."""
    results = [dn.Variable(0.0), *(dn.Variable.zeros(x.shape) for x in parameters)]

    def step():
        loss, gradients = dn.value_and_grad(loss_of, parameters)()
        for result, value in zip(results, [loss, *gradients], strict=True):
            result.assign(value)

    program = load_program(current_device(), plan_step(step))
    program.run()
    return [result.numpy() for result in results], program.plan


def errors(found, loss_of, parameters):
    with dn.using(precision="fp32"):
        loss, gradients = dn.value_and_grad(loss_of, parameters)()
    wanted = [x.numpy() for x in (loss, *gradients)]
    return [np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(found, wanted, strict=True)]


def products_in(plan):
    return [launch for launch in plan.launches if launch.flops]


@pytest.fixture
def small_chunks(monkeypatch, device):
    for kind in (Target, type(current_device()._target)):
        monkeypatch.setattr(kind, "smallest_chunked", 2**16)
        monkeypatch.setattr(kind, "chunk_rows", 64)


@pytest.mark.parametrize("classes", [4096, 4099])
def test_logits_in_chunks_give_the_same_gradients_in_less_memory(small_chunks, classes):
    x, head = dn.Parameter(drawn(9, 61, 16)), nn.Linear(16, classes)
    labels, weights = dn.tensor(np.arange(9 * 61) * 7), dn.tensor(drawn(9 * 61) ** 2)
    parameters = [x, head.weight, head.bias]

    def loss_of():
        losses = F.cross_entropy(head(x).reshape(9 * 61, -1), labels, label_smoothing=0.1)
        return (losses * weights).sum()

    with dn.using(device=dn.device(current_device().name, Settings(workspace=2**16))):
        found, plan = run_planned(loss_of, parameters)
    assert max(errors(found, loss_of, parameters)) < 1e-5
    assert len(products_in(plan)) == 3 * 8
    assert plan.arena_bytes < 0.6 * 4 * 9 * 61 * 4096


def test_a_loss_whose_gradient_needs_all_rows_is_not_chunked(small_chunks):
    x, head = dn.Parameter(drawn(256, 16)), nn.Linear(16, 1024, bias=False)

    def loss_of():
        return F.cross_entropy(head(x), dn.tensor(np.arange(256))).sum() ** 2

    found, plan = run_planned(loss_of, [x, head.weight])
    assert max(errors(found, loss_of, [x, head.weight])) < 1e-5
    assert len(products_in(plan)) == 3


class Gated(nn.Module):
    def __init__(self, width):
        self.gate, self.up = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width, bias=False)
        self.skip, self.down = nn.Linear(width, width), nn.Linear(2 * width, width)

    def __call__(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x)) + F.tanh(self.skip(x))


def gated_problem(rows, width):
    x, block = dn.Parameter(drawn(2, rows // 2, width)), Gated(width)
    target = dn.tensor(drawn(2, rows // 2, width, seed=1))
    return lambda: ((block(F.sin(x)) - target) ** 2).sum(), [x, *block.parameters().values()]


def test_layers_that_share_an_input_run_as_one_product_in_both_passes(device, monkeypatch):
    monkeypatch.setattr(CpuTarget, "takes_dense_layer", lambda self, product: True)
    loss_of, parameters = gated_problem(*((1024, 512) if device == "cuda" else (34, 64)))
    with dn.using(precision="bf16"):
        found, plan = run_planned(loss_of, parameters)
    assert max(errors(found, loss_of, parameters)) < 0.02
    assert len(products_in(plan)) == 2 * 3


def test_cuda_multiplies_in_fp8_except_before_a_softmax():
    VARIANTS["cuda"].open()
    try:
        gpu = dn.device("cuda", Settings(fp8=True))
    except dn.Refused as refusal:
        pytest.skip(str(refusal))
    x, block, head = dn.Parameter(drawn(1040, 528)), Gated(528), nn.Linear(528, 1024)
    parameters = [x, *block.parameters().values(), head.weight]

    def loss_of():
        # Gradients this small would vanish in FP8 without their own scale.
        return F.cross_entropy(head(block(F.sin(x))), F.arange(1040) % 1024).sum() * 1e-9

    with dn.using(device=gpu, precision="bf16"):
        found, plan = run_planned(loss_of, parameters)
    assert 0.02 < max(errors(found, loss_of, parameters)) < 0.12
    names = [launch.name for launch in products_in(plan)]
    assert (names.count("cuBLASLt FP8"), names.count("cuBLASLt")) == (6, 3)


def test_fp8_is_refused_without_a_gpu(tmp_path):
    with pytest.raises(dn.Refused, match="fp8 needs an NVIDIA GPU"):
        dn.train("digits.yaml", ["precision=fp8", "device=cpu", f"out={tmp_path}"])


def test_cuda_takes_a_deterministic_embedding_gradient_in_one_pass_over_the_tokens():
    VARIANTS["cuda"].open()
    table, tokens = dn.Parameter(drawn(50_000, 64)), dn.tensor(np.arange(4096) ** 2 % 97)
    factors = dn.tensor(drawn(4096, 64) * np.logspace(-6, 2, 64, dtype=np.float32))

    def loss_of():
        return (F.embedding(tokens, table) * factors).sum()

    with dn.using(device=dn.device("cuda", Settings(deterministic=True))):
        (_, first), plan = run_planned(loss_of, [table])
        (_, second), _ = run_planned(loss_of, [table])
    wanted = np.zeros(table.shape)
    np.add.at(wanted, tokens.numpy(), factors.numpy())
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(
        first / np.logspace(-6, 2, 64), wanted / np.logspace(-6, 2, 64), 0, 1e-4
    )
    assert "atomic scatter" in [launch.name for launch in plan.launches]
