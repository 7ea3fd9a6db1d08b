"""The examples' tasks and a masked loss take the same steps as their mathematics in PyTorch."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn import functional as T

import distnet as dn
from distnet import functions as F
from distnet.core.jit import plan_step
from distnet.core.random import skip_draws
from distnet.training.forward_backward import DRAWS_PER_TURN
from tests.tasks.programs import parity
from tests.tasks.programs.parity import BATCH, CASES, IMAGES, LABELS, RATE, SEQUENCES, STEPS

pytestmark = pytest.mark.forks

each_case = pytest.mark.parametrize("name", CASES)


def drawn(step, function, turn=0):
    """The tensors that ``function`` draws at the start of an optimizer's turn."""
    kept = []

    def draw():
        skip_draws(turn * DRAWS_PER_TURN)
        for x in function():
            kept.append(dn.Variable.zeros(x.shape))
            kept[-1].assign(x)

    device = dn.device("cpu")
    with dn.using(device=device, seed=0, step=dn.tensor(step), training=True):
        device.load(plan_step(draw)).run()
    return [torch.tensor(x.numpy()) for x in kept]


def linear(weights, name, x):
    return T.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def dense(weights, name, x):
    return linear(weights, f"{name}.3", linear(weights, f"{name}.1", x.flatten(1)).tanh())


def diffusion(weights, rows, step):
    images = torch.tensor(IMAGES[rows])
    time, noise = drawn(step, lambda: [F.uniform((BATCH,)), F.normal(tuple(images.shape))])
    time = time.reshape(-1, 1, 1, 1)
    signal, spread = (time * math.pi / 2).cos(), (time * math.pi / 2).sin()
    velocity = dense(weights, "net", signal * images + spread * noise + time)
    yield "", T.mse_loss(velocity, (signal * noise - spread * images).flatten(1))


def gan(weights, rows, step):
    def score_of_fakes(turn):
        [noise] = drawn(step, lambda: [F.normal((BATCH, 5))], turn)
        return dense(weights, "discriminator", dense(weights, "generator.net", noise))

    real, ones = dense(weights, "discriminator", torch.tensor(IMAGES[rows])), torch.ones(BATCH, 1)
    on_fakes = T.binary_cross_entropy_with_logits(score_of_fakes(0), 0 * ones)
    yield "discriminator", T.binary_cross_entropy_with_logits(real, ones) + on_fakes
    yield "generator", T.binary_cross_entropy_with_logits(score_of_fakes(1), ones)


def simclr(weights, rows, step):
    task, images = CASES["simclr"]()[0], dn.tensor(IMAGES[rows])
    views = drawn(step, lambda: [task.view(images), task.view(images)])
    features = dense(weights, "encoder", torch.cat(views))
    projected = T.normalize(linear(weights, "projector", features))
    logits = (projected @ projected.T / 0.2).masked_fill(torch.eye(2 * BATCH) > 0, -math.inf)
    contrastive = T.cross_entropy(logits, torch.arange(2 * BATCH).roll(BATCH))
    probed = linear(weights, "probe", features[:BATCH].detach())
    yield "", contrastive + T.cross_entropy(probed, torch.tensor(LABELS[rows]))


def distillation(weights, rows, step):
    student, teacher = (
        dense(weights, x, torch.tensor(IMAGES[rows])) for x in ("student", "teacher")
    )
    soft = T.kl_div((student / 4).log_softmax(1), (teacher / 4).softmax(1), reduction="batchmean")
    yield "student", 0.1 * T.cross_entropy(student, torch.tensor(LABELS[rows])) + 0.9 * 16 * soft


def masked(weights, rows, step):
    tokens = torch.tensor(np.concatenate([SEQUENCES[row]["tokens"] for row in rows]))
    yield "", T.cross_entropy(linear(weights, "head", weights["embedding.weight"][tokens]), tokens)


@pytest.fixture(scope="module")
def in_pytorch():
    """For each case, the last weights and the loss of each step."""
    found = {}
    for name, case in CASES.items():
        model = case()[1]
        model.reseed(0)
        weights = {key: torch.tensor(x, requires_grad=True) for key, x in model.state().items()}
        losses = [0.0] * STEPS
        for step in range(STEPS):
            rows = dn.data.Sampler(len(IMAGES), BATCH).indices(step)
            for prefix, loss in globals()[name](weights, rows, step):
                own = [x for key, x in weights.items() if key.startswith(prefix)]
                for weight, gradient in zip(own, torch.autograd.grad(loss, own), strict=True):
                    weight.data -= RATE * gradient
                losses[step] += loss.item()
        found[name] = {key: x.detach().numpy() for key, x in weights.items()}, losses
    return found


def lines_of(run):
    return list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))


def assert_matches(run, weights, losses):
    trained = load_file(run / "model.safetensors")
    assert trained.keys() == weights.keys()
    for key, expected in weights.items():
        np.testing.assert_allclose(trained[key], expected, atol=1e-5, err_msg=f"{run.name} {key}")
    logged = [line["loss"] for line in lines_of(run) if "loss" in line]
    assert logged == pytest.approx(losses, rel=1e-4)


@each_case
def test_one_rank_matches_pytorch(name, in_pytorch, tmp_path, device):
    parity.train(name, tmp_path / name, f"device={device}", "engine.deterministic=true")
    assert_matches(tmp_path / name, *in_pytorch[name])


@pytest.mark.parametrize("setting", ["train.micro_batch=4", "train.exact=true"])
@each_case
def test_a_batch_in_pieces_matches_pytorch_or_is_refused(name, setting, in_pytorch, tmp_path):
    if name == "simclr":
        with pytest.raises(dn.Refused, match="gather_batch needs all samples"):
            parity.train(name, tmp_path / name, setting)
        return
    parity.train(name, tmp_path / name, setting)
    assert_matches(tmp_path / name, *in_pytorch[name])


def test_three_ranks_match_pytorch_and_score_as_one_does(in_pytorch, run_ranks, tmp_path):
    run_ranks(3, parity.__file__)
    for name in CASES:
        assert_matches(tmp_path / name, *in_pytorch[name])
        alone = parity.train(name, tmp_path / "alone" / name).summary
        scores = {key: value for key, value in alone.items() if key.startswith("val_")}
        assert scores["val_samples"] == 13
        assert lines_of(tmp_path / name)[-1] == pytest.approx(
            {"step": 3, "epoch": 1} | scores, 1e-4
        )


def test_a_killed_run_resumes_with_the_same_bits(run_ranks, tmp_path):
    settings = "train.steps=5", "checkpoint.every=1"
    program = Path(parity.__file__).with_name("killed.py")
    endings = [run_ranks(1, program, *settings, code=None) for _ in range(len(CASES) + 1)]
    assert [ending.returncode for ending in endings] == [-9] * len(CASES) + [0]
    assert all("Resuming from" in ending.stderr for ending in endings[1:])
    for name in CASES:
        whole = parity.train(name, tmp_path / "whole" / name, *settings).model.state()
        np.testing.assert_equal(load_file(tmp_path / name / "model.safetensors"), whole)
