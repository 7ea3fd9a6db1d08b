"""However one rank ends, the others do not go on waiting for it."""

import pytest

# Rank 1 leaves while the others wait for it, by MPI on the CPU and by NCCL on a GPU.
ONE_LEAVES = """
import sys
from contextlib import nullcontext
import distnet as dn

world = dn.comm.world()
with {block}, dn.using(device=dn.device("{device}", share_gpus=True)):
    total = dn.jit(world.all_reduce)
    total(dn.tensor(1.0)).item()
    if world.rank == 1:
        {leaving}
    print("went on with", total(dn.tensor(1.0)).item())
"""
IN_A_JOB = "dn.comm.job()"
OUTSIDE_A_JOB = "nullcontext()"

MODEL_THAT_RAISES = """
import distnet as dn

def make(shape, classes):
    if dn.comm.world().rank == 1:
        raise RuntimeError("This rank is broken.")
    return dn.models.mlp(shape, classes)
"""


@pytest.mark.parametrize(
    ("block", "leaving", "code", "message"),
    [
        pytest.param(OUTSIDE_A_JOB, "world.abort('Bye.', 7)", 7, "ends the job: Bye.", id="abort"),
        pytest.param(OUTSIDE_A_JOB, "1 / 0", 1, ") failed.\nTraceback", id="exception"),
        pytest.param(IN_A_JOB, "sys.exit(3)", 1, ") exited: 3", id="exit in a job"),
        pytest.param(IN_A_JOB, "sys.exit()", 1, "rank 1: the end of the program", id="clean exit"),
        pytest.param(OUTSIDE_A_JOB, "sys.exit(3)", 1, "rank 1: the end of the program", id="exit"),
    ],
)
def test_a_rank_that_leaves_ends_them_all(run_ranks, device, block, leaving, code, message):
    script = ONE_LEAVES.format(block=block, device=device, leaving=leaving)
    result = run_ranks(2, "-c", script, code=code)
    assert (result.stdout + result.stderr).count(message) == 1
    assert "went on" not in result.stdout


def test_an_exception_on_one_rank_ends_the_training_with_its_traceback(run_ranks, tmp_path):
    (tmp_path / "net.py").write_text(MODEL_THAT_RAISES)
    command = ("train", "digits.yaml", "device=cpu", "model=net.py:make")
    errors = run_ranks(3, "-m", "distnet", *command, code=1).stderr
    assert "Rank 1 (" in errors
    assert 'net.py", line 6' in errors
    assert errors.count("RuntimeError: This rank is broken.") == 1


def test_a_refusal_on_one_rank_is_raised_on_all_that_agree(run_ranks, tmp_path):
    script = """
import pathlib
import distnet as dn

world = dn.comm.world()
try:
    with world.agreed():
        if world.rank == 2:
            raise dn.Refused("No data here.")
except dn.Refused as error:
    pathlib.Path(f"rank-{world.rank}").write_text(str(error))
"""
    run_ranks(3, "-c", script)
    assert [file.read_text() for file in tmp_path.glob("rank-*")] == ["Rank 2: No data here."] * 3


def test_an_agreed_stop_inside_a_job_exits_with_75(run_ranks):
    script = """
import distnet as dn

with dn.comm.job():
    dn.train("digits.yaml", ["device=cpu", "train.time_limit=0.01s"])
"""
    assert "exited" not in run_ranks(2, "-c", script, code=75).stderr


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_alone_is_refused_before_mpi_starts_ends_the_job(run_ranks, rank):
    script = (
        "import os, sys; from distnet.cli import main; "
        f"mistake = ['--bogus'] * (os.environ['PMI_RANK'] == '{rank}'); "
        "sys.argv[1:] = ['train', 'digits.yaml', *mistake]; "
        "main()"
    )
    report = run_ranks(2, "-c", script, code=2).stderr
    assert report.count("No such option: --bogus") == 1
    assert ("Rank 1 (" in report) == (rank == 1)
