"""What runs on a cluster are compared with."""

import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import distnet as dn

TWENTY_STEPS = "digits.yaml", "train.steps=20", "precision=fp32", "device=cpu"
MODEL = f"{Path(__file__).with_name('programs')}/unhurried.py:convnet"
# It cannot end before a test has disturbed it, and with a constant rate it can be cut short.
ENDLESS = (
    *("digits.yaml", f"model.name={MODEL}", "model.widths=[8]", "model.dropout=0.1"),
    *("schedule=constant", "device=cpu", "train.exact=true"),
    *("train.steps=100000000", "checkpoint.every=10"),
)


def newest_step(folder):
    return max((int(path.stem[5:]) for path in folder.rglob("step-*.h5")), default=0)


def model_file(run):
    """Its bytes, but for the digest of the tracer, which includes the number of ranks."""
    return re.sub(rb"(tracer\W+)\w+", rb"\1", (run / "model.safetensors").read_bytes(), count=1)


def undisturbed(steps, out):
    """The model file of one process that takes so many steps of the endless run."""
    dn.train(ENDLESS[0], [*ENDLESS[1:], f"train.steps={steps}", f"out={out}"])
    return model_file(out)


@pytest.fixture(scope="session")
def assert_as_alone(tmp_path_factory):
    """Checks that a run of twenty steps has the weights that one process gets, to 1e-4."""
    out = tmp_path_factory.mktemp("alone")
    dn.train(TWENTY_STEPS[0], [*TWENTY_STEPS[1:], f"out={out}"])
    wanted = load_file(out / "model.safetensors")

    def check(run):
        found = load_file(run / "model.safetensors")
        assert found.keys() == wanted.keys()
        difference = max(np.abs(found[name] - wanted[name]).max() for name in wanted)
        print(f"The largest difference is {difference:.1e}.")
        assert difference < 1e-4

    return check
