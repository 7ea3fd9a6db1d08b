"""Python samples reach a task as they are, and the same ones however they are read."""

import itertools
import multiprocessing
import os
import random

import numpy as np
import pytest
import torch

import distnet as dn
from distnet import nn
from distnet.data.python.layout import Layout, as_sample, bucket_for


class Noisy:
    """Each sample is drawn from the three global generators."""

    broken = None

    def __len__(self):
        return 40

    def __getitem__(self, row):
        if row == self.broken:
            raise OSError("the disk is on fire")
        return np.float32([row, random.random(), np.random.random(), torch.rand(()).item()])


class Fitting(dn.Task):
    def loss(self, model, batch):
        return dn.Loss(model(batch / 40) ** 2, metrics={"draw": batch[:, 1:]})


@pytest.fixture
def train(tmp_path):
    def train(data, out, *overrides, steps=9):
        config = {"train": {"steps": steps, "batch_size": 8, "log_every": 1}, "device": "cpu"}
        lines, settings = [], [f"out={tmp_path / out}", *overrides]
        options = {"model": nn.Linear(4, 2), "task": Fitting(), "callbacks": [lines.append]}
        state = dn.train(config, settings, data=data, **options).model.state()
        return state, [line["draw"] for line in lines if "draw" in line]

    return train


def test_random_transforms_are_the_same_in_workers_and_after_a_resume(train):
    before = np.random.get_state(), torch.get_rng_state()
    state, draws = train(Noisy(), "whole")
    np.testing.assert_equal(np.random.get_state(), before[0])
    assert torch.equal(torch.get_rng_state(), before[1])
    assert len(set(draws)) == 9
    train(Noisy(), "parts", "data.workers=2", steps=5)
    resumed, later = train(Noisy(), "parts", "data.workers=3")
    np.testing.assert_equal(resumed, state)
    assert later == draws[5:] and not multiprocessing.active_children()


def endless():
    return (np.float32([n % 7, *np.random.random(3)]) for n in itertools.count())


class Short:
    def __iter__(self):
        return itertools.islice(endless(), 30)


@pytest.mark.parametrize("make", [endless, Short])
def test_an_iterable_resumes_where_it_was(make, train):
    state, draws = train(make(), "whole", steps=14)
    train(make(), "parts", steps=10)
    resumed, later = train(make(), "parts", steps=14)
    np.testing.assert_equal(resumed, state)
    assert later == draws[10:] and len(set(draws)) == 14


def test_an_iterator_that_ends_or_has_no_steps_is_named(train):
    with pytest.raises(dn.Failed, match=r"(?s)ends after 70 samples.*Step 8 is saved"):
        train(itertools.islice(endless(), 70), "short", steps=20)
    with pytest.raises(dn.Refused, match=r"Set train\.steps"):
        train(endless(), "epochs", steps=None)


class Large(Noisy):
    def __len__(self):
        return 400


class Dying(Large):
    def __getitem__(self, row):
        if row == self.broken:
            os._exit(7)
        return super().__getitem__(row)


@pytest.mark.parametrize(
    ("kind", "workers", "message"),
    [(Large, "null", "on fire"), (Large, 2, "on fire"), (Dying, 2, "ended with status 7")],
)
def test_a_broken_sample_ends_the_run_with_the_step_before_it_saved(kind, workers, message, train):
    data, examined = kind(), np.linspace(0, 399, 64).astype(int)
    data.broken = next(x for x in dn.data.Sampler(400, 8).indices(4) if x not in examined)
    with pytest.raises(dn.Failed, match=f"(?s){message}.*Step 4 is saved"):
        train(data, "run", f"data.workers={workers}", "data.val=0")


def batch_of(values):
    samples = [as_sample(value, f"sample {row}") for row, value in enumerate(values)]
    layout = Layout(samples)
    return layout.batch_of(layout.stack(samples, bucket_for(layout.lengths(samples))))


def test_a_batch_has_the_structure_and_the_types_of_its_samples():
    image = np.zeros((3, 2, 5), np.uint8)
    images, tokens, weights = batch_of([(image, torch.tensor([2**40, 1]), 0.5)] * 2)
    assert (images.shape, images.dtype, weights.dtype) == ((2, 3, 2, 5), np.uint8, np.float32)
    assert tokens.tolist() == [[2**40, 1]] * 2


def test_ragged_samples_are_padded_and_masked():
    batch = batch_of(
        [{"ids": [5] * 9, "label": 1}, {"ids": [6], "label": 0}, {"ids": [], "label": 1}]
    )
    assert list(batch) == ["ids", "label", "ids_mask"] and batch["ids"].shape == (3, 16)
    assert batch["ids"].dtype.kind == "i"
    assert batch["ids_mask"].sum(axis=1).tolist() == [9, 1, 0]
    np.testing.assert_equal(batch["ids_mask"], batch["ids"] != 0)
    values, mask = batch_of([np.ones((2, 3)), np.ones((5, 3))])
    assert (values.shape, mask.sum()) == ((2, 8, 3), 7)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([{"text": "hello"}], "text is a str"),
        ([{"a": 1}, {"b": 1}], "sample 1 there is b, but in others a"),
        ([np.ones((2, 3)), np.ones((2, 4))], "Only the first axis may differ"),
    ],
)
def test_samples_that_cannot_be_stacked_are_named(values, message):
    with pytest.raises(dn.Refused, match=message):
        batch_of(values)
