"""Ranks on several GPUs, which are stand-ins: each keeps to its own."""

import sys

import pytest

from tests.stand_in_gpus import TINY_RUN, Gpu

TRAIN = "-m", "distnet", "train", *TINY_RUN
USE_NODE_PRIORITY = 8

OPENS_THE_GPU = """
import numpy as np

import distnet as dn
from distnet.backends.device import Settings
from distnet.graph.dtypes import DType

world = dn.comm.world()
device = dn.device("cuda", Settings(cudnn="off", blas="off"))
"""
OVERWRITES_ITS_SOURCES = """
for count in (4, 2**20):
    buffer, source = device.allocate((count,), DType.int32), np.ones(count, np.int32)
    buffer.write(source)
    source[:] = 2
    print(np.unique(buffer.read()))
"""
WORKS_ON_NEW_THREADS = """
from concurrent.futures import ThreadPoolExecutor

double = dn.jit(lambda x: 2 * x)

def work():
    with dn.using(device=device):
        return double(dn.tensor(np.ones(4, np.float32))).numpy()

buffer = device.allocate((4,), DType.int32)
garbage = [device.staging_buffer(buffer), buffer.read_later()]
for task in (work, work, device.free_bytes, device.synchronize, garbage.clear):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(task).result()
"""
TRAINS_ON_PYTHON_SAMPLES = """
import sys
import numpy as np
import distnet as dn

class Summing(dn.Task):
    def loss(self, model, batch):
        return dn.Loss(model(batch["x"]).sum(axis=2), weights=batch["x_mask"])

samples = [{"x": np.ones((1 + number % 5, 3))} for number in range(40)]
config = {"train": {"batch_size": 8}}
dn.train(config, sys.argv[1:], model=dn.nn.Linear(3, 3), data=(samples, []), task=Summing())
"""
REDUCES_AN_ARRAY = """
import cupy

world.all_reduce(cupy.asarray([1.0]))
"""
LEAVES_ROOM = """
before = device.free_bytes()
plans = []

def plan(reads, writes, plan=device.plan):
    plans.append((plan(reads, writes), device.free_bytes()))
    return plans[-1][0]

device.plan = plan
with dn.using(device=device):
    dn.jit(world.all_reduce)(dn.tensor(np.ones(4, np.float32)))
if world.rank == 0:
    print(*(round((before - free) / 2**30, 2) for free in (plans[-1][1], device.free_bytes())))
"""


def wrapped(visible):
    """Arguments for Python that set ``CUDA_VISIBLE_DEVICES`` from the rank, and start it again."""
    script = (
        "import os, sys; rank = int(os.environ['PMI_RANK']); "
        f"os.environ['CUDA_VISIBLE_DEVICES'] = {visible}[rank]; os.execv(sys.argv[1], sys.argv[1:])"
    )
    return "-c", script, sys.executable


def test_no_thread_of_a_rank_touches_another_gpu(run_ranks, gpus):
    run_ranks(2, *TRAIN, env=gpus.environment())
    saving_threads = {call.rank for call in gpus.calls("cudaEventSynchronize") if call.thread}
    assert saving_threads == {0, 1}
    assert gpus.touched() == {0: {0}, 1: {1}}


def test_the_gpu_s_wait_for_python_samples_is_timed_on_it(run_ranks, gpus):
    run_ranks(1, "-c", TRAINS_ON_PYTHON_SAMPLES, *TINY_RUN[2:], env=gpus.environment())
    assert gpus.calls("cudaEventElapsedTime")


def test_a_program_s_own_threads_work_on_its_rank_s_gpu(run_ranks, gpus):
    run_ranks(2, "-c", OPENS_THE_GPU + WORKS_ON_NEW_THREADS, env=gpus.environment())
    assert gpus.touched() == {0: {0}, 1: {1}}


def test_a_source_may_change_as_soon_as_it_is_written(run_ranks, gpus):
    environment = gpus.environment(reads_pageable_memory=True)
    result = run_ranks(1, "-c", OPENS_THE_GPU + OVERWRITES_ITS_SOURCES, env=environment)
    assert result.stdout == "[1]\n[1]\n"


def test_ranks_that_each_see_only_their_own_gpu_train_with_urgent_collectives(run_ranks, gpus):
    run_ranks(2, *wrapped(["5", "3"]), *TRAIN, env=gpus.environment())
    assert gpus.touched() == {0: {5}, 1: {3}}
    assert "NCCL_HOSTID" not in gpus.nccl_variables()
    priorities = {call.detail for call in gpus.calls("ncclAllReduce")}
    assert all(detail.startswith("priority=-") for detail in priorities) and priorities
    assert {call.detail for call in gpus.calls("instantiate")} == {f"flags={USE_NODE_PRIORITY}"}


def test_ranks_on_one_gpu_are_refused_however_many_they_see(run_ranks, gpus):
    program = *wrapped(["2,4", "4,2"]), "-c", OPENS_THE_GPU + REDUCES_AN_ARRAY
    errors = run_ranks(2, *program, code=None, env=gpus.environment()).stderr
    assert "Ranks 0 and 1 are on the same GPU (0000:12:00.0 of " in errors
    assert not gpus.calls("ncclCommInitRankConfig")


@pytest.mark.parametrize(
    ("host", "setting", "message"),
    [
        ((Gpu(bus=0), Gpu(bus=0)), "optimizer=sgd", "two MIG instances of one GPU"),
        ((Gpu(), Gpu("A100", 80, 108)), "optimizer=muon", "that of rank 1 (A100). Muon rounds"),
        ((Gpu(), Gpu(memory=0)), "optimizer=sgd", "Rank 1: The GPU at 0000:11:00.0 is full"),
    ],
    ids=["MIG", "two kinds", "full"],
)
def test_unsuitable_gpus_are_refused_before_they_are_used(run_ranks, gpus, host, setting, message):
    assert message in run_ranks(2, *TRAIN, setting, code=2, env=gpus.environment(host)).stderr
    assert not gpus.calls("cudaMalloc")


def test_ranks_that_may_share_a_gpu_pose_as_hosts_to_nccl(run_ranks, gpus):
    program = OPENS_THE_GPU.replace('"off"))', '"off"), share_gpus=True)') + REDUCES_AN_ARRAY
    run_ranks(2, "-c", program, env=gpus.environment((Gpu(),)))
    assert gpus.nccl_variables(0)["NCCL_HOSTID"] != gpus.nccl_variables(1)["NCCL_HOSTID"]


def test_memory_is_kept_for_nccl_until_it_has_taken_its_own(run_ranks, gpus):
    result = run_ranks(2, "-c", OPENS_THE_GPU + LEAVES_ROOM, env=gpus.environment())
    assert result.stdout.split() == ["1.25", "0.0"]
