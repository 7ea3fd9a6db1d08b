"""Batch norm by way of the moments of a convolution's input gives what PyTorch gives in float64."""

import functools

import numpy as np
import pytest
import torch
from torch.nn import functional as T

import distnet as dn
from distnet import functions as F
from distnet.compiler import pipeline
from distnet.compiler.moments import by_way_of_moments
from distnet.compiler.target import Target
from tests.backends.against_pytorch import relative_errors
from tests.functions.cases.case import channels_first

TOLERANCES = {"fp16": 1e-3, "bf16": 8e-3}


class Willing(Target):
    def prefers_moments(self, convolution, groups):
        return True


@pytest.fixture
def replaced(monkeypatch):
    """Makes every device use moments where it can, and lists the operations that they replace."""
    names = []

    def everywhere(nodes, target):
        forms = by_way_of_moments(nodes, Willing())
        names.extend(type(node.op).__name__ for node in forms)
        return forms

    monkeypatch.setattr(pipeline, "by_way_of_moments", everywhere)
    return names


def errors(ours, theirs, arrays, precision, groups=1, incoming_mean=0, incoming_spread=1):
    normal = np.random.default_rng(1).normal
    draw_incoming = functools.partial(normal, incoming_mean, incoming_spread)
    samples = len(arrays[0])
    with dn.using(placement=dn.Placement(samples, samples // groups, 0, samples)):
        return relative_errors(ours, channels_first(theirs), arrays, draw_incoming, precision)


def operands(shape, filters, mean=0):
    random = np.random.default_rng(0)
    weights = random.normal(0, shape[-1] ** -0.5, (filters, 1, 1, shape[-1]))
    return random.normal(mean, 1, shape), weights, random.normal(1, 0.5, filters)


def unit(x, filters, scale):
    return F.batch_norm(F.conv(x, filters), scale=scale)


def reference_unit(x, filters, scale, groups=1):
    parts = T.conv2d(x, filters).chunk(groups)
    return torch.cat([T.batch_norm(part, None, None, scale, training=True) for part in parts])


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("shape", "filters", "groups"),
    [((8, 28, 28, 64), 256, 1), ((12, 23, 25, 40), 168, 3), ((6, 3, 3, 8), 24, 2)],
)
def test_value_and_gradients_match(shape, filters, groups, precision, device, replaced):
    def theirs(*inputs):
        return reference_unit(*inputs, groups)

    found = errors(unit, theirs, operands(shape, filters), precision, groups)
    assert sorted(replaced) == [
        "CentredSum",
        "FilterGradient",
        "InputGradient",
        "PowerSum",
        "PowerSum",
    ]
    assert found.max() < TOLERANCES[precision]


def test_large_means_cancel(device, replaced):
    """The uncentred sums are thousands of times the centred ones here."""
    arrays = operands((32, 28, 28, 32), 96, mean=10)
    _, by_x, by_filters, by_scale = errors(unit, reference_unit, arrays, "fp16", incoming_mean=3)
    assert replaced
    assert by_x < 2 * TOLERANCES["fp16"]
    assert max(by_filters, by_scale) < 0.01


@pytest.mark.parametrize(("x_spread", "incoming_spread"), [(1, 2e-5), (3000, 0.1), (0.01, 10)])
def test_values_near_the_ends_of_fp16_keep_their_precision(
    x_spread, incoming_spread, device, replaced
):
    x, *others = operands((32, 28, 28, 32), 96)
    arrays = x * x_spread, *others
    found = errors(unit, reference_unit, arrays, "fp16", incoming_spread=incoming_spread)
    assert replaced
    assert found.max() < TOLERANCES["fp16"]


def test_a_scale_of_zero_sends_no_gradient_back(device, replaced):
    x, filters, scale = operands((4, 6, 6, 8), 24)
    arrays = [dn.tensor(array.astype(np.float16)) for array in (x, filters, 0 * scale)]
    with dn.using(precision="fp16"):
        _, (by_x, _, _) = dn.jit(dn.value_and_grad(lambda x: F.exp(unit(*x)).sum()))(arrays)
    assert "InputGradient" in replaced
    np.testing.assert_array_equal(by_x.numpy(), 0)


def test_a_convolution_with_another_reader_stays_as_it_is(device, replaced):
    def ours(x, filters, scale):
        y = F.conv(x, filters)
        return F.batch_norm(y, scale=scale) + y

    def theirs(x, filters, scale):
        return reference_unit(x, filters, scale) + T.conv2d(x, filters)

    assert errors(ours, theirs, operands((4, 6, 6, 8), 24), "fp16").max() < TOLERANCES["fp16"]
    assert not replaced


def test_running_statistics_are_those_of_the_convolution(device, replaced):
    x, filters, _ = (x.astype(np.float16) for x in operands((8, 9, 9, 16), 48, mean=1))
    mean, variance = dn.Variable(np.zeros(48, np.float32)), dn.Variable(np.ones(48, np.float32))

    def loss(filters, x):
        return F.relu(F.batch_norm(F.conv(x, filters), mean, variance, momentum=1)).mean()

    with dn.using(precision="fp16"):
        dn.jit(dn.value_and_grad(loss))(dn.tensor(filters), dn.tensor(x))
    y = x.reshape(-1, 16).astype(np.float64) @ filters.reshape(48, 16).T.astype(np.float64)
    assert sorted(replaced) == ["CentredSum", "FilterGradient", "PowerSum", "PowerSum"]
    np.testing.assert_allclose(mean.numpy(), y.mean(0), atol=1e-5)
    np.testing.assert_allclose(variance.numpy(), y.var(0, ddof=1), rtol=1e-4)
