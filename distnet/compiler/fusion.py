"""Kernel fusion: groups stored nodes into kernels with several results, and library calls."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from distnet.compiler import patterns
from distnet.compiler.layout import Layout
from distnet.compiler.matmul_fusion import absorb_products
from distnet.compiler.plan import Block
from distnet.compiler.rows import Matrix, Role, matrix_reduced_by, stretch_of
from distnet.compiler.target import Call, Target
from distnet.compiler.tasks import Task
from distnet.graph.collectives import Collective
from distnet.graph.movement import Reshape
from distnet.graph.node import Node
from distnet.graph.pointwise import Cast, Map
from distnet.graph.recomputation import Barrier

# A kernel that keeps more than this in registers gets slow.
MAX_RESULTS = 6
MAX_ROW_KERNEL_RESULTS = 16
MAX_CANDIDATES = 8


def collective_order(nodes: Sequence[Node]) -> list[Node]:
    """The collectives, in an order that follows from the traced code alone.

    Ranks with different shapes fuse differently, and must still agree on it.
    """
    # One without a turn comes after the latest that it needs, and then by its depth.
    places: dict[Node, tuple[int, int]] = {}
    for node in nodes:
        turn, depth = max((places[source] for source in node.inputs), default=(0, 0))
        if isinstance(node.op, Collective):
            turn, depth = (node.op.turn, 0) if node.op.turn else (turn, depth + 1)
        places[node] = turn, depth
    collectives = [node for node in nodes if isinstance(node.op, Collective)]
    return sorted(collectives, key=lambda node: (places[node], node.serial))


def fuse(
    nodes: Sequence[Node], calls: Mapping[Node, Call], layout: Layout, target: Target
) -> list[Task]:
    """The tasks that store all of ``layout.stored``, with the dependencies among them."""
    fuser = _Fuser(nodes, layout, target)
    for node in nodes:
        if node in calls:
            fuser.add_call(node, calls[node])
        elif node in layout.views:
            fuser.producers[node] = fuser.producers_of(node.inputs)
            for task in fuser.producers[node] if isinstance(node.op, Barrier) else ():
                task.is_prompt = True
        elif node in layout.stored and layout.is_generated(node):
            fuser.add_to_kernel(node)
    absorbed = absorb_products(fuser.tasks, fuser.producers, target)
    tasks = [task for task in fuser.tasks if task not in absorbed]
    return tasks + _protect_old_values(tasks, layout, first_number=len(fuser.tasks))


class _Fuser:
    def __init__(self, nodes: Sequence[Node], layout: Layout, target: Target) -> None:
        self.tasks: list[Task] = []
        self.producers: dict[Node, set[Task]] = defaultdict(set)
        self._layout = layout
        self._target = target
        self._touching: dict[Node, list[Task]] = defaultdict(list)
        """The kernels that sweep over all of a node, reading or writing."""
        # A library's operand may be a reshape. Kernels read what is behind it, and so meet there.
        self._sources = layout.stored - {x for x in layout.views if isinstance(x.op, Reshape)}

        self._spread = _spread_along_rows(nodes)

        turns = {node: turn for turn, node in enumerate(collective_order(nodes), start=1)}
        self._last_collective: dict[Node, int] = {}
        for node in nodes:
            earlier = (self._last_collective[source] for source in node.inputs)
            self._last_collective[node] = turns.get(node) or max(earlier, default=0)
        self._deadlines = dict.fromkeys(nodes, math.inf) | turns
        """The turn of the first collective that needs each node."""
        for node in reversed(nodes):
            for source in node.inputs:
                self._deadlines[source] = min(self._deadlines[source], self._deadlines[node])

    def producers_of(self, nodes: Any) -> set[Task]:
        return set().union(*(self.producers[node] for node in nodes))

    def add_call(self, node: Node, call: Call) -> None:
        task = Task(len(self.tasks), [node], call, dict.fromkeys(node.inputs, False))
        task.wait_for(self.producers_of(node.inputs))
        self.tasks.append(task)
        self.producers[node] = {task}

    def add_to_kernel(self, node: Node) -> None:
        reads = _stored_sources(node, self._sources)
        swept = [source for source in reads if source.size >= patterns.domain(node)]
        related = {task for source in swept for task in self._touching[source][-MAX_CANDIDATES:]}

        def shared_bytes(task: Task) -> int:
            return sum(source.nbytes for source in swept if task in self._touching[source])

        # A max pool's winners, for one, belong in the kernel that reads the windows anyway.
        candidates = sorted(related, key=lambda task: (-shared_bytes(task), -task.number))
        task = self._task_for(node, reads, candidates)

        for source, in_place in reads.items():
            if source not in task.nodes:
                # All along a row, a row kernel reads that row's values.
                is_own_position = in_place and (not task.matrix or source.size == task.size)
                task.reads[source] = is_own_position and task.reads.get(source, True)
        task.nodes.append(node)
        self._delay(task, self.producers_of(reads) - {task})
        self.producers[node] = {task}
        for source in (*swept, node):
            self._touching[source].append(task)

    def _task_for(self, node: Node, reads: dict[Node, bool], candidates: list[Task]) -> Task:
        sums_columns = patterns.is_long_reduction(node) and not matrix_reduced_by(node)
        is_for_rows = node in self._spread and not sums_columns
        producers = self.producers_of(reads)
        for task in candidates:
            needs = producers - {task}
            if not self._keeps_collectives(node, task, needs):
                continue
            # A row kernel could not take a value for its rows from a task that waits for it.
            # A node that reads from that task, as a norm from its residual, is as late anyway.
            is_delayed = is_for_rows and task not in producers
            is_too_late = is_delayed and any(map(_reduces_rows, task.needs))
            if not is_too_late and self._fits(node, reads, task) and task.can_wait_for(needs):
                return task
            is_cycle = any(need.comes_after({task}) for need in needs)
            if not is_cycle and (matrix := self._shared_matrix(node, reads, task)):
                task.matrix = matrix
                return task
        self.tasks.append(Task(len(self.tasks), []))
        return self.tasks[-1]

    def _delay(self, task: Task, needs: set[Task]) -> None:
        """Let ``task``, and so all that follows it, wait for ``needs``."""
        moves_others = not task.can_wait_for(needs)
        task.wait_for(needs)
        for other in self.tasks if moves_others else ():
            if other.comes_after({task}):
                other.ancestors |= task.ancestors

    def _keeps_collectives(self, node: Node, task: Task, needs: set[Task]) -> bool:
        """Whether fusing ``node`` makes no collective wait for a later one's work."""
        if self._last_collective[node] != self._last_collective[task.nodes[0]]:
            return False
        deadline = self._deadline_of([node, *task.nodes])
        return all(self._deadline_of(need.nodes) <= deadline for need in needs | task.needs)

    def _fits(self, node: Node, reads: dict[Node, bool], task: Task) -> bool:
        if task.matrix or task.size != patterns.domain(node) or len(task.nodes) >= MAX_RESULTS:
            return False
        if len({self._reduction_form(member) for member in (node, *task.nodes)} - {None}) > 1:
            return False
        for source, in_place in reads.items():
            in_registers = source in task.nodes and not patterns.is_long_reduction(source)
            if task in self.producers[source] and not (in_place and in_registers):
                return False
        return True

    def _shared_matrix(self, node: Node, reads: dict[Node, bool], task: Task) -> Matrix | None:
        """The matrix of the row kernel that ``task`` would be with ``node``, if that gains."""
        members = [*task.nodes, node]
        matrix = next(filter(None, map(matrix_reduced_by, members)), None)
        if matrix is None or task.size != math.prod(matrix):
            return None
        roles = {member: matrix.role_of(member) for member in members}
        by_role = {role: [x for x in members if roles[x] is role] for role in (*Role, None)}
        sums, large = by_role[Role.COLUMN_TOTAL], by_role[Role.ELEMENTS]
        own = [source for source in reads if task in self.producers[source]]
        is_possible = (
            not by_role[None]
            and len(members) <= MAX_ROW_KERNEL_RESULTS
            and len(sums) + len(large) <= MAX_RESULTS
            and not any(map(self._target.accumulates, by_role[Role.ROW_TOTAL]))
            and len(set(map(self._reduction_form, sums))) <= 1
            and (not sums or matrix.width <= self._target.widest_summed_row)
            and all(source in task.nodes for source in own)
            and matrix.stays_in_row(node, self._sources, own)
        )
        if roles[node] is Role.ROW_VALUE:
            gains = node in self._spread and bool(own)
        else:
            gains = bool(task.matrix or sums) or not set(own).isdisjoint(by_role[Role.ROW_TOTAL])
        return matrix if is_possible and gains else None

    def _deadline_of(self, nodes: Sequence[Node]) -> float:
        return min(self._deadlines[node] for node in nodes)

    def _reduction_form(self, node: Node) -> Any:
        if not patterns.is_long_reduction(node):
            return None
        return node.inputs[0].shape, node.shape, self._target.accumulates(node)


def _spread_along_rows(nodes: Sequence[Node]) -> set[Node]:
    """The values that are repeated along long rows, and those that they follow from pointwise."""
    found: set[Node] = set()
    for node in reversed(nodes):
        is_pointwise = node in found and isinstance(node.op, Map | Cast | Reshape)
        if is_pointwise or patterns.LONGEST_UNROLLED < stretch_of(node) < node.size:
            found.update(node.inputs)
    return found


def _reduces_rows(task: Task) -> bool:
    return any(map(matrix_reduced_by, task.nodes))


def _stored_sources(root: Node, stored: set[Node]) -> dict[Node, bool]:
    """The stored nodes that ``root`` is computed from, in the form of `Task.reads`."""
    reads: dict[Node, bool] = {}
    seen: set[tuple[Node, patterns.Reach]] = set()
    pending: list[tuple[Node, patterns.Reach]] = [(root, True)]
    while pending:
        node, reach = pending.pop()
        reach = patterns.reach_of_inputs(node, reach)
        for source in node.inputs:
            if source in stored:
                reads[source] = reach is True and reads.get(source, True)
            elif (source, reach) not in seen:
                seen.add((source, reach))
                pending.append((source, reach))
    return reads


def _protect_old_values(tasks: Sequence[Task], layout: Layout, first_number: int) -> list[Task]:
    """Make each write to a variable wait for its readers, and return any copies needed."""
    readers: dict[Block, set[Task]] = defaultdict(set)
    scattered: set[tuple[Block, Task]] = set()
    for task in tasks:
        for source, in_place in task.reads.items():
            if layout.is_outside(source):
                block = layout.place(source).block
                readers[block].add(task)
                if not in_place or source in layout.views:
                    scattered.add((block, task))

    copies: list[Task] = []
    for task in tasks:
        for node in filter(layout.is_outside, task.nodes):
            block = layout.place(node).block
            others = readers[block] - {task}
            if (block, task) not in scattered and task.can_wait_for(others):
                task.wait_for(others)
                continue
            copy = Task(first_number + len(copies), [Map("copy")(node)], reads={node: True})
            copy.wait_for(others | {task})
            layout.detour(node, copy.nodes[0])
            copies.append(copy)
    return copies
