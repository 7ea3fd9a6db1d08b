"""Recognises, in a model's graph, outputs that have already been through softmax or sigmoid."""

from distnet.graph.movement import Broadcast, Reshape, Transpose
from distnet.graph.node import Node
from distnet.graph.pointwise import Cast, Map
from distnet.graph.reduction import Reduce


def final_activation(outputs: Node) -> str | None:
    """Return ``softmax`` or ``sigmoid`` if ``outputs`` are the result of one, or else None."""
    last = _source(outputs)
    if last.op == Map("sigmoid"):
        return "sigmoid"
    if last.op != Map("divide"):
        return None
    numerator, denominator = map(_source, last.inputs)
    if numerator.op == Map("exp") and isinstance(denominator.op, Reduce):
        return "softmax" if _source(denominator.inputs[0]) is numerator else None
    return None


def _source(node: Node) -> Node:
    """Follow ``node`` back through casts, reshapes, transposes and broadcasts."""
    while isinstance(node.op, Cast | Reshape | Transpose | Broadcast):
        node = node.inputs[0]
    return node
