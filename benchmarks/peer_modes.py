"""Warming up and timing a PyTorch step in each mode, such as ``eager`` or ``compiled+graph``."""

# ruff: noqa: E402
import time

LAUNCHED = time.perf_counter()  # A user waits for the import of PyTorch too.

import contextlib
import json
import math
import statistics
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

WARM_UP_STEPS = 3
BURSTS = 3
BURST_SECONDS = 0.25


class Modes(ABC):
    """The modes of one step. A mode is a kind of step, with ``+graph`` to replay a CUDA graph."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        if on_gpu:
            torch.backends.cudnn.benchmark = True
            torch.cuda.synchronize()
            # The default stream cannot be captured, and autograd remembers a warm-up's stream.
            torch.cuda.set_stream(torch.cuda.Stream())
        self._steps: dict[str, Callable[[], None]] = {}
        self._setup_seconds = time.perf_counter() - LAUNCHED

    def prepare(self, mode: str) -> dict[str, float]:
        """Warm up a mode. ``first_step_s`` leaves out what earlier modes have already done.

        ``peak_bytes`` is that of a step after the warm-up, without the trials of algorithms.
        """
        kind, _, graphed = mode.partition("+")
        started = time.perf_counter()
        if kind not in self._steps:
            self._steps[kind] = self._make_step(kind)
        step = self._steps[kind]
        self._mean_ms(step, 1)
        figures = {"first_step_s": self._setup_seconds + time.perf_counter() - started}
        if not self._on_gpu:
            return figures

        self._mean_ms(step, WARM_UP_STEPS)
        torch.cuda.reset_peak_memory_stats()
        if graphed:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                step()
            self._steps[mode] = graph.replay
        self._mean_ms(self._steps[mode], 1)
        return figures | {"peak_bytes": torch.cuda.max_memory_allocated()}

    def time(self, mode: str) -> dict[str, float]:
        """The median of several bursts of steps, as ``distnet time`` takes it."""
        step = self._steps[mode]
        count = math.ceil(1e3 * BURST_SECONDS / self._mean_ms(step, 2))
        return {"step_ms": statistics.median(self._mean_ms(step, count) for _ in range(BURSTS))}

    @abstractmethod
    def _make_step(self, kind: str) -> Callable[[], None]:
        """The function that starts one training step of this kind."""

    def _mean_ms(self, step: Callable[[], None], count: int) -> float:
        self._synchronize()
        started = time.perf_counter()
        for _ in range(count):
            step()
        self._synchronize()
        return 1e3 * (time.perf_counter() - started) / count

    def _synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()


def serve(peer: Modes, modes: Sequence[str] = ()) -> None:
    """Prepare and time ``modes``. With none, take ``prepare MODE`` and ``time MODE`` from stdin.

    Each answer is a line of JSON. That to a request from stdin has ``error`` if the mode failed.
    """
    actions = {"prepare": peer.prepare, "time": peer.time}
    requests = [f"{action} {mode}" for mode in modes for action in actions]
    for action, mode in map(str.split, requests or sys.stdin):
        answer: dict[str, object] = {"mode": mode, "torch": torch.__version__}
        try:
            with contextlib.redirect_stdout(sys.stderr):
                answer |= actions[action](mode)
        except Exception as error:
            if modes:
                raise
            traceback.print_exc()
            answer["error"] = type(error).__name__
        print(json.dumps(answer), flush=True)
