"""Functions with a gradient of their own."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F


@dn.custom_gradient
def reversed_product(x, strength, y):
    return x * y, lambda incoming: (-strength * incoming * y, None)


@pytest.mark.parametrize("transform", [lambda function: function, dn.jit], ids=["eager", "jit"])
def test_the_rule_replaces_the_derivative(transform, device):
    def loss(pair):
        return (reversed_product(pair[0], 2, pair[1]) * dn.tensor([1.0, 10.0])).sum()

    value, (by_x, by_y) = transform(dn.value_and_grad(loss))(
        [dn.tensor([1.0, 2.0]), dn.tensor([3.0, 4.0])]
    )
    assert value.item() == 83
    assert by_x.numpy().tolist() == [-6, -80]
    assert by_y.numpy().tolist() == [0, 0]


def test_a_decorated_function_keeps_its_name_and_needs_no_differentiation():
    assert reversed_product(dn.tensor(2.0), 1, dn.tensor(3.0)).item() == 6
    assert reversed_product.__name__ == "reversed_product"


def test_a_rule_can_be_differentiated_again():
    @dn.custom_gradient
    def opaque_sin(x):
        return F.stop_gradient(F.sin(x)), lambda incoming: incoming * F.cos(x)

    _, curvature = dn.value_and_grad(lambda x: dn.value_and_grad(opaque_sin)(x)[1])(dn.tensor(0.5))
    assert curvature.item() == pytest.approx(-np.sin(0.5))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x, TypeError, "must return a tensor and a function"),
        (lambda x: (x, lambda dy: (dy, dy)), dn.ShapeError, "2 gradients for 1 tensors"),
        (lambda x: (x, lambda dy: dy.sum()), dn.ShapeError, r"shape \(\) does not fit"),
        (lambda x: (x, lambda dy: 1.0), TypeError, "tensors or None, not float"),
    ],
)
def test_a_wrong_rule_is_explained(function, error, message):
    with pytest.raises(error, match=message):
        dn.value_and_grad(lambda x: dn.custom_gradient(function)(x).sum())(F.ones(2))
