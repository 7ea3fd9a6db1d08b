"""A stand-in for CUDA and NCCL that shows eight GPUs and records which thread touches which.

It lies under the real CuPy and NVRTC, so distnet's own code plans, compiles, captures, steps and
saves. Memory, copies, events and graphs work. Kernels compute nothing and ranks exchange nothing,
so it says nothing about results or speed, and replaces no test on a GPU.

A test takes the ``gpus`` fixture, and starts its processes with ``gpus.environment()``.
"""

import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Literal, NamedTuple

import pytest

FOLDER = Path(__file__).parent

# A run that starts quickly. Where cuDNN and cuBLAS are installed, they need a real GPU.
TINY_RUN = (
    "digits.yaml",
    "model.widths=[8]",
    "device=cuda",
    "engine.cudnn=off",
    "engine.blas=off",
    "train.steps=4",
    "checkpoint.every=2",
    "out=run",
)

NcclFault = Literal["start", "connect", "collective", "stall", "link"]


class Gpu(NamedTuple):
    """Those with one ``bus`` are MIG instances of one card. By default each has its own."""

    name: str = "Stand-in H100"
    capability: int = 90
    multiprocessors: int = 132
    memory: int = 80 * 2**30
    bus: int | None = None


class Call(NamedTuple):
    """A call that opened a GPU's context, or used it."""

    rank: int
    thread: int
    """0 for the main thread."""
    gpu: int
    """Its number on the host, whatever ``CUDA_VISIBLE_DEVICES`` says."""
    name: str
    detail: str


class StandInGpus:
    """The GPUs of one test, and the calls that its processes have made."""

    def __init__(self, libraries: Path, records: Path) -> None:
        self._libraries = libraries
        self._records = records
        records.touch()

    def environment(
        self,
        gpus: tuple[Gpu, ...] = (Gpu(),) * 8,
        nccl: NcclFault | None = None,
        on_rank: int | None = None,
        after: int = 0,
        reads_pageable_memory: bool = False,
    ) -> dict[str, str]:
        """The variables that put a process on the stand-in.

        Args:
            gpus: Those of the host. ``CUDA_VISIBLE_DEVICES`` chooses among them by number.
            nccl: A fault. With ``start``, making a communicator fails. With ``connect``, the first
                call of a collective never returns, and with ``collective`` it returns an error.
                With ``stall``, a collective hangs on the GPU until its communicator is aborted;
                with ``link``, it also reports an asynchronous error.
            on_rank: The only rank that has the fault. By default all do.
            after: How many collectives run on the GPU before a ``stall`` or ``link``.
            reads_pageable_memory: Whether a copy from ordinary host memory reads it only when
                its turn comes, as it may on Grace Hopper, and not during the call.
        """
        return {
            "PYTHONPATH": _prepended(FOLDER / "site", "PYTHONPATH"),
            "LD_LIBRARY_PATH": _prepended(self._libraries, "LD_LIBRARY_PATH"),
            "STAND_IN_LIBRARIES": str(self._libraries),
            "STAND_IN_RECORDS": str(self._records),
            "STAND_IN_GPUS": "".join(map(_described, gpus, range(len(gpus)))),
            "STAND_IN_NCCL": nccl or "",
            "STAND_IN_NCCL_RANK": "" if on_rank is None else str(on_rank),
            "STAND_IN_NCCL_AFTER": str(after),
            "STAND_IN_READS_PAGEABLE_MEMORY": "yes" * reads_pageable_memory,
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(gpus)))),
            # MPI would otherwise ask the stand-in about every buffer.
            "MPIR_CVAR_ENABLE_GPU": "0",
        }

    def calls(self, name: str | None = None) -> list[Call]:
        """All so far, or those of one function."""
        rows = (line.split("\t") for line in self._records.read_text().splitlines())
        calls = (Call(*map(int, row[:3]), *row[3:]) for row in rows)
        return [call for call in calls if name in (None, call.name)]

    def touched(self) -> dict[int, set[int]]:
        """For each rank, the GPUs on which any of its threads has had a context."""
        found: dict[int, set[int]] = {}
        for call in self.calls():
            found.setdefault(call.rank, set()).add(call.gpu)
        return found

    def nccl_variables(self, rank: int = 0) -> dict[str, str]:
        """The ``NCCL_*`` environment in which a rank made its communicator."""
        entries = (call.detail for call in self.calls("environment") if call.rank == rank)
        return dict(entry.split("=", 1) for entry in entries)


def build(folder: Path) -> None:
    """Compile the stand-in into ``folder``, or skip the test where that cannot be done."""
    runtime = pytest.importorskip("cupy_backends.cuda.api.runtime", reason="it lies under CuPy")
    if platform.machine() != "x86_64" or not shutil.which("cc") or not shutil.which("nm"):
        pytest.skip("the stand-in for CUDA needs x86-64, cc and nm")
    try:
        wheel = importlib.metadata.distribution("nvidia-cuda-runtime")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("the stand-in for CUDA needs the headers of CUDA 13's wheel")

    # The runtime's headers include this one, which is in another wheel.
    (folder / "crt").mkdir()
    (folder / "crt/host_defines.h").write_text(
        "#define __device_builtin__\n#define __builtin_align__(n)\n#define __align__(n)\n"
    )
    includes = f"-I{folder}", f"-I{wheel.locate_file('nvidia/cu13/include')}"
    library = folder / "libnccl.so.2"
    options = "-shared", "-fPIC", "-pthread", f"-Wl,-Bsymbolic,-soname,{library.name}"
    subprocess.run(["cc", *options, *includes, *FOLDER.glob("*.c"), "-o", library], check=True)
    (folder / "libcuda.so.1").symlink_to(library)

    symbols = subprocess.check_output(["nm", "--defined-only", runtime.__file__], text=True)
    offsets = {
        name: int(offset, 16)
        for offset, _, name in map(str.split, symbols.splitlines())
        if name.startswith(("cuda", "PyInit_"))
    }
    (folder / "offsets.json").write_text(json.dumps(offsets))


def _described(gpu: Gpu, number: int) -> str:
    bus_id = f"0000:{0x10 + (number if gpu.bus is None else gpu.bus):02X}:00.0"
    uuid = f"{number:02}-stand-in-uuid"
    return f"{gpu.name},{gpu.capability},{gpu.multiprocessors},{gpu.memory},{bus_id},{uuid};"


def _prepended(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
