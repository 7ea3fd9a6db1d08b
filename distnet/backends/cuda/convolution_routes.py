"""Chooses the form in which a convolution runs, and whether cuDNN or our own kernel runs it."""

from __future__ import annotations

import functools
import math

from distnet.backends.cuda import widening
from distnet.backends.cuda.convolutions import Choice, Convolutions
from distnet.backends.cuda.cudnn_graphs import Problem
from distnet.backends.cuda.depthwise import depthwise_form
from distnet.backends.cuda.gathered import gathered_call
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.device import Settings
from distnet.compiler.depthwise import direct_form
from distnet.compiler.target import Call
from distnet.errors import Refused
from distnet.graph.convolution import ConvolutionPass, InputGradient
from distnet.graph.dtypes import DType
from distnet.graph.node import Node

ALGORITHMS = "cudnn", "gathered", "expanded"
TIMED = "fastest", "cudnn"

MAX_CUDNN_AXES = 3
# A pixel-packed convolution has to be this much faster, to pay for rearranging the filters.
WORTH_PACKING = 0.93
# No convolution is faster than this, so a form that has too much work need not be timed.
MAX_FLOPS_PER_MS = 8e11
# cuDNN's depthwise kernels are as fast as a copy up to this many taps, and far slower beyond.
MAX_CUDNN_DEPTHWISE_TAPS = 9


class ConvolutionRoutes:
    """The choices for each pass of a convolution. ``convolutions`` is None without cuDNN."""

    def __init__(self, settings: Settings, gpu: Gpu, convolutions: Convolutions | None) -> None:
        self._settings = settings
        self._gpu = gpu
        self._convolutions = convolutions

    def form(self, node: Node, op: ConvolutionPass) -> Node | None:
        """Another form of the pass ``node`` that runs faster, or None."""
        algorithm = self.algorithm(node)
        if algorithm == "expanded":
            return None
        if op.geometry.is_depthwise:
            return None if algorithm == "cudnn" else self._depthwise_form(node, op, algorithm)
        if not node.dtype.is_half:
            return None
        if op.geometry.groups > 1:
            return self._grouped_form(node, op, algorithm)
        if compact := widening.without_gaps(node):
            return compact
        is_left_to_us = algorithm not in ALGORITHMS
        if is_left_to_us and (product := widening.as_patch_product(node, op.geometry)):
            return product
        forms = [widening.padded_form(op.geometry)]
        if algorithm in TIMED and not self._settings.deterministic:
            forms += widening.packed_forms(op.geometry)
        fastest = min(forms, key=functools.partial(self._cost, op, node.dtype, algorithm))
        return fastest.compute(node)

    def call(self, node: Node, op: ConvolutionPass) -> Call | None:
        """The call that runs the pass ``node`` as it is, or None if it is to be expanded."""
        problem, algorithm = Problem(op, node.dtype), self.algorithm(node)
        if algorithm == "expanded":
            return None
        if self._convolutions and (choice := self._cudnn(problem, algorithm)):
            return self._convolutions.call(problem, choice)
        if algorithm == "cudnn":
            raise Refused(
                f"engine.conv_algorithm is cudnn, but cuDNN does not run {type(op).__name__} in "
                f"{node.dtype} for layer {node.scope.layer} on the cuda back end. Use fastest."
            )
        workspace = 0 if algorithm == "least_memory" else self._settings.workspace
        return gathered_call(node, self._gpu, workspace)

    def algorithm(self, node: Node) -> str:
        """What ``engine.conv_algorithm`` says for the layer of ``node``."""
        return self._settings.algorithm_for(node, "cuda", ALGORITHMS)

    def _depthwise_form(self, node: Node, op: ConvolutionPass, algorithm: str) -> Node | None:
        # cuDNN has no depthwise kernel for this, and its general one takes five times as long.
        has_gaps = isinstance(op, InputGradient) and max(op.geometry.stride) > 1
        is_large = op.geometry.taps > MAX_CUDNN_DEPTHWISE_TAPS
        own = depthwise_form(node, op, self._gpu)
        if has_gaps or (own and is_large) or not self._cudnn(Problem(op, node.dtype), algorithm):
            return own or direct_form(node, op.geometry)
        return None

    def _grouped_form(self, node: Node, op: ConvolutionPass, algorithm: str) -> Node | None:
        """The convolution as one group, if that is faster in spite of all its zeros."""
        grouped = self._cudnn(Problem(op, node.dtype), algorithm)
        to_beat = grouped.milliseconds * WORTH_PACKING if grouped else 0
        if op.flops(node) * op.geometry.groups >= to_beat * MAX_FLOPS_PER_MS:
            return None
        form = widening.padded_form(op.geometry)
        whole = self._cudnn(Problem(type(op)(form.geometry), node.dtype), algorithm)
        return form.compute(node) if whole and whole.milliseconds < to_beat else None

    def _cudnn(self, problem: Problem, algorithm: str) -> Choice | None:
        fits = len(problem.op.geometry.stride) <= MAX_CUDNN_AXES and min(problem.operand_bytes) > 0
        if self._convolutions is None or algorithm == "gathered" or not fits:
            return None
        return self._convolutions.choice(problem, "fastest" if algorithm in TIMED else algorithm)

    def _cost(
        self, op: ConvolutionPass, dtype: DType, algorithm: str, form: widening.Form
    ) -> float:
        if (choice := self._cudnn(Problem(type(op)(form.geometry), dtype), algorithm)) is None:
            return math.inf
        return choice.milliseconds * (1 if form.pixels else WORTH_PACKING)
