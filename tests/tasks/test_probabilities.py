"""A built-in loss is not applied on top of a model's own softmax or sigmoid."""

import numpy as np
import pytest

import distnet as dn
from distnet import functions as F
from distnet import nn


def train(last, labels, out, *overrides):
    data = list(zip(np.random.default_rng(0).normal(size=(32, 4)), labels, strict=True))
    config = {"train": {"steps": 1, "batch_size": 8}, "device": "cpu", "out": str(out)}
    return dn.train(config, overrides, model=nn.Sequential(nn.Linear(4, 2), last), data=data)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["softmax", "sigmoid"])
def test_a_classifier_that_gives_probabilities_is_refused(tmp_path, name, precision):
    with pytest.raises(dn.Refused, match=f"ends in {name}, but the loss takes logits"):
        train(getattr(F, name), [0, 1] * 16, tmp_path, f"precision={precision}")


@pytest.mark.parametrize(
    ("last", "labels"),
    [
        (F.log_softmax, [0, 1] * 16),
        (lambda x: x / (1 + abs(x)), [0, 1] * 16),
        (F.sigmoid, np.linspace(0, 1, 64).reshape(32, 2)),
    ],
)
def test_other_last_layers_and_a_regression_may_stay(tmp_path, last, labels):
    assert train(last, labels, tmp_path).summary["state"] == "finished"
