"""Runs a plan on the CPU. Collectives run in a thread, since MPI needs one to progress."""

from __future__ import annotations

import time
from concurrent.futures import Future
from functools import partial

from distnet.backends.collective_thread import COLLECTIVE_THREAD
from distnet.backends.cpu.kernels import Kernels
from distnet.backends.device import Buffer, Span
from distnet.compiler.plan import MAIN_STREAM, Launch, Plan
from distnet.compiler.target import Runner


class CpuProgram:
    """A `Program` whose ``run`` returns when the step is over."""

    def __init__(self, plan: Plan, arena: Buffer, threads: int) -> None:
        self.plan = plan
        self._arena = arena
        codes = (kernel.code for launch in plan.launches for kernel in launch.kernels)
        kernels = Kernels(codes, threads)
        self._runners = [self._bind(launch, kernels) for launch in plan.launches]

    def _bind(self, launch: Launch, kernels: Kernels) -> Runner:
        arena = self._arena.address
        if launch.call is None:
            return kernels.bind(launch.kernels, arena)
        return launch.call.bind([place.address(arena) for place in launch.operands])

    def run(self) -> None:
        self._run(self._runners, use_streams=True)

    def timeline(self, alone: bool) -> list[Span]:
        spans = [Span(0, 0)] * len(self._runners)

        def timed(number: int) -> Runner:
            def run(stream: int) -> None:
                start = time.perf_counter()
                self._runners[number](stream)
                spans[number] = Span(1e3 * (start - origin), 1e3 * (time.perf_counter() - origin))

            return run

        runners = [timed(number) for number in range(len(spans))]
        origin = time.perf_counter()
        self._run(runners, use_streams=not alone)
        return spans

    def _run(self, runners: list[Runner], use_streams: bool) -> None:
        """A launch is handed to the thread only after all earlier ones of the main stream ended."""
        started: dict[int, Future[None]] = {}
        for number, launch in enumerate(self.plan.launches):
            if launch.stream != MAIN_STREAM and use_streams:
                started[number] = COLLECTIVE_THREAD.submit(partial(runners[number], 0))
                continue
            # A wait for one collective stands for all before it, of which any may have failed.
            last_awaited = max(launch.waits & started.keys(), default=-1)
            for earlier in [x for x in started if x <= last_awaited]:
                started.pop(earlier).result()
            runners[number](0)
        for future in started.values():
            future.result()
