"""distnet's own kernel for depthwise convolutions of one or two dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import NamedTuple

from distnet.backends.cuda.gpu import Gpu
from distnet.backends.cuda.grids import THREADS, VECTOR_BYTES
from distnet.backends.cuda.launching import launch_kernel
from distnet.backends.cuda.nvrtc import FOLDER, loaded_function, prelude, start_compiling
from distnet.backends.templates import render
from distnet.compiler.target import Call, Runner
from distnet.graph.convolution import ConvolutionPass, FilterGradient, Geometry, InputGradient
from distnet.graph.dtypes import DType
from distnet.graph.movement import reshape, transpose
from distnet.graph.node import Node, Op, Shape
from distnet.graph.pointwise import cast
from distnet.graph.reduction import reduce

# These bound a thread's registers and the length of its unrolled code.
STRIP_LENGTHS = range(8, 3, -1)
MAX_HELD_WEIGHTS = 32
MAX_SPAN = 128
LONGEST_RUN = 32
SUMMING_THREADS_PER_MULTIPROCESSOR = 1024


class Axis(NamedTuple):
    """How a window slides along one axis, from ``source`` places to ``result`` places.

    A tap reads the source at ``(place * stride + tap * dilation - padding) / spacing``, if that is
    a whole number.
    """

    source: int = 1
    result: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    spacing: int = 1

    def backwards(self) -> Axis:
        """The axis of the input's gradient, whose source is the output's gradient."""
        return Axis(
            self.result, self.source, self.taps, 1, -self.dilation, -self.padding, self.stride
        )

    @property
    def strip(self) -> int:
        """How many places a thread takes, so that few hang over the end. 0 if no length fits."""
        fitting = (length for length in STRIP_LENGTHS if length % self.spacing == 0)
        return min(fitting, key=lambda length: -self.result % length, default=0)

    @property
    def span(self) -> range:
        """The places of the source that the first strip reads."""
        reach = (self.taps - 1) * self.dilation
        first = min(reach, 0) - self.padding
        last = max(reach, 0) - self.padding + (self.strip - 1) * self.stride
        return range(first // self.spacing, last // self.spacing + 1)


@dataclass(frozen=True)
class DepthwisePass(Op):
    """The kernel as a graph operation, whose first input is ``(N, height, width, C)``.

    Without ``parts``, it convolves that with filters of ``(taps, C)``. With them, the second input
    is the gradient of that result, and it gives the filters' as ``(parts, taps, C)`` partial sums.
    """

    down: Axis
    across: Axis
    parts: int = 0

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        batch, *_, channels = inputs[0].shape
        if self.parts:
            return (self.parts, self.down.taps * self.across.taps, channels), DType.float32
        return (batch, self.down.result, self.across.result, channels), inputs[0].dtype

    def flops(self, node: Node) -> int:
        outputs = node.inputs[1].size if self.parts else node.size
        taps = self.down.taps * self.across.taps
        return 2 * outputs * taps // (self.down.spacing * self.across.spacing)

    def call(self, node: Node, gpu: Gpu) -> Call:
        """The call that computes ``node``. Its kernel compiles in the background."""
        x = node.inputs[0]
        compiling = start_compiling(self.source(x), gpu.capability)
        blocks = math.ceil(self.threads(x) / THREADS)
        return Call("depthwise", functools.partial(_bind, compiling, blocks))

    def lanes(self, x: Node) -> int:
        """How many channels of the first input ``x`` a thread takes."""
        most = min(VECTOR_BYTES // x.dtype.itemsize, MAX_HELD_WEIGHTS // self.across.taps)
        return math.gcd(x.shape[-1], 2 ** (most.bit_length() - 1))

    def strips(self, x: Node) -> int:
        """How many strips the convolution of ``x`` has, in the whole batch."""
        return x.shape[0] * self.down.result * math.ceil(self.across.result / self.across.strip)

    def threads(self, x: Node) -> int:
        """How many threads have work."""
        vectors = x.shape[-1] // self.lanes(x)
        return vectors * (self.parts * self.down.taps if self.parts else self.strips(x))

    def source(self, x: Node) -> str:
        """The kernel's CUDA source."""
        vectors, is_half = x.shape[-1] // self.lanes(x), x.dtype.is_half
        largest_count = max(self.threads(x) + THREADS, self.strips(x))
        kernel = render(
            FOLDER / "depthwise.cu",
            op=self,
            batch=x.shape[0],
            channels=x.shape[-1],
            lanes=self.lanes(x),
            run=next(run for run in range(LONGEST_RUN, 0, -1) if vectors % run == 0),
            strip=self.across.strip,
            span=self.across.span,
            counter="uint32_t" if largest_count < 2**32 else "uint64_t",
            stored="uint16_t" if is_half else "float",
            widen=f"from_{x.dtype.name}" if is_half else "",
            narrow=f"to_{x.dtype.name}" if is_half else "",
        )
        return f"{prelude()}\n{kernel}"


def depthwise_form(node: Node, op: ConvolutionPass, gpu: Gpu) -> Node | None:
    """Rewrite a pass of a depthwise convolution with `DepthwisePass`, if that takes it."""
    geometry, (first, second) = op.geometry, node.inputs
    if len(geometry.stride) > 2 or node.dtype.wide is not DType.float32 or not first.size:
        return None
    down, across = _axes(geometry)
    if isinstance(op, InputGradient):
        down, across = down.backwards(), across.backwards()
    if not across.strip or across.taps > MAX_HELD_WEIGHTS or len(across.span) > MAX_SPAN:
        return None

    by_channel = geometry.groups, geometry.taps
    if not isinstance(op, FilterGradient):
        filters = transpose(reshape(second, by_channel), (1, 0))
        return reshape(DepthwisePass(down, across)(first, filters), node.shape)
    whole = DepthwisePass(down, across, parts=1)
    wanted = SUMMING_THREADS_PER_MULTIPROCESSOR * gpu.multiprocessors
    parts = min(math.ceil(wanted / whole.threads(first)), whole.strips(first))
    sums = reduce("sum", replace(whole, parts=parts)(first, second), [0])
    sums = transpose(reshape(sums, by_channel[::-1]), (1, 0))
    return cast(reshape(sums, node.shape), node.dtype)


def _axes(geometry: Geometry) -> list[Axis]:
    """The forward pass's two axes. A convolution of one dimension has a height of 1."""
    lengths = geometry.input_shape[1:-1], geometry.output_shape[1:-1], geometry.window.size
    before = [width for width, _ in geometry.padding]
    return [Axis(), *map(Axis, *lengths, geometry.stride, geometry.dilation, before)][-2:]


def _bind(compiling: Future[bytes], blocks: int, addresses: Sequence[int]) -> Runner:
    function = loaded_function(compiling.result(), "depthwise")
    return lambda stream: launch_kernel(function, addresses[:3], stream, blocks)
