"""Seeded samples of the operators that PyTorch's own samples do not reach, and of random ones."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import distnet as dn
from distnet.pytorch.operators import aten_operators
from distnet.pytorch.operators.sampling import RANDOM_OPERATORS
from tests.pytorch.operators import Function, check, operators_of
from tests.pytorch.parity import assert_matches

aten = torch.ops.aten
INDICES, OFFSETS = torch.tensor([0, 2, 1, 2, 2]), torch.tensor([0, 2, 2, 5])


def with_numbers(x):
    names = "add", "sub", "mul", "div", "fmod", "remainder", "eq", "ne", "lt", "le", "gt", "ge"
    yield from (getattr(aten, name).Scalar(x, 0.7) for name in names)
    yield from (aten.div.Scalar_mode(x, 0.7, rounding_mode=mode) for mode in ("floor", "trunc"))
    yield aten.floor_divide.Scalar(x.detach(), 0.7), aten.remainder.Scalar_Tensor(2.5, x.detach())
    yield 2**x, x.clamp(-0.5, 0.5), x.clamp_max(0.2), x.clip(max=0), x.clip(x[:1] - 0.1)
    yield torch.where(x > 0, x, 2), torch.where(x > 0, 2, x), torch.where(x > 0, 1.5, 2)


def bits(x):
    whole = (x * 1e12).long()
    for a, b, number in (whole, whole.flip(0), -6), (x > 0, x.flip(0) > 0, True):
        yield a & b, a | b, a ^ b, a & number, a | number, a ^ number
        yield a.bitwise_and(number), a.bitwise_or(number), a.bitwise_xor(number)


def other_names(x):
    yield torch.concat([x, x], 1), torch.concatenate([x, x]), x.swapaxes(0, 2), x.swapdims(1, -1)
    yield x.moveaxis(0, 2), x.moveaxis([0, 1], [2, 0]), x.movedim(3, 1), aten.alias(x)
    yield x.mT.contiguous(), x.detach() * x, x.long().type_as(x), x * x.numel()
    yield aten._unsafe_view(x, [-1, 5]), aten._to_copy(x, dtype=torch.int32), x.to("cpu")
    yield x.tensor_split(3, 3), x.tensor_split([1, 3], 2), aten.split.sizes(x, [1, 3], 1)
    yield tuple(torch.arange(0.1, -7.9, -4.0, dtype=kind) for kind in (torch.int64, torch.int32))
    yield aten.meshgrid([x[0, 0, 0], x[1, 0, 0, :2]]), functional.one_hot(x[0, 0].argmax(1), 6)
    yield x.narrow(2, -3, 2), x.new_empty(2).fill_(3), torch.empty_like(x).copy_(x[:1])
    yield torch.empty(3).fill_(x.sum()), torch.empty_strided([2], [1]).zero_()


def core_forms(x):
    scale, bias = x[0, :, 0, 0].clone(), x[1, :, 0, 0].clone()
    mean, variance = torch.full([4], 0.2), torch.full([4], 1.5)
    yield aten._softmax(x, 1, False), aten._log_softmax(x, 2, False)
    yield aten._adaptive_avg_pool2d(x, [4, 2]), aten._adaptive_avg_pool3d(x[None], [2, 4, 2])
    yield aten._cdist_forward(x[0], x[1], 2, None), aten._pdist_forward(x[0, 0], 3)
    yield aten.norm.Scalar(x, 3), aten.norm.ScalarOpt_dim(x, 1, [1], True)
    yield aten._weight_norm(x, x[:, :1, :1, :1], 0), aten.nll_loss(x[0, 0, :5], INDICES)
    yield aten.native_layer_norm(x, [6, 5], x[0, 0], None, 1e-3)[0]
    yield aten.native_group_norm(x, scale, bias, 3, 4, 30, 2, 1e-3)[0]
    yield aten.native_batch_norm(x, scale, bias, None, None, True, 0.1, 1e-3)[0]
    yield aten._native_batch_norm_legit.no_stats(x, scale, bias, True, 0.1, 1e-3)[0]
    yield aten._native_batch_norm_legit_no_training(x, scale, bias, mean, variance, 0.1, 1e-3)[0]
    for form in (aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional):
        yield form(x, scale, bias, mean, variance, False, 0.1, 1e-3)[0]
    for last in (-1, 2):
        yield aten._embedding_bag(x[0, 0], INDICES, OFFSETS, False, 1, False, None, True, last)[0]


def maps(x):
    filters = x[:, :, :2, :2]
    yield aten.convolution(x, filters, None, [2, 1], [1], [1, 2], False, [0], 1)
    yield aten.convolution(x[:, :3], filters, x[0, :, 0, 0], [2], [0, 1], [1], True, [1], 1)
    yield functional.interpolate(x, [4, 7], mode="bicubic", antialias=True)
    yield functional.fold(x.view(3, 4, 30), [7, 8], 2, dilation=[1, 3])
    for axes, y in enumerate([x[0], x, x[None]], start=1):
        yield getattr(functional, f"max_pool{axes}d")(y, 3, 2, 1, ceil_mode=True)
        for kind in ("reflection", "replication"):
            yield getattr(aten, f"{kind}_pad{axes}d")(y, [2, 1] * axes)


def in_place(x):
    y = x * 1
    row, turned = y[1], y.permute(2, 0, 3, 1)
    y += 1
    turned[::2] *= 3
    row.view(-1)[4:9] = x[0, 0, 0]
    y.detach().chunk(2, 1)[1].neg_()
    y.diagonal(0, 2, 3).zero_()
    y[y > 2] = 2
    y[:, INDICES[:2]] += 5
    # These are copies, so y stays as it is.
    turned.reshape(-1).add_(7)
    y.to(torch.float32, copy=True).add_(7)
    y.reshape(3, -1).sub_(1)
    with torch.no_grad():
        y[2].mul_(2)
    yield y, row, turned


def attention(x):
    causal = torch.ones(6, 6, dtype=torch.bool).tril()
    additive = torch.zeros(6, 6).masked_fill(~causal, torch.finfo(x.dtype).min)
    for mask in (
        causal,
        additive,
        ~causal.T,
        causal | True,
        additive.clamp(min=-3),
        x[0, 0, :, :1],
    ):
        yield functional.scaled_dot_product_attention(x, x * 2, x.flip(2), mask)


FAMILIES = [with_numbers, bits, other_names, core_forms, maps, in_place, attention]
RECURRENT = {"num_layers": 2, "bidirectional": True}
LAYERS = {
    "lstm": (lambda: nn.LSTM(5, 4, proj_size=3, **RECURRENT), (3, 4, 5)),
    "gru": (lambda: nn.GRU(5, 4, batch_first=True, bias=False, **RECURRENT), (3, 4, 5)),
    "rnn": (lambda: nn.RNN(5, 4), (4, 5)),
    "relu rnn": (lambda: nn.RNN(5, 4, nonlinearity="relu"), (3, 4, 5)),
    "lstm cell": (lambda: nn.LSTMCell(5, 4), (3, 5)),
    "gru cell": (lambda: nn.GRUCell(5, 4), (3, 5)),
    "rnn cell": (lambda: nn.RNNCell(5, 4), (3, 5)),
    "relu rnn cell": (lambda: nn.RNNCell(5, 4, nonlinearity="relu"), (3, 5)),
    "batch norm": (lambda: nn.BatchNorm3d(2, momentum=0.3), (3, 2, 2, 3, 4)),
    "instance norm": (
        lambda: nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
        (3, 2, 6),
    ),
    "spectral norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(5, 4)), (3, 5)),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0), (5, 3, 4)),
}
# Each draws numbers with the mean and the deviation beside it.
DRAWS = [
    (lambda x: functional.dropout(x, 0.2), 1, 0.5),
    (lambda x: functional.dropout1d(x[..., None], 0.2), 1, 0.5),
    (lambda x: aten.native_dropout(x, 0.2, True)[0], 1, 0.5),
    (lambda x: torch.rand(x.shape) + torch.rand_like(x), 1, 6**-0.5),
    (lambda x: torch.randn(x.shape) + torch.randn_like(x), 0, 2**0.5),
    (lambda x: torch.randint(2, x.shape) + torch.randint(3, 5, x.shape), 4, 2**-0.5),
    (lambda x: torch.empty_like(x).uniform_(1, 4), 2.5, 0.75**0.5),
    (lambda x: torch.empty_like(x).normal_(1, 2) + torch.normal(x, 1.5 * x), 2, 2.5),
    (lambda x: torch.empty_like(x).bernoulli_(0.2) + torch.bernoulli(0.8 * x), 1, 0.32**0.5),
    (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
    (lambda x: torch.randperm(256).diff() / 256, 0, 6**-0.5),
]


def checked_family(family):
    torch.manual_seed(0)
    x = torch.randn(3, 4, 6, 5)
    return check(lambda x: list(family(x)), x, turned=True, compiled=family is in_place)


def checked_layer(name):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    model = dn.from_torch(module := make())
    assert_matches(module, torch.randn(shape), model=model)
    return operators_of(model)


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_have_pytorchs_values_types_and_gradients(family):
    assert checked_family(family) & aten_operators()


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_matches_pytorch(name):
    assert checked_layer(name)


def test_every_random_operator_draws_from_pytorchs_distribution():
    model = dn.from_torch(Function(lambda x: [draw(x) for draw, _, _ in DRAWS]))
    for drawn, (_, mean, std) in zip(model(torch.ones(200, 100)), DRAWS, strict=True):
        values = drawn.numpy()
        error = 5 * std / np.sqrt(values.size)
        assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=1.5 * error)
    assert operators_of(model) >= RANDOM_OPERATORS
