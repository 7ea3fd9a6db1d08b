"""The Fourier transform, attention and scatter-add, natively and expanded, beside PyTorch."""

import numpy as np
import pytest
import torch

import distnet as dn
from distnet.core.tensor import lift
from distnet.graph.attention import Attention
from distnet.graph.evaluation import evaluate
from distnet.graph.fourier import Fourier
from distnet.graph.matmul import Matmul
from distnet.graph.node import ancestors, input_node


def error_of(found, wanted):
    found, wanted = (np.asarray(x, np.float64) for x in (found, wanted))
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def pytorch_transform(x, axes, inverse):
    signal, dims = torch.view_as_complex(torch.tensor(x, dtype=torch.float64)), [*range(-axes, 0)]
    if inverse:
        return torch.view_as_real(torch.fft.ifftn(signal, dim=dims, norm="forward")).numpy()
    return torch.view_as_real(torch.fft.fftn(signal, dim=dims)).numpy()


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("lengths", [(1,), (7,), (360,), (101,), (2 * 67,), (5, 130), (3, 4, 6)])
def test_the_expanded_transform_is_right_for_any_length(lengths, inverse):
    x = np.random.default_rng(0).normal(size=(3, *lengths, 2)).astype(np.float32)
    source = input_node(x.shape, dn.DType.float32)
    [found] = evaluate([Fourier(len(lengths), inverse).expand(source)], {source: x})
    assert error_of(found, pytorch_transform(x, len(lengths), inverse)) < 2e-6


@pytest.mark.parametrize("length", [2**20, 1_000_003])
def test_the_expanded_transform_does_n_log_n_work(length):
    expansion = Fourier(1).expand(input_node((length, 2), dn.DType.float32))
    flops = sum(x.op.flops(x) for x in ancestors([expansion]) if isinstance(x.op, Matmul))
    assert flops < 500 * length * np.log2(length)


def test_a_compiled_transform_is_right(variant):
    x = np.random.default_rng(0).normal(size=(3, 6, 67, 2)).astype(np.float32)
    found = dn.jit(lambda x: lift(Fourier(2, inverse=True), x))(x)
    assert error_of(found.numpy(), pytorch_transform(x, 2, inverse=True)) < 2e-6


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 3e-3)])
@pytest.mark.parametrize(("causal", "masked"), [(False, False), (True, False), (True, True)])
def test_attention_and_its_gradients_match_pytorch(device, dtype, tolerance, causal, masked):
    random = np.random.default_rng(0)
    shapes = [(2, 3, 72, 32), (2, 3, 136, 32), (2, 3, 136, 32), (2, 3, 72, 32)]
    *operands, weights = (random.normal(size=shape).astype(dtype) for shape in shapes)
    bias = np.where(random.random((2, 1, 72, 136)) < 0.5 * masked, -np.inf, 0).astype(dtype)

    def weighted_sum(operands):
        result = lift(
            Attention(0.2, causal, ("bias",) * masked), *operands, *[dn.tensor(bias)] * masked
        )
        return (result * weights).sum(), result

    (_, result), gradients = dn.jit(dn.value_and_grad(weighted_sum))(operands)

    theirs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in operands]
    seen = torch.tensor((bias == 0) & (np.tri(72, 136, dtype=bool) | (not causal)))
    assert bool(seen.any(-1).all()) != masked, "the mask hides all keys from some query"
    wanted = torch.nn.functional.scaled_dot_product_attention(*theirs, seen, scale=0.2)
    wanted.backward(torch.tensor(weights, dtype=torch.float64))
    assert error_of(result.numpy(), wanted.detach().numpy()) < tolerance
    for found, operand in zip(gradients, theirs, strict=True):
        assert error_of(found.numpy(), operand.grad.numpy()) < tolerance


@pytest.mark.parametrize(("dtype", "index_type"), [("float32", "int32"), ("float16", "int64")])
def test_repeated_rows_of_a_long_table_add_up_in_its_gradient(device, dtype, index_type):
    rows = np.random.default_rng(0).integers(-50, 50, 300).astype(index_type)
    gradient_of = dn.jit(dn.value_and_grad(lambda table, rows: table[:, rows].sum()))
    _, gradient = gradient_of(np.zeros((2, 50, 3), dtype), rows)
    counts = np.bincount(rows % 50, minlength=50)
    assert (gradient.numpy() == counts[:, None]).all()
