"""Binds our own matrix product, which takes the place of BLAS where it is faster."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from pathlib import Path

from distnet.backends.cpu.toolchain import build_library
from distnet.graph.node import Array

FLAGS = ("-ffp-contract=fast",)
C_TYPES = {"float32": "float", "float64": "double"}
# In multiply-adds: several times what it takes to wake a thread.
WORK_PER_THREAD = 2**19


class _Operand(ctypes.Structure):
    """``Operand`` in product.c."""

    _fields_ = (
        ("elements", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("batch_step", "line_step", "depth_step")),
    )


class _Product(ctypes.Structure):
    """``Product`` in product.c."""

    _fields_ = (
        ("left", _Operand),
        ("right", _Operand),
        ("result", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("batches", "rows", "columns", "depth", "threads")),
    )


def prepare_product(a: Array, b: Array, out: Array, threads: int) -> Callable[[], None]:
    """A function that does ``out[...] = a @ b``, for stacks whose matrices may be transposed."""
    *stack, rows, columns = out.shape
    depth = a.shape[-1]
    threads = max(1, min(threads, out.size * depth // WORK_PER_THREAD))
    operands = _operand(a), _operand(b.swapaxes(-1, -2))
    product = _Product(*operands, out.ctypes.data, math.prod(stack), rows, columns, depth, threads)
    return functools.partial(_library(C_TYPES[out.dtype.name]).multiply, ctypes.pointer(product))


def _operand(lines: Array) -> _Operand:
    steps = (stride // lines.itemsize for stride in lines.strides[-2:])
    return _Operand(lines.ctypes.data, math.prod(lines.shape[-2:]), *steps)


@functools.cache
def _library(value_type: str) -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".c").read_text("utf-8")
    library = build_library(source, (*FLAGS, f"-DValue={value_type}"))
    library.multiply.restype = None
    return library
