"""Scaled dot-product attention and its gradient, as composites."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distnet.graph.dtypes import DType
from distnet.graph.generators import Iota
from distnet.graph.matmul import Matmul, WideProduct
from distnet.graph.movement import Concatenate, Slice, positions, reshape
from distnet.graph.node import Gradients, Node, Op, Shape, ShapeError
from distnet.graph.pointwise import apply, cast, where
from distnet.graph.reduction import reduce, sum_to


class Operands(NamedTuple):
    """Attention's inputs by name. The first three are ``(batch, heads, length, size)``."""

    query: Node
    key: Node
    value: Node
    bias: Node | None = None
    """Added to the scores, to whose shape it broadcasts."""
    lengths: Node | None = None
    """``(batch,)``: how many keys are not padding."""
    ends: Node | None = None
    """``(batch, documents)``: where each document ends. A query sees only its own."""
    seed: Node | None = None
    """The int32 seed of dropout's mask."""
    numbers: Node | None = None
    """``(batch,)``: each row's increasing index in the global batch, for its dropout mask."""

    @property
    def optional(self) -> tuple[str, ...]:
        """The names of the operands that are given, after the first three."""
        return tuple(name for name in self._fields[3:] if getattr(self, name) is not None)

    @property
    def nodes(self) -> list[Node]:
        """The operands that are given, in the order of the node's inputs."""
        return [node for node in self if node is not None]


@dataclass(frozen=True)
class Attention(Op):
    """Scaled dot-product attention: ``softmax(scale * query @ key.T + bias) @ value``.

    The inputs are `Operands`, of which ``optional`` names those after the first three. Consecutive
    query heads may share a key and value head (grouped-query attention). If ``causal``, query ``i``
    sees the keys up to ``i``, and with a ``window`` only so many of them. A query that sees no key
    gives zeros.
    """

    scale: float
    causal: bool = False
    optional: tuple[str, ...] = ()
    window: int | None = None
    dropout: float = 0.0
    global_batch: int = 0
    """The exclusive upper bound of `Operands.numbers`."""

    def operands(self, inputs: Sequence[Node]) -> Operands:
        """Name the positional ``inputs`` of a node."""
        return Operands(*inputs[:3], **dict(zip(self.optional, inputs[3:], strict=True)))

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        query, key, value = inputs[:3]
        is_fitting = (
            all(len(x.shape) == 4 for x in (query, key, value))
            and key.shape[:3] == value.shape[:3]
            and (key.shape[0], key.shape[3]) == (query.shape[0], query.shape[3])
            and query.shape[1] % max(key.shape[1], 1) == 0
        )
        if not is_fitting:
            raise ShapeError(
                "attention takes a query (N, heads, L, E), a key (N, groups, S, E) and a value "
                f"(N, groups, S, V), where groups divides heads, not {query.shape}, {key.shape} "
                f"and {value.shape}."
            )
        return (*query.shape[:3], value.shape[3]), query.dtype

    def expand(self, *inputs: Node) -> Node:
        given = self.operands(inputs)
        weights = cast(self.dropped(self.weights(given), given), given.value.dtype)
        return _mix(weights, given.value)

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        rule, bias = AttentionGradient(self), self.operands(node.inputs).bias
        parts = unpacked(rule(incoming, *node.inputs), [x.shape for x in node.inputs[:3]])
        if bias is not None:
            by_scores = rule.by_scores(incoming, *node.inputs)
            parts.append(cast(sum_to(by_scores, bias.shape), bias.dtype))
        return [*parts, *[None] * (len(node.inputs) - len(parts))]

    def weights(self, given: Operands) -> Node:
        """Compute the attention weights (the softmax, before dropout), in at least FP32."""
        scores = _wide_product(given.query, given.key) * self.scale
        if given.bias is not None:
            scores = scores + cast(given.bias, scores.dtype)
        scores = self.masked(scores, given)
        if not scores.size:
            return scores
        peak = reduce("max", scores, [3])
        powers = apply("exp", scores - where(peak > -math.inf, peak, 0))
        # The peak's own term is 1, so only a row that is wholly masked sums to less.
        return powers * (1 / apply("maximum", reduce("sum", powers, [3]), 0.5))

    def masked(self, scores: Node, given: Operands) -> Node:
        """Set ``scores`` to minus infinity wherever a query may not see a key."""
        queries, keys = positions(scores.shape, 2), positions(scores.shape, 3)
        conditions = [keys <= queries] if self.causal else []
        if self.window is not None:
            conditions.append(keys > queries - self.window)
        if given.lengths is not None:
            conditions.append(keys < reshape(given.lengths, (given.lengths.size, 1, 1, 1)))
        if given.ends is not None:
            batch, length = given.ends.shape[0], scores.shape[2]
            has_ended = reshape(given.ends, (batch, given.ends.shape[1], 1)) <= Iota(length)()
            documents = reduce("sum", has_ended, [1])
            of_queries = reshape(documents, (batch, 1, length, 1))
            conditions.append(apply("equal", of_queries, reshape(documents, (batch, 1, 1, length))))
        for condition in conditions:
            scores = where(condition, scores, -math.inf)
        return scores

    def dropped(self, x: Node, given: Operands) -> Node:
        """Apply dropout to ``x``, which has the scores' shape."""
        if given.seed is None or given.numbers is None:
            return x
        keys = reshape(apply("hash", given.seed, given.numbers), (x.shape[0], 1, 1, 1))
        places = reshape(Iota(math.prod(x.shape[1:]))(), (1, *x.shape[1:]))
        is_kept = apply("hash", keys, places) >= int((self.dropout - 0.5) * 2**32)
        return where(is_kept, x * (1 / (1 - self.dropout)), 0)


@dataclass(frozen=True)
class AttentionGradient(Op):
    """Attention's backward pass: the gradients of query, key and value, `packed` into one node.

    The inputs are the gradient of attention's result, and then its operands.
    """

    forward: Attention

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return (sum(x.size for x in inputs[1:4]),), inputs[0].dtype

    def expand(self, *inputs: Node) -> Node:
        forward, incoming, given = self.forward, inputs[0], self.forward.operands(inputs[1:])
        query, key = given.query, given.key
        weights = cast(forward.dropped(forward.weights(given), given), query.dtype)
        by_products = cast(self.by_scores(*inputs) * forward.scale, query.dtype)
        by_key = Matmul(True, False)(_grouped(by_products, key), _grouped(query, key))
        by_value = Matmul(True, False)(_grouped(weights, key), _grouped(incoming, key))
        return packed([_mix(by_products, key), by_key, by_value])

    def gradient(self, node: Node, incoming: Node) -> Gradients:
        raise ShapeError("Attention has no second derivative. Write it out with softmax instead.")

    def by_scores(self, *inputs: Node) -> Node:
        """Compute the gradient of the scores that enter the softmax, in at least FP32."""
        given = self.forward.operands(inputs[1:])
        weights = self.forward.weights(given)
        by_weights = self.forward.dropped(_wide_product(inputs[0], given.value), given)
        return weights * (by_weights - reduce("sum", weights * by_weights, [3]))


def _grouped(x: Node, key: Node) -> Node:
    """Concatenate the heads of ``x`` that share a head of ``key`` along the length axis."""
    batch, heads, length, size = x.shape
    groups = key.shape[1]
    return x if heads == groups else reshape(x, (batch, groups, heads // groups * length, size))


def _mix(weights: Node, value: Node) -> Node:
    mixed = Matmul()(_grouped(weights, value), value)
    return reshape(mixed, (*weights.shape[:3], value.shape[3]))


def _wide_product(x: Node, key: Node) -> Node:
    """``x @ key.T`` in at least FP32, since softmax turns an error of 1 into a factor of e."""
    product = WideProduct(Matmul(False, True))(_grouped(x, key), key)
    return reshape(product, (*x.shape[:3], key.shape[2]))


def packed(parts: Sequence[Node]) -> Node:
    """Flatten and concatenate several results, since a node has only one output."""
    return Concatenate(0)(*(reshape(part, (part.size,)) for part in parts))


def unpacked(whole: Node, shapes: Sequence[Shape]) -> list[Node]:
    """Undo `packed`: split ``whole`` into nodes of ``shapes``."""
    parts, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        parts.append(reshape(Slice(0, range(start, end))(whole), shape))
        start = end
    return parts
