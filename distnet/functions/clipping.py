"""Limits on values and on gradients."""

from distnet.core.axes import Axes
from distnet.core.custom import with_gradient
from distnet.core.tensor import Tensor
from distnet.functions.elementwise import sqrt, where
from distnet.functions.precision import narrowed, widened

__all__ = ["clip", "clip_by_norm", "clip_grad_by_norm", "clip_grad_by_value"]


def clip(
    x: Tensor, low: Tensor | float | None = None, high: Tensor | float | None = None
) -> Tensor:
    """``x`` kept from ``low`` to ``high``. Where it equals a limit, it keeps its gradient."""
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def clip_by_norm(x: Tensor, limit: float, axis: Axes = None) -> Tensor:
    """``x * limit / max(norm, limit)``, with the L2 norm over ``axis``, or over all axes."""
    _check_limit(limit)
    wide = widened(x)
    squares = (wide * wide).sum(axis, keepdims=True)
    return narrowed(wide * (limit / sqrt(clip(squares, limit * limit))), x)


def clip_grad_by_value(
    x: Tensor, low: Tensor | float | None = None, high: Tensor | float | None = None
) -> Tensor:
    """``x``, whose gradient is kept from ``low`` to ``high``. The limits see any loss scale."""
    return with_gradient(x, [x], lambda dy: clip(dy, low, high))


def clip_grad_by_norm(x: Tensor, limit: float, axis: Axes = None, always: bool = False) -> Tensor:
    """``x``, whose gradient passes through `clip_by_norm`. The limit sees any loss scale.

    With ``always``, a smaller gradient grows to the norm ``limit`` too, unless it is zero. nnabla
    has only that form.
    """
    _check_limit(limit)

    def backward(dy: Tensor) -> Tensor:
        if not always:
            return clip_by_norm(dy, limit, axis)
        wide = widened(dy)
        norm = sqrt((wide * wide).sum(axis, keepdims=True))
        return wide * (limit / where(norm == 0, 1, norm))

    return with_gradient(x, [x], backward)


def _check_limit(limit: float) -> None:
    if not limit > 0:
        raise ValueError(f"The limit of a norm must be positive, not {limit}.")
