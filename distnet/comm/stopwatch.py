"""Lets the GPU say how far it has got with its collectives, where the host can read it at once."""

from __future__ import annotations

import functools
from pathlib import Path

import cupy
from cupy.cuda import driver

from distnet.backends.cuda.launching import launch_kernel
from distnet.backends.cuda.memory import pinned_zeros
from distnet.backends.cuda.nvrtc import compile_source
from distnet.comm.activity import DeviceProgress, activity
from distnet.graph.dtypes import DType


class Stopwatch:
    """Reading it calls nothing in CUDA, so it works while the GPU hangs."""

    def __init__(self) -> None:
        self._state = cupy.asarray([0, 0, 0], cupy.int64)
        self._shown = pinned_zeros((2,), DType.int64)
        cupy.cuda.get_current_stream().synchronize()
        capability = int(cupy.cuda.Device().compute_capability)
        binary = compile_source(Path(__file__).with_suffix(".cu").read_text("utf-8"), capability)
        self._function = driver.moduleGetFunction(driver.moduleLoadData(binary), "click")

    def click(self, stream: int) -> None:
        """Queue the mark of a collective's start, or of its end."""
        addresses = self._state.data.ptr, self._shown.ctypes.data
        launch_kernel(self._function, addresses, stream, blocks=1, threads=1)

    def read(self) -> DeviceProgress:
        clicks, nanoseconds = self._shown.tolist()
        return DeviceProgress((clicks + 1) // 2, clicks // 2, nanoseconds / 1e9)


@functools.cache
def device_stopwatch() -> Stopwatch:
    """That of this rank's GPU, which the watchdog reads from now on."""
    stopwatch = Stopwatch()
    activity.device_progress = stopwatch.read
    return stopwatch
