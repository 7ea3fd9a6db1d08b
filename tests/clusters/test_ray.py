"""--launcher ray, on a real Ray whose nodes come and go."""

import json
import shutil
from pathlib import Path

import pytest

from tests.clusters.conftest import ENDLESS, TWENTY_STEPS, model_file, newest_step, undisturbed
from tests.clusters.ray_cluster import RayCluster, ray_sandbox
from tests.clusters.sandbox import wait_until

ROOT = Path(__file__).parents[2]
PLACES = Path(__file__).with_name("programs") / "places.py"
ON_RAY = "--launcher", "ray", "--workers"


@pytest.fixture(scope="module")
def started():
    with ray_sandbox() as sandbox:
        yield RayCluster(sandbox)


@pytest.fixture
def cluster(started):
    started.grow_to(2)
    return started


def test_a_submitted_job_gives_the_weights_of_one_process_in_a_folder_that_lasts(
    cluster, tmp_path, assert_as_alone
):
    (tmp_path / "mine.yaml").write_text((ROOT / "configs/digits.yaml").read_text())
    command = ROOT / "launchers/ray-submit.sh", "4", "mine.yaml", *TWENTY_STEPS[1:], "out=my run"
    output = cluster.sandbox.run(*command, cwd=tmp_path)
    run = cluster.sandbox.folder / "distnet-out/my run"
    assert "Starting 4 workers on 2 nodes" in output
    assert f"The run is in {run}" in output
    assert len(list((run / "logs").iterdir())) == 4
    assert_as_alone(run)


def test_a_script_gets_its_arguments_and_gpus_and_gives_its_exit_code(cluster):
    arguments = ["exit", "7", "two words", "$HOME", ":", "-n"]
    output = cluster.sandbox.run("distnet", "run", *ON_RAY, 3, PLACES, *arguments, code=7)
    printed = json.loads(output.partition("places:")[2].splitlines()[0])
    assert printed["arguments"] == arguments
    assert sorted(printed["ranks"]) == ["localhost:0", "localhost:0", "localhost:1"]
    # NCCL needs a rank to see its neighbours' GPUs, although Ray shows an actor only its own.
    assert sorted(len(visible.split(",")) for visible in printed["visible"]) == [1, 2, 2]


def test_too_large_a_request_waits_and_says_what_is_missing(cluster):
    output = cluster.sandbox.run("distnet", "run", PLACES, *ON_RAY, 16, "--wait=1s", code=2)
    assert "of 16 GPUs are missing" in output
    assert "None came in 1 s" in output


def test_a_killed_worker_is_replaced_and_the_other_is_kept(cluster, tmp_path):
    run, log, sandbox = tmp_path / "run", tmp_path / "log", cluster.sandbox

    def workers():
        return {pid for pid, line in sandbox.command_lines().items() if "ray::Worker" in line}

    with log.open("w") as output:
        command = "distnet", "train", *ENDLESS, f"out={run}", *ON_RAY, 2, "--max-restarts=1"
        job = sandbox.start(*command, stdout=output)
    cluster.wait_for_training(2, log.read_text, run)
    kept, killed = sorted(workers())
    sandbox.run("sh", "-c", f"kill -KILL {killed}")
    wait_until(lambda: "Resuming from" in log.read_text(), log.read_text)
    assert kept in workers()
    launcher = next(pid for pid, line in sandbox.command_lines().items() if "restarts=1" in line)
    sandbox.run("sh", "-c", f"kill -TERM {launcher}")
    assert job.wait(120) == 75, log.read_text()


def test_a_run_survives_a_lost_and_a_drained_node_and_ends_with_the_same_bits(cluster, tmp_path):
    run, log, sandbox = tmp_path / "run", tmp_path / "log", cluster.sandbox
    command = "distnet", "train", *ENDLESS, f"out={run}"
    with log.open("w") as output:
        job = sandbox.start(*command, *ON_RAY, "2:4", "--max-restarts=1", "--fresh", stdout=output)
    cluster.lose_first_rank_and_grow_back(log.read_text, run)

    # The one restart is spent, so the job goes on only if this does not count.
    cluster.drain(cluster.node_of_first_rank())
    cluster.wait_for_training(2, log.read_text, run)
    assert "Stopped at step" in log.read_text().partition("A node is being drained")[2]

    launcher = next(pid for pid, line in sandbox.command_lines().items() if "2:4" in line)
    sandbox.run("sh", "-c", f"kill -TERM {launcher}")
    assert job.wait(120) == 75, log.read_text()
    steps = newest_step(run) + 5
    sandbox.run(*command, f"train.steps={steps}")
    assert model_file(run) == undisturbed(steps, tmp_path / "alone")
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "loss" in line] == [*range(10, steps, 10), steps]


def test_a_script_survives_a_lost_node_and_ray_job_stop_leaves_no_process(cluster, tmp_path):
    sandbox = cluster.sandbox
    shutil.copytree(ROOT / "examples/cifar10", tmp_path / "job")
    # Ranks that rest leave the cores to the nodes that are starting.
    script, mark = tmp_path / "job/loop.py", "dn.comm.at_step(number)"
    script.write_text(script.read_text().replace(mark, f"{mark}; import time; time.sleep(0.1)"))
    options = "--data digits --batch-size 128 --steps 100000000 --save-every 5 --device cpu"
    submit = "ray job submit --no-wait --submission-id own --working-dir job --"
    sandbox.run(
        *submit.split(), "distnet", "run", "loop.py", *ON_RAY, "2:4", *options.split(), cwd=tmp_path
    )

    def log():
        # Not through session_latest, which is gone for a moment whenever a node starts.
        paths = sandbox.folder.glob("ray/session_[0-9]*/logs/*-own.log")
        return "".join(path.read_text() for path in paths)

    cluster.lose_first_rank_and_grow_back(log, sandbox.folder / "distnet-out/runs/loop")

    def leftovers():
        marks = "loop.py", "hydra", "ray::Worker"
        return [x for x in sandbox.command_lines().values() if any(mark in x for mark in marks)]

    assert leftovers()
    sandbox.run("ray", "job", "stop", "own")
    wait_until(lambda: not leftovers(), leftovers)
