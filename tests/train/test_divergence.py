"""A run whose loss or final model is not finite has failed, and saves no model."""

import json

import pytest

pytestmark = pytest.mark.forks

RUN = ("train", "digits.yaml", "precision=fp32", "comm.share_gpus=true", "out=run")

STALLED = "from step 2 on, every step has been skipped as not finite"

# No output depends on this variable, so every loss stays finite.
SPOILED_MODEL = """
import distnet as dn

class Net(dn.nn.Module):
    def __init__(self):
        self.head = dn.nn.Linear(64, 10)
        self.growing = dn.Variable(1e30)

    def __call__(self, x):
        if dn.context().training:
            self.growing.assign(self.growing * 1e30)
        return self.head(dn.functions.flatten(x))
"""

WITHOUT_VALIDATION = """
import dataclasses
import distnet as dn
from distnet.cli import main

digits = dn.data.SOURCES["digits"]()
nothing = dn.data.Split(digits.val.inputs[:0], digits.val.labels[:0])
dn.data.SOURCES["digits"] = lambda: dataclasses.replace(digits, val=nothing)
main()
"""


@pytest.mark.parametrize(
    ("ranks", "overrides", "symptom", "steps"),
    [
        (1, "optimizer.lr=1e30 train.steps=1000", STALLED, range(10, 30)),
        (2, "optimizer.lr=1e30 train.steps=1", "the validation loss is nan at step 1", [1]),
        (1, "model=net.py:Net train.steps=2", "the model's growing is not finite at step 2", [2]),
    ],
    ids=["training loss", "validation loss", "model"],
)
def test_a_diverged_run_fails_with_one_message(
    run_ranks, device, tmp_path, ranks, overrides, symptom, steps
):
    (tmp_path / "net.py").write_text(SPOILED_MODEL)
    result = run_ranks(ranks, "-m", "distnet", *RUN, f"device={device}", *overrides.split(), code=1)
    assert result.stderr.count(f"Training diverged: {symptom}.") == 1
    assert "Traceback" not in result.stderr
    assert result.stdout == ""
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["state"] == "failed"
    assert summary["steps"] in steps
    assert symptom in summary["error"]
    assert not (tmp_path / "run/model.safetensors").exists()
    assert not any((tmp_path / "run/checkpoints").iterdir())


def test_having_no_validation_samples_is_not_divergence(run_ranks, device, tmp_path):
    result = run_ranks(1, "-c", WITHOUT_VALIDATION, *RUN, f"device={device}", "train.steps=1")
    assert "There are no validation samples." in result.stdout
    assert "nan" not in result.stderr
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["state"], summary["val_samples"], summary["val_loss"]) == ("finished", 0, None)
