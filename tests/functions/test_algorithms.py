"""Functions of many steps, at sizes where they work in blocks, and their failures."""

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import functions as F
from distnet.core.trace import Trace, tracing
from distnet.graph.node import ancestors
from tests.functions import harness
from tests.functions.cases.algebra import potrf, triangular
from tests.functions.cases.reductions import topk

eager_and_compiled = pytest.mark.parametrize(
    "transform", [lambda function: function, dn.jit], ids=["eager", "jit"]
)


@pytest.mark.parametrize(
    "case",
    [
        potrf("in blocks", 2, 71, 71),
        triangular(F.trsm, "in blocks", (2, 71, 71), (71, 3)),
        triangular(F.trsm, "upper, in blocks", (33, 33), (33, 3), lower=False),
        triangular(F.trsm, "from the right, in blocks", (33, 33), (3, 33), right=True),
        topk("of a long row", (3, 1001), 37),
        topk(
            "smallest with many ties",
            lambda random: random.integers(0, 9, (3, 300)) / 1,
            300,
            largest=False,
        ),
    ],
    ids=lambda case: case.name,
)
def test_a_large_case_matches_pytorch(case):
    harness.compare(case, "fp32", *harness.run([case], "fp32")[0])


def test_a_blocked_factor_is_right_when_compiled(device):
    case = potrf("in blocks", 2, 35, 35)
    harness.compare(case, "fp32", *harness.run([case], "fp32", dn.jit)[0])


def test_an_ill_conditioned_system_is_solved_with_a_small_residual():
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(70, 70))).Q
    a = (rotation * np.logspace(0, -5, 70) @ rotation.T).astype(np.float32)
    factor = F.potrf(dn.tensor(a)).numpy().astype(float)
    np.testing.assert_allclose(factor @ factor.T, a, atol=1e-6)
    b = factor @ random.normal(size=(70, 2))
    np.testing.assert_allclose(
        factor @ F.trsm(dn.tensor(factor), dn.tensor(b)).numpy(), b, atol=1e-6
    )


@pytest.mark.parametrize("size", [3, 40])
def test_potrf_reads_only_the_lower_triangle_and_has_a_symmetric_gradient(size):
    a = np.eye(size) + 0.5
    spoiled = dn.tensor(np.where(np.tri(size), a, np.nan))
    total, gradient = dn.value_and_grad(lambda a: F.potrf(a).sum())(spoiled)
    theirs = torch.tensor(a, requires_grad=True)
    torch.linalg.cholesky(theirs).sum().backward()
    assert total.item() == pytest.approx(np.linalg.cholesky(a).sum())
    np.testing.assert_allclose(gradient.numpy(), theirs.grad, rtol=1e-4, atol=1e-5)


@eager_and_compiled
def test_a_matrix_that_is_not_positive_definite_is_reported(transform, device):
    total = dn.Variable(0.0)

    @transform
    def step(a):
        value, _ = dn.value_and_grad(lambda a: F.potrf(a).sum())(a)
        total.assign(total + value)

    for bad in ([[1, 2], [2, 1]], [[1, 1], [1, 1]], [[-1, 0], [0, 1]], [[1, 0], [np.nan, 1]]):
        with pytest.raises(np.linalg.LinAlgError, match=r"Matrix \[1\] .* not positive definite"):
            step(dn.tensor([np.eye(2), bad]))
            # On a GPU, the error comes with the next read.
            total.item()
    step(dn.tensor([np.eye(2), np.eye(2)]))
    assert total.item() == pytest.approx(4)


@pytest.mark.parametrize(
    ("function", "most"),
    [(F.cumsum, 2), (F.prod, 2.2), (lambda x: F.topk(x, 5)[0], 2.5), (F.sort, 4)],
)
def test_squaring_a_length_multiplies_the_graph_by_a_small_number(function, most):
    def nodes(length):
        with tracing(Trace(eager=False)):
            return len(ancestors([function(dn.Variable.zeros((length,))).node]))

    assert nodes(2**24) <= most * 1.1 * nodes(2**12)


@pytest.mark.parametrize("spread", ["wide", "tied"])
def test_inq_fixes_the_larger_half_of_the_free_weights_at_each_stage(spread, device):
    random = np.random.default_rng(0)
    values = random.normal(size=1001) * 10.0 ** random.integers(-20, 9, 1001)
    values = (values if spread == "wide" else random.integers(-2, 3, 1001)).astype(np.float32)
    weight, state = dn.Parameter(values), F.InqState.of(values.shape)
    step = dn.jit(lambda: F.inq_quantize(weight, state, schedule=[1, 2, 4, 5]))
    order = np.argsort(-np.abs(values), kind="stable")
    for count in (0, 500, 750, 750, 875, 1001):
        with dn.using(training=True):
            step()
        np.testing.assert_array_equal(np.flatnonzero(state.fixed.numpy()), np.sort(order[:count]))


def test_inq_follows_the_step_of_a_run_however_often_it_is_called():
    weight, state = dn.tensor(np.arange(1.0, 9)), F.InqState.of((8,))
    for step, count in [(0, 0), (0, 0), (1, 4), (1, 4), (2, 4), (4, 6)]:
        with dn.using(training=True, step=dn.tensor(step)):
            F.inq_quantize(weight, state, schedule=[1, 3, 9])
        assert state.fixed.sum().item() == count


def test_inq_in_evaluation_gives_the_fixed_values_and_changes_nothing():
    state = F.InqState.of((4,))
    with dn.using(training=True):
        F.inq_quantize(dn.tensor([0.9, -0.55, 0.3, 0.2]), state, schedule=[0, 1])
    result = F.inq_quantize(dn.tensor([0.1, 0.1, 0.375, 0.625]), state, schedule=[0, 1])
    assert result.numpy().tolist() == [1, -0.5, 0.375, 0.625]
    assert (state.calls.item(), state.fixed.sum().item()) == (1, 2)


def test_random_inq_selection_fixes_half_whatever_their_size():
    state = F.InqState.of((2, 2000))
    with dn.using(training=True, step=dn.tensor(0)):
        weight = F.ones((2, 2000)) * dn.tensor([[1.0], [9.0]])
        F.inq_quantize(weight, state, schedule=[0, 1], selection="random")
    np.testing.assert_allclose(state.fixed.mean(1).numpy(), 0.5, atol=0.04)
