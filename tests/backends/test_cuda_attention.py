"""Both passes of attention are cuDNN's fused kernels, and give what the expansion gives."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.backends.device import Settings
from distnet.comm.programs import load_program
from distnet.core.context import context
from distnet.core.jit import plan_step
from distnet.core.placement import Placement
from tests.variants import VARIANTS

SAMPLES, HEADS, SIZE = 3, 4, 64
FUSED = ["cuDNN attention"] * 2
LENGTHS = np.array([200, 1, 77])
DOCUMENTS = np.array([[200, 0, 0], [5, 1, 194], [70, 90, 0]])


def operands_of(queries, keys, groups=HEADS):
    random = np.random.default_rng(0)
    shapes = (HEADS, queries), (groups, keys), (groups, keys)
    drawn = [random.standard_normal((SAMPLES, *shape, SIZE)) for shape in shapes]
    return [x.astype(np.float16).astype(np.float32) for x in drawn]


def gradients_and_launches(device, precision, operands, attend):
    def squares(variables):
        return (attend(*variables).astype(dn.DType.float32) ** 2).sum()

    with dn.using(device=device, precision=precision):
        variables = [dn.Variable(operand) for operand in operands]

        def step():
            _, gradients = dn.value_and_grad(squares)(variables)
            for variable, gradient in zip(variables, gradients, strict=True):
                variable.assign(gradient.astype(variable.dtype))

        program = load_program(device, plan_step(step))
        if precision != "fp32":
            # Whatever cuDNN leaves unwritten shows as NaN.
            program._arena.array.view(np.uint8).fill(0xFF)
        program.run()
        return [variable.numpy() for variable in variables], program.plan.launches


def calls_if_right(gpu, operands, attend, tolerance=0.02):
    wanted, _ = gradients_and_launches(dn.device("cpu"), "fp32", operands, attend)
    found, launches = gradients_and_launches(gpu, "fp16", operands, attend)
    for own, exact in zip(found, wanted, strict=True):
        assert np.linalg.norm(own - exact) < tolerance * np.linalg.norm(exact)
    return [launch.name for launch in launches if launch.call]


def attention_with(**options):
    return lambda *operands: F.attention(*operands, **options)


@pytest.mark.parametrize(
    ("queries", "keys", "groups", "options"),
    [
        pytest.param(197, 197, 4, {}, id="plain"),
        pytest.param(70, 70, 4, {"causal": True}, id="causal"),
        pytest.param(256, 256, 2, {"causal": True}, id="grouped"),
        pytest.param(64, 64, 4, {"mask": np.arange(64) % 3 > 0}, id="masked"),
        pytest.param(200, 200, 4, {"lengths": LENGTHS}, id="lengths"),
        pytest.param(40, 200, 1, {"lengths": LENGTHS - 1}, id="lengths, one without keys"),
        pytest.param(200, 200, 2, {"causal": True, "window": 9}, id="window"),
        pytest.param(200, 200, 4, {"documents": DOCUMENTS}, id="documents"),
        pytest.param(200, 200, 2, {"causal": True, "documents": DOCUMENTS}, id="grouped documents"),
        pytest.param(
            200, 200, 2, {"causal": True, "documents": DOCUMENTS, "window": 9}, id="all at once"
        ),
    ],
)
@pytest.mark.parametrize("deterministic", [False, True])
def test_cuda_fuses_both_passes(queries, keys, groups, options, deterministic):
    VARIANTS["cuda"].open()
    gpu = dn.device("cuda", Settings(deterministic=deterministic))
    operands = operands_of(queries, keys, groups)
    assert calls_if_right(gpu, operands, attention_with(**options)) == FUSED


@pytest.mark.parametrize(("queries", "keys"), [(192, 192), (1, 128), (256, 256)])
def test_cuda_takes_scores_far_below_zero(queries, keys):
    query, key, value = operands_of(queries, keys)
    query[..., 0], key[..., 0] = 32, -32
    gpu = VARIANTS["cuda"].open()
    assert calls_if_right(gpu, [query, key, value], F.attention, tolerance=0.1) == FUSED


@pytest.mark.parametrize("options", [{}, {"documents": DOCUMENTS}], ids=["plain", "documents"])
def test_cuda_reads_a_joint_projection_in_place(options):
    def attend(joint):
        thirds = np.split(np.arange(3 * HEADS * SIZE), 3)
        parts = [nn.split_heads(joint[..., x[0] : x[-1] + 1], SIZE) for x in thirds]
        return F.attention(*parts, causal=True, **options)

    def attend_in_half(joint):
        return attend(joint.astype(context().precision))

    joint = np.concatenate(operands_of(200, 200), 1).swapaxes(1, 2).reshape(SAMPLES, 200, -1)
    assert calls_if_right(VARIANTS["cuda"].open(), [joint], attend_in_half) == FUSED


def test_cuda_splits_a_deterministic_pass_whose_workspace_is_too_large():
    VARIANTS["cuda"].open()
    gpu = dn.device("cuda", Settings(deterministic=True, workspace=2**19 + 2**18))
    calls = calls_if_right(gpu, operands_of(256, 256, 2), attention_with(causal=True))
    assert set(calls) == {"cuDNN attention"} and len(calls) > 4


def dropped_weights(first, count, step=0, **options):
    """Each query's weights, and the values' gradient, for some samples of a batch of 6."""
    query = dn.tensor(np.zeros((count, 2, SIZE, SIZE), np.float32))
    value = dn.tensor(np.tile(np.eye(SIZE, dtype=np.float32), (count, 2, 1, 1)))
    options = {name: x[first : first + count] for name, x in options.items()}

    def total(value, query):
        weights = F.attention(query, query, value, dropout=0.25, **options)
        return weights.astype(dn.DType.float32).sum(), weights

    settings = {"placement": Placement(6, 1, first, count), "step": dn.tensor(step)}
    with dn.using(precision="fp16", **settings):
        (_, weights), gradient = dn.jit(dn.value_and_grad(total))(value, query)
    return weights.numpy().astype(np.float32), gradient.numpy()


@pytest.mark.parametrize(
    "options",
    [{}, {"lengths": np.arange(40, 64, 4)}, {"documents": np.tile([24, 8], (6, 1))}],
    ids=["plain", "lengths", "documents"],
)
def test_dropout_is_the_same_in_both_passes_and_on_any_rank(device, options):
    weights, gradient = dropped_weights(0, 6, **options)
    assert weights.sum(axis=3).mean() == pytest.approx(1, abs=0.02)
    # cuDNN gives one mask to every four queries, so it takes four steps to draw enough.
    steps = np.stack([dropped_weights(0, 6, step, **options)[0] for step in range(4)])
    assert np.mean(steps[..., :24, :24] == 0) == pytest.approx(0.25, abs=0.02)
    assert np.any((weights[0, 0, :24, :24] == 0) != (weights[1, 0, :24, :24] == 0))
    np.testing.assert_allclose(gradient[..., 0], weights.sum(axis=2), rtol=0.01, atol=1e-3)

    share, share_gradient = dropped_weights(3, 2, **options)
    np.testing.assert_array_equal(share, weights[3:5])
    np.testing.assert_allclose(share_gradient, gradient[3:5], rtol=0.01, atol=1e-3)
    assert np.any(steps[1] != weights)
