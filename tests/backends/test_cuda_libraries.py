"""NVIDIA's libraries find one another in their wheels, on a machine with no CUDA toolkit."""

import pytest

pytest.importorskip("cupy", reason="the CUDA back end imports it")

LISTS_LIBRARIES = """
from pathlib import Path

from distnet.backends.cuda.cudnn_graphs import frontend

frontend()
print(Path("/proc/self/maps").read_text())
"""


def test_the_runtime_is_loaded_before_cudnn_asks_for_it(run_ranks):
    assert "/libcudart.so." in run_ranks(1, "-c", LISTS_LIBRARIES).stdout
