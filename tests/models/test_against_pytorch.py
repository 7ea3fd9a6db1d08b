"""Each model computes what the same network does in PyTorch, and can learn a batch by heart."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn as layers

import distnet as dn
from benchmarks import peer, zoo_peers
from distnet import functions as F
from distnet import models, optim
from tests.models.test_zoo import channels_last_state

CLASSES = 4
SAMPLES = 4
MAX_STEPS = 300


class ChannelsLast(layers.Module):
    def forward(self, x):
        return x.movedim(1, -1)


def lenet():
    features = [layers.Conv2d(1, 6, 5, padding=2), layers.ReLU(), layers.MaxPool2d(2)]
    features += [layers.Conv2d(6, 16, 5), layers.ReLU(), layers.MaxPool2d(2)]
    dense = [layers.Linear(400, 120), layers.ReLU(), layers.Linear(120, 84), layers.ReLU()]
    head = layers.Linear(84, CLASSES)
    return layers.Sequential(*features, ChannelsLast(), layers.Flatten(), *dense, head)


def vgg11():
    features, inputs = layers.Sequential(), 3
    for stage in [[4], [8], [16, 16], [32, 32], [32, 32]]:
        for outputs in stage:
            convolution = layers.Conv2d(inputs, outputs, 3, padding=1)
            features.extend([convolution, layers.BatchNorm2d(outputs), layers.ReLU()])
            inputs = outputs
        features.append(layers.MaxPool2d(2))
    dense = [layers.Linear(64, 32), layers.ReLU(), layers.Identity()]
    dense += [layers.Linear(32, 32), layers.ReLU(), layers.Identity(), layers.Linear(32, CLASSES)]
    classifier = layers.Sequential(*dense)
    return zoo_peers.named(features=features, flatten=layers.Flatten(), classifier=classifier)


def resnet(body, channels, depths):
    stages = [(channels << number, depth) for number, depth in enumerate(depths)]
    return peer.Workload(body, 4, stages, 64, CLASSES, SAMPLES).model()


class Pair(NamedTuple):
    ours: Callable
    theirs: Callable
    shape: tuple
    has_same_names: bool = True


VGG = {"batch_norm": True, "width": 4, "hidden": 32, "dropout": 0}
VIT = {"patch": 4, "width": 16, "depth": 2, "heads": 2}
PAIRS = {
    "lenet": Pair(models.lenet, lenet, (28, 28, 1), has_same_names=False),
    "vgg11": Pair(partial(models.vgg11, **VGG), vgg11, (32, 64, 3)),
    "resnet34": Pair(
        partial(models.resnet34, width=4),
        partial(resnet, peer.basic, 4, [3, 4, 6, 3]),
        (32, 32, 3),
        has_same_names=False,
    ),
    "resnet101": Pair(
        partial(models.resnet101, width=4),
        partial(resnet, peer.bottleneck, 16, [3, 4, 23, 3]),
        (32, 32, 3),
        has_same_names=False,
    ),
    "mobilenet_v2": Pair(
        partial(models.mobilenet_v2, dropout=0),
        partial(zoo_peers.mobilenet_v2, CLASSES, dropout=0),
        (32, 32, 3),
    ),
    "vit": Pair(
        partial(models.vit, **VIT), partial(zoo_peers.Transformer, 12, CLASSES, **VIT), (12, 12, 3)
    ),
    "unet2d": Pair(
        partial(models.unet, widths=(8, 8, 16)),
        partial(zoo_peers.UNet, 2, 3, CLASSES, (8, 8, 16)),
        (8, 4, 3),
    ),
    "unet3d": Pair(
        partial(models.unet, widths=(8, 16)),
        partial(zoo_peers.UNet, 3, 1, CLASSES, (8, 16)),
        (2, 4, 6, 1),
    ),
}


def batch(name):
    random, shape = np.random.default_rng(0), (SAMPLES, *PAIRS[name].shape)
    dense_labels = random.integers(0, CLASSES, shape[:-1])
    return random.normal(size=shape), dense_labels if "unet" in name else np.arange(SAMPLES)


@pytest.mark.parametrize("name", PAIRS)
def test_outputs_gradients_and_statistics_match_pytorch(name):
    """In FP64, since batch norm over a few values lets rounding grow from layer to layer."""
    pair, (inputs, labels) = PAIRS[name], batch(name)
    torch.manual_seed(0)
    ours, theirs = pair.ours(pair.shape, CLASSES), pair.theirs()
    for parameter in theirs.parameters():
        # Offsets of 0 and scales of 1 would hide a mix-up among them.
        parameter.data += 0.02 * torch.randn_like(parameter)
    for variable, value in zip(ours.variables().values(), channels_last_state(theirs), strict=True):
        variable.assign(value.contiguous().numpy())
    if pair.has_same_names:
        assert list(ours.parameters()) == [key for key, _ in theirs.named_parameters()]

    def loss_and_logits():
        logits = ours(dn.tensor(inputs, "float64"))
        return F.cross_entropy(logits, labels).mean(), logits

    (_, logits), gradients = dn.value_and_grad(loss_and_logits, ours.parameters())()
    expected = theirs.double()(torch.tensor(inputs).movedim(-1, 1))
    layers.functional.cross_entropy(expected, torch.tensor(labels)).backward()

    np.testing.assert_allclose(logits.numpy(), expected.detach().movedim(1, -1), atol=1e-6)
    for (key, found), parameter in zip(gradients.items(), theirs.parameters(), strict=True):
        is_filters = parameter.ndim > 3
        wanted = (parameter.grad.movedim(1, -1) if is_filters else parameter.grad).numpy()
        assert np.abs(found.numpy() - wanted).max() < 1e-5 * np.abs(wanted).max() + 1e-9, key
    for found, wanted in zip(ours.state().values(), channels_last_state(theirs), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", PAIRS)
def test_a_compiled_step_learns_one_batch_by_heart(name, device):
    model, (inputs, labels) = PAIRS[name].ours(PAIRS[name].shape, CLASSES), batch(name)
    model.reseed(0)
    optimizer = optim.Adam(model.parameters(), lr=1e-2 if "unet" in name else 3e-3)
    scaler = dn.LossScaler(256)

    @dn.jit
    def step(inputs, labels):
        def mean_loss():
            return F.cross_entropy(model(inputs), labels).mean()

        loss, gradients = dn.value_and_grad(mean_loss, model.parameters(), scaler.scale)()
        scaler.step(optimizer, gradients)
        return loss

    with dn.using(precision="auto"):
        assert step(inputs, labels).item() > 1
        assert any(step(inputs, labels).item() < 0.05 for _ in range(MAX_STEPS))
