"""Which cores ranks end up on. The GPUs are stand-ins, and each lies near one core."""

import json
import os
import sys

import pytest

from tests.clusters.sandbox import Sandbox, require

OPEN_MPI = "mpirun.openmpi", "--allow-run-as-root", "-n", "2"
BOUND = "--use-hwthread-cpus", "--map-by", "hwthread", "--bind-to", "hwthread"
SHOWS_CORES = """
import json, os, sys
import distnet as dn
from distnet.backends.device import Settings

dn.device(sys.argv[1], Settings(cudnn="off", blas="off"))
threads = map(int, os.listdir("/proc/self/task"))
cores = sorted(set().union(*map(os.sched_getaffinity, threads)))
cores = dn.comm.world().all_gather_objects(cores)
if dn.comm.world().rank == 0:
    print("cores:", json.dumps(cores))
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """GPU 0 is near core 1, and GPU 1 near core 0."""
    require("mpirun.openmpi", package="apt-get install openmpi-bin")
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs cores 0 and 1")
    with Sandbox(tmp_path_factory.mktemp("affinity"), "localhost") as sandbox:
        # Open MPI does not start on a host that has only a loopback interface.
        for command in (
            "link add v0 type veth",
            "address add 10.9.0.1/24 dev v0",
            "link set v0 up",
        ):
            sandbox.run("ip", *command.split())
        sandbox.run("mount", "-t", "tmpfs", "none", "/sys/bus/pci/devices")
        for bus, core in (("10", 1), ("11", 0)):
            folder = f"/sys/bus/pci/devices/0000:{bus}:00.0"
            sandbox.run("sh", "-c", f"mkdir {folder} && echo {core} > {folder}/local_cpulist")
        yield sandbox


def cores_of(host, device, env=()):
    command = "taskset", "-c", "0,1", *OPEN_MPI, sys.executable, "-c", SHOWS_CORES
    output = host.run(*command, device, env=env)
    return json.loads(output.partition("cores:")[2].splitlines()[0])


def test_cpu_ranks_are_not_left_with_the_one_core_that_open_mpi_gives_them(host):
    assert cores_of(host, "cpu") == [[0, 1], [0, 1]]


def test_a_rank_takes_the_cores_near_its_gpu(host, gpus):
    assert cores_of(host, "cuda", env=gpus.environment()) == [[1], [0]]


def test_the_doctor_names_ranks_far_from_their_gpus_where_the_user_has_bound_them(host, gpus):
    doctor = sys.executable, "-m", "distnet", "doctor", "--device=cuda"
    output = host.run(*OPEN_MPI, *BOUND, *doctor, env=gpus.environment(), code=1)
    assert "the cores of ranks 0 and 1 are on another NUMA node than the GPU" in output
    # The stand-ins compute nothing.
    assert "The all-reduce by NCCL gives wrong sums on ranks 0 and 1." in output
    assert "by MPI gives wrong sums" not in output
