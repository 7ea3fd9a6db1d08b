"""GPU memory at fixed addresses. Copies are ordered on CuPy's current stream."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from distnet.backends.device import OutOfMemory
from distnet.graph.dtypes import DType
from distnet.graph.node import Array, Shape

# Loaded kernels, graphs and NCCL's buffers take memory outside the pool.
RESERVED_BYTES = 2**29


def free_bytes() -> int:
    """What the GPU and CuPy's pool have left."""
    free = runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    return max(0, free - RESERVED_BYTES)


def pinned_zeros(shape: Shape, dtype: DType) -> Array:
    """A host array that the GPU can reach. ``cupyx`` has this too, but imports SciPy."""
    memory = cupy.cuda.alloc_pinned_memory(math.prod(shape) * dtype.itemsize)
    array = np.ndarray(shape, dtype.numpy, memory)
    array.fill(0)
    return array


class GpuBuffer:
    """A `Buffer` from CuPy's pool."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype
        self._nbytes = math.prod(shape) * dtype.itemsize
        try:
            self._memory = cupy.cuda.alloc(self._nbytes)
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise OutOfMemory(self._nbytes, free_bytes()) from error
        self.address: int = self._memory.ptr

    @property
    def array(self) -> Any:
        return cupy.ndarray(self.shape, self.dtype.numpy, self._memory)

    def read(self) -> Array:
        copy = np.empty(self.shape, self.dtype.numpy)
        self._copy(copy.ctypes.data, self.address)
        cupy.cuda.get_current_stream().synchronize()
        return copy

    def read_later(self) -> Callable[[], Array]:
        # Only a copy to pinned memory lets the host go on.
        pinned = cupy.cuda.alloc_pinned_memory(self._nbytes)
        self._copy(pinned.ptr, self.address)
        arrived = cupy.cuda.Event(disable_timing=True)
        arrived.record()

        def wait() -> Array:
            # Any thread may wait, and a new one would otherwise open the first GPU.
            with self._memory.device:
                arrived.synchronize()
            flat = np.frombuffer(pinned, self.dtype.numpy, math.prod(self.shape))
            return flat.reshape(self.shape).copy()

        return wait

    def write(self, array: Any) -> None:
        if isinstance(array, cupy.ndarray):
            self._copy(self.address, array.data.ptr)
        else:
            # The driver has taken pageable memory's content by the time that it returns.
            source = np.asarray(array, self.dtype.numpy, order="C")
            self._copy(self.address, source.ctypes.data)

    def _copy(self, target: int, source: int) -> None:
        if self._nbytes:
            stream = cupy.cuda.get_current_stream().ptr
            runtime.memcpyAsync(target, source, self._nbytes, runtime.memcpyDefault, stream)
