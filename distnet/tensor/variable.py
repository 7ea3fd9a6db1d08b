"""Tensors whose value changes from step to step."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from distnet.graph.dtypes import DType
from distnet.graph.movement import broadcast_to
from distnet.graph.node import Array, Shape
from distnet.graph.pointwise import cast
from distnet.tensor.context import context
from distnet.tensor.storage import Storage
from distnet.tensor.tensor import Tensor, tensor
from distnet.tensor.trace import Average, Trace, as_one_step

Initializer = Callable[[np.random.Generator, Shape], Array]


class Variable(Tensor):
    """State, such as a counter or a running mean. It starts as ``value``."""

    __slots__ = ("_storage",)

    def __init__(self, value: Any, dtype: Any = None) -> None:
        start = tensor(value, dtype)
        self._hold(Storage(start.shape, start.dtype, _value_of(start)))

    @staticmethod
    def zeros(shape: Shape, dtype: DType = DType.float32) -> Variable:
        """Zeros, which take no memory until they are used."""
        variable = Variable.__new__(Variable)
        variable._hold(Storage(shape, dtype, lambda: np.zeros(shape, dtype.numpy)))
        return variable

    def _hold(self, storage: Storage) -> None:
        self._storage = storage
        super().__init__(storage.node())

    def assign(self, value: Any) -> None:
        """Change the value: inside `jit` or `value_and_grad` when it returns, otherwise at once.

        Until then, reading the variable gives the value that it had before.
        """
        new = tensor(value) if isinstance(value, Tensor) else tensor(value, self.dtype)
        with as_one_step() as trace:
            trace.assignments[self._storage] = broadcast_to(cast(new.node, self.dtype), self.shape)

    def move_towards(self, share: Tensor, momentum: float) -> None:
        """Move by ``momentum`` towards the sum of ``share`` over all ranks and micro-batches."""
        placement = context().placement
        ranks = placement.ranks if placement else None
        with as_one_step() as trace:
            trace.averages.append(Average(self.node, self._storage, share.node, momentum, ranks))


class Parameter(Variable):
    """A variable that is trained: an array, or a shape and a function that draws the values.

    Values are drawn when first needed, so a run's seed applies to a model made before the run.

    >>> Parameter((64, 32), lambda random, shape: random.normal(0, 0.1, shape))
    """

    __slots__ = ("_initializer",)
    _numbers = itertools.count()

    def __init__(self, value: Any, initializer: Initializer | None = None) -> None:
        self._initializer = initializer
        if initializer is None:
            super().__init__(value)
            return
        shape = tuple(value)
        self._hold(Storage(shape, DType.float32, lambda: np.empty(shape)))
        self.reseed(context().seed, f"parameter {next(self._numbers)}")

    def reseed(self, seed: int, name: str) -> None:
        """Let ``seed`` and ``name`` decide the first value, unless it has been read or set."""
        initializer, shape = self._initializer, self.shape
        if initializer is None or self._storage.is_made:
            return
        key = [seed % 2**64, zlib.crc32(name.encode())]
        self._storage.write(lambda: np.asarray(initializer(np.random.default_rng(key), shape)))


def assigned(variable: Variable, trace: Trace) -> Tensor:
    """The value that ``variable`` will have when the step ends, by its assignments so far."""
    return Tensor.of(trace.assignments.get(variable._storage, variable.node))


def _value_of(start: Tensor) -> Array:
    # A variable may be made while jit traces, from a constant but not from a computed tensor.
    storage = getattr(start.node.op, "storage", None) or start.storage
    return storage.read()
