"""Plans for an H100 without one, and without CUDA. Libraries are taken to accept every call."""

from __future__ import annotations

import math

from distnet.backends.cuda import cublas_lt, cudnn_graphs
from distnet.backends.cuda.attention_passes import FusedPass
from distnet.backends.cuda.convolution_routes import ConvolutionRoutes
from distnet.backends.cuda.convolutions import SMALL_MS, SPARE_WORKSPACE, Choice, Convolutions
from distnet.backends.cuda.cublas import LARGEST_WORKSPACE
from distnet.backends.cuda.depthwise import DepthwisePass
from distnet.backends.cuda.gpu import HOPPER, Gpu
from distnet.backends.cuda.target import CudaTarget
from distnet.backends.device import Settings
from distnet.compiler.target import Call, never_bound
from distnet.graph.convolution import ConvolutionPass
from distnet.graph.fourier import Fourier
from distnet.graph.node import Node

H100 = Gpu("NVIDIA H100", HOPPER, 132, starts_kernels_early=True, shared_bytes=228 * 2**10)


class _Routes(ConvolutionRoutes):
    def call(self, node: Node, op: ConvolutionPass) -> Call:
        return Call("cuDNN", never_bound, SPARE_WORKSPACE)


class _Convolutions(Convolutions):
    def __init__(self) -> None:
        """There is no library to open."""

    def choice(self, problem: cudnn_graphs.Problem, policy: str) -> Choice:
        return Choice(cudnn_graphs.Algorithm(0, {}, SPARE_WORKSPACE, 0), SMALL_MS)


class _Products(cublas_lt.LargeProducts):
    def __init__(self) -> None:
        """There is no library to open."""

    def call(self, problem: cublas_lt.Problem) -> Call:
        return Call("cuBLASLt", never_bound, LARGEST_WORKSPACE)


class NominalTarget(CudaTarget):
    """A target for an assumed H100, whose plans have real sizes except for library workspaces."""

    routes_class = _Routes

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, H100, _Convolutions(), _Products())

    def claim(self, node: Node) -> Call | None:
        if isinstance(node.op, FusedPass):
            return Call("cuDNN attention", never_bound, self._attention_workspace(node.op))
        if isinstance(node.op, DepthwisePass):
            return Call("depthwise", never_bound)
        if isinstance(node.op, Fourier):
            return Call("cuFFT", never_bound, node.nbytes)
        return super().claim(node)

    def _attention_workspace(self, fused: FusedPass) -> int:
        """Estimate backward's workspace: dQ in FP32, and per-head dK and dV for grouped queries."""
        query, key, _ = (math.prod(view.shape) for view in fused.problem.views)
        return (4 * query + 4 * query * (key < query)) * bool(fused.gradients)

    def _has_cublas(self) -> bool:
        return True
