"""Plans a trace. Its variables take device memory only when the plan is loaded."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from distnet.backends.device import Buffer, Device
from distnet.comm.activity import busy
from distnet.compiler.partitioning import partitioned
from distnet.compiler.plan import Plan
from distnet.core.storage import Storage, Stored
from distnet.core.trace import Trace
from distnet.garbage import collecting_rarely
from distnet.graph.node import Node, ancestors
from distnet.graph.sharding import Sharded
from distnet.graph.substitution import substituted

WORTH_A_THREAD_BYTES = 2**20
# First values wait on the host for their turn to move to the device, up to so many bytes.
MAX_DRAWN_AHEAD_BYTES = 2**29


def plan_trace(trace: Trace, device: Device) -> tuple[Plan, list[Storage]]:
    """The plan that carries out the assignments of ``trace``, and all the storage that it uses."""
    trace.settle_averages()
    with busy("planning"), collecting_rarely():
        assignments = _on_parts(trace.assignments)
        inputs = _inputs(ancestors(assignments.values()))
        storages = list(dict.fromkeys([*inputs.values(), *assignments]))
        move_all = functools.cache(lambda: _move_to(device, storages))
        reserved = {storage: Reservation(storage, device, move_all) for storage in storages}
        reads = {node: reserved[storage] for node, storage in inputs.items()}
        writes = {reserved[storage]: node for storage, node in assignments.items()}
        return device.plan(reads, writes), storages


@dataclass(frozen=True)
class Reservation:
    """A placeholder for the buffer of ``storage``, allocated when its ``address`` is read."""

    storage: Storage
    device: Device
    move_all: Callable[[], dict[Storage, Buffer]] = field(compare=False)

    @property
    def address(self) -> int:
        return self.move_all()[self.storage].address

    @property
    def is_allocated(self) -> bool:
        return self.storage.is_on(self.device)


def _inputs(nodes: Iterable[Node]) -> dict[Node, Storage]:
    return {node: node.op.storage for node in nodes if isinstance(node.op, Stored)}


def _on_parts(assignments: dict[Storage, Node]) -> dict[Storage, Node]:
    """The same assignments, with this rank's part in the place of each sharded variable."""
    nodes = ancestors(assignments.values())
    forms = {
        node: Sharded(storage.sharding, storage.shape)(storage.part.node())
        for node, storage in _inputs(nodes).items()
        if storage.sharding and storage.part
    }
    shardings = [storage.sharding for storage in assignments]
    if not (forms or any(shardings) or any(isinstance(node.op, Sharded) for node in nodes)):
        return assignments
    values = partitioned(substituted(list(assignments.values()), forms), shardings)
    return {x.held: value for x, value in zip(assignments, values, strict=True)}


def _move_to(device: Device, storages: list[Storage]) -> dict[Storage, Buffer]:
    """Move ``storages`` to ``device``. Threads draw the large initial values in parallel."""
    drawing: deque[tuple[Storage, Future[None]]] = deque()

    def draw(storage: Storage) -> None:
        storage.read()

    def move_oldest() -> None:
        storage, drawn = drawing.popleft()
        drawn.result()
        storage.on(device)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for storage in storages:
            if not storage.is_made and storage.drawn_bytes >= WORTH_A_THREAD_BYTES:
                drawing.append((storage, pool.submit(draw, storage)))
            while sum(x.drawn_bytes for x, _ in drawing) > MAX_DRAWN_AHEAD_BYTES:
                move_oldest()
        while drawing:
            move_oldest()
    return {storage: storage.on(device) for storage in storages}
