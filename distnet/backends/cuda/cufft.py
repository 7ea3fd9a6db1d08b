"""Fourier transforms through cuFFT, with their scratch memory in the plan's arena."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

from distnet.backends.cuda.discovery import optional_library
from distnet.compiler.target import Call, Runner
from distnet.graph.dtypes import DType
from distnet.graph.fourier import Fourier
from distnet.graph.node import Node, Shape

# cufftType from cufft.h, and the function that runs each.
_KINDS = {DType.float32: (0x29, "cufftExecC2C"), DType.float64: (0x69, "cufftExecZ2Z")}
MAX_AXES = 3


def transform(node: Node, op: Fourier, most_workspace: int) -> Call | None:
    """The call that computes ``node``, if cuFFT is installed and takes it."""
    lengths, library = op.lengths(node.shape), optional_library("cufft")
    if library is None or op.axes > MAX_AXES or 1 in lengths:
        return None
    planned = _plan(library, lengths, node.size // (2 * math.prod(lengths)), node.dtype)
    if planned is None or planned[1] > most_workspace:
        return None
    plan, workspace = planned

    def call(function: str, *arguments: object) -> None:
        if status := library[function](plan, *arguments):
            raise RuntimeError(f"{function} failed with status {status}.")

    def bind(addresses: Sequence[int]) -> Runner:
        source, result, scratch = map(c_void_p, addresses)

        def run(stream: int) -> None:
            call("cufftSetStream", c_void_p(stream))
            if workspace:
                call("cufftSetWorkArea", scratch)
            call(_KINDS[node.dtype][1], source, result, 1 if op.inverse else -1)

        return run

    return Call("cuFFT", bind, workspace)


@functools.cache
def _plan(
    library: ctypes.CDLL, lengths: Shape, batch: int, dtype: DType
) -> tuple[c_int, int] | None:
    plan, workspace = c_int(), c_size_t()
    if library.cufftCreate(byref(plan)) or library.cufftSetAutoAllocation(plan, 0):
        return None
    sizes = (c_int64 * len(lengths))(*lengths)
    contiguous = None, c_int64(1), c_int64(math.prod(lengths))
    how = *contiguous, *contiguous, _KINDS[dtype][0], c_int64(batch)
    if library.cufftMakePlanMany64(plan, len(lengths), sizes, *how, byref(workspace)):
        return None
    return plan, workspace.value
