"""Class weights and an ignored label give PyTorch's weighted mean, in training and evaluation."""

import json

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import nn

WEIGHTS = [0.2, 3, 1, 1, 0, 5, 1, 2, 1, 0.5]
IGNORED = 3
PLAIN_STEP = (
    "data.augment=[]",
    "optimizer={name: sgd, lr: 0.5, momentum: 0, nesterov: false, weight_decay: 0}",
    "train.steps=1",
    "train.log_every=1",
    "train.batch_size=96",
    "loss.label_smoothing=0.1",
)


def test_a_step_in_micro_batches_and_its_evaluation_match_pytorch(train):
    ours, theirs = nn.Linear(64, 10), torch.nn.Linear(64, 10)
    theirs.load_state_dict({name: torch.tensor(x) for name, x in ours.state().items()})
    weighting = f"loss.class_weights={WEIGHTS}", f"loss.ignore_label={IGNORED}"
    model = nn.Sequential(nn.Flatten(), ours)
    result = train(*PLAIN_STEP, *weighting, "train.micro_batch=40", model=model)

    digits = dn.data.SOURCES["digits"]()
    criterion = torch.nn.CrossEntropyLoss(
        torch.tensor(WEIGHTS), ignore_index=IGNORED, label_smoothing=0.1
    )

    def outputs(split, rows):
        inputs = torch.tensor((split.inputs[rows] - digits.mean) / digits.std).float()
        return theirs(inputs.flatten(1)), torch.tensor(split.labels[rows]).long()

    loss = criterion(
        *outputs(digits.train, dn.data.Sampler(len(digits.train), 96, 0).order(0)[:96])
    )
    loss.backward()
    torch.optim.SGD(theirs.parameters(), lr=0.5).step()
    first_line = json.loads((result.out / "metrics.jsonl").read_text().splitlines()[0])
    assert first_line["loss"] == pytest.approx(loss.item(), rel=1e-5)
    np.testing.assert_allclose(ours.weight.numpy(), theirs.weight.detach(), atol=1e-6)

    logits, labels = outputs(digits.val, slice(None))
    hits = (logits.argmax(1) == labels)[labels != IGNORED]
    assert result.summary["val_loss"] == pytest.approx(criterion(logits, labels).item(), rel=1e-5)
    assert result.summary["val_accuracy"] == pytest.approx(hits.float().mean().item())
    assert result.summary["val_samples"] == len(hits) < len(labels)


def test_masks_count_by_their_labelled_places_in_the_whole_batch(train):
    random = np.random.default_rng(0)
    inputs, masks = random.normal(size=(6, 4, 4, 1)).astype("f"), random.integers(0, 2, (6, 4, 4))
    for row in range(6):
        masks[row, : row % 5] = 255
    data = tuple(list(zip(x, masks, strict=True)) for x in (inputs, -inputs))
    model = nn.Linear(1, 3)
    weight, bias = (torch.tensor(x, requires_grad=True) for x in model.state().values())
    settings = "train.batch_size=6", "train.micro_batch=4", "loss.ignore_label=255"
    plain = "data.mean=0", "data.std=1", "loss.label_smoothing=0", "train.norm_group=1"
    result = train(*PLAIN_STEP, *settings, *plain, model=model, data=data)

    def loss_of(inputs, weight, bias):
        logits = (torch.tensor(inputs) @ weight.T + bias).flatten(0, 2)
        labels = torch.tensor(masks).flatten()
        return torch.nn.functional.cross_entropy(logits, labels, ignore_index=255)

    loss_of(inputs, weight, bias).backward()
    moved = [(x - 0.5 * x.grad).detach() for x in (weight, bias)]
    np.testing.assert_allclose(model.weight.numpy(), moved[0], atol=1e-6)
    # The ignored class has the last output, which predictions and their loss leave out.
    expected = loss_of(-inputs, *(x[:2] for x in moved))
    assert result.summary["val_loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_a_batch_in_which_nothing_counts_changes_nothing(train):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    before = model.state()
    result = train(*PLAIN_STEP, f"loss.class_weights={[0] * 10}", model=model)
    assert result.summary["skipped_steps"] == 0
    np.testing.assert_equal(model.state(), before)
