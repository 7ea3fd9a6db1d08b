"""Ranks learn of calls that differ, and of each other's requests, at the same point."""

import json

import pytest

import distnet as dn

DIFFERING = """
import numpy as np
import distnet as dn

world = dn.comm.world()
with dn.using(device=dn.device("{device}", share_gpus=True)):
    total = dn.jit(world.all_reduce)
    total(np.ones(4, "f4"))
    {odd} if world.rank == 1 else total(np.ones(4, "f4"))
"""

REQUESTS = """
import json, os, pathlib, signal
import distnet as dn

world, seen = dn.comm.world(), []
with dn.comm.stopping_on_signals():
    for step in range(6):
        if (step, world.rank) == (1, 2):
            world.ask("save")
        if (step, world.rank) == (4, 1):
            os.kill(os.getpid(), signal.{name})
        world.all_reduce(step)
        seen.append([request for request in ("save", "stop") if world.granted(request)])
seen.append(world.granted("stop"))
pathlib.Path(f"rank-{{world.rank}}").write_text(json.dumps(seen))
"""


@pytest.mark.parametrize(
    ("odd", "shown"),
    [
        ('total(np.ones(5, "f4"))', "all_reduce(float32[5], op=sum) in a compiled step"),
        ("world.broadcast(1, root=2)", "broadcast(int64[], root=2)"),
        ("world.barrier()", "barrier()"),
        ("None", "the end of the program"),
    ],
)
def test_calls_that_differ_are_shown_side_by_side(run_ranks, device, odd, shown):
    errors = run_ranks(3, "-c", DIFFERING.format(device=device, odd=odd), code=1).stderr
    assert errors.count("The ranks make different calls.") == 1
    assert "  ranks 0 and 2: all_reduce(float32[4], op=sum) in a compiled step\n" in errors
    assert f"  rank 1: {shown}\n" in errors


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
def test_one_rank_asks_and_all_are_granted_at_the_same_step(run_ranks, tmp_path, name):
    run_ranks(3, "-c", REQUESTS.format(name=name))
    seen = [json.loads(file.read_text()) for file in tmp_path.glob("rank-*")]
    assert seen == [[[], ["save"], [], [], ["stop"], ["stop"], False]] * 3


def test_a_lone_process_is_granted_at_once():
    world = dn.comm.world()
    world.ask("save")
    assert [world.granted("save"), world.granted("save")] == [True, False]
    with pytest.raises(ValueError, match="'pause' is not a request"):
        world.ask("pause")


def test_a_script_may_finalize_mpi_itself(run_ranks):
    script = """
import time
import distnet as dn

dn.comm.world().barrier()
from mpi4py import MPI
MPI.Finalize()
time.sleep(0.5)
"""
    assert run_ranks(2, "-c", script).stderr == ""
