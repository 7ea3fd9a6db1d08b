"""Lets operators work on tensors in their memory layout, such as channels last.

A convolution's result is a transpose of a tensor with channels last. An operator that works behind
that transpose and puts it back lets the next convolution cancel it, so none is ever carried out.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.graph.generators import Constant
from distnet.graph.movement import Broadcast, Transpose
from distnet.graph.node import Shape

Order = tuple[int, ...]
"""A layout: for each of PyTorch's axes, its position in the underlying tensor."""


def order_of(x: Tensor) -> Order:
    """Return the layout of ``x``: its permutation if it is a transpose, or else the identity."""
    op = x.node.op
    return op.axes if isinstance(op, Transpose) else tuple(range(x.ndim))


def held(x: Tensor, order: Order) -> Tensor:
    """Transpose ``x`` to the layout ``order``. Leading axes are added, as in broadcasting."""
    if order == tuple(range(len(order))):
        return x
    whole = x.reshape((1,) * (len(order) - x.ndim) + x.shape)
    return whole.transpose([order.index(axis) for axis in range(len(order))])


def restored(x: Tensor, order: Order) -> Tensor:
    """Transpose ``x`` from the layout ``order`` back to PyTorch's axes, undoing `held`."""
    return x if order == tuple(range(len(order))) else x.transpose(order)


def common_order(tensors: Sequence[Tensor]) -> Order:
    """Choose a layout for several operands: that of the largest that is not a broadcast.

    One that is repeated over the batch, as a table of attention biases is, sets no layout.
    """
    axes = max(x.ndim for x in tensors)
    candidates = [x for x in tensors if not isinstance(x.node.op, Broadcast | Constant)]
    leader = max(candidates or tensors, key=lambda x: x.size)
    batch = max(x.shape[:1] for x in tensors if x.ndim == axes)
    is_whole = leader.ndim == axes and leader.shape[:1] == batch
    return order_of(leader) if is_whole else tuple(range(axes))


def elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wrap an elementwise function so that it runs in its operands' `common_order`."""

    @functools.wraps(function)
    def in_held_order(*arguments: Any, **keywords: Any) -> Tensor:
        order = common_order([x for x in arguments if isinstance(x, Tensor)])
        turned = [held(x, order) if isinstance(x, Tensor) else x for x in arguments]
        return restored(function(*turned, **keywords), order)

    return in_held_order


def along(x: Tensor, dim: int, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Apply ``function(x, axis)`` along ``dim`` in the layout of ``x``. It must keep all axes."""
    if not x.ndim:
        return function(x.reshape(1), 0).reshape(())
    order = order_of(x)
    return restored(function(held(x, order), order[dim]), order)


def converted(x: Tensor, dtype: Any) -> Tensor:
    """Cast ``x`` to ``dtype``, keeping its layout. With None, it is returned as it is."""
    return x if dtype is None else elementwise(Tensor.astype)(x, dtype)


def channels_last(x: Tensor) -> Tensor:
    return F.moveaxis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return F.moveaxis(x, -1, 1)


def on_maps(x: Tensor, axes: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of ``(N, *spatial, C)`` to a tensor ``([N,] C, *spatial)``.

    ``axes`` is the number of spatial axes.
    """
    if x.ndim == axes + 1:
        y = on_maps(reshaped(x, (1, *x.shape)), axes, function)
        return reshaped(y, y.shape[1:])
    return channels_first(function(channels_last(x)))


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Reshape ``x``, keeping its layout where the axes that are split or merged allow it."""
    order, plain = order_of(x), x.reshape(shape)
    if order == tuple(range(x.ndim)) or not x.size:
        return plain
    groups = sorted(
        _groups(x.shape, plain.shape),
        key=lambda group: max(order[axis] for axis in group[0] if x.shape[axis] > 1),
    )
    old, new = ([axis for group in groups for axis in group[side]] for side in (0, 1))
    lined_up = x.transpose(old).reshape([plain.shape[axis] for axis in new])
    return lined_up.transpose([new.index(axis) for axis in range(plain.ndim)])


def _groups(old: Shape, new: Shape) -> Iterator[tuple[range, range]]:
    """Pair runs of old and new axes that hold the same elements, and more than one of them."""
    before, after = (
        {math.prod(shape[:end]): end for end in range(len(shape) + 1)} for shape in (old, new)
    )
    cuts = [(before[size], after[size]) for size in before if size in after and size > 1]
    for (first, start), (last, stop) in itertools.pairwise([(0, 0), *cuts]):
        yield range(first, last), range(start, stop)
