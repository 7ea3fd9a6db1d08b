"""Pattern-matches the subgraphs that ONNX has one operator for, such as Softmax."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distnet import functions as F
from distnet.core.context import using
from distnet.core.tensor import Tensor
from distnet.core.trace import Trace, tracing
from distnet.formats.onnx.writing.builder import Builder, Value, channels_first, plain, unreshaped
from distnet.graph.custom import CustomGradient
from distnet.graph.dtypes import DType
from distnet.graph.generators import Constant
from distnet.graph.node import Node, Shape, input_node
from distnet.nn import ReLU6

# Wildcards: in a pattern, each of these numbers matches any constant, which becomes that setting.
SETTINGS = {"epsilon": 3 / 2**20, "alpha": 5 / 2**20, "min": 7 / 2**20, "max": 9 / 2**20}
EPSILON, ALPHA, LOW, HIGH = SETTINGS.values()


class Idiom(NamedTuple):
    """An ONNX operator, and the function whose trace is its pattern.

    ``function`` takes the input and then ``rows``, which have one value for each channel.
    """

    operator: str
    function: Callable[..., Tensor]
    rows: tuple[str, ...] = ()
    settings: tuple[tuple[str, float], ...] = ()
    """The operator's settings that are hard-coded in ``function``."""


NORM_ROWS = {
    "BatchNormalization": ("scale", "bias", "mean", "variance"),
    "LayerNormalization": ("scale", "bias"),
}
IDIOMS = [
    Idiom("Softplus", F.softplus),
    Idiom("LeakyRelu", lambda x: F.leaky_relu(x, ALPHA)),
    Idiom("Clip", ReLU6(), settings=(("min", 0), ("max", 6))),
    Idiom("Clip", lambda x: F.clip(x, LOW, HIGH)),
    Idiom("Softmax", F.softmax),
    Idiom("LogSoftmax", F.log_softmax),
    *(
        Idiom("LayerNormalization", functools.partial(F.layer_norm, eps=EPSILON), rows)
        for rows in [("scale", "bias"), ("scale",), ()]
    ),
    Idiom(
        "BatchNormalization",
        functools.partial(F.batch_norm, eps=EPSILON),
        ("mean", "variance", "scale", "bias"),
    ),
    Idiom(
        "BatchNormalization",
        lambda x, mean, variance, bias: F.batch_norm(x, mean, variance, None, bias, eps=EPSILON),
        ("mean", "variance", "bias"),
    ),
]


def write_idiom(graph: Builder, node: Node) -> Value | None:
    """Write ``node`` as one operator if it matches one of `IDIOMS`, or else return None."""
    if node.dtype is not DType.float32 or len(node.shape) < 2 or not node.size:
        return None
    for idiom, (template, holes) in zip(IDIOMS, _templates(node.shape), strict=True):
        found: dict[str, Any] = dict(idiom.settings)
        is_same_end = type(template.op) is type(node.op)
        if is_same_end and _fits(template, node, holes, found):
            rows = {name: found.pop(name) for name in idiom.rows}
            if all(row in graph.fixed for row in rows.values()):
                return _written(graph, idiom.operator, node.shape, rows, **found)
    return None


def _written(
    graph: Builder, operator: str, shape: Shape, rows: dict[str, Node], x: Node, **settings: float
) -> Value:
    value, order = graph.values.get(x), plain(len(shape))
    if operator == "BatchNormalization":
        order = channels_first(len(shape))
    elif value and value.shape == shape and operator != "LayerNormalization":
        order = value.order
    inputs = [graph.held(x, order, shape)]
    for name in NORM_ROWS.get(operator, ()):
        if name in rows:
            inputs.append(graph.held(rows[name], shape=shape[-1:]))
        else:
            inputs.append(graph.constant(np.full(shape[-1], name == "scale"), np.float32))
    if operator == "Clip":
        inputs += [graph.constant(settings.pop(limit), np.float32) for limit in ("min", "max")]
    if operator.endswith("Softmax"):
        settings["axis"] = order.index(len(shape) - 1)
    return Value(graph.add(operator, *inputs, **settings), shape, order)


@functools.lru_cache(maxsize=64)
def _templates(shape: Shape) -> list[tuple[Node, dict[Node, str]]]:
    """The trace of each idiom for an input of ``shape``, and the names of its inputs."""
    templates = []
    for idiom in IDIOMS:
        holes = {input_node(shape, DType.float32): "x"}
        holes |= {input_node(shape[-1:], DType.float32): name for name in idiom.rows}
        with tracing(Trace(eager=False)), using(training=False):
            templates.append((idiom.function(*map(Tensor, holes)).node, holes))
    return templates


def _fits(template: Node, node: Node, holes: dict[Node, str], found: dict[str, Any]) -> bool:
    """Match ``node`` against ``template``, and record in ``found`` what fills its ``holes``."""
    if (template.shape, template.dtype) != (node.shape, node.dtype):
        return False
    # Reshapes merge with those before them, so they are told only by the shapes around them.
    template, node = unreshaped(template), unreshaped(node)
    if template in holes:
        return found.setdefault(holes[template], node) is node
    if isinstance(template.op, Constant) and isinstance(node.op, Constant):
        for name, mark in SETTINGS.items():
            if template.op.value == mark:
                return found.setdefault(name, node.op.value) == node.op.value
    are_custom = isinstance(template.op, CustomGradient) and isinstance(node.op, CustomGradient)
    if not (are_custom or template.op == node.op) or len(template.inputs) != len(node.inputs):
        return False
    pairs = zip(template.inputs, node.inputs, strict=True)
    return all(_fits(expected, actual, holes, found) for expected, actual in pairs)
