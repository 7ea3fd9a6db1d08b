"""The first pass: lets the back end claim nodes, expands the rest, and merges repeated work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from distnet.compiler.loops import Planner, loop_call
from distnet.compiler.patterns import is_join, is_long_reduction
from distnet.compiler.target import Call, Target
from distnet.graph.collectives import Collective
from distnet.graph.generators import constant
from distnet.graph.loop import Loop
from distnet.graph.matmul import Matmul
from distnet.graph.movement import Concatenate, Pad, Slice
from distnet.graph.node import Node, Op, ancestors, scoped
from distnet.graph.pointwise import Map
from distnet.graph.reduction import Reduce


class Rewriter:
    """Rebuilds a graph so that each node is either claimed or known to the kernel generator."""

    def __init__(
        self,
        target: Target,
        forms: Mapping[Node, Node] | None = None,
        plan_body: Planner | None = None,
        is_body: bool = False,
    ) -> None:
        """``forms`` are other ways to compute some nodes, which are to be used instead.

        Without ``plan_body``, loops are unrolled. ``is_body`` says that the graph is a loop's.
        """
        self._plan_body = plan_body
        self._is_body = is_body
        self.calls: dict[Node, Call] = {}
        self.rebuilt: dict[Node, Node] = {}
        self._target = target
        self._forms = forms or {}
        self._after_collective: set[Node] = set()
        self._by_meaning: dict[tuple[Op, tuple[Node, ...]], Node] = {}

    def rebuild(self, outputs: Sequence[Node]) -> list[Node]:
        """The new nodes for ``outputs``. New nodes are made in the order of the old ones."""
        for node in ancestors(outputs, self.rebuilt):
            if node in self._forms:
                (self.rebuilt[node],) = self.rebuild([self._forms[node]])
                continue
            inputs = tuple(self.rebuilt[source] for source in node.inputs)
            meaning = node.op, inputs
            if meaning not in self._by_meaning:
                with scoped(node.scope):
                    self._by_meaning[meaning] = self._settle(node, inputs)
            self.rebuilt[node] = self._by_meaning[meaning]
        return [self.rebuilt[node] for node in outputs]

    def _settle(self, old: Node, inputs: tuple[Node, ...]) -> Node:
        node = Node(old.op, inputs, old.shape, old.dtype)
        is_after = isinstance(old.op, Collective) or not self._after_collective.isdisjoint(inputs)
        if inputs and (replacement := self._replacement(node, is_after)):
            return self.rebuild([replacement])[0]
        if is_join(node):
            # Each piece gets a node of its own, which will be stored inside the whole.
            node = Node(old.op, tuple(map(self._piece, inputs)), old.shape, old.dtype)
        if is_after:
            self._after_collective.add(node)
        self.rebuilt[node] = node
        return node

    def _piece(self, source: Node) -> Node:
        piece = Map("copy")(source)
        self.rebuilt[piece] = piece
        return piece

    def _replacement(self, node: Node, is_after_collective: bool) -> Node | None:
        op, target = node.op, self._target
        if node.size == 0:
            return constant(0, node.shape, node.dtype)
        simpler = op.simplify(*node.inputs) or _whole_piece(node) or _rejoined(node)
        if better := simpler or target.rewrite(node):
            return better
        if isinstance(op, Loop) and self._plan_body:
            self.calls[node] = loop_call(op, self._plan_body)
            return None
        if call := target.claim(node):
            self.calls[node] = call
            return None
        if isinstance(op, Matmul):
            return op.as_sum(*node.inputs)
        if isinstance(op, Reduce) and not op.is_ordered and (is_after_collective or self._is_body):
            # Each rank takes this sum for itself, and replicas drift apart if they round it apart.
            # In a loop, memory for atomic sums would not be cleared between steps.
            return replace(op, is_ordered=True)(*node.inputs)
        if isinstance(op, Reduce) and op.parts == 1 and is_long_reduction(node):
            parts = target.parts(node)
            return op(Reduce(op.kind, parts)(*node.inputs)) if parts > 1 else None
        return op.expand(*node.inputs)


def _rejoined(node: Node) -> Node | None:
    """One slice for the sum of two neighbouring ones, each padded back to where it came from.

    The gradient of a split has this form, if the pieces' gradients were written side by side.
    """
    if node.op != Map("add"):
        return None
    slices = []
    for padded in node.inputs:
        pad, piece = padded.op, padded.inputs[0] if padded.inputs else padded
        if not (isinstance(pad, Pad) and pad.value == 0 and isinstance(piece.op, Slice)):
            return None
        kept = range(pad.before, pad.before + piece.shape[pad.axis])
        if piece.op != Slice(pad.axis, kept) or piece.inputs[0].shape != node.shape:
            return None
        slices.append((kept.start, kept.stop, pad.axis, piece.inputs[0]))
    (start, middle, axis, whole), (next_start, stop, *other) = sorted(slices, key=lambda x: x[0])
    if middle != next_start or other != [axis, whole]:
        return None
    return Pad(axis, start, node.shape[axis] - stop)(Slice(axis, range(start, stop))(whole))


def _whole_piece(node: Node) -> Node | None:
    """What went into a join, for a slice that takes just that out again."""
    if not isinstance(node.op, Slice) or not is_join(whole := node.inputs[0]):
        return None
    assert isinstance(whole.op, Concatenate)
    spans = whole.op.spans(whole.inputs)
    if whole.op.axis != node.op.axis or node.op.kept not in spans:
        return None
    return whole.inputs[spans.index(node.op.kept)].inputs[0]
