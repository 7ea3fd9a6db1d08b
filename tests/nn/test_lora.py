"""LoRA adapters compute, train and merge as peft's do."""

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import functions as F
from distnet import nn
from distnet.graph.dtypes import DType
from distnet.nn import lora

TOKENS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]], np.int32)


class Block(nn.Module):
    def __init__(self):
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 8, bias=False)

    def __call__(self, x):
        return x + self.down(F.relu(self.up(x)))


class Net(nn.Module):
    def __init__(self, is_tied=False):
        self.embedding = nn.Embedding(10, 8)
        self.blocks = [Block(), Block()]
        self.head = nn.Linear(8, 10, bias=False)
        if is_tied:
            self.head.weight = self.embedding.weight
        self.reseed(0)

    def __call__(self, tokens):
        x = self.embedding(tokens).astype("float32")
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class TorchNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(10, 8)
        self.blocks = torch.nn.ModuleList(
            torch.nn.ModuleDict(
                {"up": torch.nn.Linear(8, 16), "down": torch.nn.Linear(16, 8, bias=False)}
            )
            for _ in range(2)
        )
        self.head = torch.nn.Linear(8, 10, bias=False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = x + block.down(block.up(x).relu())
        return self.head(x)


def as_if_trained(model):
    random = np.random.default_rng(0)
    for layer in lora.adapters(model).values():
        layer.lora_B.weight.assign(random.normal(0, 0.2, layer.lora_B.weight.shape))


def loss_and_gradients(model):
    def loss_of(tokens):
        return (model(tokens).astype("float32") ** 2).mean()

    return dn.jit(dn.value_and_grad(loss_of, model.parameters()))(TOKENS)


def test_gradients_and_merged_weights_are_pefts():
    peft = pytest.importorskip("peft")
    ours, base = Net(), TorchNet()
    base.load_state_dict({name: torch.tensor(x) for name, x in ours.state().items()})
    lora.add_lora(ours, rank=2, alpha=5)
    as_if_trained(ours)
    theirs = peft.get_peft_model(
        base, peft.LoraConfig(r=2, lora_alpha=5, target_modules=["up", "down"])
    )
    trained = lora.trained_variables(ours)
    saved = {f"base_model.model.{name}": torch.tensor(x.numpy()) for name, x in trained.items()}
    assert saved.keys() == peft.get_peft_model_state_dict(theirs).keys()
    peft.set_peft_model_state_dict(theirs, saved)

    loss, gradients = loss_and_gradients(ours)
    wanted = theirs(torch.tensor(TOKENS)).square().mean()
    wanted.backward()
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-4)
    assert gradients.keys() == trained.keys()
    for name, gradient in gradients.items():
        peer = base.get_parameter(name.replace(".weight", ".default.weight"))
        np.testing.assert_allclose(gradient.numpy(), peer.grad, rtol=1e-3, atol=1e-5)

    merged, wanted_state = dict(lora.merged_state(ours)), theirs.merge_and_unload().state_dict()
    assert merged.keys() == wanted_state.keys()
    for name, value in merged.items():
        np.testing.assert_allclose(value, wanted_state[name], atol=1e-6)


def test_new_adapters_change_nothing_and_follow_from_the_seed():
    first, second, other = Net(), Net(), Net()
    before = first(dn.tensor(TOKENS)).numpy()
    for model, seed in (first, 1), (second, 1), (other, 2):
        with dn.using(seed=seed):
            lora.add_lora(model, rank=4)
    np.testing.assert_array_equal(first(dn.tensor(TOKENS)).numpy(), before)
    drawn = [model.blocks[0].up.lora_A.weight.numpy() for model in (first, second, other)]
    assert (drawn[0] == drawn[1]).all()
    assert (drawn[0] != drawn[2]).all()
    assert 0.5 * 8**-0.5 < np.abs(drawn[0]).max() <= 8**-0.5
    assert first.blocks[0].up.alpha == 8


def test_half_precision_base_stays_lazy_and_tied_and_trains_alike(device):
    full, half = Net(is_tied=True), Net(is_tied=True)
    lora.add_lora(full)
    lora.add_lora(half, dtype="bfloat16")
    assert dict(lora.merged_state(half)).keys() == Net(is_tied=True).state().keys()
    narrow = {name: x for name, x in half.variables().items() if x.dtype is DType.bfloat16}
    layers = [f"blocks.{number}.{name}" for number in (0, 1) for name in ("up", "down")]
    assert list(narrow) == [f"{name}.weight" for name in ("embedding", *layers)]
    assert not any(x.memory.is_made for x in narrow.values())
    assert half.head.weight is half.embedding.weight

    as_if_trained(full)
    as_if_trained(half)
    _, wanted = loss_and_gradients(full)
    with dn.using(precision="bf16"):
        _, found = loss_and_gradients(half)
    for name, gradient in wanted.items():
        error = np.linalg.norm(found[name].numpy() - gradient.numpy())
        assert error < 0.1 * np.linalg.norm(gradient.numpy())


def test_dropout_acts_on_the_adapter_in_training_alone():
    model, x = Net(), dn.tensor(np.ones((4, 8), np.float32))
    lora.add_lora(model, dropout=0.5)
    layer = model.blocks[0].up
    with dn.using(training=True):
        np.testing.assert_array_equal(layer(x).numpy(), F.linear(x, layer.weight, layer.bias))
        as_if_trained(model)
        dropped = layer(x).numpy()
    merged = x.numpy() @ layer.merged_weight().T + layer.bias.numpy()
    np.testing.assert_allclose(layer(x).numpy(), merged, atol=1e-5)
    assert np.abs(dropped - merged).max() > 0.01


def test_a_new_head_is_trained_in_full_precision_and_saved():
    model = Net()
    assert lora.trained_variables(model) == model.variables()
    model.new_parts = ("head",)
    lora.add_lora(model, targets=["*"], dtype="float16")
    assert "head" not in lora.adapters(model)
    assert model.parameters()["head.weight"].dtype is DType.float32
    assert lora.trained_variables(model).keys() == model.parameters().keys()


@pytest.mark.parametrize(
    ("targets", "chosen"),
    [
        (["up"], ["blocks.0.up", "blocks.1.up"]),
        (["blocks.1"], ["blocks.1.up", "blocks.1.down"]),
        (["head", "0.d*"], ["blocks.0.down", "head"]),
    ],
)
def test_targets_name_layers_by_their_ends_or_their_parts(targets, chosen):
    model = Net()
    lora.add_lora(model, targets=targets)
    assert list(lora.adapters(model)) == chosen


def test_a_model_without_blocks_is_adapted_up_to_its_head():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.Linear(8, 2))
    lora.add_lora(model)
    assert list(lora.adapters(model)) == ["0", "2"]
    with pytest.raises(ValueError, match="has LoRA adapters already"):
        lora.add_lora(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank is a whole number"),
        ({"alpha": -1}, "alpha is a number above 0"),
        ({"dropout": 1}, "less than 1"),
        ({"dtype": "int32"}, "held as floats"),
        ({"targets": "up"}, "as a list"),
        ({"targets": ["up", "dwon"]}, "dwon matches no dense layer.*down"),
        ({"targets": ["head"]}, "cannot adapt head, since its weight is tied"),
    ],
)
def test_bad_settings_are_explained_and_change_nothing(options, message):
    model = Net(is_tied=True)
    with pytest.raises((ValueError, TypeError), match=message):
        lora.add_lora(model, **options)
    assert model.parameters().keys() == Net(is_tied=True).variables().keys()
