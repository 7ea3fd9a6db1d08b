"""slurm/train.sh and srun, on a real Slurm of two nodes."""

import json
from pathlib import Path

import pytest

from tests.clusters.conftest import (
    ENDLESS,
    MODEL,
    TWENTY_STEPS,
    model_file,
    newest_step,
    undisturbed,
)
from tests.clusters.sandbox import Sandbox, require, wait_until
from tests.clusters.slurm_cluster import SlurmCluster

PLACES = Path(__file__).with_name("programs") / "places.py"
SURVIVORS = Path(__file__).parents[1] / "launch" / "survivors.py"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    require("slurmctld", "slurmd", "sbatch", "munged", package="apt-get install slurm-wlm munge")
    with Sandbox(tmp_path_factory.mktemp("slurm"), "login") as sandbox:
        # Open MPI leaves out the loopback interface unless it is named.
        sandbox.env["DISTNET_INTERFACE"] = "lo"
        yield SlurmCluster(sandbox)


@pytest.fixture
def finish(slurm, tmp_path):
    """Submits a job, waits for it, checks its exit code and gives its output."""

    def finish(options, *arguments, code=0, **settings):
        outcome = slurm.outcome(slurm.submit(options, *arguments, cwd=tmp_path, **settings))
        assert code is None or outcome["ExitCode"] == f"{code}:0", outcome["log"]
        assert outcome["Restarts"] == "0", outcome["log"]
        return outcome["log"]

    return finish


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_two_nodes_give_the_weights_of_one_process(
    slurm, finish, library, tmp_path, assert_as_alone
):
    env = {}
    if library == "openmpi":
        require("mpirun.openmpi", package="apt-get install openmpi-bin")
        if "\tpmix\n" not in slurm.sandbox.run("srun", "--mpi=list"):
            pytest.skip("Slurm's PMIx plugin does not load: apt-get install libpmix-dev")
        env = {"MPI4PY_MPIABI": "openmpi"}
    log = finish("--nodes=2 --gpus-per-node=2", *TWENTY_STEPS, "out=my run; $HOME", env=env)
    assert "on 4 ranks" in log
    assert_as_alone(tmp_path / "my run; $HOME")


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ("--nodes=2 --gres=gpu:2 --cpus-per-gpu=2", "node1:0 node1:1 node2:0 node2:1"),
        ("--gpus=5", "node1:0 node1:1 node1:2 node1:3 node2:0"),
        ("--ntasks=2 --gpus-per-task=1", "node1:0 node1:1"),
        ("--ntasks=2 --ntasks-per-gpu=1", "node1:0 node1:1"),
        ("--nodes=2", "node1: node2:"),
    ],
)
def test_each_rank_takes_a_gpu_of_its_own_and_sees_its_neighbours(finish, options, places):
    arguments = ["two words", "--flag", "it's", "%a"]
    printed = finish(options, PLACES, *arguments).partition("places:")[2]
    gpus = [place.split(":") for place in places.split()]
    visible = [",".join(gpu for node, gpu in gpus if node == own) for own, _ in gpus]
    wanted = {"ranks": places.split(), "visible": visible, "arguments": arguments}
    assert json.loads(printed) == wanted


def test_tasks_that_the_job_has_counted_are_kept(finish):
    printed = finish("--nodes=2 --gpus-per-node=2 --ntasks-per-node=1", PLACES)
    assert json.loads(printed.partition("places:")[2])["ranks"] == ["node1:0", "node2:0"]


def test_ranks_keep_to_the_gpus_of_their_job_on_nodes_that_others_use(slurm, finish):
    run = slurm.sandbox.run
    other = run("sbatch", "--parsable", "--gpus=1", "-wnode1", "--wrap=sleep 600").split()[-1]
    try:
        wait_until(lambda: slurm.record(other)["JobState"] == "RUNNING")
        printed = finish("--gpus=5 --ntasks-per-gpu=1", PLACES).partition("places:")[2]
    finally:
        run("scancel", other)
        slurm.outcome(other)
    assert json.loads(printed)["ranks"] == ["node1:1", "node1:2", "node1:3", "node2:0", "node2:1"]


def test_a_rank_that_outlives_the_only_one_of_another_node_is_told_and_ended(finish):
    log = finish("--nodes=2", SURVIVORS, "--max-restarts=0", code=None)
    assert "Rank 1 (node2" in log
    # That is how srun says that its own wait has run out.
    assert "First task exited" not in log


def test_a_job_goes_on_after_a_warning_and_a_preemption_and_not_after_scancel(
    slurm, finish, tmp_path
):
    run, options = tmp_path / "run", "--nodes=2 --ntasks-per-node=1"
    job = slurm.submit(options, *ENDLESS, "out=run", "--fresh", cwd=tmp_path)

    def wait_for_start(number):
        # Nothing may hurry the requeued job: a node refuses one that starts in the second in
        # which it ended, and Slurm then holds it for good.
        wait_until(
            lambda: slurm.log(job).count(f"Training {MODEL}") == number,
            lambda: f"{slurm.log(job)}{slurm.record(job)}",
        )
        before = newest_step(run)
        wait_until(lambda: newest_step(run) > before, lambda: slurm.log(job))

    wait_for_start(1)
    # This is how --signal warns of the time limit.
    slurm.sandbox.run("scancel", "--batch", "--signal=USR1", job)
    wait_for_start(2)
    slurm.sandbox.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    wait_for_start(3)
    slurm.sandbox.run("scancel", job)
    outcome = slurm.outcome(job)
    assert (outcome["JobState"], outcome["Restarts"]) == ("CANCELLED", "2"), outcome["log"]
    assert outcome["log"].count("Resuming from") == 2
    assert outcome["log"].count("Stopped at step") >= 2

    steps = newest_step(run) + 5
    finish(options, *ENDLESS, "out=run", f"train.steps={steps}")
    assert model_file(run) == undisturbed(steps, tmp_path / "alone")


def test_each_task_of_an_array_has_its_own_out(slurm, tmp_path):
    arguments = *TWENTY_STEPS, "train.steps=1", "train.seed=%a", "out=run"
    job = slurm.submit("--array=1,2", *arguments, cwd=tmp_path)
    for task in (1, 2):
        assert slurm.outcome(f"{job}_{task}")["ExitCode"] == "0:0"
        assert f"seed: {task}" in (tmp_path / f"run/task-{task}/config.yaml").read_text()


def test_a_failure_is_retried_only_so_often(finish):
    log = finish("--nodes=2", PLACES, "exit", "1", "--max-restarts=1", code=1)
    assert log.count("places:") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.epoks=1"], "train.epoks is not a setting"),
        (["digits.yaml", "train.batch_size=4096"], "is more than the 1433 training samples"),
    ],
)
def test_a_refusal_is_not_retried(finish, arguments, message):
    assert finish("--nodes=2", *arguments, code=2).count(message) == 1


def test_srun_without_a_plugin_is_refused_with_the_flag(slurm, tmp_path):
    command = "srun", "--nodes=2", "distnet", "train", *TWENTY_STEPS, "out=run"
    assert slurm.sandbox.run(*command, cwd=tmp_path, code=2).count("srun --mpi=pmi2") == 1
    assert not (tmp_path / "run").exists()


def test_mpich_takes_the_network_layer_whose_addresses_slurm_can_pass_on(slurm, tmp_path):
    program = "import os, distnet as dn; dn.comm.world(); print(os.environ['MPIR_CVAR_CH4_NETMOD'])"
    command = "srun", "--mpi=pmi2", "--nodes=2", "python", "-c", program
    assert slurm.sandbox.run(*command, cwd=tmp_path).split().count("ofi") == 2
