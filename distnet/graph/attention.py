"""Scaled dot-product attention and its gradient, as composites."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from distnet.graph.dtypes import DType
from distnet.graph.matmul import Matmul
from distnet.graph.movement import Concatenate, Slice, positions, reshape
from distnet.graph.node import Gradients, Node, Op, Shape, ShapeError
from distnet.graph.pointwise import apply, cast, where
from distnet.graph.reduction import reduce, sum_to


@dataclass(frozen=True)
class Attention(Op):
    """``softmax(scale * query @ key.T + bias) @ value``, each ``(batch, heads, length, size)``.

    The bias is optional. If ``causal``, query ``i`` sees the keys up to ``i``. A query that sees
    no key gives zeros.
    """

    scale: float
    causal: bool = False

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        query, key, value = inputs[:3]
        has_four_axes = all(len(x.shape) == 4 for x in inputs)
        same_keys = key.shape[:3] == value.shape[:3] and key.shape[:2] == query.shape[:2]
        if not (has_four_axes and same_keys and query.shape[3] == key.shape[3]):
            raise ShapeError(
                f"Queries {query.shape}, keys {key.shape} and values {value.shape} do not fit "
                "together as (batch, heads, length, size)."
            )
        return (*query.shape[:3], value.shape[3]), query.dtype

    def expand(self, *inputs: Node) -> Node:
        query, key, value, *bias = inputs
        return Matmul()(cast(self.weights(query, key, bias), value.dtype), value)

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        rule = AttentionGradient(self)
        parts = unpacked(rule(incoming, *node.inputs), [x.shape for x in node.inputs[:3]])
        for bias in node.inputs[3:]:
            parts.append(
                cast(sum_to(rule.by_scores(incoming, *node.inputs), bias.shape), bias.dtype)
            )
        return parts

    def weights(self, query: Node, key: Node, bias: Sequence[Node]) -> Node:
        """The softmax, in at least FP32."""
        scores = _wide_product(query, key) * self.scale
        scores = self.masked(sum((cast(x, scores.dtype) for x in bias), scores))
        if not scores.size:
            return scores
        peak = reduce("max", scores, [3])
        powers = apply("exp", scores - where(peak > -math.inf, peak, 0))
        # The peak's own term is 1, so only a row that is wholly masked sums to less.
        return powers * (1 / apply("maximum", reduce("sum", powers, [3]), 0.5))

    def masked(self, scores: Node) -> Node:
        if not self.causal:
            return scores
        return where(positions(scores.shape, 3) <= positions(scores.shape, 2), scores, -math.inf)


@dataclass(frozen=True)
class AttentionGradient(Op):
    """Those of query, key and value, `packed`, from the result's gradient and the operands."""

    forward: Attention

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return (sum(x.size for x in inputs[1:4]),), inputs[0].dtype

    def expand(self, *inputs: Node) -> Node:
        incoming, query, key, _, *bias = inputs
        weights = cast(self.forward.weights(query, key, bias), query.dtype)
        by_products = cast(self.by_scores(*inputs) * self.forward.scale, query.dtype)
        by_query, by_key = Matmul()(by_products, key), Matmul(True, False)(by_products, query)
        return packed([by_query, by_key, Matmul(True, False)(weights, incoming)])

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        raise ShapeError("Attention has no second derivative. Write it out with softmax instead.")

    def by_scores(self, *inputs: Node) -> Node:
        incoming, query, key, value, *bias = inputs
        weights = self.forward.weights(query, key, bias)
        by_weights = _wide_product(incoming, value)
        return weights * (by_weights - reduce("sum", weights * by_weights, [3]))


def _wide_product(left: Node, right: Node) -> Node:
    """``left @ right.T`` in at least FP32. Softmax turns a rounding of 1 into a factor of e."""
    return Matmul(False, True)(cast(left, left.dtype.wide), cast(right, right.dtype.wide))


def packed(parts: Sequence[Node]) -> Node:
    """Several results as one, since a node has no more."""
    return Concatenate(0)(*(reshape(part, (part.size,)) for part in parts))


def unpacked(whole: Node, shapes: Sequence[Shape]) -> list[Node]:
    parts, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        parts.append(reshape(Slice(0, range(start, end))(whole), shape))
        start = end
    return parts
