"""A loop over the steps of sequences, which `jit` traces and compiles once whatever its length."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from distnet.core import trees
from distnet.core.context import context
from distnet.core.random import LoopDraws
from distnet.core.sample_axis import layout_of, pin_layout
from distnet.core.tensor import Tensor, tensor
from distnet.core.trace import Trace, as_one_step
from distnet.graph.collectives import Collective
from distnet.graph.dtypes import DType
from distnet.graph.generators import Iota
from distnet.graph.loop import Body, packing_type, run_loop
from distnet.graph.movement import Concatenate, Slice, reshape
from distnet.graph.node import Node, ShapeError, ancestors, input_node
from distnet.graph.pointwise import cast

Step = Callable[[Any, Any], tuple[Any, Any]]
# An integer travels through a loop as digits in this base, which FP32 holds exactly.
DIGIT = 2**16


def scan(
    function: Step, init: Any, xs: Any = None, *, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Run ``carry, y = function(carry, x)`` for each step ``x`` along the first axis of ``xs``.

    This is JAX's ``lax.scan``. Under `jit` the function is traced once, where a Python loop would
    be unrolled. It may use weights and draw random numbers, but not assign to variables.

    Args:
        function: Gives the next carry, of the same shapes and types, and this step's output.
        init: The first carry: a tensor, or a tuple or dict of tensors.
        xs: Tensors of shape ``(length, ...)`` in any such structure, or None.
        length: The number of steps, if there are no ``xs``.
        reverse: Go from the last step to the first. The outputs stay in the order of ``xs``.

    Returns:
        The last carry, and the outputs stacked along a new first axis.

    >>> total, sums = scan(lambda total, x: (total + x, total + x), F.zeros(()), values)
    """
    init, xs = trees.map_tensors(tensor, init), trees.map_tensors(tensor, xs)
    lengths = {len(x) for x in trees.tensors(xs)} | ({length} if length is not None else set())
    if len(lengths) != 1 or min(lengths) < 1:
        raise ShapeError(f"scan needs one length above 0 for all of xs, not {sorted(lengths)}.")
    with as_one_step() as trace:
        run = _compiled if trace.known is None else _unrolled
        return run(_checked(function, trace), init, xs, min(lengths), reverse, trace)


def _checked(function: Step, trace: Trace) -> Callable[[Any, Any, Node], tuple[Any, Any]]:
    draws = LoopDraws()

    def step(carry: Any, x: Any, number: Node) -> tuple[Any, Any]:
        with draws.at_step(number), trace.read_only("Inside scan, pass it on in the carry."):
            updated, y = function(carry, x)
        updated, y = trees.map_tensors(tensor, updated), trees.map_tensors(tensor, y)
        old, new = (trees.map_tensors(_described, x) for x in (carry, updated))
        if old != new:
            raise ShapeError(f"scan's function is given the carry {old}, but returns {new}.")
        return updated, y

    return step


def _described(x: Tensor) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _unrolled(
    step: Callable[..., Any], carry: Any, xs: Any, length: int, reverse: bool, trace: Trace
) -> tuple[Any, Any]:
    outputs = {}
    for number in range(length)[:: -1 if reverse else 1]:
        x = trees.map_tensors(operator.itemgetter(number), xs)
        carry, outputs[number] = step(carry, x, tensor(number).node)
    columns = zip(*(trees.tensors(outputs[number]) for number in range(length)), strict=True)
    stacked = [Tensor.of(Concatenate(0)(*(y[None].node for y in column))) for column in columns]
    return carry, trees.with_tensors(outputs[0], stacked)


def _compiled(
    step: Callable[..., Any], init: Any, xs: Any, length: int, reverse: bool, trace: Trace
) -> tuple[Any, Any]:
    firsts = [x.node for x in trees.tensors(init)]
    sequences = [*(x.node for x in trees.tensors(xs)), Iota(length)()]
    dtype = packing_type([*firsts, *sequences])
    starts = [_encoded(first, dtype) for first in firsts]
    carries = [input_node(start.shape, dtype) for start in starts]
    slices = [input_node(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    given = [_decoded(carry, first.dtype) for carry, first in zip(carries, firsts, strict=True)]
    _follow_samples([*given, *slices], [*firsts, *(Slice(0, range(1))(x) for x in sequences)])

    earlier_checks = len(trace.checks)
    carry = trees.with_tensors(init, list(map(Tensor, given)))
    updated, y = step(carry, trees.with_tensors(xs, list(map(Tensor, slices[:-1]))), slices[-1])
    # What a check has found in each step leaves the loop as outputs.
    checks, trace.checks[earlier_checks:] = trace.checks[earlier_checks:], []
    updates, ys = ([x.node for x in trees.tensors(tree)] for tree in (updated, y))
    outputs = [*ys, *(node for check in checks for node in (check.holds, check.values))]
    if not updates + outputs:
        return init, y

    # Backward needs the carry of each step.
    kept = carries if trace.has_gradients else []
    body = Body(
        tuple(carries),
        tuple(slices),
        tuple(_encoded(node, dtype) for node in updates),
        (*(_encoded(node, dtype) for node in outputs), *kept),
    )
    if any(isinstance(x.op, Collective) for x in ancestors(body.results, set(body.arguments))):
        raise ShapeError("scan's function cannot hold a collective. Call it before or after.")
    packed = run_loop(body, starts, sequences, length, reverse)
    results = [_decoded(x, like.dtype) for x, like in zip(packed, updates + outputs, strict=False)]

    lasts, stacked = results[: len(updates)], results[len(updates) :]
    _follow_samples(lasts, updates)
    _follow_samples(stacked[: len(ys)], ys, length)
    found = iter(stacked[len(ys) :])
    trace.checks += [replace(check, holds=next(found), values=next(found)) for check in checks]
    return (
        trees.with_tensors(init, list(map(Tensor, lasts))),
        trees.with_tensors(y, list(map(Tensor, stacked[: len(ys)]))),
    )


def _follow_samples(nodes: Sequence[Node], sources: Sequence[Node], repeats: int = 1) -> None:
    """Tell dropout that samples lie in each of ``nodes`` as in its source, ``repeats`` times."""
    if placement := context().placement:
        for node, source in zip(nodes, sources, strict=True):
            layout = layout_of(source, placement.count)
            pin_layout(node, placement.count, layout._replace(outer=layout.outer * repeats))


def _digits(dtype: DType) -> int:
    return dtype.itemsize // 2 if dtype in (DType.int32, DType.int64) else 0


def _encoded(x: Node, dtype: DType) -> Node:
    """``x`` as floats that lose nothing. Wide integers get a last axis of digits."""
    if not _digits(x.dtype):
        return cast(x, dtype)
    rest, digits = reshape(x, (*x.shape, 1)), []
    for _ in range(_digits(x.dtype) - 1):
        digits.append(rest % DIGIT)
        rest = rest // DIGIT
    return cast(Concatenate(len(x.shape))(*digits, rest), dtype)


def _decoded(x: Node, dtype: DType) -> Node:
    if not _digits(dtype):
        return cast(x, dtype)
    last = len(x.shape) - 1
    digits = [cast(Slice(last, range(n, n + 1))(x), dtype) for n in range(_digits(dtype))]
    total = digits.pop()
    for digit in reversed(digits):
        total = total * DIGIT + digit
    return reshape(total, x.shape[:-1])
