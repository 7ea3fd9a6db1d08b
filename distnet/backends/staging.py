"""The way by which a batch that the host has read reaches a buffer on the device."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from distnet.graph.node import Array

if TYPE_CHECKING:
    from distnet.backends.device import Buffer


class StagingBuffer(Protocol):
    """A host ``array`` that any thread may fill, between a `reclaim` and a `deliver`."""

    array: Array

    def deliver(self, wait_until_filled: Callable[[], object]) -> None:
        """Replace the buffer's content, after the programs started so far and before later ones."""

    def reclaim(self) -> float:
        """Wait until the array has been copied. Gives the seconds that the device waited for it."""


class PlainStagingBuffer:
    """For a device whose copies are over when they return."""

    def __init__(self, buffer: Buffer, synchronize: Callable[[], None]) -> None:
        self.array = np.zeros(buffer.shape, buffer.dtype.numpy)
        self._buffer = buffer
        self._synchronize = synchronize
        self._waited_seconds = 0.0

    def deliver(self, wait_until_filled: Callable[[], object]) -> None:
        self._synchronize()
        started = time.perf_counter()
        wait_until_filled()
        self._waited_seconds = time.perf_counter() - started
        self._buffer.write(self.array)

    def reclaim(self) -> float:
        return self._waited_seconds
