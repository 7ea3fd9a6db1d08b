"""An estimate of a step's time on many ranks, from one rank's timeline and a link's bandwidth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from distnet.graph.collectives import Collective, Transfer
from distnet.graph.node import Array, Node

# The delay of one hop between ranks: what NCCL's tuning.cc takes for a tree's hop over a network.
HOP_SECONDS = 5e-6
# NCCL's kernels take a multiprocessor for each of their channels: from 16 to 32 on fast links.
NCCL_MULTIPROCESSORS = 32


class Unconnected:
    """Stands for ``size`` ranks, so that a step is planned with its buckets. Nothing is sent."""

    rank = 0

    def __init__(self, size: int) -> None:
        self.size = size

    def meet(self, calls: Sequence[str]) -> None:
        """There is no rank to wait for."""

    announce = meet

    def exchange(self, op: Collective, array: Array) -> Array:
        raise RuntimeError("Unconnected ranks take part only in compiled steps.")

    def transfer(self, op: Collective, source: Node, memory: str) -> Transfer:
        return lambda source, result, stream: None


class Simulated(Unconnected):
    """On a GPU: in place of each collective, a kernel holds multiprocessors for as long."""

    def __init__(self, size: int, bandwidth: float, multiprocessors: int) -> None:
        super().__init__(size)
        self._bandwidth = bandwidth
        self._multiprocessors = multiprocessors

    def transfer(self, op: Collective, source: Node, memory: str) -> Transfer:
        from distnet.backends.cuda.holding import holding_transfer
        from distnet.comm.stopwatch import device_stopwatch

        seconds = all_reduce_seconds(source.nbytes, self.size, self._bandwidth)
        hold = holding_transfer(source.nbytes, seconds, self._multiprocessors)
        stopwatch = device_stopwatch()

        def transfer(source: int, result: int, stream: int) -> None:
            # The watchdog's marks are kernels too.
            stopwatch.click(stream)
            hold(source, result, stream)
            stopwatch.click(stream)

        return transfer


@dataclass(frozen=True)
class Bucket:
    """One all-reduce, which can start ``ready_ms`` into the step."""

    nbytes: int
    ready_ms: float


@dataclass(frozen=True)
class Estimate:
    """Each of ``ranks`` keeps the measured batch, and can send ``bandwidth`` bytes a second."""

    ranks: int
    bandwidth: float
    buckets: Sequence[Bucket]
    compute_ms: float
    """The step as it is planned for several ranks, with all-reduces that take no time."""
    all_reduce_ms: float
    exposed_ms: float
    """The part of the all-reduces that backward does not hide."""
    contention_ms: float
    """What else they add on a GPU, where their kernels take multiprocessors from backward."""
    step_ms: float
    efficiency: float
    """One rank's time for a step, over that of ``ranks``."""


def estimate(
    buckets: Sequence[Bucket],
    alone_ms: float,
    compute_ms: float,
    ranks: int,
    bandwidth: float,
    simulated_ms: float = 0,
) -> Estimate:
    """Buckets are reduced one after another, each from when it is ready, and the update waits.

    ``alone_ms`` is the step of a lone rank, which has no buckets to fill. ``simulated_ms`` is the
    step among `Simulated` ranks, where that has been timed.
    """
    # Filling buckets only adds work, so a shorter time is noise.
    compute_ms = max(compute_ms, alone_ms) if ranks > 1 else alone_ms
    busy_ms = free_at_ms = backward_end_ms = 0.0
    for bucket in buckets:
        duration_ms = 1e3 * all_reduce_seconds(bucket.nbytes, ranks, bandwidth)
        busy_ms += duration_ms
        free_at_ms = max(free_at_ms, bucket.ready_ms) + duration_ms
        backward_end_ms = max(backward_end_ms, bucket.ready_ms)
    exposed_ms = free_at_ms - backward_end_ms
    contention_ms = max(0.0, simulated_ms - compute_ms - exposed_ms)
    step_ms = compute_ms + exposed_ms + contention_ms
    costs = compute_ms, busy_ms, exposed_ms, contention_ms
    return Estimate(ranks, bandwidth, buckets, *costs, step_ms, alone_ms / step_ms)


def all_reduce_seconds(nbytes: int, ranks: int, bandwidth: float) -> float:
    """Each rank sends nearly twice the bytes, as in a ring, with the hops of a binary tree."""
    hops = 2 * (ranks - 1).bit_length()
    return 2 * (ranks - 1) / ranks * nbytes / bandwidth + hops * HOP_SECONDS
