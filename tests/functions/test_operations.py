"""Each row of the table gives PyTorch's values and gradients, eagerly and compiled."""

import functools
import inspect
import itertools
import math

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.core.trace import Trace, tracing
from distnet.graph.attention import Attention
from distnet.graph.convolution import ConvolutionPass
from distnet.graph.fourier import Fourier
from distnet.graph.matmul import Matmul
from distnet.graph.node import ancestors
from tests.functions import harness
from tests.functions.cases import CASES, FAMILIES
from tests.variants import VARIANTS

BACK_ENDS = ["cpu", "cpu_no_compiler", "opencl", "cuda"]

SMOOTH = [case for case in CASES if case.smooth and "fp16" in harness.precisions(case)]

# Starting a compiler costs more than a row does.
ROWS_IN_A_PROGRAM = 30

# Half precision differs only in how values are loaded and stored, and these compile it slowly.
SAMPLES = {
    ("cpu", "bf16"): {"sample": CASES[::15]},
    ("opencl", "bf16"): {"sample": CASES[::15]},
    ("opencl", "fp16"): {
        "layers": FAMILIES["layers"],
        "sample": [case for case in CASES if case not in FAMILIES["layers"]][::4],
    },
}


def name_of(case):
    return case.name


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_eager_operation_matches_pytorch(case):
    for precision in harness.precisions(case):
        harness.compare(case, precision, *harness.run([case], precision)[0])


def programs():
    for variant, precision in itertools.product(BACK_ENDS, harness.TOLERANCES):
        for family, cases in SAMPLES.get((variant, precision), FAMILIES).items():
            rows = [case for case in cases if precision in harness.precisions(case)]
            count = math.ceil(len(rows) / ROWS_IN_A_PROGRAM)
            for part in range(count):
                name = f"{variant}-{family}{part}-{precision}"
                yield pytest.param(variant, rows[part::count], precision, id=name)


@pytest.mark.parametrize(("variant", "cases", "precision"), list(programs()), indirect=["variant"])
def test_compiled_operations_match_pytorch(variant, cases, precision):
    check_compiled(cases, precision)


@functools.cache
def rows_for_libraries():
    def calls_a_library(case):
        with tracing(Trace(eager=False)):
            values = harness.as_list(case.function(*map(dn.tensor, harness.draw(case))))
        nodes = ancestors(value.node for value in values)
        return any(
            isinstance(node.op, Matmul | ConvolutionPass | Attention | Fourier) for node in nodes
        )

    return list(filter(calls_a_library, CASES))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize(
    "variant", [name for name in VARIANTS if name not in BACK_ENDS], indirect=True
)
def test_products_match_pytorch_without_libraries(variant, part, precision):
    check_compiled(rows_for_libraries()[part::3], precision)


def check_compiled(cases, precision):
    """Runs ``cases`` as one program. A failure names its rows."""
    try:
        results = harness.run(cases, precision, dn.jit)
    except Exception:
        for case in cases:
            try:
                harness.run([case], precision, dn.jit)
            except Exception as error:
                raise AssertionError(f"The row {case.name!r} does not run.") from error
        raise
    failures = []
    for case, result in zip(cases, results, strict=True):
        try:
            harness.compare(case, precision, *result)
        except AssertionError as error:
            failures.append(f"The row {case.name!r}: {error}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize("case", SMOOTH, ids=name_of)
def test_gradients_match_finite_differences(case):
    """In FP64, along a random direction for each input."""
    random, step = np.random.default_rng(2), 1e-6
    arrays = harness.draw(case)
    weights = [dn.tensor(x, "float64") for x in harness.expect(case, "fp32").weights]

    def tensors(arrays):
        return [dn.tensor(x, x.dtype) for x in map(np.asarray, arrays)]

    def total(place, change):
        moved = [*arrays[:place], arrays[place] + change, *arrays[place + 1 :]]
        return harness.weighted_sum(case, tensors(moved), weights)[0].item()

    _, gradients = harness.values_and_gradients(case, tensors(arrays), weights)
    places = [place for place, x in enumerate(arrays) if x.dtype.kind == "f"]
    for place, gradient in zip(places, gradients, strict=True):
        direction = random.normal(size=gradient.shape)
        slope = (total(place, step * direction) - total(place, -step * direction)) / (2 * step)
        assert np.sum(gradient.numpy() * direction) == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("case", SMOOTH, ids=name_of)
def test_gradients_of_gradients_match_finite_differences(case):
    """In FP64, along one random direction. The weights move too, as a later layer's would."""
    random, step = np.random.default_rng(2), 1e-6
    inputs = harness.draw(case)
    arrays = [*inputs, *harness.expect(case, "fp32").weights]
    directions = [random.normal(size=x.shape) if x.dtype.kind == "f" else 0 for x in arrays]

    def penalty(tensors):
        given, weights = tensors[: len(inputs)], tensors[len(inputs) :]
        _, gradients = harness.values_and_gradients(case, given, weights)
        return sum((gradient * gradient).sum() for gradient in gradients)

    def moved(distance):
        pairs = zip(arrays, directions, strict=True)
        return [dn.tensor(x + distance * way if np.any(way) else x, x.dtype) for x, way in pairs]

    if case.name.startswith("attention"):
        with pytest.raises(ValueError, match="Attention has no second derivative"):
            dn.value_and_grad(penalty)(moved(0))
        return
    _, gradients = dn.value_and_grad(penalty)(moved(0))
    pairs = zip(gradients, directions, strict=True)
    found = sum(np.sum(gradient.numpy() * way) for gradient, way in pairs if np.any(way))
    slope = (penalty(moved(step)).item() - penalty(moved(-step)).item()) / (2 * step)
    assert found == pytest.approx(slope, rel=1e-5, abs=1e-5)


def test_the_table_has_every_function_that_is_not_random():
    tested = {case.name.split()[0] for case in CASES}
    functions = {name for name in F.__all__ if inspect.isfunction(getattr(F, name))}
    assert functions - tested == set(F.noise.__all__)


def test_no_two_rows_have_one_name():
    assert len({case.name for case in CASES}) == len(CASES)
