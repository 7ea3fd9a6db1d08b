"""NVIDIA's libraries find one another in their wheels, and one that is missing is named."""

from types import SimpleNamespace

import pytest

from distnet.backends.cuda.gpu import Gpu
from distnet.backends.device import Settings
from distnet.errors import Refused

pytest.importorskip("cupy", reason="the CUDA back end imports it")

from cupy.cuda import nvrtc

from distnet.backends.cuda import cudnn_graphs
from distnet.backends.cuda.device import _cudnn
from distnet.backends.cuda.discovery import optional_library
from distnet.backends.cuda.nvrtc import compile_source

KERNEL = 'extern "C" __global__ void clear(int *x) { *x = 0; }'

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

print(_cudnn(Settings(cudnn=sys.argv[1]), Gpu("any", 90, 132), None))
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


def test_a_missing_nccl_is_reported_once(run_ranks):
    skip_if_installed("nccl")
    program = WITH_A_DRIVER + "discovery.loaded_nccl()"
    assert "Warning" not in run_ranks(1, "-c", program, code=1).stderr


@pytest.mark.parametrize(
    ("capability", "version", "is_used"), [(70, 91002, True), (70, 91100, False), (75, 91900, True)]
)
def test_cudnn_counts_as_absent_on_a_gpu_that_it_has_dropped(
    capability, version, is_used, monkeypatch
):
    cudnn = SimpleNamespace(backend_version=lambda: version, backend_version_string=lambda: "9.x")
    monkeypatch.setattr(cudnn_graphs, "frontend", lambda: cudnn)
    gpu = Gpu("V100", capability, 80)
    assert (_cudnn(Settings(), gpu, None) is not None) == is_used
    if not is_used:
        with pytest.raises(Refused, match="does not run on the V100"):
            _cudnn(Settings(cudnn="on"), gpu, None)


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_for_its_driver_to_compile():
    newest = max(nvrtc.getSupportedArchs())
    assert compile_source(KERNEL, newest).startswith(b"\x7fELF")
    assert f".target sm_{newest}\n".encode() in compile_source(KERNEL, newest + 10)


def test_an_old_nvrtc_gets_no_option_that_it_lacks(monkeypatch, tmp_path):
    given, compile_program = [], nvrtc.compileProgram

    def recording(program, options):
        given.append(options)
        compile_program(program, options)

    monkeypatch.setenv("DISTNET_CACHE", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compileProgram", recording)
    for version in ((12, 3), (12, 4)):
        monkeypatch.setattr(nvrtc, "getVersion", lambda version=version: version)
        compile_source(KERNEL, 90)
    assert ["--minimal" in options for options in given] == [False, True]
