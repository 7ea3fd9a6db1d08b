"""The keys and values of earlier tokens, which generation need not compute again."""

from __future__ import annotations

from distnet import functions as F
from distnet.core.checks import unchecked
from distnet.core.tensor import Tensor
from distnet.core.variable import Variable


class KVCache:
    """A key-value cache for ``capacity`` tokens in each row, which a `SequenceLayout` fills."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = Variable(0)
        """How many tokens it holds. The caller moves it on after each call of the model."""
        self._layers: list[list[Variable]] = []

    @property
    def is_used(self) -> bool:
        """Whether any layer has stored keys and values in it."""
        return bool(self._layers)

    def store(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Put ``(N, heads, L, size)`` after the tokens so far, and give all keys and values."""
        if layer == len(self._layers):
            shapes = [(*x.shape[:2], self.capacity, x.shape[3]) for x in (key, value)]
            self._layers.append([Variable.zeros(shape, key.dtype) for shape in shapes])
        places = F.arange(self.capacity) - self.length
        is_new = ((places >= 0) & (places < key.shape[2]))[:, None]
        keys, values = self._layers[layer]
        with unchecked():
            keys.assign(F.where(is_new, key[:, :, places], keys))
            values.assign(F.where(is_new, value[:, :, places], values))
        return keys, values
