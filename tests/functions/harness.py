"""Runs rows of the table, and compares their values and gradients with PyTorch's in FP64."""

import functools
from typing import NamedTuple

import numpy as np
import torch

import distnet as dn
from distnet.core.context import PRECISIONS

# The error allowed in an element, as a share of its own size plus that of a typical one.
TOLERANCES = {"fp32": 2e-5, "fp16": 6e-3, "bf16": 5e-2}


class Expectation(NamedTuple):
    """``gradients`` are those of the values' sum with ``weights``, and None if there are none."""

    inputs: list
    values: list
    weights: list
    gradients: list | None


def draw(case):
    random = np.random.default_rng(0)
    return [np.asarray(x(random) if callable(x) else random.normal(size=x)) for x in case.inputs]


def precisions(case):
    return list(TOLERANCES) if any(x.dtype.kind == "f" for x in draw(case)) else ["fp32"]


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@functools.cache
def expect(case, precision):
    dtype, types = PRECISIONS[precision].numpy, {"f": np.float64, "i": np.int64, "b": bool}
    drawn = draw(case)
    inputs = [x.astype(dtype) if x.dtype.kind == "f" else x for x in drawn]
    tensors = [
        torch.tensor(x.astype(types[y.dtype.kind])) for x, y in zip(inputs, drawn, strict=True)
    ]
    floats = [x.requires_grad_() for x in tensors if x.is_floating_point()]
    values = as_list((case.reference or case.function)(*tensors))

    # Multiples of 1/32 are exact in every precision.
    random = np.random.default_rng(1)
    weights = [np.asarray(random.integers(-64, 65, value.shape) / 32) for value in values]
    total = sum((value * torch.tensor(x)).sum() for value, x in zip(values, weights, strict=True))
    gradients = None
    if total.requires_grad:
        gradients = [x.numpy() for x in torch.autograd.grad(total, floats, materialize_grads=True)]
    return Expectation(inputs, [value.detach().numpy() for value in values], weights, gradients)


def weighted_sum(case, inputs, weights):
    values = as_list(case.function(*inputs))
    return sum((value * x).sum() for value, x in zip(values, weights, strict=True)), values


def values_and_gradients(case, inputs, weights):
    """Without ``weights``, there are no gradients."""
    if weights is None:
        return as_list(case.function(*inputs)), []
    (_, values), gradients = dn.value_and_grad(functools.partial(weighted_sum, case))(
        inputs, weights
    )
    return values, [found for x, found in zip(inputs, gradients, strict=True) if x.dtype.is_float]


def run(cases, precision, transform=lambda function: function):
    """The values and gradients of each of ``cases``, from one call of one function."""

    def all_rows(arguments):
        return [
            values_and_gradients(case, *row) for case, row in zip(cases, arguments, strict=True)
        ]

    arguments = []
    for case in cases:
        expected = expect(case, precision)
        weights = None if expected.gradients is None else list(map(dn.tensor, expected.weights))
        arguments.append((list(map(dn.tensor, expected.inputs)), weights))
    with dn.using(precision=precision):
        return transform(all_rows)(arguments)


def compare(case, precision, values, gradients):
    expected, dtype = expect(case, precision), PRECISIONS[precision]
    for number, (found, wanted) in enumerate(zip(values, expected.values, strict=True)):
        assert found.shape == wanted.shape
        if wanted.dtype.kind == "f":
            assert found.dtype is (dn.DType.float32 if case.wide else dtype)
            assert_close(case, found.numpy(), wanted, precision, f"value {number}")
        else:
            assert found.dtype.numpy.kind == wanted.dtype.kind
            np.testing.assert_array_equal(found.numpy(), wanted)
    for number, (found, wanted) in enumerate(zip(gradients, expected.gradients or [], strict=True)):
        assert (found.shape, found.dtype) == (wanted.shape, dtype)
        defined = np.where(np.isnan(wanted), np.nan, found.numpy().astype(float))
        assert_close(case, defined, wanted, precision, f"gradient {number}")


def assert_close(case, found, wanted, precision, what):
    finite = wanted[np.isfinite(wanted)]
    assert finite.size == wanted.size or not case.finite
    tolerance, typical = TOLERANCES[precision], np.sqrt(np.mean(finite**2)) if finite.size else 0
    np.testing.assert_allclose(
        found.astype(float), wanted, tolerance, tolerance * typical, err_msg=what
    )
