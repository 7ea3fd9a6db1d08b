"""An NVIDIA GPU as the compiler sees it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from distnet.backends.cuda import cublas, cublas_lt, cufft, grids, widening
from distnet.backends.cuda.attention import fused_form
from distnet.backends.cuda.attention_passes import FusedPass
from distnet.backends.cuda.convolution_routes import ConvolutionRoutes
from distnet.backends.cuda.convolutions import Convolutions
from distnet.backends.cuda.cublas_lt import LargeProducts
from distnet.backends.cuda.depthwise import DepthwisePass
from distnet.backends.cuda.fp8 import Fp8Product, Quantize, in_fp8
from distnet.backends.cuda.gathered import gathered_call
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.cuda.scatter import scatter_call
from distnet.backends.device import Settings
from distnet.compiler.matmul_fusion import as_product
from distnet.compiler.target import Call, Product, Runner, Target
from distnet.errors import Refused
from distnet.graph.attention import Attention, AttentionGradient
from distnet.graph.collectives import Collective
from distnet.graph.convolution import ConvolutionPass
from distnet.graph.dtypes import DType
from distnet.graph.fourier import Fourier
from distnet.graph.indexing import ScatterAdd
from distnet.graph.matmul import Affine, Matmul, OuterSum, WideProduct
from distnet.graph.movement import Pad, Slice
from distnet.graph.node import Node
from distnet.graph.reduction import Reduce

# Below this, threads are better spent on more elements at once than on wider loads.
MIN_VECTORISED = 2048
# A block of a reduction is worth starting for this many elements.
ELEMENTS_PER_PART = 2**13
# Below this, one of our kernels is done before cuBLAS's has started.
MIN_LIBRARY_FLOPS = 2**19
# From here on, a product goes to cuBLASLt.
MIN_LARGE_FLOPS = 2**28
# The largest inner dimension (K) of a product that is fused into its reader. Beyond it, the
# libraries' faster products are worth an extra pass over the result.
DEEPEST_FUSED = 256
DEEPEST_FUSED_IF_NARROW = 512
MIN_FUSED_ELEMENTS = 2**18
# Batch norm by way of moments (compiler/moments.py) pays if the result is this much wider than the
# input and too large for the cache. Its FP32 products grow with the square of the channels, which
# enough rows in a group make up for.
MIN_WIDENING = 3
SMALLEST_FOR_MOMENTS = 2**26
MAX_CHANNEL_PAIRS_PER_ROW = 16
# cuBLAS gives a block to each tile of a batched product, and does no split-K.
OUTER_SUM_TILE = 128 * 128
MIN_ROWS_PER_PART = 256


class CudaTarget(Target):
    """The `Target` for NVIDIA GPUs: routes work to cuDNN, cuBLAS, cuFFT, NCCL or own kernels."""

    launch_cost = 6e6
    instruction_cost = 1 / 16
    rows_per_setup = 64
    max_vector_width = 8
    widest_summed_row = 4096
    side_streams = 3
    smallest_chunked = 2**28
    chunk_rows = 4096
    routes_class = ConvolutionRoutes

    def __init__(
        self,
        settings: Settings,
        gpu: Gpu,
        convolutions: Convolutions | None,
        products: LargeProducts | None = None,
    ) -> None:
        self._products = products
        self.overlap = settings.overlap
        self._settings = settings
        self._gpu = gpu
        self._has_cudnn = convolutions is not None
        self._routes = self.routes_class(settings, gpu, convolutions)

    def prepare(self, outputs: Sequence[Node]) -> list[Node]:
        if not self._settings.fp8:
            return list(outputs)
        if not (self._products and self._has_cublas()):
            raise Refused("precision=fp8 needs cuBLAS. Install it, and set engine.blas=auto.")
        return in_fp8(outputs, self._products)

    def takes_dense_layer(self, product: Node) -> bool:
        return self._is_large_product(product) and not self._product_worth_fusing(product)

    def rewrite(self, node: Node) -> Node | None:
        match op := node.op:
            case ConvolutionPass() if not isinstance(op.geometry, widening.Widened):
                return self._routes.form(node, op)
            case Attention() | AttentionGradient() if self._has_cudnn:
                return fused_form(node, self._settings, self._attention_workspace)
            case ScatterAdd() if self._scatters(node, op):
                if self._settings.deterministic and node.dtype.is_float:
                    return op.in_fixed_point(*node.inputs)
                return op.in_plain_types(*node.inputs)
            case Matmul() if node.dtype.is_half and op.flops(node) >= MIN_LARGE_FLOPS:
                return self._aligned_form(node, op)
            case OuterSum() if (parts := self._outer_sum_parts(node)) > 1:
                return op.in_parts(node, parts)
        return None

    def prefers_moments(self, convolution: Node, groups: int) -> bool:
        channels, filters = convolution.inputs[0].shape[-1], convolution.shape[-1]
        rows = convolution.size // (groups * filters)
        return (
            convolution.dtype.is_half
            and convolution.nbytes >= SMALLEST_FOR_MOMENTS
            and filters >= MIN_WIDENING * channels
            and channels**2 <= MAX_CHANNEL_PAIRS_PER_ROW * rows
            and channels % self.max_vector_width == filters % self.max_vector_width == 0
            and self._routes.algorithm(convolution) in ("fastest", "heuristic")
            and self._has_cublas()
            and not self._settings.tf32
        )

    def _attention_workspace(self, fused: FusedPass) -> int | None:
        return fused.workspace()

    def _aligned_form(self, node: Node, op: Matmul) -> Node | None:
        """Pad a product's dimensions to multiples of 8, without which it is far slower."""
        multiple = self.max_vector_width
        sides = [side for operand in node.inputs for side in operand.shape]
        if len(sides) > 4 or not any(x.shape[1] % multiple for x in (node, *node.inputs)):
            return None
        operands = list(node.inputs)
        for axis in (0, 1):
            operands = [Pad(axis, 0, -x.shape[axis] % multiple)(x) for x in operands]
        rows, columns = node.shape
        return Slice(0, range(rows))(Slice(1, range(columns))(op(*operands)))

    def _outer_sum_parts(self, node: Node) -> int:
        groups, rows, _ = node.inputs[0].shape
        tiles = groups * math.ceil(node.size / groups / OUTER_SUM_TILE)
        most = min(self._gpu.multiprocessors // tiles, rows // MIN_ROWS_PER_PART)
        return next((parts for parts in range(most, 1, -1) if rows % parts == 0), 1)

    def claim(self, node: Node) -> Call | None:
        op = node.op
        if isinstance(op, Collective):
            return Call(f"NCCL {op.kind}", functools.partial(_bind_collective, node, op))
        if isinstance(op, FusedPass):
            return op.call()
        if isinstance(op, Quantize | DepthwisePass):
            return op.call(node, self._gpu)
        if isinstance(op, Fp8Product) and self._products:
            return op.call(self._products)
        if isinstance(op, Affine):
            return self._large_product(node, op.product)
        if isinstance(op, WideProduct) and self._is_for_tensor_cores(node):
            return cublas.product(node, op.product, self._settings)
        if isinstance(op, Fourier):
            return cufft.transform(node, op, self._settings.workspace)
        if isinstance(op, ScatterAdd) and self._scatters(node, op):
            return scatter_call(node, op, self._gpu)
        if not isinstance(op, ConvolutionPass | Matmul) or not node.dtype.is_float:
            return None
        if not all(source.size for source in node.inputs):
            return None
        if node.dtype is DType.bfloat16 and not self._gpu.is_ampere_or_later:
            raise Refused(
                f"{type(op).__name__} in bfloat16 needs an Ampere GPU or a later one on the cuda "
                f"back end, and this is a {self._gpu.name}. Set precision=fp16 or precision=fp32."
            )
        call = self._matmul(node, op) if isinstance(op, Matmul) else self._routes.call(node, op)
        return call and replace(call, product=self._product_worth_fusing(node))

    def parts(self, reduction: Node) -> int:
        return 1 if self.accumulates(reduction) else self._blocks_worth_using(reduction)

    def accumulates(self, reduction: Node) -> bool:
        is_plain_sum = reduction.op == Reduce("sum")
        if self._settings.deterministic or not is_plain_sum or reduction.dtype is not DType.float32:
            return False
        return self._blocks_worth_using(reduction) > 1

    def vector_width(self, length: int, grain: int, elements: int, itemsize: int) -> int:
        if elements < MIN_VECTORISED:
            return 1
        return math.gcd(length, grain, min(self.max_vector_width, grids.VECTOR_BYTES // itemsize))

    def _blocks_worth_using(self, reduction: Node) -> int:
        """The number of blocks to split each column's reduction across."""
        outer, length, inner = reduction.inputs[0].shape
        width = min(inner, grids.WIDEST_TEAM * self.max_vector_width)
        wanted = grids.REDUCING_BLOCKS_PER_MULTIPROCESSOR * self._gpu.multiprocessors
        by_device = wanted // (outer * math.ceil(inner / width))
        if outer == 1 and 1 < inner <= self.widest_summed_row:
            # A row kernel may take this sum, with a block for each part.
            by_device = max(by_device, wanted // 2)
        return max(1, min(by_device, length * width // ELEMENTS_PER_PART))

    def _product_worth_fusing(self, node: Node) -> Product | None:
        product, columns = as_product(node), node.shape[-1]
        if product is None or not node.dtype.is_half or not self._gpu.is_ampere_or_later:
            return None
        if product.depth % self.max_vector_width or node.size < MIN_FUSED_ELEMENTS:
            return None
        # Each block of columns reads all of the left matrix.
        is_one_block = columns <= grids.WIDEST_TEAM * self.max_vector_width
        deepest = DEEPEST_FUSED_IF_NARROW if is_one_block else DEEPEST_FUSED
        return product if product.depth <= deepest else None

    def _scatters(self, node: Node, op: ScatterAdd) -> bool:
        is_allowed = node.dtype.wide in (DType.float32, DType.int64)
        return is_allowed and op.is_costly_to_expand(node.inputs[0])

    def _matmul(self, node: Node, op: Matmul) -> Call | None:
        if self._settings.blas != "on" and op.flops(node) < MIN_LIBRARY_FLOPS:
            return None
        if self._is_large_product(node) and (call := self._large_product(node, op)):
            return call
        if self._has_cublas():
            return cublas.product(node, op, self._settings)
        return gathered_call(node, self._gpu, self._settings.workspace)

    def _is_for_tensor_cores(self, node: Node) -> bool:
        """Whether cuBLAS takes a `WideProduct` as it is, without widening its operands first."""
        is_worthwhile = node.inputs[0].dtype.is_half and node.op.flops(node) >= MIN_LIBRARY_FLOPS
        is_known = self._gpu.is_ampere_or_later or node.inputs[0].dtype is DType.float16
        return is_worthwhile and is_known and self._has_cublas()

    def _is_large_product(self, node: Node) -> bool:
        sides = [side for operand in node.inputs for side in operand.shape]
        return (
            self._products is not None
            and self._gpu.is_ampere_or_later
            and node.dtype.is_half
            and len(node.shape) == 2
            and node.op.flops(node) >= MIN_LARGE_FLOPS
            and not any(side % self.max_vector_width for side in sides)
            and self._has_cublas()
        )

    def _large_product(self, node: Node, op: Matmul) -> Call | None:
        assert self._products is not None
        (rows, columns), transposes = node.shape, (op.transpose_left, op.transpose_right)
        has_bias = len(node.inputs) > 2
        problem = cublas_lt.Problem(rows, columns, op.depth(node), transposes, node.dtype, has_bias)
        return self._products.call(problem)

    def _has_cublas(self) -> bool:
        blas = self._settings.blas
        return blas == "on" or (blas == "auto" and cublas.is_installed())


def _bind_collective(node: Node, op: Collective, addresses: Sequence[int]) -> Runner:
    transfer = op.group.transfer(op, node.inputs[0], "cuda")
    return functools.partial(transfer, addresses[0], addresses[1])
