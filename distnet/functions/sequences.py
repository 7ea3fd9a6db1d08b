"""Embeddings and attention."""

import math

import numpy as np

from distnet.core.checks import require_within, unchecked
from distnet.core.tensor import Tensor, lift, product_operands, tensor
from distnet.functions.elementwise import where
from distnet.graph.attention import Attention
from distnet.graph.dtypes import DType
from distnet.graph.node import Shape, ShapeError

__all__ = ["attention", "embedding"]


def embedding(indices: Tensor, weight: Tensor) -> Tensor:
    """``weight[indices]``: ``(...)`` and ``(entries, *size)`` to ``(..., *size)``.

    The gradients of repeated indices add up. An index that is negative or past the end raises
    `IndexError`.
    """
    indices = tensor(indices)
    if indices.dtype.numpy.kind not in "iu":
        raise ShapeError(f"embedding takes integer indices, then the weight, not {indices.dtype}.")
    problem = f"Token {{}} is outside an embedding of {len(weight)} entries, which count from 0."
    require_within(indices.node, range(len(weight)), problem)
    with unchecked():
        return weight[indices]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """``softmax(query @ key.T * scale + mask) @ value`` for each head, in the precision in force.

    ``query`` is ``(N, heads, L, E)``, ``key`` is ``(N, heads, S, E)``, ``value`` is
    ``(N, heads, S, V)`` and the result is ``(N, heads, L, V)``. ``scale`` defaults to
    ``1 / sqrt(E)``. ``mask`` broadcasts to ``(N, heads, L, S)``: floats are added, and booleans are
    true where a query may see a key. With ``causal``, query ``i`` sees no key after ``i``. A query
    that sees no key gives zeros.
    """
    is_fitting = (
        query.ndim == key.ndim == value.ndim == 4
        and query.shape[:2] == key.shape[:2]
        and query.shape[3] == key.shape[3]
        and key.shape[:3] == value.shape[:3]
    )
    if not is_fitting:
        raise ShapeError(
            "attention takes a query (N, heads, L, E), a key (N, heads, S, E) and a value "
            f"(N, heads, S, V), not {query.shape}, {key.shape} and {value.shape}."
        )
    operands = product_operands(query, key, value)
    if mask is not None:
        scores = (*query.shape[:3], key.shape[2])
        operands.append(_bias(tensor(mask), scores, operands[0].dtype))
    scale = 1 / math.sqrt(max(query.shape[3], 1)) if scale is None else float(scale)
    return lift(Attention(scale, causal), *operands)


def _bias(mask: Tensor, scores: Shape, dtype: DType) -> Tensor:
    """``mask`` as numbers to add to ``scores``. Its first two axes may have a length of 1."""
    shape = (1,) * (4 - mask.ndim) + mask.shape
    if mask.ndim > 4 or not np.all(np.equal(shape, scores) | np.equal(shape, 1)):
        raise ShapeError(f"A mask {mask.shape} does not broadcast to the scores {scores}.")
    if mask.dtype is DType.bool:
        mask = where(mask, 0.0, -math.inf)
    elif not mask.dtype.is_float:
        raise ShapeError(f"A mask holds booleans or floats, not {mask.dtype}.")
    return mask.astype(dtype).broadcast_to((*shape[:2], *scores[2:]))
