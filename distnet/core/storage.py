"""Where a concrete tensor's value is kept: on the host, until a compiled step needs it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from distnet.backends.cpu.memory import require_host_memory
from distnet.core.deferred import raise_pending
from distnet.graph.dtypes import DType
from distnet.graph.node import Array, Input, Node, Shape, ShapeError

if TYPE_CHECKING:
    from distnet.backends.device import Buffer, Device

# The system grants more memory than it has, so it is asked before a large value is made.
MIN_CHECKED_BYTES = 2**24


class Storage:
    """A value that is on the host, on one device, or not made yet.

    Host arrays are replaced and never changed, so tensors may share them.
    """

    is_variable = False
    is_running_average = False

    def __init__(self, shape: Shape, dtype: DType, value: Array | Callable[[], Array]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.buffer: Buffer | None = None
        self._device: Device | None = None
        self._host: Array | Callable[[], Array] | None = value

    @classmethod
    def empty(cls, shape: Shape, dtype: DType, device: Device) -> Storage:
        """Memory on ``device`` that is about to be written."""
        storage = cls(shape, dtype, np.empty(0))
        storage._move(device)
        return storage

    @property
    def is_made(self) -> bool:
        return not callable(self._host)

    def node(self) -> Node:
        return Node(Stored(self), (), self.shape, self.dtype)

    def read(self) -> Array:
        if self.buffer is not None:
            raise_pending()
            return self.buffer.read()
        if callable(self._host):
            if (nbytes := math.prod(self.shape) * self.dtype.itemsize) >= MIN_CHECKED_BYTES:
                # The value is drawn on the host, and then copied to a device's buffer.
                require_host_memory(2 * nbytes, f"A variable of shape {self.shape}")
            self._host = self._checked(self._host())
        assert self._host is not None
        return self._host

    def write(self, value: Array | Callable[[], Array]) -> None:
        """Replace the value with an array, or with what a function gives when it is needed."""
        if self.buffer is not None:
            self.buffer.write(self._checked(value() if callable(value) else value))
        else:
            self._host = value if callable(value) else self._checked(value)

    def copy_as(self, dtype: DType) -> Storage:
        """A copy on the host in ``dtype``. A value that is not made yet stays so in both."""
        if callable(self._host):
            return Storage(self.shape, dtype, self._host)
        return Storage(self.shape, dtype, self.read().astype(dtype.numpy, copy=False))

    def copy_to(self, buffer: Buffer) -> None:
        on_same_device = self.buffer is not None and type(self.buffer) is type(buffer)
        buffer.write(self.buffer.array if self.buffer and on_same_device else self.read())

    def on(self, device: Device) -> Buffer:
        """The buffer on ``device``, which holds the value from now on."""
        if self.buffer is None or self._device is not device:
            value = self.read()
            self._move(device).write(value)
        assert self.buffer is not None
        return self.buffer

    def _move(self, device: Device) -> Buffer:
        self.buffer = device.allocate(self.shape, self.dtype)
        self._device, self._host = device, None
        return self.buffer

    def _checked(self, array: Array) -> Array:
        if array.shape != self.shape:
            raise ShapeError(f"A value of shape {array.shape} cannot replace one of {self.shape}.")
        return array.astype(self.dtype.numpy, copy=False)


@dataclass(frozen=True)
class Stored(Input):
    """The value that ``storage`` has when the step starts."""

    storage: Storage

    def evaluate(self, *arrays: Array) -> Array:
        return self.storage.read()
