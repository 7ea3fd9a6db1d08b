"""Plans a loop's body once, and repeats its launches with the addresses of each step.

Back ends therefore see only ordinary launches, and compile each kernel of the body once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distnet.compiler.plan import Launch, Place, Plan
from distnet.compiler.target import Call, never_bound
from distnet.graph.loop import Loop, stride
from distnet.graph.node import Node, input_node

Planner = Callable[[Mapping[Node, Any], Mapping[Any, Node]], Plan]


@dataclass(frozen=True)
class _Slot:
    """Stands for the memory of one of a body's arguments or results, which moves with the step."""

    number: int
    is_result: bool


@dataclass(frozen=True, kw_only=True)
class LoopCall(Call):
    """A loop while its step is planned. The body's arena is the workspace."""

    loop: Loop
    body: Plan


def loop_call(loop: Loop, plan_body: Planner) -> LoopCall:
    arguments = [input_node(node.shape, node.dtype) for node in loop.body.arguments]
    reads = {node: _Slot(number, False) for number, node in enumerate(arguments)}
    writes = {_Slot(n, True): node for n, node in enumerate(loop.body.applied_to(arguments))}
    body = plan_body(reads, writes)
    assert not body.zeroed_bytes, "a body takes its sums without atomics"
    return LoopCall("loop", never_bound, body.arena_bytes, loop=loop, body=body)


def with_loops_repeated(plan: Plan) -> Plan:
    """``plan`` with each loop replaced by the launches of all its steps."""
    launches: list[Launch] = []
    numbers: list[int] = []
    for launch in plan.launches:
        first = len(launches)
        launches += _steps(launch, launch.call) if isinstance(launch.call, LoopCall) else [launch]
        launches[first].waits = {numbers[earlier] for earlier in launch.waits}
        numbers.append(len(launches) - 1)
    return replace(plan, launches=launches)


def _steps(launch: Launch, call: LoopCall) -> Iterator[Launch]:
    *inputs, packed, workspace = launch.operands
    loop, body = call.loop, call.loop.body
    carries, starts = len(body.carries), loop.starts
    arguments = list(inputs)

    for turn, step in enumerate(loop.steps):
        for number, node in enumerate(body.slices, carries):
            arguments[number] = _moved(inputs[number], step * stride(node), node)
        # A carry takes turns between two rows, and ends in the first.
        rows = [(loop.length - 1 - turn) % 2] * carries + [step] * len(body.outputs)
        results = [
            _moved(packed, start + row * stride(node), node)
            for start, row, node in zip(starts, rows, body.results, strict=False)
        ]

        def located(places: Sequence[Place], results: list[Place] = results) -> tuple[Place, ...]:
            return tuple(_located(place, arguments, results, workspace) for place in places)

        for inner in call.body.launches:
            kernels = tuple(replace(x, operands=located(x.operands)) for x in inner.kernels)
            operands = located(inner.operands)
            yield replace(
                inner, stream=launch.stream, kernels=kernels, operands=operands, waits=set()
            )
        arguments[:carries] = results[:carries]


def _moved(place: Place, elements: int, like: Node) -> Place:
    return Place(place.block, place.offset + elements * like.dtype.itemsize)


def _located(
    place: Place, arguments: Sequence[Place], results: Sequence[Place], workspace: Place
) -> Place:
    if (slot := place.block.buffer) is None:
        return Place(workspace.block, workspace.offset + place.block.offset + place.offset)
    outer = (results if slot.is_result else arguments)[slot.number]
    return Place(outer.block, outer.offset + place.offset)
