"""Real jobs that are signalled, killed or out of time, and the jobs that follow them."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from benchmarks.harness import environment
from benchmarks.kills import descendants, is_rank
from distnet.formats.safetensors import load_model
from distnet.tools.status import status_of
from tests.train.conftest import SMALL, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds ranks in /proc")

RUN = Path("run")
ENDLESS = "train.steps=1000000"
MPICH = ("mpirun", "-n", "2")
# With PoCL installed, Open MPI passes SIGUSR1 on only under this setting.
OPEN_MPI = ("env", "HWLOC_COMPONENTS=-opencl", "mpirun.openmpi", "-n", "2")
OPEN_MPI += ("--allow-run-as-root", "--oversubscribe")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_step():
    return max((int(path.stem[5:]) for path in RUN.glob("checkpoints/step-*.h5")), default=0)


def ranks_of(job):
    return list(filter(is_rank, descendants(job.pid)))


def training_lines(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "loss" in line]


@pytest.mark.parametrize(
    ("launcher", "options", "sent", "to_one_rank"),
    [
        pytest.param((), (), signal.SIGTERM, False, id="one process"),
        pytest.param(MPICH, (), signal.SIGTERM, True, id="a rank of MPICH"),
        pytest.param(MPICH, (), signal.SIGUSR1, False, id="MPICH's mpirun"),
        pytest.param(OPEN_MPI, (), signal.SIGUSR1, False, id="Open MPI's mpirun"),
        pytest.param((), ("--workers=2", "--max-restarts=1"), signal.SIGTERM, False, id="workers"),
    ],
)
def test_a_signal_saves_and_exits_with_75(start, launcher, options, sent, to_one_rank):
    if launcher is OPEN_MPI and not shutil.which("mpirun.openmpi"):
        pytest.skip("Open MPI is not installed")
    job = start(ENDLESS, "checkpoint.every=0.05s", *options, launcher=launcher)
    wait_until(saved_step)
    os.kill(ranks_of(job)[-1] if to_one_rank else job.pid, sent)
    output, errors = job.communicate(timeout=60)
    status = status_of(RUN)
    assert (job.returncode, output) == (75, "")
    assert (status.state, status.step) == ("stopped", saved_step())
    assert errors.count(f"Stopped at step {status.step},") == 1
    assert "Traceback" not in errors
    assert "Restart" not in errors


def test_a_signal_before_the_ranks_have_met_is_not_lost(start):
    # The config, and with it the model's file, is read before MPI starts.
    Path("net.py").write_text(
        "import signal\nfrom distnet.models import convnet\nsignal.raise_signal(signal.SIGUSR1)\n"
    )
    assert start("model=net.py:convnet", launcher=MPICH).wait(120) == 75
    assert (status_of(RUN).state, status_of(RUN).step) == ("stopped", 0)


def test_the_time_limit_ends_a_script_with_75(run_ranks):
    overrides = [*SMALL[1:], ENDLESS, "train.time_limit=0.001"]
    script = f"import distnet; distnet.train('digits.yaml', {overrides}); print('went on')"
    result = run_ranks(2, "-c", script, code=75)
    assert (result.stdout, result.stderr.count("Stopped at step")) == ("", 1)
    assert status_of(RUN).checkpoint_step == saved_step() > 0


@pytest.mark.forks
def test_stopped_on_four_ranks_and_finished_on_three_it_is_the_same_run(start, train):
    settings = ("schedule=cosine", "train.steps=25", "train.log_every=1")
    first = start(*settings, "train.time_limit=0.001", launcher=("mpirun", "-n", "4"))
    assert first.wait(120) == 75
    assert 0 < saved_step() < 25
    assert start(*settings, launcher=("mpirun", "-n", "3")).wait(120) == 0

    # The losses of two different batches are a hundred times further apart than this allows.
    alone = train(*settings, "out=alone")
    for found, wanted in zip(training_lines(RUN), training_lines(alone.out), strict=True):
        assert (found["step"], found["lr"]) == (wanted["step"], wanted["lr"])
        assert found["loss"] == pytest.approx(wanted["loss"], abs=1e-4)
    for name, array in load_model(RUN / "model.safetensors")[0].items():
        np.testing.assert_allclose(array, alone.model.state()[name], atol=1e-4)


def test_a_live_run_is_locked_and_a_killed_one_is_not(start, train, run_ranks):
    def status(*options):
        return run_ranks(1, "-m", "distnet", "status", "run", *options).stdout

    job = start(ENDLESS)
    wait_until(lambda: saved_step() and status_of(RUN).seconds_left)
    with pytest.raises(dn.Refused, match="Another job is using run"):
        train(ENDLESS, fresh=True)
    live = json.loads(status("--json"))
    assert (live["state"], live["pid"], live["total_steps"]) == ("running", job.pid, 1000000)
    assert min(live["step"], live["samples_per_s"]) > 0
    assert "time left" in status_of(RUN).as_text()

    job.kill()
    job.wait()
    assert status().startswith("failed at step")
    steps = saved_step() + 1
    train(f"train.steps={steps}")
    assert status_of(RUN).as_text().startswith(f"finished at step {steps} of {steps}\n")


@pytest.mark.forks
def test_a_folder_without_a_run_has_no_status(run_ranks):
    result = run_ranks(1, "-m", "distnet", "status", "nowhere", code=2)
    assert result.stderr.startswith("nowhere is not a run's folder.")


def test_workers_restart_after_a_failure_and_start_afresh_only_once(start, train):
    train("train.steps=1")
    job = start(ENDLESS, "--workers=2", "--max-restarts=1", "--fresh")
    wait_until(lambda: saved_step() > 1)
    os.kill(ranks_of(job)[-1], signal.SIGKILL)
    assert any("Restart 1 of 1" in line for line in job.stderr)
    assert next(job.stderr).startswith("Resuming from run/checkpoints/")
    os.kill(ranks_of(job)[0], signal.SIGKILL)
    assert job.wait(60) == 1
    assert [path.name for path in Path().glob("run.*")] == ["run.old-1"]


def test_killed_runs_end_as_an_undisturbed_one_does(run_ranks, device):
    settings = (f"device={device}", "engine.deterministic=true", "comm.share_gpus=true")
    options = ("--kills=3", "--seed=1", "model.widths=[8]", *settings)
    result = run_ranks(1, "-m", "benchmarks.kills", *options, env=environment())
    assert "3 of 3 reruns are identical" in result.stdout
