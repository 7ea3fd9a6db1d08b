"""Puts the stand-in under CuPy in every Python process that has this folder on its path.

The driver and NCCL are found by name, in ``LD_LIBRARY_PATH``. CUDA's runtime is linked into CuPy,
so each of its functions is overwritten in memory with a jump to the stand-in's.
"""

import ctypes
import json
import mmap
import os
import struct
from pathlib import Path

from cupy_backends.cuda.api import runtime

FOLDER = Path(os.environ["STAND_IN_LIBRARIES"])
# On x86-64: jump to the address in the next eight bytes.
JUMP = b"\xff\x25\0\0\0\0"


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def redirect(source, target):
    code = JUMP + struct.pack("<Q", target)
    page = source - source % mmap.PAGESIZE
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), source + len(code) - page, access)
    ctypes.memmove(source, code, len(code))


# Once loaded under these names, it also takes the place of a real NCCL.
stand_in = ctypes.CDLL(str(FOLDER / "libnccl.so.2"))
ctypes.CDLL("libcuda.so.1")
offsets = json.loads((FOLDER / "offsets.json").read_text())
base = address_of(ctypes.CDLL(runtime.__file__).PyInit_runtime) - offsets.pop("PyInit_runtime")
for name, offset in offsets.items():
    if hasattr(stand_in, name):
        redirect(base + offset, address_of(stand_in[name]))
