"""All back ends, with and without their libraries, train the same model."""

import numpy as np
import pytest

import distnet as dn
from distnet.formats.safetensors import load_model
from tests.variants import VARIANTS

pytestmark = pytest.mark.forks

STEPS = 20
RUN = ("precision=fp32", "schedule=constant", "comm.share_gpus=true", "out=run")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The weights after all the steps on the CPU."""
    overrides = [
        *RUN,
        "device=cpu",
        f"train.steps={STEPS}",
        f"out={tmp_path_factory.mktemp('cpu')}",
    ]
    return dn.train("digits.yaml", overrides).model.state()


def train(run_ranks, variant, ranks=1, steps=STEPS):
    command = ("train", "digits.yaml", *RUN, *variant.overrides, f"train.steps={steps}")
    return run_ranks(ranks, "-m", "distnet", *command, env=variant.env).stderr


def assert_agrees(run, expected):
    found, _ = load_model(run / "model.safetensors")
    assert found.keys() == expected.keys()
    for name, weights in expected.items():
        np.testing.assert_allclose(found[name], weights, rtol=0, atol=1e-3, err_msg=name)


def test_twenty_steps_give_the_same_weights(variant, expected, run_ranks, tmp_path):
    errors = train(run_ranks, variant)
    assert_agrees(tmp_path / "run", expected)
    assert errors.count("interpreted with NumPy") == ("CC" in variant.env)


@pytest.mark.parametrize(
    "choice", ["conv_algorithm=heuristic", "conv_algorithm=least_memory", "workspace=0"]
)
def test_each_way_to_choose_convolutions_gives_the_same_weights(device, choice, expected, tmp_path):
    own = f"device={device}", f"engine.{choice}", f"train.steps={STEPS}", f"out={tmp_path}/run"
    dn.train("digits.yaml", [*RUN, *own])
    assert_agrees(tmp_path / "run", expected)


@pytest.mark.parametrize("name", ["cpu_no_compiler", "opencl"])
def test_two_ranks_give_the_weights_of_one(name, expected, run_ranks, tmp_path):
    VARIANTS[name].open()
    errors = train(run_ranks, VARIANTS[name], ranks=2)
    assert_agrees(tmp_path / "run", expected)
    assert errors.count("interpreted with NumPy") == (name == "cpu_no_compiler")


@pytest.mark.parametrize("name", ["opencl", "cuda"])
def test_a_run_moves_from_one_back_end_to_another(name, expected, run_ranks, tmp_path):
    VARIANTS[name].open()
    train(run_ranks, VARIANTS["cpu"], steps=5)
    errors = train(run_ranks, VARIANTS[name], steps=12)
    assert "Resuming from run/checkpoints/step-00000005" in errors
    errors = train(run_ranks, VARIANTS["cpu"])
    assert "Resuming from run/checkpoints/step-00000012" in errors
    assert_agrees(tmp_path / "run", expected)
