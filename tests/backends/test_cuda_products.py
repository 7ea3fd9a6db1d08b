"""How products are planned for a GPU, and that their kernels compile. None of it needs a GPU."""

import math
from types import SimpleNamespace

import pytest

import distnet as dn
from distnet import functions as F
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.device import Settings

pytest.importorskip("cupy", reason="CuPy brings the compiler")

from distnet.backends.cuda.convolution_routes import ConvolutionRoutes
from distnet.backends.cuda.convolutions import Choice
from distnet.backends.cuda.kernels import bodies_of, entry_of
from distnet.backends.cuda.nvrtc import compile_entries
from distnet.backends.cuda.target import CudaTarget
from distnet.comm.absent import AbsentRanks
from distnet.compiler.pipeline import make_plan
from distnet.core.context import PRECISIONS
from distnet.core.tensor import lift
from distnet.core.trace import Trace, tracing
from distnet.core.variable import Variable
from distnet.graph.collectives import Collective
from distnet.graph.convolution import Convolution, Geometry
from distnet.graph.node import Scope, ancestors, scoped


def operand(shape, dtype):
    return Variable.zeros(shape, dtype).node


@pytest.mark.parametrize(("capability", "products"), [(75, 0), (80, 1), (90, 1)])
def test_a_shallow_product_is_fused_and_compiles_where_the_gpu_can_run_it(capability, products):
    gpu, host = Gpu("any", capability, 132, capability >= 90), dn.device("cpu")
    operands = [operand(shape, dn.DType.float16) for shape in [(4099, 72), (136, 72), (136,)]]
    with dn.using(precision="fp16"), tracing(Trace(eager=False)):
        result = F.relu(F.linear(*map(dn.Tensor, operands))).node
    reads = {node: host.allocate(node.shape, node.dtype) for node in operands}
    writes = {host.allocate(result.shape, result.dtype): result}
    plan = make_plan(reads, writes, CudaTarget(Settings(), gpu, None))
    generated = [launch for launch in plan.launches if launch.kernels]
    assert sum(bool(launch.kernels[0].code.product) for launch in generated) == products
    assert len(plan.launches) == 2 - products
    units = compile_entries([entry_of(bodies_of(launch, gpu)) for launch in generated], capability)
    assert all(unit.binary.startswith(b"\x7fELF") for unit in units)


def planned(function, shapes, precision, settings, capability=90):
    """The plan for a function's gradients on a GPU that has no cuDNN."""
    host, dtype = dn.device("cpu"), PRECISIONS[precision]
    operands = [operand(shape, dtype) for shape in shapes]
    with dn.using(precision=precision), tracing(Trace(eager=False)), scoped(Scope("stem.conv")):
        squares = dn.value_and_grad(lambda xs: (function(*xs) ** 2).sum())
        _, gradients = squares([dn.Tensor(node) for node in operands])
    reads = {node: host.allocate(node.shape, node.dtype) for node in operands}
    writes = {host.allocate(x.shape, x.dtype): x.node for x in gradients}
    return make_plan(reads, writes, CudaTarget(settings, Gpu("GPU X", capability, 132), None))


def calls_of(plan):
    return [launch.name for launch in plan.launches if launch.call]


def normalised(x, filters):
    return F.relu(F.batch_norm(F.conv(x, filters)))


@pytest.mark.parametrize(("depth", "times", "stored"), [(64, 3, False), (128, 1, True)])
def test_a_widening_product_is_computed_again_rather_than_stored(depth, times, stored):
    shapes = [(64, 56, 56, depth), (256, 1, 1, depth)]
    plan = planned(normalised, shapes, "fp16", Settings(blas="off"))
    forward = [x for x in plan.launches if x.kernels and x.kernels[0].code.product]
    forward = [x for x in forward if x.kernels[0].code.product.is_right_transposed]
    assert (len(forward), bool(forward[0].kernels[0].code.stores)) == (times, stored)


@pytest.mark.parametrize(
    ("depth", "settings", "uses_moments"),
    [
        (64, Settings(blas="on"), True),
        (128, Settings(blas="on"), False),
        (64, Settings(blas="off"), False),
        (64, Settings(blas="on", tf32=True), False),
        (64, Settings(blas="on", conv_algorithm="gathered"), False),
    ],
)
def test_a_widening_convolution_is_normalised_by_way_of_moments(depth, settings, uses_moments):
    plan = planned(normalised, [(64, 56, 56, depth), (256, 1, 1, depth)], "fp16", settings)
    assert ("cuBLAS" in calls_of(plan)) == uses_moments


@pytest.mark.parametrize("groups", [1, 4])
def test_with_moments_the_sums_join_other_kernels_and_all_of_them_compile(groups):
    with dn.using(placement=dn.Placement(64, 64 // groups, 0, 64)):
        shapes = [(64, 56, 56, 64), (256, 1, 1, 64)]
        plan = planned(normalised, shapes, "fp16", Settings(blas="on"))
    generated = [launch for launch in plan.launches if launch.kernels]
    wide = [x for x in generated if x.moved_bytes >= 2 * 64 * 56 * 56 * 256]
    assert [x.kernels[0].code.product.batches for x in wide] == [1, groups]
    gpu = Gpu("GPU X", 90, 132)
    units = compile_entries([entry_of(bodies_of(launch, gpu)) for launch in generated], 90)
    assert all(unit.binary.startswith(b"\x7fELF") for unit in units)


CONVOLUTION = [(16, 20, 20, 16), (24, 3, 3, 16)]


@pytest.mark.parametrize(("precision", "capability"), [("fp16", 90), ("fp16", 75), ("fp32", 90)])
def test_without_cudnn_each_pass_is_one_product_that_compiles(precision, capability):
    plan = planned(F.conv, CONVOLUTION, precision, Settings(), capability)
    assert calls_of(plan) == ["gathered"] * 3
    binaries = [launch.call.bind.args[0].result() for launch in plan.launches if launch.call]
    assert all(binary.startswith(b"\x7fELF") for binary in binaries)


@pytest.mark.parametrize(
    ("settings", "has_workspace"),
    [
        (Settings(), True),
        (Settings(workspace=1000), False),
        (Settings(conv_algorithm="least_memory"), False),
        (Settings(conv_algorithm=(("head.*", "gathered"), ("stem.*", "least_memory"))), False),
        (Settings(conv_algorithm=(("head.*", "least_memory"),)), True),
    ],
)
def test_the_workspace_follows_the_settings(settings, has_workspace):
    plan = planned(F.conv, CONVOLUTION, "fp16", settings)
    assert any(launch.call.workspace for launch in plan.launches if launch.call) == has_workspace


@pytest.mark.parametrize(("axes", "calls"), [(2, ["depthwise"] * 3), (3, [])])
def test_a_depthwise_convolution_stores_no_patches(axes, calls):
    shapes = [(64, *[28] * axes, 64), (64, *[3] * axes, 1)]
    plan = planned(lambda x, w: F.conv(x, w, padding=1, groups=64), shapes, "fp16", Settings())
    assert calls_of(plan) == calls
    assert plan.arena_bytes < 4 * 2 * math.prod(shapes[0])
    binaries = [launch.call.bind.args[0].result() for launch in plan.launches if launch.call]
    assert all(binary.startswith(b"\x7fELF") for binary in binaries)


def test_unfused_attention_multiplies_half_precision_into_fp32_scores():
    shapes = [(4, 2, 64, 32)] * 3 + [(1, 2, 64, 64)]
    plan = planned(F.attention, shapes, "bf16", Settings(blas="on"))
    queries, scores = 2 * math.prod(shapes[0]), 4 * 4 * 2 * 64 * 64
    assert next(x.moved_bytes for x in plan.launches if x.call) == 2 * queries + scores


@pytest.mark.parametrize(
    ("precision", "algorithm", "message"),
    [
        ("bf16", "fastest", "Convolution in bfloat16 needs an Ampere GPU .* precision=fp16"),
        ("fp16", "cudnn", "cuDNN does not run Convolution in float16 for layer stem.conv"),
        ("fp16", "winograd", "no convolution named 'winograd'. Use fastest, .* gathered"),
    ],
)
def test_what_the_gpu_cannot_do_is_refused(precision, algorithm, message):
    with pytest.raises(dn.Refused, match=message):
        planned(F.conv, CONVOLUTION, precision, Settings(conv_algorithm=algorithm), capability=75)


def test_a_sum_of_what_ranks_have_reduced_is_not_added_atomically():
    def is_atomic(ranks):
        total = Collective("all_reduce", AbsentRanks(ranks))
        plan = planned(lambda x: x * lift(total, x).sum(), [(2**20,)], "fp32", Settings())
        return [x.code.atomic for launch in plan.launches for x in launch.kernels if x.code.totals]

    assert any(is_atomic(ranks=1))
    assert set(is_atomic(ranks=2)) == {False}


def test_large_kernels_compile_apart_and_small_ones_together():
    def entries(function, shapes):
        launches = (
            x for shape in shapes for x in planned(function, shape, "fp16", Settings()).launches
        )
        return [entry_of(bodies_of(x, Gpu("GPU X", 90, 132))) for x in launches if x.kernels]

    small = entries(F.relu, [[(length,)] for length in (3, 5, 7)])
    large = entries(lambda x: F.softplus(F.gelu(x)), [[(2**24,)]]) + entries(
        F.softplus, [[(2**24,)]]
    )
    units = compile_entries(small + large, 90)
    assert [set(unit.names) for unit in units] == [{large[0]}, {large[1]}, set(small)]


@pytest.mark.parametrize(("grouped_ms", "groups"), [(0.3, 1), (0.1, 14), (0, 14)])
def test_narrow_groups_become_one_where_that_was_timed_to_be_faster(grouped_ms, groups):
    def choice(problem, policy):
        return Choice(None, grouped_ms if problem.op.geometry.groups > 1 else 0.1)

    shapes = (128, 14, 14, 336), (336, 3, 3, 24)
    op = Convolution(Geometry(*shapes, (1, 1), ((1, 1), (1, 1)), (1, 1), groups=14))
    node = op(*(operand(shape, dn.DType.float16) for shape in shapes))
    routes = ConvolutionRoutes(Settings(), Gpu("GPU X", 90, 132), SimpleNamespace(choice=choice))
    chosen = [x.op for x in ancestors([routes.form(node, op) or node])]
    assert [x.geometry.groups for x in chosen if isinstance(x, Convolution)] == [groups]
