"""Activation functions. A float input keeps its dtype, even if it is computed in FP32."""

from typing import Literal

from distnet.core.tensor import Tensor, apply
from distnet.functions.elementwise import exp, log, stop_gradient, where
from distnet.functions.precision import narrowed, widened
from distnet.graph.node import ShapeError

__all__ = [
    "elu",
    "gelu",
    "leaky_relu",
    "log_softmax",
    "prelu",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "swish",
    "tanh",
]


def relu(x: Tensor) -> Tensor:
    """``max(x, 0)``, with a gradient of 0 at 0."""
    return apply("relu", x)


def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    """``x`` where it is positive, ``alpha * x`` elsewhere. nnabla's default ``alpha`` is 0.1."""
    return where(x > 0, x, alpha * x)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """Apply a leaky ReLU with learned slopes: ``x`` where positive, ``slope * x`` elsewhere.

    Args:
        x: Shape ``(..., C)``, channels last.
        slope: Shape ``(C,)`` for one slope per channel, or ``()`` or ``(1,)`` for a shared one.
    """
    if slope.shape not in ((), (1,), x.shape[-1:]):
        raise ShapeError(
            f"Slopes {slope.shape} are neither one number nor one for each channel of {x.shape}. "
            "Channels come last."
        )
    wide = widened(x)
    return narrowed(where(x > 0, wide, slope * wide), x)


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """``x`` where it is positive, ``alpha * (exp(x) - 1)`` elsewhere."""
    # The unused branch must stay finite, or its gradient would be 0 times infinity.
    wide = widened(x)
    return narrowed(where(x > 0, wide, alpha * apply("expm1", where(x > 0, 0, wide))), x)


def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    """``scale * elu(x, alpha)``. The defaults keep a mean of 0 and a variance of 1."""
    return narrowed(scale * elu(widened(x), alpha), x)


def silu(x: Tensor) -> Tensor:
    """``x * sigmoid(x)``."""
    return narrowed(apply("silu", widened(x)), x)


def swish(x: Tensor) -> Tensor:
    """An alias of `silu`."""
    return silu(x)


def softplus(x: Tensor) -> Tensor:
    """``log(1 + exp(x))``, computed so that it never overflows."""
    wide = widened(x)
    return narrowed(relu(wide) + apply("log1p", exp(where(wide > 0, -wide, wide))), x)


def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """``x * Phi(x)``, where ``Phi`` is the standard normal distribution function.

    With ``approximate="tanh"``, which GPT-2 uses, ``Phi(x)`` is replaced by
    ``(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2``.
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
    return apply("gelu" if approximate == "none" else "gelu_tanh", x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return apply("tanh", x)


def sigmoid(x: Tensor) -> Tensor:
    """``1 / (1 + exp(-x))``. It and its gradient are finite however large ``x`` is."""
    return narrowed(apply("sigmoid", widened(x)), x)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """``exp(x) / sum(exp(x))`` along ``axis``."""
    powers = exp(below_maximum(x, axis))
    return narrowed(powers / powers.sum(axis, keepdims=True), x)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """``x - log(sum(exp(x)))`` along ``axis``."""
    shifted = below_maximum(x, axis)
    return narrowed(shifted - log(exp(shifted).sum(axis, keepdims=True)), x)


def below_maximum(x: Tensor, axis: int) -> Tensor:
    """Subtract the maximum along ``axis``, in at least FP32, so that softmax cannot overflow."""
    wide = widened(x)
    return wide - stop_gradient(wide.max(axis, keepdims=True))
