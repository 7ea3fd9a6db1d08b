"""Norms, softmax and cross-entropy are one kernel for each pass, and equal plain evaluation."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.cuda.kernels import bodies_of, entry_of
from distnet.backends.cuda.nvrtc import compile_entries
from distnet.backends.cuda.target import CudaTarget
from distnet.backends.device import Settings
from distnet.compiler.pipeline import make_plan
from distnet.core.storage import Stored
from distnet.core.trace import Trace, tracing
from distnet.graph.node import ancestors

HOPPER = Gpu("any", 90, 132, starts_kernels_early=True, shared_bytes=228 * 1024)


def residual_norm(x, branch, scale, bias):
    return F.layer_norm(x + F.dropout(branch, 0.25), scale, bias)


CHAINS = {
    "layer norm": residual_norm,
    "rms norm": lambda x, branch, scale, bias: F.rms_norm(x + branch, scale) + bias,
    "softmax": lambda x, branch, scale, bias: F.softmax(x * scale + branch + bias),
    "cross-entropy": lambda x, branch, scale, bias: F.cross_entropy(
        x * scale + branch + bias, F.arange(len(x)) % x.shape[1], label_smoothing=0.1
    ),
}


def operands_for(rows, width, half=np.float32):
    random = np.random.default_rng(0)
    shapes = [(rows, width), (rows, width), (width,), (width,)]
    x, branch, *rest = (random.standard_normal(shape, np.float32) for shape in shapes)
    return [dn.tensor(array) for array in (x, branch.astype(half), *rest)]


def values_and_gradients(chain):
    def loss(operands):
        result = chain(*operands)
        return F.sin(result).sum(), result

    def run(operands):
        with dn.using(step=dn.tensor(3)):
            (_, result), gradients = dn.value_and_grad(loss)(operands)
        return [result, *gradients]

    return run


@pytest.mark.parametrize("variant", ["cpu", "opencl", "cuda"], indirect=True)
@pytest.mark.parametrize(("rows", "width"), [(37, 17), (301, 200), (18, 4104), (5, 20_000)])
def test_row_kernels_equal_plain_evaluation(variant, rows, width):
    def every_chain(operands):
        return [x for chain in CHAINS.values() for x in values_and_gradients(chain)(operands)]

    operands = operands_for(rows, width)
    for compiled, plain in zip(dn.jit(every_chain)(operands), every_chain(operands), strict=True):
        wanted = plain.numpy()
        np.testing.assert_allclose(compiled.numpy(), wanted, 1e-3, 1e-4 * np.abs(wanted).max())


def test_a_variable_is_overwritten_after_every_phase_has_read_it(device):
    start = np.random.default_rng(0).standard_normal((40, 64), np.float32)
    state, sums = dn.Variable(start), dn.Variable(np.ones((40, 1), np.float32))

    @dn.jit
    def step():
        doubled = 2 * state
        total = (doubled * doubled).sum(axis=1, keepdims=True)
        state.assign(doubled / total + sums)
        sums.assign(total + sums)

    step()
    total = (4 * start**2).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(state.numpy(), 2 * start / total + 1, rtol=1e-5)
    np.testing.assert_allclose(sums.numpy(), total + 1, rtol=1e-5)


def planned_for_hopper(function, operands, **settings):
    host = dn.device("cpu")
    with tracing(Trace(eager=False)):
        results = [x.node for x in function(operands)]
    inputs = [node for node in ancestors(results) if isinstance(node.op, Stored)]
    reads = {node: host.allocate(node.shape, node.dtype) for node in inputs}
    writes = {host.allocate(node.shape, node.dtype): node for node in results}
    return make_plan(reads, writes, CudaTarget(Settings(**settings), HOPPER, None))


@pytest.mark.parametrize(
    ("name", "width", "held_in", "deterministic"),
    [
        ("layer norm", 768, "registers", False),
        ("rms norm", 2048, "registers", True),
        ("cross-entropy", 16384, "shared memory", False),
    ],
)
def test_a_gpu_passes_over_the_rows_once_and_the_kernel_compiles(
    name, width, held_in, deterministic
):
    def loss_and_gradients(operands):
        (_, result), gradients = dn.value_and_grad(
            lambda xs: ((result := CHAINS[name](*xs)).sum(), result)
        )(operands)
        return [result, *gradients[: 2 if width > 4096 else 4]]

    operands = operands_for(512, width, np.float16)
    plan = planned_for_hopper(loss_and_gradients, operands, deterministic=deterministic)
    [launch] = [x for x in plan.launches if x.moved_bytes >= 2 * 512 * width]
    [(_, team)] = bodies = bodies_of(launch, HOPPER)
    assert (launch.name, team.holds_in) == ("row kernel", held_in)
    for capability in (75, 90):
        [unit] = compile_entries([entry_of(bodies)], capability)
        assert unit.binary.startswith(b"\x7fELF")


def test_every_residual_in_a_stack_shares_a_kernel_with_its_norm():
    def stack(operands):
        stream, weight = operands
        kept = []
        for _ in range(4):
            normed = F.layer_norm(stream).astype("float16")
            stream = stream + (normed @ weight).astype("float32")
            kept.append(stream)
        return [*kept, F.layer_norm(stream)]

    operands = np.zeros((2048, 768), np.float32), np.zeros((768, 768), np.float16)
    plan = planned_for_hopper(stack, list(map(dn.tensor, operands)))
    assert [x.name for x in plan.launches if x.kernels] == ["row kernel"] * 5


def test_a_sum_is_stored_before_a_reduction_reads_it_for_each_row_of_a_table():
    def gradient_of_table(operands):
        table, buckets, scores = operands
        return [dn.value_and_grad(lambda x: (x[buckets] * scores).sum())(table)[1]]

    shapes = {"float32": (32, 8), "int32": (4096,), "float16": (16, 4096, 8)}
    operands = [dn.tensor(np.zeros(shape, dtype)) for dtype, shape in shapes.items()]
    plan = planned_for_hopper(gradient_of_table, operands)
    [reader] = [x for x in plan.launches if x.moved_bytes >= 2 * operands[-1].size]
    # Inside the reduction, each of the table's 32 rows would sum the whole batch again.
    assert not any(kernel.code.totals for kernel in reader.kernels)
