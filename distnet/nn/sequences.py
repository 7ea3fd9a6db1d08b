"""Layers for tokens: their vectors, and attention among them."""

from distnet import functions as F
from distnet.core.tensor import Tensor
from distnet.core.variable import Initializer, Parameter
from distnet.graph.node import ShapeError
from distnet.nn.initializers import normal, xavier_uniform, zeros
from distnet.nn.linear import Linear
from distnet.nn.module import Module

STANDARD_NORMAL = normal()
# The middle third of attention's first layer.
KEYS = 1


def split_heads(x: Tensor, size: int) -> Tensor:
    """``(N, length, heads * size)`` to ``(N, heads, length, size)``, as `F.attention` takes it."""
    return x.reshape(*x.shape[:2], -1, size).transpose(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    """``(N, heads, length, size)`` to ``(N, length, heads * size)``."""
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


class Embedding(Module):
    """`F.embedding`: integers ``(...)`` to ``(..., width)``. ``weight`` is ``(entries, width)``."""

    def __init__(
        self, entries: int, width: int, initializer: Initializer = STANDARD_NORMAL
    ) -> None:
        if min(entries, width) < 1:
            raise ShapeError(f"An embedding needs entries and a width, not {entries} and {width}.")
        self.weight = Parameter((entries, width), initializer)

    def __call__(self, indices: Tensor) -> Tensor:
        return F.embedding(indices, self.weight)


class MultiHeadAttention(Module):
    """`F.attention` between dense layers, for ``(N, length, width)``, with PyTorch's names.

    Keys and values come from ``memory``, or else from ``x``. ``mask`` is that of `F.attention`:
    true where a query may see a key, which is the opposite of PyTorch's module. For padding,
    ``lengths`` is faster: the number of real keys in each sample.
    """

    def __init__(
        self, width: int, heads: int, bias: bool = True, causal: bool = False, dropout: float = 0.0
    ) -> None:
        if min(width, heads) < 1 or width % heads:
            raise ShapeError(f"{heads} heads must divide a width of {width}.")
        self.heads = heads
        self.causal = causal
        self.dropout = dropout
        self.in_proj_weight = Parameter((3 * width, width), xavier_uniform)
        self.in_proj_bias = Parameter((3 * width,), zeros) if bias else None
        self.out_proj = Linear(width, width, bias, bias_initializer=zeros)

    def __call__(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        mask: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> Tensor:
        if memory is None:
            query, key, value = self._projected(x, range(3))
        else:
            [query], (key, value) = (
                self._projected(x, range(1)),
                self._projected(memory, range(1, 3)),
            )
        attended = F.attention(
            query, key, value, mask, self.causal, dropout=self.dropout, lengths=lengths
        )
        return self.out_proj(merge_heads(attended))

    def _projected(self, x: Tensor, thirds: range) -> list[Tensor]:
        """``x`` through some thirds of the first layer, each as ``(N, heads, length, size)``."""
        width = self.in_proj_weight.shape[1]
        if x.ndim != 3 or x.shape[-1] != width:
            raise ShapeError(f"This attention takes (samples, length, {width}), not {x.shape}.")
        rows, bias = slice(thirds.start * width, thirds.stop * width), None
        if self.in_proj_bias is not None:
            # The keys' bias adds the same to all scores of a query, which softmax ignores.
            bias = F.where(F.arange(3 * width) // width == KEYS, 0, self.in_proj_bias)[rows]
        projected = F.linear(x, self.in_proj_weight[rows], bias)
        return [split_heads(part, width // self.heads) for part in F.split(projected, width, -1)]
