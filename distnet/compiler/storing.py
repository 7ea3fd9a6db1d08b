"""Decides which values are written to memory, and which are computed again where they are used.

Nodes are visited from last to first, so each knows the kernels that would compute it. Kernels do
not exist yet; a `Sweep` stands for the one that will hold all stores of its stage and size.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from distnet.compiler import patterns
from distnet.compiler.layout import Layout
from distnet.compiler.target import Target
from distnet.graph.collectives import Collective
from distnet.graph.dtypes import DType
from distnet.graph.movement import Broadcast, Movement, Transpose
from distnet.graph.node import Node, ancestors
from distnet.graph.pointwise import Cast, Map
from distnet.graph.scalars import SCALARS
from distnet.graph.windows import Unfold

# These bound the size of a kernel's code, whatever the graph.
DEEPEST_EXPRESSION = 64
MAX_COPIES = 64
LARGEST_REGION = 256
NEAR_COPY_INSTRUCTIONS = 2
MAX_STRIDED_PASSES = 8

# Smaller kernels that no library call needs can wait for the end, so joining them is not free.
SMALLEST_URGENT_SWEEP = 2**15


class Sweep(NamedTuple):
    stage: int
    """How many library calls and long reductions come before the sweep, on the longest path."""
    size: int


class Use(NamedTuple):
    """What it takes to compute a node for one reader, if it is not stored."""

    evaluations: float
    copies: int
    depth: int
    tiling: tuple[int, ...] = ()
    """If the reader is a reduction, its ``(outer, columns)``. Other kernels may choose theirs."""


# A route tells apart the chains of movements through which one sweep reaches a node.
Uses = dict[tuple[Sweep, int], Use]
DIRECT = 0


def choose_stored(nodes: Sequence[Node], layout: Layout, target: Target) -> None:
    """Add to ``layout.stored`` the nodes that cost less to read than to compute again."""
    _Chooser(nodes, layout, target).run()


class _Chooser:
    def __init__(self, nodes: Sequence[Node], layout: Layout, target: Target) -> None:
        self._nodes = [node for node in nodes if layout.is_generated(node)]
        self._stored = layout.stored
        self._chosen: set[Node] = set()
        """The nodes that are stored because that is cheaper."""
        self._target = target
        self._stages: dict[Node, int] = {}
        self._uses: dict[Node, Uses] = defaultdict(dict)
        self._reads: dict[Sweep, set[Node]] = defaultdict(set)
        """What the nodes decided so far make each sweep read."""
        self._opened: dict[Sweep, set[Node]] = {}
        """The sweeps that will run, and all that they might read."""

        after: dict[Node, int] = {}
        for node in nodes:
            self._stages[node] = max((after[source] for source in node.inputs), default=0)
            is_barrier = node in layout.called or patterns.is_long_reduction(node)
            after[node] = self._stages[node] + is_barrier
        self._urgent = set(ancestors(x for x in layout.called if not isinstance(x.op, Collective)))
        for node in self._nodes:
            if node in self._stored:
                self._open(node)

    def run(self) -> None:
        for node in reversed(self._nodes):
            uses = self._uses.pop(node, {})
            if node not in self._stored and uses and self._should_store(node, uses):
                self._stored.add(node)
                self._chosen.add(node)
                self._open(node)
            if node in self._stored:
                tiling = node.inputs[0].shape[::2] if patterns.is_long_reduction(node) else ()
                uses = {(self._sweep(node), DIRECT): Use(patterns.domain(node), 1, 0, tiling)}
            if uses:
                self._pass_on(node, uses)
        # When a node was decided, it was not yet known which of its sources would be stored.
        for node in self._nodes:
            if node in self._chosen and self._is_near_copy(node):
                self._stored.remove(node)
                self._chosen.remove(node)

    def _is_near_copy(self, node: Node) -> bool:
        """Whether ``node`` is a few steps from one stored value, as a norm from its input."""
        instructions, sources = self._region(node)
        large = [source for source in sources if 2 * source.size > node.size]
        is_cheap = instructions <= NEAR_COPY_INSTRUCTIONS * node.size and len(large) == 1
        return is_cheap and large[0] in self._chosen and large[0].nbytes <= node.nbytes

    def _sweep(self, node: Node) -> Sweep:
        return Sweep(self._stages[node], patterns.domain(node))

    def _open(self, node: Node) -> None:
        if node in self._urgent or patterns.domain(node) >= SMALLEST_URGENT_SWEEP:
            self._opened.setdefault(self._sweep(node), set()).update(self._region(node)[1])

    def _pass_on(self, node: Node, uses: Uses) -> None:
        repeats = patterns.unrolling(node)
        is_direct = patterns.keeps_position(node)
        for source in node.inputs:
            origin = patterns.behind_free_steps(source)
            if isinstance(node.op, Broadcast) and origin.size == 1 and origin.inputs:
                # Such as the learning rate, which every update would otherwise work out anew.
                self._stored.add(origin)
            for (sweep, route), use in uses.items():
                if origin in self._stored:
                    self._reads[sweep].add(origin)
                key = sweep, route if is_direct else hash((route, node.serial))
                evaluations = use.evaluations * (repeats / self._sharing(node, use))
                passed = Use(evaluations, use.copies * repeats, use.depth + 1, use.tiling)
                self._uses[source][key] = max(passed, self._uses[source].get(key, passed))

    def _sharing(self, node: Node, use: Use) -> float:
        """How many elements of ``node`` one evaluation of its input serves."""
        if not isinstance(node.op, Broadcast):
            return 1
        stretch = node.size / node.inputs[0].size
        if (tiling := patterns.shared_by_rows(node)) and use.tiling in ((), tiling):
            return min(stretch, self._target.rows_per_setup)
        return min(node.shape[-1], 8) if node.inputs[0].shape[-1] == 1 else 1

    def _should_store(self, node: Node, uses: Uses) -> bool:
        if not node.inputs:
            return False
        copies: Counter[Sweep] = Counter()
        for (sweep, _), use in uses.items():
            copies[sweep] += use.copies
        most = max(copies.values())
        if most > 1 and most * patterns.unrolling(node) > MAX_COPIES:
            return patterns.behind_free_steps(node) is node
        if any(use.depth > DEEPEST_EXPRESSION for use in uses.values()):
            return True
        evaluations = sum(use.evaluations for use in uses.values())
        if isinstance(node.op, Transpose) and node.op.axes[-1] != len(node.shape) - 1:
            # Such reads are not of neighbours, so a value that is read many times is turned once.
            is_much = evaluations * node.dtype.itemsize > self._target.launch_cost
            return is_much and evaluations > MAX_STRIDED_PASSES * node.size
        if isinstance(node.op, Movement) or patterns.is_widening(node):
            return False
        if evaluations <= node.size and node.dtype.itemsize > 1:
            return False
        return self._storing_is_cheaper(node, uses)

    def _storing_is_cheaper(self, node: Node, uses: Uses) -> bool:
        instructions, sources = self._region(node)
        arithmetic = instructions * self._target.instruction_cost

        def computing(already_read: set[Node]) -> float:
            return arithmetic + sum(map(self._bytes, sources - already_read))

        own = self._sweep(node)
        inline, stored = 0.0, self._bytes(node)
        for (sweep, route), use in uses.items():
            passes = use.evaluations / node.size
            inline += passes * computing(self._reads[sweep])
            stored += 0 if (sweep, route) == (own, DIRECT) else passes * self._bytes(node)
        if (own, DIRECT) in uses:
            stored += computing(self._reads[own])
        elif own not in self._opened:
            stored += computing(set()) + self._target.launch_cost
        elif not sources <= self._opened[own]:
            stored += computing(self._opened[own])
        return stored < inline

    def _bytes(self, node: Node) -> float:
        is_packed = node.dtype is DType.bool and self._target.max_vector_width == 8
        return node.size / 8 if is_packed else node.nbytes

    def _region(self, root: Node) -> tuple[float, set[Node]]:
        """The instructions that compute all of ``root``, and the values they start from.

        A value that gets repeated on the way counts as stored, since it can be.
        """
        instructions, sources = 0.0, set()
        seen, pending = {root}, [root]
        while pending:
            node = pending.pop()
            instructions += node.size * _instructions(node)
            for source in node.inputs:
                origin = patterns.behind_free_steps(source)
                is_repeated = isinstance(node.op, Broadcast | Unfold) and bool(origin.inputs)
                if origin in self._stored or is_repeated or len(seen) > LARGEST_REGION:
                    sources.add(origin)
                elif source not in seen:
                    seen.add(source)
                    pending.append(source)
        return instructions, sources


def _instructions(node: Node) -> int:
    """The instructions for one element of ``node``. Rounding to half and back takes two."""
    if isinstance(node.op, Map):
        scalar = SCALARS[node.op.function]
        return scalar.cost + 2 * (node.dtype.is_half and not scalar.exact)
    if isinstance(node.op, Cast):
        return 2 * node.dtype.is_half
    repeats = patterns.unrolling(node)
    return 2 * repeats if repeats > 1 else 0
