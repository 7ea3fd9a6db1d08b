"""Matrix products through NumPy's BLAS, with the same bits for any number of threads.

A threaded BLAS splits a product by its thread count, and that changes the rounding. So BLAS is
held to one thread, and a large product is cut into tiles by its shapes alone.
"""

import functools
import itertools
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import threadpoolctl

# In multiply-adds: about 0.2 ms of work, several times what it takes to wake a thread.
TILE_WORK = 2**23
# BLAS repacks the operands for each tile, which narrow tiles cannot pay for.
TILE_SIDE = 128
MAX_TILES = 32

_Product = tuple[np.ndarray, np.ndarray, np.ndarray]


def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray, threads: int) -> None:
    """``out[...] = a @ b`` for stacks of matrices, where ``out`` overlaps neither operand.

    The first call holds this process's BLAS to one thread, for good.
    """
    _hold_blas_to_one_thread()
    work = out.size * a.shape[-1]
    if work < 2 * TILE_WORK:
        _multiply_tiles([(a, b, out)])
        return
    a = np.broadcast_to(a, out.shape[:-2] + a.shape[-2:])
    b = np.broadcast_to(b, out.shape[:-2] + b.shape[-2:])
    tiles = list(_cut(a, b, out, min(work // TILE_WORK, MAX_TILES)))
    shares = [tiles[thread::threads] for thread in range(min(threads, len(tiles)))]
    others = [_pool(threads - 1).submit(_multiply_tiles, share) for share in shares[1:]]
    try:
        _multiply_tiles(shares[0])
    finally:
        wait(others)
    for other in others:
        other.result()


# An overflow is the loss scaler's business, and is no reason for a warning.
@np.errstate(all="ignore")
def _multiply_tiles(tiles: list[_Product]) -> None:
    for a, b, out in tiles:
        np.matmul(a, b, out=out)


def _cut(a: np.ndarray, b: np.ndarray, out: np.ndarray, pieces: int) -> Iterator[_Product]:
    """Halves the product until it is in at most ``pieces``: the stack first, then the long side."""
    *stack, rows, columns = out.shape
    if pieces < 2 or (math.prod(stack) == 1 and max(rows, columns) < 2 * TILE_SIDE):
        yield a, b, out
        return
    if math.prod(stack) > 1:
        axis = stack.index(max(stack))
        halves = zip(_halve(a, axis), _halve(b, axis), _halve(out, axis), strict=True)
    elif rows >= columns:
        halves = zip(_halve(a, out.ndim - 2), (b, b), _halve(out, out.ndim - 2), strict=True)
    else:
        halves = zip((a, a), _halve(b, out.ndim - 1), _halve(out, out.ndim - 1), strict=True)
    yield from itertools.chain.from_iterable(_cut(*half, pieces // 2) for half in halves)


def _halve(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    leading, middle = (slice(None),) * axis, array.shape[axis] // 2
    return array[(*leading, slice(middle))], array[(*leading, slice(middle, None))]


@functools.cache
def _hold_blas_to_one_thread() -> None:
    threadpoolctl.threadpool_limits(1, user_api="blas")


@functools.cache
def _pool(workers: int) -> ThreadPoolExecutor:
    # A BLAS that is built on OpenMP keeps a limit for each thread.
    limit = _hold_blas_to_one_thread.__wrapped__
    return ThreadPoolExecutor(workers, "distnet-matmul", initializer=limit)


# A forked child inherits the pools but not their threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
