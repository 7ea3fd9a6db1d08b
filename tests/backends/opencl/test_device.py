"""The OpenCL device keeps within its limits, and explains what it cannot do."""

import gc
import json

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet.backends.device import OutOfMemory, Settings
from distnet.core.jit import plan_step

TRAIN = ("train", "digits.yaml", "device=opencl")
WITHOUT_PYOPENCL = (
    "import sys; sys.modules['pyopencl'] = None; from distnet.cli import main; main()"
)
REDUCES_BESIDE_A_PRODUCT = """
import json
import distnet as dn
from distnet.core.jit import plan_step

def step():
    x.assign(world.all_reduce(x) + x @ x)

with dn.comm.job() as world:
    device, x = dn.device("opencl", share_gpus=True), dn.Variable.zeros((4, 4))
    with dn.using(device=device):
        plan = plan_step(step)
    spans = device.load(plan).timeline(alone=False)
    if world.rank == 0:
        print(json.dumps([span for span, launch in zip(spans, plan.launches) if launch.call]))
"""
SIGNALLED_AFTER_COMPILING = """
import signal
import distnet as dn

signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
with dn.using(device=dn.device("opencl")):
    dn.jit(abs)(dn.tensor([-1.0])).numpy()
signal.raise_signal(signal.SIGUSR1)
"""


def normal(*shape, dtype="float32"):
    return dn.tensor(np.random.default_rng(shape).normal(size=shape), dtype)


def assert_runs_as_in_numpy(device, function, *inputs, tolerance=1e-4):
    with dn.using(device=device):
        found = dn.jit(function)(*inputs)
    for ours, expected in zip(found, function(*inputs), strict=True):
        assert ours.dtype is expected.dtype
        arrays = (x.numpy().astype(np.float64) for x in (ours, expected))
        np.testing.assert_allclose(*arrays, tolerance, tolerance)


def convolution_and_norm(x, filters):
    def loss(inputs):
        return (F.gelu(F.batch_norm(F.conv(*inputs, padding=1))) ** 2).mean()

    value, gradients = dn.value_and_grad(loss)([x, filters])
    return [value, *gradients]


def test_a_step_runs_on_a_device_with_small_work_groups_and_small_buffers(limited):
    x, filters = normal(4, 8, 8, 16), normal(16, 3, 3, 16)
    device = limited(threads=24, local_bytes=512, buffer_bytes=20_000)
    assert_runs_as_in_numpy(device, convolution_and_norm, x, filters)

    total = dn.Variable(0.0)
    with dn.using(device=device):
        plan = plan_step(lambda: total.assign(convolution_and_norm(x, filters)[1].sum()))
    assert plan.arena_bytes > 20_000


def test_kernels_are_sized_for_the_limits(session):
    from dataclasses import replace

    from distnet.backends.opencl.kernels import invocation_of

    x, total = normal(4096, 64), dn.Variable.zeros((64,))
    with dn.using(device=dn.device("opencl")):
        kernel = plan_step(lambda: total.assign(x.sum(0))).launches[0].kernels[0]
    operands = [(None, 0)] * len(kernel.operands)

    def threads(**limits):
        return invocation_of(kernel, operands, replace(session.limits, **limits)).threads

    assert threads(threads=1024) == 256
    assert threads(threads=100) == 64
    assert threads(local_bytes=600) == 32


def test_an_array_larger_than_a_buffer_is_refused_while_planning(limited):
    x, total = normal(1024, 1), dn.Variable(0.0)
    refusal = pytest.raises(OutOfMemory, match=r"allows 1\.0 MiB in one array, and one has 4\.0")
    with dn.using(device=limited(buffer_bytes=2**20)), refusal:
        plan_step(lambda: total.assign((x @ x.T).max()))


def test_free_memory_follows_what_is_held(limited):
    device = limited(memory_bytes=2**26)
    at_first = device.free_bytes()
    buffer = device.allocate((2**23,), dn.DType.float32)
    assert device.free_bytes() == at_first - 2**25
    with pytest.raises(OutOfMemory):
        device.allocate((2**23,), dn.DType.float32)
    del buffer
    gc.collect()
    assert device.free_bytes() == at_first


def test_a_kernel_may_have_more_operands_than_the_device_has_arguments(limited):
    def sum_of_products(x, y):
        products = [x @ y]
        for _ in range(7):
            products.append(products[-1] @ y)
        return [sum(products)]

    device = limited(argument_bytes=80)
    assert_runs_as_in_numpy(device, sum_of_products, normal(3, 3), normal(3, 3) / 3)
    with dn.using(device=device), pytest.raises(dn.Refused, match=r"separate tensors.*device=cpu"):
        dn.jit(sum)([normal(3) for _ in range(9)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("bfloat16", 3e-2)])
def test_the_other_float_types_are_computed(dtype, tolerance, session):
    if dtype == "float64" and not session.limits.has_float64:
        pytest.skip("the device has no float64")

    def function(x, y):
        return [F.gelu(x @ y / 8), F.softmax(x)]

    inputs = normal(70, 32, dtype=dtype), normal(32, 40, dtype=dtype)
    assert_runs_as_in_numpy(dn.device("opencl"), function, *inputs, tolerance=tolerance)


def test_float64_is_refused_where_the_device_lacks_it(limited):
    refusal = pytest.raises(dn.Refused, match=r"opencl .* exp on float64.* device=cpu")
    with dn.using(device=limited(has_float64=False)), refusal:
        dn.jit(F.exp)(normal(3, dtype="float64"))


def test_the_timeline_has_each_launch_after_the_one_before(session):
    x, result = normal(70, 32), dn.Variable.zeros((70, 70))
    device = dn.device("opencl")
    with dn.using(device=device):
        program = device.load(plan_step(lambda: result.assign(x @ x.T + 1)))
    spans = program.timeline(alone=True)
    assert len(spans) == len(program.plan.launches) == 2
    assert 0 == spans[0].start < spans[0].end <= spans[1].start < spans[1].end
    np.testing.assert_allclose(np.from_dlpack(result), x.numpy() @ x.numpy().T + 1, atol=1e-4)


def test_other_work_goes_on_while_a_collective_is_under_way(session, run_ranks):
    spans = json.loads(run_ranks(2, "-c", REDUCES_BESIDE_A_PRODUCT).stdout)
    (reduction_start, reduction_end), (product_start, product_end) = spans
    assert reduction_start < product_start < product_end < reduction_end


def test_a_platform_is_chosen_by_a_part_of_its_name(session):
    name = session.device.platform.name
    assert name in dn.device("opencl", Settings(platform=name[1:-1].upper())).versions()["opencl"]
    with pytest.raises(dn.Refused, match=f"engine.platform: .*'abacus'.*{name}"):
        dn.device("opencl", Settings(platform="abacus"))


def test_a_signal_still_arrives_after_the_driver_has_compiled(session, run_ranks, tmp_path):
    nothing_cached = {"POCL_CACHE_DIR": str(tmp_path)}
    assert run_ranks(1, "-c", SIGNALLED_AFTER_COMPILING, env=nothing_cached).stdout == "handled\n"


def test_a_missing_pyopencl_gives_the_install_command(run_ranks):
    errors = run_ranks(1, "-c", WITHOUT_PYOPENCL, *TRAIN, code=2).stderr
    assert 'pip install "distnet[opencl]"' in errors


def test_a_missing_platform_gives_the_install_command(run_ranks, tmp_path, monkeypatch):
    pytest.importorskip("pyopencl")
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    no_drivers = {"OCL_ICD_VENDORS": str(tmp_path)}
    errors = run_ranks(1, "-m", "distnet", *TRAIN, code=2, env=no_drivers).stderr
    assert "apt-get install pocl-opencl-icd" in errors
