"""Whether there is an NVIDIA GPU, whether it can be used, and which one a rank takes."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import threading
import warnings
from pathlib import Path

from distnet.errors import Refused

# CUresult values, from cuda.h.
SUCCESS = 0
STUB_LIBRARY = 34
NO_DEVICE = 100

CPU_INSTEAD = "To train on the CPU instead, set device=cpu."


def gpu_is_present() -> bool:
    """Whether this process is meant to see a GPU, even one that does not work."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    status = _start_driver()
    return status == SUCCESS or (status != NO_DEVICE and any(Path("/dev").glob("nvidia[0-9]*")))


def ask_for_decoding_queues() -> None:
    """Give nvJPEG's streams hardware queues of their own, if the driver has not yet started.

    With CUDA's default of 8 they wait for the step. These add 0.7 s to a process's start and end.
    """
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


def start_driver_early() -> None:
    """Initialize the driver on a thread, to overlap with imports. This uses no GPU memory."""
    threading.Thread(target=_start_driver, name="distnet-driver").start()


def choose_gpu(local_rank: int) -> int:
    """The CUDA device index for this rank, among the visible GPUs, which may be only its own."""
    require_working_driver()
    if importlib.util.find_spec("cupy") is None:
        raise unusable("CuPy is not installed")
    count = ctypes.c_int()
    driver().cuDeviceGetCount(ctypes.byref(count))
    return local_rank % count.value


def create_context_early(ordinal: int) -> None:
    """Create the CUDA context on a thread while CuPy is imported. CuPy reports any failure."""
    retain = driver().cuDevicePrimaryCtxRetain
    arguments = ctypes.pointer(ctypes.c_void_p()), _device(ordinal)
    threading.Thread(target=retain, args=arguments, name="distnet-context").start()


def driver_version() -> str:
    """The newest CUDA version that the driver supports."""
    version = ctypes.c_int()
    driver().cuDriverGetVersion(ctypes.byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


def driver_error(problem: str, status: int) -> RuntimeError:
    """The exception for a driver call that has returned ``status``, with CUDA's name for that."""
    name = ctypes.c_char_p()
    driver().cuGetErrorName(status, ctypes.byref(name))
    return RuntimeError(f"{problem}: {name.value.decode() if name.value else f'error {status}'}.")


def gpu_identity(ordinal: int) -> str:
    """The start of the GPU's UUID, which unlike its index is the same in every process."""
    identity = ctypes.create_string_buffer(16)
    driver().cuDeviceGetUuid_v2(identity, _device(ordinal))
    return f"GPU-{identity.raw.hex()[:8]}"


def bus_id(ordinal: int) -> str:
    """The PCI address of a GPU, such as ``0000:18:00.0``, as Linux spells it."""
    text = ctypes.create_string_buffer(16)
    driver().cuDeviceGetPCIBusId(text, len(text), _device(ordinal))
    return text.value.decode().lower()


def unusable(reason: str) -> Refused:
    """The error for a library that is missing or broken, with the command that installs it."""
    extra = "cuda13" if float(driver_version()) >= 13 else "cuda12"
    return Refused(
        f"There is an NVIDIA GPU, but {reason}. Install what it needs with:\n\n"
        f'    pip install "distnet[{extra}]"\n\n{CPU_INSTEAD}'
    )


@functools.cache
def optional_library(name: str) -> ctypes.CDLL | None:
    """One of NVIDIA's libraries, such as ``"cublas"``, if it is installed."""
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (pathfinder.DynamicLibNotFoundError, OSError):
        return None


def loaded_nccl() -> str:
    """Load NCCL and return its version. Raise `Refused` if it is missing."""
    with warnings.catch_warnings():
        # CuPy would give advice of its own, on every rank.
        warnings.filterwarnings("ignore", r"\s*nccl library could not be loaded")
        nccl = importlib.import_module("cupy.cuda.nccl")
    if not nccl.available:
        raise unusable("NCCL cannot be loaded")
    major, rest = divmod(nccl.get_version(), 10000)
    return "{}.{}.{}".format(major, *divmod(rest, 100))


def require_working_driver() -> None:
    """Raise `Refused` unless a GPU is visible and its driver initializes."""
    if not gpu_is_present():
        raise Refused(f"No NVIDIA GPU is visible to this process. {CPU_INSTEAD}")
    if (status := _start_driver()) != SUCCESS:
        raise Refused(
            f"There is an NVIDIA GPU, but its driver does not start (CUDA error {status}). "
            f"Install or repair the driver until nvidia-smi works. {CPU_INSTEAD}"
        )


def _device(ordinal: int) -> ctypes.c_int:
    device = ctypes.c_int()
    driver().cuDeviceGet(ctypes.byref(device), ordinal)
    return device


@functools.cache
def _start_driver() -> int:
    try:
        return driver().cuInit(0)
    except OSError:
        return STUB_LIBRARY


@functools.cache
def driver() -> ctypes.CDLL:
    """The CUDA driver library, loaded with ctypes."""
    return ctypes.CDLL("libcuda.so.1")
