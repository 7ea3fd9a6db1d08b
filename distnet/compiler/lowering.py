"""Turns a task into a kernel: its operands, loads, stores and totals."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from distnet.compiler import code
from distnet.compiler.expressions import Expressions
from distnet.compiler.indices import Index, flatten, variable
from distnet.compiler.layout import ALIGNMENT, Layout
from distnet.compiler.patterns import is_long_reduction
from distnet.compiler.plan import Kernel, Place
from distnet.compiler.statements import Statements, Value
from distnet.compiler.target import Target
from distnet.compiler.tasks import Task
from distnet.compiler.tiling import Tiling
from distnet.graph.node import Node
from distnet.graph.reduction import Reduce


class Access(NamedTuple):
    """How a kernel reaches a stored node."""

    operand: str
    is_aligned: bool
    is_packed: bool


class Lowerer:
    """Lowers tasks, and does the work once for those of the same structure."""

    def __init__(self, layout: Layout, target: Target) -> None:
        self._layout = layout
        self._target = target
        self._codes: dict[Any, code.KernelCode] = {}

    def kernel(self, task: Task, computed: Sequence[Node], tiling: Tiling) -> Kernel:
        names: dict[Place, str] = {}
        accesses: dict[Node, Access] = {}
        read = [source for node in computed for source in node.inputs if source in task.reads]
        for node in (*task.nodes, *read):
            # A variable that is updated in place is one operand, so that none are aliases.
            place = self._layout.place(node)
            stem = "result" if node in task.nodes else "source"
            name = names.setdefault(place, f"{stem}{len(names)}")
            is_aligned = place.offset % (ALIGNMENT * node.dtype.itemsize) == 0
            accesses[node] = Access(name, is_aligned, node in self._layout.packed)

        numbers = {node: number for number, node in enumerate((*accesses, *computed))}
        structure = (
            tiling,
            len(task.nodes),
            *((numbers[node], node.shape, node.dtype, how) for node, how in accesses.items()),
            *((node.op, *(numbers[source] for source in node.inputs)) for node in computed),
        )
        if structure not in self._codes:
            self._codes[structure] = _Writer(tiling, accesses, self._target).write(task)
        return Kernel(self._codes[structure], tiling.rows, tuple(names))


class _Writer:
    def __init__(self, tiling: Tiling, accesses: dict[Node, Access], target: Target) -> None:
        self._tiling = tiling
        self._accesses = accesses
        self._uses_vectors = target.max_vector_width > 0 and tiling.lanes > 1
        self._statements = Statements()
        self._lane = variable("lane", tiling.lanes, per_lane=True)

    def write(self, task: Task) -> code.KernelCode:
        tiling, statements = self._tiling, self._statements
        lengths = tiling.outer, tiling.rows, tiling.columns // tiling.lanes
        loops = zip(("outer", "row", "column"), lengths, strict=True)
        counters = [variable(name, length, per_row=name == "row") for name, length in loops]
        start = flatten(counters, lengths) * tiling.lanes
        readers = {node: functools.partial(self._read, node) for node in task.reads}
        product = None
        if task.product:
            node, form = task.product
            left, right = (self._accesses[source].operand for source in node.inputs)
            product = code.ProductTile(left, right, *form, str(node.dtype))
            readers[node] = functools.partial(self._read_product, node)
        expressions = Expressions(statements, readers)

        stores, totals = [], []
        for node in task.nodes:
            source = node.inputs[0] if is_long_reduction(node) else node
            value = expressions.element(source, start + self._lane).code
            if isinstance(node.op, Reduce) and source is not node:
                totals.append(self._total(node, node.op, value))
            else:
                stores.append(self._store(node, start, value))

        written = {self._accesses[node].operand for node in task.nodes}
        operands = {
            how.operand: code.Operand(
                how.operand, code.memory_type(node.dtype), how.operand in written
            )
            for node, how in self._accesses.items()
        }
        return code.KernelCode(
            outer=tiling.outer,
            columns=tiling.columns,
            lanes=tiling.lanes,
            parts=tiling.parts,
            folds_lanes=tiling.folds_lanes,
            atomic=tiling.atomic,
            index_bits=32 if max(statements.largest_index, task.size) < 2**30 else 64,
            operands=tuple(operands.values()),
            setup=statements.section(per_row=False),
            loop=statements.section(per_row=True),
            stores=tuple(stores),
            totals=tuple(totals),
            product=product,
        )

    def _read(self, node: Node, flat: Index) -> Value:
        how, lanes, statements = self._accesses[node], self._tiling.lanes, self._statements
        memory_type, value_type = code.memory_type(node.dtype), code.value_type(node.dtype)
        start = flat - self._lane
        is_run = not start.per_lane and start.is_multiple_of(lanes)
        is_vector = self._uses_vectors and how.is_aligned and is_run
        if how.is_packed and is_vector and lanes == 8:
            byte = statements.load(memory_type, how.operand, start // 8, 1)
            return statements.let(value_type, "{0}[0] >> lane & 1", byte)
        if how.is_packed:
            byte, bit = map(statements.index, divmod(flat, 8))
            return statements.let(value_type, f"{how.operand}[{{0}}] >> ({{1}}) & 1", byte, bit)
        if is_vector:
            vector = statements.load(memory_type, how.operand, start, lanes)
            return statements.let(value_type, code.widened("{0}[lane]", node.dtype), vector)
        element = code.widened(f"{how.operand}[{{0}}]", node.dtype)
        return statements.let(value_type, element, statements.index(flat))

    def _read_product(self, node: Node, flat: Index) -> Value:
        element = Value("product[lane]", per_row=True, per_lane=True)
        widened = code.widened("{0}", node.dtype)
        return self._statements.let(code.value_type(node.dtype), widened, element)

    def _store(self, node: Node, start: Index, value: str) -> code.Store:
        how = self._accesses[node]
        if how.is_packed:
            form, start = "bits", start // 8
        else:
            form = "vector" if self._uses_vectors and how.is_aligned else "single"
        value = f"{code.narrowing(node.dtype)}({value})" if node.dtype.is_half else value
        offset = self._statements.index(start).code
        return code.Store(code.memory_type(node.dtype), how.operand, offset, value, form)

    def _total(self, node: Node, op: Reduce, value: str) -> code.Total:
        return code.Total(
            type=code.value_type(node.dtype),
            operand=self._accesses[node].operand,
            value=value,
            identity=code.literal(op.identity(node.dtype), node.dtype),
            combine=f"dn_{op.kind}",
            narrow=code.narrowing(node.dtype),
        )
