"""Attention through cuDNN's fused kernels, which never store the scores."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from distnet.backends.cuda import cudnn_graphs
from distnet.backends.cuda.cudnn_graphs import Executable
from distnet.backends.device import Settings
from distnet.compiler.target import Call, Runner
from distnet.graph.attention import Attention, AttentionGradient, packed, unpacked
from distnet.graph.dtypes import DType
from distnet.graph.generators import constant
from distnet.graph.movement import broadcast_to, transpose
from distnet.graph.node import Node, Op, Shape
from distnet.graph.pointwise import apply, cast, where
from distnet.graph.reduction import reduce

SIZE_MULTIPLE = 8
# In place of minus infinity, which can turn a block of masked keys into NaN.
MASKED = {DType.float16: -65504.0, DType.bfloat16: -1e30}


class Problem(NamedTuple):
    """Operands lie in memory as (batch, length, heads, size), as a linear layer leaves them."""

    op: Attention
    dtype: DType
    shapes: tuple[Shape, ...]
    """Those of query, key, value and any bias."""

    @property
    def result_shape(self) -> Shape:
        return (*self.shapes[0][:3], self.shapes[2][3])

    @property
    def statistics_shape(self) -> Shape:
        batch, length, heads, _ = self.shapes[0]
        return batch, heads, length, 1


@dataclass(frozen=True)
class FusedPass(Op):
    """Forward: the result, followed by the bytes of the softmax's FP32 statistics.

    Backward: the three gradients, from the operands, the forward node, the result's gradient, and
    each sample's numbers of queries and of keys. Without those, cuDNN reads past the last key, and
    gives NaN for a query whose scores are all far below zero.
    """

    problem: Problem
    is_backward: bool

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        problem = self.problem
        if self.is_backward:
            return (sum(map(math.prod, problem.shapes[:3])),), problem.dtype
        size = math.prod(problem.result_shape) + 2 * math.prod(problem.statistics_shape)
        return (size,), problem.dtype

    def flops(self, node: Node) -> int:
        query, _, value, *_ = self.problem.shapes
        pairs = math.prod(query[:3]) * value[1]
        return 2 * pairs * (query[3] + value[3]) * (2 if self.is_backward else 1)

    def call(self) -> Call:
        executable = _executable(self)
        assert executable is not None, "only passes that cuDNN takes are made"
        workspace = executable.graph.get_workspace_size()
        return Call("cuDNN attention", functools.partial(self._bind, executable), workspace)

    def _bind(self, executable: Executable, addresses: Sequence[int]) -> Runner:
        problem, count = self.problem, len(self.problem.shapes)
        operands, (forward, *rest) = addresses[:count], addresses[count:]
        statistics = forward + problem.dtype.itemsize * math.prod(problem.result_shape)
        if self.is_backward:
            *inputs, by_query, workspace = rest
            sizes = [problem.dtype.itemsize * math.prod(shape) for shape in problem.shapes]
            rest = [*inputs, by_query, by_query + sizes[0], by_query + sum(sizes[:2]), workspace]
        return executable.bind([*operands, forward, statistics, *rest])


def fused_form(node: Node, settings: Settings) -> Node | None:
    """An `Attention` or its gradient by way of `FusedPass`, if cuDNN takes it."""
    is_backward = isinstance(node.op, AttentionGradient)
    op = node.op.forward if isinstance(node.op, AttentionGradient) else node.op
    assert isinstance(op, Attention)
    query, key, value, *biases = node.inputs[is_backward:]
    if not node.dtype.is_half or not key.size or (is_backward and settings.deterministic):
        return None
    if query.shape[3] % SIZE_MULTIPLE or value.shape[3] % SIZE_MULTIPLE:
        return None

    operands, sees_keys = list(map(_heads_swapped, (query, key, value))), None
    for bias in biases:
        bias = broadcast_to(bias, (*bias.shape[:2], query.shape[2], key.shape[2]))
        bias, op = op.masked(cast(bias, node.dtype)), replace(op, causal=False)
        sees_keys = reduce("max", bias, [3]) > -math.inf
        operands.append(where(sees_keys, apply("maximum", bias, MASKED[node.dtype]), 0))
    problem = Problem(op, node.dtype, tuple(x.shape for x in operands))
    for needed in {FusedPass(problem, False), FusedPass(problem, is_backward)}:
        executable = _executable(needed)
        if executable is None or executable.graph.get_workspace_size() > settings.workspace:
            return None

    def if_seeing(x: Node) -> Node:
        return x if sees_keys is None else where(sees_keys, x, 0)

    # The backward pass names the same node again, and the two are merged.
    forward = FusedPass(problem, False)(*operands)
    if not is_backward:
        return if_seeing(_heads_swapped(*unpacked(forward, [problem.result_shape])))
    incoming = _heads_swapped(if_seeing(node.inputs[0]))
    lengths = [constant(x.shape[2], x.shape[:1], DType.int32) for x in (query, key)]
    backward = FusedPass(problem, True)(*operands, forward, incoming, *lengths)
    return packed(list(map(_heads_swapped, unpacked(backward, problem.shapes[:3]))))


def _heads_swapped(x: Node) -> Node:
    return transpose(x, (0, 2, 1, 3))


@functools.cache
def _executable(fused: FusedPass) -> Executable | None:
    cudnn = cudnn_graphs.frontend()
    try:
        graph = _graph(fused)
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError):
        return None
    return Executable(graph, None)


def _graph(fused: FusedPass) -> Any:
    """Tensors are numbered from 1, in the order in which `FusedPass._bind` lists them."""
    problem, types = fused.problem, cudnn_graphs.frontend().data_type
    graph, stored = cudnn_graphs.new_graph(problem.dtype)
    layouts = [(_layout(shape, swapped=True), stored) for shape in problem.shapes[:3]]
    gradients, result = layouts.copy(), (_layout(problem.result_shape, swapped=True), stored)
    layouts += [(_layout(shape, swapped=False), stored) for shape in problem.shapes[3:]]
    layouts += [result, (_layout(problem.statistics_shape, swapped=False), types.FLOAT)]
    if fused.is_backward:
        counts = _layout((problem.shapes[0][0], 1, 1, 1), swapped=False), types.INT32
        layouts += [result, counts, counts, *gradients]
    numbered = list(enumerate(layouts, start=1))
    first_output = len(layouts) - (3 if fused.is_backward else 2)

    query, key, value, *others = (
        graph.tensor(dim=lengths, stride=strides, data_type=kind, uid=uid)
        for uid, ((lengths, strides), kind) in numbered[:first_output]
    )
    options = {"q": query, "k": key, "v": value, "attn_scale": float(problem.op.scale)}
    options["use_causal_mask"] = problem.op.causal
    if problem.shapes[3:]:
        options["bias"] = others.pop(0)
    if fused.is_backward:
        options |= zip(("o", "stats", "dO", "seq_len_q", "seq_len_kv"), others, strict=True)
        outputs = graph.sdpa_backward(use_padding_mask=True, **options)
    else:
        outputs = graph.sdpa(generate_stats=True, **options)
    for output, (uid, layout) in zip(outputs, numbered[first_output:], strict=True):
        (lengths, strides), kind = layout
        output.set_output(True).set_uid(uid)
        output.set_data_type(kind).set_dim(lengths).set_stride(strides)
    return graph


def _layout(shape: Shape, swapped: bool) -> tuple[list[int], list[int]]:
    """Lengths and strides with the heads second, of an array that has them third if ``swapped``."""
    order = (0, 2, 1, 3) if swapped else (0, 1, 2, 3)
    return [shape[axis] for axis in order], [math.prod(shape[axis + 1 :]) for axis in order]
