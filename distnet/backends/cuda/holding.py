"""A kernel that occupies multiprocessors as NCCL would, to measure that cost on a single GPU."""

from __future__ import annotations

import functools

import cupy
from cupy.cuda import driver

from distnet.backends.cuda.grids import VECTOR_BYTES
from distnet.backends.cuda.launching import launch_kernel
from distnet.backends.cuda.nvrtc import written_function
from distnet.graph.collectives import Transfer

THREADS = 1024


def holding_transfer(nbytes: int, seconds: float, multiprocessors: int) -> Transfer:
    """A fake collective that copies ``nbytes`` and occupies ``multiprocessors`` for ``seconds``."""
    attributes = cupy.cuda.Device().attributes
    blocks = min(multiprocessors, attributes["MultiProcessorCount"] // 2)
    # NCCL's blocks take nearly all of a multiprocessor's registers, and these its shared memory.
    shared_bytes = attributes["MaxSharedMemoryPerBlockOptin"]
    function = _function(shared_bytes)

    def transfer(source: int, result: int, stream: int) -> None:
        is_aligned = source % VECTOR_BYTES == result % VECTOR_BYTES == 0
        values = source, result, nbytes // VECTOR_BYTES if is_aligned else 0, round(1e9 * seconds)
        launch_kernel(function, values, stream, blocks, THREADS, shared_bytes)

    return transfer


@functools.cache
def _function(shared_bytes: int) -> int:
    capability = int(cupy.cuda.Device().compute_capability)
    function = written_function("holding.cu", "hold", capability)
    attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    driver.funcSetAttribute(function, attribute, shared_bytes)
    return function
