"""One NVIDIA GPU as a device."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import cupy
from cupy.cuda import nvrtc, runtime

from distnet.backends.arenas import Arenas
from distnet.backends.cuda import cublas
from distnet.backends.cuda.convolutions import Convolutions
from distnet.backends.cuda.discovery import CPU_INSTEAD, loaded_nccl
from distnet.backends.cuda.gpu import HOPPER, Gpu
from distnet.backends.cuda.inbox import GpuInbox
from distnet.backends.cuda.memory import GpuBuffer, free_bytes
from distnet.backends.cuda.program import CudaProgram
from distnet.backends.cuda.target import CudaTarget
from distnet.backends.device import Buffer, Program, Settings
from distnet.backends.inbox import Inbox
from distnet.compiler.pipeline import make_plan
from distnet.compiler.plan import Plan
from distnet.errors import Refused
from distnet.graph.dtypes import DType
from distnet.graph.node import Node, Shape

# Programmatic dependent launch needs Hopper and, in a graph, CUDA 12.3.
EARLY_LAUNCH_DRIVER = 12030


class CudaDevice:
    """A `Device` that becomes CuPy's current one."""

    name = "cuda"
    is_synchronous = False
    uses_nccl = True

    def __init__(self, settings: Settings, ordinal: int) -> None:
        runtime.setDevice(ordinal)
        properties = runtime.getDeviceProperties(ordinal)
        self.description = properties["name"].decode()
        capability = 10 * properties["major"] + properties["minor"]
        early = capability >= HOPPER and runtime.driverGetVersion() >= EARLY_LAUNCH_DRIVER
        self._gpu = Gpu(self.description, capability, properties["multiProcessorCount"], early)
        self._versions = {"cupy": cupy.__version__, "nvrtc": "{}.{}".format(*nvrtc.getVersion())}
        if capability < min(nvrtc.getSupportedArchs()):
            raise Refused(
                f"This CUDA no longer compiles for the {self.description}. Install an older one "
                f'with: pip install "distnet[cuda12]". {CPU_INSTEAD}'
            )
        self.best_precision = DType.float16 if self._gpu.has_tensor_cores else DType.float32
        self._convolutions = _cudnn(settings, self._gpu)
        if self._convolutions:
            self._versions["cudnn"] = self._convolutions.version
        self._target = CudaTarget(settings, self._gpu, self._convolutions)
        self._arenas = Arenas(self)

    def allocate(self, shape: Shape, dtype: DType) -> Buffer:
        return GpuBuffer(shape, dtype)

    def inbox(self, buffer: Buffer) -> Inbox:
        return GpuInbox(buffer)

    def free_bytes(self) -> int:
        return free_bytes()

    def plan(self, reads: Mapping[Node, Buffer], writes: Mapping[Buffer, Node]) -> Plan:
        try:
            return make_plan(reads, writes, self._target)
        finally:
            if self._convolutions:
                self._convolutions.release_scratch()

    def load(self, plan: Plan) -> Program:
        if any(launch.is_collective for launch in plan.launches):
            self._versions["nccl"] = loaded_nccl()
        return CudaProgram(plan, self._arenas.of_at_least(plan.arena_bytes), self._gpu)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def versions(self) -> dict[str, str]:
        blas = cublas.version()
        return self._versions | ({"cublas": blas} if blas else {})


def _cudnn(settings: Settings, gpu: Gpu) -> Convolutions | None:
    if settings.cudnn == "off":
        return None
    try:
        return Convolutions(settings, gpu)
    except Refused:
        if settings.cudnn == "on":
            raise
    logging.getLogger("distnet").warning(
        "cuDNN cannot be loaded, so convolutions will be slower. engine.cudnn=on says why."
    )
    return None
