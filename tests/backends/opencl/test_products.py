"""Every tile computes products and convolutions, and the settings decide which kernel runs."""

import json
import math

import numpy as np
import pytest

pytest.importorskip("pyopencl")

import distnet as dn
from distnet.backends.cache import cached, sound_content
from distnet.backends.device import Settings
from distnet.backends.opencl.products import clblast
from distnet.backends.opencl.products.calls import Products
from distnet.backends.opencl.products.kernels import ProductKernels
from distnet.backends.opencl.products.tiles import TILES, Choice, Direct
from distnet.backends.opencl.session import MAIN_QUEUE
from distnet.compiler.gathering import as_plain_product, problem_of
from distnet.compiler.target import Call
from distnet.graph.convolution import Convolution, FilterGradient, Geometry, InputGradient
from distnet.graph.dtypes import DType
from distnet.graph.evaluation import evaluate_node
from distnet.graph.matmul import Matmul
from distnet.graph.node import input_node

TOLERANCES = {DType.float64: 1e-12, DType.float32: 1e-5, DType.float16: 2e-3, DType.bfloat16: 2e-2}
needs_clblast = pytest.mark.skipif(clblast.library() is None, reason="CLBlast is not installed")


def product(left, right, *transposes, dtype=DType.float32):
    return Matmul(*transposes)(input_node(left, dtype), input_node(right, dtype))


def convolution(kind, geometry, dtype=DType.float32):
    x, filters, y = geometry.input_shape, geometry.filter_shape, geometry.output_shape
    shapes = {Convolution: (x, filters), InputGradient: (y, filters), FilterGradient: (x, y)}
    return kind(geometry)(*(input_node(shape, dtype) for shape in shapes[kind]))


def check(node, call, session):
    """Operands start some way into buffers of NaNs, so that a stray read or write shows."""
    random, margin = np.random.default_rng(0), 64
    inputs = [random.normal(size=x.shape).astype(x.dtype.numpy) for x in node.inputs]
    blanks = np.full(node.size, np.nan), np.full(call.workspace // node.dtype.itemsize, np.nan)
    buffers = []
    for array in (*inputs, *blanks):
        padded = np.pad(array.astype(np.float64).ravel(), margin, constant_values=np.nan)
        buffers.append(session.memory.allocate(padded.shape, node.dtype))
        buffers[-1].write(padded)
    call.bind([buffer.address + margin * node.dtype.itemsize for buffer in buffers])(MAIN_QUEUE)

    expected = evaluate_node(node, inputs).astype(np.float64).ravel()
    tolerance = TOLERANCES[node.dtype] * math.sqrt(np.mean(expected**2))
    found = buffers[2].read().astype(np.float64)
    expected = np.pad(expected, margin, constant_values=np.nan)
    np.testing.assert_allclose(found, expected, TOLERANCES[node.dtype], tolerance)


VECTORS = Geometry((3, 11, 9, 24), (40, 3, 2, 12), (2, 1), ((1, 2), (0, 1)), (1, 2), groups=2)
SINGLES = Geometry((2, 13, 14, 3), (5, 5, 3, 3), (3, 2), ((4, 0), (1, 1)), (1, 3))
DEPTHWISE = Geometry((2, 9, 9, 6), (12, 3, 3, 1), (2, 2), ((1, 1), (1, 1)), (1, 1), groups=6)
NODES = [
    convolution(Convolution, VECTORS),
    convolution(FilterGradient, VECTORS, DType.float16),
    convolution(InputGradient, VECTORS),
    convolution(Convolution, SINGLES, DType.bfloat16),
    convolution(FilterGradient, SINGLES),
    convolution(InputGradient, SINGLES),
    product((2, 37, 132), (2, 131, 37), True, True),
    product((70, 52), (52, 68), dtype=DType.float64),
]


@pytest.mark.parametrize(
    ("node", "choice"),
    [
        *((NODES[n % len(NODES)], Choice(tile, 1 + n % 3)) for n, tile in enumerate(TILES)),
        (convolution(Convolution, DEPTHWISE), Choice(Direct(32), 1)),
        (convolution(InputGradient, DEPTHWISE), Choice(Direct(32), 1)),
        (convolution(FilterGradient, DEPTHWISE), Choice(Direct(32), 4)),
    ],
    ids=lambda value: str(value) if isinstance(value, Choice) else type(value.op).__name__,
)
def test_a_kernel_computes_ragged_shapes_and_touches_nothing_else(node, choice, session):
    problem = problem_of(node)
    if node.dtype is DType.float64 and not session.limits.has_float64:
        pytest.skip("the device has no float64")
    if choice.tile in TILES and not choice.tile.fits(problem, session.limits):
        pytest.skip("the tile is too large for the device")
    kernels = ProductKernels(problem, choice, session)
    check(node, Call(str(choice), kernels.bind, choice.workspace(problem)), session)


def layer(channels, filters, size=3, groups=1, samples=8):
    pads = ((size // 2,) * 2,) * 2
    shapes = (samples, 32, 32, channels), (filters, size, size, channels // groups)
    return Geometry(*shapes, (1, 1), pads, (1, 1), groups)


def chosen(node, session, **engine):
    return Products(Settings(**{"blas": "off", "deterministic": True} | engine), session).call(node)


@pytest.mark.parametrize("kind", [Convolution, InputGradient, FilterGradient])
def test_the_kernel_suits_the_kind_of_convolution(kind, session):
    assert chosen(convolution(kind, layer(64, 64)), session).name.startswith("tiles")
    assert chosen(convolution(kind, layer(64, 64, groups=64)), session).name.startswith("direct")
    assert isinstance(as_plain_product(convolution(kind, layer(64, 64, 1))).inputs[0].op, Matmul)
    named = chosen(convolution(kind, layer(64, 64)), session, conv_algorithm="direct")
    assert named.name.startswith("direct")


def test_a_long_sum_is_cut_only_as_far_as_the_workspace_allows(session):
    node = convolution(FilterGradient, layer(3, 32, samples=64))
    roomy = chosen(node, session).workspace
    assert roomy > 0
    assert chosen(node, session, workspace=roomy - 1).workspace < roomy
    assert chosen(node, session, conv_algorithm="least_memory").workspace == 0


def test_a_large_product_is_timed_once_and_never_when_deterministic(session, tmp_path, monkeypatch):
    monkeypatch.setenv("DISTNET_CACHE", str(tmp_path))
    node = product((256 * session.limits.compute_units, 512), (512, 512))
    by_shape = chosen(node, session, deterministic=True)
    assert not list(tmp_path.iterdir())

    check(node, chosen(node, session, deterministic=False), session)
    (timings,) = tmp_path.glob("opencl/*.json")
    seconds = json.loads(sound_content(timings))
    assert len(seconds) > 1
    assert min(seconds) > 0
    timings.unlink()
    cached(timings, lambda: json.dumps(sorted(range(len(seconds)), reverse=True)).encode())
    assert chosen(node, session, deterministic=False).name != by_shape.name


@needs_clblast
@pytest.mark.parametrize("transposes", [(False, True), (True, False)])
def test_clblast_multiplies_stacks_when_it_is_asked_for(transposes, session):
    shapes = [(2, 37, 21), (2, 21, 50)]
    left, right = (
        (n, b, a) if t else (n, a, b) for (n, a, b), t in zip(shapes, transposes, strict=True)
    )
    node = product(left, right, *transposes)
    call = chosen(node, session, blas="on")
    assert call.name == "CLBlast"
    check(node, call, session)


@needs_clblast
def test_clblast_takes_by_itself_only_large_products_that_it_can_do(session):
    def is_clblast(node, **engine):
        return chosen(node, session, **engine).name == "CLBlast"

    large = (2001, 2001), (2001, 2001)
    assert is_clblast(product(*large), blas="auto")
    assert not is_clblast(product(*large), blas="off")
    assert not is_clblast(product(*large), blas="auto", workspace=0)
    assert not is_clblast(product(*large, dtype=DType.float16), blas="auto")
    assert not is_clblast(product((64, 64), (64, 64)), blas="auto")


def test_asking_for_a_missing_clblast_gives_the_install_command(session, monkeypatch):
    monkeypatch.setattr(clblast, "library", lambda: None)
    with pytest.raises(dn.Refused, match="apt-get install libclblast1"):
        Products(Settings(blas="on"), session)
