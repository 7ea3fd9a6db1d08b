"""Faults while saving end the run with a clear message, and cost no earlier checkpoint."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import distnet as dn
from distnet import functions as F
from distnet.formats.checkpoint import read_checkpoint
from tests.train.conftest import SMALL, contents

RUN = Path("run")
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")

DRIFTING = """
import distnet as dn

class Net(dn.nn.Module):
    def __init__(self, widths):
        self.head = dn.nn.Linear(64, 10)
        self.own = dn.Variable(0.0)

    def __call__(self, x):
        if dn.context().training:
            is_late = dn.context().step >= 5
            self.own.assign(dn.functions.where(is_late, float(dn.comm.world().rank), 0.0))
        return self.head(dn.functions.flatten(x))
"""


def saved_steps():
    return [read_checkpoint(path).step for path in sorted((RUN / "checkpoints").iterdir())]


def with_own_mounts(script):
    """A launcher that runs a shell script, in which "$@" is the job, with mounts of its own."""
    try:
        subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "none", "."], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this user cannot mount a file system in a namespace")
    return *OWN_MOUNTS, "sh", "-c", script, "sh"


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["checkpoint.keep=1000"], id="checkpoint"),
        pytest.param(["checkpoint.every=null", "train.log_every=1"], id="metrics"),
    ],
)
def test_a_full_disk_fails_the_run_and_it_goes_on_once_there_is_room(start, train, overrides):
    train("train.steps=4")
    RUN.rename("before")
    size = sum(map(len, contents(Path("before")).values())) + 100_000
    launcher = with_own_mounts(
        f"mkdir run && mount -t tmpfs -o size={size} none run && cp -a before/. run && "
        'mpirun -n 2 "$@"; code=$?; cp -a run after; exit $code'
    )
    job = start("train.steps=1000000", *overrides, launcher=launcher)
    errors = job.communicate(timeout=120)[1]
    assert job.returncode == 1
    assert len(re.findall(r"Cannot \w+ run/\S+: No space left on device", errors)) == 1
    assert "Traceback" not in errors

    Path("after").replace(RUN)
    assert saved_steps()[0] == 4
    steps = saved_steps()[-1] + 1
    assert train(f"train.steps={steps}").summary["steps"] == steps


def test_a_read_only_run_is_refused_unless_it_is_finished(start, train):
    train()
    before = contents(RUN)
    launcher = with_own_mounts('mount --bind -o ro run run && "$@"')
    finished = start(launcher=launcher)
    assert "already finished" in finished.communicate(timeout=60)[1]
    longer = start("train.steps=20", launcher=launcher)
    assert longer.communicate(timeout=60)[1].startswith("Cannot write the run to run: Read-only")
    assert (finished.returncode, longer.returncode, contents(RUN)) == (0, 2, before)


def test_only_rank_0_needs_to_see_the_folder(train, run_ranks, tmp_path):
    train("train.steps=4")
    Path("elsewhere").mkdir()
    job = ("-m", "distnet", "train", *SMALL)
    second = (":", "-n", "1", "-wdir", tmp_path / "elsewhere", sys.executable, *job)
    errors = run_ranks(2, *job, *second, env={"TMPDIR": str(tmp_path)}).stderr
    [local] = re.findall(r"Rank 2 on \S+ cannot write to run/logs, so it logs to (\S+)", errors)
    assert "Resuming from" in Path(local).read_text()
    assert saved_steps() == [4, 8, 12]
    assert not any(Path("elsewhere").iterdir())


def test_replicas_that_drift_apart_are_not_saved(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(DRIFTING)
    job = start("model=net.py:Net", "checkpoint.keep=1", "--workers=2")
    errors = job.communicate(timeout=120)[1]
    assert errors.count("at step 8, the weights of rank 1 differ from those of rank 0") == 1
    assert (job.returncode, saved_steps()) == (1, [4])


class Spoiling(dn.nn.Module):
    """The eighth step sets a variable to ``value``, which is ``harmful`` to the loss or not."""

    def __init__(self, value, harmful):
        self.head = dn.nn.Linear(64, 10)
        self.gain = dn.Variable(1.0)
        self.value, self.harmful = value, harmful

    def __call__(self, x):
        logits = self.head(F.flatten(x))
        if self.harmful:
            logits = logits * self.gain * self.gain
        # After its use, so that the step which spoils the gain is itself sound, and is taken.
        if dn.context().training:
            self.gain.assign(F.where(dn.context().step == 7, self.value, self.gain))
        return logits


@pytest.mark.parametrize(
    ("value", "harmful", "symptom"),
    [
        (float("inf"), False, "the model's gain is not finite at step 8"),
        (1e30, True, "from step 9 on, every step has been skipped"),
    ],
    ids=["not finite", "finite but hopeless"],
)
def test_a_spoiled_state_never_replaces_a_good_checkpoint(train, value, harmful, symptom):
    with pytest.raises(dn.Failed, match=symptom):
        train("train.steps=40", "checkpoint.keep=1", model=Spoiling(value, harmful))
    assert saved_steps() == [4]


def test_h5py_is_not_imported_before_a_checkpoint_is_due(run_ranks):
    errors = run_ranks(1, "-X", "importtime", "-m", "distnet", "train", *SMALL).stderr
    assert errors.index("step 1/12") < errors.index("h5py")
