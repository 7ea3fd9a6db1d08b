"""A fault in NCCL, which is a stand-in here, ends the job soon and names its cause."""

from tests.stand_in_gpus import TINY_RUN

TRAIN = "-m", "distnet", "train", *TINY_RUN
# Longer than a test may take, so that only a fault that is noticed ends the job.
PATIENT = "comm.timeout=1h"

ONE_RANK_REGISTERS = """
import os

import cupy

import distnet as dn

world = dn.comm.world()
cupy.cuda.Device(world.rank).use()
if world.rank == 1:
    os.environ["NCCL_GRAPH_REGISTER"] = "1"
world.all_reduce(cupy.asarray([1.0]))
"""


def test_a_failed_start_gives_nccl_s_own_cause(run_ranks, gpus):
    result = run_ranks(2, *TRAIN, code=2, env=gpus.environment(nccl="start"))
    assert "Error while creating shared memory segment /dev/shm" in result.stderr
    assert "share_gpus" not in result.stderr
    assert "NCCL" not in result.stdout


def test_buffers_of_captured_collectives_are_not_registered_unless_asked(run_ranks, gpus):
    run_ranks(2, "-c", ONE_RANK_REGISTERS, env=gpus.environment())
    assert [gpus.nccl_variables(rank).get("NCCL_GRAPH_REGISTER") for rank in (0, 1)] == ["0", "1"]


def test_ranks_that_cannot_connect_under_capture_time_out(run_ranks, gpus):
    result = run_ranks(2, *TRAIN, "comm.timeout=3s", code=1, env=gpus.environment(nccl="connect"))
    assert "NCCL's all_reduce, which connects the ranks" in result.stderr


def test_a_failed_collective_gives_its_rank_and_cause(run_ranks, gpus):
    environment = gpus.environment(nccl="collective", on_rank=1)
    errors = run_ranks(2, *TRAIN, PATIENT, code=1, env=environment).stderr
    assert "Rank 1" in errors
    assert "No route to host" in errors
    assert "Traceback" not in errors


def test_a_broken_link_ends_the_job_without_a_timeout(run_ranks, gpus):
    environment = gpus.environment(nccl="link", on_rank=1, after=3)
    errors = run_ranks(2, *TRAIN, PATIENT, code=1, env=environment).stderr
    assert "Rank 1" in errors
    assert "Connection closed by remote peer" in errors
    assert gpus.touched() == {0: {0}, 1: {1}}
