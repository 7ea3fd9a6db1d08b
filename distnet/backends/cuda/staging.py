"""Copies a batch to the GPU while the step before it runs."""

from __future__ import annotations

import functools
from collections.abc import Callable

import cupy
from cupy.cuda import runtime

from distnet.backends.cuda.memory import Event, GpuBuffer, pinned_zeros
from distnet.backends.device import Buffer


@functools.cache
def _copy_stream() -> cupy.cuda.Stream:
    return cupy.cuda.Stream(non_blocking=True)


class GpuStagingBuffer:
    """A `StagingBuffer` in pinned memory.

    The running step still reads the buffer, so the slow copy from the host goes to a second one,
    on a stream of its own. Only a copy within the GPU comes between two steps.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.array = pinned_zeros(buffer.shape, buffer.dtype)
        self._buffer = buffer
        self._landing = GpuBuffer(buffer.shape, buffer.dtype)
        self._needed, self._landed, self._delivered = (Event() for _ in range(3))

    def deliver(self, wait_until_filled: Callable[[], object]) -> None:
        self._landing.use_gpu()
        steps, copies = cupy.cuda.get_current_stream(), _copy_stream()
        self._needed.record(steps)
        wait_until_filled()
        source, nbytes = self.array.ctypes.data, self.array.nbytes
        runtime.memcpyAsync(
            self._landing.address, source, nbytes, runtime.memcpyDefault, copies.ptr
        )
        self._landed.record(copies)
        steps.wait_event(self._landed)
        self._buffer.write(self._landing.array)
        self._delivered.record(steps)

    def reclaim(self) -> float:
        self._landing.use_gpu()
        self._delivered.synchronize()
        return cupy.cuda.get_elapsed_time(self._needed, self._delivered) / 1e3
