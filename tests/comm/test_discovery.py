"""A launcher that does not match the MPI library is mended or refused. No rank trains alone."""

import importlib.metadata
import json
import shutil

import pytest

from distnet.backends.affinity import allowed_cores

OPEN_MPI = ("mpirun.openmpi", "--oversubscribe", "--allow-run-as-root", "--quiet")
TRAIN = ("train", "digits.yaml", "train.steps=2", "device=cpu", "out=run")


@pytest.fixture
def other_launcher():
    """Open MPI's launcher, where mpi4py left to itself loads MPICH."""
    if not shutil.which(OPEN_MPI[0]):
        pytest.skip("Open MPI is not installed: apt-get install openmpi-bin")
    if not any(importlib.metadata.distributions(name="mpich")):
        pytest.skip("the mpich wheel is not installed, so the launcher matches the library")
    return OPEN_MPI


def test_ranks_under_another_launcher_train_one_model_together(run_ranks, other_launcher, tmp_path):
    result = run_ranks(3, "-m", "distnet", *TRAIN, "--json", launcher=other_launcher)
    assert json.loads(result.stdout)["world_size"] == 3
    assert len(list((tmp_path / "run/logs").iterdir())) == 3


def test_insisting_on_the_wrong_library_trains_nothing(run_ranks, other_launcher, tmp_path):
    # MPICH may end the process itself, with a code of its own, when it finds Open MPI's PMIx.
    start = {"launcher": other_launcher, "env": {"MPI4PY_MPIABI": "mpich"}}
    assert run_ranks(3, "-m", "distnet", *TRAIN, code=None, **start).returncode != 0
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("other_launcher")
def test_ranks_that_each_believe_they_are_alone_are_refused_once(run_ranks, tmp_path):
    result = run_ranks(3, "-m", "distnet", *TRAIN, env={"MPI4PY_MPIABI": "openmpi"}, code=2)
    assert result.stderr.count("started 3 ranks, but the MPI library in use (Open MPI) sees 1") == 1
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_task_of_srun_that_mpi_takes_to_be_alone_is_refused(run_ranks, tmp_path):
    announced = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "0"}
    result = run_ranks(1, "-m", "distnet", *TRAIN, env=announced, code=2)
    assert "srun started 8 ranks" in result.stderr
    assert "--mpi=pmi2" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("binding", "sharers"), [("none", 2), ("hwthread", 1)])
def test_ranks_share_only_the_cores_that_they_are_not_bound_to(run_ranks, binding, sharers):
    if len(allowed_cores()) < 2:
        pytest.skip("there is one core")
    script = """
import distnet as dn
from distnet.comm.lifetime import core_sharers

if dn.comm.world().rank == 0:
    print(core_sharers())
"""
    launcher = ("mpiexec", "-bind-to", binding)
    assert run_ranks(2, "-c", script, launcher=launcher).stdout.split() == [str(sharers)]
