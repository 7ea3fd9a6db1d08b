"""One OpenCL device as a `Device`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import pyopencl as cl

from distnet.backends.arenas import Arenas
from distnet.backends.device import Buffer, OutOfMemory, Program, Settings
from distnet.backends.opencl.program import OpenClProgram
from distnet.backends.opencl.segments import cut_arena
from distnet.backends.opencl.session import Session
from distnet.backends.opencl.target import OpenClTarget
from distnet.backends.staging import PlainStagingBuffer, StagingBuffer
from distnet.compiler.pipeline import make_plan
from distnet.compiler.plan import Plan
from distnet.graph.dtypes import DType
from distnet.graph.node import Node, Shape


class OpenClDevice:
    """A `Device` that computes in FP32, whatever type it stores."""

    name = "opencl"
    best_precision = DType.float32
    has_bfloat16 = False
    peak_flops: float | None = None
    is_synchronous = False
    uses_nccl = False

    def __init__(self, settings: Settings, session: Session) -> None:
        self.description = f"{session.device.name.strip()} (OpenCL)"
        self._session = session
        self._target = OpenClTarget(settings, session)
        # Programs share their first segments with one another, and their second, and so on.
        self._arenas: dict[int, Arenas] = defaultdict(lambda: Arenas(self))

    def allocate(self, shape: Shape, dtype: DType) -> Buffer:
        return self._session.memory.allocate(shape, dtype)

    def staging_buffer(self, buffer: Buffer) -> StagingBuffer:
        return PlainStagingBuffer(buffer, self.synchronize)

    def free_bytes(self) -> int:
        return self._session.memory.free_bytes()

    def plan(self, reads: Mapping[Node, Buffer], writes: Mapping[Buffer, Node]) -> Plan:
        plan = make_plan(reads, writes, self._target)
        segments = cut_arena(plan, self._session.limits.buffer_bytes)
        needed = sum(segment.nbytes for segment in segments)
        # Segments can take more than the arena that the plan states.
        if plan.arena_bytes <= self.free_bytes() < needed:
            raise OutOfMemory(needed, self.free_bytes())
        return plan

    def load(self, plan: Plan) -> Program:
        segments = cut_arena(plan, self._session.limits.buffer_bytes)
        arena = [
            (segment, self._arenas[number].of_at_least(segment.nbytes))
            for number, segment in enumerate(segments)
        ]
        return OpenClProgram(plan, arena, self._session)

    def synchronize(self) -> None:
        self._session.queue.finish()

    def versions(self) -> dict[str, str]:
        device = self._session.device
        driver = f"{device.platform.name} {device.driver_version}"
        return {"pyopencl": cl.VERSION_TEXT, "opencl": driver}
