"""Norms that come out the same on every rank, and clipping by them."""

from collections.abc import Mapping

from distnet import functions as F
from distnet.core.tensor import Tensor

# A GPU shares a longer sum among blocks, whose order varies. Each rank takes these sums for
# itself, so a last bit that differed would let the ranks' weights drift apart.
LONGEST_SUM = 4096

# PyTorch adds this to the norm that it divides by.
CLIPPING_EPS = 1e-6


def norm(*values: Tensor) -> Tensor:
    """The L2 norm of all elements of ``values`` together."""
    squares = [squared_norms(value[None]) for value in values]
    return F.sqrt(_row_sums(F.stack(squares, axis=1))).reshape(())


def squared_norms(stack: Tensor) -> Tensor:
    """The sum of the squares of each entry: ``(count, ...)`` to ``(count,)``."""
    return _row_sums((stack * stack).reshape(len(stack), stack.size // len(stack)))


def clipped(
    gradients: Mapping[str, Tensor], by_value: float | None, by_norm: float | None
) -> dict[str, Tensor]:
    """With each element held within ``by_value`` of 0, then all shrunk to a norm of ``by_norm``."""
    if by_value is not None:
        gradients = {name: F.clip(x, -by_value, by_value) for name, x in gradients.items()}
    if by_norm is None:
        return dict(gradients)
    factor = F.minimum(by_norm / (norm(*gradients.values()) + CLIPPING_EPS), 1)
    return {name: x * factor.astype(x.dtype) for name, x in gradients.items()}


def _row_sums(terms: Tensor) -> Tensor:
    rows = len(terms)
    while terms.shape[1] > LONGEST_SUM:
        padded = F.pad(terms, [(0, 0), (0, -terms.shape[1] % LONGEST_SUM)])
        terms = padded.reshape(rows, -1, LONGEST_SUM).sum(axis=2)
    return terms.sum(axis=1)
