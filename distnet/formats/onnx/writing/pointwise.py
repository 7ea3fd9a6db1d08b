"""Elementwise operations in ONNX, which keep their operands' present order of axes."""

import math
from collections.abc import Callable

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from distnet.formats.onnx.writing.builder import Builder, Order, Value, plain
from distnet.graph.dtypes import DType
from distnet.graph.generators import Constant
from distnet.graph.movement import Broadcast
from distnet.graph.node import Node
from distnet.graph.pointwise import Cast, Map, apply, where
from distnet.graph.scalars import GATE_LINEAR

SAME_NAME = "abs acos acosh add asin asinh atan atanh cos cosh equal erf exp floor less log relu"
SAME_NAME += " sigmoid sin sinh sqrt tan tanh where"
OPERATORS = {name: name.capitalize() for name in SAME_NAME.split()} | {
    "copy": "Identity",
    "divide": "Div",
    "fmod": "Mod",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "remainder": "Mod",
    "rint": "Round",
    "subtract": "Sub",
}


def _angle(rise: Node, run: Node) -> Node:
    slope = apply("atan", where(apply("equal", rise, 0), 0, rise / run))
    return where(run < 0, where(rise < 0, slope - math.pi, slope + math.pi), slope)


FORMULAS: dict[str, Callable[..., Node]] = {
    "atan2": _angle,
    "expm1": lambda x: apply("exp", x) - 1,
    "floor_divide": lambda a, b: Map("divide")(a - a % b, b),
    # Runtimes recognise this form.
    "gelu": lambda x: x * (apply("erf", x / math.sqrt(2)) + 1) * 0.5,
    "gelu_tanh": lambda x: x * (apply("tanh", (x + x**3 * 0.044715) * GATE_LINEAR / 2) + 1) * 0.5,
    "log1p": lambda x: apply("log", x + 1),
    "log2": lambda x: apply("log", x) / math.log(2),
    "multiply_add": lambda a, b, c: a * b + c,
    "not_equal": lambda a, b: ~apply("equal", a, b),
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "silu": lambda x: x * apply("sigmoid", x),
}


def write_map(graph: Builder, node: Node, op: Map) -> Value | Node:
    if op.function in FORMULAS:
        return FORMULAS[op.function](*node.inputs)
    if op.function not in OPERATORS:
        return graph.refuse("a random draw" if op.function == "hash" else op.function, node)
    operands = [x.inputs[0] if isinstance(x.op, Broadcast) else x for x in node.inputs]
    unmoved = plain(len(node.shape))
    order = next((x for x in map(graph.order, operands) if x != unmoved), unmoved)
    names = [_operand(graph, x, order) for x in operands]

    # Runtimes have little arithmetic for booleans and bytes.
    is_logical = op.function.startswith("logical")
    is_narrow = operands[-1].dtype in (DType.bool, DType.uint8) and not is_logical
    if is_narrow:
        first = 1 if op.function == "where" else 0
        names[first:] = [converted(graph, name, DType.int32) for name in names[first:]]
    attributes = {"fmod": 1} if op.function == "fmod" else {}
    name = graph.add(OPERATORS[op.function], *names, **attributes)
    if is_narrow:
        name = converted(graph, name, node.dtype)

    shapes = [x.shape for x in operands if not isinstance(x.op, Constant)]
    if np.broadcast_shapes(*shapes) != node.shape:
        name = graph.add("Expand", name, graph.lengths([node.shape[axis] for axis in order]))
    return Value(name, node.shape, order)


def write_cast(graph: Builder, node: Node, op: Cast) -> Value:
    value = graph.values[node.inputs[0]]
    return value._replace(name=converted(graph, value.name, op.dtype))


def converted(graph: Builder, name: str, dtype: DType) -> str:
    """Add a Cast of the ONNX tensor ``name``, and return the name of its output."""
    return graph.add("Cast", name, to=np_dtype_to_tensor_dtype(dtype.numpy))


def _operand(graph: Builder, x: Node, order: Order) -> str:
    if isinstance(x.op, Constant):
        return graph.constant(x.op.value, x.dtype.numpy)
    if x in graph.fixed and x.shape and x.size == x.shape[-1] and order == plain(len(order)):
        return graph.held(x, shape=(x.size,))
    return graph.held(x, order)
