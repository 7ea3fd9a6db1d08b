"""The scalar functions that kernels know: each one's value, C expression and derivative."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from distnet.graph.node import Array, Gradients, Node

ERF_SLOPE = 2 / math.sqrt(math.pi)
# GELU's tanh form is x * sigmoid(GATE_LINEAR * x + GATE_CUBIC * x**3).
GATE_LINEAR = 2 * math.sqrt(2 / math.pi)
GATE_CUBIC = 0.044715 * GATE_LINEAR


class Domain(Enum):
    """The dtypes that a scalar function accepts. Operands are converted where nothing is lost."""

    NUMBERS = auto()
    FLOATS = auto()
    INTEGERS = auto()
    BOOLEANS = auto()
    ANYTHING = auto()


@dataclass(frozen=True)
class Scalar:
    """An elementwise function: its NumPy form, its C expression and its gradient rule.
    ``code`` is C, with ``{0}``, ``{1}``, ... for the operands; each back end's prelude defines the
    ``dn_`` functions. ``gradient`` takes the incoming gradient, the result and the operands.
    """

    evaluate: Callable[..., Array]
    code: str
    gradient: Callable[..., Gradients] | None = None
    domain: Domain = Domain.NUMBERS
    cost: int = 1
    """Roughly the instructions it takes, which decides between storing and recomputing."""
    compares: bool = False
    exact: bool = False
    """The result is representable whenever the operands are, so it needs no rounding."""


def _call(function: str, x: Node, *others: Node | float) -> Node:
    return x._apply(function, x, *others)


def _where(condition: Node, chosen: Node | float, other: Node | float) -> Node:
    return _call("where", condition, chosen, other)


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * _erf(x * math.sqrt(0.5))


def _gelu_slope(x: Array) -> Array:
    return _normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _gelu_curvature(x: Node) -> Node:
    return (2 - x * x) * _call("exp", -0.5 * x * x) / math.sqrt(2 * math.pi)


def _sigmoid(x: Array) -> Array:
    decay = np.exp(-abs(x))
    return np.where(x > 0, 1, decay) / (1 + decay)


def _sigmoid_slope(x: Node) -> Node:
    """``y * (1 - y)``, in a form that keeps its digits where ``y`` is nearly 1."""
    return _call("sigmoid", x) * _call("sigmoid", -x)


def _silu_slope(x: Array) -> Array:
    return _sigmoid(x) * (1 + x * _sigmoid(-x))


def _silu_curvature(x: Node) -> Node:
    return _sigmoid_slope(x) * (2 - x * _call("tanh", 0.5 * x))


def _gate(x: Array) -> Array:
    return _sigmoid(x * (GATE_LINEAR + GATE_CUBIC * x * x))


def _gelu_tanh_slope(x: Array) -> Array:
    gate = _gate(x)
    return gate + x * gate * (1 - gate) * (GATE_LINEAR + 3 * GATE_CUBIC * x * x)


def _gelu_tanh_curvature(x: Node) -> Node:
    tanh = _call("tanh", 0.5 * x * (GATE_LINEAR + GATE_CUBIC * x * x))
    steepness = GATE_LINEAR + 3 * GATE_CUBIC * x * x
    bend = 2 * steepness + x * (6 * GATE_CUBIC * x - tanh * steepness * steepness)
    return 0.25 * (1 - tanh * tanh) * bend


def _hash(key: Array, counter: Array) -> Array:
    """32 well-mixed bits; the same steps as ``dn_hash`` in the kernels."""
    bits = key.astype(np.uint32) ^ (counter.astype(np.uint32) * np.uint32(0x9E3779B9))
    bits = bits + np.uint32(0x7F4A7C15)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
    return (bits ^ (bits >> 16)).astype(np.int32)


def _extreme_gradient(incoming: Node, result: Node, first: Node, second: Node) -> Gradients:
    """Send the gradient of a maximum or minimum to the chosen operand, half to each on a tie."""
    share = _where(_call("equal", first, second), incoming * 0.5, incoming)
    return [_where(_call("equal", operand, result), share, 0) for operand in (first, second)]


def _power_gradient(incoming: Node, result: Node, base: Node, exponent: Node) -> Gradients:
    by_base = _where(_call("equal", exponent, 0), 0, exponent * base ** (exponent - 1))
    by_exponent = _where(_call("equal", base, 0), 0, result * _call("log", base))
    return incoming * by_base, incoming * by_exponent


def _arc_slope(first: Node, second: Node) -> Node:
    """``1 / sqrt(first * second)``. A difference of squares keeps its digits in this form."""
    return _call("rsqrt", first) * _call("rsqrt", second)


def _angle_gradient(incoming: Node, result: Node, rise: Node, run: Node) -> Gradients:
    """The gradient of atan2, 0 at the origin. Scaling by the larger operand avoids overflow."""
    size = _call("maximum", abs(rise), abs(run))
    rise, run = rise / size, run / size
    share = incoming / ((rise * rise + run * run) * size)
    return [_where(_call("equal", size, 0), 0, part) for part in (share * run, -share * rise)]


def _comparison(evaluate: Callable[..., Array], symbol: str) -> Scalar:
    code = f"{{0}} {symbol} {{1}}"
    return Scalar(evaluate, code, domain=Domain.ANYTHING, compares=True, exact=True)


def _logical(evaluate: Callable[..., Array], symbol: str) -> Scalar:
    return Scalar(evaluate, f"{{0}} {symbol} {{1}}", domain=Domain.BOOLEANS, exact=True)


def _analytic(
    name: str, evaluate: Callable[..., Array], slope: Callable[[Node, Node], Node], cost: int
) -> Scalar:
    """A function of one float, whose derivative is ``slope(x, result)``."""

    def gradient(incoming: Node, result: Node, x: Node) -> Gradients:
        return [incoming * slope(x, result)]

    return Scalar(evaluate, f"dn_{name}({{0}})", gradient, Domain.FLOATS, cost)


# In the lambdas, `dy` is the incoming gradient and `y` the result.
SCALARS: dict[str, Scalar] = {
    "copy": Scalar(np.asarray, "{0}", lambda dy, y, x: [dy], Domain.ANYTHING, 0, exact=True),
    "negative": Scalar(np.negative, "-{0}", lambda dy, y, x: [-dy]),
    "add": Scalar(np.add, "{0} + {1}", lambda dy, y, a, b: (dy, dy)),
    "subtract": Scalar(np.subtract, "{0} - {1}", lambda dy, y, a, b: (dy, -dy)),
    "multiply": Scalar(np.multiply, "{0} * {1}", lambda dy, y, a, b: (dy * b, dy * a)),
    "multiply_add": Scalar(
        lambda a, b, c: a.astype(np.float64) * b + c,
        "dn_fma({0}, {1}, {2})",
        lambda dy, y, a, b, c: (dy * b, dy * a, dy),
        Domain.FLOATS,
    ),
    "divide": Scalar(
        np.divide, "{0} / {1}", lambda dy, y, a, b: (dy / b, -(dy / b) * y), Domain.FLOATS, 8
    ),
    "floor_divide": Scalar(
        np.floor_divide, "dn_floor_divide({0}, {1})", None, Domain.INTEGERS, cost=8
    ),
    "remainder": Scalar(np.remainder, "dn_remainder({0}, {1})", None, Domain.INTEGERS, cost=8),
    "fmod": Scalar(
        np.fmod,
        "dn_fmod({0}, {1})",
        lambda dy, y, a, b: (dy, dy * _call("rint", (y - a) / b)),
        Domain.FLOATS,
        cost=40,
    ),
    "power": Scalar(np.power, "dn_pow({0}, {1})", _power_gradient, Domain.FLOATS, cost=40),
    "abs": Scalar(
        np.abs,
        "{0} < 0 ? -{0} : {0}",
        lambda dy, y, x: [_where(x > 0, dy, _where(x < 0, -dy, 0))],
        exact=True,
    ),
    "maximum": Scalar(np.maximum, "dn_max({0}, {1})", _extreme_gradient, exact=True),
    "minimum": Scalar(np.minimum, "dn_min({0}, {1})", _extreme_gradient, exact=True),
    "relu": Scalar(
        lambda x: np.maximum(x, 0),
        "dn_relu({0})",
        lambda dy, y, x: [_where(x > 0, dy, 0)],
        Domain.FLOATS,
        exact=True,
    ),
    "where": Scalar(
        np.where,
        "{0} ? {1} : {2}",
        lambda dy, y, condition, a, b: (None, _where(condition, dy, 0), _where(condition, 0, dy)),
        Domain.ANYTHING,
        exact=True,
    ),
    "floor": Scalar(np.floor, "dn_floor({0})", domain=Domain.FLOATS, exact=True),
    "sqrt": _analytic("sqrt", np.sqrt, lambda x, y: 0.5 / y, cost=8),
    "rsqrt": _analytic("rsqrt", lambda x: 1 / np.sqrt(x), lambda x, y: -0.5 * y / x, cost=4),
    "exp": _analytic("exp", np.exp, lambda x, y: y, cost=10),
    "log": _analytic("log", np.log, lambda x, y: 1 / x, cost=20),
    "sin": _analytic("sin", np.sin, lambda x, y: _call("cos", x), cost=25),
    "cos": _analytic("cos", np.cos, lambda x, y: -_call("sin", x), cost=25),
    "tanh": _analytic("tanh", np.tanh, lambda x, y: 1 - y * y, cost=20),
    "tan": _analytic("tan", np.tan, lambda x, y: 1 + y * y, cost=30),
    "sinh": _analytic("sinh", np.sinh, lambda x, y: _call("cosh", x), cost=25),
    "cosh": _analytic("cosh", np.cosh, lambda x, y: _call("sinh", x), cost=25),
    "asin": _analytic("asin", np.arcsin, lambda x, y: _arc_slope(1 - x, 1 + x), cost=30),
    "acos": _analytic("acos", np.arccos, lambda x, y: -_arc_slope(1 - x, 1 + x), cost=30),
    "atan": _analytic("atan", np.arctan, lambda x, y: 1 / (1 + x * x), cost=25),
    "atan2": Scalar(np.arctan2, "dn_atan2({0}, {1})", _angle_gradient, Domain.FLOATS, cost=40),
    "asinh": _analytic("asinh", np.arcsinh, lambda x, y: 1 / _call("cosh", y), cost=40),
    "acosh": _analytic("acosh", np.arccosh, lambda x, y: _arc_slope(x - 1, x + 1), cost=40),
    "atanh": _analytic("atanh", np.arctanh, lambda x, y: 1 / ((1 - x) * (1 + x)), cost=30),
    "expm1": _analytic("expm1", np.expm1, lambda x, y: _call("exp", x), cost=20),
    "log1p": _analytic("log1p", np.log1p, lambda x, y: 1 / (1 + x), cost=25),
    "log2": _analytic("log2", np.log2, lambda x, y: 1 / (x * math.log(2)), cost=20),
    "erf": _analytic("erf", _erf, lambda x, y: _call("exp", -x * x) * ERF_SLOPE, cost=25),
    "rint": Scalar(np.rint, "dn_rint({0})", domain=Domain.FLOATS, exact=True),
    "sigmoid": _analytic("sigmoid", _sigmoid, lambda x, y: _sigmoid_slope(x), cost=14),
    "silu": _analytic(
        "silu", lambda x: x * _sigmoid(x), lambda x, y: _call("silu_slope", x), cost=15
    ),
    "silu_slope": _analytic("silu_slope", _silu_slope, lambda x, y: _silu_curvature(x), cost=18),
    "gelu": _analytic(
        "gelu", lambda x: x * _normal_cdf(x), lambda x, y: _call("gelu_slope", x), cost=20
    ),
    "gelu_slope": _analytic("gelu_slope", _gelu_slope, lambda x, y: _gelu_curvature(x), cost=22),
    "gelu_tanh": _analytic(
        "gelu_tanh", lambda x: x * _gate(x), lambda x, y: _call("gelu_tanh_slope", x), cost=20
    ),
    "gelu_tanh_slope": _analytic(
        "gelu_tanh_slope", _gelu_tanh_slope, lambda x, y: _gelu_tanh_curvature(x), cost=22
    ),
    "less": _comparison(np.less, "<"),
    "less_equal": _comparison(np.less_equal, "<="),
    "equal": _comparison(np.equal, "=="),
    "not_equal": _comparison(np.not_equal, "!="),
    "logical_and": _logical(np.logical_and, "&"),
    "logical_or": _logical(np.logical_or, "|"),
    "logical_xor": _logical(np.logical_xor, "^"),
    "hash": Scalar(_hash, "dn_hash({0}, {1})", domain=Domain.INTEGERS, cost=10),
}
