"""Trains small models on the examples' tasks, and saves their first and last weights."""

import runpy
from pathlib import Path

import numpy as np

import distnet as dn
from distnet import functions as F
from distnet import nn

EXAMPLES = Path(__file__).parents[3] / "examples"
SHAPE, BATCH, STEPS, RATE = (4, 4, 3), 10, 3, 0.1
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.random((30, *SHAPE), np.float32)
LABELS = RANDOM.integers(0, 3, 30)
PAIRS = list(zip(IMAGES, LABELS, strict=True))
SEQUENCES = [{"tokens": RANDOM.integers(0, 7, length)} for length in RANDOM.integers(1, 14, 30)]


def example(folder, name):
    return runpy.run_path(str(EXAMPLES / folder / "task.py"))[name]


def dense(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


class Denoiser(nn.Module):
    shape = SHAPE

    def __init__(self):
        self.net = dense(48, 48)

    def __call__(self, x, time):
        return self.net(x + time.reshape(-1, 1, 1, 1)).reshape(*x.shape)


class Generator(nn.Module):
    def __init__(self):
        self.net = dense(5, 48)

    def __call__(self, noise):
        return self.net(noise).reshape(-1, *SHAPE)


class Parts(nn.Module):
    latent = 5

    def __init__(self, **parts):
        vars(self).update(parts)


class Masked(dn.Task):
    def loss(self, model, batch):
        logits = model.head(model.embedding(batch["tokens"]))
        losses = -(F.log_softmax(logits) * F.one_hot(batch["tokens"], 7)).sum(axis=-1)
        return dn.Loss(losses, weights=batch["tokens_mask"], metrics={"token": batch["tokens"]})


def teacher():
    """Its dropout would change the result if it were in training mode."""
    model = nn.Sequential(*dense(48, 3), nn.Dropout(0.5)).eval()
    model.freeze()
    return model


SGD = {"name": "sgd", "lr": RATE, "momentum": 0}
CASES = {
    "diffusion": lambda: (example("diffusion", "Diffusion")(sampling_steps=2), Denoiser(), PAIRS),
    "gan": lambda: (
        example("gan", "Adversarial")(),
        Parts(discriminator=dense(48, 1), generator=Generator()),
        PAIRS,
    ),
    "simclr": lambda: (
        example("simclr", "SimCLR")(),
        Parts(encoder=dense(48, 6), projector=nn.Linear(6, 4), probe=nn.Linear(6, 3)),
        PAIRS,
    ),
    "distillation": lambda: (
        example("distillation", "Distillation")(),
        Parts(student=dense(48, 3), teacher=teacher()),
        PAIRS,
    ),
    "masked": lambda: (
        Masked(),
        Parts(embedding=nn.Embedding(7, 4), head=nn.Linear(4, 7)),
        SEQUENCES,
    ),
}


def train(name, out, *overrides, **options):
    task, model, samples = CASES[name]()
    turns = {"discriminator": SGD, "generator": SGD}
    config = {"optimizers": turns} if name == "gan" else {"optimizer": SGD}
    config["train"] = {"steps": STEPS, "batch_size": BATCH, "norm_group": 1, "log_every": 1}
    settings = ["device=cpu", "precision=fp32", f"out={out}", *overrides]
    data = samples, samples[3:16]
    return dn.train(config, settings, model=model, data=data, task=task, **options)


if __name__ == "__main__":
    for name in CASES:
        train(name, name)
