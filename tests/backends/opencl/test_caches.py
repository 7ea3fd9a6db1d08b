"""Damaged caches of binaries cost only the time to build them again."""

import numpy as np
import pytest

from distnet.backends.opencl.driver_caches import drop_damaged, record_sizes

SOURCE = "kernel void KERNEL_NAME(global int *x) { x[0] = 42; }"


def test_only_those_binaries_of_pocl_go_whose_size_has_changed(tmp_path):
    (tmp_path / "AB").mkdir()
    for name in "cut.so", "cut.bc", "sound.so":
        (tmp_path / "AB" / name).write_text("whole")
    record_sizes(tmp_path)
    for name in "cut.so", "cut.bc", "new.so":
        (tmp_path / "AB" / name).write_text("wh")
    drop_damaged(tmp_path)
    assert {path.name for path in tmp_path.glob("AB/*")} == {"sound.so", "new.so"}


def test_binaries_are_kept_for_a_driver_that_keeps_none(tmp_path, monkeypatch):
    from distnet.backends.opencl.discovery import choose_device
    from distnet.errors import Refused

    try:
        device, _ = choose_device(None, 0, 1, False)
    except Refused as refusal:
        pytest.skip(str(refusal).splitlines()[0])
    import pyopencl as cl

    from distnet.backends.opencl import building

    monkeypatch.setenv("DISTNET_CACHE", str(tmp_path))
    monkeypatch.setattr(building, "has_src_build_cache", lambda _: False)
    queue = cl.CommandQueue(context := cl.Context([device]))
    for _ in range(2):
        result, buffer = np.zeros(1, np.int32), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
        building.Builder(context).kernel(SOURCE)(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, result, buffer)
        assert result[0] == 42
        largest = max(tmp_path.glob("opencl/*.bin"), key=lambda path: path.stat().st_size)
        assert largest.stat().st_size > 100
        largest.write_bytes(largest.read_bytes()[:100])
