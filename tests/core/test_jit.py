"""When `jit` compiles again, and what it says about code that it cannot trace."""

import warnings

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.core.jit import SUSPICIOUS_COMPILATIONS
from tests.variants import VARIANTS


@pytest.fixture(autouse=True)
def without_a_compiler():
    with dn.using(device=VARIANTS["cpu_no_compiler"].open()):
        yield


def test_each_shape_is_traced_once_and_a_few_shapes_give_no_warning():
    traced = []

    @dn.jit
    def total(x):
        traced.append(len(x))
        return x.sum()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [total(F.ones(length)).item() for length in [2, 3] * 9] == [2, 3] * 9
    assert traced == [2, 3]


def with_seed(function, number):
    with dn.using(seed=number):
        function(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda function, n: function(F.ones(n)), "from float32[6] to float32[7]. Pad"),
        (lambda function, n: function(n / 2), "from 3.0 to 3.5. Pass a number that changes as"),
        (lambda function, n: function([1] * n), "number or structure"),
        (lambda function, n: function(object()), "a different object"),
        (with_seed, "settings of dn.using"),
    ],
)
def test_compiling_again_and_again_warns_once_with_the_reason(call, message):
    @dn.jit
    def step(argument):
        return F.ones(1)

    with pytest.warns(RuntimeWarning, match="compiling step") as caught:
        for number in range(2 * SUSPICIOUS_COMPILATIONS + 1):
            call(step, number)
    (warning,) = caught
    assert message in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    "function",
    [lambda x: x if x.sum() > 0 else -x, lambda x: max(x[0], 0), lambda x: x[x > 0]],
    ids=["if", "max", "mask"],
)
def test_branching_on_a_traced_value_says_what_to_use(function):
    assert np.all(function(F.ones(2)).numpy() == 1)
    with pytest.raises(TypeError, match=r"F\.where"):
        dn.jit(function)(F.ones(2))
