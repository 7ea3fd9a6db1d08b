"""NVIDIA's libraries find one another in their wheels, and one that is missing is named."""

import pytest

pytest.importorskip("cupy", reason="the CUDA back end imports it")

from distnet.backends.cuda.discovery import optional_library

# The advice in an error depends on the driver, which a machine without a GPU lacks.
WITH_A_DRIVER = """
from distnet.backends.cuda import discovery
from distnet.errors import Refused

discovery.driver_version = lambda: "13.0"
"""
LISTS_LIBRARIES = """
from contextlib import suppress
from pathlib import Path

from distnet.backends.cuda.cudnn_graphs import frontend

with suppress(Refused):
    frontend()
print(Path("/proc/self/maps").read_text())
"""
OPENS_CUDNN = """
import sys

from distnet.backends.cuda.device import _cudnn
from distnet.backends.cuda.gpu import Gpu
from distnet.backends.device import Settings

print(_cudnn(Settings(cudnn=sys.argv[1]), Gpu("any", 90, 132)))
"""
OPENS_NCCL = """
from mpi4py import MPI

from distnet.comm.nccl import Nccl

Nccl(MPI.COMM_SELF)
"""


def skip_if_installed(library):
    if optional_library(library) is not None:
        pytest.skip(f"{library} is installed")


def test_the_runtime_is_loaded_before_cudnn_asks_for_it(run_ranks):
    assert "/libcudart.so." in run_ranks(1, "-c", WITH_A_DRIVER + LISTS_LIBRARIES).stdout


def test_a_front_end_without_cudnn_is_a_warning_unless_cudnn_is_asked_for(run_ranks):
    skip_if_installed("cudnn")
    by_choice = run_ranks(1, "-c", WITH_A_DRIVER + OPENS_CUDNN, "auto")
    assert by_choice.stdout == "None\n"
    assert "cuDNN cannot be used, so convolutions will be slower." in by_choice.stderr
    by_demand = run_ranks(1, "-c", WITH_A_DRIVER + OPENS_CUDNN, "on", code=1)
    assert "Refused: There is an NVIDIA GPU, but cuDNN cannot be loaded" in by_demand.stderr


def test_a_collective_without_nccl_is_refused(run_ranks):
    skip_if_installed("nccl")
    errors = run_ranks(1, "-c", WITH_A_DRIVER + OPENS_NCCL, code=1).stderr
    assert "Refused: There is an NVIDIA GPU, but NCCL cannot be loaded" in errors
