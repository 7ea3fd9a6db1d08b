"""`scan` gives what a Python loop gives, and the recurrent layers give what PyTorch's do."""

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.core import trees
from distnet.core.jit import plan_step
from tests.variants import VARIANTS

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def assert_same_with_jit(function, *arguments):
    def run(transform):
        with dn.using(step=dn.tensor(1)):
            return transform(function)(*map(dn.tensor, arguments))

    compiled, plain = (trees.tensors(run(transform)) for transform in (dn.jit, lambda f: f))
    for ours, wanted in zip(compiled, plain, strict=True):
        assert ours.dtype is wanted.dtype
        np.testing.assert_allclose(ours.numpy(), wanted.numpy(), rtol=2e-4, atol=1e-5)


def test_running_sums_in_both_directions():
    def sums(values, reverse):
        return dn.scan(lambda total, x: (total + x, total + x), 0.0, values, reverse=reverse)

    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        for transform in (dn.jit, lambda f: f):
            for reverse, expected in ((False, [1, 3, 7]), (True, [7, 6, 4])):
                total, each = transform(sums)(dn.tensor([1.0, 2.0, 4.0]), reverse)
                assert (total.item(), each.numpy().tolist()) == (7, expected)


def test_values_and_gradients_equal_those_of_a_python_loop(variant):
    weight, scale = dn.Parameter(normal(5, 5)), dn.Parameter(normal(5))

    def loss_of(xs):
        def step(carry, x):
            hidden = F.layer_norm(F.linear(carry["hidden"], weight) + x, scale)
            hidden = F.dropout(hidden, 0.25) * weight[0]
            carry = {"hidden": hidden, "seed": carry["seed"] * 1103515245 + 12345}
            return carry, (hidden.sum(axis=0), carry["seed"] % 7)

        first = {"hidden": xs[0] * 2, "seed": dn.tensor(-7)}
        last, (sums, digits) = dn.scan(step, first, xs, reverse=True)
        return F.sin(sums).sum() + last["hidden"].mean(), last["seed"] % 1000, digits

    def everything(xs):
        return dn.value_and_grad(lambda: loss_of(xs), [weight, scale, xs])()

    assert_same_with_jit(everything, normal(4, 19, 5))


def test_loops_nest_and_have_second_derivatives(device):
    def total(x):
        def outer(carry, row):
            return dn.scan(lambda c, v: (F.sin(c + v), None), carry, row)[0], None

        return dn.scan(outer, 0.5, x)[0]

    def slope(x):
        return (dn.value_and_grad(total)(x)[1] ** 2).sum()

    assert_same_with_jit(dn.value_and_grad(slope), normal(2, 3))


def test_a_longer_loop_has_no_more_kernels_to_compile():
    def kernels(length):
        layer, x = nn.LSTM(8, 8), dn.Variable.zeros((4, length, 8))
        optimizer = dn.optim.SGD(layer.parameters())

        def step():
            optimizer.update(dn.value_and_grad(lambda: layer(x)[0].sum(), layer.parameters())()[1])

        with dn.using(device="cpu"):
            return len({x.code for launch in plan_step(step).launches for x in launch.kernels})

    assert kernels(256) <= kernels(32) + 2


def test_mistakes_inside_are_named(device):
    table, counter = dn.tensor(normal(3, 2)), dn.Variable(0)
    look_up = dn.jit(lambda xs: dn.scan(lambda _, x: (None, F.embedding(x, table)), None, xs))
    with pytest.raises(IndexError, match="Token 70000 "):
        look_up(np.array([[0], [70000]], np.int32))[1].numpy()
    with pytest.raises(TypeError, match="pass it on in the carry"):
        dn.scan(lambda carry, _: (carry, counter.assign(1)), 0, length=2)
    with pytest.raises(dn.ShapeError, match=r"given the carry int32\[\], but returns float32\[\]"):
        dn.scan(lambda carry, _: (carry + 0.5, None), 0, length=2)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_match_pytorch_on_padded_sequences(kind, device):
    options = {"num_layers": 2, "bidirectional": True}
    theirs = getattr(torch.nn, kind)(3, 5, batch_first=True, **options)
    ours = getattr(nn, kind)(3, 5, **options)
    ours.load_state({name: x.numpy() for name, x in theirs.state_dict().items()})
    x, lengths = normal(4, 6, 3), np.array([6, 2, 5, 1])

    def loss_of(x, mask):
        outputs, state = ours(x, mask=mask)
        return (outputs**2).sum() + (state[1] ** 3).sum()

    step = dn.jit(dn.value_and_grad(loss_of, ours.parameters()))
    loss, gradients = step(x, np.arange(6) < lengths[:, None])

    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, True, False)
    outputs, state = theirs(packed)
    wanted = (outputs.data**2).sum() + (state[1] ** 3).sum()
    wanted.backward()
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-4)
    for name, parameter in theirs.named_parameters():
        np.testing.assert_allclose(gradients[name].numpy(), parameter.grad, rtol=1e-3, atol=1e-5)


def test_dropout_between_and_after_recurrent_layers_is_the_same_on_any_ranks():
    layer, x = nn.GRU(2, 4, num_layers=2, dropout=0.5), normal(4, 2, 2)

    def on(first, count):
        placement = dn.Placement(4, 1, first, count)
        with dn.using(training=True, step=dn.tensor(0), placement=placement):
            return dn.jit(lambda x: F.dropout(layer(x)[0]))(x[placement.samples]).numpy()

    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        np.testing.assert_allclose(np.concatenate([on(0, 2), on(2, 2)]), on(0, 4), atol=1e-6)
