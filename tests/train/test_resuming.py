"""A second job on a run's folder goes on, says that all is done, or is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import distnet as dn
from benchmarks.kills import outcome_of
from distnet.formats.checkpoint import read_checkpoint
from distnet.formats.safetensors import load_model
from tests.train.conftest import contents

RUN = Path("run")
FINISHED = {}


@pytest.fixture
def finished(train, tmp_path_factory):
    """Puts the finished small run in the scratch folder, and gives its files."""
    if not FINISHED:
        train()
        FINISHED["folder"] = shutil.copytree(RUN, tmp_path_factory.mktemp("finished") / "run")
    shutil.copytree(FINISHED["folder"], RUN, dirs_exist_ok=True)
    return contents(RUN)


def checkpoint(step):
    return RUN / "checkpoints" / f"step-{step:08d}.h5"


def checkpoint_names():
    return sorted(path.name for path in (RUN / "checkpoints").iterdir())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)
    return bytes(content)


def test_a_finished_run_says_so_and_changes_nothing(train, finished, capsys):
    result = train("train.log_every=1", "precision=bf16")
    assert "already finished" in capsys.readouterr().err
    assert contents(RUN) == finished
    assert result.summary == json.loads(finished["summary.json"])
    for name, array in load_model(RUN / "model.safetensors")[0].items():
        np.testing.assert_array_equal(result.model.state()[name], array)


@pytest.mark.parametrize(
    ("change", "shown", "can_be_accepted"),
    [
        ("optimizer.lr=0.3", "optimizer.lr: 0.1 -> 0.3", True),
        ("optimizer=adamw", "optimizer.name: sgd -> adamw", True),
        ("train.seed=1", "train.seed: 0 -> 1", True),
        ("data.augment=[]", 'data.augment: [{"cutout"', True),
        ("model.widths=[4]", "model.widths: [8] -> [4]", False),
        ("train.steps=5", "has taken 12 steps, more than the 5", False),
    ],
)
def test_a_change_to_the_result_is_refused_with_the_ways_on(
    train, finished, change, shown, can_be_accepted
):
    with pytest.raises(dn.Refused, match=r"out=PATH.*--fresh") as refusal:
        train(change, accept_changes=not can_be_accepted)
    assert shown in str(refusal.value)
    assert ("--accept-changes" in str(refusal.value)) == can_be_accepted
    assert contents(RUN) == finished


def test_an_edit_of_the_run_s_own_config_is_a_change_too(finished):
    config = RUN / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.1", "lr: 0.3"))
    with pytest.raises(dn.Refused, match=r"optimizer\.lr: 0\.1 -> 0\.3"):
        dn.train(config)


def test_an_accepted_change_goes_on_from_the_checkpoint(train, finished, capsys):
    train("optimizer=adamw", "train.steps=14", accept_changes=True)
    assert "Accepted a change to optimizer.name" in capsys.readouterr().err
    optimizer = read_checkpoint(checkpoint(14)).arrays["optimizer"]
    assert (optimizer["steps"], optimizer["updates"]) == (14, 2)
    assert train("optimizer=adamw", "train.steps=14").summary["steps"] == 14


def test_a_fresh_start_keeps_the_old_run(train, finished):
    Path("run.old-1").mkdir()
    assert train("train.steps=2", "train.seed=1", fresh=True).summary["steps"] == 2
    assert contents(Path("run.old-2")) | {".lock": b""} == finished
    assert checkpoint_names() == ["step-00000002.h5"]


def test_more_steps_in_another_precision_need_no_flag(train, finished):
    train("train.steps=20", "precision=fp16", "train.loss_scale.initial=512", "checkpoint.keep=2")
    metrics = (RUN / "metrics.jsonl").read_bytes()
    assert metrics.startswith(finished["metrics.jsonl"])
    assert json.loads(metrics.splitlines()[-2])["loss_scale"] == 512
    assert checkpoint_names() == ["step-00000016.h5", "step-00000020.h5"]


def test_damaged_checkpoints_are_reported_passed_over_and_kept(train, finished, capsys):
    wanted = outcome_of(RUN)
    (RUN / "summary.json").unlink()
    flipped, truncated = flip_a_bit(checkpoint(12)), checkpoint(8).read_bytes()[:1000]
    checkpoint(8).write_bytes(truncated)
    checkpoint(2).write_bytes(b"rotten")

    train("checkpoint.keep=1")
    messages = capsys.readouterr().err
    assert f"{checkpoint(12)} is damaged, and is passed over: its content" in messages
    assert f"{checkpoint(8)} is damaged, and is passed over: it has 1,000 bytes" in messages
    assert f"Resuming from {checkpoint(4)}" in messages
    assert outcome_of(RUN) == wanted
    left = contents(RUN / "checkpoints")
    del left["step-00000012.h5"]
    assert left == {
        "step-00000002.h5": b"rotten",
        "step-00000008.h5.damaged-1": truncated,
        "step-00000012.h5.damaged-1": flipped,
    }


def test_a_finished_run_without_checkpoints_is_not_trained_over(train, finished):
    shutil.rmtree(RUN / "checkpoints")
    with pytest.raises(dn.Refused, match="no sound checkpoint"):
        train("train.steps=20")
    assert (RUN / "model.safetensors").read_bytes() == finished["model.safetensors"]


class Worsening(dn.nn.Module):
    """Its validation loss is least after 22 steps, which is the second evaluation."""

    def __init__(self):
        self.head = dn.nn.Linear(64, 10)
        self.age = dn.Variable(0.0)

    def __call__(self, x):
        logits = self.head(dn.functions.flatten(x))
        if dn.context().training:
            self.age.assign(self.age + 1)
            return logits
        return logits + (self.age - 22) * (self.age - 22) * dn.tensor(np.eye(10, dtype="f4")[0])


def test_the_best_model_and_the_patience_survive_a_resume(train, capsys):
    settings = ("train.early_stopping=2", "train.best_by=val_loss")
    assert not train(*settings, "train.steps=33", model=Worsening()).summary["stopped_early"]
    summary = train(*settings, "train.steps=99", model=Worsening()).summary
    assert (summary["steps"], summary["stopped_early"], summary["best"]["step"]) == (44, True, 22)
    arrays, description = load_model(RUN / "best.safetensors")
    assert (arrays["age"], description["evaluation"]) == (22, summary["best"])

    assert train(*settings, "train.steps=99", model=Worsening()).summary == summary
    assert "already finished" in capsys.readouterr().err
    patient = train(*settings, "train.steps=99", "train.early_stopping=3", model=Worsening())
    assert patient.summary["steps"] == 55


def test_a_model_file_may_move_but_not_change_on_the_way(train):
    source = "from distnet.models import convnet as net\n"
    other = f"""{source}make = net
def net(shape, classes, *, widths=(8,)):
    model = make(shape, classes, widths=widths)
    model.layers.append(abs)
    return model"""
    for folder, text in {"first": source, "copy": source, "other": other}.items():
        Path(folder).mkdir()
        Path(folder, "net.py").write_text(text)
    train("model=first/net.py:net", "train.steps=2")
    with pytest.raises(dn.Refused, match="computes something else"):
        train("model=other/net.py:net", "train.steps=4")
    assert train("model=copy/net.py:net", "train.steps=4").summary["steps"] == 4
