"""`dn.train` takes a PyTorch module and its data as they are, and ends where PyTorch would."""

import copy
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler, default_collate

import distnet as dn
from distnet.data.sampler import Sampler
from distnet.formats.safetensors import load_model
from distnet.pytorch.source import Source

STEPS, BATCH, RATE = 3, 8, 0.1
NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.blocks = nn.ModuleList([nn.Linear(4 * 6 * 6, 12)])
        self.head = nn.Linear(12, 10)
        self.register_buffer("gain", torch.tensor(1.5), persistent=False)

    def forward(self, x):
        return self.head(self.blocks[0](self.stem(x).view(len(x), -1)).tanh() * self.gain)
"""
RANKS = """
import sys, torch, distnet as dn
from net import Net
from safetensors.torch import save_file
with dn.comm.job() as world:
    torch.manual_seed(world.rank)
    module = Net()
    module.stem.append(torch.nn.Dropout(0.2))
    train = {"steps": 3, "batch_size": 8, "norm_group": 4, "exact": True, "eval_every": None}
    dn.train({"data": "digits", "train": train, "device": "cpu", "out": sys.argv[1]}, model=module)
    save_file(module.state_dict(), f"{sys.argv[1]}{world.rank}.safetensors")

    train = {"steps": 2, "batch_size": 8, "shard": "parameters", "eval_every": None}
    out = f"{sys.argv[1]}-sharded"
    dn.train({"data": "digits", "train": train, "device": "cpu", "out": out}, model=module)
    save_file(module.state_dict(), f"{out}{world.rank}.safetensors")

    class Noting(torch.nn.Linear):
        def forward(self, x):
            if self.training:
                self.first.copy_(x[0].flatten())
            return super().forward(x.flatten(1))

    module, out = Noting(64, 10), f"{sys.argv[1]}-noting"
    module.register_buffer("first", torch.zeros(64))
    train = {"steps": 2, "batch_size": 8, "eval_every": None}
    dn.train({"data": "digits", "train": train, "device": "cpu", "out": out}, model=module)
    save_file(module.state_dict(), f"{out}{world.rank}.safetensors")
"""


def config(out="run", **train):
    return {
        "optimizer": {"name": "sgd", "lr": RATE, "momentum": 0},
        "schedule": "constant",
        "train": {"steps": STEPS, "batch_size": BATCH, **train},
        "device": "cpu",
        "out": out,
    }


def parts(samples):
    """Training data from which nothing is held out, and other samples for validation."""
    dataset = getattr(samples, "dataset", samples)
    if not isinstance(dataset, TensorDataset):
        return samples, copy.copy(samples)
    return samples, TensorDataset(*(x[:10].flip(-1) for x in dataset.tensors))


def trained_in_pytorch(module, samples, loss, collate=default_collate, rate=RATE):
    """A copy of ``module`` after the steps of `config`, on the batches that distnet takes."""
    module, sampler = copy.deepcopy(module).train(), Sampler(len(samples), BATCH)
    optimizer = torch.optim.SGD(module.parameters(), lr=rate)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss(module, collate([samples[row] for row in sampler.indices(step)])).backward()
        optimizer.step()
    return module


def assert_same_state(module, expected):
    torch.testing.assert_close(module.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-5)


def classify(module, batch):
    return functional.cross_entropy(module(batch[0]), batch[1])


@pytest.fixture
def net():
    """The class in net.py, which is also written to the test's folder."""
    torch.manual_seed(0)
    Path("net.py").write_text(NET)
    scope = {"__name__": "net"}
    exec(NET, scope)
    return scope["Net"]


@pytest.fixture
def pictures():
    return TensorDataset(3 + 2 * torch.rand(40, 1, 8, 8), torch.arange(40) % 10)


def test_a_module_ends_with_the_weights_and_buffers_of_pytorchs_own_loop(net, pictures):
    module = net().eval()
    module.head.bias.requires_grad_(False)
    expected = trained_in_pytorch(module, pictures, classify)
    result = dn.train(config(), model=module, data=parts(DataLoader(pictures, 4, True)))
    assert_same_state(module, expected)
    assert not module.training
    x = pictures[:5][0]
    np.testing.assert_allclose(result.model(x).numpy(), module(x).detach(), atol=1e-5)


@pytest.mark.parametrize("kind", ["convolutions", "attention"])
def test_a_module_trains_in_each_devices_own_precision(device, kind):
    torch.manual_seed(0)
    pictures = TensorDataset(torch.randn(40, 1, 8, 8), torch.arange(40) % 10)
    front = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU())
    if kind == "attention":
        layer = nn.TransformerEncoderLayer(64, 2, 64, dropout=0, batch_first=True, norm_first=True)
        front = nn.Sequential(nn.Conv2d(1, 16, 1), nn.Flatten(2), layer)
    module = nn.Sequential(front, nn.Flatten(), nn.Linear(16 * 64, 10))
    module[-1].weight.data *= 0.1
    before, settings = copy.deepcopy(module), config(loss_scale={"initial": 64})
    settings |= {"device": device, "optimizer": {"name": "sgd", "lr": 1e-3, "momentum": 0}}
    expected = trained_in_pytorch(module, pictures, classify, rate=1e-3)
    dn.train(settings, model=module, data=parts(pictures))
    start, ours, theirs = (parameters_to_vector(x.parameters()) for x in (before, module, expected))
    tolerance = 1e-3 if device == "cpu" else 0.1  # BF16 alone gives 4% here.
    assert (ours - theirs).norm() < tolerance * (theirs - start).norm()


def test_a_run_is_used_without_pytorch_and_goes_back_to_it(net, pictures, without_torch):
    runtime = pytest.importorskip("onnxruntime")
    module, x = net(), pictures[:7][0]
    dn.train(config(), model=module, data=parts(pictures))
    np.save("x.npy", x.numpy())
    np.save("one.npy", x[:1].numpy())
    without_torch(
        "predict run x.npy --out many.h5",
        "convert run net.onnx",
        "convert run copy.safetensors",
        "predict copy.safetensors one.npy --out one.h5",
        "convert run state.safetensors --pytorch",
    )
    logits = module.eval()(x).detach()
    with h5py.File("many.h5") as many, h5py.File("one.h5") as one:
        np.testing.assert_allclose(many["probabilities"], logits.softmax(1), atol=1e-5)
        np.testing.assert_allclose(one["probabilities"], logits[:1].softmax(1), atol=1e-5)
    [exported] = runtime.InferenceSession("net.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(exported, logits, atol=1e-5)
    fresh = net()
    fresh.load_state_dict(load_file("state.safetensors"), strict=True)
    assert_same_state(fresh, module)


def test_a_restart_traces_again_only_if_the_module_has_changed(net, pictures, monkeypatch):
    whole = net()
    first, second, changed = (copy.deepcopy(whole) for _ in range(3))
    dn.train(config("whole", steps=4), model=whole, data=parts(pictures))
    dn.train(config(steps=2), model=first, data=parts(pictures))
    changed.stem[1].eps = 0.5
    with pytest.raises(dn.Refused, match="the model"):
        dn.train(config(steps=4), model=changed, data=parts(pictures))
    monkeypatch.setattr(Source, "export", lambda *_: pytest.fail("traced again"))
    dn.train(config(steps=4), model=second, data=parts(pictures))
    torch.testing.assert_close(second.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_ranks_start_from_rank_0s_weights_and_match_one_rank_also_when_sharded(
    net, run_ranks, monkeypatch
):
    Path("ranks.py").write_text(RANKS)
    run_ranks(2, "ranks.py", "two")
    monkeypatch.setattr(sys, "argv", ["ranks.py", "one"])
    exec(RANKS.replace("from net import Net", ""), {"Net": net})
    one = load_file("one0.safetensors")
    assert one["stem.1.num_batches_tracked"] == 3
    for rank in (0, 1):
        torch.testing.assert_close(load_file(f"two{rank}.safetensors"), one, rtol=0, atol=0)
        sharded = load_file(f"two-sharded{rank}.safetensors")
        torch.testing.assert_close(sharded, load_file("one-sharded0.safetensors"))
        noting = load_file(f"two-noting{rank}.safetensors")
        torch.testing.assert_close(noting, load_file("one-noting0.safetensors"))
        assert not torch.equal(sharded["head.weight"], one["head.weight"])


def test_a_config_names_a_function_and_applies_lora_to_its_module(net, command):
    Path("job.yaml").write_text(
        "{model: {name: net.py:Net, weights: start.safetensors, lora: {rank: 2}}, data: digits,"
        " train: {steps: 3, batch_size: 8, recompute: [stem]}, device: cpu, out: run}"
    )
    module = net()
    dn.save_weights(dn.from_torch(module), "start.safetensors", pytorch=True)
    command("train job.yaml")
    command("convert run tuned.safetensors --pytorch")
    tuned, start = load_file("tuned.safetensors"), module.state_dict()
    assert [name for name in start if not torch.equal(start[name], tuned[name])] == [
        "blocks.0.weight"
    ]
    assert torch.linalg.matrix_rank(tuned["blocks.0.weight"] - start["blocks.0.weight"], 1e-6) == 2
    summary = json.loads(Path("run/summary.json").read_text())
    assert json.loads(command("eval run --json"))["val_loss"] == pytest.approx(summary["val_loss"])


def test_a_pt2_file_trains_and_predicts_without_pytorch(net, without_torch):
    module, x = net(), torch.rand(4, 1, 8, 8)
    free = [{0: torch.export.Dim.AUTO}]
    module.forward = lambda x: module.head(module.blocks[0](module.stem(x).flatten(1)).tanh())
    torch.export.save(torch.export.export(module, (x,), dynamic_shapes=free), "net.pt2")
    Path("job.yaml").write_text(
        "{model: net.pt2, data: digits, train: {steps: 3, batch_size: 8}, device: cpu, out: run}"
    )
    np.save("x.npy", x.numpy())
    without_torch("predict net.pt2 x.npy --out y.h5", "train job.yaml")
    with h5py.File("y.h5") as file:
        np.testing.assert_allclose(file["output"], module.eval()(x).detach(), atol=1e-5)
    live = {
        "data": "digits",
        "train": {"steps": 3, "batch_size": 8},
        "device": "cpu",
        "out": "live",
    }
    dn.train(live, model=module.train())
    for name, values in load_model("run/model.safetensors")[0].items():
        if name != "gain":
            np.testing.assert_allclose(values, module.state_dict()[name], atol=1e-6)


def test_batch_norm_counts_steps_and_matches_whole_groups_in_micro_batches(net, pictures):
    whole = net()
    pieces = copy.deepcopy(whole)
    dn.train(config("whole", norm_group=4), model=whole, data=parts(pictures))
    dn.train(config(norm_group=4, micro_batch=4), model=pieces, data=parts(pictures))
    assert_same_state(pieces, whole)


def test_sequences_integers_and_numbers_reach_the_module_unchanged():
    class Reader(nn.Module):
        def __init__(self, first):
            super().__init__()
            self.first, self.gru, self.head = first, nn.GRU(4, 6, batch_first=True), nn.Linear(6, 1)

        def forward(self, x):
            return self.head(self.gru(self.first(x))[0][:, -1]).squeeze(1)

    def regress(module, batch):
        return functional.mse_loss(module(batch[0]), batch[1])

    torch.manual_seed(0)
    cases = {
        "floats": (nn.Linear(7, 4), 5 + torch.randn(24, 9, 7)),
        "tokens": (nn.Embedding(300, 4), torch.randint(300, (24, 9))),
    }
    for name, (first, inputs) in cases.items():
        module, samples = Reader(first), TensorDataset(inputs, 2 + torch.rand(24))
        expected = trained_in_pytorch(module, samples, regress)
        dn.train(config(name), model=module, data=parts(samples))
        assert_same_state(module, expected)


def test_a_segmentation_module_has_its_classes_on_axis_1():
    torch.manual_seed(0)
    module = nn.Conv2d(2, 3, 3, padding=1)
    samples = TensorDataset(torch.rand(16, 2, 6, 6), torch.randint(3, (16, 6, 6)))
    expected = trained_in_pytorch(module, samples, classify)
    dn.train(config(), ["loss=cross_entropy"], model=module, data=parts(samples))
    assert_same_state(module, expected)


class Tokens(nn.Module):
    """Returns a loss that weighs all scored tokens alike."""

    def __init__(self, loss):
        super().__init__()
        self.embedding, self.head, self.loss = nn.Embedding(9, 4), nn.Linear(4, 9), loss

    def forward(self, ids, labels):
        logits = self.head(self.embedding(ids))
        return {"loss": self.loss(logits.transpose(1, 2), labels), "logits": logits}


def sentences():
    torch.manual_seed(0)
    return [torch.randint(9, (2 + number % 6,)) for number in range(24)]


def padded(batch, side="right"):
    pad = {"batch_first": True, "padding_side": side}
    labels = pad_sequence([(x + 1) % 9 for x in batch], padding_value=-100, **pad)
    return {"ids": pad_sequence(batch, **pad), "labels": labels}


def total(logits, labels):
    return functional.cross_entropy(logits, labels, reduction="none").sum()


LOSSES = {
    "mean": functional.cross_entropy,
    "two terms": lambda x, y: functional.cross_entropy(x, y) + functional.nll_loss(x, y) / 4,
    "sum by count": lambda x, y: (
        functional.cross_entropy(x, y, reduction="none").sum() / (y >= 0).sum()
    ),
    "guarded count": lambda x, y: 0.5 * total(x, y) / (y >= 0).sum().clamp(min=1),
    "count and epsilon": lambda x, y: total(x, y) / ((y >= 0).float().sum() + 1e-8),
    "sums by batch size": lambda x, y: (total(x, y) - 0.5 * x[:, :, 0].sum()) / x.size(0),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_returned_loss_is_the_mean_over_the_whole_batch_whatever_its_pieces(loss):
    samples = sentences()
    module = Tokens(LOSSES[loss])
    expected = trained_in_pytorch(module, samples, lambda net, x: net(**x)["loss"], padded)
    dn.train(
        config(micro_batch=3), model=module, data=parts(DataLoader(samples, collate_fn=padded))
    )
    assert_same_state(module, expected)


class LastState(nn.Module):
    """Reads its state after the padding, as many tutorials do."""

    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 9, batch_first=True)

    def forward(self, ids, labels):
        return functional.cross_entropy(self.lstm(self.embedding(ids))[0][:, -1], labels[:, 0])


def test_a_loss_that_follows_the_padding_is_refused_unless_that_is_as_in_pytorch():
    def to_eight(batch):
        return {key: x[1:] for key, x in padded([torch.zeros(8).long(), *batch]).items()}

    samples, module = sentences(), LastState()
    with pytest.raises(dn.Refused, match="loss of LastState changes with the padding"):
        dn.train(config(), model=module, data=parts(DataLoader(samples, collate_fn=padded)))
    assert module.training
    expected = trained_in_pytorch(module, samples, lambda net, x: net(**x), to_eight)
    dn.train(config(), model=module, data=parts(DataLoader(samples, collate_fn=to_eight)))
    assert_same_state(module, expected)


class Regression(nn.Linear):
    def __init__(self, loss):
        torch.manual_seed(0)
        super().__init__(3, 1)
        self.loss = loss

    def forward(self, x, y):
        return self.loss(self, (super().forward(x)[:, 0] - y) ** 2)


def train_regression(loss, **train):
    module, rows = Regression(loss), [{"x": x[:3], "y": x[3]} for x in torch.randn(24, 4)]
    expected = trained_in_pytorch(module, rows, lambda net, batch: net(**batch))
    dn.train(config(**train), model=module, data=parts(rows))
    assert_same_state(module, expected)


def test_a_mean_may_have_a_factor_that_is_learned():
    train_regression(lambda net, x: net.bias[0].neg().exp() * x.mean() + net.bias[0], micro_batch=3)


@pytest.mark.parametrize(
    "loss",
    [
        lambda net, x: x.mean().sqrt(),
        lambda net, x: x.sum() / 10,
        lambda net, x: x.mean() + net.weight.square().sum() / x.size(0),
        lambda net, x: x.square().sum() / (x.sum() + 1e-8),
    ],
)
def test_any_other_loss_is_right_on_the_whole_batch_and_refused_on_a_share(loss):
    train_regression(loss)
    with pytest.raises(dn.Refused, match="model: one sample's loss or metric depends on others"):
        train_regression(loss, micro_batch=4, out="pieces")


def test_a_resumed_run_notices_another_value_of_a_buffer_that_is_not_persistent(net, pictures):
    dn.train(config(), model=net(), data=parts(pictures))
    edited = net()
    edited.gain.fill_(2)
    with pytest.raises(dn.Refused, match="the model's buffer gain"):
        dn.train(config(steps=4), model=edited, data=parts(pictures))
    dn.train(config(steps=4), model=edited, data=parts(pictures), accept_changes=True)
    assert edited.gain == 2


@pytest.mark.parametrize(
    ("labels", "message", "target"),
    [
        (torch.tensor([0, 1, -100] * 8), "are -100, 0, 1, and would be numbered anew", "class"),
        (torch.randn(24, 3).softmax(1), "look like probabilities", "number"),
    ],
)
def test_labels_keep_pytorchs_meaning_unless_a_target_is_named(labels, message, target):
    data, module = parts(TensorDataset(torch.randn(24, 4), labels)), nn.Linear(4, 3)
    with pytest.raises(dn.Refused, match=message):
        dn.train(config(), model=module, data=data)
    summary = dn.train(config(), [f"data.target={target}"], model=module, data=data).summary
    assert summary["target"] == target


def test_a_label_that_differs_from_the_data_sets_targets_is_named():
    class Corrected(TensorDataset):
        targets = tuple(torch.arange(400) % 2)

        def __getitem__(self, row):
            return self.tensors[0][row], self.targets[row + (row == 201)]

    data = Corrected(torch.randn(400, 4)), TensorDataset(torch.randn(4, 4), torch.arange(4) % 2)
    with pytest.raises((dn.Refused, dn.Failed), match=r"data\[201\] has the label 0, but"):
        dn.train(config(batch_size=400), model=nn.Linear(4, 2), data=data)


def weighed_by_rarity(batch):
    lengths = torch.tensor([len(x) for x in batch])
    return padded(batch) | {"weights": 1 / torch.bincount(lengths)[lengths]}


def mixup(batch):
    batch = padded(batch)
    return batch | {"ids": torch.maximum(batch["ids"], batch["ids"].roll(1, 0))}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collate_fn": lambda batch: padded(batch, "left")}, "does not pad ids with one value"),
        ({"collate_fn": lambda batch: mixup([x[:2] for x in batch])}, "depends on the others"),
        ({"collate_fn": weighed_by_rarity}, "weights depends on the others"),
        ({"collate_fn": pad_sequence}, "first axis has to count them"),
        ({"sampler": WeightedRandomSampler([1] * 24, 24)}, "with a WeightedRandomSampler"),
        ({"batch_size": None}, "gives batches"),
    ],
)
def test_a_loader_that_does_more_than_stack_and_pad_is_refused(options, message):
    with pytest.raises(dn.Refused, match=message):
        dn.train(config(), model=Tokens(LOSSES["mean"]), data=DataLoader(sentences(), **options))


def test_labels_are_not_padded_with_zeros_for_a_model_that_would_learn_them():
    samples = [{"ids": x, "labels": x} for x in sentences()]
    with pytest.raises(dn.Refused, match="collate_fn pads them"):
        dn.train(config(), model=Tokens(LOSSES["mean"]), data=samples)


def test_a_task_calls_the_parts_and_methods_of_a_module():
    class Autoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(5, 2), nn.Tanh())
            self.basis, self.scale = nn.Parameter(torch.randn(2, 5)), 0.5

        def decode(self, code):
            return code @ self.basis

    def errors(model, x):
        return (model.decode(model.encoder(x)) * model.scale - x) ** 2

    class Reconstruction(dn.Task):
        def loss(self, model, batch):
            return errors(model, batch)

    torch.manual_seed(0)
    module, samples = Autoencoder(), list(torch.randn(16, 5))
    expected = trained_in_pytorch(module, samples, lambda *given: errors(*given).mean())
    dn.train(config(), model=module, data=parts(samples), task=Reconstruction())
    assert_same_state(module, expected)
